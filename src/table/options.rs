//! The OPTIONS of `CREATE EXTERNAL TABLE`, from text to a builder.

use std::collections::BTreeMap;

use bson::{Document, RawDocument};
use mongodb::options::Hint;

use super::TableBuilder;
use crate::error::{Error, Result, choose, refuse, unknown};
use crate::raw::Kind;
use crate::raw::json::describe;
use crate::schema::{JsonStyle, Mapping, OnError};
use crate::syntax::{Params, parse_values};

/// The options whose `${NAME}` is bound by their own parser, and not as SQL text.
pub(crate) const BINDS_OWN_PARAMS: [&str; 4] = ["query", "pipeline", "mapping", "hint"];

const OPTIONS: [&str; 20] = [
    "collection",
    "database",
    "mapping",
    "mapping_file",
    "query",
    "pipeline",
    "on_error",
    "max_errors",
    "rejects",
    "timezone",
    "json",
    "infer",
    "pushdown",
    "hint",
    "batch_size",
    "parallelism",
    "snapshot",
    "skip_absent",
    "create",
    "upsert_key",
];

/// Takes off the `format.` that DataFusion puts before each key, and refuses keys that are not `valid`.
pub(crate) fn normalise_options<'a>(
    options: impl IntoIterator<Item = (&'a str, String)>,
    valid: &[&str],
) -> Result<BTreeMap<String, String>> {
    let mut normal = BTreeMap::new();
    for (key, value) in options {
        let key = key.to_lowercase();
        let key = key.strip_prefix("format.").unwrap_or(&key);
        if !valid.contains(&key) {
            return Err(unknown("option", key, valid));
        }
        if normal.insert(key.to_owned(), value).is_some() {
            refuse!("the option {key} is given twice");
        }
    }
    Ok(normal)
}

pub(super) fn table_options(
    options: &std::collections::HashMap<String, String>,
) -> Result<BTreeMap<String, String>> {
    let options = normalise_options(
        options
            .iter()
            .map(|(key, value)| (key.as_str(), value.clone())),
        &OPTIONS,
    )?;
    if options.contains_key("mapping") && options.contains_key("mapping_file") {
        refuse!("give mapping or mapping_file, not both");
    }
    Ok(options)
}

fn parse_bool(value: &str) -> Result<bool> {
    choose("value", value, &[("true", true), ("false", false)])
}

fn parse_count<T: std::str::FromStr>(value: &str) -> Result<T> {
    value
        .trim()
        .parse()
        .map_err(|_| Error::invalid(format!("'{value}' is not a whole number in range")))
}

fn documents(text: &str, params: Option<&Params>, pipeline: bool) -> Result<Vec<Document>> {
    let values = parse_values(text, params, pipeline)?;
    let documents = values.iter().map(|parsed| match parsed.value() {
        value if value.kind == Kind::EmbeddedDocument => {
            Ok(Document::try_from(RawDocument::from_bytes(value.bytes)?)?)
        }
        value => refuse!("expected a document in {{ }}, found {}", describe(value)),
    });
    documents.collect()
}

pub(crate) fn one_document(text: &str, params: Option<&Params>) -> Result<Document> {
    let mut documents = documents(text, params, false)?;
    if documents.len() > 1 {
        refuse!("expected one document, found {}", documents.len());
    }
    Ok(documents.pop().unwrap_or_default())
}

impl TableBuilder {
    /// Sets an option from its text, as `CREATE EXTERNAL TABLE` does. No `${NAME}` is bound in it.
    ///
    /// `collection`, `database` and `mapping_file` cannot be set this way.
    pub fn option(self, key: &str, value: &str) -> Result<Self> {
        let settable = OPTIONS
            .into_iter()
            .filter(|key| !matches!(*key, "collection" | "database" | "mapping_file"));
        let key = choose(
            "option",
            key,
            &settable.map(|key| (key, key)).collect::<Vec<_>>(),
        )?;
        self.set(key, value, None)
            .map_err(|error| error.at(format!("the option {key}")))
    }

    /// The options that say where the table is, and `mapping_file`, are the caller's.
    pub(super) fn set(self, key: &str, value: &str, params: Option<&Params>) -> Result<Self> {
        Ok(match key {
            "mapping" => self.mapping(Mapping::parse(value, params)?),
            "query" => self.query(one_document(value, params)?),
            "pipeline" => self.pipeline(documents(value, params, true)?),
            "on_error" => self.on_error(choose(
                "value",
                value,
                &[
                    ("fail", OnError::Fail),
                    ("skip", OnError::Skip),
                    ("null", OnError::Null),
                ],
            )?),
            "max_errors" => self.max_errors(value.parse()?),
            "rejects" => self.rejects(value),
            "timezone" => self.timezone(value.trim()),
            "json" => self.json(choose(
                "value",
                value,
                &[
                    ("plain", JsonStyle::Plain),
                    ("relaxed", JsonStyle::Relaxed),
                    ("canonical", JsonStyle::Canonical),
                ],
            )?),
            "infer" => self.infer_all(choose("value", value, &[("sample", false), ("all", true)])?),
            "pushdown" => self.pushdown(parse_bool(value)?),
            "hint" if value.trim_start().starts_with('{') => {
                self.hint(Hint::Keys(one_document(value, params)?))
            }
            "hint" => self.hint(Hint::Name(params.map_or_else(
                || Ok(value.to_owned()),
                |params| params.substitute(value, str::to_owned),
            )?)),
            "batch_size" => self.batch_size(parse_count(value)?),
            "parallelism" => self.parallelism(parse_count(value)?),
            "snapshot" => self.snapshot(parse_bool(value)?),
            "skip_absent" => self.skip_absent(parse_bool(value)?),
            "create" => self.create(parse_bool(value)?),
            "upsert_key" => self.upsert_key(value.split(',').map(str::trim)),
            _ => self,
        })
    }
}
