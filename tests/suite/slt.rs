//! Runs every file of `tests/slt/`, which are in the format of sqllogictest.
//!
//! Each file has a session, a database and a folder of its own. In its SQL, `${uri}` is the
//! database and `${dir}` the folder. The database starts with an empty collection `c`.
//!
//! Values print as `column_text` gives them, with `NULL` for a null and `(empty)` for empty text.
//! The letters after `query` are not checked, so use `arrow_typeof` or `DESCRIBE` to test a type.
//! `statement count N` checks the rows or documents that were written.
//!
//! Besides SQL, a `statement` may be one of these:
//!
//! | Statement | Effect |
//! |---|---|
//! | `LOAD c [{"_id": 1}]` | Inserts an array of documents, in Extended JSON, into a collection |
//! | `FILE a.csv` and more lines | Writes those lines to a file in the folder |
//! | `PARAM name value` | Sets `${name}`, in a new session that has no declared tables |
//! | `TIMEZONE Asia/Shanghai` | Sets the time zone, in a new session likewise |
//!
//! To run only the files whose names hold a word, set `DFMONGO_SLT` to it.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use datafusion_mongodb::bson::Document;
use datafusion_mongodb::{Error, Outcome, Session, column_text};
use futures::future::join_all;
use serde_json::{Value, json};
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Record, Runner};

use crate::fixture::Fixture;

type Output = DBOutput<DefaultColumnType>;

#[tokio::test]
async fn every_file_passes() {
    let files = files();
    assert!(!files.is_empty(), "no .slt file was found");
    let failures = join_all(files.iter().map(|file| failures_in(file))).await;
    let failures = failures.concat();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// The files to run. They are found, and not listed, so that a new one cannot be forgotten.
fn files() -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/slt");
    let wanted = std::env::var("DFMONGO_SLT").unwrap_or_default();
    let mut files = Vec::new();
    for entry in std::fs::read_dir(folder).unwrap() {
        let entry = entry.unwrap();
        let name = entry.file_name().into_string().unwrap();
        // Editors and file managers leave hidden files.
        if name.starts_with('.') {
            continue;
        }
        assert!(name.ends_with(".slt"), "tests/slt/{name} would not be run");
        if name.contains(&wanted) {
            files.push(entry.path());
        }
    }
    files.sort();
    files
}

/// Runs a file to its end, and describes each record that failed.
async fn failures_in(file: &Path) -> Vec<String> {
    let mut runner = Runner::new(Connection::open);
    let mut failures = Vec::new();
    for record in sqllogictest::parse_file(file).unwrap() {
        if matches!(record, Record::Halt { .. }) {
            break;
        }
        if let Err(failure) = runner.run_async(record).await {
            failures.push(failure.display(false).to_string());
        }
    }
    runner.shutdown_async().await;
    failures
}

/// What one file runs on.
struct Connection {
    fixture: Fixture,
    session: Session,
    /// The names and values that `PARAM` has set.
    params: Vec<(String, String)>,
    timezone: String,
}

impl Connection {
    async fn open() -> Result<Self, Error> {
        let fixture = Fixture::with([]).await;
        Ok(Self {
            session: fixture.session().await,
            fixture,
            params: Vec::new(),
            timezone: "UTC".to_owned(),
        })
    }

    /// Starts a new session, since parameters and the zone are fixed when one is built.
    async fn restart(&mut self) -> Result<(), Error> {
        let mut builder = self.fixture.builder().timezone(&self.timezone);
        for (name, value) in &self.params {
            builder = builder.param(name, value);
        }
        self.session = builder.build().await?;
        Ok(())
    }

    /// Inserts through the driver alone, so that no fault of ours can hide in a test's input.
    async fn load(&self, collection: &str, json: &str) {
        let mut array = serde_json::from_str(json).expect(json);
        mark_small_integers(&mut array);
        let documents: Vec<Document> = serde_json::from_value(array).expect(json);
        let collection = self.fixture.database.collection::<Document>(collection);
        collection.insert_many(documents).await.unwrap();
    }
}

#[async_trait]
impl AsyncDB for Connection {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, statement: &str) -> Result<Output, Error> {
        let (keyword, arguments) = first_word(statement);
        let (name, rest) = first_word(arguments);
        match keyword {
            "LOAD" => self.load(name, rest).await,
            "FILE" => self.fixture.write(name, format!("{rest}\n")),
            "PARAM" => {
                self.params.push((name.to_owned(), rest.to_owned()));
                self.restart().await?;
            }
            "TIMEZONE" => {
                self.timezone = name.to_owned();
                self.restart().await?;
            }
            _ => return output(self.session.sql(statement).await?),
        }
        Ok(DBOutput::StatementComplete(0))
    }

    async fn shutdown(&mut self) {
        self.session.settle().await;
    }
}

/// Has a negative integer that fits 32 bits read as an Int32, as Extended JSON demands.
///
/// The `bson` crate does that only for those that are not negative.
fn mark_small_integers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(mark_small_integers),
        Value::Object(members) => members.values_mut().for_each(mark_small_integers),
        Value::Number(number) => {
            let small_and_negative = i64::from(i32::MIN)..0;
            if number
                .as_i64()
                .is_some_and(|n| small_and_negative.contains(&n))
            {
                *value = json!({ "$numberInt": number.to_string() });
            }
        }
        _ => {}
    }
}

/// The first word of `text`, and what follows the space or line break after it.
fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).unwrap_or((text, ""))
}

fn output(outcome: Outcome) -> Result<Output, Error> {
    let Some(schema) = outcome.schema else {
        let report = outcome.report;
        let rows = report.written.map_or(0, |written| written.rows);
        return Ok(DBOutput::StatementComplete(rows));
    };
    let mut rows = Vec::new();
    for batch in &outcome.batches {
        let mut columns = Vec::new();
        for (field, array) in schema.fields().iter().zip(batch.columns()) {
            columns.push(column_text(field, array)?);
        }
        for row in 0..batch.num_rows() {
            let cells = columns.iter().map(|column| cell(column[row].as_deref()));
            rows.push(cells.collect());
        }
    }
    let types = vec![DefaultColumnType::Any; schema.fields().len()];
    Ok(DBOutput::Rows { types, rows })
}

fn cell(text: Option<&str>) -> String {
    match text {
        None => "NULL".to_owned(),
        Some("") => "(empty)".to_owned(),
        Some(text) => text.to_owned(),
    }
}
