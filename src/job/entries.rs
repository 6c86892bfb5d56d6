//! A job's `column` list as the entries of a mapping.
//!
//! What an entry means is for [`MappingEntry`] to say. This module knows only the spellings that
//! the other tools have and a mapping does not.

use super::node::Node;
use super::object::Object;
use crate::error::Result;
use crate::schema::{EntryName, EntryText, MappingEntry};

/// Reads the `column` list of a MongoDB reader or writer.
pub(super) fn read_entries(list: &Node<'_>) -> Result<Vec<MappingEntry>> {
    let entries = list.read_each(read_entry)?;
    let is_star = |node: &Node<'_>| node.text().is_ok_and(|name| name.trim() == "*");
    if list.list()?.iter().any(is_star) && entries.iter().any(MappingEntry::reads_a_field) {
        return Err(list
            .fault(r#""*" cannot stand beside other fields"#)
            .advise("a column of the type combine holds those that are not listed"));
    }
    Ok(entries)
}

fn read_entry(node: &Node<'_>) -> Result<MappingEntry> {
    let entry = if node.is_object() {
        read_object(node.object()?)?.parse()
    } else {
        from_name(node.text()?.trim())
    };
    node.locate(entry)
}

fn from_name(name: &str) -> Result<MappingEntry> {
    if name == "*" {
        return Ok(MappingEntry::combine("document"));
    }
    // In a job, only a number with no sign is a constant.
    if name.starts_with('-') {
        let field = EntryText {
            name: Some(EntryName::Text(name.to_owned())),
            ..EntryText::default()
        };
        return field.parse();
    }
    MappingEntry::from_shorthand(name)
}

fn read_object(mut settings: Object<'_>) -> Result<EntryText> {
    let name = settings.read(&["name"], Node::text)?;
    let mut entry = EntryText {
        name: name.clone().map(EntryName::Text),
        mapped_type: settings.read(&["type"], read_type)?,
        splitter: settings.read(&["splitter", "spliter"], Node::text)?,
        item_type: settings.read(&["itemtype"], read_type)?,
        alias: settings.read(&["as"], Node::text)?,
        required: None,
    };
    // An array with nothing to join it by is read as JSON.
    if entry.mapped_type.as_deref() == Some("array") && entry.splitter.is_none() {
        entry.mapped_type = Some("arrays".to_owned());
    }
    // With a `value`, the entry reads no field, and its `name` is that of the column.
    if let Some(value) = settings.read(&["value"], Node::text)? {
        if value.trim().eq_ignore_ascii_case("combine()") {
            entry.name = Some(EntryName::Text(name.unwrap_or("combine".to_owned())));
            entry.mapped_type = Some("combine".to_owned());
        } else {
            entry.name = Some(EntryName::constant(&value));
            entry.alias = entry.alias.or(name);
        }
    }
    settings.finish(&["index"])?;
    Ok(entry)
}

/// A type's name as a mapping has it.
///
/// DataX takes nearly any name, so jobs have those of SQL and of BSON too.
fn read_type(node: &Node<'_>) -> Result<String> {
    let name = node.text()?.trim().to_lowercase();
    let known = match name.trim_start_matches("document.") {
        "integer" | "int32" | "smallint" | "tinyint" => "int",
        "bigint" | "int64" => "long",
        "float" => "double",
        "decimal128" => "decimal",
        "varchar" | "char" | "null" => "string",
        "datetime" | "timestamp" => "date",
        "binary" => "bytes",
        "object" => "document",
        other => other,
    };
    Ok(known.to_owned())
}
