//! Counts a scan's misfits, and judges them against `max_errors`.

use std::str::FromStr;
use std::sync::Arc;

use bson::Document;
use futures::TryStreamExt;
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use tracing::debug;

use super::TableSpec;
use super::rejects::RejectWriter;
use crate::decode::Misfits;
use crate::error::{Error, ErrorKind, Result};
use crate::source::OpenDataset;
use crate::statement::{Progress, StatementContext};

/// How many documents with a misfit a scan may meet before it fails.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum MaxErrors {
    /// A number of documents.
    Count(u64),
    /// A percentage of all the table's documents, however few of them the scan reads.
    Percent(f64),
}

impl MaxErrors {
    /// Whether this many documents with a misfit are too many in a table of this size.
    fn is_exceeded(self, misfits: u64, documents: u64) -> bool {
        match self {
            Self::Count(most) => misfits > most,
            Self::Percent(most) => misfits as f64 * 100.0 > most * documents as f64,
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let Some(number) = text.strip_suffix('%') else {
            return text.parse().ok().map(Self::Count);
        };
        let percent = number.trim().parse().ok()?;
        (0.0..=100.0)
            .contains(&percent)
            .then_some(Self::Percent(percent))
    }

    /// Its text as an option.
    fn text(self) -> String {
        match self {
            Self::Count(most) => most.to_string(),
            Self::Percent(most) => format!("{most}%"),
        }
    }
}

impl FromStr for MaxErrors {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text.trim()).ok_or_else(|| {
            Error::invalid(format!(
                "'{text}' is neither a count such as 100 nor a percentage such as 0.5%"
            ))
        })
    }
}

/// The account of one scan: what it has read, and how much of that did not fit.
///
/// It is settled after every [`add`](Self::add), so it can be dropped at any time.
pub(crate) struct Ledger {
    table: Arc<TableSpec>,
    dataset: OpenDataset,
    progress: Progress,
    rejects: Option<RejectWriter>,
    documents_read: u64,
    documents_with_misfit: u64,
    /// The number of documents in the whole table, once a percentage has needed it.
    documents_in_table: Option<u64>,
    /// Where the first misfit is, and why it does not fit.
    first_misfit: Option<String>,
}

impl Ledger {
    pub fn new(
        table: &Arc<TableSpec>,
        dataset: &OpenDataset,
        statement: &StatementContext,
    ) -> Self {
        let progress = &statement.progress;
        let folder = table.rejects.clone();
        Self {
            table: table.clone(),
            dataset: dataset.clone(),
            progress: progress.clone(),
            rejects: folder.map(|folder| RejectWriter::new(folder, progress.clone())),
            documents_read: 0,
            documents_with_misfit: 0,
            documents_in_table: None,
            first_misfit: None,
        }
    }

    /// Reports what was read, stores its rejects, and fails if there are too many misfits by now.
    pub async fn add(&mut self, documents: u64, bytes: u64, misfits: Misfits) -> Result<()> {
        self.documents_read += documents;
        self.documents_with_misfit += misfits.documents;
        if self.first_misfit.is_none()
            && let Some(example) = &misfits.example
        {
            self.first_misfit = Some(format!("{}: {example}", self.table.dataset));
        }
        self.progress.update(|report| {
            report.documents_read += documents;
            report.bytes_read += bytes;
            report.documents_skipped += misfits.skipped_documents;
            report.values_nulled += misfits.nulled_values;
            report.documents_with_rest += misfits.with_rest;
            if report.first_misfit.is_none() {
                report.first_misfit.clone_from(&self.first_misfit);
            }
        });
        if let Some(rejects) = &mut self.rejects {
            rejects.write(misfits.rejects).await?;
        }
        self.judge().await
    }

    async fn judge(&mut self) -> Result<()> {
        let Some(most) = self.table.max_errors else {
            return Ok(());
        };
        // What is within the limit for the documents read is within it for the whole table.
        let mut documents = self.documents_read;
        if !most.is_exceeded(self.documents_with_misfit, documents) {
            return Ok(());
        }
        // The misfits may all lie at the start, and a filter fetches them with few other documents.
        // Neither must make their share look larger than it is.
        if let MaxErrors::Percent(_) = most {
            documents = documents.max(self.documents_in_table().await?);
        }
        if most.is_exceeded(self.documents_with_misfit, documents) {
            return Err(self.too_many(most, documents));
        }
        Ok(())
    }

    /// Counts the table, the first time that it is asked.
    async fn documents_in_table(&mut self) -> Result<u64> {
        if let Some(documents) = self.documents_in_table {
            return Ok(documents);
        }
        let counted = count_documents(&self.dataset).await;
        let documents = counted.map_err(|error| error.at(&self.table.dataset))?;
        debug!(source = %self.table.dataset, documents, "counted the table for max_errors");
        self.documents_in_table = Some(documents);
        Ok(documents)
    }

    fn too_many(&self, most: MaxErrors, documents: u64) -> Error {
        let message = format!(
            "{} of {documents} documents have a misfit, and max_errors is {}",
            self.documents_with_misfit,
            most.text()
        );
        let error = Error::new(ErrorKind::Misfit, message);
        match &self.first_misfit {
            Some(first) => error.advise(format!("The first is in {first}")),
            None => error.at(&self.table.dataset),
        }
    }
}

/// The exact number of documents. A server counts them itself, and a dump is read once more.
async fn count_documents(dataset: &OpenDataset) -> Result<u64> {
    match dataset {
        OpenDataset::Collections(collections) => {
            let mut counts = Vec::new();
            for collection in collections {
                counts.push(collection.count(Document::new(), None));
            }
            Ok(try_join_all(counts).await?.into_iter().sum())
        }
        OpenDataset::Dump(dump) => {
            let mut batches = dump.read()?;
            let mut documents = 0;
            while let Some(batch) = batches.try_next().await? {
                documents += batch.count()?;
            }
            Ok(documents)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_a_count_or_a_percentage() {
        for (text, expected) in [
            (" 100 ", Some(MaxErrors::Count(100))),
            ("0.5 %", Some(MaxErrors::Percent(0.5))),
            ("100%", Some(MaxErrors::Percent(100.0))),
            ("101%", None),
            ("NaN%", None),
            ("-1", None),
            ("0.5", None),
        ] {
            assert_eq!(text.parse().ok(), expected, "{text}");
        }
    }

    #[test]
    fn the_limit_itself_is_allowed() {
        for (most, misfits, documents, exceeded) in [
            (MaxErrors::Count(2), 2, 2, false),
            (MaxErrors::Count(2), 3, 1000, true),
            (MaxErrors::Percent(25.0), 1, 4, false),
            (MaxErrors::Percent(24.9), 1, 4, true),
            (MaxErrors::Percent(0.0), 0, 0, false),
        ] {
            assert_eq!(most.is_exceeded(misfits, documents), exceeded, "{most:?}");
        }
    }
}
