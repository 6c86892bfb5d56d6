//! The two spellings of BSON's own types: the wrapper `{"$oid": "..."}` of Extended JSON, and the
//! shell's call `ObjectId("...")`.
//!
//! Both are first parsed as ordinary BSON, and then converted by the small functions at the end.
//! Each of those appends one value and returns its kind, or `None` if its input is not valid.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bson::Decimal128;
use bson::oid::ObjectId;
use chrono::Utc;
use uuid::Uuid;

use super::fault::{Problem, Step, SyntaxError};
use crate::raw::decimal::Decimal;
use crate::raw::json::{JsonStyle, describe, write_text};
use crate::raw::time::{NANOS_PER_MILLI, Zone};
use crate::raw::{Kind, LENGTH_BYTES, Value, subtype, utf8, write};

/// Replaces the document in `out[start..]` by the value that it stands for, if it is a wrapper.
///
/// Any other document, such as `{$gt: 1}`, stays as it is. `at` is where its text began.
pub(super) fn replace_wrapper(out: &mut Vec<u8>, start: usize, at: usize) -> Step<Kind> {
    let mut inner = Vec::with_capacity(24);
    let document = Value::document(&out[start..]);
    let Some(kind) = convert_wrapper(document, &mut inner) else {
        let problem = Problem::BadWrapper(describe(document));
        return Err(SyntaxError::new(at, problem));
    };
    if kind != Kind::EmbeddedDocument {
        out.truncate(start);
        out.extend_from_slice(&inner);
    }
    Ok(kind)
}

/// Appends the value that `document` stands for, and returns its kind.
///
/// That is `EmbeddedDocument`, with nothing appended, if `document` is not a wrapper. It is `None`
/// if `document` has the keys of a wrapper and the wrong content.
fn convert_wrapper(document: Value<'_>, out: &mut Vec<u8>) -> Option<Kind> {
    let mut fields = document.elements().ok()?;
    let mut next_field = || {
        let (key, value) = fields.next().ok()??;
        Some((key.bytes, value))
    };
    let first = next_field()?;
    let Some(second) = next_field() else {
        let (key, value) = first;
        return convert_one_field(key, value, out);
    };
    let has_more = next_field().is_some();
    let kind = match (first, second) {
        ((b"$binary", content), (b"$type", subtype))
        | ((b"$type", subtype), (b"$binary", content)) => {
            binary(out, hex_subtype(subtype)?, content)
        }
        // With other operators beside it, or a pattern that is not text, this is a query.
        ((b"$regex", pattern), (b"$options", flags))
            if !has_more && pattern.kind == Kind::String =>
        {
            regex(out, pattern.string(), flags.as_str()?)
        }
        ((b"$code", code), (b"$scope", scope)) | ((b"$scope", scope), (b"$code", code)) => {
            code_with_scope(out, code, scope)
        }
        _ => return Some(Kind::EmbeddedDocument),
    };
    if has_more { None } else { kind }
}

/// [`convert_wrapper`] for a document whose only field is `key`.
fn convert_one_field(key: &[u8], value: Value<'_>, out: &mut Vec<u8>) -> Option<Kind> {
    match key {
        b"$oid" => object_id(out, value),
        b"$date" => date(out, value),
        b"$numberInt" => number(out, Kind::Int32, value),
        b"$numberLong" => number(out, Kind::Int64, value),
        b"$numberDouble" => number(out, Kind::Double, value),
        b"$numberDecimal" => number(out, Kind::Decimal128, value),
        b"$uuid" => uuid(out, value),
        b"$binary" => {
            let subtype = hex_subtype(value.get("subType")?)?;
            binary(out, subtype, value.get("base64")?)
        }
        b"$timestamp" => timestamp(out, value.get("t")?, value.get("i")?),
        b"$regularExpression" => {
            let pattern = value.get("pattern")?.as_str()?;
            let flags = value.get("options")?.as_str()?;
            regex(out, pattern.as_bytes(), flags)
        }
        b"$symbol" => string_as(out, Kind::Symbol, value),
        b"$code" => string_as(out, Kind::JavaScriptCode, value),
        b"$dbPointer" => db_pointer(out, value.get("$ref")?, value.get("$id")?),
        b"$minKey" => Some(Kind::MinKey),
        b"$maxKey" => Some(Kind::MaxKey),
        b"$undefined" => Some(Kind::Undefined),
        _ => Some(Kind::EmbeddedDocument),
    }
}

/// Evaluates one of the shell's constructors, whose call began at `at` in the text.
///
/// `arguments` is a document with the keys `0`, `1` and so on.
pub(super) fn call(name: &str, arguments: Value<'_>, out: &mut Vec<u8>, at: usize) -> Step<Kind> {
    let first = arguments.get("0");
    let second = arguments.get("1");
    let only = if second.is_none() { first } else { None };
    let kind = match name {
        "ISODate" | "Date" if first.is_none() => Some(now(out)),
        "ISODate" | "Date" => only.and_then(|value| date(out, value)),
        "ObjectId" | "ObjectID" => only.and_then(|value| object_id(out, value)),
        "NumberInt" | "Int32" => only.and_then(|value| number(out, Kind::Int32, value)),
        "NumberLong" | "Long" => only.and_then(|value| number(out, Kind::Int64, value)),
        "NumberDecimal" | "Decimal128" => {
            only.and_then(|value| number(out, Kind::Decimal128, value))
        }
        "Double" => only.and_then(|value| number(out, Kind::Double, value)),
        "UUID" => only.and_then(|value| uuid(out, value)),
        "BinData" => first.and_then(|subtype| {
            let subtype = subtype.as_i64()?.try_into().ok()?;
            binary(out, subtype, second?)
        }),
        "Timestamp" => first.and_then(|first| match second {
            Some(counter) => timestamp(out, first, counter),
            None => timestamp(out, first.get("t")?, first.get("i")?),
        }),
        "RegExp" => first.and_then(|pattern| {
            let flags = second.map_or(Some(""), Value::as_str)?;
            regex(out, pattern.as_str()?.as_bytes(), flags)
        }),
        "MinKey" => Some(Kind::MinKey),
        "MaxKey" => Some(Kind::MaxKey),
        _ => {
            let problem = Problem::UnknownFunction(name.to_owned());
            return Err(SyntaxError::new(at, problem));
        }
    };
    if let Some(kind) = kind
        && arguments.get("2").is_none()
    {
        return Ok(kind);
    }
    let problem = Problem::BadArguments {
        function: name.to_owned(),
        arguments: describe(Value::new(Kind::Array, arguments.bytes)),
    };
    Err(SyntaxError::new(at, problem))
}

/// A number of the type `kind`, from text or from a number. An integer type takes no fraction.
fn number(out: &mut Vec<u8>, kind: Kind, value: Value<'_>) -> Option<Kind> {
    let mut digits = Vec::new();
    let text = match value.as_str() {
        Some(text) => text,
        None => {
            write_text(value, JsonStyle::Plain, &mut digits).ok()?;
            utf8(&digits)?
        }
    };
    let whole = || Decimal::parse(text.as_bytes())?.exact(0);
    Some(match kind {
        Kind::Int32 => write::fixed(out, kind, i32::try_from(whole()?).ok()?.to_le_bytes()),
        Kind::Int64 => write::fixed(out, kind, i64::try_from(whole()?).ok()?.to_le_bytes()),
        Kind::Double => write::fixed(out, kind, text.parse::<f64>().ok()?.to_le_bytes()),
        _ => write::fixed(out, kind, decimal128_bytes(text)?),
    })
}

/// The Decimal128 that `text` is.
///
/// The `bson` crate reads what [`Decimal`] does not: NaN, the infinities, and numbers that fit only
/// with another exponent.
fn decimal128_bytes(text: &str) -> Option<[u8; 16]> {
    match Decimal::parse(text.as_bytes()).and_then(Decimal::to_bits) {
        Some(bits) => Some(bits.to_le_bytes()),
        None => Some(text.parse::<Decimal128>().ok()?.bytes()),
    }
}

fn now(out: &mut Vec<u8>) -> Kind {
    let millis = Utc::now().timestamp_millis();
    write::fixed(out, Kind::DateTime, millis.to_le_bytes())
}

/// A date, from milliseconds or from ISO 8601 text. Text without an offset is in UTC.
fn date(out: &mut Vec<u8>, value: Value<'_>) -> Option<Kind> {
    let millis = match value.as_str() {
        Some(text) => {
            let nanoseconds = Zone::utc().parse(text)?;
            i64::try_from(nanoseconds.div_euclid(NANOS_PER_MILLI)).ok()?
        }
        None => value.as_i64()?,
    };
    Some(write::fixed(out, Kind::DateTime, millis.to_le_bytes()))
}

fn object_id(out: &mut Vec<u8>, hex: Value<'_>) -> Option<Kind> {
    let id = ObjectId::parse_str(hex.as_str()?).ok()?;
    Some(write::fixed(out, Kind::ObjectId, id.bytes()))
}

fn uuid(out: &mut Vec<u8>, text: Value<'_>) -> Option<Kind> {
    let uuid = Uuid::try_parse(text.as_str()?).ok()?;
    Some(write::binary(out, subtype::UUID, uuid.as_bytes()))
}

/// Reads the subtype of binary data, which a wrapper gives as text in hex.
fn hex_subtype(text: Value<'_>) -> Option<u8> {
    u8::from_str_radix(text.as_str()?, 16).ok()
}

fn binary(out: &mut Vec<u8>, subtype: u8, base64: Value<'_>) -> Option<Kind> {
    let content = BASE64.decode(base64.as_str()?).ok()?;
    Some(write::binary(out, subtype, &content))
}

fn timestamp(out: &mut Vec<u8>, seconds: Value<'_>, counter: Value<'_>) -> Option<Kind> {
    let seconds = u32::try_from(seconds.as_i64()?).ok()?;
    let counter = u32::try_from(counter.as_i64()?).ok()?;
    let bits = u64::from(seconds) << 32 | u64::from(counter);
    Some(write::fixed(out, Kind::Timestamp, bits.to_le_bytes()))
}

/// A regular expression. BSON ends both parts with a zero, and wants the flags sorted.
pub(super) fn regex(out: &mut Vec<u8>, pattern: &[u8], flags: &str) -> Option<Kind> {
    if pattern.contains(&0) || flags.contains('\0') {
        return None;
    }
    out.extend_from_slice(pattern);
    out.push(0);
    let flags_start = out.len();
    out.extend_from_slice(flags.as_bytes());
    out[flags_start..].sort_unstable();
    out.push(0);
    Some(Kind::RegularExpression)
}

fn code_with_scope(out: &mut Vec<u8>, code: Value<'_>, scope: Value<'_>) -> Option<Kind> {
    if code.kind != Kind::String || scope.kind != Kind::EmbeddedDocument {
        return None;
    }
    let length = LENGTH_BYTES + code.bytes.len() + scope.bytes.len();
    out.extend_from_slice(&(length as i32).to_le_bytes());
    out.extend_from_slice(code.bytes);
    out.extend_from_slice(scope.bytes);
    Some(Kind::JavaScriptCodeWithScope)
}

fn db_pointer(out: &mut Vec<u8>, collection: Value<'_>, id: Value<'_>) -> Option<Kind> {
    if collection.kind != Kind::String || id.kind != Kind::ObjectId {
        return None;
    }
    out.extend_from_slice(collection.bytes);
    out.extend_from_slice(id.bytes);
    Some(Kind::DbPointer)
}

/// A value of a `kind` that is stored like a string, from a string.
fn string_as(out: &mut Vec<u8>, kind: Kind, string: Value<'_>) -> Option<Kind> {
    if string.kind != Kind::String {
        return None;
    }
    out.extend_from_slice(string.bytes);
    Some(kind)
}
