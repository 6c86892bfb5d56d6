//! Collects one column's values in plain vectors.

use std::ops::Range;

use arrow::datatypes::{DataType, FieldRef};

use super::fields::Fields;
use super::misfit::{Pass, Stop, does_not_fit};
use super::scalars;
use crate::raw::json::{Unwritable, write_text};
use crate::raw::{Kind, Value, is_utf8};
use crate::schema::{Kinds, map_parts, takes};

pub(super) struct Builder {
    /// The rows so far, NULLs included.
    pub rows: usize,
    takes: Kinds,
    pub values: Values,
    /// The rows that are NULL.
    pub gaps: Vec<Range<usize>>,
    pub field: FieldRef,
    /// The path, for messages.
    pub label: String,
    /// The place among its siblings.
    pub position: usize,
    inferred: bool,
}

#[repr(u8)]
pub(super) enum Values {
    /// Integers, floats, booleans and times, all widened to 64 bits. Values of the `verbatim` kinds need no check.
    Words {
        words: Vec<i64>,
        verbatim: Kinds,
    },
    Text {
        ends: Ends,
        bytes: Vec<u8>,
        splitter: Option<Box<str>>,
    },
    Binary {
        ends: Ends,
        bytes: Vec<u8>,
    },
    Decimal {
        numbers: Vec<i128>,
        precision: u8,
        scale: i8,
    },
    Struct(Fields),
    List {
        ends: Ends,
        items: Box<Builder>,
    },
    Map {
        ends: Ends,
        keys: Box<Builder>,
        values: Box<Builder>,
    },
}

/// Arrow offsets. The scan flushes long before one could pass `i32::MAX`, and `finish` checks that.
pub(super) struct Ends(pub Vec<i32>);

impl Ends {
    fn new() -> Self {
        Self(vec![0])
    }

    #[inline(always)]
    fn push(&mut self, end: usize) {
        self.0.push(end as i32);
    }

    fn last(&self) -> usize {
        self.0.last().map_or(0, |end| *end as usize)
    }

    /// Pads with empty rows or cuts, and returns where the last row ends.
    fn resize(&mut self, rows: usize) -> usize {
        self.0.resize(rows + 1, self.last() as i32);
        self.last()
    }
}

impl Builder {
    pub fn new(field: &FieldRef, label: String, inferred: bool, position: usize) -> Self {
        let child = |field, label| Box::new(Self::new(field, label, inferred, 0));
        let values = match field.data_type() {
            text if text.is_string() => Values::Text {
                ends: Ends::new(),
                bytes: Vec::new(),
                splitter: None,
            },
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView => Values::Binary {
                ends: Ends::new(),
                bytes: Vec::new(),
            },
            &DataType::Decimal128(precision, scale) => Values::Decimal {
                numbers: Vec::new(),
                precision,
                scale,
            },
            DataType::List(item) => Values::List {
                ends: Ends::new(),
                items: child(item, format!("{label}[]")),
            },
            DataType::Map(entries, _) if let Some((key, value)) = map_parts(entries) => {
                Values::Map {
                    ends: Ends::new(),
                    keys: child(key, label.clone()),
                    values: child(value, format!("{label}.*")),
                }
            }
            DataType::Struct(members) => {
                let mut fields = Fields::default();
                for (position, member) in members.iter().enumerate() {
                    fields.add(
                        std::slice::from_ref(member.name()),
                        Self::new(
                            member,
                            format!("{label}.{}", member.name()),
                            inferred,
                            position,
                        ),
                    );
                }
                Values::Struct(fields)
            }
            other => Values::Words {
                words: Vec::new(),
                verbatim: scalars::verbatim(other),
            },
        };
        Self {
            rows: 0,
            takes: takes(field, inferred),
            values,
            gaps: Vec::new(),
            field: field.clone(),
            label,
            position,
            inferred,
        }
    }

    pub fn join_with(&mut self, text: &str) {
        if let Values::Text { splitter, .. } = &mut self.values {
            *splitter = Some(text.into());
        }
    }

    /// Puts `value` in `row`. Of two fields with one name the first counts, as it does for the server.
    #[inline]
    pub fn append(&mut self, row: usize, value: Value<'_>, pass: &mut Pass) -> Result<(), Stop> {
        self.append_in_place(row, value, value.bytes, pass)
    }

    /// `onwards` starts with the value's bytes.
    #[inline(always)]
    pub fn append_in_place(
        &mut self,
        row: usize,
        value: Value<'_>,
        onwards: &[u8],
        pass: &mut Pass,
    ) -> Result<(), Stop> {
        if self.rows != row {
            if self.rows > row {
                return Ok(());
            }
            self.pad(row);
        }
        match &mut self.values {
            Values::Words { words, verbatim } if verbatim.has(value.kind) => {
                words.push(if value.kind == Kind::Int32 {
                    value.i32().into()
                } else {
                    value.i64()
                });
            }
            Values::Text { ends, bytes, .. }
                if value.kind == Kind::String && self.takes.has(Kind::String) =>
            {
                if !scalars::push_text(value.string(), onwards.get(4..).unwrap_or_default(), bytes)
                {
                    return self.append_converted(value.kind, value.bytes, pass);
                }
                ends.push(bytes.len());
            }
            _ => return self.append_converted(value.kind, value.bytes, pass),
        }
        self.rows += 1;
        Ok(())
    }

    /// Takes the value in two parts, which travel in registers. Whole, it would be copied through memory for every field.
    #[inline(never)]
    fn append_converted(&mut self, kind: Kind, bytes: &[u8], pass: &mut Pass) -> Result<(), Stop> {
        let value = Value { kind, bytes };
        let row = self.rows;
        if self.takes.has(value.kind) && self.convert(value, pass)? {
            self.rows += 1;
            return Ok(());
        }
        if !value.is_null() {
            self.truncate(row);
            pass.misfit(|| {
                does_not_fit(&self.label, Value { kind, bytes }, self.field.data_type())
            })?;
        }
        self.pad(row + 1);
        Ok(())
    }

    /// False if the value does not fit. What it has left behind is then for the caller to cut.
    #[inline(always)]
    fn convert(&mut self, value: Value<'_>, pass: &mut Pass) -> Result<bool, Stop> {
        match &mut self.values {
            Values::Struct(fields) if self.inferred && pass.structs_must_be_whole => {
                pass.unmapped = false;
                fields.read(self.rows, value.bytes, pass)?;
                return Ok(!pass.unmapped);
            }
            Values::Struct(fields) => fields.read(self.rows, value.bytes, pass)?,
            Values::Words { words, .. } => {
                match scalars::word(
                    value,
                    self.field.data_type(),
                    self.inferred,
                    &pass.rules.zone,
                )? {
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
                ends,
                bytes,
                splitter,
            } => {
                let written = match splitter {
                    Some(splitter) if value.kind == Kind::Array => {
                        scalars::write_joined(value, splitter, pass.rules.json, bytes)
                    }
                    _ => write_text(value, pass.rules.json, bytes),
                };
                match written {
                    Ok(()) => ends.push(bytes.len()),
                    Err(Unwritable::NotUtf8) => return Ok(false),
                    Err(Unwritable::Malformed(malformed)) => return Err(malformed.into()),
                }
            }
            Values::Binary { ends, bytes } => {
                let (subtype, content) = if value.kind == Kind::Binary {
                    value.binary()?
                } else {
                    (0, value.bytes)
                };
                if self.inferred && subtype != 0 {
                    return Ok(false);
                }
                bytes.extend_from_slice(content);
                ends.push(bytes.len());
            }
            Values::List { ends, items } => {
                if value.kind == Kind::Array {
                    let mut elements = value.elements()?;
                    while let Some((_, item, onwards)) = elements.next_in_place()? {
                        items.append_in_place(items.rows, item, onwards, pass)?;
                    }
                } else {
                    items.append_converted(value.kind, value.bytes, pass)?;
                }
                ends.push(items.rows);
            }
            Values::Map { ends, keys, values } => {
                let mut elements = value.elements()?;
                while let Some((key, item)) = elements.next()? {
                    if !keys.append_key(key.bytes) {
                        return Ok(false);
                    }
                    values.append(values.rows, item, pass)?;
                }
                ends.push(keys.rows);
            }
        }
        Ok(true)
    }

    fn append_key(&mut self, key: &[u8]) -> bool {
        let (Values::Text { ends, bytes, .. }, true) = (&mut self.values, is_utf8(key)) else {
            return false;
        };
        bytes.extend_from_slice(key);
        ends.push(bytes.len());
        self.rows += 1;
        true
    }

    /// Fills up to `rows` with NULL. A struct's members catch up by themselves.
    #[inline(never)]
    pub fn pad(&mut self, rows: usize) {
        let gap = self.rows..rows;
        self.gaps.push(gap.clone());
        match &mut self.values {
            Values::Words { words, .. } if gap.len() == 1 => words.push(0),
            Values::Text { ends, bytes, .. } if gap.len() == 1 => ends.push(bytes.len()),
            Values::Words { words, .. } => words.resize(rows, 0),
            Values::Decimal { numbers, .. } => numbers.resize(rows, 0),
            Values::Text { ends, .. }
            | Values::Binary { ends, .. }
            | Values::List { ends, .. }
            | Values::Map { ends, .. } => _ = ends.resize(rows),
            Values::Struct(_) => {}
        }
        self.rows = rows;
    }

    /// Forgets everything from row `rows` on, half-written values included.
    pub fn truncate(&mut self, rows: usize) {
        self.rows = self.rows.min(rows);
        while self.gaps.pop_if(|gap| gap.start >= rows).is_some() {}
        if let Some(gap) = self.gaps.last_mut() {
            gap.end = gap.end.min(rows);
        }
        match &mut self.values {
            Values::Words { words, .. } => words.truncate(rows),
            Values::Decimal { numbers, .. } => numbers.truncate(rows),
            Values::Text { ends, bytes, .. } | Values::Binary { ends, bytes } => {
                bytes.truncate(ends.resize(self.rows))
            }
            Values::Struct(fields) => fields
                .leaves()
                .into_iter()
                .for_each(|member| member.truncate(rows)),
            Values::List { ends, items } => items.truncate(ends.resize(self.rows)),
            Values::Map { ends, keys, values } => [keys, values]
                .into_iter()
                .for_each(|part| part.truncate(ends.resize(self.rows))),
        }
    }
}
