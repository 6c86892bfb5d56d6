//! Collects one column's values in plain vectors.
//!
//! Arrow's own builders keep a validity bit for each value and cannot take a row back. These note
//! only the rows that are NULL, and can be cut back when a document is skipped.

use std::ops::Range;
use std::{mem, slice};

use arrow::datatypes::{DataType, FieldRef, Fields};

use super::fields::FieldRouter;
use super::misfit::does_not_fit;
use super::pass::{Pass, Stop};
use super::scalars;
use crate::raw::json::{Unwritable, write_text};
use crate::raw::{Kind, LENGTH_BYTES, Value, is_utf8};
use crate::schema::infer::Profile;
use crate::schema::{Kinds, map_parts, takes};

/// The values of a column, or of a struct's member, a list's items, or a map's keys or values.
pub(super) struct Builder {
    /// The rows so far, NULLs included. It lags behind the decoder's while the field is absent.
    pub rows: usize,
    /// The BSON types that may fit. A value of any other type is a misfit, unless it is null.
    takes: Kinds,
    pub values: Values,
    /// The rows that are NULL, in ascending order.
    pub gaps: Vec<Range<usize>>,
    pub field: FieldRef,
    /// The path in the document, for messages.
    pub label: String,
    /// Its index among the columns, or among the members of its struct.
    pub position: usize,
    /// Whether the type was inferred. Such a column takes fewer values than a declared one.
    inferred: bool,
}

/// The vectors of a [`Builder`]. A NULL row has a zero or an empty range in them.
///
/// The explicit tag is quicker to test than one that the compiler packs into a vector's capacity.
#[repr(u8)]
pub(super) enum Values {
    /// Integers, floats, booleans and times, all widened to 64 bits.
    Words {
        words: Vec<i64>,
        /// The BSON types whose values are stored as they are, with no check.
        verbatim: Kinds,
    },
    Text {
        offsets: Offsets,
        bytes: Vec<u8>,
        /// What stands between the items of an array. Without it an array is written as JSON.
        splitter: Option<Box<str>>,
    },
    Binary {
        offsets: Offsets,
        bytes: Vec<u8>,
    },
    Decimal {
        numbers: Vec<i128>,
        precision: u8,
        scale: i8,
    },
    Struct(FieldRouter),
    List {
        offsets: Offsets,
        items: Box<Builder>,
    },
    Map {
        offsets: Offsets,
        keys: Box<Builder>,
        values: Box<Builder>,
    },
}

/// Arrow's offsets: a zero, and then where each row ends.
///
/// The scan flushes long before one could pass `i32::MAX`, and `finish` checks that none did.
pub(super) struct Offsets(pub Vec<i32>);

impl Offsets {
    fn new() -> Self {
        Self(vec![0])
    }

    /// Adds a row that ends at `end`.
    #[inline(always)]
    fn push(&mut self, end: usize) {
        self.0.push(end as i32);
    }

    /// Where the last row ends.
    fn end(&self) -> usize {
        self.0.last().map_or(0, |end| *end as usize)
    }

    /// Cuts to `rows` rows, or adds empty ones up to that number.
    fn resize(&mut self, rows: usize) {
        self.0.resize(rows + 1, self.end() as i32);
    }
}

impl Values {
    /// Empty vectors for `data_type`. The other arguments are those of the builder.
    fn new(data_type: &DataType, label: &str, inferred: bool) -> Self {
        let child = |field, label| Box::new(Builder::new(field, label, inferred, 0));
        match data_type {
            text if text.is_string() => Self::Text {
                offsets: Offsets::new(),
                bytes: Vec::new(),
                splitter: None,
            },
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView => Self::Binary {
                offsets: Offsets::new(),
                bytes: Vec::new(),
            },
            &DataType::Decimal128(precision, scale) => Self::Decimal {
                numbers: Vec::new(),
                precision,
                scale,
            },
            DataType::List(item) => {
                let mut items = child(item, format!("{label}[]"));
                // An inner list takes no lone value, or `[4, 52]` would become `[[4], [52]]`.
                if matches!(item.data_type(), DataType::List(_)) {
                    items.takes = Kinds::ARRAY;
                }
                Self::List {
                    offsets: Offsets::new(),
                    items,
                }
            }
            DataType::Map(entries, _) if let Some((key, value)) = map_parts(entries) => Self::Map {
                offsets: Offsets::new(),
                keys: child(key, label.to_owned()),
                values: child(value, format!("{label}.*")),
            },
            DataType::Struct(members) => Self::new_struct(members, label, inferred),
            other => Self::Words {
                words: Vec::new(),
                verbatim: scalars::verbatim_kinds(other),
            },
        }
    }

    fn new_struct(members: &Fields, label: &str, inferred: bool) -> Self {
        let mut router = FieldRouter::default();
        for (position, member) in members.iter().enumerate() {
            let name = member.name();
            let builder = Builder::new(member, format!("{label}.{name}"), inferred, position);
            router.add(slice::from_ref(name), 0, builder);
        }
        Self::Struct(router)
    }
}

impl Builder {
    pub fn new(field: &FieldRef, label: String, inferred: bool, position: usize) -> Self {
        Self {
            rows: 0,
            takes: takes(field, inferred),
            values: Values::new(field.data_type(), &label, inferred),
            gaps: Vec::new(),
            field: field.clone(),
            label,
            position,
            inferred,
        }
    }

    /// Makes a text column write an array as its items with `text` between them.
    pub fn join_with(&mut self, text: &str) {
        if let Values::Text { splitter, .. } = &mut self.values {
            *splitter = Some(text.into());
        }
    }

    /// Makes a number a misfit wherever `seen` had only text that spells numbers.
    pub fn watch_for_numbers(&mut self, seen: &Profile) {
        match &mut self.values {
            Values::Text { .. } if seen.holds_only_numeric_text() => {
                self.takes = self.takes.without(Kinds::NUMBERS);
            }
            Values::Struct(members) => {
                for member in members.builders() {
                    if let Some(seen) = seen.member(member.field.name()) {
                        member.watch_for_numbers(seen);
                    }
                }
            }
            // Lone values have a say in the type of the items, and are not counted among them.
            Values::List { items, .. } if seen.holds_only(Kinds::ARRAY) => {
                if let Some(seen) = seen.items() {
                    items.watch_for_numbers(seen);
                }
            }
            _ => {}
        }
    }

    /// Puts `value` in `row`, and NULL in the rows that were passed over.
    ///
    /// If the row has a value already, that one stays. So of two fields with one name the first
    /// counts, as it does for the server.
    #[inline]
    pub fn append(&mut self, row: usize, value: Value<'_>, pass: &mut Pass) -> Result<(), Stop> {
        self.append_in_place(row, value, value.bytes, pass)
    }

    /// The same as [`Self::append`], for a value that still lies in its document.
    ///
    /// `onwards` starts with the value's bytes and runs past them, so that a short string can be
    /// copied as one word. Only the values that need no conversion are handled inline.
    #[inline(always)]
    pub fn append_in_place(
        &mut self,
        row: usize,
        value: Value<'_>,
        onwards: &[u8],
        pass: &mut Pass,
    ) -> Result<(), Stop> {
        // The tests are nested so that the usual case makes one comparison.
        if self.rows != row {
            if self.rows > row {
                return Ok(());
            }
            self.pad(row);
        }
        match &mut self.values {
            Values::Words { words, verbatim } if verbatim.has(value.kind) => {
                let word = if value.kind == Kind::Int32 {
                    value.i32().into()
                } else {
                    value.i64()
                };
                words.push(word);
            }
            Values::Text { offsets, bytes, .. }
                if value.kind == Kind::String && self.takes.has(Kind::String) =>
            {
                let text_onwards = onwards.get(LENGTH_BYTES..).unwrap_or_default();
                if !scalars::push_text(value.string(), text_onwards, bytes) {
                    return self.append_converted(value.kind, value.bytes, pass);
                }
                offsets.push(bytes.len());
            }
            _ => return self.append_converted(value.kind, value.bytes, pass),
        }
        self.rows += 1;
        Ok(())
    }

    /// Adds a row for a value that needs converting, is null, or does not fit.
    ///
    /// The value comes in two parts, which travel in registers. As one [`Value`] it would be copied
    /// through memory for every field, even for those that never get here.
    #[inline(never)]
    fn append_converted(&mut self, kind: Kind, bytes: &[u8], pass: &mut Pass) -> Result<(), Stop> {
        let value = Value { kind, bytes };
        let row = self.rows;
        if self.takes.has(kind) && self.convert(value, pass)? {
            self.rows += 1;
            return Ok(());
        }
        if !value.is_null() {
            self.truncate(row);
            let wanted = self.field.data_type();
            // The closure builds a value of its own, so that `value` can stay in registers.
            pass.misfit(|| does_not_fit(&self.label, Value { kind, bytes }, wanted))?;
        }
        self.pad(row + 1);
        Ok(())
    }

    /// Converts `value` and appends it to the vectors. Returns whether it fits.
    ///
    /// A value that does not fit may leave a part of itself behind, which the caller must cut.
    #[inline(always)]
    fn convert(&mut self, value: Value<'_>, pass: &mut Pass) -> Result<bool, Stop> {
        match &mut self.values {
            Values::Struct(members) if self.inferred && pass.structs_must_be_whole => {
                // The struct around this one must not forget what it has seen so far.
                let seen_outside = mem::take(&mut pass.saw_unmapped);
                members.read(self.rows, value.bytes, pass)?;
                let seen_inside = mem::replace(&mut pass.saw_unmapped, seen_outside);
                return Ok(!seen_inside);
            }
            Values::Struct(members) => members.read(self.rows, value.bytes, pass)?,
            Values::Words { words, .. } => {
                let data_type = self.field.data_type();
                match scalars::word(value, data_type, self.inferred, &pass.rules.zone)? {
                    Some(word) => words.push(word),
                    None => return Ok(false),
                }
            }
            Values::Decimal {
                numbers,
                precision,
                scale,
            } => match scalars::decimal(value, *precision, *scale, self.inferred) {
                Some(number) => numbers.push(number),
                None => return Ok(false),
            },
            Values::Text {
                offsets,
                bytes,
                splitter,
            } => {
                if !append_as_text(value, splitter.as_deref(), pass, bytes)? {
                    return Ok(false);
                }
                offsets.push(bytes.len());
            }
            Values::Binary { offsets, bytes } => {
                let Some(content) = scalars::binary(value, self.inferred)? else {
                    return Ok(false);
                };
                bytes.extend_from_slice(content);
                offsets.push(bytes.len());
            }
            Values::List { offsets, items } => {
                items.append_items(value, pass)?;
                offsets.push(items.rows);
            }
            Values::Map {
                offsets,
                keys,
                values,
            } => {
                if !append_entries(value, keys, values, pass)? {
                    return Ok(false);
                }
                offsets.push(keys.rows);
            }
        }
        Ok(true)
    }

    /// Adds a row for each item of an array. Any other value is read as an array of one.
    #[inline(always)]
    fn append_items(&mut self, list: Value<'_>, pass: &mut Pass) -> Result<(), Stop> {
        if list.kind != Kind::Array {
            return self.append_converted(list.kind, list.bytes, pass);
        }
        let mut items = list.elements()?;
        while let Some(item) = items.next_element()? {
            self.append_in_place(self.rows, item.value, item.onwards, pass)?;
        }
        Ok(())
    }

    /// Adds a row for a key of a map. Returns whether it fits, which it does if it is UTF-8.
    fn append_key(&mut self, key: &[u8]) -> bool {
        let Values::Text { offsets, bytes, .. } = &mut self.values else {
            return false;
        };
        if !is_utf8(key) {
            return false;
        }
        bytes.extend_from_slice(key);
        offsets.push(bytes.len());
        self.rows += 1;
        true
    }

    /// Adds NULLs until there are `rows` rows. A struct's members catch up by themselves.
    #[inline(never)]
    pub fn pad(&mut self, rows: usize) {
        let gap = self.rows..rows;
        // A single NULL is the usual case, and a push is quicker than a resize.
        let is_single = gap.len() == 1;
        self.gaps.push(gap);
        match &mut self.values {
            Values::Words { words, .. } if is_single => words.push(0),
            Values::Text { offsets, bytes, .. } if is_single => offsets.push(bytes.len()),
            Values::Words { words, .. } => words.resize(rows, 0),
            Values::Decimal { numbers, .. } => numbers.resize(rows, 0),
            Values::Text { offsets, .. }
            | Values::Binary { offsets, .. }
            | Values::List { offsets, .. }
            | Values::Map { offsets, .. } => offsets.resize(rows),
            Values::Struct(_) => {}
        }
        self.rows = rows;
    }

    /// Forgets everything after the first `rows` rows, half-written values included.
    pub fn truncate(&mut self, rows: usize) {
        self.rows = self.rows.min(rows);
        while self.gaps.last().is_some_and(|gap| gap.start >= rows) {
            self.gaps.pop();
        }
        if let Some(gap) = self.gaps.last_mut() {
            gap.end = gap.end.min(rows);
        }
        match &mut self.values {
            Values::Words { words, .. } => words.truncate(rows),
            Values::Decimal { numbers, .. } => numbers.truncate(rows),
            Values::Text { offsets, bytes, .. } | Values::Binary { offsets, bytes } => {
                offsets.resize(self.rows);
                bytes.truncate(offsets.end());
            }
            Values::Struct(members) => {
                for member in members.builders() {
                    member.truncate(rows);
                }
            }
            Values::List { offsets, items } => {
                offsets.resize(self.rows);
                items.truncate(offsets.end());
            }
            Values::Map {
                offsets,
                keys,
                values,
            } => {
                offsets.resize(self.rows);
                keys.truncate(offsets.end());
                values.truncate(offsets.end());
            }
        }
    }
}

/// Appends the text of any value. Returns whether it fits, which it does if it is UTF-8.
#[inline(always)]
fn append_as_text(
    value: Value<'_>,
    splitter: Option<&str>,
    pass: &Pass,
    out: &mut Vec<u8>,
) -> Result<bool, Stop> {
    let style = pass.rules.json;
    let written = match splitter {
        Some(splitter) if value.kind == Kind::Array => {
            scalars::write_joined(value, splitter, style, out)
        }
        _ => write_text(value, style, out),
    };
    match written {
        Ok(()) => Ok(true),
        Err(Unwritable::NotUtf8) => Ok(false),
        Err(Unwritable::Malformed(malformed)) => Err(malformed.into()),
    }
}

/// Appends the fields of `document` as the entries of a map. Returns whether all the keys fit.
#[inline(always)]
fn append_entries(
    document: Value<'_>,
    keys: &mut Builder,
    values: &mut Builder,
    pass: &mut Pass,
) -> Result<bool, Stop> {
    let mut fields = document.elements()?;
    while let Some((key, value)) = fields.next()? {
        if !keys.append_key(key.bytes) {
            return Ok(false);
        }
        values.append(values.rows, value, pass)?;
    }
    Ok(true)
}
