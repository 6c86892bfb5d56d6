//! Raw BSON: walking it without allocation, and the text forms of its values.
//!
//! Every length is checked against the bytes that are there, so damaged input gives [`Malformed`].

pub(crate) mod decimal;
pub(crate) mod id;
pub(crate) mod json;
pub(crate) mod keys;
pub(crate) mod time;
pub(crate) mod write;

use std::fmt;

pub(crate) use bson::spec::ElementType as Kind;
use bytes::Bytes;

use self::decimal::Decimal;
use crate::error::{Error, ErrorKind};

/// The deepest nesting that is read. MongoDB itself stores at most 180 levels.
pub(crate) const MAX_DEPTH: usize = 200;
/// MongoDB's 16 MiB, and the room that it allows for its own fields.
pub(crate) const MAX_DOCUMENT_BYTES: usize = (16 << 20) + (16 << 10);

/// Why bytes are not BSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Malformed {
    Length,
    Terminator,
    Type,
    Boolean,
    Depth,
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Length => f.write_str("malformed BSON: a length does not match its content"),
            Self::Terminator => {
                f.write_str("malformed BSON: a string or document lacks its closing zero")
            }
            Self::Type => f.write_str("malformed BSON: unknown element type"),
            Self::Boolean => f.write_str("malformed BSON: a boolean is neither 0 nor 1"),
            Self::Depth => write!(f, "a document is nested more than {MAX_DEPTH} levels deep"),
        }
    }
}

impl From<Malformed> for Error {
    fn from(malformed: Malformed) -> Self {
        Self::new(ErrorKind::Malformed, malformed)
    }
}

/// A value and all of its bytes, length prefix included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Value<'a> {
    pub kind: Kind,
    pub bytes: &'a [u8],
}

/// The accessors assume the `kind` that their name says.
impl<'a> Value<'a> {
    pub const NULL: Self = Self {
        kind: Kind::Null,
        bytes: &[],
    };

    pub fn document(bytes: &'a [u8]) -> Self {
        Self {
            kind: Kind::EmbeddedDocument,
            bytes,
        }
    }

    #[inline]
    pub fn fixed<const N: usize>(self) -> [u8; N] {
        self.bytes.first_chunk().copied().unwrap_or([0; N])
    }

    #[inline]
    pub fn i32(self) -> i32 {
        i32::from_le_bytes(self.fixed())
    }

    #[inline]
    pub fn i64(self) -> i64 {
        i64::from_le_bytes(self.fixed())
    }

    #[inline]
    pub fn f64(self) -> f64 {
        f64::from_le_bytes(self.fixed())
    }

    #[inline]
    pub fn decimal(self) -> Result<Decimal, f64> {
        Decimal::from_bits(u128::from_le_bytes(self.fixed()))
    }

    #[inline]
    pub fn boolean(self) -> Result<bool, Malformed> {
        match self.bytes {
            [0] => Ok(false),
            [1] => Ok(true),
            _ => Err(Malformed::Boolean),
        }
    }

    /// The content of a string, symbol or code. It may not be UTF-8.
    #[inline]
    pub fn string(self) -> &'a [u8] {
        self.bytes
            .get(4..self.bytes.len().wrapping_sub(1))
            .unwrap_or_default()
    }

    /// The text of a string or symbol.
    pub fn as_str(self) -> Option<&'a str> {
        matches!(self.kind, Kind::String | Kind::Symbol).then(|| utf8(self.string()))?
    }

    pub fn as_i64(self) -> Option<i64> {
        match self.kind {
            Kind::Int32 => Some(self.i32().into()),
            Kind::Int64 => Some(self.i64()),
            _ => None,
        }
    }

    pub fn to_bson(self) -> crate::error::Result<bson::Bson> {
        let mut document = Vec::new();
        write::open(&mut document);
        write::element(&mut document, b"", self);
        write::close_document(&mut document, 0);
        Ok(
            bson::Document::try_from(bson::RawDocument::from_bytes(&document)?)?
                .remove("")
                .unwrap_or_default(),
        )
    }

    /// The subtype and content of binary data.
    pub fn binary(self) -> Result<(u8, &'a [u8]), Malformed> {
        match self.bytes {
            // The old binary subtype states its length a second time.
            [_, _, _, _, 2, inner @ ..] if length(inner)? == inner.len() - 4 => {
                Ok((2, &inner[4..]))
            }
            [_, _, _, _, subtype, content @ ..] if *subtype != 2 => Ok((*subtype, content)),
            _ => Err(Malformed::Length),
        }
    }

    /// The seconds and counter of a BSON timestamp.
    pub fn timestamp(self) -> (u32, u32) {
        let bits = u64::from_le_bytes(self.fixed());
        ((bits >> 32) as u32, bits as u32)
    }

    #[inline]
    pub fn is_null(self) -> bool {
        matches!(self.kind, Kind::Null | Kind::Undefined)
    }

    #[inline]
    pub fn elements(self) -> Result<Elements<'a>, Malformed> {
        match self.bytes {
            [_, _, _, _, .., 0] if self.i32() as usize == self.bytes.len() => Ok(Elements {
                rest: &self.bytes[4..],
            }),
            [_, _, _, _, .., 0] => Err(Malformed::Length),
            _ => Err(Malformed::Terminator),
        }
    }

    /// The first field called `name`, if this is a document that reads well up to it.
    pub fn get(self, name: &str) -> Option<Self> {
        let mut elements = self
            .elements()
            .ok()
            .filter(|_| self.kind == Kind::EmbeddedDocument)?;
        loop {
            let (key, value) = elements.next().ok()??;
            if key.bytes == name.as_bytes() {
                return Some(value);
            }
        }
    }
}

/// A field name, with its first eight bytes as a number for quick comparison.
#[derive(Clone, Copy)]
pub(crate) struct Key<'a> {
    pub bytes: &'a [u8],
    pub head: u64,
}

impl<'a> Key<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let head = bytes
            .iter()
            .take(8)
            .rev()
            .fold(0, |head, byte| head << 8 | u64::from(*byte));
        Self { bytes, head }
    }

    /// Reads up to the closing zero. Most names end within one or two words, which beats a call to `memchr`.
    #[inline(always)]
    fn read(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let zero_at = |word: u64| {
            let zeros = word.wrapping_sub(0x0101_0101_0101_0101) & !word & 0x8080_8080_8080_8080;
            (zeros != 0).then(|| zeros.trailing_zeros() as usize / 8)
        };
        if let Some((first, rest)) = bytes.split_first_chunk() {
            let head = u64::from_le_bytes(*first);
            if let Some(end) = zero_at(head) {
                return Ok(Self {
                    bytes: &first[..end],
                    head: head & ((1 << (8 * end)) - 1),
                });
            }
            if let Some(end) = rest
                .first_chunk()
                .and_then(|second| zero_at(u64::from_le_bytes(*second)))
            {
                return Ok(Self {
                    bytes: &bytes[..8 + end],
                    head,
                });
            }
        }
        c_string(bytes).map(Self::new)
    }
}

pub(crate) type InPlace<'a> = (Key<'a>, Value<'a>, &'a [u8]);

/// The fields of a document or the items of an array.
pub(crate) struct Elements<'a> {
    /// Includes the document's closing zero.
    rest: &'a [u8],
}

impl<'a> Elements<'a> {
    #[inline(always)]
    pub fn next(&mut self) -> Result<Option<(Key<'a>, Value<'a>)>, Malformed> {
        Ok(self.next_in_place()?.map(|(key, value, _)| (key, value)))
    }

    /// Also gives the bytes from the value to the end of the document, so that a short value can be read as one word.
    #[inline(always)]
    pub fn next_in_place(&mut self) -> Result<Option<InPlace<'a>>, Malformed> {
        let (tag, rest) = match self.rest {
            [] => return Err(Malformed::Length),
            [_] => return Ok(None),
            [tag, rest @ ..] => (*tag, rest),
        };
        let key = Key::read(rest)?;
        let rest = &rest[key.bytes.len() + 1..];
        let (kind, size) = match tag {
            0x01 => (Kind::Double, 8),
            0x02 => (Kind::String, string_size(rest)?),
            0x03 => (Kind::EmbeddedDocument, length(rest)?),
            0x04 => (Kind::Array, length(rest)?),
            0x05 => (Kind::Binary, length(rest)? + 5),
            0x06 => (Kind::Undefined, 0),
            0x07 => (Kind::ObjectId, 12),
            0x08 => (Kind::Boolean, 1),
            0x09 => (Kind::DateTime, 8),
            0x0A => (Kind::Null, 0),
            0x0B => (
                Kind::RegularExpression,
                regex(rest).map(|(pattern, flags)| pattern.len() + flags.len() + 2)?,
            ),
            0x0C => (Kind::DbPointer, string_size(rest)? + 12),
            0x0D => (Kind::JavaScriptCode, string_size(rest)?),
            0x0E => (Kind::Symbol, string_size(rest)?),
            0x0F => (Kind::JavaScriptCodeWithScope, length(rest)?),
            0x10 => (Kind::Int32, 4),
            0x11 => (Kind::Timestamp, 8),
            0x12 => (Kind::Int64, 8),
            0x13 => (Kind::Decimal128, 16),
            0x7F => (Kind::MaxKey, 0),
            0xFF => (Kind::MinKey, 0),
            _ => return Err(Malformed::Type),
        };
        if size >= rest.len() {
            return Err(Malformed::Length);
        }
        let (bytes, after) = rest.split_at(size);
        self.rest = after;
        Ok(Some((key, Value { kind, bytes }, rest)))
    }
}

#[inline(always)]
pub(crate) fn length(bytes: &[u8]) -> Result<usize, Malformed> {
    let stated = bytes.first_chunk().ok_or(Malformed::Length)?;
    usize::try_from(i32::from_le_bytes(*stated)).map_err(|_| Malformed::Length)
}

#[inline(always)]
fn string_size(bytes: &[u8]) -> Result<usize, Malformed> {
    let size = length(bytes)? + 4;
    match bytes.get(size - 1) {
        Some(0) if size > 4 => Ok(size),
        Some(_) => Err(Malformed::Terminator),
        None => Err(Malformed::Length),
    }
}

fn c_string(bytes: &[u8]) -> Result<&[u8], Malformed> {
    memchr::memchr(0, bytes)
        .map(|end| &bytes[..end])
        .ok_or(Malformed::Terminator)
}

fn regex(bytes: &[u8]) -> Result<(&[u8], &[u8]), Malformed> {
    let pattern = c_string(bytes)?;
    Ok((pattern, c_string(&bytes[pattern.len() + 1..])?))
}

#[inline]
pub(crate) fn utf8(bytes: &[u8]) -> Option<&str> {
    simdutf8::basic::from_utf8(bytes).ok()
}

#[inline(always)]
pub(crate) fn is_utf8(bytes: &[u8]) -> bool {
    bytes.is_ascii() || utf8(bytes).is_some()
}

/// Whole documents as a source delivered them.
#[derive(Clone, Debug)]
pub(crate) enum Batch {
    /// A BSON array: the body of a server's reply.
    Array(Bytes),
    /// One document after another.
    Sequence(Bytes),
    /// The same, as it lies in a dump at this offset.
    Dumped(Bytes, u64),
}

impl Batch {
    pub fn size(&self) -> usize {
        self.bytes().len()
    }

    fn bytes(&self) -> &[u8] {
        let (Self::Array(bytes) | Self::Sequence(bytes) | Self::Dumped(bytes, _)) = self;
        bytes
    }

    /// Adds to `error` where in its dump a document of this batch lies.
    pub fn locate(&self, document: Value<'_>, error: Error) -> Error {
        match self {
            Self::Dumped(bytes, offset) if error.kind() == ErrorKind::Malformed => {
                error.at(format!(
                    "offset {}",
                    offset + (document.bytes.as_ptr().addr() - bytes.as_ptr().addr()) as u64
                ))
            }
            _ => error,
        }
    }

    pub fn documents(&self) -> Result<Documents<'_>, Malformed> {
        Ok(match self {
            Self::Array(bytes) => Documents::Array(Value::document(bytes).elements()?),
            _ => Documents::Sequence(self.bytes()),
        })
    }

    pub fn count(&self) -> Result<u64, Malformed> {
        let (mut count, mut documents) = (0, self.documents()?);
        while documents.next()?.is_some() {
            count += 1;
        }
        Ok(count)
    }

    pub fn to_vec(&self) -> Result<Vec<Value<'_>>, Malformed> {
        let mut documents = self.documents()?;
        std::iter::from_fn(|| documents.next().transpose()).collect()
    }

    /// The documents for which `keep` is true.
    pub fn filter(&self, mut keep: impl FnMut(Value<'_>) -> bool) -> Result<Self, Malformed> {
        let (mut kept, mut documents) = (Vec::new(), self.documents()?);
        while let Some(document) = documents.next()? {
            if keep(document) {
                kept.extend_from_slice(document.bytes);
            }
        }
        Ok(Self::Sequence(kept.into()))
    }
}

pub(crate) enum Documents<'a> {
    Array(Elements<'a>),
    Sequence(&'a [u8]),
}

impl<'a> Documents<'a> {
    #[inline]
    pub fn next(&mut self) -> Result<Option<Value<'a>>, Malformed> {
        match self {
            Self::Array(elements) => match elements.next()? {
                Some((_, value)) if value.kind != Kind::EmbeddedDocument => Err(Malformed::Type),
                element => Ok(element.map(|(_, value)| value)),
            },
            Self::Sequence([]) => Ok(None),
            Self::Sequence(rest) => {
                let size = length(rest)?.max(5);
                rest.split_off(..size)
                    .map(|bytes| Some(Value::document(bytes)))
                    .ok_or(Malformed::Length)
            }
        }
    }
}
