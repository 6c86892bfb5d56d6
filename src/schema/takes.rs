//! The one table of which BSON types a column takes. The decoder and the pushdown both read it.

use arrow::datatypes::{DataType, Field};

use super::{BSON_TYPE_KEY, map_parts};
use crate::error::{Result, refuse};
use crate::raw::Kind;

/// The deepest that a column's type may nest.
const MAX_TYPE_DEPTH: usize = 100;

/// Each type, with the name that `$type` knows it by.
const NAMES: [(Kind, &str); 21] = [
    (Kind::Double, "double"),
    (Kind::String, "string"),
    (Kind::EmbeddedDocument, "object"),
    (Kind::Array, "array"),
    (Kind::Binary, "binData"),
    (Kind::Undefined, "undefined"),
    (Kind::ObjectId, "objectId"),
    (Kind::Boolean, "bool"),
    (Kind::DateTime, "date"),
    (Kind::Null, "null"),
    (Kind::RegularExpression, "regex"),
    (Kind::DbPointer, "dbPointer"),
    (Kind::JavaScriptCode, "javascript"),
    (Kind::Symbol, "symbol"),
    (Kind::JavaScriptCodeWithScope, "javascriptWithScope"),
    (Kind::Int32, "int"),
    (Kind::Timestamp, "timestamp"),
    (Kind::Int64, "long"),
    (Kind::Decimal128, "decimal"),
    (Kind::MinKey, "minKey"),
    (Kind::MaxKey, "maxKey"),
];

pub(crate) fn kind_name(kind: Kind) -> &'static str {
    NAMES
        .iter()
        .find(|(named, _)| *named == kind)
        .map_or("", |(_, name)| name)
}

/// A set of BSON types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Kinds(u32);

impl Kinds {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(0xC00F_FFFE);
    pub const NULLS: Self = Self::of(&[Kind::Null, Kind::Undefined]);
    pub const INTEGERS: Self = Self::of(&[Kind::Int32, Kind::Int64]);
    pub const NUMBERS: Self = Self::INTEGERS.union(Self::of(&[Kind::Double, Kind::Decimal128]));
    pub const TEXT: Self = Self::of(&[Kind::String, Kind::Symbol]);
    pub const ARRAY: Self = Self::of(&[Kind::Array]);
    pub const DOCUMENT: Self = Self::of(&[Kind::EmbeddedDocument]);

    pub const fn of(kinds: &[Kind]) -> Self {
        match kinds {
            [] => Self::NONE,
            [kind, rest @ ..] => Self(Self::bit(*kind) | Self::of(rest).0),
        }
    }

    /// MinKey (255) and MaxKey (127) take the two top bits.
    #[inline(always)]
    const fn bit(kind: Kind) -> u32 {
        1 << ((kind as u32 - (kind as u32 >> 7)) & 31)
    }

    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub const fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    #[inline(always)]
    pub fn has(self, kind: Kind) -> bool {
        self.0 & Self::bit(kind) != 0
    }

    #[inline(always)]
    pub fn add(&mut self, kind: Kind) {
        self.0 |= Self::bit(kind);
    }

    pub fn within(self, other: Self) -> bool {
        self.without(other) == Self::NONE
    }

    pub fn names(self) -> Vec<&'static str> {
        NAMES
            .iter()
            .filter(|(kind, _)| self.has(*kind))
            .map(|(_, name)| *name)
            .collect()
    }
}

/// The types that a column can take a value from. Whether a given value fits is for the decoder to say.
pub(crate) fn takes(field: &Field, inferred: bool) -> Kinds {
    let kinds = match (field.data_type(), inferred) {
        (DataType::Utf8, true) => match field.metadata().get(BSON_TYPE_KEY).map(String::as_str) {
            Some("null") => Kinds::NONE,
            Some("any") => Kinds::ALL,
            _ => Kinds::ALL.without(Kinds::ARRAY),
        },
        (DataType::Int64, true) => Kinds::INTEGERS,
        (DataType::Float64, true) => Kinds::NUMBERS.without(Kinds::of(&[Kind::Decimal128])),
        (DataType::Decimal128(..), true) => Kinds::NUMBERS,
        (DataType::Timestamp(..), true) => Kinds::of(&[Kind::DateTime]),
        (DataType::Binary, true) => Kinds::of(&[Kind::Binary]),
        (DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View | DataType::List(_), _) => {
            Kinds::ALL
        }
        (DataType::Float32 | DataType::Float64 | DataType::Decimal128(..), _) => {
            Kinds::NUMBERS.union(Kinds::TEXT)
        }
        (integer, _) if integer.is_integer() => Kinds::NUMBERS.union(Kinds::TEXT),
        (DataType::Boolean, _) => Kinds::of(&[Kind::Boolean]),
        (DataType::Timestamp(..) | DataType::Date32, _) => {
            Kinds::of(&[Kind::DateTime, Kind::Timestamp]).union(Kinds::TEXT)
        }
        (DataType::Binary | DataType::LargeBinary | DataType::BinaryView, _) => {
            Kinds::of(&[Kind::Binary, Kind::ObjectId])
        }
        (DataType::Struct(_) | DataType::Map(..), _) => Kinds::DOCUMENT,
        _ => Kinds::NONE,
    };
    kinds.without(Kinds::NULLS)
}

/// Refuses a type that no BSON value can be read into. Returns the number of its leaves.
pub(crate) fn check_supported(field: &Field, depth: usize) -> Result<usize> {
    let name = field.name();
    if depth > MAX_TYPE_DEPTH {
        refuse!("the type of {name} is nested more than {MAX_TYPE_DEPTH} levels deep");
    }
    if !field.is_nullable() {
        refuse!(
            "{name} cannot be NOT NULL, since any document may lack a field; remove the constraint"
        );
    }
    match field.data_type() {
        DataType::List(item) => check_supported(item, depth + 1),
        DataType::Struct(members) if !members.is_empty() => {
            let mut names = std::collections::HashSet::new();
            if let Some(repeated) = members.iter().find(|member| !names.insert(member.name())) {
                refuse!(
                    "the struct {name} has two members called {}",
                    repeated.name()
                );
            }
            members
                .iter()
                .map(|member| check_supported(member, depth + 1))
                .sum()
        }
        DataType::Map(entries, _) => match map_parts(entries) {
            Some((key, value)) if key.data_type().is_string() => check_supported(value, depth + 1),
            _ => refuse!("the keys of the map {name} must be STRING"),
        },
        other if other.is_nested() || takes(field, false) == Kinds::NONE => refuse!(
            "{name} has the type {other}, which BSON cannot be read into; the valid ones are STRING, BOOLEAN, integers, FLOAT, \
             DOUBLE, DECIMAL of up to 38 digits, TIMESTAMP, DATE, BINARY, arrays, STRUCT and MAP"
        ),
        _ => Ok(1),
    }
}

/// A type as a column list spells it.
pub(crate) fn sql_type(data_type: &DataType) -> String {
    match data_type {
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => "STRING".into(),
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => "BINARY".into(),
        DataType::Boolean => "BOOLEAN".into(),
        DataType::Int8 => "TINYINT".into(),
        DataType::Int16 => "SMALLINT".into(),
        DataType::Int32 => "INT".into(),
        DataType::Int64 => "BIGINT".into(),
        DataType::Float32 => "FLOAT".into(),
        DataType::Float64 => "DOUBLE".into(),
        DataType::Decimal128(precision, scale) => format!("DECIMAL({precision},{scale})"),
        DataType::Date32 => "DATE".into(),
        DataType::Timestamp(arrow::datatypes::TimeUnit::Millisecond, _) => "TIMESTAMP".into(),
        DataType::Timestamp(unit, _) => format!("TIMESTAMP({})", *unit as u8 * 3),
        // `ARRAY<ARRAY<INT>>` would end in a shift operator, which the parser splits only in some places.
        DataType::List(item) => format!("{}[]", sql_type(item.data_type())),
        DataType::Struct(members) => {
            let members: Vec<_> = members
                .iter()
                .map(|member| {
                    format!(
                        "{} {}",
                        quote_name(member.name()),
                        sql_type(member.data_type())
                    )
                })
                .collect();
            let members = members.join(", ");
            format!(
                "STRUCT<{members}{}>",
                if members.ends_with('>') { " " } else { "" }
            )
        }
        DataType::Map(entries, _) if let Some((key, value)) = map_parts(entries) => {
            format!(
                "MAP({}, {})",
                sql_type(key.data_type()),
                sql_type(value.data_type())
            )
        }
        other => other.to_string(),
    }
}

/// A name as SQL must spell it.
pub(crate) fn quote_name(name: &str) -> String {
    let plain = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let keyword = sqlparser::keywords::ALL_KEYWORDS
        .binary_search(&name.to_ascii_uppercase().as_str())
        .is_ok();
    if plain && !keyword {
        name.to_owned()
    } else {
        format!("\"{}\"", name.replace('"', "\"\""))
    }
}
