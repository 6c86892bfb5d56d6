//! How files are written.

use datafusion::parquet::basic::{Compression, ZstdLevel};

use crate::error::{Error, Result, choose, refuse};
use crate::files::text::{CsvStyle, TextFormat};

pub(crate) const WRITE_OPTIONS: [&str; 3] = ["compression", "file_size", "row_group_size"];
/// Further options of `COPY`.
pub(crate) const COPY_OPTIONS: [&str; 7] = [
    "file_prefix",
    "header",
    "has_header",
    "delimiter",
    "null_value",
    "quoting",
    "timestamp_format",
];

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Format {
    Parquet,
    Text(TextFormat),
}

impl Format {
    pub fn parse(name: &str) -> Result<Self> {
        let (csv, json) = (
            |delimiter| {
                Self::Text(TextFormat::Csv {
                    delimiter,
                    header: true,
                })
            },
            Self::Text(TextFormat::JsonLines),
        );
        choose(
            "format",
            name,
            &[
                ("parquet", Self::Parquet),
                ("csv", csv(b',')),
                ("tsv", csv(b'\t')),
                ("json", json),
                ("jsonl", json),
                ("ndjson", json),
            ],
        )
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Parquet => "parquet",
            Self::Text(TextFormat::Csv { .. }) => "csv",
            Self::Text(TextFormat::JsonLines) => "json",
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct WriteOptions {
    pub format: Format,
    pub compression: Compression,
    pub file_bytes: u64,
    pub row_group_rows: usize,
    pub csv: CsvStyle,
    /// Only the files whose names start with it are this table's.
    pub file_prefix: Option<String>,
    /// All that has been set, from which another process can make the same options.
    pub given: Vec<(String, String)>,
}

impl WriteOptions {
    pub fn new(format: Format) -> Self {
        Self {
            format,
            compression: Compression::ZSTD(ZstdLevel::default()),
            file_bytes: 512 << 20,
            row_group_rows: 1 << 17,
            csv: CsvStyle::default(),
            file_prefix: None,
            given: Vec::new(),
        }
    }

    /// Sets one of [`WRITE_OPTIONS`] or [`COPY_OPTIONS`].
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let positive = |number: Option<u64>| {
            number
                .filter(|number| *number > 0)
                .ok_or_else(|| Error::invalid(format!("'{value}' is not a number above zero")))
        };
        match (key, &mut self.format) {
            ("compression", Format::Parquet) => self.compression = compression(value)?,
            ("row_group_size", Format::Parquet) => {
                self.row_group_rows = positive(value.trim().parse().ok())? as usize
            }
            ("file_size", _) => self.file_bytes = positive(Some(parse_size(value)?))?,
            ("header" | "has_header", Format::Text(TextFormat::Csv { header, .. })) => {
                *header = choose("value", value, &[("true", true), ("false", false)])?
            }
            ("delimiter", Format::Text(TextFormat::Csv { delimiter, .. })) => {
                *delimiter = match value.as_bytes() {
                    b"\\t" => b'\t',
                    [byte] if !b"\"\r\n".contains(byte) => *byte,
                    _ => refuse!(
                        "a delimiter is one ASCII character, and not a quote or a line break"
                    ),
                }
            }
            ("null_value", Format::Text(TextFormat::Csv { .. })) => {
                self.csv.null = value.to_owned()
            }
            ("quoting", Format::Text(TextFormat::Csv { .. })) => {
                self.csv.minimal_quoting =
                    choose("value", value, &[("csv", false), ("minimal", true)])?
            }
            ("timestamp_format", Format::Text(TextFormat::Csv { .. })) => {
                chrono::format::StrftimeItems::new(value)
                    .parse()
                    .map_err(Error::invalid)?;
                self.csv.timestamp_format = Some(value.to_owned());
            }
            ("file_prefix", _) if is_prefix(value) => self.file_prefix = Some(value.to_owned()),
            ("file_prefix", _) => {
                refuse!(
                    "a file's name takes 1 to 150 bytes, with no slash, and no _ or . at its start"
                )
            }
            (_, format) => refuse!("it does not apply to {} files", format.extension()),
        }
        self.given.push((key.to_owned(), value.to_owned()));
        Ok(())
    }
}

pub(super) fn is_prefix(text: &str) -> bool {
    (1..=150).contains(&text.len())
        && !text.starts_with(['_', '.'])
        && !text.contains(|c: char| c.is_control() || matches!(c, '/' | '\\'))
}

fn compression(value: &str) -> Result<Compression> {
    if value.contains('(') {
        return value.trim().to_uppercase().parse().map_err(Error::invalid);
    }
    let codecs = [
        ("zstd", Compression::ZSTD(ZstdLevel::default())),
        ("snappy", Compression::SNAPPY),
        ("gzip", Compression::GZIP(Default::default())),
        ("lz4", Compression::LZ4_RAW),
        ("brotli", Compression::BROTLI(Default::default())),
        ("none", Compression::UNCOMPRESSED),
        ("uncompressed", Compression::UNCOMPRESSED),
    ];
    choose("compression", value, &codecs)
        .map_err(|error| error.advise("A level goes in brackets, as in zstd(3)"))
}

/// Reads a size such as `512MB`, `1.5G` or `4096`, as bytes. Units are powers of 1024.
pub fn parse_size(text: &str) -> Result<u64> {
    let lower = text.trim().to_lowercase();
    let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    let power = ["", "k", "m", "g", "t"].iter().position(|prefix| {
        ["", "b", "ib"]
            .iter()
            .any(|suffix| unit == format!("{prefix}{suffix}"))
    });
    match (number.trim().parse::<f64>(), power) {
        (Ok(number), Some(power)) if number >= 0.0 => {
            Ok((number * 1024_f64.powi(power as i32)) as u64)
        }
        _ => refuse!("'{text}' is not a size such as 512MB or 2GB"),
    }
}
