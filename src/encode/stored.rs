//! Chooses the BSON type of a value that goes into a collection.
//!
//! Arrow has no ObjectId, UUID or "some document", so text can stand for any of them. The mapping decides, else what
//! the collection already holds at that path, else what the value was read from.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, Int64Type, TimeUnit};
use bson::oid::ObjectId;

use super::values::Encoder;
use super::{cast, convert};
use crate::error::{Error, Result, excerpt, refuse};
use crate::raw::decimal::Decimal;
use crate::raw::{Kind, write};
use crate::schema::infer::Profile;
use crate::schema::{BSON_TYPE_KEY, Kinds, Rules, TextForm, map_parts, timestamp};
use crate::syntax::parse_value_into;

/// What is known of one place in the documents that are written.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub rules: &'a Rules,
    pub path: &'a str,
    pub mapped: Option<TextForm>,
    /// No column list or mapping gives its type.
    pub inferred: bool,
    pub seen: Option<&'a Profile>,
    /// The query's field that fills it.
    pub source: Option<&'a Field>,
}

impl<'a> Place<'a> {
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

    /// A struct's member or, with no name, a map's values.
    pub fn member(self, name: Option<&str>) -> Self {
        let source = self.source.and_then(|field| match field.data_type() {
            DataType::Struct(members) => Some(members.find(name?)?.1.as_ref()),
            DataType::Map(entries, _) => Some(map_parts(entries)?.1.as_ref()),
            _ => None,
        });
        Self {
            seen: self.seen.and_then(|seen| seen.member(name?)),
            mapped: None,
            source,
            path: "",
            ..self
        }
    }

    fn holds_only(self, kinds: Kinds) -> bool {
        self.seen.is_some_and(|seen| seen.holds_only(kinds))
    }

    fn text_form(self) -> TextForm {
        let read_from = || match self.source?.metadata().get(BSON_TYPE_KEY)?.as_str() {
            "null" => None,
            tag => Some(TextForm::of_tag(tag)),
        };
        let usual = if self.path == "_id" {
            TextForm::ObjectId
        } else {
            TextForm::Text
        };
        self.mapped
            .or_else(|| self.seen?.text_form())
            .or_else(read_from)
            .unwrap_or(usual)
    }

    /// `None` where the Arrow type alone decides.
    pub fn encoder(self, array: &ArrayRef) -> Result<Option<Encoder>> {
        let from = array.data_type();
        let converted = |to: DataType| {
            let array = convert(
                array,
                &Arc::new(Field::new("the column", to, true)),
                self.rules,
            )?;
            super::values::encoder(&array, None).map(Some)
        };
        let takes_text = self.inferred && self.mapped.is_none() && from.is_string();
        match from {
            DataType::Timestamp(TimeUnit::Microsecond | TimeUnit::Nanosecond, _) => {
                converted(timestamp(&self.rules.zone)).map_err(|error| {
                    error.advise(
                    "MongoDB keeps milliseconds; cut the rest with date_trunc('millisecond', ...)",
                )
                })
            }
            DataType::Timestamp(..) | DataType::Date32 => converted(timestamp(&self.rules.zone)),
            DataType::Date64 => self.encoder(&cast(array, &DataType::Date32)?),
            DataType::Decimal128(..) => Ok(Some(decimals(array)?)),
            DataType::Decimal256(_, scale) => {
                self.encoder(&cast(array, &DataType::Decimal128(38, *scale))?)
            }
            _ if self.inferred
                && self.holds_only(Kinds::of(&[Kind::Decimal128]))
                && (takes_text || from.is_numeric()) =>
            {
                Ok(Some(decimals(array)?))
            }
            _ if takes_text && self.holds_only(Kinds::of(&[Kind::DateTime])) => {
                converted(timestamp(&self.rules.zone))
            }
            _ if takes_text && self.holds_only(Kinds::INTEGERS) => self.encoder(&convert(
                array,
                &Arc::new(Field::new("the column", DataType::Int64, true)),
                self.rules,
            )?),
            _ if takes_text && self.holds_only(Kinds::NUMBERS) => converted(DataType::Float64),
            DataType::Int64 if !self.inferred || self.holds_only(Kinds::of(&[Kind::Int64])) => {
                Ok(None)
            }
            DataType::UInt64 if let Ok(signed) = cast(array, &DataType::Int64) => {
                self.encoder(&signed)
            }
            DataType::UInt64 => Ok(None),
            integer if integer.is_integer() => {
                let array = cast(array, &DataType::Int64)?
                    .as_primitive::<Int64Type>()
                    .clone();
                Ok(Some(Box::new(move |row, out| {
                    Ok(match i32::try_from(array.value(row)) {
                        Ok(small) => write::fixed(out, Kind::Int32, small.to_le_bytes()),
                        Err(_) => write::fixed(out, Kind::Int64, array.value(row).to_le_bytes()),
                    })
                })))
            }
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView
                if self.holds_only(Kinds::of(&[Kind::ObjectId])) =>
            {
                let array = cast(array, &DataType::Binary)?.as_binary::<i32>().clone();
                Ok(Some(Box::new(move |row, out| {
                    Ok(match <[u8; 12]>::try_from(array.value(row)) {
                        Ok(id) => write::fixed(out, Kind::ObjectId, id),
                        Err(_) => write::binary(out, 0, array.value(row)),
                    })
                })))
            }
            DataType::FixedSizeBinary(16)
                if self.source.and_then(Field::extension_type_name) == Some("arrow.uuid") =>
            {
                let array = array.as_fixed_size_binary().clone();
                Ok(Some(Box::new(move |row, out| {
                    Ok(write::binary(out, 4, array.value(row)))
                })))
            }
            text if text.is_string() && self.text_form() != TextForm::Text => {
                let array = cast(array, &DataType::Utf8)?.as_string::<i32>().clone();
                let (form, strict) = (self.text_form(), self.mapped.is_some());
                Ok(Some(Box::new(move |row, out| {
                    from_text(array.value(row), form, strict, out)
                })))
            }
            _ => Ok(None),
        }
    }
}

/// Unless `strict`, only text that would read back the same is converted, and any other stays text.
fn from_text(text: &str, form: TextForm, strict: bool, out: &mut Vec<u8>) -> Result<Kind> {
    let usual = |length| {
        strict || text.len() == length && !text.bytes().any(|byte| byte.is_ascii_uppercase())
    };
    let start = out.len();
    match form {
        TextForm::ObjectId if let (true, Ok(id)) = (usual(24), ObjectId::parse_str(text)) => {
            return Ok(write::fixed(out, Kind::ObjectId, id.bytes()));
        }
        TextForm::Uuid if let (true, Ok(id)) = (usual(36), uuid::Uuid::try_parse(text)) => {
            return Ok(write::binary(out, 4, id.as_bytes()));
        }
        TextForm::ObjectId if strict => refuse!(
            "'{}' is not an ObjectId of 24 hex digits",
            excerpt(text, 80)
        ),
        TextForm::Uuid if strict => refuse!("'{}' is not a UUID", excerpt(text, 80)),
        TextForm::Json if text.trim_start().starts_with(['{', '[']) => {
            match parse_value_into(text, out) {
                Err(_) if !strict => out.truncate(start),
                parsed => return parsed,
            }
        }
        _ => {}
    }
    Ok(write::string(out, text.as_bytes()))
}

/// Decimal128 holds 34 digits, so zeros at the end give way where they must.
fn decimals(array: &ArrayRef) -> Result<Encoder> {
    let number: Box<dyn Fn(usize) -> Result<Decimal>> = match array.data_type() {
        &DataType::Decimal128(_, scale) => {
            let array = array
                .as_primitive::<arrow::datatypes::Decimal128Type>()
                .clone();
            Box::new(move |row| Ok(Decimal::new(array.value(row), scale)))
        }
        _ => {
            let array = cast(array, &DataType::Utf8)?.as_string::<i32>().clone();
            Box::new(move |row| {
                let text = array.value(row);
                Decimal::parse(text.as_bytes()).ok_or_else(|| {
                    Error::invalid(format!("'{}' is not a decimal number", excerpt(text, 80)))
                })
            })
        }
    };
    Ok(Box::new(move |row, out| {
        let mut decimal = number(row)?;
        loop {
            match decimal.to_bits() {
                Some(bits) => return Ok(write::fixed(out, Kind::Decimal128, bits.to_le_bytes())),
                None if decimal.coefficient > 0 && decimal.coefficient % 10 == 0 => {
                    (decimal.coefficient, decimal.exponent) =
                        (decimal.coefficient / 10, decimal.exponent + 1)
                }
                None => refuse!(
                    "a number does not fit the 34 digits of a Decimal128; CAST it to a smaller DECIMAL"
                ),
            }
        }
    }))
}
