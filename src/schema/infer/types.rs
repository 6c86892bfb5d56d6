//! Chooses the type that holds everything that a [`Profile`] saw.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::iter::successors;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};

use super::{MAX_MEMBERS, OTHER_BINARY, PLAIN_BINARY, Profile, UUID};
use crate::raw::Kind;
use crate::raw::time::Zone;
use crate::schema::column::{ANY_TAG, MIXED_TAG, NULL_TAG};
use crate::schema::{Column, Kinds, Path, REST, TextForm, map_type, tagged, timestamp};

/// With more top-level keys than this, only those in at least one document of twenty get columns.
const MANY_COLUMNS: usize = 300;
/// Past this many leaves, further documents are kept as JSON text.
const MAX_LEAVES: usize = 4000;

const BINARY: Kinds = Kinds::of(&[Kind::Binary]);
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

impl Profile {
    /// The columns of a whole collection. A field in `wanted` gets one however rare it is.
    pub fn columns(&self, zone: &Zone, wanted: &[String]) -> Vec<Column> {
        let mut kept = self.common_fields();
        kept.extend(wanted.iter().map(String::as_str));

        let mut chooser = TypeChooser::new(zone);
        let mut columns = Vec::new();
        for (name, seen) in self.column_fields() {
            if kept.contains(name) {
                chooser.in_id = name == "_id";
                columns.push(Column::named(Arc::new(chooser.field(name, seen)), true));
            }
        }
        if self.present == 0 {
            columns.push(Column::named(Arc::new(text_field("_id", NULL_TAG)), true));
        }
        let rest = Field::new(REST, DataType::Utf8, true);
        columns.push(Column::named(Arc::new(rest), false));
        columns
    }

    /// The top-level fields that could be columns, in the order in which they were first seen.
    fn column_fields(&self) -> impl Iterator<Item = (&str, &Self)> {
        self.named_fields().filter(|(name, _)| *name != REST)
    }

    /// The names of the top-level fields that are frequent enough to get columns.
    fn common_fields(&self) -> HashSet<&str> {
        let mut fields: Vec<_> = self.column_fields().collect();
        if fields.len() > MANY_COLUMNS {
            fields.retain(|(_, field)| field.present * 20 >= self.present);
        }
        fields.sort_by_key(|(_, field)| Reverse(field.present));
        fields.truncate(MAX_MEMBERS);
        fields.into_iter().map(|(name, _)| name).collect()
    }

    /// The field that holds the values at `path`. It has no name.
    pub fn field_at(&self, path: &Path, zone: &Zone) -> Field {
        let unseen = Self::default();
        let mut chooser = TypeChooser::new(zone);
        chooser.in_id = path.is_in_id();
        chooser.field("", self.at(&path.0).unwrap_or(&unseen))
    }

    /// Whether there were values other than null, and all were of these kinds.
    pub fn holds_only(&self, kinds: Kinds) -> bool {
        let seen = self.kinds.without(Kinds::NULLS);
        seen != Kinds::NONE && seen.within(kinds)
    }

    /// Whether all values were text that spells a number, so that a true number would make this a
    /// numeric column.
    pub fn holds_only_numeric_text(&self) -> bool {
        self.holds_only(Kinds::STRING) && !self.spelled.has(Kind::String)
    }

    /// What the text of these values stands for, if that is the same for all.
    pub fn text_form(&self) -> Option<TextForm> {
        let json = if self.binaries == OTHER_BINARY {
            ONLY_JSON.union(BINARY)
        } else {
            ONLY_JSON
        };
        if self.holds_only(Kinds::TEXT) {
            Some(TextForm::Text)
        } else if self.holds_only(Kinds::of(&[Kind::ObjectId])) {
            Some(TextForm::ObjectId)
        } else if self.holds_only(json) {
            Some(TextForm::Json)
        } else if self.binaries == UUID && self.holds_only(BINARY) {
            Some(TextForm::Uuid)
        } else {
            None
        }
    }

    /// Whether there are arrays of arrays here, and at some level an array beside another value.
    ///
    /// No list type holds those without changing their shape.
    fn has_arrays_of_different_depths(&self) -> bool {
        let levels = successors(Some(self), |level| level.items());
        let mut levels_with_arrays = levels.filter(|level| level.kinds.has(Kind::Array));
        levels_with_arrays.clone().count() > 1
            && levels_with_arrays.any(|level| !level.holds_only(Kinds::ARRAY))
    }

    /// Whether the keys of these documents are data, and not the names of a struct's members.
    ///
    /// They are if all look like data, or if there are many and each document has few of them.
    fn keys_are_data(&self) -> bool {
        let keys = self.fields.len() as u64;
        let uses: u64 = self.fields.iter().map(|(_, field)| field.present).sum();
        let is_sparse = keys > 32 && uses * 10 < keys * self.documents;
        is_sparse || self.fields.iter().all(|(key, _)| looks_like_data(key))
    }
}

/// Whether a key looks like an id, a number, a date or an email address.
fn looks_like_data(key: &[u8]) -> bool {
    let is_id_byte = |byte: &u8| byte.is_ascii_hexdigit() || *byte == b'-';
    let is_id = key.len() >= 16 && key.iter().all(is_id_byte);
    let is_number_or_date =
        key.first().is_some_and(u8::is_ascii_digit) && !key.iter().any(u8::is_ascii_lowercase);
    let is_address = key.contains(&b'@') && !key.starts_with(b"@");
    is_id || is_number_or_date || is_address
}

/// A STRING field whose metadata says what it was read from.
fn text_field(name: &str, tag: &str) -> Field {
    tagged(Field::new(name, DataType::Utf8, true), tag)
}

/// Chooses the types of one table, and counts them so that the schema stays of a usable size.
struct TypeChooser<'a> {
    zone: &'a Zone,
    /// The number of fields that have been given a type.
    leaves: usize,
    /// Whether the field is `_id` or lies in it. There `1` and `"1"` are different keys.
    in_id: bool,
}

impl<'a> TypeChooser<'a> {
    fn new(zone: &'a Zone) -> Self {
        Self {
            zone,
            leaves: 0,
            in_id: false,
        }
    }

    fn field(&mut self, name: &str, seen: &Profile) -> Field {
        let kinds = seen.kinds.without(Kinds::NULLS);
        let only = |kind| kinds == Kinds::of(&[kind]);
        self.leaves += 1;
        let is_one_too_many = self.leaves > MAX_LEAVES && only(Kind::EmbeddedDocument);
        if seen.too_deep || is_one_too_many || seen.has_arrays_of_different_depths() {
            return text_field(name, ANY_TAG);
        }
        if kinds == Kinds::NONE {
            return text_field(name, NULL_TAG);
        }
        let data_type = if let Some(items) = &seen.items {
            self.list(seen, items)
        } else if only(Kind::EmbeddedDocument) {
            self.document(seen)
        } else if only(Kind::Binary) && seen.binaries == PLAIN_BINARY {
            DataType::Binary
        } else if only(Kind::Boolean) {
            DataType::Boolean
        } else if only(Kind::DateTime) {
            timestamp(self.zone)
        } else if kinds.intersection(Kinds::NUMBERS) != Kinds::NONE {
            return self.with_numbers(name, seen);
        } else {
            match seen.text_form() {
                // Plain text is tagged only in an `_id`, where it could be taken for an ObjectId.
                Some(TextForm::Text) if name != "_id" || !only(Kind::String) => DataType::Utf8,
                Some(form) => return text_field(name, form.tag()),
                None => DataType::Utf8,
            }
        };
        Field::new(name, data_type, true)
    }

    /// The field of a path that held numbers. It is numeric if all other values spell numbers.
    fn with_numbers(&self, name: &str, seen: &Profile) -> Field {
        let stored = seen.kinds.without(Kinds::NULLS);
        let meant = if self.in_id {
            stored
        } else {
            stored.without(Kinds::STRING).union(seen.spelled)
        };
        if !meant.within(Kinds::NUMBERS) {
            return text_field(name, MIXED_TAG);
        }
        let field = Field::new(name, seen.numbers.data_type(meant), true);
        if stored.has(Kind::String) || field.data_type().is_string() {
            tagged(field, MIXED_TAG)
        } else {
            field
        }
    }

    /// The type of a path that held arrays. A value there that is no array counts as an item.
    fn list(&mut self, seen: &Profile, items: &Profile) -> DataType {
        let lone_values = Profile {
            kinds: seen.kinds.without(Kinds::ARRAY),
            items: None,
            ..seen.clone()
        };
        let mut all = items.clone();
        all.merge(&lone_values);
        DataType::List(Arc::new(self.field(Field::LIST_FIELD_DEFAULT_NAME, &all)))
    }

    /// The type of a path that held only documents: a struct, or a map if the keys are data.
    ///
    /// Documents that were all empty become a map too, since Parquet has no empty struct.
    fn document(&mut self, seen: &Profile) -> DataType {
        let has_unusable_name = seen.named_fields().count() < seen.fields.len();
        if seen.values.is_some() || seen.keys_are_data() || has_unusable_name {
            let value = self.field("", seen.clone().fold_fields());
            return map_type(DataType::Utf8, value);
        }
        let members = seen
            .named_fields()
            .map(|(name, member)| self.field(name, member));
        DataType::Struct(members.collect())
    }
}
