//! One BSON value, borrowed from the document that holds it.

use bson::{Bson, Document, RawDocument};

use super::decimal::Decimal;
use super::{Elements, Kind, LENGTH_BYTES, Malformed, length, subtype, utf8, write};
use crate::error::Result;

/// A value's type and all of its bytes, length prefix included.
///
/// An accessor that is named for a type, such as [`Self::i32`], assumes that the caller has checked
/// `kind`. On another type it gives a meaningless value, and never panics. The `as_` accessors
/// check the type themselves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Value<'a> {
    pub kind: Kind,
    pub bytes: &'a [u8],
}

impl<'a> Value<'a> {
    pub const NULL: Self = Self::new(Kind::Null, &[]);

    #[inline(always)]
    pub const fn new(kind: Kind, bytes: &'a [u8]) -> Self {
        Self { kind, bytes }
    }

    /// Takes `bytes` for a document. They are checked when it is walked.
    pub fn document(bytes: &'a [u8]) -> Self {
        Self::new(Kind::EmbeddedDocument, bytes)
    }

    /// The first `N` bytes, or zeros if there are fewer.
    #[inline]
    pub fn fixed<const N: usize>(self) -> [u8; N] {
        self.bytes.first_chunk().copied().unwrap_or([0; N])
    }

    #[inline]
    pub fn i32(self) -> i32 {
        i32::from_le_bytes(self.fixed())
    }

    /// An Int64, the milliseconds of a date, or the bits of a double.
    #[inline]
    pub fn i64(self) -> i64 {
        i64::from_le_bytes(self.fixed())
    }

    #[inline]
    pub fn f64(self) -> f64 {
        f64::from_le_bytes(self.fixed())
    }

    /// A Decimal128. NaN and the infinities come back as the error.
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

    /// The content of a string, symbol or code, without its length and closing zero.
    ///
    /// It has not been checked for UTF-8.
    #[inline]
    pub fn string(self) -> &'a [u8] {
        let closing_zero = self.bytes.len().wrapping_sub(1);
        self.bytes
            .get(LENGTH_BYTES..closing_zero)
            .unwrap_or_default()
    }

    /// The subtype and content of binary data.
    pub fn binary(self) -> Result<(u8, &'a [u8]), Malformed> {
        let [_, _, _, _, stated_subtype, content @ ..] = self.bytes else {
            return Err(Malformed::Length);
        };
        if *stated_subtype != subtype::OLD_GENERIC {
            return Ok((*stated_subtype, content));
        }
        match content.get(LENGTH_BYTES..) {
            Some(inner) if length(content)? == inner.len() => Ok((subtype::OLD_GENERIC, inner)),
            _ => Err(Malformed::Length),
        }
    }

    /// The seconds and counter of a BSON timestamp.
    pub fn timestamp(self) -> (u32, u32) {
        let bits = u64::from_le_bytes(self.fixed());
        ((bits >> 32) as u32, bits as u32)
    }

    /// The text of a string or symbol. `None` for any other type, and for invalid UTF-8.
    pub fn as_str(self) -> Option<&'a str> {
        match self.kind {
            Kind::String | Kind::Symbol => utf8(self.string()),
            _ => None,
        }
    }

    /// An integer of either width. `None` for any other type.
    pub fn as_i64(self) -> Option<i64> {
        match self.kind {
            Kind::Int32 => Some(self.i32().into()),
            Kind::Int64 => Some(self.i64()),
            _ => None,
        }
    }

    /// Whether this is null, or the deprecated `undefined`, which is read as null.
    #[inline]
    pub fn is_null(self) -> bool {
        matches!(self.kind, Kind::Null | Kind::Undefined)
    }

    /// Starts a walk over the fields of a document or the items of an array.
    #[inline]
    pub fn elements(self) -> Result<Elements<'a>, Malformed> {
        let [_, _, _, _, .., 0] = self.bytes else {
            return Err(Malformed::Terminator);
        };
        if self.i32() as usize != self.bytes.len() {
            return Err(Malformed::Length);
        }
        Ok(Elements::new(&self.bytes[LENGTH_BYTES..]))
    }

    /// The first field called `name`, if this is a document and is not damaged before that field.
    pub fn get(self, name: &str) -> Option<Self> {
        if self.kind != Kind::EmbeddedDocument {
            return None;
        }
        let mut elements = self.elements().ok()?;
        while let Some((key, value)) = elements.next().ok()? {
            if key.bytes == name.as_bytes() {
                return Some(value);
            }
        }
        None
    }

    /// An owned copy, for use with the driver.
    pub fn to_bson(self) -> Result<Bson> {
        // The `bson` crate reads only whole documents, so the value is wrapped in one.
        let mut wrapper = Vec::new();
        let start = write::open(&mut wrapper);
        write::element(&mut wrapper, b"", self);
        write::close_document(&mut wrapper, start);
        let mut document = Document::try_from(RawDocument::from_bytes(&wrapper)?)?;
        Ok(document.remove("").unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use bson::doc;

    use super::*;

    #[test]
    fn the_accessors_read_what_the_bson_crate_wrote() {
        let time = bson::Timestamp {
            time: 9,
            increment: 2,
        };
        let fields = doc! { "i": -7, "l": 1_i64 << 40, "d": 2.5, "b": true, "s": "né", "t": time };
        let bytes = fields.to_vec().unwrap();
        let field = |name| Value::document(&bytes).get(name).unwrap();
        assert_eq!(field("i").as_i64(), Some(-7));
        assert_eq!(field("l").as_i64(), Some(1 << 40));
        assert_eq!(field("d").f64(), 2.5);
        assert_eq!(field("d").as_i64(), None);
        assert_eq!(field("b").boolean(), Ok(true));
        assert_eq!(field("s").as_str(), Some("né"));
        assert_eq!(field("i").as_str(), None);
        assert_eq!(field("t").timestamp(), (9, 2));
    }

    #[test]
    fn an_accessor_of_the_wrong_type_does_not_panic() {
        assert_eq!(Value::NULL.i64(), 0);
        assert_eq!(Value::NULL.string(), b"");
        assert_eq!(Value::NULL.boolean(), Err(Malformed::Boolean));
        assert_eq!(Value::NULL.binary(), Err(Malformed::Length));
    }

    #[test]
    fn the_old_binary_subtype_must_state_its_length_twice() {
        let binary = |bytes| Value::new(Kind::Binary, bytes).binary();
        assert_eq!(binary(b"\x02\0\0\0\x80hi"), Ok((0x80, &b"hi"[..])));
        assert_eq!(binary(b"\x06\0\0\0\x02\x02\0\0\0hi"), Ok((2, &b"hi"[..])));
        assert_eq!(
            binary(b"\x06\0\0\0\x02\x03\0\0\0hi"),
            Err(Malformed::Length)
        );
        assert_eq!(binary(b"\x02\0\0\0\x02hi"), Err(Malformed::Length));
    }

    #[test]
    fn get_finds_the_first_field_of_a_name_and_only_in_a_document() {
        let bytes = b"\x13\0\0\0\x100\0\x01\0\0\0\x100\0\x02\0\0\0\0";
        assert_eq!(Value::document(bytes).get("0").unwrap().i32(), 1);
        assert_eq!(Value::document(bytes).get("1"), None);
        assert_eq!(Value::new(Kind::Array, bytes).get("0"), None);
    }
}
