//! Chooses the type that holds everything a [`Profile`] saw.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};

use super::{MAX_MEMBERS, OTHER_BINARY, PLAIN_BINARY, Profile, UUID};
use crate::raw::Kind;
use crate::raw::time::Zone;
use crate::schema::{Column, Kinds, Path, REST, TextForm, map_type, tagged, timestamp};

/// With more top-level keys than this, only those in at least one document of twenty become columns.
const MANY_COLUMNS: usize = 300;
/// Past this many leaves, further documents are kept as JSON text.
const MAX_LEAVES: usize = 4000;

/// The types whose text is JSON.
const ONLY_JSON: Kinds = Kinds::of(&[
    Kind::EmbeddedDocument,
    Kind::Array,
    Kind::RegularExpression,
    Kind::Timestamp,
    Kind::JavaScriptCode,
    Kind::JavaScriptCodeWithScope,
    Kind::DbPointer,
    Kind::MinKey,
    Kind::MaxKey,
]);

struct Chooser<'a> {
    zone: &'a Zone,
    leaves: usize,
}

impl Profile {
    /// The columns of a whole collection. A field in `wanted` gets one however rare it is.
    pub fn columns(&self, zone: &Zone, wanted: &[String]) -> Vec<Column> {
        let fields: Vec<_> = self
            .named_fields()
            .filter(|(name, _)| *name != REST)
            .collect();
        let mut common: Vec<_> = fields
            .iter()
            .filter(|(_, field)| fields.len() <= MANY_COLUMNS || field.present * 20 >= self.present)
            .collect();
        common.sort_by_key(|(_, field)| std::cmp::Reverse(field.present));
        let kept: HashSet<&str> = common
            .iter()
            .take(MAX_MEMBERS)
            .map(|(name, _)| *name)
            .chain(wanted.iter().map(String::as_str))
            .collect();

        let mut chooser = Chooser { zone, leaves: 0 };
        let mut columns: Vec<_> = fields
            .iter()
            .filter(|(name, _)| kept.contains(name))
            .map(|(name, field)| Column::named(Arc::new(chooser.field(name, field)), true))
            .collect();
        if self.present == 0 {
            columns.push(Column::named(Arc::new(text("_id", "null")), true));
        }
        columns.push(Column::named(
            Arc::new(Field::new(REST, DataType::Utf8, true)),
            false,
        ));
        columns
    }

    /// The field of one path.
    pub fn field_at(&self, path: &Path, zone: &Zone) -> Field {
        Chooser { zone, leaves: 0 }.field("", self.at(&path.0).unwrap_or(&Self::default()))
    }

    /// Whether there were values, and all were of these kinds.
    pub fn holds_only(&self, kinds: Kinds) -> bool {
        let seen = self.kinds.without(Kinds::NULLS);
        seen != Kinds::NONE && seen.within(kinds)
    }

    /// What the text of these values stands for, if that is the same for all.
    pub fn text_form(&self) -> Option<TextForm> {
        let forms = [
            (Kinds::TEXT, TextForm::Text),
            (Kinds::of(&[Kind::ObjectId]), TextForm::ObjectId),
            (
                if self.binaries == OTHER_BINARY {
                    ONLY_JSON.union(Kinds::of(&[Kind::Binary]))
                } else {
                    ONLY_JSON
                },
                TextForm::Json,
            ),
            (
                if self.binaries == UUID {
                    Kinds::of(&[Kind::Binary])
                } else {
                    Kinds::NONE
                },
                TextForm::Uuid,
            ),
        ];
        forms
            .into_iter()
            .find(|(kinds, _)| self.holds_only(*kinds))
            .map(|(_, form)| form)
    }

    /// Keys are data if they look like ids or dates, or if there are many and each document has few of them.
    fn keys_are_data(&self) -> bool {
        let id = |key: &[u8]| {
            key.len() >= 16
                && key
                    .iter()
                    .all(|byte| byte.is_ascii_hexdigit() || *byte == b'-')
        };
        let number_or_date = |key: &[u8]| {
            key.first().is_some_and(u8::is_ascii_digit) && !key.iter().any(u8::is_ascii_lowercase)
        };
        let keys = self.fields.len() as u64;
        let uses: u64 = self.fields.iter().map(|(_, field)| field.present).sum();
        self.fields.iter().all(|(key, _)| {
            id(key) || number_or_date(key) || key.contains(&b'@') && !key.starts_with(b"@")
        }) || keys > 32 && uses * 10 < keys * self.documents
    }
}

fn text(name: &str, read_from: &str) -> Field {
    tagged(Field::new(name, DataType::Utf8, true), read_from)
}

impl Chooser<'_> {
    fn field(&mut self, name: &str, seen: &Profile) -> Field {
        let kinds = seen.kinds.without(Kinds::NULLS);
        let only = |kind| kinds == Kinds::of(&[kind]);
        self.leaves += 1;
        let data_type = match &seen.items {
            _ if seen.too_deep || self.leaves > MAX_LEAVES && only(Kind::EmbeddedDocument) => {
                return text(name, "any");
            }
            _ if kinds == Kinds::NONE => return text(name, "null"),
            Some(items) => self.list(seen, items),
            None if only(Kind::ObjectId) => return text(name, "objectId"),
            None if only(Kind::Binary) && seen.binaries == UUID => return text(name, "uuid"),
            None if only(Kind::String) && name == "_id" => return text(name, "string"),
            None if only(Kind::Binary) && seen.binaries == PLAIN_BINARY => DataType::Binary,
            None if only(Kind::Boolean) => DataType::Boolean,
            None if only(Kind::DateTime) => timestamp(self.zone),
            None if only(Kind::EmbeddedDocument) => self.document(seen),
            None if kinds.within(Kinds::NUMBERS) => number(seen, kinds),
            None if seen.text_form() == Some(TextForm::Json) => {
                return text(name, TextForm::Json.tag());
            }
            None => DataType::Utf8,
        };
        Field::new(name, data_type, true)
    }

    /// A lone value counts as an item.
    fn list(&mut self, seen: &Profile, items: &Profile) -> DataType {
        let mut all = items.clone();
        all.merge(&Profile {
            kinds: seen.kinds.without(Kinds::ARRAY),
            items: None,
            ..seen.clone()
        });
        DataType::List(Arc::new(self.field(Field::LIST_FIELD_DEFAULT_NAME, &all)))
    }

    /// Documents that were all empty become a map too, since Parquet has no empty struct.
    fn document(&mut self, seen: &Profile) -> DataType {
        if seen.values.is_some()
            || seen.keys_are_data()
            || seen.named_fields().count() < seen.fields.len()
        {
            return map_type(DataType::Utf8, self.field("", seen.clone().fold_fields()));
        }
        DataType::Struct(
            seen.named_fields()
                .map(|(name, member)| self.field(name, member))
                .collect(),
        )
    }
}

/// The narrowest type that holds every number exactly, and text if there is none.
fn number(seen: &Profile, kinds: Kinds) -> DataType {
    let numbers = seen.numbers;
    if kinds.within(Kinds::INTEGERS) {
        return DataType::Int64;
    }
    if !kinds.has(Kind::Decimal128) && numbers.largest_integer <= 1 << 53 {
        return DataType::Float64;
    }
    let digits = |size: u128| size.checked_ilog10().map_or(0, |log| log + 1);
    let whole_digits = numbers
        .whole_digits
        .max(digits(numbers.largest_integer.into()))
        .max(digits(numbers.largest_double as u128));
    if whole_digits + numbers.scale <= 38 {
        DataType::Decimal128(38, numbers.scale as i8)
    } else {
        DataType::Utf8
    }
}
