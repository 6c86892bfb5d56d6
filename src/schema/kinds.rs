//! Sets of BSON types.

use crate::raw::Kind;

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

/// The name that `$type` knows `kind` by.
pub(crate) fn kind_name(kind: Kind) -> &'static str {
    NAMES
        .iter()
        .find(|(named, _)| *named == kind)
        .map_or("", |(_, name)| name)
}

/// A set of BSON types. It is one bit for each, since the decoder tests it for every value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Kinds(u32);

impl Kinds {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(0xC00F_FFFE);
    /// The types that every column reads as NULL.
    pub const NULLS: Self = Self::of(&[Kind::Null, Kind::Undefined]);
    pub const INTEGERS: Self = Self::of(&[Kind::Int32, Kind::Int64]);
    pub const NUMBERS: Self = Self::INTEGERS.union(Self::of(&[Kind::Double, Kind::Decimal128]));
    pub const TEXT: Self = Self::of(&[Kind::String, Kind::Symbol]);
    pub const STRING: Self = Self::of(&[Kind::String]);
    pub const ARRAY: Self = Self::of(&[Kind::Array]);
    pub const DOCUMENT: Self = Self::of(&[Kind::EmbeddedDocument]);

    pub const fn of(kinds: &[Kind]) -> Self {
        match kinds {
            [] => Self::NONE,
            [kind, rest @ ..] => Self(Self::bit(*kind) | Self::of(rest).0),
        }
    }

    /// A type's bit is its tag in BSON, except that MinKey (255) and MaxKey (127) take the top two.
    #[inline(always)]
    const fn bit(kind: Kind) -> u32 {
        1 << ((kind as u32 - (kind as u32 >> 7)) & 31)
    }

    /// The types that are in either set.
    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// The types that are in both sets.
    pub const fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// The types that are in this set and not in `other`.
    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    #[inline(always)]
    pub fn has(self, kind: Kind) -> bool {
        self.0 & Self::bit(kind) != 0
    }

    #[inline(always)]
    pub fn add(&mut self, kind: Kind) {
        self.0 |= Self::bit(kind);
    }

    /// Whether every type of this set is in `other`.
    pub fn within(self, other: Self) -> bool {
        self.without(other) == Self::NONE
    }

    /// The types as `$type` names them.
    pub fn names(self) -> Vec<&'static str> {
        NAMES
            .iter()
            .filter(|(kind, _)| self.has(*kind))
            .map(|(_, name)| *name)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_type_has_a_bit_of_its_own() {
        let mut all = Kinds::NONE;
        for (kind, name) in NAMES {
            assert_eq!(Kinds::of(&[kind]).names(), [name]);
            all.add(kind);
        }
        assert_eq!(all, Kinds::ALL);
    }

    #[test]
    fn sets_combine() {
        let mixed = Kinds::INTEGERS.union(Kinds::ARRAY);
        assert_eq!(mixed.names(), ["array", "int", "long"]);
        assert_eq!(mixed.intersection(Kinds::NUMBERS), Kinds::INTEGERS);
        assert_eq!(mixed.without(Kinds::NUMBERS), Kinds::ARRAY);
        assert!(Kinds::INTEGERS.within(mixed));
        assert!(!mixed.within(Kinds::NUMBERS));
    }
}
