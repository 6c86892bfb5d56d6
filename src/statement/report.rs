//! What a statement has read and written.

use std::sync::{Arc, Mutex, PoisonError};

use serde::Serialize;

/// The counts of one statement.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Documents that were fetched from servers and dumps.
    pub documents_read: u64,
    /// Their size as BSON.
    pub bytes_read: u64,
    /// About how many documents will be read in all, where every scan reads a whole source of known size.
    #[serde(skip)]
    pub documents_expected: Option<u64>,
    /// Documents that `on_error 'skip'` left out.
    pub documents_skipped: u64,
    /// Values that `on_error 'null'` read as NULL.
    pub values_nulled: u64,
    /// Documents that had something for `_rest` or another `combine` column.
    pub documents_with_rest: u64,
    /// The first misfit that was skipped or nulled.
    pub first_misfit: Option<String>,
    /// The files that hold the rejected documents.
    pub reject_files: Vec<String>,
    /// Rows that a query returned.
    pub rows_returned: u64,
    /// Documents that an `INSERT` has put into a collection, whether or not it then failed.
    pub documents_written: u64,
    /// How many of those replaced a document with the same `upsert_key`.
    pub documents_replaced: u64,
    /// What a write did, once it is committed.
    pub written: Option<Written>,
    /// Things that the user should know, such as that the statement was run again.
    pub notices: Vec<String>,
    #[serde(skip)]
    pub(crate) scans: u64,
}

impl Report {
    /// A sentence each for the documents that were skipped and the values that were read as NULL, if any were.
    pub fn warnings(&self) -> Vec<String> {
        let misfits = [
            (self.documents_skipped, "document", "skipped"),
            (self.values_nulled, "value", "read as NULL"),
        ];
        let first = self
            .first_misfit
            .as_ref()
            .map(|first| format!("; the first is in {first}"))
            .unwrap_or_default();
        let warning = |(number, noun, fate)| {
            format!("{} that did not fit {fate}{first}", count(number, noun))
        };
        misfits
            .into_iter()
            .filter(|(number, ..)| *number > 0)
            .map(warning)
            .collect()
    }
}

/// Such as "1,024 rows".
pub(crate) fn count(number: u64, noun: &str) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits
        .as_bytes()
        .rchunks(3)
        .rev()
        .map(String::from_utf8_lossy)
        .collect();
    format!(
        "{} {noun}{}",
        groups.join(","),
        if number == 1 { "" } else { "s" }
    )
}

/// The result of an `INSERT` or `COPY`.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Written {
    /// The table's folder, the file, or the collection.
    pub location: String,
    /// Rows written.
    pub rows: u64,
    /// Files written.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// The partitions that were written to. An unpartitioned folder is one with an empty name.
    pub partitions: Vec<WrittenPartition>,
    /// The columns that were NULL in every row.
    pub null_columns: Vec<String>,
}

/// One partition of a write.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct WrittenPartition {
    /// Its folder within the table, such as `pt=20230202`.
    pub name: String,
    /// The rows that it held, if it was overwritten and they could be counted.
    pub old_rows: Option<u64>,
    /// The rows written to it.
    pub new_rows: u64,
}

/// The report of a statement, which can be read while it runs.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<Mutex<Report>>);

impl Progress {
    /// The counts so far.
    pub fn report(&self) -> Report {
        self.update(|report| report.clone())
    }

    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Report) -> T) -> T {
        change(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) fn notice(&self, notice: String) {
        self.update(|report| {
            if !report.notices.contains(&notice) {
                report.notices.push(notice);
            }
        });
    }

    pub(crate) fn expect_documents(&self, documents: Option<u64>) {
        self.update(|report| {
            let so_far = if report.scans == 0 {
                Some(report.documents_read)
            } else {
                report.documents_expected
            };
            report.documents_expected = so_far
                .zip(documents)
                .map(|(so_far, documents)| so_far + documents);
            report.scans += 1;
        });
    }

    /// Forgets the counts of an attempt that is about to be repeated.
    pub(crate) fn restart(&self) {
        self.update(|report| {
            *report = Report {
                notices: std::mem::take(&mut report.notices),
                ..Report::default()
            }
        });
    }
}
