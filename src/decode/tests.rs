use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use bson::{Bson, bson, doc};
use fastrand::Rng;

use super::*;
use crate::raw::Batch;
use crate::raw::time::Zone;
use crate::schema::infer::Profile;
use crate::schema::{Path, map_type};
use crate::syntax::parse_value_into;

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
    let mut random = Rng::with_seed(4);
    let columns = nested_columns();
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
    let mut random = Rng::with_seed(5);
    let columns = nested_columns();
    let mut errors = 0;
    for _ in 0..20_000 {
        let document = doc! {
            "a": random_value(&mut random, 3),
            "b": random_value(&mut random, 2),
            "c": bson!([random_value(&mut random, 2)]),
        };
        let mut bytes = document.to_vec().unwrap();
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

/// A declared column that reads a dotted path.
fn column(path: &str, data_type: DataType) -> Column {
    let field = Arc::new(Field::new(path, data_type, true));
    let names = path.split('.').map(str::to_owned).collect();
    Column::new(field, Origin::Path(Path(names)), false)
}

fn rest_column() -> Column {
    Column::named(Arc::new(Field::new("_rest", DataType::Utf8, true)), false)
}

fn decoder(columns: &[Column], on_error: OnError) -> Decoder {
    let rules = Rules {
        on_error,
        zone: Zone::new("+08:00").unwrap(),
        ..Rules::default()
    };
    Decoder::new(columns, &rules, true)
}

/// Decodes documents in the shell's syntax, and shows each row with `|` between its values.
fn rows(decoder: &mut Decoder, documents: &[&str]) -> Result<Vec<String>> {
    for document in documents {
        let mut bytes = Vec::new();
        parse_value_into(document, &mut bytes).unwrap();
        decoder.decode(Value::document(&bytes))?;
    }
    let batch = decoder.flush()?;
    let options = FormatOptions::new().with_null("NULL");
    let mut rows = vec![Vec::new(); batch.num_rows()];
    for array in batch.columns() {
        let formatter = ArrayFormatter::try_new(array, &options)?;
        for (index, row) in rows.iter_mut().enumerate() {
            row.push(formatter.value(index).to_string());
        }
    }
    Ok(rows.iter().map(|row| row.join("|")).collect())
}

#[test]
fn a_value_is_converted_exactly_or_is_a_misfit() {
    let seconds = DataType::Timestamp(TimeUnit::Second, Some("UTC".into()));
    let integers = DataType::new_list(DataType::Int32, true);
    let map = map_type(DataType::Utf8, Field::new("", DataType::Int32, true));
    for (data_type, value, expected) in [
        (DataType::Int8, "127", "127"),
        (DataType::Int8, "128", "NULL"),
        (DataType::Int32, "7.0", "7"),
        (DataType::Int32, "7.5", "NULL"),
        (DataType::Int64, "'-12'", "-12"),
        (DataType::UInt64, "-1", "NULL"),
        (
            DataType::UInt64,
            "18446744073709551615",
            "18446744073709551615",
        ),
        (DataType::Float32, "1e39", "NULL"),
        (DataType::Float64, "NumberDecimal('0.1')", "0.1"),
        (DataType::Float64, "NumberDecimal('1e400')", "NULL"),
        (DataType::Decimal128(5, 2), "2.345", "2.35"),
        (DataType::Decimal128(5, 2), "NumberDecimal('2.345')", "NULL"),
        (DataType::Decimal128(5, 2), "1000", "NULL"),
        (DataType::Boolean, "true", "true"),
        (
            DataType::Date32,
            "ISODate('2023-02-02T16:00Z')",
            "2023-02-03",
        ),
        (DataType::Date32, "'2023-02-02'", "2023-02-02"),
        (
            seconds.clone(),
            "'1970-01-01T08:01'",
            "1970-01-01T00:01:00Z",
        ),
        (seconds, "ISODate(1500)", "NULL"),
        (DataType::Binary, "BinData(0, 'AQI=')", "0102"),
        (DataType::Utf8View, "{b: [1, 'x']}", r#"{"b":[1,"x"]}"#),
        (integers.clone(), "[1, null, 'x']", "[1, NULL, NULL]"),
        (integers, "5", "[5]"),
        (map, "{x: 1, y: 2}", "{x: 1, y: 2}"),
    ] {
        let mut decoder = decoder(&[column("a", data_type.clone())], OnError::Null);
        let found = rows(&mut decoder, &[&format!("{{a: {value}}}")]).unwrap();
        assert_eq!(found, [expected], "{value} as {data_type}");
    }
}

#[test]
fn an_absent_field_is_null_and_of_a_repeated_one_the_first_counts() {
    let columns = [column("a", DataType::Int32), column("b.c", DataType::Utf8)];
    let mut decoder = decoder(&columns, OnError::Fail);
    let first = rows(&mut decoder, &["{}", "{b: {c: 'x'}, a: 1, a: 2}", "{b: 3}"]);
    assert_eq!(first.unwrap(), ["NULL|NULL", "1|x", "NULL|NULL"]);
    // Nothing of one batch is left for the next.
    assert_eq!(rows(&mut decoder, &["{a: 4}"]).unwrap(), ["4|NULL"]);
}

#[test]
fn on_error_decides_what_a_misfit_does() {
    let columns = [column("_id", DataType::Int32), column("a", DataType::Int8)];
    let documents = ["{_id: 1, a: 300}", "{_id: 2, a: 3}"];

    let error = rows(&mut decoder(&columns, OnError::Fail), &documents).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Misfit);
    assert!(error.message().starts_with("_id 1: a holds 300"), "{error}");

    let mut nulling = decoder(&columns, OnError::Null);
    assert_eq!(rows(&mut nulling, &documents).unwrap(), ["1|NULL", "2|3"]);
    assert_eq!(nulling.misfits.nulled_values, 1);

    let mut skipping = decoder(&columns, OnError::Skip);
    assert_eq!(rows(&mut skipping, &documents).unwrap(), ["2|3"]);
    assert_eq!(skipping.misfits.skipped_documents, 1);
    assert_eq!(skipping.misfits.example.as_deref(), Some(error.message()));
    let reject: serde_json::Value = serde_json::from_slice(&skipping.misfits.rejects).unwrap();
    assert_eq!(reject["document"]["a"]["$numberInt"], "300");
}

#[test]
fn a_required_column_needs_a_value_that_is_not_null() {
    let mut columns = [column("a", DataType::Int32), column("b.c", DataType::Int32)];
    for column in &mut columns {
        column.required = true;
    }
    let documents = ["{a: 1, b: {c: 2}}", "{a: null, b: {c: 2}}", "{a: 1, a: 1}"];
    let mut decoder = decoder(&columns, OnError::Skip);
    assert_eq!(rows(&mut decoder, &documents).unwrap(), ["1|2"]);
    assert_eq!(
        decoder.misfits.example.unwrap(),
        "a document with no _id: a is required, and is missing or null"
    );
}

#[test]
fn the_rest_is_what_no_column_reads() {
    let item = DataType::Struct(vec![Field::new("x", DataType::Int32, true)].into());
    let columns = [
        rest_column(),
        column("a.b", DataType::Int32),
        column("list", DataType::new_list(item, true)),
    ];
    for (document, rest) in [
        ("{a: {b: 1}, list: [{x: 1}]}", "NULL"),
        ("{a: {b: 1, c: 2}, d: 3}", r#"{"a":{"c":2},"d":3}"#),
        ("{a: 5}", r#"{"a":5}"#),
        ("{list: [{x: 1}, {y: 2}]}", r#"{"list":[null,{"y":2}]}"#),
    ] {
        let found = rows(&mut decoder(&columns, OnError::Fail), &[document]).unwrap();
        assert_eq!(found[0].split('|').next(), Some(rest), "{document}");
    }
}

#[test]
fn a_column_can_join_an_array_or_hold_a_constant() {
    let mut joined = column("tags", DataType::Utf8);
    joined.origin = Origin::Joined(Path::field("tags"), ", ".to_owned());
    let mut constant = column("n", DataType::Int32);
    constant.origin = Origin::Constant("7".to_owned());
    let mut decoder = decoder(&[constant, joined], OnError::Fail);
    let found = rows(&mut decoder, &["{tags: ['a', null, 2]}", "{tags: 'b'}"]);
    assert_eq!(found.unwrap(), ["7|a, , 2", "7|b"]);
}
