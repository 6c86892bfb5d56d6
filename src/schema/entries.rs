//! The mapping that users write, and the columns that it gives.

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};

use super::{Column, Origin, Path, TextForm, sql_type, tagged, timestamp};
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
    Text(Option<TextForm>),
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

const TYPES: [(&str, MappedType); 17] = [
    ("string", MappedType::Text(None)),
    ("text", MappedType::Text(Some(TextForm::Text))),
    ("objectid", MappedType::Text(Some(TextForm::ObjectId))),
    ("uuid", MappedType::Text(Some(TextForm::Uuid))),
    ("json", MappedType::Text(Some(TextForm::Json))),
    ("int", MappedType::Int),
    ("long", MappedType::Long),
    ("double", MappedType::Double),
    ("decimal", MappedType::Decimal),
    ("bool", MappedType::Bool),
    ("boolean", MappedType::Bool),
    ("date", MappedType::Date),
    ("bytes", MappedType::Bytes),
    ("array", MappedType::Array),
    ("arrays", MappedType::Text(Some(TextForm::Json))),
    ("document", MappedType::Text(Some(TextForm::Json))),
    ("combine", MappedType::Combine),
];

impl MappedType {
    fn parse(name: &str) -> Result<Self> {
        let bare = name
            .split_once('.')
            .filter(|(prefix, _)| prefix.trim().eq_ignore_ascii_case("document"))
            .map_or(name, |(_, bare)| bare);
        choose("type", bare, &TYPES)
            .map_err(|error| error.advise("Each may be written as document.<type>"))
    }

    fn data_type(self, zone: &Zone) -> DataType {
        match self {
            Self::Text(_) | Self::Array | Self::Combine => DataType::Utf8,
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
    item_type: Option<MappedType>,
    required: bool,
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
            Entry::read(parsed.value())
                .map_err(|error| error.at(Position::default().after(&text[..parsed.offset])))
        });
        Ok(Self {
            entries: entries.collect::<Result<_>>()?,
        })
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
        self.entries
            .iter()
            .zip(listed)
            .map(|(entry, field)| entry.column(field.as_ref().clone(), false))
            .collect()
    }

    /// The columns of a mapping alone. `infer` gives the field of an entry that has no type, and `form_at` what the
    /// values at a path are, where they are of one kind that becomes text.
    pub(crate) fn alone(
        &self,
        zone: &Zone,
        infer: impl Fn(&Path) -> Field,
        form_at: impl Fn(&Path) -> Option<TextForm>,
    ) -> Result<Vec<Column>> {
        let column = |(entry, name): (&Entry, String)| match (entry.mapped_type, &entry.origin) {
            (None, Origin::Path(path)) => entry.column(infer(path).with_name(name), true),
            (Some(MappedType::Text(_)), Origin::Path(path)) if let Some(form) = form_at(path) => {
                entry.column(
                    tagged(Field::new(name, DataType::Utf8, true), form.tag()),
                    false,
                )
            }
            (mapped, _) => entry.column(
                Field::new(
                    name,
                    mapped.map_or(DataType::Utf8, |mapped| mapped.data_type(zone)),
                    true,
                ),
                false,
            ),
        };
        self.entries.iter().zip(self.names()?).map(column).collect()
    }

    pub(crate) fn names(&self) -> Result<Vec<String>> {
        let name =
            |(position, entry): (usize, &Entry), whole: bool| match (&entry.alias, &entry.origin) {
                (Some(alias), _) => alias.clone(),
                (None, Origin::Path(path) | Origin::Joined(path, _)) => {
                    path.0[if whole { 0 } else { path.0.len() - 1 }..].join("_")
                }
                (None, _) => format!("constant_{}", position + 1),
            };
        let mut uses = HashMap::<String, usize>::new();
        self.entries
            .iter()
            .enumerate()
            .for_each(|entry| *uses.entry(name(entry, false)).or_default() += 1);
        let names: Vec<_> = self
            .entries
            .iter()
            .enumerate()
            .map(|entry| name(entry, uses[&name(entry, false)] > 1))
            .collect();
        let mut seen = std::collections::HashSet::new();
        if let Some(repeated) = names.iter().find(|name| !seen.insert(*name)) {
            refuse!(
                r#"two entries of the mapping give a column called {repeated}; rename one with "as""#
            );
        }
        Ok(names)
    }
}

impl Entry {
    fn of(origin: Origin) -> Self {
        Self {
            origin,
            mapped_type: None,
            alias: None,
            item_type: None,
            required: false,
        }
    }

    fn combine(name: String) -> Self {
        Self {
            mapped_type: Some(MappedType::Combine),
            alias: Some(name),
            ..Self::of(Origin::Combine)
        }
    }

    fn read(value: Value<'_>) -> Result<Self> {
        let text = |value| {
            let mut text = Vec::new();
            write_text(value, JsonStyle::Plain, &mut text)
                .map(|()| String::from_utf8_lossy(&text).into_owned())
                .unwrap_or_default()
        };
        match value.kind {
            Kind::EmbeddedDocument => {}
            Kind::String | Kind::Int32 | Kind::Int64 | Kind::Double => {
                return Self::from_name(&text(value));
            }
            _ => refuse!("an entry is an object or a string, not {}", describe(value)),
        }
        let (mut parts, mut names, mut elements) = ([const { None }; 6], None, value.elements()?);
        while let Some((key, part)) = elements.next()? {
            let key = String::from_utf8_lossy(key.bytes);
            let keys = [
                ("name", 0),
                ("type", 1),
                ("splitter", 2),
                ("as", 3),
                ("itemtype", 4),
                ("required", 5),
            ];
            let index = choose("key", &key, &keys)?;
            if index == 0 && part.kind == Kind::Array {
                let (mut items, names) = (part.elements()?, names.insert(Vec::new()));
                while let Some((_, item)) = items.next()? {
                    names.push(text(item));
                }
            } else if matches!(part.kind, Kind::EmbeddedDocument | Kind::Array)
                || parts[index].is_some()
            {
                refuse!("{key} takes one string, not {}", describe(part));
            }
            parts[index] = (!part.is_null()).then(|| text(part));
        }
        let [
            Some(name),
            mapped_type,
            splitter,
            alias,
            item_type,
            required,
        ] = parts
        else {
            refuse!(r#"the entry has no "name""#)
        };
        let mapped_type = mapped_type.as_deref().map(MappedType::parse).transpose()?;
        if mapped_type == Some(MappedType::Combine) {
            return Ok(Self::combine(alias.unwrap_or(name)));
        }
        // In an object, a name of digits is a field's name.
        let mut entry = match names {
            Some(names) => Self::at(Path(names))?,
            None if name.starts_with('\'') => Self::from_name(&name)?,
            None => Self::from_path(&name)?,
        };
        (entry.mapped_type, entry.alias) = (mapped_type.or(entry.mapped_type), alias);
        entry.item_type = item_type.as_deref().map(MappedType::parse).transpose()?;
        entry.required = choose(
            "value",
            required.as_deref().unwrap_or("false"),
            &[("true", true), ("false", false)],
        )?;
        match (splitter, &entry.origin) {
            (Some(splitter), _) if splitter.len() > MAX_SPLITTER_BYTES => {
                refuse!("a splitter may have up to {MAX_SPLITTER_BYTES} bytes")
            }
            (Some(splitter), Origin::Path(path))
                if matches!(mapped_type, None | Some(MappedType::Array)) =>
            {
                (entry.origin, entry.mapped_type) = (
                    Origin::Joined(path.clone(), splitter),
                    Some(MappedType::Array),
                );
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
        let numeric = unsigned
            .bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'.')
            && name.parse::<f64>().is_ok();
        let (constant, mapped_type) = match name.strip_prefix('\'') {
            Some(quoted) => (
                quoted.strip_suffix('\'').ok_or_else(|| {
                    Error::invalid(format!("the constant {name} lacks its closing quote"))
                })?,
                MappedType::Text(None),
            ),
            None if name.eq_ignore_ascii_case("combine()") => {
                return Ok(Self::combine("combine".to_owned()));
            }
            None if numeric => (
                name,
                if name.contains('.') {
                    MappedType::Double
                } else {
                    MappedType::Long
                },
            ),
            None => return Self::from_path(name),
        };
        if constant.len() > MAX_CONSTANT_BYTES {
            refuse!("a constant may have up to {MAX_CONSTANT_BYTES} bytes");
        }
        Ok(Self {
            mapped_type: Some(mapped_type),
            ..Self::of(Origin::Constant(constant.to_owned()))
        })
    }

    fn from_path(dotted: &str) -> Result<Self> {
        Self::at(Path(dotted.split('.').map(str::to_owned).collect()))
    }

    fn at(path: Path) -> Result<Self> {
        if path.0.is_empty()
            || path
                .0
                .iter()
                .any(|name| name.is_empty() || name.contains('\0'))
            || path.0.len() > crate::raw::MAX_DEPTH
        {
            refuse!(
                "'{}' is not a path: it takes up to 200 field names with dots between them",
                crate::error::excerpt(&path.to_string(), 80)
            );
        }
        Ok(Self::of(Origin::Path(path)))
    }

    fn column(&self, field: Field, inferred: bool) -> Result<Column> {
        let (name, data_type) = (field.name(), field.data_type());
        let origin = match &self.origin {
            Origin::Joined(path, _) if matches!(data_type, DataType::List(_)) => {
                Origin::Path(path.clone())
            }
            Origin::Joined(..) if !data_type.is_string() => {
                refuse!(
                    "{name} is a joined array, so it must be STRING, not {}",
                    sql_type(data_type)
                )
            }
            Origin::Path(path)
                if self.mapped_type == Some(MappedType::Array) && data_type.is_string() =>
            {
                refuse!(
                    r#"{path} has the type array, which needs a "splitter" to join its items; the type arrays gives JSON"#
                )
            }
            origin => origin.clone(),
        };
        let (form, item_type) = match self.item_type.or(self.mapped_type) {
            Some(MappedType::Text(form)) => (form, None),
            _ => (None, self.item_type.map(|item| item.data_type(Zone::utc()))),
        };
        Ok(Column {
            required: self.required,
            form,
            item_type,
            ..Column::new(Arc::new(field), origin, inferred)
        })
    }
}
