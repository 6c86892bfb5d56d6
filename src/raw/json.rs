//! BSON values as JSON, and as the text of a STRING column.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::time::write_instant;
use super::{Kind, MAX_DEPTH, Malformed, Value, is_utf8, regex, string_size};
use crate::error::excerpt;

/// How documents and arrays are written as text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum JsonStyle {
    /// Ordinary JSON: ObjectIds as hex, dates as ISO 8601, decimals as exact strings.
    #[default]
    Plain,
    /// Relaxed Extended JSON.
    Relaxed,
    /// Canonical Extended JSON, which keeps every BSON type.
    Canonical,
}

/// Why a value has no text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unwritable {
    Malformed(Malformed),
    NotUtf8,
}

impl From<Malformed> for Unwritable {
    fn from(malformed: Malformed) -> Self {
        Self::Malformed(malformed)
    }
}

type Written = Result<(), Unwritable>;

/// Writes what a STRING column holds for `value`: a scalar bare, and anything else as JSON.
#[inline(always)]
pub(crate) fn write_text(value: Value<'_>, style: JsonStyle, out: &mut Vec<u8>) -> Written {
    match value.kind {
        Kind::String | Kind::Symbol if is_utf8(value.string()) => {
            out.extend_from_slice(value.string())
        }
        Kind::String | Kind::Symbol => return Err(Unwritable::NotUtf8),
        Kind::ObjectId => write_hex::<12, 24>(value.fixed(), out),
        _ => return write_other_text(value, style, out),
    }
    Ok(())
}

fn write_other_text(value: Value<'_>, style: JsonStyle, out: &mut Vec<u8>) -> Written {
    match value.kind {
        Kind::Double => write_double(value.f64(), out),
        Kind::Int32 => write_integer(value.i32(), out),
        Kind::Int64 => write_integer(value.i64(), out),
        Kind::DateTime => write_instant(value.i64(), out),
        Kind::Decimal128 => match value.decimal() {
            Ok(decimal) => decimal.write(out),
            Err(special) => write_double(special, out),
        },
        Kind::Binary => match value.binary()? {
            (0, content) => write_base64(content, out),
            (4, content) if let Ok(uuid) = uuid::Uuid::from_slice(content) => {
                out.extend_from_slice(uuid.hyphenated().encode_lower(&mut [0; 36]).as_bytes());
            }
            _ => return write_json(value, JsonStyle::Relaxed, 0, out),
        },
        _ => return write_json(value, style, 0, out),
    }
    Ok(())
}

pub(crate) fn write_json(
    value: Value<'_>,
    style: JsonStyle,
    depth: usize,
    out: &mut Vec<u8>,
) -> Written {
    let (plain, canonical) = (style == JsonStyle::Plain, style == JsonStyle::Canonical);
    let quoted = |wrapper: &str, out: &mut Vec<u8>| {
        if !plain {
            out.extend_from_slice(wrapper.as_bytes());
        }
        out.push(b'"');
        write_text(value, style, out)?;
        out.extend_from_slice(if plain { b"\"" } else { b"\"}" });
        Ok(())
    };
    match value.kind {
        Kind::EmbeddedDocument | Kind::Array => write_members(value, style, depth, out),
        Kind::String => write_string(value.string(), out),
        Kind::Symbol if plain => write_string(value.string(), out),
        Kind::ObjectId => quoted(r#"{"$oid":"#, out),
        Kind::Decimal128 => quoted(r#"{"$numberDecimal":"#, out),
        Kind::Double if canonical || !value.f64().is_finite() => {
            quoted(r#"{"$numberDouble":"#, out)
        }
        Kind::Int32 if canonical => quoted(r#"{"$numberInt":"#, out),
        Kind::Int64 if canonical => quoted(r#"{"$numberLong":"#, out),
        Kind::Double | Kind::Int32 | Kind::Int64 => write_other_text(value, style, out),
        Kind::DateTime
            if plain || !canonical && (0..253_402_300_800_000).contains(&value.i64()) =>
        {
            quoted(r#"{"$date":"#, out)
        }
        Kind::Binary
            if plain
                && matches!(
                    value.binary()?,
                    (0, _) | (4, [_, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _])
                ) =>
        {
            quoted("", out)
        }
        Kind::Boolean => put(if value.boolean()? { "true" } else { "false" }, out),
        Kind::Null => put("null", out),
        Kind::Undefined if plain => put("null", out),
        _ => write_extended(value, style, depth, out),
    }
}

/// The values that have no form but their Extended JSON one.
fn write_extended(value: Value<'_>, style: JsonStyle, depth: usize, out: &mut Vec<u8>) -> Written {
    let member = |opening: &str, text: &[u8], out: &mut Vec<u8>| {
        put(opening, out).and_then(|()| write_string(text, out))
    };
    let leading_string = |bytes| Ok::<_, Malformed>(<[u8]>::split_at(bytes, string_size(bytes)?));
    let content = |bytes| {
        Value {
            kind: Kind::String,
            bytes,
        }
        .string()
    };
    match value.kind {
        Kind::DateTime => put(
            &format!(r#"{{"$date":{{"$numberLong":"{}"}}"#, value.i64()),
            out,
        )?,
        Kind::Binary => {
            let (subtype, content) = value.binary()?;
            put(r#"{"$binary":{"base64":""#, out)?;
            write_base64(content, out);
            put(&format!(r#"","subType":"{subtype:02x}"}}"#), out)?;
        }
        Kind::RegularExpression => {
            let (pattern, flags) = regex(value.bytes)?;
            let mut flags = flags.to_vec();
            flags.sort_unstable();
            member(r#"{"$regularExpression":{"pattern":"#, pattern, out)?;
            member(r#","options":"#, &flags, out)?;
            out.push(b'}');
        }
        Kind::DbPointer => {
            let (name, id) = leading_string(value.bytes)?;
            member(r#"{"$dbPointer":{"$ref":"#, content(name), out)?;
            put(r#","$id":"#, out)?;
            write_json(
                Value {
                    kind: Kind::ObjectId,
                    bytes: id,
                },
                JsonStyle::Relaxed,
                depth,
                out,
            )?;
            out.push(b'}');
        }
        Kind::JavaScriptCodeWithScope => {
            let (code, scope) = leading_string(value.bytes.get(4..).unwrap_or_default())?;
            member(r#"{"$code":"#, content(code), out)?;
            put(r#","$scope":"#, out)?;
            write_members(Value::document(scope), style, depth, out)?;
        }
        Kind::JavaScriptCode => member(r#"{"$code":"#, value.string(), out)?,
        Kind::Symbol => member(r#"{"$symbol":"#, value.string(), out)?,
        Kind::Timestamp => put(
            &format!(
                r#"{{"$timestamp":{{"t":{},"i":{}}}"#,
                value.timestamp().0,
                value.timestamp().1
            ),
            out,
        )?,
        Kind::MinKey => put(r#"{"$minKey":1"#, out)?,
        Kind::MaxKey => put(r#"{"$maxKey":1"#, out)?,
        _ => put(r#"{"$undefined":true"#, out)?,
    }
    put("}", out)
}

fn write_members(value: Value<'_>, style: JsonStyle, depth: usize, out: &mut Vec<u8>) -> Written {
    if depth >= MAX_DEPTH {
        return Err(Malformed::Depth.into());
    }
    let array = value.kind == Kind::Array;
    out.push(if array { b'[' } else { b'{' });
    let (start, mut elements) = (out.len(), value.elements()?);
    while let Some((key, member)) = elements.next()? {
        if out.len() > start {
            out.push(b',');
        }
        if !array {
            write_string(key.bytes, out)?;
            out.push(b':');
        }
        write_json(member, style, depth + 1, out)?;
    }
    out.push(if array { b']' } else { b'}' });
    Ok(())
}

#[inline]
pub(crate) fn write_string(text: &[u8], out: &mut Vec<u8>) -> Written {
    // No early exit, so that the test vectorises.
    let ordinary = text.iter().fold(true, |ordinary, byte| {
        ordinary & (0x20..0x80).contains(byte) & (*byte != b'"') & (*byte != b'\\')
    });
    if !ordinary {
        let text = super::utf8(text).ok_or(Unwritable::NotUtf8)?;
        return serde_json::to_writer(out, text).map_err(|_| Unwritable::NotUtf8);
    }
    out.push(b'"');
    out.extend_from_slice(text);
    out.push(b'"');
    Ok(())
}

fn put(text: &str, out: &mut Vec<u8>) -> Written {
    out.extend_from_slice(text.as_bytes());
    Ok(())
}

fn write_integer(integer: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(integer).as_bytes());
}

fn write_double(double: f64, out: &mut Vec<u8>) {
    let mut buffer = ryu::Buffer::new();
    let text = match double {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => buffer.format(double),
    };
    out.extend_from_slice(text.as_bytes());
}

#[inline]
fn write_hex<const BYTES: usize, const DIGITS: usize>(bytes: [u8; BYTES], out: &mut Vec<u8>) {
    let mut text = [0; DIGITS];
    for (pair, byte) in text.chunks_exact_mut(2).zip(bytes) {
        pair.copy_from_slice(
            &[byte >> 4, byte & 15].map(|nibble| b"0123456789abcdef"[usize::from(nibble)]),
        );
    }
    out.extend_from_slice(&text);
}

fn write_base64(content: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + content.len().div_ceil(3) * 4, 0);
    let written = BASE64.encode_slice(content, &mut out[start..]).unwrap_or(0);
    out.truncate(start + written);
}

/// A short form of any value, for a message.
pub(crate) fn describe(value: Value<'_>) -> String {
    let mut text = Vec::new();
    match write_json(value, JsonStyle::Plain, 0, &mut text) {
        Ok(()) => excerpt(&String::from_utf8_lossy(&text), 80),
        Err(_) if value.kind == Kind::String => {
            format!(
                "\"{}\"",
                excerpt(&value.string().escape_ascii().to_string(), 80)
            )
        }
        Err(_) => excerpt(&(String::from_utf8_lossy(&text) + "…"), 80),
    }
}
