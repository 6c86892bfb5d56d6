//! The mapping that users write, and the columns that it gives.

mod entry;
#[cfg(test)]
mod tests;
mod types;

use std::collections::{HashMap, HashSet};
use std::str::FromStr;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};

pub(crate) use self::entry::{EntryName, EntryText, MappingEntry};
pub(crate) use self::types::MappedType;
use super::{Column, Origin, Path, TextForm, sql_type, tagged};
use crate::error::{Error, Result, refuse};
use crate::raw::time::Zone;
use crate::syntax::{Params, Position, parse_values};

/// Which field of a document each column reads, and as what.
///
/// ```
/// # use datafusion_mongodb::Mapping;
/// let mapping: Mapping = r#"
///     {"name": "_id", "type": "string"}
///     {"name": "address.city", "type": "document.string"}
///     {"name": "more", "type": "combine"}"#.parse()?;
/// # Ok::<(), datafusion_mongodb::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Mapping {
    entries: Vec<MappingEntry>,
}

impl FromStr for Mapping {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text, None)
    }
}

impl Mapping {
    /// Reads a mapping. With no `params`, `${NAME}` is plain text.
    pub(crate) fn parse(text: &str, params: Option<&Params>) -> Result<Self> {
        let values = parse_values(text, params, false)?;
        if values.is_empty() {
            refuse!(
                "there is no entry",
                advice = r#"one looks like {{"name": "_id", "type": "string"}}"#
            );
        }
        let mut entries = Vec::with_capacity(values.len());
        for parsed in &values {
            let entry = MappingEntry::from_value(parsed.value())
                .map_err(|error| error.at(Position::default().after(&text[..parsed.offset])))?;
            entries.push(entry);
        }
        Ok(Self { entries })
    }

    /// Whether some entry's type is left to inference when there is no column list.
    pub(crate) fn has_untyped(&self) -> bool {
        self.entries
            .iter()
            .any(|entry| entry.implied_type().is_none())
    }

    /// The columns of a column list, each paired by position with an entry.
    pub(crate) fn with_list(&self, listed: &Fields) -> Result<Vec<Column>> {
        if listed.len() != self.entries.len() {
            let message = format!(
                "the mapping has {} entries and the column list has {} columns",
                self.entries.len(),
                listed.len()
            );
            return Err(Error::invalid(message).advise("they pair by position"));
        }
        self.entries
            .iter()
            .zip(listed)
            .map(|(entry, field)| column(entry, field.as_ref().clone()))
            .collect()
    }

    /// The columns of a mapping that has no column list.
    ///
    /// `infer` gives the field of an entry that has no type. `form_at` says what the values at a
    /// path are, where they are all of one kind that becomes text.
    pub(crate) fn alone(
        &self,
        zone: &Zone,
        infer: impl Fn(&Path) -> Field,
        form_at: impl Fn(&Path) -> Option<TextForm>,
    ) -> Result<Vec<Column>> {
        let mut columns = Vec::with_capacity(self.entries.len());
        for (entry, name) in self.entries.iter().zip(column_names(&self.entries)?) {
            let mapped_type = entry.implied_type();
            let data_type = mapped_type.map_or(DataType::Utf8, |own| own.data_type(zone));
            let mut field = Field::new(&name, data_type, true);
            if let Origin::Path(path) = entry.origin()? {
                match mapped_type {
                    None => field = infer(&path).with_name(name),
                    Some(own) if own.is_text() => {
                        if let Some(form) = form_at(&path) {
                            field = tagged(field, form.tag());
                        }
                    }
                    Some(_) => {}
                }
            }
            columns.push(Column {
                inferred: mapped_type.is_none(),
                ..column(entry, field)?
            });
        }
        Ok(columns)
    }
}

/// The column that reads `entry` into `field`.
fn column(entry: &MappingEntry, field: Field) -> Result<Column> {
    let data_type = field.data_type();
    let origin = match entry.origin()? {
        // A list column takes the items as they are, so there is nothing to join.
        Origin::Joined(path, _) if matches!(data_type, DataType::List(_)) => Origin::Path(path),
        Origin::Joined(..) if !data_type.is_string() => refuse!(
            "{} is a joined array, so it must be STRING, not {}",
            field.name(),
            sql_type(data_type)
        ),
        Origin::Path(path) if entry.has_type(MappedType::Array) && data_type.is_string() => {
            refuse!(
                r#"{path} has the type array, which needs a "splitter" to join its items"#,
                advice = "the type arrays gives JSON"
            )
        }
        origin => origin,
    };
    let mut column = Column::new(Arc::new(field), origin, false);
    column.required = entry.required;
    match entry.item_type {
        Some(item) if item.is_text() => column.form = item.form(),
        Some(item) => column.item_type = Some(item.data_type(Zone::utc())),
        None => column.form = entry.mapped_type.and_then(MappedType::form),
    }
    Ok(column)
}

/// The names of the columns of `entries`, where no column list names them.
///
/// A column is named by its alias, or else by the last field of its path. Where two would share a
/// name, each is named by its whole path.
pub(crate) fn column_names(entries: &[MappingEntry]) -> Result<Vec<String>> {
    let mut candidates = Vec::with_capacity(entries.len());
    let mut uses = HashMap::<String, usize>::new();
    for (position, entry) in entries.iter().enumerate() {
        let parts = name_parts(entry, position)?;
        let last = parts.last().cloned().unwrap_or_default();
        *uses.entry(last).or_default() += 1;
        candidates.push(parts);
    }

    let mut names = Vec::with_capacity(entries.len());
    let mut seen = HashSet::new();
    for parts in candidates {
        let name = match parts.last() {
            Some(last) if uses.get(last) == Some(&1) => last.clone(),
            _ => parts.join("_"),
        };
        if !seen.insert(name.clone()) {
            refuse!(
                "two entries of the mapping give a column called {name}",
                advice = r#"rename one with "as""#
            );
        }
        names.push(name);
    }
    Ok(names)
}

/// The words that a column's name is made from: the fields of its path, or one fixed name.
fn name_parts(entry: &MappingEntry, position: usize) -> Result<Vec<String>> {
    let origin = entry.origin()?;
    if let Some(alias) = &entry.alias {
        return Ok(vec![alias.clone()]);
    }
    Ok(match origin {
        Origin::Path(path) | Origin::Joined(path, _) => path.0,
        Origin::Constant(_) => vec![format!("constant_{}", position + 1)],
        Origin::Combine => vec![entry.name.to_string()],
    })
}
