//! Hands a builder's vectors over to Arrow.

use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, BinaryArray, BooleanArray, Decimal128Array, ListArray, MapArray,
    StringArray, StructArray, make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::DataType;

use super::builder::{Builder, Offsets, Values};
use crate::error::{Result, refuse};

/// Finishes the builders of a batch's columns or a struct's members, in the order of the schema.
pub(super) fn finish_in_order(
    mut builders: Vec<&mut Builder>,
    rows: usize,
) -> Result<Vec<ArrayRef>> {
    builders.sort_unstable_by_key(|builder| builder.position);
    builders
        .into_iter()
        .map(|builder| builder.finish(rows))
        .collect()
}

impl Builder {
    /// Takes the values so far as an array of `rows` rows, and leaves the builder empty.
    pub fn finish(&mut self, rows: usize) -> Result<ArrayRef> {
        if self.rows < rows {
            self.pad(rows);
        }
        self.rows = 0;
        let nulls = self.take_nulls(rows);
        let data_type = self.field.data_type();
        let array = self.values.take_array(data_type, rows, nulls)?;
        if array.data_type() == data_type {
            return Ok(array);
        }
        // Text and bytes are collected in one layout, and the column may have another.
        Ok(cast(&array, data_type)?)
    }

    /// Turns the gaps into Arrow's validity bits. `None` if no row is NULL.
    fn take_nulls(&mut self, rows: usize) -> Option<NullBuffer> {
        if self.gaps.is_empty() {
            return None;
        }
        let mut valid = vec![u8::MAX; rows.div_ceil(8)];
        for gap in self.gaps.drain(..) {
            for row in gap {
                valid[row / 8] &= !(1 << (row % 8));
            }
        }
        Some(NullBuffer::new(BooleanBuffer::new(valid.into(), 0, rows)))
    }
}

impl Values {
    /// Moves the vectors into an array. It has `data_type`, or is the plain `Utf8` or `Binary`.
    fn take_array(
        &mut self,
        data_type: &DataType,
        rows: usize,
        nulls: Option<NullBuffer>,
    ) -> Result<ArrayRef> {
        Ok(match (self, data_type) {
            (Self::Words { words, .. }, _) => array_of_words(take(words), data_type, rows, nulls)?,
            (Self::Decimal { numbers, .. }, _) => {
                let array = Decimal128Array::try_new(take(numbers).into(), nulls)?;
                Arc::new(array.with_data_type(data_type.clone()))
            }
            (Self::Text { offsets, bytes, .. }, _) => {
                let offsets = offsets.take_buffer(bytes.len())?;
                Arc::new(StringArray::try_new(offsets, take(bytes).into(), nulls)?)
            }
            (Self::Binary { offsets, bytes }, _) => {
                let offsets = offsets.take_buffer(bytes.len())?;
                Arc::new(BinaryArray::try_new(offsets, take(bytes).into(), nulls)?)
            }
            (Self::Struct(router), DataType::Struct(members)) => {
                let arrays = finish_in_order(router.builders(), rows)?;
                Arc::new(StructArray::try_new(members.clone(), arrays, nulls)?)
            }
            (Self::List { offsets, items }, DataType::List(item)) => {
                let offsets = offsets.take_buffer(items.rows)?;
                let items = items.finish(items.rows)?;
                Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls)?)
            }
            (
                Self::Map {
                    offsets,
                    keys,
                    values,
                },
                DataType::Map(entries, sorted),
            ) if let DataType::Struct(key_and_value) = entries.data_type() => {
                let count = keys.rows;
                let arrays = vec![keys.finish(count)?, values.finish(count)?];
                let pairs = StructArray::try_new(key_and_value.clone(), arrays, None)?;
                let offsets = offsets.take_buffer(count)?;
                let map = MapArray::try_new(entries.clone(), offsets, pairs, nulls, *sorted)?;
                Arc::new(map)
            }
            _ => refuse!("BSON cannot be read into the type {data_type}"),
        })
    }
}

impl Offsets {
    /// Takes the offsets so far. `total` is the true end of the last row, to check for overflow.
    fn take_buffer(&mut self, total: usize) -> Result<OffsetBuffer<i32>> {
        if i32::try_from(total).is_err() {
            refuse!(
                "one batch of a column passes 2 GiB",
                advice = "lower datafusion.execution.batch_size"
            );
        }
        let taken = take(&mut self.0);
        self.0.push(0);
        Ok(OffsetBuffer::new(taken.into()))
    }
}

/// Takes the content of `values`, with little spare capacity.
///
/// It leaves room for a batch a little larger than this one, so that the next seldom has to grow.
fn take<T>(values: &mut Vec<T>) -> Vec<T> {
    let next = Vec::with_capacity(values.len() + values.len() / 16);
    let mut taken = std::mem::replace(values, next);
    if taken.capacity() > taken.len() + taken.len() / 4 {
        taken.shrink_to_fit();
    }
    taken
}

/// Makes an array of a boolean or primitive type from its values as 64-bit words.
fn array_of_words(
    words: Vec<i64>,
    data_type: &DataType,
    rows: usize,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    if *data_type == DataType::Boolean {
        let bits = BooleanBuffer::collect_bool(rows, |row| words[row] != 0);
        return Ok(Arc::new(BooleanArray::new(bits, nulls)));
    }
    let data = ArrayData::builder(data_type.clone())
        .len(rows)
        .add_buffer(narrow(words, data_type))
        .nulls(nulls)
        .build()?;
    Ok(make_array(data))
}

/// Cuts each word to the width of `data_type`. The values were checked when they were appended.
fn narrow(mut words: Vec<i64>, data_type: &DataType) -> Buffer {
    match (data_type, data_type.primitive_width()) {
        (DataType::Float32, _) => words.iter().map(|word| to_double(*word) as f32).collect(),
        (DataType::Float64, _) => {
            for word in &mut words {
                *word = to_double(*word).to_bits() as i64;
            }
            words.into()
        }
        (_, Some(1)) => words.iter().map(|word| *word as i8).collect(),
        (_, Some(2)) => words.iter().map(|word| *word as i16).collect(),
        (_, Some(4)) => words.iter().map(|word| *word as i32).collect(),
        _ => words.into(),
    }
}

/// The double that has these bits, with every NaN made the positive one.
///
/// DataFusion sorts that NaN above all numbers. One with its sign bit set would sort below them.
#[inline]
fn to_double(word: i64) -> f64 {
    let double = f64::from_bits(word as u64);
    if double.is_nan() { f64::NAN } else { double }
}
