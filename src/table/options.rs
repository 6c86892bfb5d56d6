//! The OPTIONS of `CREATE EXTERNAL TABLE`, from text to a builder.

use std::collections::{BTreeMap, HashMap};
use std::str::FromStr;

use bson::{Document, RawDocument};
use mongodb::options::Hint;

use super::TableBuilder;
use crate::error::{Error, Result, choose, parse_bool, refuse};
use crate::options::normalise_options;
use crate::raw::Kind;
use crate::raw::json::describe;
use crate::schema::{JsonStyle, Mapping, OnError};
use crate::syntax::{Params, parse_values};

/// The options whose `${NAME}` is bound by their own parser, and not as SQL text.
pub(crate) const BINDS_OWN_PARAMS: [&str; 4] = ["query", "pipeline", "mapping", "hint"];

/// Every option of a table, in the order in which an error lists them.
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

/// The options that the factory reads itself: two say where the table is, and one needs I/O.
const FACTORY_OPTIONS: [&str; 3] = ["collection", "database", "mapping_file"];

const ON_ERROR_CHOICES: [(&str, OnError); 3] = [
    ("fail", OnError::Fail),
    ("skip", OnError::Skip),
    ("null", OnError::Null),
];
const JSON_CHOICES: [(&str, JsonStyle); 3] = [
    ("plain", JsonStyle::Plain),
    ("relaxed", JsonStyle::Relaxed),
    ("canonical", JsonStyle::Canonical),
];
/// Each word, and whether it infers from every document.
const INFER_CHOICES: [(&str, bool); 2] = [("sample", false), ("all", true)];

/// The normalised options of a `MONGODB` table.
pub(super) fn table_options(given: &HashMap<String, String>) -> Result<BTreeMap<String, String>> {
    let pairs = given
        .iter()
        .map(|(key, value)| (key.as_str(), value.clone()));
    let options = normalise_options(pairs, &OPTIONS)?;
    if options.contains_key("mapping") && options.contains_key("mapping_file") {
        refuse!("give mapping or mapping_file, not both");
    }
    Ok(options)
}

impl TableBuilder {
    /// Sets an option from its text, as `CREATE EXTERNAL TABLE` does. No `${NAME}` is bound in it.
    ///
    /// `collection`, `database` and `mapping_file` cannot be set this way.
    pub fn option(self, key: &str, value: &str) -> Result<Self> {
        let settable: Vec<_> = OPTIONS
            .into_iter()
            .filter(|key| !FACTORY_OPTIONS.contains(key))
            .map(|key| (key, key))
            .collect();
        let key = choose("option", key, &settable)?;
        self.set_option(key, value, None)
    }

    /// Sets the option with this normalised key. It passes over the [`FACTORY_OPTIONS`].
    pub(super) fn set_option(
        self,
        key: &str,
        value: &str,
        params: Option<&Params>,
    ) -> Result<Self> {
        self.parse_and_set(key, value, params)
            .map_err(|error| error.at(format!("the option {key}")))
    }

    fn parse_and_set(self, key: &str, value: &str, params: Option<&Params>) -> Result<Self> {
        Ok(match key {
            "mapping" => self.mapping(Mapping::parse(value, params)?),
            "query" => self.query(one_document(value, params)?),
            "pipeline" => self.pipeline(parse_documents(value, params, true)?),
            "on_error" => self.on_error(choose("value", value, &ON_ERROR_CHOICES)?),
            "max_errors" => self.max_errors(value.parse()?),
            "rejects" => self.rejects(value),
            "timezone" => self.timezone(value.trim()),
            "json" => self.json(choose("value", value, &JSON_CHOICES)?),
            "infer" => self.infer_all(choose("value", value, &INFER_CHOICES)?),
            "pushdown" => self.pushdown(parse_bool(value)?),
            "hint" => self.hint(parse_hint(value, params)?),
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

fn parse_count<T: FromStr>(value: &str) -> Result<T> {
    let count = value.trim().parse();
    count.map_err(|_| Error::invalid(format!("'{value}' is not a whole number in range")))
}

/// Reads an index's keys, which are a document, or else its name.
fn parse_hint(value: &str, params: Option<&Params>) -> Result<Hint> {
    if value.trim_start().starts_with('{') {
        return Ok(Hint::Keys(one_document(value, params)?));
    }
    let name = match params {
        Some(params) => params.substitute(value, str::to_owned)?,
        None => value.to_owned(),
    };
    Ok(Hint::Name(name))
}

/// Reads one document in the shell's syntax. Text with none is the empty document.
pub(crate) fn one_document(text: &str, params: Option<&Params>) -> Result<Document> {
    let mut documents = parse_documents(text, params, false)?;
    if documents.len() > 1 {
        refuse!("expected one document, found {}", documents.len());
    }
    Ok(documents.pop().unwrap_or_default())
}

fn parse_documents(
    text: &str,
    params: Option<&Params>,
    is_pipeline: bool,
) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    for parsed in parse_values(text, params, is_pipeline)? {
        let value = parsed.value();
        if value.kind != Kind::EmbeddedDocument {
            refuse!("expected a document in {{ }}, found {}", describe(value));
        }
        documents.push(Document::try_from(RawDocument::from_bytes(value.bytes)?)?);
    }
    Ok(documents)
}

#[cfg(test)]
mod tests {
    use bson::doc;

    use super::*;
    use crate::table::MongoTable;

    #[test]
    fn a_hint_is_keys_or_a_name() {
        let keys = parse_hint(" {n: -1}", None).unwrap();
        assert_eq!(keys, Hint::Keys(doc! { "n": -1 }));
        let name = parse_hint("n_-1", None).unwrap();
        assert_eq!(name, Hint::Name("n_-1".to_owned()));
    }

    #[test]
    fn an_error_names_its_option() {
        let cases = [
            ("collection", "t", "unknown option 'collection'"),
            ("Infer", "most", "the option infer: unknown value 'most'"),
            (
                "batch_size",
                "-1",
                "the option batch_size: '-1' is not a whole number in range",
            ),
        ];
        for (key, value, expected) in cases {
            let error = MongoTable::dump("t.bson").option(key, value).unwrap_err();
            assert_eq!(error.message(), expected);
        }
    }
}
