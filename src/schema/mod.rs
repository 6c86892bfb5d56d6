//! A table's columns: where in a document each one looks, and what it makes of what is there.

mod entries;
pub(crate) mod infer;
mod takes;

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use serde::{Deserialize, Serialize};

pub use self::entries::Mapping;
pub(crate) use self::takes::{Kinds, check_supported, kind_name, quote_name, sql_type, takes};
use crate::raw::Value;
pub use crate::raw::json::JsonStyle;
use crate::raw::time::Zone;

/// The name of the column that holds what no other column reads.
pub(crate) const REST: &str = "_rest";
/// The most columns, nested ones included, that a table may have.
pub(crate) const MAX_COLUMNS: usize = 10_000;

/// The key of the field metadata in which an inferred text column says what it was read from:
/// `objectId`, `uuid`, `string` for an `_id` that is text, `null` if no value was seen, `json` for types that have
/// only a JSON form, or `any` for JSON that is nested too deeply to become structs.
/// `INSERT` into a collection gives such values their BSON type again.
pub const BSON_TYPE_KEY: &str = "mongodb.type";

/// What a value that does not fit its column does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnError {
    /// The statement fails.
    #[default]
    Fail,
    /// Its document is left out.
    Skip,
    /// It is read as NULL.
    Null,
}

/// The settings that apply to all of a table's columns.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rules {
    pub on_error: OnError,
    pub zone: Zone,
    pub json: JsonStyle,
}

/// Field names, from the top of a document down.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Path(pub Vec<String>);

impl Path {
    pub fn field(name: &str) -> Self {
        Self(vec![name.to_owned()])
    }

    pub fn join(&self, name: &str) -> Self {
        Self(self.0.iter().cloned().chain([name.to_owned()]).collect())
    }

    pub fn value_in<'a>(&self, document: Value<'a>) -> Option<Value<'a>> {
        self.0
            .iter()
            .try_fold(document, |value, name| value.get(name))
    }

    /// The leading names that a query can spell: it would misread a dot, a leading `$` or an empty name.
    pub fn addressable(&self) -> &[String] {
        let plain = |name: &&String| {
            !name.is_empty() && !name.starts_with('$') && !name.contains(['.', '\0'])
        };
        &self.0[..self.0.iter().take_while(plain).count()]
    }

    /// The path in dot notation, if a query can spell all of it.
    pub fn dotted(&self) -> Option<String> {
        (self.addressable().len() == self.0.len()).then(|| self.to_string())
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Origin {
    Path(Path),
    /// The items of an array, with a splitter between them.
    Joined(Path, String),
    /// Converted to the column's type as any text would be.
    Constant(String),
    /// What the other columns leave of the document.
    Combine,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Column {
    pub field: FieldRef,
    pub origin: Origin,
    /// An inferred column takes only the values for which inference would have kept its type.
    pub inferred: bool,
    /// A document that has no value for it is a misfit.
    pub required: bool,
    /// What the mapping says that its text, or the items of its joined array, are written as.
    pub form: Option<TextForm>,
    pub item_type: Option<DataType>,
}

/// What the text of a STRING column stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TextForm {
    Text,
    ObjectId,
    Uuid,
    Json,
}

impl TextForm {
    /// Its value under [`BSON_TYPE_KEY`].
    pub fn tag(self) -> &'static str {
        match self {
            Self::Text => "string",
            Self::ObjectId => "objectId",
            Self::Uuid => "uuid",
            Self::Json => "json",
        }
    }

    pub fn of_tag(tag: &str) -> Self {
        match tag {
            "objectId" => Self::ObjectId,
            "uuid" => Self::Uuid,
            "json" | "any" => Self::Json,
            _ => Self::Text,
        }
    }
}

pub(crate) fn tagged(field: Field, tag: &str) -> Field {
    let mut metadata = field.metadata().clone();
    metadata.insert(BSON_TYPE_KEY.to_owned(), tag.to_owned());
    field.with_metadata(metadata)
}

impl Column {
    pub fn new(field: FieldRef, origin: Origin, inferred: bool) -> Self {
        Self {
            field,
            origin,
            inferred,
            required: false,
            form: None,
            item_type: None,
        }
    }

    /// The column that reads the field of its own name.
    pub fn named(field: FieldRef, inferred: bool) -> Self {
        let origin = if field.name() == REST {
            Origin::Combine
        } else {
            Origin::Path(Path::field(field.name()))
        };
        Self::new(field, origin, inferred)
    }

    pub fn path(&self) -> Option<&Path> {
        match &self.origin {
            Origin::Path(path) | Origin::Joined(path, _) => Some(path),
            Origin::Constant(_) | Origin::Combine => None,
        }
    }

    /// A member of a struct column, as a column of its own.
    pub fn member(&self, name: &str) -> Option<Self> {
        let (DataType::Struct(members), Origin::Path(path)) =
            (self.field.data_type(), &self.origin)
        else {
            return None;
        };
        Some(Self::new(
            members.find(name)?.1.clone(),
            Origin::Path(path.join(name)),
            self.inferred,
        ))
    }
}

pub(crate) fn schema_of(columns: &[Column]) -> SchemaRef {
    Arc::new(Schema::new(
        columns
            .iter()
            .map(|column| column.field.clone())
            .collect::<Fields>(),
    ))
}

/// Milliseconds are what BSON stores, and they reach the year 9999, which nanoseconds do not.
pub(crate) fn timestamp(zone: &Zone) -> DataType {
    DataType::Timestamp(TimeUnit::Millisecond, Some(zone.name.clone()))
}

/// A map type with the member names that DataFusion's functions use.
pub(crate) fn map_type(key: DataType, value: Field) -> DataType {
    let pair = vec![Field::new("key", key, false), value.with_name("value")];
    DataType::Map(Arc::new(Field::new_struct("entries", pair, false)), false)
}

/// The key and value fields of a map's entries.
pub(crate) fn map_parts(entries: &Field) -> Option<(&FieldRef, &FieldRef)> {
    match entries.data_type() {
        DataType::Struct(pair) => Some((pair.first()?, pair.get(1)?)),
        _ => None,
    }
}

/// `data_type` with `change` applied to each type in it that is not nested.
pub(crate) fn map_leaves(
    data_type: &DataType,
    change: &impl Fn(&DataType) -> DataType,
) -> DataType {
    let child = |field: &FieldRef| {
        Arc::new(
            field
                .as_ref()
                .clone()
                .with_data_type(map_leaves(field.data_type(), change)),
        )
    };
    match data_type {
        DataType::List(item) => DataType::List(child(item)),
        DataType::Map(entries, sorted) => DataType::Map(child(entries), *sorted),
        DataType::Struct(members) => DataType::Struct(members.iter().map(child).collect()),
        leaf => change(leaf),
    }
}
