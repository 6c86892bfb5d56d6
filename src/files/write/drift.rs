//! What the footers of a table's existing files say: their row counts, and whether files with a
//! new schema can join them.

use std::cmp::Reverse;
use std::collections::HashSet;

use arrow::datatypes::{DataType, Fields, Schema};
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;

use super::Format;
use crate::error::{Error, Result};
use crate::files::Location;
use crate::schema::{map_parts, sql_type};

/// How many earlier writes a new one is checked against. Each of them was checked against those
/// before it, so the newest stand for all.
const MAX_WRITES_CHECKED: usize = 100;
/// How much of a file's end is fetched at first, in the hope that it holds the whole footer.
const FOOTER_BYTES: usize = 64 << 10;
const CONCURRENT_FOOTERS: usize = 16;
/// A part of a file's name that is at least this long is taken for the id of its write.
const MIN_WRITE_ID_BYTES: usize = 12;

/// The number of rows in `files`, if they are Parquet.
///
/// It is also `None` if a file cannot be read, which is no reason to keep it from being replaced.
pub(crate) async fn count_rows(
    table: &Location,
    files: &[ObjectMeta],
    format: Format,
) -> Option<u64> {
    if format != Format::Parquet {
        return None;
    }
    let mut footers = stream::iter(files.to_vec())
        .map(|file| async move { footer_of(table, &file).fetch_metadata().await })
        .buffer_unordered(CONCURRENT_FOOTERS);
    let mut rows = 0;
    while let Some(footer) = footers.next().await {
        rows += footer.ok()?.file_metadata().num_rows() as u64;
    }
    Some(rows)
}

/// The schema of one Parquet file of a table.
pub(crate) async fn schema_of(table: &Location, file: &ObjectMeta) -> Result<Schema> {
    Ok(footer_of(table, file).fetch_schema().await?)
}

fn footer_of<'a>(table: &'a Location, file: &'a ObjectMeta) -> DFParquetMetadata<'a> {
    DFParquetMetadata::new(&*table.store, file).with_metadata_size_hint(Some(FOOTER_BYTES))
}

/// Refuses a `new` schema that changes or lacks a column of the `files` that stay.
pub(crate) async fn check(
    table: &Location,
    mut files: Vec<ObjectMeta>,
    new: &Schema,
) -> Result<()> {
    // The files of one write share a schema, so one of them is enough.
    let mut writes = HashSet::new();
    files.sort_unstable_by_key(|file| Reverse(file.last_modified));
    files.retain(|file| writes.len() < MAX_WRITES_CHECKED && writes.insert(write_id_of(file)));
    stream::iter(files)
        .map(|file| check_file(table, file, new))
        .buffered(CONCURRENT_FOOTERS)
        .try_collect()
        .await
}

/// The long id that the names of one write's files share, both ours and Spark's.
///
/// A file without one counts as a write of its own.
fn write_id_of(file: &ObjectMeta) -> String {
    let name = file.location.filename().unwrap_or_default();
    let mut parts = name.split(['-', '.']);
    match parts.find(|part| part.len() >= MIN_WRITE_ID_BYTES) {
        Some(id) => id.to_owned(),
        None => file.location.to_string(),
    }
}

async fn check_file(table: &Location, file: ObjectMeta, new: &Schema) -> Result<()> {
    let name = table.relative(&file.location);
    let old = schema_of(table, &file)
        .await
        .map_err(|error| error.at(format!("reading {name} in {table}")))?;
    let mut differences = Vec::new();
    compare_fields("", old.fields(), new.fields(), &mut differences);
    if differences.is_empty() {
        return Ok(());
    }
    let error = Error::invalid(format!(
        "the new files could not be read together with {name} in {table}: {}",
        differences.join("; ")
    ));
    Err(error.advise(
        "Columns may be added, but not changed or dropped; CAST them to the old types, or \
         overwrite every partition in one statement",
    ))
}

/// Adds a phrase to `differences` for each of the `old` fields that is missing or has changed.
fn compare_fields(prefix: &str, old: &Fields, new: &Fields, differences: &mut Vec<String>) {
    for field in old {
        let path = format!("{prefix}{}", field.name());
        let old_type = field.data_type();
        match new.find(field.name()) {
            Some((_, new)) => compare_types(&path, old_type, new.data_type(), differences),
            None => differences.push(format!("{path} ({}) is missing", sql_type(old_type))),
        }
    }
}

fn compare_types(path: &str, old: &DataType, new: &DataType, differences: &mut Vec<String>) {
    use DataType::{Dictionary, LargeList, List, Map, Struct, Timestamp};

    match (old, new) {
        (Struct(old), Struct(new)) => compare_fields(&format!("{path}."), old, new, differences),
        (List(old) | LargeList(old), List(new) | LargeList(new)) => {
            let path = format!("{path}[]");
            compare_types(&path, old.data_type(), new.data_type(), differences);
        }
        (Map(old, _), Map(new, _))
            if let Some((_, old)) = map_parts(old)
                && let Some((_, new)) = map_parts(new) =>
        {
            let path = format!("{path}.*");
            compare_types(&path, old.data_type(), new.data_type(), differences);
        }
        (Dictionary(_, old), _) => compare_types(path, old, new, differences),
        // Parquet keeps only whether a timestamp is an instant, not its zone.
        (Timestamp(_, old_zone), Timestamp(_, new_zone))
            if old_zone.is_some() != new_zone.is_some() =>
        {
            differences.push(format!("{path} was {old} and is now {new}"));
        }
        _ => {
            let old = sql_type(old);
            let new = sql_type(new);
            if old != new {
                differences.push(format!("{path} was {old} and is now {new}"));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::DataType::{Int32, Int64, Utf8, Utf8View};
    use arrow::datatypes::Field;

    use super::*;

    fn members(members: &[(&str, DataType)]) -> DataType {
        let field =
            |(name, data_type): &(&str, DataType)| Field::new(*name, data_type.clone(), true);
        DataType::Struct(members.iter().map(field).collect())
    }

    #[test]
    fn members_may_be_added_but_not_changed_or_dropped() {
        let list = |item| DataType::new_list(item, true);
        let one = members(&[("a", Int32)]);
        let two = members(&[("b", Int64), ("a", Int32)]);
        for (old, new, expected) in [
            (Utf8View, Utf8, ""),
            (one.clone(), two.clone(), ""),
            (two, one, "c.b (BIGINT) is missing"),
            (list(Int32), list(Int64), "c[] was INT and is now BIGINT"),
        ] {
            let mut differences = Vec::new();
            compare_types("c", &old, &new, &mut differences);
            assert_eq!(differences.join("; "), expected);
        }
    }
}
