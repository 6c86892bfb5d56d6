//! Checks two things of any bytes, taken as the body of a document: that decoding gives an error
//! or valid arrays, and that a schema inferred from the document takes that document.
#![no_main]
#![allow(dead_code, unused_imports, unused_macros)]

include!("modules.rs");

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, TimeUnit};
use decode::Decoder;
use raw::json::write_json;
use raw::time::Zone;
use raw::{Batch, Value};
use schema::infer::Profile;
use schema::{Column, JsonStyle, Mapping, OnError, Rules, map_type};

/// A dotted path, a joined array and a `combine` column.
const MAPPING: &str =
    "{name: 'c.a', type: 'date'} {name: 'd', splitter: ','} {name: 'more', type: 'combine'}";

static DECLARED: LazyLock<Vec<Column>> = LazyLock::new(declared_columns);

/// Columns of every scalar type on the field `a`, nested ones on `b`, and those of [`MAPPING`].
fn declared_columns() -> Vec<Column> {
    let members = vec![
        Field::new("a", DataType::Int16, true),
        Field::new("b", DataType::Utf8, true),
    ];
    let record = DataType::Struct(members.into());
    let types = [
        DataType::Int8,
        DataType::UInt64,
        DataType::Float32,
        DataType::Float64,
        DataType::Decimal128(38, 18),
        DataType::Boolean,
        DataType::Date32,
        DataType::Timestamp(TimeUnit::Nanosecond, None),
        DataType::Binary,
        DataType::Utf8,
        DataType::new_list(record.clone(), true),
        map_type(DataType::Utf8, Field::new("", record, true)),
    ];
    let mut columns = Vec::new();
    for data_type in types {
        let name = if data_type.is_nested() { "b" } else { "a" };
        let field = Arc::new(Field::new(name, data_type, true));
        columns.push(Column::named(field, false));
    }
    let mapping: Mapping = MAPPING.parse().unwrap();
    let mapped = mapping.alone(&Default::default(), |_| unreachable!(), |_| None);
    columns.extend(mapped.unwrap());
    columns
}

/// Decodes `document` and validates the arrays.
///
/// It is decoded twice, so that anything that the first row leaves behind shows in the second.
fn decode(columns: &[Column], rules: &Rules, document: &[u8]) -> error::Result<()> {
    let mut decoder = Decoder::new(columns, rules, true);
    decoder.decode(Value::document(document))?;
    decoder.decode(Value::document(document))?;
    for array in decoder.flush().unwrap().columns() {
        array.to_data().validate_full().unwrap();
    }
    Ok(())
}

/// A document that can be profiled, and can be written as JSON, must fit its own schema.
fn assert_fits_inferred_schema(document: &[u8], zone: &Zone) {
    let mut profile = Profile::default();
    let batch = Batch::Sequence(document.to_vec().into());
    if profile.add(&batch).is_err() {
        return;
    }
    let decoded = decode(&profile.columns(zone, &[]), &Rules::default(), document);
    let value = Value::document(document);
    if write_json(value, JsonStyle::Plain, 0, &mut Vec::new()).is_ok() {
        decoded.unwrap();
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // The first byte chooses the rules.
    let [choice, body @ ..] = input else { return };
    let rules = Rules {
        on_error: [OnError::Null, OnError::Skip][usize::from(choice & 1)],
        json: [JsonStyle::Plain, JsonStyle::Canonical][usize::from(choice >> 1 & 1)],
        zone: Zone::new("America/Sao_Paulo").unwrap(),
    };
    let length = body.len() as i32 + 5;
    let document = [&length.to_le_bytes(), body, &[0]].concat();
    decode(&DECLARED, &rules, &document).ok();
    assert_fits_inferred_schema(&document, &rules.zone);
});
