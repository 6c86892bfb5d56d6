//! Types and names as SQL spells them.

use arrow::datatypes::{DataType, Fields, TimeUnit};
use sqlparser::keywords::ALL_KEYWORDS;

use super::map_parts;

/// A type as a column list spells it.
pub(crate) fn sql_type(data_type: &DataType) -> String {
    match data_type {
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => "STRING".into(),
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => "BINARY".into(),
        DataType::Boolean => "BOOLEAN".into(),
        DataType::Int8 => "TINYINT".into(),
        DataType::Int16 => "SMALLINT".into(),
        DataType::Int32 => "INT".into(),
        DataType::Int64 => "BIGINT".into(),
        DataType::Float32 => "FLOAT".into(),
        DataType::Float64 => "DOUBLE".into(),
        DataType::Decimal128(precision, scale) => format!("DECIMAL({precision},{scale})"),
        DataType::Date32 => "DATE".into(),
        DataType::Timestamp(TimeUnit::Millisecond, _) => "TIMESTAMP".into(),
        DataType::Timestamp(unit, _) => format!("TIMESTAMP({})", *unit as u8 * 3),
        // `ARRAY<ARRAY<INT>>` would end in a shift operator, which the parser splits only in
        // some places.
        DataType::List(item) => format!("{}[]", sql_type(item.data_type())),
        DataType::Struct(members) => struct_type(members),
        DataType::Map(entries, _) if let Some((key, value)) = map_parts(entries) => {
            let key = sql_type(key.data_type());
            let value = sql_type(value.data_type());
            format!("MAP({key}, {value})")
        }
        other => other.to_string(),
    }
}

fn struct_type(members: &Fields) -> String {
    let mut spelled = Vec::new();
    for member in members {
        let name = quote_name(member.name());
        spelled.push(format!("{name} {}", sql_type(member.data_type())));
    }
    let spelled = spelled.join(", ");
    // The space keeps two closing brackets from being read as a shift operator.
    let space = if spelled.ends_with('>') { " " } else { "" };
    format!("STRUCT<{spelled}{space}>")
}

/// A name as SQL must spell it: in double quotes, unless it is a plain word and no keyword.
pub(crate) fn quote_name(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let upper_case = name.to_ascii_uppercase();
    let is_keyword = ALL_KEYWORDS.binary_search(&upper_case.as_str()).is_ok();
    if is_plain && !is_keyword {
        name.to_owned()
    } else {
        format!("\"{}\"", name.replace('"', "\"\""))
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::Field;

    use super::*;

    #[test]
    fn types_are_spelled_with_no_shift_operator() {
        let within = |member| DataType::Struct(vec![Field::new("x", member, true)].into());
        let list = |item| DataType::new_list(item, true);
        let micros = DataType::Timestamp(TimeUnit::Microsecond, None);
        let cases = [
            (micros, "TIMESTAMP(6)"),
            (list(list(DataType::Int32)), "INT[][]"),
            (
                within(within(DataType::Utf8)),
                "STRUCT<x STRUCT<x STRING> >",
            ),
        ];
        for (data_type, expected) in cases {
            assert_eq!(sql_type(&data_type), expected);
        }
    }

    #[test]
    fn only_keywords_and_odd_names_are_quoted() {
        let cases = [
            ("createdAt", "createdAt"),
            ("order", r#""order""#),
            ("1st", r#""1st""#),
            (r#"a"b"#, r#""a""b""#),
        ];
        for (name, expected) in cases {
            assert_eq!(quote_name(name), expected);
        }
    }
}
