//! What a job reads.

use super::connection::Connection;
use super::entries::read_entries;
use super::node::Node;
use super::object::Object;
use super::quoting::SqlOptions;
use crate::error::Result;
use crate::schema::{MappedType, MappingEntry};

/// The settings of a reader that do not change the data.
const TUNING: [&str; 7] = [
    "cursorTimeoutInMs",
    "splitFactor",
    "useSplitVector",
    "envType",
    "tableComment",
    "splitKey",
    "guid",
];

/// The collection that a job reads, and how.
pub(super) struct Reader {
    pub connection: Connection,
    /// The mapping. With no entries, the columns are inferred.
    pub entries: Vec<MappingEntry>,
    /// The SQL type of each entry, where the reader gives them.
    pub types: Option<Vec<String>>,
    /// The options of the table that is read.
    pub options: SqlOptions,
    /// Whether a field whose name holds a dot is tried before the path, as in DataX.
    pub dotted_names_first: bool,
    /// Whether the documents that are skipped are written to a folder of rejects.
    pub keeps_rejects: bool,
}

impl Reader {
    pub fn new(connection: Connection) -> Self {
        Self {
            connection,
            entries: Vec::new(),
            types: None,
            options: SqlOptions::default(),
            dotted_names_first: false,
            keeps_rejects: false,
        }
    }

    /// Reads the `mongodbreader` of Addax and DataX, or the `mongodb` step of DataWorks.
    pub fn read(mut settings: Object<'_>) -> Result<Self> {
        let is_addax = settings.has("connection");
        let is_dataworks = settings.has("datasource");
        let mut reader = Self::new(Connection::read(&mut settings)?);
        reader.dotted_names_first = !is_addax && !is_dataworks;
        // Addax passes over the collections of a range such as `log_[0-9]` that do not exist.
        if is_addax && reader.connection.collection.contains('[') {
            reader.options.add("skip_absent", true);
        }

        reader.entries = read_entries(&settings.require(&["column"])?)?;
        for entry in &mut reader.entries {
            // These tools have one integer type, of 64 bits.
            if entry.has_type(MappedType::Int) {
                entry.mapped_type = Some(MappedType::Long);
            }
        }

        if let Some(query) = settings.read(&["query"], Node::document)?
            && query != "{}"
        {
            reader.options.add("query", query);
        }
        if let Some(hint) = settings.read(&["hint"], read_hint)? {
            reader.options.add("hint", hint);
        }
        if let Some(size @ 1..) = settings.read(&["fetchSize", "batchSize"], Node::number::<u32>)? {
            reader.options.add("batch_size", size);
        }
        if let Some(style) = settings.take(&["decimal128OutputType"])? {
            style.expect_one_of(&["bigDecimal", "string", "default"])?;
        }
        settings.finish(&TUNING)?;
        Ok(reader)
    }
}

/// A hint is either the keys of an index or its name.
fn read_hint(hint: &Node<'_>) -> Result<String> {
    if hint.template()?.trim_start().starts_with('{') {
        hint.document()
    } else {
        hint.text()
    }
}
