//! Pairs a reader's columns with a writer's.

use std::collections::HashSet;

use super::Transfer;
use super::quoting::{identifier, unbindable};
use super::writer::Destination;
use crate::error::{Error, Result, refuse};
use crate::schema::{EntryName, MappedType, MappingEntry, column_names};
use crate::sql::Declared;

/// The columns of the table that a job reads, and the expressions that it writes from them.
#[derive(Default)]
pub(super) struct Pairing {
    /// The names of the columns that are written.
    pub names: Vec<String>,
    /// The mapping that is read, which may have two entries for one of those.
    pub entries: Vec<MappingEntry>,
    /// Each entry's name and type in SQL, where types are known. Values are read straight into
    /// them, so that no digit is lost on the way and a misfit counts against the error limit.
    definitions: Vec<String>,
    /// The expression for each column that is written.
    selected: Vec<String>,
}

impl Pairing {
    /// Pairs the columns by position. `declared` is the table that the writer names, if any.
    pub fn new(transfer: &Transfer, declared: Option<&Declared>) -> Result<Self> {
        let Transfer { reader, writer } = transfer;
        let mut names = writer.names.clone();
        let mut types = writer.types.clone().or_else(|| reader.types.clone());
        if let Some(table) = declared
            && !table.columns.is_empty()
        {
            let columns = filled_columns(table, names.as_deref())?;
            names = Some(columns.iter().map(|(name, _)| name.clone()).collect());
            types = Some(columns.into_iter().map(|(_, own)| own).collect());
        }
        let mut entries = reader.entries.clone();
        if let Destination::Collection(collection) = &writer.destination {
            let written = &collection.entries;
            names = Some(written.iter().map(|own| own.name.to_string()).collect());
            for (read, written) in entries.iter_mut().zip(written) {
                read_as_written(read, written);
            }
        }

        let mut pairing = Self::default();
        if entries.is_empty() {
            return Ok(pairing);
        }
        let names = match names {
            Some(names) => names,
            None => default_names(&entries)?,
        };
        check_count(entries.len(), names.len())?;
        if let Some(types) = &types {
            check_count(entries.len(), types.len())?;
        }
        let mut types = types.into_iter().flatten();
        for (entry, name) in entries.into_iter().zip(names) {
            pairing.add(transfer, entry, name, types.next().as_deref());
        }
        Ok(pairing)
    }

    /// Adds the column `name`, which is read by `entry` and written as `sql_type`.
    fn add(
        &mut self,
        transfer: &Transfer,
        entry: MappingEntry,
        name: String,
        sql_type: Option<&str>,
    ) {
        let wanted = sql_type.map(str::to_uppercase).unwrap_or_default();
        let is_text = match wanted.as_str() {
            "" => entry.has_type(MappedType::String) || entry.has_type(MappedType::Array),
            wanted => wanted == "STRING",
        };
        // The other tools make these conversions and a column does not, so a cast has to.
        let cast_from = match entry.mapped_type {
            Some(MappedType::Bool) if wanted.ends_with("INT") => Some("BOOLEAN"),
            Some(MappedType::Date) if is_text || wanted == "BIGINT" => Some("TIMESTAMP"),
            _ => None,
        };
        let read_as = cast_from.or(sql_type);

        let column = self.read(entry.clone(), &name, read_as);
        let mut value = column.clone();
        if transfer.reader.dotted_names_first
            && let Some(one_field) = as_one_field(&entry)
        {
            let first = self.read(one_field, &format!("{name} as one field"), read_as);
            value = format!("coalesce({first}, {value})");
        }
        if cast_from.is_some() {
            value = format!("CAST({value} AS {wanted})");
        }
        if let Destination::Table(table) = &transfer.writer.destination
            && table.empty_as_null
            && is_text
        {
            value = format!("nullif({value}, '')");
        }
        if value != column {
            value = format!("{value} AS {column}");
        }
        self.selected.push(value);
        self.names.push(name);
    }

    /// Adds a column to the table that is read, and returns its name in SQL.
    fn read(&mut self, mut entry: MappingEntry, name: &str, sql_type: Option<&str>) -> String {
        entry.alias = Some(name.to_owned());
        self.entries.push(entry);
        let column = identifier(name);
        if let Some(sql_type) = sql_type {
            let definition = format!("{column} {}", unbindable(sql_type));
            self.definitions.push(definition);
        }
        column
    }

    /// The column list of the table that is read, or nothing if the types are not known.
    pub fn column_list(&self) -> String {
        if self.definitions.is_empty() {
            String::new()
        } else {
            format!(" (\n  {}\n)", self.definitions.join(",\n  "))
        }
    }

    /// What stands after `SELECT`.
    pub fn select_list(&self) -> String {
        if self.selected.is_empty() {
            "*".to_owned()
        } else {
            self.selected.join(", ")
        }
    }
}

fn check_count(read: usize, written: usize) -> Result<()> {
    if read != written {
        refuse!(
            "the reader has {read} columns and the writer has {written}",
            advice = "they pair by position"
        );
    }
    Ok(())
}

/// Makes an entry with no type read the text that a collection's writer will split or parse.
fn read_as_written(read: &mut MappingEntry, written: &MappingEntry) {
    if read.is_constant() || read.mapped_type.is_some() {
        return;
    }
    if written.splitter.is_some() {
        read.splitter = written.splitter.clone();
    } else if written.holds_json() {
        read.mapped_type = Some(MappedType::Json);
    }
}

/// The entry for the one field whose name is the whole path of `entry`, if that has dots.
fn as_one_field(entry: &MappingEntry) -> Option<MappingEntry> {
    let path = entry.name.as_text()?;
    if !entry.reads_a_field() || !path.contains('.') {
        return None;
    }
    Some(MappingEntry {
        name: EntryName::Fields(vec![path.to_owned()]),
        ..entry.clone()
    })
}

/// The names that the mapping alone would give, except that a field read again is numbered.
fn default_names(entries: &[MappingEntry]) -> Result<Vec<String>> {
    let mut entries = entries.to_vec();
    let mut seen = HashSet::new();
    for (position, entry) in entries.iter_mut().enumerate() {
        if entry.is_constant() || entry.alias.is_some() {
            continue;
        }
        if let Some(path) = entry.name.as_text()
            && !seen.insert(path.to_owned())
        {
            entry.alias = Some(format!("{}_{}", path.replace('.', "_"), position + 1));
        }
    }
    column_names(&entries)
}

/// The name and type of each column of `table` that the writer lists, or of all if it lists none.
fn filled_columns(table: &Declared, listed: Option<&[String]>) -> Result<Vec<(String, String)>> {
    let Some(listed) = listed else {
        return Ok(table.columns.clone());
    };
    let mut columns = Vec::new();
    for wanted in listed {
        // MaxCompute ignores letter case.
        let mut own_columns = table.columns.iter();
        let Some(column) = own_columns.find(|(own, _)| own.eq_ignore_ascii_case(wanted)) else {
            let error = Error::invalid(format!(
                "the writer's column {wanted} is not in the table {}",
                table.name
            ));
            return Err(error.suggest(wanted, table.columns.iter().map(|(own, _)| own)));
        };
        columns.push(column.clone());
    }
    Ok(columns)
}
