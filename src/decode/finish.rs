//! Hands a builder's vectors over to Arrow.

use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, BinaryArray, BooleanArray, Decimal128Array, ListArray, MapArray,
    StringArray, StructArray, make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::DataType;

use super::builder::{Builder, Ends, Values};
use crate::error::{Result, refuse};

impl Builder {
    /// Takes the values so far as an array of `rows`.
    pub fn finish(&mut self, rows: usize) -> Result<ArrayRef> {
        if self.rows < rows {
            self.pad(rows);
        }
        self.rows = 0;
        let nulls = self.take_nulls(rows);
        let data_type = self.field.data_type();
        let array: ArrayRef = match (&mut self.values, data_type) {
            (Values::Words { words, .. }, DataType::Boolean) => {
                let words = take(words);
                Arc::new(BooleanArray::new(
                    BooleanBuffer::collect_bool(rows, |row| words[row] != 0),
                    nulls,
                ))
            }
            (Values::Words { words, .. }, _) => make_array(
                ArrayData::builder(data_type.clone())
                    .len(rows)
                    .add_buffer(narrow(take(words), data_type))
                    .nulls(nulls)
                    .build()?,
            ),
            (Values::Decimal { numbers, .. }, _) => Arc::new(
                Decimal128Array::try_new(take(numbers).into(), nulls)?
                    .with_data_type(data_type.clone()),
            ),
            (Values::Text { ends, bytes, .. }, _) => Arc::new(StringArray::try_new(
                offsets(ends, bytes.len())?,
                take(bytes).into(),
                nulls,
            )?),
            (Values::Binary { ends, bytes }, _) => Arc::new(BinaryArray::try_new(
                offsets(ends, bytes.len())?,
                take(bytes).into(),
                nulls,
            )?),
            (Values::Struct(fields), DataType::Struct(members)) => {
                let mut builders = fields.leaves();
                builders.sort_unstable_by_key(|member| member.position);
                let arrays = builders
                    .into_iter()
                    .map(|member| member.finish(rows))
                    .collect::<Result<_>>()?;
                Arc::new(StructArray::try_new(members.clone(), arrays, nulls)?)
            }
            (Values::List { ends, items }, DataType::List(item)) => Arc::new(ListArray::try_new(
                item.clone(),
                offsets(ends, items.rows)?,
                items.finish(items.rows)?,
                nulls,
            )?),
            (Values::Map { ends, keys, values }, DataType::Map(entries, sorted))
                if let DataType::Struct(pair) = entries.data_type() =>
            {
                let count = keys.rows;
                let pairs = StructArray::try_new(
                    pair.clone(),
                    vec![keys.finish(count)?, values.finish(count)?],
                    None,
                )?;
                Arc::new(MapArray::try_new(
                    entries.clone(),
                    offsets(ends, count)?,
                    pairs,
                    nulls,
                    *sorted,
                )?)
            }
            _ => refuse!("BSON cannot be read into the type {data_type}"),
        };
        Ok(if array.data_type() == data_type {
            array
        } else {
            cast(&array, data_type)?
        })
    }

    fn take_nulls(&mut self, rows: usize) -> Option<NullBuffer> {
        if self.gaps.is_empty() {
            return None;
        }
        let mut valid = vec![u8::MAX; rows.div_ceil(8)];
        for gap in self.gaps.drain(..) {
            gap.for_each(|row| valid[row / 8] &= !(1 << (row % 8)));
        }
        Some(NullBuffer::new(BooleanBuffer::new(valid.into(), 0, rows)))
    }
}

/// Leaves room for a batch a little larger than this one, so that the next one seldom has to grow.
fn take<T>(values: &mut Vec<T>) -> Vec<T> {
    let mut taken = std::mem::replace(values, Vec::with_capacity(values.len() + values.len() / 16));
    if taken.capacity() > taken.len() + taken.len() / 4 {
        taken.shrink_to_fit();
    }
    taken
}

fn offsets(ends: &mut Ends, total: usize) -> Result<OffsetBuffer<i32>> {
    if i32::try_from(total).is_err() {
        refuse!("one batch of a column passes 2 GiB; lower datafusion.execution.batch_size");
    }
    let taken = take(&mut ends.0);
    ends.0.push(0);
    Ok(OffsetBuffer::new(taken.into()))
}

/// Every NaN becomes the positive one, which DataFusion sorts above all numbers. One with its sign bit set would sort below.
fn narrow(mut words: Vec<i64>, data_type: &DataType) -> Buffer {
    let float = |word: i64| {
        Some(f64::from_bits(word as u64))
            .filter(|double| !double.is_nan())
            .unwrap_or(f64::NAN)
    };
    match (data_type, data_type.primitive_width()) {
        (DataType::Float32, _) => words.iter().map(|word| float(*word) as f32).collect(),
        (DataType::Float64, _) => {
            words
                .iter_mut()
                .for_each(|word| *word = float(*word).to_bits() as i64);
            words.into()
        }
        (_, Some(1)) => words.iter().map(|word| *word as i8).collect(),
        (_, Some(2)) => words.iter().map(|word| *word as i16).collect(),
        (_, Some(4)) => words.iter().map(|word| *word as i32).collect(),
        _ => words.into(),
    }
}
