//! Documents to a schema that loses nothing, with no I/O.
//!
//! A [`Profile`] counts what was seen at each path. The types are chosen from it afterwards.

mod types;

use crate::raw::decimal::Decimal;
use crate::raw::keys::KeyMap;
use crate::raw::{Batch, Key, Kind, Malformed, Value};
use crate::schema::{Kinds, Path};

/// Below this depth values are kept as JSON text. Parquet readers and the SQL parser give up on much deeper types.
const MAX_DEPTH: usize = 16;
/// A nested document with more distinct keys than this is a map, whatever they look like.
const MAX_MEMBERS: usize = 1000;
/// Top-level keys past this many are not counted, and so end in `_rest`.
const MAX_TOP_LEVEL_KEYS: usize = 50_000;

/// What was seen at one path.
#[derive(Clone, Debug, Default)]
pub(crate) struct Profile {
    /// How often the field was there, null or not.
    pub present: u64,
    pub bytes: u64,
    pub kinds: Kinds,
    documents: u64,
    numbers: Numbers,
    /// A bit for each of plain binary, UUID, and any other subtype.
    binaries: u8,
    too_deep: bool,
    fields: KeyMap<Profile>,
    /// All fields as one, once there were too many.
    values: Option<Box<Profile>>,
    items: Option<Box<Profile>>,
}

const PLAIN_BINARY: u8 = 1;
const UUID: u8 = 2;
const OTHER_BINARY: u8 = 4;

#[derive(Clone, Copy, Debug, Default)]
struct Numbers {
    largest_integer: u64,
    /// Infinite if a NaN or an infinity was seen.
    largest_double: f64,
    whole_digits: u32,
    scale: u32,
}

impl Numbers {
    #[inline]
    fn see_double(&mut self, double: f64) {
        let size = if double.is_nan() {
            f64::INFINITY
        } else {
            double.abs()
        };
        self.largest_double = self.largest_double.max(size);
        // Printing a double is slow. It cannot raise the scale if it has no 18th digit there, or reads back from it.
        let power = crate::raw::decimal::POWERS_OF_TEN[self.scale.min(38) as usize] as f64;
        let scaled = size * power;
        let settled = self.scale > 38
            || scaled >= 1e17
            || scaled < 1e15 && self.scale <= 22 && (scaled + 0.5) as u64 as f64 / power == size;
        if !settled
            && size.fract() != 0.0
            && let Some(decimal) = Decimal::from_f64(size)
        {
            self.scale = self.scale.max(decimal.scale());
        }
    }

    fn see_decimal(&mut self, decimal: Result<Decimal, f64>) {
        let (whole_digits, scale) = decimal.map_or((u32::from(u16::MAX), 0), |decimal| {
            (decimal.whole_digits(), decimal.scale())
        });
        self.merge(Self {
            whole_digits,
            scale,
            ..Self::default()
        });
    }

    fn merge(&mut self, other: Self) {
        self.largest_integer = self.largest_integer.max(other.largest_integer);
        self.largest_double = self.largest_double.max(other.largest_double);
        self.whole_digits = self.whole_digits.max(other.whole_digits);
        self.scale = self.scale.max(other.scale);
    }
}

impl Profile {
    /// Counts top-level documents.
    pub fn add(&mut self, batch: &Batch) -> crate::error::Result<()> {
        let mut documents = batch.documents()?;
        while let Some(document) = documents.next()? {
            self.see(document, 0)
                .map_err(|malformed| batch.locate(document, malformed.into()))?;
        }
        Ok(())
    }

    #[inline(always)]
    fn see(&mut self, value: Value<'_>, depth: usize) -> Result<(), Malformed> {
        self.present += 1;
        self.bytes += value.bytes.len() as u64;
        self.kinds.add(value.kind);
        match value.kind {
            Kind::Int32 | Kind::Int64 => {
                self.numbers.largest_integer = self
                    .numbers
                    .largest_integer
                    .max(value.as_i64().unwrap_or(0).unsigned_abs())
            }
            Kind::Double => self.numbers.see_double(value.f64()),
            Kind::Decimal128 => self.numbers.see_decimal(value.decimal()),
            Kind::Binary => {
                self.binaries |= match value.binary()? {
                    (0, _) => PLAIN_BINARY,
                    (4, content) if content.len() == 16 => UUID,
                    _ => OTHER_BINARY,
                }
            }
            Kind::EmbeddedDocument | Kind::Array => return self.see_members(value, depth),
            _ => {}
        }
        Ok(())
    }

    fn see_members(&mut self, value: Value<'_>, depth: usize) -> Result<(), Malformed> {
        if depth >= MAX_DEPTH {
            self.too_deep = true;
            return Ok(());
        }
        let mut elements = value.elements()?;
        if value.kind == Kind::Array {
            let items = self.items.get_or_insert_default();
            while let Some((_, item)) = elements.next()? {
                items.see(item, depth + 1)?;
            }
            return Ok(());
        }
        self.documents += 1;
        while let Some((key, member)) = elements.next()? {
            match (&mut self.values, self.fields.len()) {
                (Some(values), _) => values.see(member, depth + 1)?,
                (None, MAX_TOP_LEVEL_KEYS..) if self.fields.get(key).is_none() => {}
                (None, MAX_MEMBERS..) if depth > 0 && self.fields.get(key).is_none() => {
                    self.fold_fields().see(member, depth + 1)?
                }
                (None, _) => self.fields.entry(key).see(member, depth + 1)?,
            }
        }
        Ok(())
    }

    /// Counts all fields as one from now on.
    fn fold_fields(&mut self) -> &mut Self {
        let values = self.values.get_or_insert_default();
        std::mem::take(&mut self.fields)
            .iter()
            .for_each(|(_, field)| values.merge(field));
        values
    }

    fn merge(&mut self, other: &Self) {
        self.present += other.present;
        self.bytes += other.bytes;
        self.documents += other.documents;
        self.kinds = self.kinds.union(other.kinds);
        self.numbers.merge(other.numbers);
        self.binaries |= other.binaries;
        self.too_deep |= other.too_deep;
        other
            .fields
            .iter()
            .for_each(|(name, field)| self.fields.entry(Key::new(name)).merge(field));
        for (ours, theirs) in [
            (&mut self.values, &other.values),
            (&mut self.items, &other.items),
        ] {
            if let Some(theirs) = theirs {
                ours.get_or_insert_default().merge(theirs);
            }
        }
        if self.values.is_some() || self.fields.len() > MAX_MEMBERS {
            self.fold_fields();
        }
    }

    pub fn at(&self, path: &[String]) -> Option<&Self> {
        path.iter()
            .try_fold(self, |profile, name| profile.member(name))
    }

    /// The field `name` of the documents here.
    pub fn member(&self, name: &str) -> Option<&Self> {
        self.values
            .as_deref()
            .or_else(|| self.fields.get(Key::new(name.as_bytes())))
    }

    pub fn distinct_fields(&self) -> usize {
        self.fields.len()
    }

    pub fn items(&self) -> Option<&Self> {
        self.items.as_deref()
    }

    /// `path` if it was seen, and else one that was seen and differs from it only in letter case.
    pub fn spelling_of(&self, path: &Path) -> Option<Path> {
        let (mut profile, mut found) = (self, path.clone());
        for name in &mut found.0 {
            while let Some(items) = profile.items().filter(|_| profile.documents == 0) {
                profile = items;
            }
            if profile.member(name).is_none() {
                let lower = name.to_lowercase();
                *name = profile
                    .named_fields()
                    .map(|(name, _)| name)
                    .find(|name| name.to_lowercase() == lower)?
                    .to_owned();
            }
            profile = profile.member(name)?;
        }
        Some(found)
    }

    /// The fields whose names can be a column's.
    fn named_fields(&self) -> impl Iterator<Item = (&str, &Self)> {
        self.fields.iter().filter_map(|(name, field)| {
            Some((
                crate::raw::utf8(name).filter(|name| !name.is_empty())?,
                field,
            ))
        })
    }
}
