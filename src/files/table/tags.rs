//! Keeps the field metadata of Parquet files that says what their text was read from.

use std::cmp::Reverse;
use std::sync::Arc;

use arrow::datatypes::{FieldRef, Fields, Schema, SchemaRef};
use futures::future::join_all;
use object_store::ObjectMeta;

use crate::files::Location;
use crate::files::write::drift;
use crate::schema::{BSON_TYPE_KEY, tagged};

/// How many of the newest files are asked for their tags.
const FILES_ASKED: usize = 8;

/// `schema` with the tags of its top-level fields, which DataFusion drops when it reads footers.
///
/// A tag is put back where the newest of `files` agree on it.
pub(crate) async fn with_bson_types(
    schema: &Schema,
    place: &Location,
    files: &[ObjectMeta],
) -> SchemaRef {
    let mut newest = files.to_vec();
    newest.sort_unstable_by_key(|file| Reverse(file.last_modified));
    newest.truncate(FILES_ASKED);
    let footers = join_all(newest.iter().map(|file| drift::schema_of(place, file))).await;
    let footers: Vec<_> = footers.into_iter().flatten().collect();
    let fields = schema
        .fields()
        .iter()
        .map(|field| with_agreed_tag(field, &footers));
    Arc::new(Schema::new(fields.collect::<Fields>()))
}

fn with_agreed_tag(field: &FieldRef, footers: &[Schema]) -> FieldRef {
    // A file in which the column was NULL throughout has no say.
    let mut tags = footers
        .iter()
        .filter_map(|footer| footer.field_with_name(field.name()).ok())
        .map(|written| written.metadata().get(BSON_TYPE_KEY))
        .filter(|tag| tag.is_none_or(|tag| tag != "null"));
    match tags.next().flatten() {
        Some(first) if tags.all(|tag| tag == Some(first)) => {
            Arc::new(tagged(field.as_ref().clone(), first))
        }
        _ => field.clone(),
    }
}
