use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use bson::{Bson, bson, doc};
use fastrand::Rng;

use super::*;
use crate::raw::Batch;
use crate::schema::infer::Profile;
use crate::schema::map_type;

fn random_value(random: &mut Rng, depth: u8) -> Bson {
    match random.u8(..if depth == 0 { 8 } else { 12 }) {
        0 => Bson::Null,
        1 => random.i32(..).into(),
        2 => random.i64(..).into(),
        3 => (f64::from(random.i32(-999..999)) / 8.0).into(),
        4 => bson::Decimal128::from_bytes(
            (0x3038_u128 << 112 | u128::from(random.u32(..))).to_le_bytes(),
        )
        .into(),
        5 => "é7".repeat(random.usize(..3)).into(),
        6 => random.bool().into(),
        7 => bson::DateTime::from_millis(random.i64(..)).into(),
        8 | 9 => (0..random.u8(..3))
            .map(|_| random_value(random, depth - 1))
            .collect(),
        _ => random_document(random, depth - 1).into(),
    }
}

fn random_document(random: &mut Rng, depth: u8) -> bson::Document {
    (0..random.u8(..4))
        .map(|_| {
            (
                ["a", "b", "a long name of a field", "7"][random.usize(..4)].to_owned(),
                random_value(random, depth),
            )
        })
        .collect()
}

fn nested_columns() -> Vec<Column> {
    let member = Field::new_struct(
        "item",
        vec![
            Field::new("a", DataType::Int32, true),
            Field::new("b", DataType::Utf8, true),
        ],
        true,
    );
    let types = [
        ("a", DataType::List(Arc::new(member))),
        (
            "b",
            map_type(
                DataType::Utf8,
                Field::new("", DataType::Decimal128(12, 4), true),
            ),
        ),
        ("_rest", DataType::Utf8),
    ];
    types
        .map(|(name, data_type)| Column::named(Arc::new(Field::new(name, data_type, true)), false))
        .to_vec()
}

fn decode(columns: &[Column], on_error: OnError, documents: &[Vec<u8>]) -> Result<RecordBatch> {
    let mut decoder = Decoder::new(
        columns,
        &Rules {
            on_error,
            ..Rules::default()
        },
        true,
    );
    documents
        .iter()
        .try_for_each(|document| decoder.decode(Value::document(document)))?;
    decoder.flush()
}

#[test]
fn an_inferred_schema_takes_every_document_that_it_was_inferred_from() {
    let mut random = Rng::with_seed(3);
    for _ in 0..3000 {
        let documents: Vec<_> = (0..random.u8(1..5))
            .map(|_| random_document(&mut random, 3).to_vec().unwrap())
            .collect();
        let mut profile = Profile::default();
        profile
            .add(&Batch::Sequence(documents.concat().into()))
            .unwrap();
        let batch = decode(
            &profile.columns(&Default::default(), &[]),
            OnError::Fail,
            &documents,
        )
        .unwrap();
        assert_eq!(
            batch.columns().last().unwrap().null_count(),
            documents.len(),
            "nothing is left for _rest"
        );
    }
}

#[test]
fn a_skipped_document_leaves_no_trace() {
    let (mut random, columns) = (Rng::with_seed(4), nested_columns());
    let documents: Vec<_> = (0..3000)
        .map(|_| random_document(&mut random, 3).to_vec().unwrap())
        .collect();
    let fitting: Vec<_> = documents
        .iter()
        .filter(|document| decode(&columns, OnError::Fail, std::slice::from_ref(document)).is_ok())
        .cloned()
        .collect();
    assert!((500..2500).contains(&fitting.len()));
    assert_eq!(
        decode(&columns, OnError::Skip, &documents).unwrap(),
        decode(&columns, OnError::Fail, &fitting).unwrap()
    );
}

#[test]
fn damaged_bytes_give_an_error_or_valid_arrays() {
    let (mut random, columns, mut errors) = (Rng::with_seed(5), nested_columns(), 0);
    for _ in 0..20_000 {
        let mut bytes = doc! { "a": random_value(&mut random, 3), "b": random_value(&mut random, 2), "c": bson!([random_value(&mut random, 2)]) }.to_vec().unwrap();
        let at = random.usize(..bytes.len());
        bytes[at] = if random.bool() {
            random.u8(..)
        } else {
            random.u8(..20)
        };
        match decode(&columns, OnError::Null, &[bytes]) {
            Ok(batch) => batch
                .columns()
                .iter()
                .for_each(|array| array.to_data().validate_full().unwrap()),
            Err(error) => errors += usize::from(error.kind() == ErrorKind::Malformed),
        }
    }
    assert!(errors > 5000);
}
