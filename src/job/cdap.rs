//! CDAP's MongoDB batch source, alone or in an exported pipeline.

use std::collections::HashMap;

use serde_json::json;

use super::connection::Connection;
use super::node::{Node, Object};
use super::reader::{Entry, Reader, document};
use crate::error::{Result, refuse};
use crate::schema::quote_name;
use crate::syntax::parse_template;

/// A named record can be used twice in the next, and so on.
const MAX_TYPE_BYTES: usize = 1 << 20;

pub(super) fn read(mut top: Object<'_>) -> Result<Reader> {
    top.flatten("config")?;
    let Some(stages) = top.take(&["stages"])? else {
        return source(top);
    };
    let mut sources = Vec::new();
    for node in stages.list()? {
        let mut plugin = node.object()?;
        plugin = plugin.read(&["plugin"], Node::object)?.unwrap_or(plugin);
        match plugin.require(&["type"])?.text()?.to_lowercase().as_str() {
            "batchsource" => sources.push(plugin),
            // `--to` takes the place of sinks.
            "batchsink" | "errortransform" | "postaction" | "alertpublisher" => {}
            other => {
                let name = plugin.require(&["name"])?.text()?;
                return Err(node.fault(format!(
                    "the {other} stage {name} would change the data, and is not supported; remove it, and add its work to the SQL of --print-sql"
                )));
            }
        }
    }
    match <[_; 1]>::try_from(sources) {
        Ok([only]) => source(only),
        Err(sources) => Err(stages.fault(format!(
            "expected one stage of the type batchsource, found {}",
            sources.len()
        ))),
    }
}

fn source(mut stage: Object<'_>) -> Result<Reader> {
    let mut plugin = stage.read(&["plugin"], Node::object)?.unwrap_or(stage);
    plugin.require(&["name"])?.choice(&[("MongoDB", ())])?;
    plugin.read(&["type"], |kind| kind.choice(&[("batchsource", ())]))?;
    let mut properties = plugin.require(&["properties"])?.object()?;

    let host = properties.require(&["host"])?;
    let port = properties
        .read(&["port"], Node::number::<u16>)?
        .unwrap_or(27017);
    let arguments = properties.read(&["connectionArguments"], |arguments| {
        let pair = |text: &str| match text.split_once('=') {
            Some((key, value)) => Ok((arguments.bind(key.trim())?, arguments.bind(value.trim())?)),
            None => Err(arguments.fault("expected key=value pairs with ; between them")),
        };
        arguments
            .template(false)?
            .split(';')
            .filter(|text| !text.trim().is_empty())
            .map(pair)
            .collect()
    })?;
    let collection = properties.require(&["collection"])?.text()?;
    let hosts = format!("{}:{port}", host.text()?);
    let mut reader = Reader::new(Connection::at(
        &host,
        &hosts,
        collection,
        &mut properties,
        arguments.unwrap_or_default(),
    )?);

    reader.options.extend(
        properties
            .read(&["inputQuery"], document)?
            .map(|query| ("query", query)),
    );
    let modes = [
        ("fail-pipeline", None),
        ("skip-error", Some(false)),
        ("send-to-error", Some(true)),
    ];
    if let Some(keeps_rejects) = properties
        .read(&["on-error"], |mode| mode.choice(&modes))?
        .flatten()
    {
        reader.options.push(("on_error", "skip".to_owned()));
        reader.keeps_rejects = keeps_rejects;
    }
    if let Some(schema) = properties.take(&["schema"])? {
        read_schema(&schema, &mut reader)?;
    }
    // The second login only serves to plan splits.
    properties
        .finish(&["referenceName", "authConnectionString"])
        .map(|()| reader)
}

fn read_schema(schema: &Node<'_>, reader: &mut Reader) -> Result<()> {
    let parsed = parse_template(&schema.bind(&schema.template(false)?)?)
        .map_err(|error| error.at(&schema.place))?;
    let (mut record, mut types) = (
        Node {
            value: parsed.value(),
            ..schema.clone()
        }
        .object()?,
        Types::default(),
    );
    for (name, data_type, nullable) in types.fields(&mut record)? {
        let mut entry = Entry::of(
            json!({ "name": if name.contains(['.', '\'']) { json!([name]) } else { json!(name) } }),
        );
        if !nullable {
            entry.set("required", true);
        }
        reader.columns.push(entry);
        reader.types.get_or_insert_default().push(data_type);
    }
    Ok(())
}

/// Avro types as SQL. Holds the records that have been named so far.
#[derive(Default)]
struct Types(HashMap<String, String>);

impl Types {
    fn fields(&mut self, record: &mut Object<'_>) -> Result<Vec<(String, String, bool)>> {
        let field = |node: &Node<'_>| {
            let mut field = node.object()?;
            let (data_type, nullable) = self.union(&field.require(&["type"])?)?;
            Ok((field.require(&["name"])?.text()?, data_type, nullable))
        };
        record
            .require(&["fields"])?
            .list()?
            .iter()
            .map(field)
            .collect()
    }

    fn union(&mut self, node: &Node<'_>) -> Result<(String, bool)> {
        let (nulls, others): (Vec<_>, Vec<_>) = node
            .list()?
            .into_iter()
            .partition(|member| member.text().is_ok_and(|name| name == "null"));
        let [only] = &others[..] else {
            return Err(node.fault("a union may only be of one type and null"));
        };
        Ok((
            if only.is_object() {
                self.complex(only.object()?)?
            } else {
                self.named(only)?
            },
            !nulls.is_empty(),
        ))
    }

    fn named(&self, node: &Node<'_>) -> Result<String> {
        if let Some(record) = self.0.get(&node.text()?) {
            return Ok(record.clone());
        }
        let simple = [
            ("boolean", "BOOLEAN"),
            ("int", "INT"),
            ("long", "BIGINT"),
            ("float", "FLOAT"),
            ("double", "DOUBLE"),
            ("bytes", "BINARY"),
            ("string", "STRING"),
        ];
        node.choice(&simple).map(str::to_owned)
    }

    fn complex(&mut self, mut described: Object<'_>) -> Result<String> {
        if let Some(logical) = described.take(&["logicalType"])? {
            let known = [
                ("timestamp-millis", "TIMESTAMP"),
                ("timestamp-micros", "TIMESTAMP(6)"),
                ("date", "DATE"),
                ("decimal", ""),
            ];
            return Ok(match logical.choice(&known)? {
                "" => {
                    let scale = described.read(&["scale"], Node::number::<u8>)?.unwrap_or(0);
                    format!(
                        "DECIMAL({},{scale})",
                        described.require(&["precision"])?.number::<u8>()?
                    )
                }
                time => time.to_owned(),
            });
        }
        let kind = described.require(&["type"])?;
        Ok(match kind.text().unwrap_or_default().as_str() {
            "array" => format!("{}[]", self.union(&described.require(&["items"])?)?.0),
            "map" => format!(
                "MAP(STRING, {})",
                self.union(&described.require(&["values"])?)?.0
            ),
            "record" => {
                let fields = self.fields(&mut described)?;
                let members: Vec<_> = fields
                    .iter()
                    .map(|(name, data_type, _)| format!("{} {data_type}", quote_name(name)))
                    .collect();
                let record = format!("STRUCT<{} >", members.join(", "));
                if record.len() > MAX_TYPE_BYTES {
                    refuse!(
                        "{}: a record's type may take up to {MAX_TYPE_BYTES} bytes as SQL",
                        kind.place
                    );
                }
                self.0.extend(
                    described
                        .read(&["name"], Node::text)?
                        .map(|name| (name, record.clone())),
                );
                record
            }
            _ => self.union(&kind)?.0,
        })
    }
}
