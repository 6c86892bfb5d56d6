use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, TimeUnit};
use arrow::util::display::array_value_to_string;

use super::*;
use crate::error::ErrorKind;
use crate::raw::json::{JsonStyle, write_json};
use crate::raw::{Batch, Value};
use crate::schema::infer::Profile;
use crate::schema::{Column, Origin, Path, TextForm, map_type, schema_of};
use crate::syntax::parse_value_into;

const HEX: &str = "0123456789abcdef01234567";

fn field(name: &str, data_type: &DataType) -> FieldRef {
    Arc::new(Field::new(name, data_type.clone(), true))
}

/// An array of `data_type` with the given values, which are in the shell's syntax.
fn array(data_type: &DataType, values: &[&str]) -> ArrayRef {
    let parse = |row: usize, out: &mut Vec<u8>| parse_value_into(values[row], out);
    let field = field("a", data_type);
    decode_values(&field, &Rules::default(), values.len(), parse).unwrap()
}

/// An inferred column at a dotted path.
fn column(path: &str, data_type: &DataType) -> Column {
    let mut column = Column::named(field(path, data_type), true);
    if path.contains('.') {
        column.origin = Origin::Path(Path(path.split('.').map(str::to_owned).collect()));
    }
    column
}

/// An encoder for a collection that holds the document `existing`.
fn encoder_for(columns: &[Column], existing: &str) -> DocumentEncoder {
    let mut bytes = Vec::new();
    parse_value_into(existing, &mut bytes).unwrap();
    let mut seen = Profile::default();
    seen.add(&Batch::Sequence(bytes.into())).unwrap();
    DocumentEncoder {
        columns: columns.to_vec(),
        sources: columns.iter().map(|column| column.field.clone()).collect(),
        rules: Rules::default(),
        seen: Arc::new(seen),
    }
}

/// The document for one row, which is the eleventh of its statement.
fn encode(encoder: &DocumentEncoder, row: &[&str], keys: &[Path]) -> Result<Vec<u8>> {
    let mut arrays = Vec::new();
    for (column, value) in encoder.columns.iter().zip(row) {
        // The slice makes the values of a list or map start at an offset.
        arrays.push(array(column.field.data_type(), &[value, value]).slice(1, 1));
    }
    let batch = RecordBatch::try_new(schema_of(&encoder.columns), arrays)?;
    let mut out = Vec::new();
    encoder.encode(&batch, 10, keys, &mut out)?;
    Ok(out)
}

/// Compares canonical Extended JSON, so that types and the order of fields count.
#[track_caller]
fn assert_document(found: &[u8], expected: &str) {
    let canonical = |bytes: &[u8]| {
        let mut json = Vec::new();
        write_json(Value::document(bytes), JsonStyle::Canonical, 0, &mut json).unwrap();
        String::from_utf8(json).unwrap()
    };
    let mut bytes = Vec::new();
    parse_value_into(expected, &mut bytes).unwrap();
    assert_eq!(canonical(found), canonical(&bytes));
}

#[test]
fn a_conversion_is_exact_or_fails() {
    let millis = |zone: &str| DataType::Timestamp(TimeUnit::Millisecond, Some(zone.into()));
    let nanos = DataType::Timestamp(TimeUnit::Nanosecond, Some("UTC".into()));
    let decimal = DataType::Decimal128(38, 2);
    let long = "999999999999999999999999999999999999.99";
    for (from, value, to, expected) in [
        (DataType::Float64, "3.0", DataType::Int32, Some("3")),
        (DataType::Float64, "3.7", DataType::Int32, None),
        (DataType::Int64, "300", DataType::Int8, None),
        (DataType::Int8, "-3", DataType::Int64, Some("-3")),
        (DataType::Utf8, "'1.5'", decimal.clone(), Some("1.50")),
        (DataType::Utf8, "'1.555'", decimal.clone(), None),
        (decimal, &format!("'{long}'"), DataType::Utf8, Some(long)),
        (
            millis("+08:00"),
            "'2023-02-02T16:00Z'",
            DataType::Date32,
            Some("2023-02-03"),
        ),
        (nanos, "'2023-02-02T16:00:00.0001Z'", millis("UTC"), None),
    ] {
        let converted = convert(&array(&from, &[value]), &field("b", &to), &Rules::default());
        let shown = match converted {
            Ok(array) => Ok(array_value_to_string(&array, 0).unwrap()),
            Err(error) => Err(error.kind()),
        };
        let expected = expected.map(str::to_owned).ok_or(ErrorKind::Misfit);
        assert_eq!(shown, expected, "{value} from {from} to {to}");
    }
}

#[test]
fn a_value_takes_the_type_that_the_collection_has() {
    let id = format!("ObjectId('{HEX}')");
    let hex = format!("'{HEX}'");
    let upper_hex = hex.to_uppercase();
    // The column's type, the value in the collection, the new value, and how that is stored.
    for (data_type, existing, value, stored) in [
        (DataType::Int64, "null", "7", "7"),
        (DataType::Int64, "null", "4294967296", "4294967296"),
        (DataType::Int64, "NumberLong(1)", "7", "NumberLong(7)"),
        (
            DataType::Int64,
            "NumberDecimal(1)",
            "7",
            "NumberDecimal('7')",
        ),
        (
            DataType::UInt64,
            "null",
            "'1e19'",
            "NumberDecimal('10000000000000000000')",
        ),
        (
            DataType::Date32,
            "null",
            "'1970-01-02'",
            "ISODate(86400000)",
        ),
        (DataType::Utf8, "1", "'7'", "7"),
        (DataType::Utf8, "1.5", "'7'", "7.0"),
        (
            DataType::Utf8,
            "ISODate(0)",
            "'1970-01-02'",
            "ISODate(86400000)",
        ),
        (DataType::Utf8, "'text'", &hex, &hex),
        (DataType::Utf8, &id, &hex, &id),
        (DataType::Utf8, &id, &upper_hex, &upper_hex),
        (DataType::Binary, &id, &id, &id),
    ] {
        let encoder = encoder_for(&[column("a", &data_type)], &format!("{{a: {existing}}}"));
        let document = encode(&encoder, &[value], &[]).unwrap();
        assert_document(&document, &format!("{{a: {stored}}}"));
    }
}

#[test]
fn null_is_left_out_of_a_document_and_kept_in_a_list_or_map() {
    let members = vec![field("x", &DataType::Int32), field("y", &DataType::Int32)];
    let map = map_type(DataType::Utf8, Field::new("", DataType::Int32, true));
    let columns = [
        column("a.b", &DataType::Int32),
        column("s", &DataType::Struct(members.into())),
        column("l", &DataType::new_list(DataType::Int32, true)),
        column("m", &map),
    ];
    let encoder = encoder_for(&columns, "{}");
    let row = ["null", "{x: null, y: 1}", "[null, 2]", "{k: null, j: 3}"];
    assert_document(
        &encode(&encoder, &row, &[]).unwrap(),
        "{s: {y: 1}, l: [null, 2], m: {k: null, j: 3}}",
    );
    assert_document(&encode(&encoder, &["null"; 4], &[]).unwrap(), "{}");
}

#[test]
fn the_rest_adds_what_the_columns_lack() {
    let item = DataType::Struct(vec![field("x", &DataType::Int32)].into());
    let columns = [
        column("a.b", &DataType::Int32),
        column("l", &DataType::new_list(item, true)),
        column("_rest", &DataType::Utf8),
    ];
    let rest = "'{z: 5, a: {b: 9, c: 2}, l: [null, {y: 4}, null]}'";
    let row = ["1", "[{x: 1}, {x: 2}]", rest];
    assert_document(
        &encode(&encoder_for(&columns, "{}"), &row, &[]).unwrap(),
        "{a: {b: 1, c: 2}, l: [{x: 1}, {x: 2, y: 4}], z: 5}",
    );
}

#[test]
fn joined_text_is_split_again() {
    for (item_type, text, stored) in [
        (None, "'a,,b'", "{a: ['a', '', 'b']}"),
        (None, "''", "{a: []}"),
        (Some(DataType::Int32), "'1,,2'", "{a: [1, null, 2]}"),
    ] {
        let mut joined = column("a", &DataType::Utf8);
        joined.origin = Origin::Joined(Path::field("a"), ",".to_owned());
        joined.item_type = item_type;
        let document = encode(&encoder_for(&[joined], "{}"), &[text], &[]);
        assert_document(&document.unwrap(), stored);
    }
}

#[test]
fn a_row_that_cannot_be_stored_is_named() {
    let mut id = column("_id", &DataType::Utf8);
    id.form = Some(TextForm::ObjectId);
    let encoder = encoder_for(&[id, column("_rest", &DataType::Utf8)], "{}");
    for (row, message) in [
        (
            ["'xyz'", "null"],
            "row 11: _id: 'xyz' is not an ObjectId of 24 hex digits",
        ),
        (
            ["null", "'[1]'"],
            "row 11: a combine column must hold a JSON object, and holds [1]",
        ),
        (
            ["null", "'{k: [1]}'"],
            "row 11: it needs one value for upsert_key k, and has none or an array",
        ),
    ] {
        let error = encode(&encoder, &row, &[Path::field("k")]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Misfit);
        assert_eq!(error.to_string(), message);
    }
}
