//! The writer that loads a MongoDB collection.

use super::{Destination, Writer};
use crate::error::Result;
use crate::job::connection::Connection;
use crate::job::entries::read_entries;
use crate::job::node::Node;
use crate::job::object::Object;
use crate::job::quoting::SqlOptions;
use crate::schema::{MappedType, MappingEntry};

/// The names of the setting that says which field a document is replaced by.
const KEY_SETTINGS: [&str; 2] = ["replaceKey", "upsertKey"];

/// A collection that rows are inserted into.
pub(in crate::job) struct CollectionDestination {
    pub connection: Connection,
    /// Which field each column is written to, and as what.
    pub entries: Vec<MappingEntry>,
    /// The options of the table that is written.
    pub options: SqlOptions,
}

/// Reads a `mongodbwriter`.
pub(in crate::job) fn read_mongodb(mut settings: Object<'_>) -> Result<Writer> {
    let connection = Connection::read(&mut settings)?;
    let mut entries = read_entries(&settings.require(&["column"])?)?;
    for entry in &mut entries {
        // A string is written as a string whatever it looks like, except that an `_id` may become
        // an ObjectId again.
        if entry.has_type(MappedType::String) && entry.name.as_text() != Some("_id") {
            entry.mapped_type = Some(MappedType::Text);
        }
    }

    let mut options = SqlOptions::default();
    options.add("create", true);
    if let Some(mode) = settings.take(&["writeMode", "upsertInfo"])?
        && let Some(key) = read_upsert_key(&mode)?
    {
        options.add("upsert_key", key);
    }
    if let Some(size @ 1..) = settings.read(&["batchSize"], Node::number::<u32>)? {
        options.add("batch_size", size);
    }
    settings.finish(&["envType"])?;
    let destination = CollectionDestination {
        connection,
        entries,
        options,
    };
    Ok(Writer::new(Destination::Collection(destination)))
}

/// The field by which a mode replaces documents, or `None` if it only inserts.
///
/// The mode is an object, or the text `insert` or `update(key)`.
fn read_upsert_key(mode: &Node<'_>) -> Result<Option<String>> {
    if mode.is_object() {
        let mut mode = mode.object()?;
        let mut key = None;
        if mode.read(&["isReplace", "isUpsert"], Node::flag)? == Some(true) {
            key = Some(mode.require(&KEY_SETTINGS)?.text()?);
        }
        mode.finish(&KEY_SETTINGS)?;
        return Ok(key);
    }
    let text = mode.text()?;
    if let Some(call) = text.trim().strip_suffix(')')
        && let Some((verb, key)) = call.split_once('(')
        && verb.trim().eq_ignore_ascii_case("update")
    {
        return Ok(Some(key.to_owned()));
    }
    // The second word is there for the error to list.
    mode.expect_one_of(&["insert", "update(<key>)"])?;
    Ok(None)
}
