//! Java's date patterns and Hive's types, as the product spells them.

use crate::error::{Result, choose, refuse};

const MAX_TYPE_BYTES: usize = 200;

/// `yyyy-MM-dd` as `%Y-%m-%d`.
pub(super) fn strftime(pattern: &str) -> Result<String> {
    let mut format = String::new();
    for (position, part) in pattern.split('\'').enumerate() {
        if position % 2 == 1 {
            format += &if part.is_empty() {
                "'".to_owned()
            } else {
                part.replace('%', "%%")
            };
            continue;
        }
        for run in part
            .chars()
            .collect::<Vec<_>>()
            .chunk_by(char::eq)
            .map(String::from_iter)
        {
            format += match run.as_str() {
                "yyyy" => "%Y",
                "yy" => "%y",
                "MM" => "%m",
                "M" => "%-m",
                "dd" => "%d",
                "d" => "%-d",
                "HH" => "%H",
                "H" => "%-H",
                "hh" => "%I",
                "mm" => "%M",
                "ss" => "%S",
                "SSS" => "%3f",
                "a" => "%p",
                "Z" => "%z",
                "XXX" => "%:z",
                "%" => "%%",
                other if other.starts_with(|c: char| c.is_ascii_alphabetic() || c == '%') => {
                    refuse!(
                        "{other} is not supported; use yyyy, yy, MM, M, dd, d, HH, H, hh, mm, ss, SSS, a, Z and XXX"
                    )
                }
                other => other,
            };
        }
    }
    Ok(format)
}

pub(super) fn sql_type(hive: &str) -> Result<String> {
    let hive = hive.trim().to_lowercase();
    let inside = |opening: &str, closing: char| {
        hive.strip_prefix(opening)?
            .strip_suffix(closing)
            .filter(|_| hive.len() <= MAX_TYPE_BYTES)
    };
    if let Some(item) = inside("array<", '>') {
        return Ok(format!("{}[]", sql_type(item)?));
    }
    if let Some((key, value)) = inside("map<", '>').and_then(|pair| pair.split_once(',')) {
        return Ok(format!("MAP({}, {})", sql_type(key)?, sql_type(value)?));
    }
    if let Some(digits) = inside("decimal(", ')') {
        let (precision, scale) = digits.split_once(',').unwrap_or((digits, "0"));
        if let (Ok(precision), Ok(scale)) =
            (precision.trim().parse::<u8>(), scale.trim().parse::<u8>())
        {
            return Ok(format!("DECIMAL({precision},{scale})"));
        }
    }
    let types = [
        ("string", "STRING"),
        ("varchar", "STRING"),
        ("char", "STRING"),
        ("tinyint", "TINYINT"),
        ("smallint", "SMALLINT"),
        ("int", "INT"),
        ("integer", "INT"),
        ("bigint", "BIGINT"),
        ("long", "BIGINT"),
        ("float", "FLOAT"),
        ("double", "DOUBLE"),
        ("decimal", "DECIMAL(38,10)"),
        ("boolean", "BOOLEAN"),
        ("date", "DATE"),
        ("timestamp", "TIMESTAMP"),
        ("binary", "BINARY"),
    ];
    let name = hive
        .split_once("char(")
        .map_or(hive.clone(), |(prefix, _)| format!("{prefix}char"));
    choose("type", &name, &types).map(str::to_owned)
}
