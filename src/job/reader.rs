//! What a job reads.

use serde_json::{Map, Value as Json, json};

use super::connection::Connection;
use super::node::{Node, Object};
use crate::error::Result;
use crate::raw::Value;
use crate::raw::json::{JsonStyle, write_json};
use crate::schema::Mapping;
use crate::syntax::{Piece, pieces};
use crate::table::one_document;

const TUNING: [&str; 7] = [
    "cursorTimeoutInMs",
    "splitFactor",
    "useSplitVector",
    "envType",
    "tableComment",
    "splitKey",
    "guid",
];

pub(super) struct Reader {
    pub connection: Connection,
    /// With none, the columns are inferred.
    pub columns: Vec<Entry>,
    /// The SQL type of each, where the reader gives them.
    pub types: Option<Vec<String>>,
    /// Options of the table.
    pub options: Vec<(&'static str, String)>,
    /// As in DataX, a field whose name holds a dot is tried before the path.
    pub dotted_names_first: bool,
    pub keeps_rejects: bool,
}

/// An entry of a mapping.
#[derive(Clone)]
pub(super) struct Entry(pub Map<String, Json>);

impl Reader {
    pub fn new(connection: Connection) -> Self {
        Self {
            connection,
            columns: Vec::new(),
            types: None,
            options: Vec::new(),
            dotted_names_first: false,
            keeps_rejects: false,
        }
    }

    /// The `mongodbreader` of Addax and DataX, and the `mongodb` step of DataWorks.
    pub fn read(mut settings: Object<'_>) -> Result<Self> {
        let (addax, dataworks) = (settings.has("connection"), settings.has("datasource"));
        let mut reader = Self::new(Connection::read(&mut settings)?);
        reader.dotted_names_first = !addax && !dataworks;
        if addax && reader.connection.collection.contains('[') {
            reader.options.push(("skip_absent", "true".to_owned()));
        }
        reader.columns = Entry::read_all(&settings.require(&["column"])?)?;
        // These tools have one integer type, of 64 bits.
        for entry in reader
            .columns
            .iter_mut()
            .filter(|entry| entry.has_type(&["int"]))
        {
            entry.set("type", "long");
        }
        let hint = |hint: &Node<'_>| {
            if hint.template(false)?.trim_start().starts_with('{') {
                document(hint)
            } else {
                hint.text()
            }
        };
        let batch_size = |size: &Node<'_>| Ok(size.number::<u32>()?.to_string());
        let options = [
            (
                "query",
                settings
                    .read(&["query"], document)?
                    .filter(|query| query != "{}"),
            ),
            ("hint", settings.read(&["hint"], hint)?),
            (
                "batch_size",
                settings
                    .read(&["fetchSize", "batchSize"], batch_size)?
                    .filter(|size| size != "0"),
            ),
        ];
        reader.options.extend(
            options
                .into_iter()
                .filter_map(|(key, value)| Some((key, value?))),
        );
        settings.read(&["decimal128OutputType"], |style| {
            style.choice(&[("bigDecimal", ()), ("string", ()), ("default", ())])
        })?;
        settings.finish(&TUNING).map(|()| reader)
    }
}

/// A query or hint with its parameters bound, as Extended JSON.
pub(super) fn document(node: &Node<'_>) -> Result<String> {
    let mut template = node.template(true)?;
    // In an object, a parameter with no quotes around it was kept as a symbol.
    for piece in pieces(&template.clone()) {
        let Piece::Param(name) = piece else { continue };
        let (written, value) = (
            format!("${{{name}}}"),
            node.params.get(name).unwrap_or_default(),
        );
        template = template.replace(&format!(r#"{{"$symbol":"{written}"}}"#), &written);
        if value.contains(',')
            && template
                .replace(char::is_whitespace, "")
                .contains(&format!("[{written}]"))
        {
            return Err(node.fault(format!(
                "{written} is one value, and cannot be a list; give each item a parameter of its own"
            )));
        }
        // Seconds become milliseconds as `${seconds}000`.
        if !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit()) {
            template = template.replace(&format!("{written}0"), &format!("{value}0"));
        }
    }
    let document =
        one_document(&template, Some(node.params)).map_err(|error| error.at(&node.place))?;
    let mut text = Vec::new();
    write_json(
        Value::document(&document.to_vec()?),
        JsonStyle::Relaxed,
        0,
        &mut text,
    )
    .map_err(|_| node.fault("it is nested too deeply"))?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}

/// DataX takes nearly any name, so jobs have those of SQL and of BSON too.
fn mapping_type(name: &str) -> String {
    let name = name.trim().to_lowercase();
    let known = match name.trim_start_matches("document.") {
        "integer" | "int32" | "smallint" | "tinyint" => "int",
        "bigint" | "int64" => "long",
        "float" => "double",
        "decimal128" => "decimal",
        "varchar" | "char" | "null" => "string",
        "datetime" | "timestamp" => "date",
        "boolean" => "bool",
        "binary" => "bytes",
        "object" => "document",
        other => other,
    };
    known.to_owned()
}

impl Entry {
    pub fn of(entry: Json) -> Self {
        Self(entry.as_object().cloned().unwrap_or_default())
    }

    pub fn read_all(list: &Node<'_>) -> Result<Vec<Self>> {
        let entries = list
            .list()?
            .iter()
            .map(Self::read)
            .collect::<Result<Vec<_>>>()?;
        let reads_a_field = |entry: &Self| !entry.has_type(&["combine"]) && !entry.is_constant();
        if list
            .list()?
            .iter()
            .any(|node| node.text().is_ok_and(|name| name.trim() == "*"))
            && entries.iter().any(reads_a_field)
        {
            return Err(list.fault(
                r#""*" cannot stand beside other fields; a column of the type combine holds those that are not listed"#,
            ));
        }
        Ok(entries)
    }

    fn read(node: &Node<'_>) -> Result<Self> {
        let entry = if node.is_object() {
            Self::from_object(node.object()?)?
        } else {
            Self::from_name(node.text()?.trim())
        };
        entry.to_string().parse::<Mapping>().map_err(|error| {
            let message = error.to_string();
            node.fault(
                message
                    .strip_prefix("line 1, column 1: ")
                    .unwrap_or(&message),
            )
        })?;
        Ok(entry)
    }

    fn from_name(name: &str) -> Self {
        let numeric = name
            .bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'.')
            && name.parse::<f64>().is_ok();
        Self::of(match name {
            "*" => json!({ "name": "document", "type": "combine" }),
            _ if name.eq_ignore_ascii_case("combine()") => {
                json!({ "name": "combine", "type": "combine" })
            }
            _ if numeric => {
                json!({ "name": format!("'{name}'"), "type": if name.contains('.') { "double" } else { "long" } })
            }
            _ => json!({ "name": name }),
        })
    }

    fn from_object(mut settings: Object<'_>) -> Result<Self> {
        let mut entry = Self(Map::new());
        for key in [
            &["name"][..],
            &["type"],
            &["splitter", "spliter"],
            &["itemtype"],
            &["as"],
        ] {
            if let Some(value) = settings.read(key, Node::text)? {
                entry.set(
                    key[0],
                    if key[0].ends_with("type") {
                        mapping_type(&value)
                    } else {
                        value
                    },
                );
            }
        }
        if entry.has_type(&["array"]) && entry.get("splitter").is_none() {
            entry.set("type", "arrays");
        }
        match settings.read(&["value"], Node::text)? {
            Some(value) if value.trim().eq_ignore_ascii_case("combine()") => {
                entry.0.entry("name").or_insert("combine".into());
                entry.set("type", "combine");
            }
            Some(constant) => {
                if let Some(name) = entry
                    .0
                    .insert("name".to_owned(), format!("'{constant}'").into())
                {
                    entry.0.entry("as").or_insert(name);
                }
            }
            None => {}
        }
        settings.finish(&["index"]).map(|()| entry)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_str()
    }

    pub fn set(&mut self, key: &str, value: impl Into<Json>) {
        self.0.insert(key.to_owned(), value.into());
    }

    pub fn has_type(&self, types: &[&str]) -> bool {
        self.get("type").is_some_and(|own| types.contains(&own))
    }

    pub fn holds_json(&self) -> bool {
        self.has_type(&["combine", "json", "document", "arrays"])
    }

    pub fn is_constant(&self) -> bool {
        self.get("name").is_some_and(|name| name.starts_with('\''))
    }
}

impl std::fmt::Display for Entry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Json::Object(self.0.clone()).fmt(f)
    }
}
