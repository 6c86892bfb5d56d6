//! Chooses the BSON type of a value that goes into a collection.
//!
//! Arrow has no ObjectId, UUID or "some document", so text can stand for any of them. The mapping
//! decides which. Failing that, what the collection already holds at that path decides, and failing
//! that, what the value was read from.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Field, TimeUnit};
use bson::oid::ObjectId;
use uuid::Uuid;

use super::values::{ValueEncoder, encoder};
use super::{cast, cast_to_binaries, cast_to_integers, cast_to_strings, convert};
use crate::error::{Result, excerpt, refuse};
use crate::raw::decimal::Decimal;
use crate::raw::{Kind, subtype, write};
use crate::schema::infer::Profile;
use crate::schema::{BSON_TYPE_KEY, Kinds, MIXED_TAG, Rules, TextForm, map_parts, timestamp};
use crate::syntax::parse_value_into;

/// How many characters of a value a message quotes.
const QUOTED_CHARACTERS: usize = 80;

/// What is known of the place in the documents that some values are written to.
#[derive(Clone, Copy)]
pub(super) struct Destination<'a> {
    pub rules: &'a Rules,
    /// Whether this is the document's `_id`, where text is usually an ObjectId.
    pub is_id: bool,
    /// What the mapping says that text stands for here.
    pub mapped: Option<TextForm>,
    /// Whether no column list or mapping gives the type.
    pub inferred: bool,
    /// What a sample of the collection holds here.
    pub seen: Option<&'a Profile>,
    /// The query's field that gives the values, before it was converted to the column's type.
    pub source: Option<&'a Field>,
}

impl Destination<'_> {
    /// The destination of a list's items.
    pub fn item(self) -> Self {
        let source = self.source.map(|field| match field.data_type() {
            DataType::List(item) | DataType::LargeList(item) => item.as_ref(),
            _ => field,
        });
        Self {
            seen: self.seen.and_then(Profile::items),
            source,
            ..self
        }
    }

    /// The destination of a struct's member or, with no `name`, of a map's values.
    pub fn member(self, name: Option<&str>) -> Self {
        let source = self.source.and_then(|field| match field.data_type() {
            DataType::Struct(members) => members.find(name?).map(|(_, member)| member.as_ref()),
            DataType::Map(entries, _) => map_parts(entries).map(|(_, value)| value.as_ref()),
            _ => None,
        });
        Self {
            is_id: false,
            mapped: None,
            seen: self.seen.and_then(|seen| seen.member(name?)),
            source,
            ..self
        }
    }

    /// The encoder that this destination calls for, or `None` where the Arrow type alone decides.
    pub fn choose_encoder(self, array: &ArrayRef) -> Result<Option<ValueEncoder>> {
        let encoder = match array.data_type() {
            DataType::Timestamp(TimeUnit::Microsecond | TimeUnit::Nanosecond, _) => {
                self.dates(array).map_err(|error| {
                    error.advise(
                        "MongoDB keeps milliseconds; \
                         cut the rest with date_trunc('millisecond', ...)",
                    )
                })?
            }
            DataType::Timestamp(..) | DataType::Date32 => self.dates(array)?,
            DataType::Date64 => self.dates(&cast(array, &DataType::Date32)?)?,
            DataType::Decimal128(..) => decimals(array)?,
            DataType::Decimal256(_, scale) => {
                decimals(&cast(array, &DataType::Decimal128(38, *scale))?)?
            }
            number if number.is_numeric() && self.inferred && self.holds_only(Kind::Decimal128) => {
                decimals(array)?
            }
            integer if integer.is_integer() => return self.choose_for_integers(array),
            text if text.is_string() => return self.choose_for_text(array),
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView
                if self.holds_only(Kind::ObjectId) =>
            {
                object_ids(array)?
            }
            DataType::FixedSizeBinary(16) if self.source_is_uuid() => uuids(array),
            _ => return Ok(None),
        };
        Ok(Some(encoder))
    }

    /// An integer is stored as an Int32 where it fits one.
    ///
    /// A BIGINT stays an Int64 if its column was declared, or if the collection has only those.
    fn choose_for_integers(self, array: &ArrayRef) -> Result<Option<ValueEncoder>> {
        match array.data_type() {
            DataType::Int64 if !self.inferred || self.holds_only(Kind::Int64) => Ok(None),
            DataType::UInt64 => match cast(array, &DataType::Int64) {
                Ok(signed) => self.choose_encoder(&signed),
                Err(_) => Ok(None),
            },
            _ => {
                let array = cast_to_integers(array)?;
                Ok(Some(Box::new(move |row, out| {
                    Ok(write::narrowest_integer(out, array.value(row)))
                })))
            }
        }
    }

    fn choose_for_text(self, array: &ArrayRef) -> Result<Option<ValueEncoder>> {
        // Where nothing was declared, text becomes the one type that the collection has here.
        if self.inferred && self.mapped.is_none() {
            if self.holds_only(Kind::Decimal128) {
                return decimals(array).map(Some);
            }
            if self.holds_only(Kind::DateTime) {
                return self.dates(array).map(Some);
            }
            if self.holds_only_some_of(Kinds::INTEGERS) {
                return self.choose_encoder(&self.convert(array, DataType::Int64)?);
            }
            if self.holds_only_some_of(Kinds::NUMBERS) {
                return encoder(&self.convert(array, DataType::Float64)?, None).map(Some);
            }
        }
        let form = self.text_form();
        if form == TextForm::Text {
            return Ok(None);
        }
        let strict = self.mapped.is_some();
        let array = cast_to_strings(array)?;
        Ok(Some(Box::new(move |row, out| {
            write_text_as(array.value(row), form, strict, out)
        })))
    }

    /// What text stands for here, by the order that the module's comment gives.
    fn text_form(self) -> TextForm {
        let usual = if self.is_id {
            TextForm::ObjectId
        } else {
            TextForm::Text
        };
        self.mapped
            .or_else(|| self.seen?.text_form())
            .or_else(|| self.source_form())
            .unwrap_or(usual)
    }

    /// What the query's text was read from, if it comes from an inferred column that saw a value.
    fn source_form(self) -> Option<TextForm> {
        match self.source?.metadata().get(BSON_TYPE_KEY)?.as_str() {
            "null" | MIXED_TAG => None,
            tag => Some(TextForm::of_tag(tag)),
        }
    }

    fn source_is_uuid(self) -> bool {
        self.source.and_then(Field::extension_type_name) == Some("arrow.uuid")
    }

    fn holds_only(self, kind: Kind) -> bool {
        self.holds_only_some_of(Kinds::of(&[kind]))
    }

    /// Whether the collection has values here, and none of a type outside `kinds`.
    fn holds_only_some_of(self, kinds: Kinds) -> bool {
        self.seen.is_some_and(|seen| seen.holds_only(kinds))
    }

    /// The encoder of times, days or text as BSON dates.
    fn dates(self, array: &ArrayRef) -> Result<ValueEncoder> {
        let instants = self.convert(array, timestamp(&self.rules.zone))?;
        encoder(&instants, None)
    }

    /// Converts `array` exactly. The field's name is what a misfit's message starts with.
    fn convert(self, array: &ArrayRef, to: DataType) -> Result<ArrayRef> {
        let field = Arc::new(Field::new("the column", to, true));
        convert(array, &field, self.rules)
    }
}

/// Twelve bytes become an ObjectId, and any others stay binary.
fn object_ids(array: &ArrayRef) -> Result<ValueEncoder> {
    let array = cast_to_binaries(array)?;
    Ok(Box::new(move |row, out| {
        let bytes = array.value(row);
        Ok(match <[u8; 12]>::try_from(bytes) {
            Ok(id) => write::fixed(out, Kind::ObjectId, id),
            Err(_) => write::binary(out, subtype::GENERIC, bytes),
        })
    }))
}

fn uuids(array: &ArrayRef) -> ValueEncoder {
    let array = array.as_fixed_size_binary().clone();
    Box::new(move |row, out| Ok(write::binary(out, subtype::UUID, array.value(row))))
}

/// Appends `text` as the type that it stands for.
///
/// If `strict`, text that is not of that form is an error. If not, only text that would read back
/// the same is converted, and any other stays text. Either way, only a document or an array counts
/// as JSON.
fn write_text_as(text: &str, form: TextForm, strict: bool, out: &mut Vec<u8>) -> Result<Kind> {
    let reads_back = |length| text.len() == length && !text.bytes().any(|b| b.is_ascii_uppercase());
    match form {
        TextForm::ObjectId if strict || reads_back(24) => match ObjectId::parse_str(text) {
            Ok(id) => return Ok(write::fixed(out, Kind::ObjectId, id.bytes())),
            Err(_) if strict => refuse!("{} is not an ObjectId of 24 hex digits", quoted(text)),
            Err(_) => {}
        },
        TextForm::Uuid if strict || reads_back(36) => match Uuid::try_parse(text) {
            Ok(id) => return Ok(write::binary(out, subtype::UUID, id.as_bytes())),
            Err(_) if strict => refuse!("{} is not a UUID", quoted(text)),
            Err(_) => {}
        },
        TextForm::Json if text.trim_start().starts_with(['{', '[']) => {
            let start = out.len();
            match parse_value_into(text, out) {
                Ok(kind) => return Ok(kind),
                Err(error) if strict => return Err(error),
                Err(_) => out.truncate(start),
            }
        }
        _ => {}
    }
    Ok(write::string(out, text.as_bytes()))
}

/// The encoder of decimals, other numbers or numeric text as Decimal128.
fn decimals(array: &ArrayRef) -> Result<ValueEncoder> {
    if let &DataType::Decimal128(_, scale) = array.data_type() {
        let array = array.as_primitive::<Decimal128Type>().clone();
        return Ok(Box::new(move |row, out| {
            write_decimal(Decimal::new(array.value(row), scale), out)
        }));
    }
    let array = cast_to_strings(array)?;
    Ok(Box::new(move |row, out| {
        let text = array.value(row);
        let Some(decimal) = Decimal::parse(text.as_bytes()) else {
            refuse!("{} is not a decimal number", quoted(text));
        };
        write_decimal(decimal, out)
    }))
}

/// Appends a Decimal128. That holds 34 digits, so a longer number loses zeros from its end.
fn write_decimal(mut decimal: Decimal, out: &mut Vec<u8>) -> Result<Kind> {
    loop {
        if let Some(bits) = decimal.to_bits() {
            return Ok(write::fixed(out, Kind::Decimal128, bits.to_le_bytes()));
        }
        if decimal.coefficient == 0 || !decimal.coefficient.is_multiple_of(10) {
            // Advice that starts with a capital would be printed as a sentence of its own.
            refuse!(
                "a number does not fit the 34 digits of a Decimal128; CAST it to a smaller DECIMAL"
            );
        }
        decimal.coefficient /= 10;
        decimal.exponent += 1;
    }
}

/// The start of `text` in quotes, for a message.
fn quoted(text: &str) -> String {
    format!("'{}'", excerpt(text, QUOTED_CHARACTERS))
}
