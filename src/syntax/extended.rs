//! The two spellings of BSON's own types: `{"$oid": "..."}` and `ObjectId("...")`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use crate::raw::decimal::Decimal;
use crate::raw::json::{JsonStyle, describe, write_text};
use crate::raw::time::Zone;
use crate::raw::{Kind, Value, write};

const CALLS: &str = "ISODate, Date, ObjectId, NumberInt, NumberLong, NumberDecimal, Double, UUID, BinData, Timestamp, RegExp, MinKey and MaxKey";

/// Replaces the document at the end of `out` with the value that it stands for, if it is a wrapper.
pub(super) fn unwrap(out: &mut Vec<u8>, start: usize) -> Result<Kind, String> {
    let mut inner = Vec::with_capacity(24);
    let wrapper = Value::document(&out[start..]);
    match unwrapped(wrapper, &mut inner) {
        Some(Kind::EmbeddedDocument) => Ok(Kind::EmbeddedDocument),
        Some(kind) => {
            out.truncate(start);
            out.extend_from_slice(&inner);
            Ok(kind)
        }
        None => Err(format!("{} is not valid Extended JSON", describe(wrapper))),
    }
}

fn unwrapped(wrapper: Value<'_>, out: &mut Vec<u8>) -> Option<Kind> {
    let mut elements = wrapper.elements().ok()?;
    let mut next = || {
        elements
            .next()
            .ok()
            .flatten()
            .map(|(key, value)| (key.bytes, value))
    };
    let (first, second, more) = (next()?, next(), next().is_some());
    let text = |value: Value<'_>, name| value.get(name)?.as_str().map(str::to_owned);
    let kind = match (first, second) {
        ((b"$oid", value), None) => object_id(out, value),
        ((b"$date", value), None) => date(out, value),
        ((b"$numberInt", value), None) => number(out, Kind::Int32, value),
        ((b"$numberLong", value), None) => number(out, Kind::Int64, value),
        ((b"$numberDouble", value), None) => number(out, Kind::Double, value),
        ((b"$numberDecimal", value), None) => number(out, Kind::Decimal128, value),
        ((b"$uuid", value), None) => uuid(out, value),
        ((b"$binary", value), None) => binary(
            out,
            u8::from_str_radix(&text(value, "subType")?, 16).ok()?,
            value.get("base64")?,
        ),
        ((b"$binary", content), Some((b"$type", subtype)))
        | ((b"$type", subtype), Some((b"$binary", content))) => binary(
            out,
            u8::from_str_radix(subtype.as_str()?, 16).ok()?,
            content,
        ),
        ((b"$timestamp", value), None) => timestamp(out, value),
        ((b"$regularExpression", value), None) => regex(
            out,
            text(value, "pattern")?.as_bytes(),
            &text(value, "options")?,
        ),
        ((b"$regex", pattern), Some((b"$options", flags)))
            if !more && pattern.kind == Kind::String =>
        {
            regex(out, pattern.string(), flags.as_str()?)
        }
        ((b"$symbol", value), None) => string_as(out, Kind::Symbol, value),
        ((b"$code", value), None) => string_as(out, Kind::JavaScriptCode, value),
        ((b"$code", code), Some((b"$scope", scope)))
        | ((b"$scope", scope), Some((b"$code", code))) => {
            let content = [code.bytes, scope.bytes].concat();
            out.extend(
                (content.len() as i32 + 4)
                    .to_le_bytes()
                    .into_iter()
                    .chain(content),
            );
            (code.kind == Kind::String && scope.kind == Kind::EmbeddedDocument)
                .then_some(Kind::JavaScriptCodeWithScope)
        }
        ((b"$dbPointer", value), None) => {
            string_as(out, Kind::String, value.get("$ref")?)?;
            Some(write::fixed::<12>(
                out,
                Kind::DbPointer,
                value
                    .get("$id")
                    .filter(|id| id.kind == Kind::ObjectId)?
                    .fixed(),
            ))
        }
        ((b"$minKey", _), None) => Some(Kind::MinKey),
        ((b"$maxKey", _), None) => Some(Kind::MaxKey),
        ((b"$undefined", _), None) => Some(Kind::Undefined),
        _ => return Some(Kind::EmbeddedDocument),
    };
    kind.filter(|_| !more)
}

/// Evaluates one of the shell's constructors.
pub(super) fn call(name: &str, arguments: Value<'_>, out: &mut Vec<u8>) -> Result<Kind, String> {
    let (first, second) = (arguments.get("0"), arguments.get("1"));
    let only = first.filter(|_| second.is_none());
    let kind = match name {
        "ISODate" | "Date" if first.is_none() => Some(write::fixed(
            out,
            Kind::DateTime,
            chrono::Utc::now().timestamp_millis().to_le_bytes(),
        )),
        "ISODate" | "Date" => only.and_then(|value| date(out, value)),
        "ObjectId" | "ObjectID" => only.and_then(|value| object_id(out, value)),
        "NumberInt" | "Int32" => only.and_then(|value| number(out, Kind::Int32, value)),
        "NumberLong" | "Long" => only.and_then(|value| number(out, Kind::Int64, value)),
        "NumberDecimal" | "Decimal128" => {
            only.and_then(|value| number(out, Kind::Decimal128, value))
        }
        "Double" => only.and_then(|value| number(out, Kind::Double, value)),
        "UUID" => only.and_then(|value| uuid(out, value)),
        "BinData" => {
            first.and_then(|subtype| binary(out, subtype.as_i64()?.try_into().ok()?, second?))
        }
        "Timestamp" => first.and_then(|first| match second {
            Some(second) => seconds_and_counter(out, first, second),
            None => timestamp(out, first),
        }),
        "RegExp" => first.and_then(|pattern| {
            regex(
                out,
                pattern.as_str()?.as_bytes(),
                second.map_or(Some(""), Value::as_str)?,
            )
        }),
        "MinKey" => Some(Kind::MinKey),
        "MaxKey" => Some(Kind::MaxKey),
        _ => {
            return Err(format!(
                "unknown function {name}; the valid ones are {CALLS}"
            ));
        }
    };
    kind.filter(|_| arguments.get("2").is_none())
        .ok_or_else(|| {
            format!(
                "{name} cannot take {}",
                describe(Value {
                    kind: Kind::Array,
                    ..arguments
                })
            )
        })
}

fn number(out: &mut Vec<u8>, kind: Kind, value: Value<'_>) -> Option<Kind> {
    let mut digits = Vec::new();
    let text = match value.as_str() {
        Some(text) => text,
        None => write_text(value, JsonStyle::Plain, &mut digits)
            .ok()
            .and(crate::raw::utf8(&digits))?,
    };
    let whole = || Decimal::parse(text.as_bytes())?.exact(0);
    Some(match kind {
        Kind::Int32 => write::fixed(out, kind, i32::try_from(whole()?).ok()?.to_le_bytes()),
        Kind::Int64 => write::fixed(out, kind, i64::try_from(whole()?).ok()?.to_le_bytes()),
        Kind::Double => write::fixed(out, kind, text.parse::<f64>().ok()?.to_le_bytes()),
        _ => match Decimal::parse(text.as_bytes()).and_then(Decimal::to_bits) {
            Some(bits) => write::fixed(out, kind, bits.to_le_bytes()),
            None => write::fixed(out, kind, text.parse::<bson::Decimal128>().ok()?.bytes()),
        },
    })
}

fn date(out: &mut Vec<u8>, value: Value<'_>) -> Option<Kind> {
    let millis = match value.as_str() {
        Some(text) => i64::try_from(Zone::utc().parse(text)?.div_euclid(1_000_000)).ok()?,
        None => value.as_i64()?,
    };
    Some(write::fixed(out, Kind::DateTime, millis.to_le_bytes()))
}

fn object_id(out: &mut Vec<u8>, value: Value<'_>) -> Option<Kind> {
    Some(write::fixed(
        out,
        Kind::ObjectId,
        bson::oid::ObjectId::parse_str(value.as_str()?)
            .ok()?
            .bytes(),
    ))
}

fn uuid(out: &mut Vec<u8>, value: Value<'_>) -> Option<Kind> {
    Some(write::binary(
        out,
        4,
        uuid::Uuid::try_parse(value.as_str()?).ok()?.as_bytes(),
    ))
}

fn binary(out: &mut Vec<u8>, subtype: u8, base64: Value<'_>) -> Option<Kind> {
    Some(write::binary(
        out,
        subtype,
        &BASE64.decode(base64.as_str()?).ok()?,
    ))
}

fn timestamp(out: &mut Vec<u8>, value: Value<'_>) -> Option<Kind> {
    seconds_and_counter(out, value.get("t")?, value.get("i")?)
}

fn seconds_and_counter(out: &mut Vec<u8>, seconds: Value<'_>, counter: Value<'_>) -> Option<Kind> {
    let half = |value: Value<'_>| u32::try_from(value.as_i64()?).ok().map(u64::from);
    Some(write::fixed(
        out,
        Kind::Timestamp,
        (half(seconds)? << 32 | half(counter)?).to_le_bytes(),
    ))
}

pub(super) fn regex(out: &mut Vec<u8>, pattern: &[u8], flags: &str) -> Option<Kind> {
    let mut flags = flags.as_bytes().to_vec();
    flags.sort_unstable();
    out.extend_from_slice(&[pattern, &[0], &flags, &[0]].concat());
    (!pattern.contains(&0) && !flags.contains(&0)).then_some(Kind::RegularExpression)
}

fn string_as(out: &mut Vec<u8>, kind: Kind, value: Value<'_>) -> Option<Kind> {
    out.extend_from_slice(value.bytes);
    (value.kind == Kind::String).then_some(kind)
}
