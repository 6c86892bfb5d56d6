//! The types that a mapping can name.

use arrow::datatypes::DataType;

use crate::error::{Result, choose};
use crate::raw::time::Zone;
use crate::schema::{TextForm, timestamp};

/// The value of an entry's `type` or `itemtype`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum MappedType {
    /// Text, which does not say what BSON type it is written back as.
    String,
    /// Text that is always written back as a BSON string.
    Text,
    ObjectId,
    Uuid,
    Json,
    Int,
    Long,
    Double,
    Decimal,
    Bool,
    Date,
    Bytes,
    /// An array whose items are joined by a splitter.
    Array,
    /// An array as JSON.
    Arrays,
    /// A nested document as JSON.
    Document,
    /// What the other entries leave of the document, as JSON.
    Combine,
}

/// Where a type has two names, the first is the one that is printed.
const TYPES: [(&str, MappedType); 17] = [
    ("string", MappedType::String),
    ("text", MappedType::Text),
    ("objectid", MappedType::ObjectId),
    ("uuid", MappedType::Uuid),
    ("json", MappedType::Json),
    ("int", MappedType::Int),
    ("long", MappedType::Long),
    ("double", MappedType::Double),
    ("decimal", MappedType::Decimal),
    ("bool", MappedType::Bool),
    ("boolean", MappedType::Bool),
    ("date", MappedType::Date),
    ("bytes", MappedType::Bytes),
    ("array", MappedType::Array),
    ("arrays", MappedType::Arrays),
    ("document", MappedType::Document),
    ("combine", MappedType::Combine),
];

impl MappedType {
    /// Reads a type's name in any letter case, with or without `document.` before it.
    pub(super) fn parse(name: &str) -> Result<Self> {
        let bare = match name.split_once('.') {
            Some((prefix, bare)) if prefix.trim().eq_ignore_ascii_case("document") => bare,
            _ => name,
        };
        choose("type", bare, &TYPES)
            .map_err(|error| error.advise("Each may be written as document.<type>"))
    }

    pub(super) fn name(self) -> &'static str {
        TYPES
            .iter()
            .find(|(_, named)| *named == self)
            .map_or("", |(name, _)| name)
    }

    /// What the text of this type stands for, if the type says.
    pub(super) fn form(self) -> Option<TextForm> {
        match self {
            Self::Text => Some(TextForm::Text),
            Self::ObjectId => Some(TextForm::ObjectId),
            Self::Uuid => Some(TextForm::Uuid),
            Self::Json | Self::Arrays | Self::Document => Some(TextForm::Json),
            _ => None,
        }
    }

    /// Whether this type is the text of one value.
    pub(super) fn is_text(self) -> bool {
        self == Self::String || self.form().is_some()
    }

    /// The type of the column, where no column list gives one.
    pub(super) fn data_type(self, zone: &Zone) -> DataType {
        match self {
            Self::String | Self::Text | Self::ObjectId | Self::Uuid | Self::Json => DataType::Utf8,
            Self::Array | Self::Arrays | Self::Document | Self::Combine => DataType::Utf8,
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
