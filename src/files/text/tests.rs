use std::sync::Arc;

use arrow::array::{Float64Array, Int32Array, ListArray, StringArray, TimestampMillisecondArray};
use arrow::datatypes::Int32Type;

use super::*;

const CSV: TextFormat = TextFormat::Csv {
    delimiter: b',',
    header: false,
};

fn written(format: TextFormat, style: &CsvStyle, columns: &[(&str, ArrayRef)]) -> Result<String> {
    let batch = RecordBatch::try_from_iter(columns.iter().cloned())?;
    let mut out = Vec::new();
    format.write_header(batch.schema_ref(), &mut out);
    format.write_styled(&batch, style, &mut out)?;
    Ok(String::from_utf8(out).unwrap())
}

fn text(value: Option<&str>) -> ArrayRef {
    Arc::new(StringArray::from(vec![value]))
}

fn one() -> ArrayRef {
    Arc::new(Int32Array::from(vec![1]))
}

#[test]
fn a_field_is_quoted_where_it_would_be_misread() {
    let hive = CsvStyle {
        null: r"\N".to_owned(),
        minimal_quoting: true,
        ..CsvStyle::default()
    };
    for (value, by_default, for_hive) in [
        (Some("plain"), "plain", "plain"),
        (None, "", r"\N"),
        (Some(""), r#""""#, ""),
        (Some(r"\N"), r"\N", r#""\N""#),
        (Some("a,b"), r#""a,b""#, r#""a,b""#),
        (Some("a\r"), "\"a\r\"", "\"a\r\""),
        (Some(r#"5" disk"#), r#""5"" disk""#, r#"5" disk"#),
        (Some(r#""é""#), r#""""é""""#, r#""""é""""#),
    ] {
        let columns = [("n", one()), ("s", text(value))];
        let line = |style: &CsvStyle| written(CSV, style, &columns).unwrap();
        assert_eq!(line(&CsvStyle::default()), format!("1,{by_default}\n"));
        assert_eq!(line(&hive), format!("1,{for_hive}\n"));
    }
}

#[test]
fn a_lone_null_is_not_an_empty_line_and_a_header_is_quoted() {
    let format = TextFormat::Csv {
        delimiter: b'\t',
        header: true,
    };
    let lines = written(format, &CsvStyle::default(), &[("a\tb", text(None))]);
    assert_eq!(lines.unwrap(), "\"a\tb\"\n\"\"\n");
}

#[test]
fn values_keep_their_meaning_in_both_formats() {
    let double = |value: f64| -> ArrayRef { Arc::new(Float64Array::from(vec![value])) };
    let instant = TimestampMillisecondArray::from(vec![1_675_405_076_005]).with_timezone("UTC");
    let list = ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1), None])]);
    for (array, bare, json) in [
        (double(1.5), Some("1.5"), "1.5"),
        (double(f64::NAN), Some("NaN"), r#""NaN""#),
        (double(f64::NEG_INFINITY), Some("-inf"), r#""-Infinity""#),
        (text(Some("a\"b")), Some("a\"b"), r#""a\"b""#),
        (text(None), None, "null"),
        (Arc::new(list), Some("[1,null]"), "[1,null]"),
        (
            Arc::new(instant),
            Some("2023-02-03T06:17:56.005Z"),
            r#""2023-02-03T06:17:56.005Z""#,
        ),
    ] {
        let columns = [("n", one()), ("v", array.clone())];
        let batch = RecordBatch::try_from_iter(columns.clone()).unwrap();
        let texts = column_text(&batch.schema_ref().fields()[1], &array).unwrap();
        assert_eq!(texts, [bare.map(str::to_owned)]);
        let line = written(TextFormat::JsonLines, &CsvStyle::default(), &columns);
        assert_eq!(line.unwrap(), format!("{{\"n\":1,\"v\":{json}}}\n"));
    }
}

#[test]
fn timestamps_follow_the_style() {
    let style = CsvStyle {
        timestamp_format: Some("%d.%m.%Y %H:%M".to_owned()),
        ..CsvStyle::default()
    };
    let times = TimestampMillisecondArray::from(vec![1_675_405_076_005]).with_timezone("+08:00");
    let line = written(CSV, &style, &[("at", Arc::new(times))]);
    assert_eq!(line.unwrap(), "03.02.2023 14:17\n");
}

#[test]
fn only_json_refuses_two_columns_of_one_name() {
    let columns = [("n", one()), ("n", one())];
    let style = CsvStyle::default();
    assert_eq!(written(CSV, &style, &columns).unwrap(), "1,1\n");
    let error = written(TextFormat::JsonLines, &style, &columns).unwrap_err();
    assert_eq!(
        error.to_string(),
        "two columns are called n, and a JSON reader would keep only one; rename one with AS"
    );
}
