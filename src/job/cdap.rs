//! CDAP's MongoDB batch source, alone or in an exported pipeline.

use super::connection::{Connection, UriOption};
use super::node::Node;
use super::object::Object;
use super::reader::Reader;
use super::writer::Writer;
use super::{JobOptions, Transfer, advice, avro};
use crate::error::{Error, Result};
use crate::schema::{EntryName, MappingEntry};

const DEFAULT_PORT: u16 = 27017;

/// What the source does with a document that does not fit its schema.
#[derive(Clone, Copy, PartialEq)]
enum ErrorMode {
    Fail,
    Skip,
    /// It is skipped, and kept among the rejects.
    Keep,
}

const ERROR_MODES: [(&str, ErrorMode); 3] = [
    ("fail-pipeline", ErrorMode::Fail),
    ("skip-error", ErrorMode::Skip),
    ("send-to-error", ErrorMode::Keep),
];

/// Reads a source or a pipeline. Its rows go to [`JobOptions::to`], in place of any sink.
pub(super) fn read(mut top: Object<'_>, options: &JobOptions) -> Result<Transfer> {
    top.flatten("config")?;
    let reader = match top.take(&["stages"])? {
        Some(stages) => read_source(only_source(&stages)?)?,
        None => read_source(top)?,
    };
    let Some(to) = &options.to else {
        let error = Error::invalid("CDAP's sinks are not run");
        return Err(advice::set_to(error, "to get the rows as Parquet"));
    };
    let writer = Writer::parquet(to);
    Ok(Transfer { reader, writer })
}

/// The object that describes a stage's plugin, which may be the stage itself.
fn plugin_of(mut stage: Object<'_>) -> Result<Object<'_>> {
    Ok(stage.read(&["plugin"], Node::object)?.unwrap_or(stage))
}

/// The one source among a pipeline's stages, of which no other may change the data.
fn only_source<'a>(stages: &Node<'a>) -> Result<Object<'a>> {
    let mut sources = Vec::new();
    for stage in stages.list()? {
        let mut plugin = plugin_of(stage.object()?)?;
        match plugin.require(&["type"])?.text()?.to_lowercase().as_str() {
            "batchsource" => sources.push(plugin),
            "batchsink" | "errortransform" | "postaction" | "alertpublisher" => {}
            other => {
                let name = plugin.require(&["name"])?.text()?;
                return Err(advice::move_to_sql(stage.fault(format!(
                    "the {other} stage {name} would change the data, and is not supported"
                ))));
            }
        }
    }
    match <[_; 1]>::try_from(sources) {
        Ok([only]) => Ok(only),
        Err(sources) => Err(stages.fault(format!(
            "expected one stage of the type batchsource, found {}",
            sources.len()
        ))),
    }
}

fn read_source(stage: Object<'_>) -> Result<Reader> {
    let mut plugin = plugin_of(stage)?;
    plugin.require(&["name"])?.expect_one_of(&["MongoDB"])?;
    if let Some(kind) = plugin.take(&["type"])? {
        kind.expect_one_of(&["batchsource"])?;
    }
    let mut properties = plugin.require(&["properties"])?.object()?;

    let mut reader = Reader::new(read_connection(&mut properties)?);
    if let Some(query) = properties.read(&["inputQuery"], Node::document)? {
        reader.options.add("query", query);
    }
    if let Some(mode) = properties.read(&["on-error"], |mode| mode.choice(&ERROR_MODES))?
        && mode != ErrorMode::Fail
    {
        reader.options.add("on_error", "skip");
        reader.keeps_rejects = mode == ErrorMode::Keep;
    }
    let fields = properties.read(&["schema"], avro::read_schema)?;
    for field in fields.unwrap_or_default() {
        // As text, such a name would be taken for a path or a constant.
        let name = if field.name.contains(['.', '\'']) {
            EntryName::Fields(vec![field.name])
        } else {
            EntryName::Text(field.name)
        };
        let mut entry = MappingEntry::new(name);
        entry.required = !field.data_type.nullable;
        reader.entries.push(entry);
        let types = reader.types.get_or_insert_default();
        types.push(field.data_type.sql);
    }
    // The second login only serves to plan splits.
    properties.finish(&["referenceName", "authConnectionString"])?;
    Ok(reader)
}

fn read_connection(properties: &mut Object<'_>) -> Result<Connection> {
    let host = properties.require(&["host"])?;
    let port = properties.read(&["port"], Node::number::<u16>)?;
    let options = properties
        .read(&["connectionArguments"], read_arguments)?
        .unwrap_or_default();
    let collection = properties.require(&["collection"])?.text()?;
    let hosts = format!("{}:{}", host.text()?, port.unwrap_or(DEFAULT_PORT));
    Connection::at(&host, &hosts, collection, properties, options)
}

/// Reads `key=value;key=value`. It is split before it is bound, so that a value stays one value.
fn read_arguments(arguments: &Node<'_>) -> Result<Vec<UriOption>> {
    let mut options = Vec::new();
    for pair in arguments.template()?.split(';') {
        if pair.trim().is_empty() {
            continue;
        }
        let Some((key, value)) = pair.split_once('=') else {
            return Err(arguments.fault("expected key=value pairs with ; between them"));
        };
        options.push(UriOption {
            key: arguments.bind(key.trim())?,
            value: arguments.bind(value.trim())?,
        });
    }
    Ok(options)
}
