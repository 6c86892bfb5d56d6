//! What the footers of a table's existing files say: their row counts, and whether a new schema can join them.

use std::collections::HashSet;

use arrow::datatypes::{DataType, Fields, Schema};
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;

use super::Format;
use crate::error::{Result, refuse};
use crate::files::Location;
use crate::schema::{map_parts, sql_type};

/// Each write was checked against those before it, so the newest ones stand for all.
const MAX_WRITES_CHECKED: usize = 100;
const FOOTER_BYTES: usize = 64 << 10;

/// `None` if a file cannot be read, which is no reason to keep it from being replaced.
pub(crate) async fn count_rows(
    table: &Location,
    files: &[ObjectMeta],
    format: Format,
) -> Option<u64> {
    if format != Format::Parquet {
        return None;
    }
    let rows = |file: ObjectMeta| async move {
        let footer = DFParquetMetadata::new(&*table.store, &file)
            .with_metadata_size_hint(Some(FOOTER_BYTES))
            .fetch_metadata()
            .await;
        footer.map(|footer| footer.file_metadata().num_rows() as u64)
    };
    stream::iter(files.to_vec())
        .map(rows)
        .buffer_unordered(16)
        .try_fold(0, |sum, rows| async move { Ok(sum + rows) })
        .await
        .ok()
}

pub(crate) async fn schema_of(table: &Location, file: &ObjectMeta) -> Result<Schema> {
    Ok(DFParquetMetadata::new(&*table.store, file)
        .with_metadata_size_hint(Some(FOOTER_BYTES))
        .fetch_schema()
        .await?)
}

/// Refuses a schema that changes or lacks a column of the files that stay.
pub(crate) async fn check(
    table: &Location,
    mut files: Vec<ObjectMeta>,
    new: &Schema,
) -> Result<()> {
    // The files of one write, ours or Spark's, share a schema and the long id in their names.
    let write_of = |file: &ObjectMeta| {
        file.location
            .filename()
            .and_then(|name| name.split(['-', '.']).find(|part| part.len() >= 12))
            .map_or_else(|| file.location.to_string(), str::to_owned)
    };
    let mut writes = HashSet::new();
    files.sort_unstable_by_key(|file| std::cmp::Reverse(file.last_modified));
    files.retain(|file| writes.len() < MAX_WRITES_CHECKED && writes.insert(write_of(file)));
    let check_one = |file: ObjectMeta| async move {
        let place = table.relative(&file.location);
        let old = schema_of(table, &file).await;
        let mut differences = Vec::new();
        compare_fields(
            "",
            old.map_err(|cause| cause.at(format!("reading {place} in {table}")))?
                .fields(),
            new.fields(),
            &mut differences,
        );
        if !differences.is_empty() {
            refuse!(
                "the new files could not be read together with {place} in {table}: {}. Columns may be added, but not changed or dropped; \
                 CAST them to the old types, or overwrite every partition in one statement",
                differences.join("; ")
            );
        }
        Ok(())
    };
    stream::iter(files)
        .map(check_one)
        .buffered(16)
        .try_collect()
        .await
}

fn compare_fields(prefix: &str, old: &Fields, new: &Fields, differences: &mut Vec<String>) {
    for field in old {
        let path = format!("{prefix}{}", field.name());
        match new.find(field.name()) {
            Some((_, now)) => compare(&path, field.data_type(), now.data_type(), differences),
            None => differences.push(format!(
                "{path} ({}) is missing",
                sql_type(field.data_type())
            )),
        }
    }
}

fn compare(path: &str, old: &DataType, new: &DataType, differences: &mut Vec<String>) {
    match (old, new) {
        (DataType::Struct(old), DataType::Struct(new)) => {
            compare_fields(&format!("{path}."), old, new, differences)
        }
        (
            DataType::List(old) | DataType::LargeList(old),
            DataType::List(new) | DataType::LargeList(new),
        ) => {
            compare(
                &format!("{path}[]"),
                old.data_type(),
                new.data_type(),
                differences,
            );
        }
        (DataType::Map(old, _), DataType::Map(new, _))
            if let Some((old, new)) = map_parts(old).zip(map_parts(new)) =>
        {
            compare(
                &format!("{path}.*"),
                old.1.data_type(),
                new.1.data_type(),
                differences,
            );
        }
        (DataType::Dictionary(_, old), _) => compare(path, old, new, differences),
        // Parquet keeps only whether a timestamp is an instant, not its zone.
        (DataType::Timestamp(_, had), DataType::Timestamp(_, has))
            if had.is_some() != has.is_some() =>
        {
            differences.push(format!("{path} was {old} and is now {new}"))
        }
        _ if sql_type(old) != sql_type(new) => differences.push(format!(
            "{path} was {} and is now {}",
            sql_type(old),
            sql_type(new)
        )),
        _ => {}
    }
}
