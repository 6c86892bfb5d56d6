//! The mapping that users write, and the columns that it gives.

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};

use super::{Column, Origin, Path, sql_type, timestamp};
use crate::error::{Error, Result, choose, refuse};
use crate::raw::json::{JsonStyle, describe, write_text};
use crate::raw::time::Zone;
use crate::raw::{Kind, Value};
use crate::syntax::{Params, Position, parse_values};

/// A constant is repeated in every row of a batch, whose text must stay under 2 GiB.
const MAX_CONSTANT_BYTES: usize = 32 << 10;
const MAX_SPLITTER_BYTES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
enum MappedType {
    Text,
    Int,
    Long,
    Double,
    Decimal,
    Bool,
    Date,
    Bytes,
    Array,
    Combine,
}

const TYPES: [(&str, MappedType); 13] = [
    ("string", MappedType::Text),
    ("int", MappedType::Int),
    ("long", MappedType::Long),
    ("double", MappedType::Double),
    ("decimal", MappedType::Decimal),
    ("bool", MappedType::Bool),
    ("boolean", MappedType::Bool),
    ("date", MappedType::Date),
    ("bytes", MappedType::Bytes),
    ("array", MappedType::Array),
    ("arrays", MappedType::Text),
    ("document", MappedType::Text),
    ("combine", MappedType::Combine),
];

impl MappedType {
    fn parse(name: &str) -> Result<Self> {
        let bare = name
            .split_once('.')
            .filter(|(prefix, _)| prefix.trim().eq_ignore_ascii_case("document"))
            .map_or(name, |(_, bare)| bare);
        choose("type", bare, &TYPES).map_err(|error| error.advise("Each may be written as document.<type>"))
    }

    fn data_type(self, zone: &Zone) -> DataType {
        match self {
            Self::Text | Self::Array | Self::Combine => DataType::Utf8,
            Self::Int => DataType::Int32,
            Self::Long => DataType::Int64,
            Self::Double => DataType::Float64,
            Self::Decimal => DataType::Decimal128(38, 18),
            Self::Bool => DataType::Boolean,
            Self::Date => timestamp(zone),
            Self::Bytes => DataType::Binary,
        }
    }
}

#[derive(Clone, Debug)]
struct Entry {
    origin: Origin,
    mapped_type: Option<MappedType>,
    alias: Option<String>,
}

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
    entries: Vec<Entry>,
}

impl FromStr for Mapping {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text, None)
    }
}

impl Mapping {
    pub(crate) fn parse(text: &str, params: Option<&Params>) -> Result<Self> {
        let values = parse_values(text, params, false)?;
        if values.is_empty() {
            refuse!(r#"there is no entry; one looks like {{"name": "_id", "type": "string"}}"#);
        }
        let entries = values.iter().map(|parsed| {
            Entry::read(parsed.value()).map_err(|error| error.at(Position::default().after(&text[..parsed.offset])))
        });
        Ok(Self { entries: entries.collect::<Result<_>>()? })
    }

    /// The paths whose types are left to inference when there is no column list.
    pub(crate) fn has_untyped(&self) -> bool {
        self.entries.iter().any(|entry| entry.mapped_type.is_none())
    }

    /// Pairs the entries with a column list, by position.
    pub(crate) fn with_list(&self, listed: &Fields) -> Result<Vec<Column>> {
        if listed.len() != self.entries.len() {
            refuse!(
                "the mapping has {} entries and the column list has {} columns; they pair by position",
                self.entries.len(),
                listed.len()
            );
        }
        self.entries.iter().zip(listed).map(|(entry, field)| entry.column(field.as_ref().clone(), false)).collect()
    }

    /// The columns of a mapping alone. `infer` gives the field of an entry that has no type.
    pub(crate) fn alone(&self, zone: &Zone, infer: impl Fn(&Path) -> Field) -> Result<Vec<Column>> {
        let columns =
            self.entries.iter().zip(self.names()?).map(|(entry, name)| match (entry.mapped_type, &entry.origin) {
                (None, Origin::Path(path)) => entry.column(infer(path).with_name(name), true),
                (mapped, _) => {
                    entry.column(Field::new(name, mapped.unwrap_or(MappedType::Text).data_type(zone), true), false)
                }
            });
        columns.collect()
    }

    fn names(&self) -> Result<Vec<String>> {
        let name = |(position, entry): (usize, &Entry), whole: bool| match (&entry.alias, &entry.origin) {
            (Some(alias), _) => alias.clone(),
            (None, Origin::Path(path) | Origin::Joined(path, _)) => {
                path.0[if whole { 0 } else { path.0.len() - 1 }..].join("_")
            }
            (None, _) => format!("constant_{}", position + 1),
        };
        let mut uses = HashMap::<String, usize>::new();
        self.entries.iter().enumerate().for_each(|entry| *uses.entry(name(entry, false)).or_default() += 1);
        let names: Vec<_> =
            self.entries.iter().enumerate().map(|entry| name(entry, uses[&name(entry, false)] > 1)).collect();
        let mut seen = std::collections::HashSet::new();
        if let Some(repeated) = names.iter().find(|name| !seen.insert(*name)) {
            refuse!(r#"two entries of the mapping give a column called {repeated}; rename one with "as""#);
        }
        Ok(names)
    }
}

impl Entry {
    fn read(value: Value<'_>) -> Result<Self> {
        let text = |value| {
            let mut text = Vec::new();
            write_text(value, JsonStyle::Plain, &mut text)
                .map(|()| String::from_utf8_lossy(&text).into_owned())
                .unwrap_or_default()
        };
        match value.kind {
            Kind::EmbeddedDocument => {}
            Kind::String | Kind::Int32 | Kind::Int64 | Kind::Double => return Self::from_name(&text(value)),
            _ => refuse!("an entry is an object or a string, not {}", describe(value)),
        }
        let (mut parts, mut elements) = ([const { None }; 4], value.elements()?);
        while let Some((key, part)) = elements.next()? {
            let key = String::from_utf8_lossy(key.bytes);
            let index = choose("key", &key, &[("name", 0), ("type", 1), ("splitter", 2), ("as", 3)])?;
            if matches!(part.kind, Kind::EmbeddedDocument | Kind::Array) || parts[index].is_some() {
                refuse!("{key} takes one string, not {}", describe(part));
            }
            parts[index] = (!part.is_null()).then(|| text(part));
        }
        let [Some(name), mapped_type, splitter, alias] = parts else { refuse!(r#"the entry has no "name""#) };
        let mapped_type = mapped_type.as_deref().map(MappedType::parse).transpose()?;
        if mapped_type == Some(MappedType::Combine) {
            return Ok(Self { origin: Origin::Combine, mapped_type, alias: alias.or(Some(name)) });
        }
        // In an object, a name of digits is a field's name.
        let mut entry = if name.starts_with('\'') { Self::from_name(&name)? } else { Self::from_path(&name)? };
        (entry.mapped_type, entry.alias) = (mapped_type.or(entry.mapped_type), alias);
        match (splitter, &entry.origin) {
            (Some(splitter), _) if splitter.len() > MAX_SPLITTER_BYTES => {
                refuse!("a splitter may have up to {MAX_SPLITTER_BYTES} bytes")
            }
            (Some(splitter), Origin::Path(path)) if matches!(mapped_type, None | Some(MappedType::Array)) => {
                (entry.origin, entry.mapped_type) = (Origin::Joined(path.clone(), splitter), Some(MappedType::Array));
            }
            (Some(splitter), _) if !splitter.is_empty() => {
                refuse!("{name} has a splitter, which only the type array takes")
            }
            _ => {}
        }
        Ok(entry)
    }

    fn from_name(name: &str) -> Result<Self> {
        let unsigned = name.strip_prefix('-').unwrap_or(name);
        let numeric = unsigned.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') && name.parse::<f64>().is_ok();
        let (constant, mapped_type) = match name.strip_prefix('\'') {
            Some(quoted) => (
                quoted
                    .strip_suffix('\'')
                    .ok_or_else(|| Error::invalid(format!("the constant {name} lacks its closing quote")))?,
                MappedType::Text,
            ),
            None if numeric => (name, if name.contains('.') { MappedType::Double } else { MappedType::Long }),
            None => return Self::from_path(name),
        };
        if constant.len() > MAX_CONSTANT_BYTES {
            refuse!("a constant may have up to {MAX_CONSTANT_BYTES} bytes");
        }
        Ok(Self { origin: Origin::Constant(constant.to_owned()), mapped_type: Some(mapped_type), alias: None })
    }

    fn from_path(dotted: &str) -> Result<Self> {
        let path = Path(dotted.split('.').map(str::to_owned).collect());
        if path.0.iter().any(|name| name.is_empty() || name.contains('\0')) || path.0.len() > crate::raw::MAX_DEPTH {
            refuse!(
                "'{}' is not a path: it takes up to 200 field names with dots between them",
                crate::error::excerpt(dotted, 80)
            );
        }
        Ok(Self { origin: Origin::Path(path), mapped_type: None, alias: None })
    }

    fn column(&self, field: Field, inferred: bool) -> Result<Column> {
        let (name, data_type) = (field.name(), field.data_type());
        let origin = match &self.origin {
            Origin::Joined(path, _) if matches!(data_type, DataType::List(_)) => Origin::Path(path.clone()),
            Origin::Joined(..) if !data_type.is_string() => {
                refuse!("{name} is a joined array, so it must be STRING, not {}", sql_type(data_type))
            }
            Origin::Path(path) if self.mapped_type == Some(MappedType::Array) && data_type.is_string() => {
                refuse!(
                    r#"{path} has the type array, which needs a "splitter" to join its items; the type arrays gives JSON"#
                )
            }
            origin => origin.clone(),
        };
        Ok(Column { field: Arc::new(field), origin, inferred })
    }
}
