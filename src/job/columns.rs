//! Pairs a reader's columns with a writer's.

use serde_json::json;

use super::quoting::{name, unbindable};
use super::reader::{Entry, Reader};
use super::writer::{Target, Writer};
use crate::error::{Error, Result, refuse, suggestion};
use crate::schema::Mapping;
use crate::session::Declared;

#[derive(Default)]
pub(super) struct Columns {
    /// Those that are written.
    pub names: Vec<String>,
    /// The mapping that is read, which may have more.
    pub entries: Vec<Entry>,
    /// Each entry's name and type, where types are known. Values are read straight into them, so that no digit is lost
    /// on the way and a misfit counts against the error limit.
    listed: Vec<String>,
    selected: Vec<String>,
}

impl Columns {
    pub fn pair(reader: &Reader, writer: &Writer, declared: Option<&Declared>) -> Result<Self> {
        let (mut names, mut types) = (
            writer.names.clone(),
            writer.types.clone().or_else(|| reader.types.clone()),
        );
        if let Some(columns) = declared
            .map(|table| filled_columns(table, names.as_deref()))
            .transpose()?
            .flatten()
        {
            let (own_names, own_types) = columns.into_iter().unzip();
            (names, types) = (Some(own_names), Some(own_types));
        }
        let mut entries = reader.columns.clone();
        if let Target::Collection {
            entries: written, ..
        } = &writer.target
        {
            names = Some(
                written
                    .iter()
                    .map(|entry| entry.get("name").unwrap_or_default().to_owned())
                    .collect(),
            );
            // What is to be split or parsed must be read as the text for that.
            for (read, written) in entries
                .iter_mut()
                .zip(written)
                .filter(|(read, _)| !read.is_constant() && read.get("type").is_none())
            {
                match written.get("splitter") {
                    Some(splitter) => read.set("splitter", splitter),
                    None if written.holds_json() => read.set("type", "json"),
                    None => {}
                }
            }
        }
        if entries.is_empty() {
            return Ok(Self::default());
        }
        let names = names.map_or_else(|| own_names(&entries), Ok)?;
        if let Some(other) = [Some(names.len()), types.as_ref().map(Vec::len)]
            .into_iter()
            .flatten()
            .find(|other| *other != entries.len())
        {
            refuse!(
                "the reader has {} columns and the writer has {other}; they pair by position",
                entries.len()
            );
        }
        let mut columns = Self::default();
        for (position, (entry, column)) in entries.into_iter().zip(names).enumerate() {
            columns.add(
                entry,
                column,
                types.as_ref().map(|types| &*types[position]),
                reader,
                writer,
            );
        }
        Ok(columns)
    }

    fn add(
        &mut self,
        mut entry: Entry,
        column: String,
        sql_type: Option<&str>,
        reader: &Reader,
        writer: &Writer,
    ) {
        let wanted = sql_type.map(str::to_uppercase).unwrap_or_default();
        let is_text =
            wanted == "STRING" || wanted.is_empty() && entry.has_type(&["string", "array"]);
        // The conversions that those tools make, and a column does not.
        let read_as = match entry.get("type") {
            Some("bool") if wanted.ends_with("INT") => Some("BOOLEAN"),
            Some("date") if is_text || wanted == "BIGINT" => Some("TIMESTAMP"),
            _ => None,
        };
        let mut read = |mut entry: Entry, column: &str| {
            entry.set("as", column);
            self.entries.push(entry);
            self.listed.extend(
                read_as
                    .or(sql_type)
                    .map(|sql_type| format!("\n  {} {}", name(column), unbindable(sql_type))),
            );
            name(column)
        };
        let mut value = read(entry.clone(), &column);
        let dotted = entry.get("name").filter(|path| {
            path.contains('.') && !entry.is_constant() && !entry.has_type(&["combine"])
        });
        if let Some(dotted) = dotted
            .filter(|_| reader.dotted_names_first)
            .map(str::to_owned)
        {
            entry.set("name", json!([dotted]));
            value = format!(
                "coalesce({}, {value})",
                read(entry, &format!("{column} as one field"))
            );
        }
        if read_as.is_some() {
            value = format!("CAST({value} AS {wanted})");
        }
        if is_text
            && matches!(
                writer.target,
                Target::Table {
                    empty_as_null: true,
                    ..
                }
            )
        {
            value = format!("nullif({value}, '')");
        }
        self.selected.push(if value == name(&column) {
            value
        } else {
            format!("{value} AS {}", name(&column))
        });
        self.names.push(column);
    }

    pub fn list(&self) -> String {
        if self.listed.is_empty() {
            String::new()
        } else {
            format!(" ({}\n)", self.listed.join(","))
        }
    }

    pub fn selection(&self) -> String {
        if self.selected.is_empty() {
            "*".to_owned()
        } else {
            self.selected.join(", ")
        }
    }
}

/// Those of the mapping alone. A field that is read again is numbered.
fn own_names(entries: &[Entry]) -> Result<Vec<String>> {
    let (mut seen, mut text) = (std::collections::HashSet::new(), String::new());
    for (position, mut entry) in entries.iter().cloned().enumerate() {
        if let Some(path) = entry.get("name").filter(|path| {
            !entry.is_constant() && entry.get("as").is_none() && !seen.insert((*path).to_owned())
        }) {
            entry.set("as", format!("{}_{}", path.replace('.', "_"), position + 1));
        }
        text += &entry.to_string();
    }
    text.parse::<Mapping>()?.names()
}

/// The names and types of the columns that the writer lists, or of all. MaxCompute ignores letter case.
fn filled_columns(
    table: &Declared,
    listed: Option<&[String]>,
) -> Result<Option<Vec<(String, String)>>> {
    let find = |wanted: &String| {
        table
            .columns
            .iter()
            .find(|(own, _)| own.eq_ignore_ascii_case(wanted))
            .cloned()
            .ok_or_else(|| {
                let near = suggestion(wanted, table.columns.iter().map(|(own, _)| own));
                Error::invalid(format!(
                    "the writer's column {wanted} is not in the table {}{near}",
                    table.name
                ))
            })
    };
    match listed {
        _ if table.columns.is_empty() => Ok(None),
        Some(listed) => listed.iter().map(find).collect::<Result<_>>().map(Some),
        None => Ok(Some(table.columns.clone())),
    }
}
