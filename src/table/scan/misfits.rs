//! Counts a scan's misfits against `max_errors`, and writes its `rejects`.

use std::str::FromStr;
use std::sync::Arc;

use object_store::ObjectStoreExt;

use super::TableSpec;
use crate::decode::Misfits;
use crate::error::{Error, ErrorKind, Result};
use crate::source::OpenDataset;
use crate::statement::Progress;

const REJECT_FILE_BYTES: usize = 64 << 20;

/// How many documents with a misfit a scan may meet before it fails.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum MaxErrors {
    /// A number of documents.
    Count(u64),
    /// A percentage of the table's documents, judged when the scan ends.
    Percent(f64),
}

impl FromStr for MaxErrors {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parsed = match text.trim().strip_suffix('%') {
            Some(percent) => percent
                .trim()
                .parse()
                .ok()
                .filter(|percent| (0.0..=100.0).contains(percent))
                .map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Count),
        };
        parsed.ok_or_else(|| {
            Error::invalid(format!(
                "'{text}' is neither a count such as 100 nor a percentage such as 0.5%"
            ))
        })
    }
}

pub(crate) type SharedLedger = Arc<tokio::sync::Mutex<Ledger>>;

pub(crate) struct Ledger {
    table: Arc<TableSpec>,
    source: OpenDataset,
    progress: Progress,
    documents: u64,
    misfits: u64,
    example: Option<String>,
    rejects: Vec<u8>,
}

impl Ledger {
    pub fn open(
        table: &Arc<TableSpec>,
        source: &OpenDataset,
        statement: &crate::statement::StatementContext,
    ) -> SharedLedger {
        let (table, source, progress) = (table.clone(), source.clone(), statement.progress.clone());
        let ledger = SharedLedger::new(
            Self {
                table,
                source,
                progress,
                documents: 0,
                misfits: 0,
                example: None,
                rejects: Vec::new(),
            }
            .into(),
        );
        ledger
    }

    pub async fn add(&mut self, documents: u64, bytes: u64, misfits: Misfits) -> Result<()> {
        self.documents += documents;
        self.misfits += misfits.documents;
        self.example = self.example.take().or(misfits
            .example
            .map(|example| format!("{}: {example}", self.table.source)));
        self.progress.update(|report| {
            report.documents_read += documents;
            report.bytes_read += bytes;
            report.documents_skipped += misfits.skipped_documents;
            report.values_nulled += misfits.nulled_values;
            report.documents_with_rest += misfits.with_rest;
            report.first_misfit = report.first_misfit.take().or_else(|| self.example.clone());
        });
        self.rejects.extend(misfits.rejects);
        match self.table.max_errors {
            Some(MaxErrors::Count(most)) if self.misfits > most => self
                .save_rejects()
                .await
                .and(Err(self.too_many(&most.to_string()))),
            _ if self.rejects.len() >= REJECT_FILE_BYTES => self.save_rejects().await,
            _ => Ok(()),
        }
    }

    /// Runs before the scan's stream ends, and so before any commit.
    pub async fn close(&mut self) -> Result<()> {
        self.save_rejects().await?;
        let Some(MaxErrors::Percent(most)) = self.table.max_errors else {
            return Ok(());
        };
        let exceeds =
            |misfits: u64, documents: u64| misfits as f64 * 100.0 > most * documents as f64;
        if exceeds(self.misfits, self.documents) {
            // A filter fetches the misfits and few other documents, which must not make their share look larger.
            let counts = self
                .source
                .collections()
                .iter()
                .map(|collection| collection.count(bson::Document::new(), None));
            self.documents = self.documents.max(
                futures::future::try_join_all(counts.collect::<Vec<_>>())
                    .await?
                    .iter()
                    .sum(),
            );
        }
        if exceeds(self.misfits, self.documents) {
            Err(self.too_many(&format!("{most}%")))
        } else {
            Ok(())
        }
    }

    fn too_many(&self, most: &str) -> Error {
        let message = format!(
            "{} of {} documents have a misfit, and max_errors is {most}",
            self.misfits, self.documents
        );
        match (Error::new(ErrorKind::Misfit, message), &self.example) {
            (error, Some(example)) => error.advise(format!("The first is in {example}")),
            (error, None) => error.at(&self.table.source),
        }
    }

    async fn save_rejects(&mut self) -> Result<()> {
        let Some(folder) = self
            .table
            .rejects
            .as_ref()
            .filter(|_| !self.rejects.is_empty())
        else {
            return Ok(());
        };
        let file = folder.join(&format!(
            "rejects-{}-{}.jsonl",
            chrono::Utc::now().format("%Y%m%dT%H%M%SZ"),
            uuid::Uuid::new_v4().simple()
        ))?;
        file.store
            .put(&file.path, self.rejects.clone().into())
            .await
            .map_err(|cause| Error::from(cause).at(&file))?;
        self.rejects.clear();
        self.progress
            .update(|report| report.reject_files.push(file.to_string()));
        Ok(())
    }
}
