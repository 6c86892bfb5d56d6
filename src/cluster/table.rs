//! A table, and the ranges of its scan, as plain data with no credentials, for another process to read.

use std::sync::Arc;

use bson::{Bson, Document, Timestamp, doc};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::Expr;
use datafusion::prelude::SessionConfig;
use mongodb::options::Hint;
use serde::{Deserialize, Serialize};

use crate::cluster::wire;
use crate::decode::Misfits;
use crate::error::{Error, Result};
use crate::files::Location;
use crate::pushdown::Target;
use crate::raw::time::Zone;
use crate::schema::{Column, JsonStyle, OnError, Origin, Rules};
use crate::source::Dataset;
use crate::source::SourceRegistry;
use crate::source::server::{IdRange, Reading, Share};
use crate::table::builder::Place;
use crate::table::columns::Evidence;
use crate::table::scan::{Ledger, MaxErrors, TableSpec};
use crate::table::{MongoTable, TableBuilder};

/// A range is a task, so it is what a failure repeats, and it ends in files of its own.
const RANGE_BYTES: u64 = 1 << 30;
const MAX_RANGES: u64 = 16_384;

#[derive(Serialize, Deserialize)]
struct Description {
    id: u64,
    place: Described,
    schema: wire::Bytes,
    /// The origin of each, and whether it is inferred and required.
    columns: Vec<(Origin, bool, bool)>,
    on_error: OnError,
    zone: String,
    json: JsonStyle,
    max_errors: Option<MaxErrors>,
    rejects: Option<String>,
    pushdown: bool,
}

#[derive(Serialize, Deserialize)]
enum Described {
    /// `reading` is BSON, which JSON would not keep as it is.
    Collection {
        connection: String,
        database: String,
        collection: String,
        reading: wire::Bytes,
    },
    Dump(String),
}

fn describe_reading(reading: &Reading) -> Result<wire::Bytes> {
    let hint = match &reading.hint {
        Some(Hint::Keys(keys)) => Bson::from(keys),
        Some(Hint::Name(name)) => name.into(),
        _ => Bson::Null,
    };
    let document = doc! {
        "query": &reading.query, "pipeline": reading.pipeline.clone(), "hint": hint, "batch_size": reading.batch_size.map(i64::from),
        "parallelism": reading.parallelism.map(|cursors| cursors as i64), "snapshot": reading.snapshot, "skip_absent": reading.skip_absent,
    };
    Ok(wire::Bytes::new(&document.to_vec()?))
}

fn restore_reading(bytes: &wire::Bytes) -> Result<Reading> {
    let document = Document::from_reader(&*bytes.to_vec()?)?;
    Ok(Reading {
        query: document.get_document("query")?.clone(),
        pipeline: document.get_array("pipeline").ok().map(|stages| {
            stages
                .iter()
                .filter_map(Bson::as_document)
                .cloned()
                .collect()
        }),
        hint: match document.get("hint") {
            Some(Bson::Document(keys)) => Some(Hint::Keys(keys.clone())),
            other => other
                .and_then(Bson::as_str)
                .map(|name| Hint::Name(name.to_owned())),
        },
        batch_size: document.get_i64("batch_size").ok().map(|size| size as u32),
        parallelism: document
            .get_i64("parallelism")
            .ok()
            .map(|cursors| cursors as usize),
        snapshot: document.get_bool("snapshot")?,
        skip_absent: document.get_bool("skip_absent")?,
        ..Reading::default()
    })
}

impl MongoTable {
    /// The table as [`Session::table_from_bytes`](crate::Session::table_from_bytes) takes it. Its server is only named.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let table = &self.table;
        let place = match &table.source {
            Dataset::Dump(location) => Described::Dump(location.absolute()),
            Dataset::Server { server, database, collection, reading } => Described::Collection {
                connection: server.name.clone().ok_or_else(|| {
                    Error::invalid(format!("{server} has a login, which never travels in a plan")).advise(
                        "Use LOCATION 'env:VARIABLE' or the name of a --source, and give every process the same",
                    )
                })?,
                database: database.clone(),
                collection: collection.clone(),
                reading: describe_reading(reading)?,
            },
        };
        wire::encode(&Description {
            id: table.id,
            place,
            schema: wire::from_schema(&table.schema)?,
            columns: table
                .columns
                .iter()
                .map(|column| (column.origin.clone(), column.inferred, column.required))
                .collect(),
            on_error: table.rules.on_error,
            zone: table.rules.zone.name.to_string(),
            json: table.rules.json,
            max_errors: table.max_errors,
            rejects: table.rejects.as_ref().map(Location::absolute),
            pushdown: table.pushdown,
        })
    }

    pub(crate) fn from_bytes(
        bytes: &[u8],
        sources: &SourceRegistry,
        runtime: &RuntimeEnv,
    ) -> Result<Self> {
        let described: Description = wire::decode(bytes)?;
        let schema = wire::to_schema(&described.schema)?;
        let columns = schema.fields().iter().zip(described.columns);
        let table = TableSpec {
            source: match described.place {
                Described::Dump(location) => Dataset::Dump(Location::parse(&location, runtime)?),
                Described::Collection {
                    connection,
                    database,
                    collection,
                    reading,
                } => Dataset::Server {
                    server: sources.server(&connection),
                    database,
                    collection,
                    reading: Arc::new(restore_reading(&reading)?),
                },
            },
            columns: columns
                .map(|(field, (origin, inferred, required))| Column {
                    required,
                    ..Column::new(field.clone(), origin, inferred)
                })
                .collect(),
            rules: Rules {
                on_error: described.on_error,
                zone: Zone::new(&described.zone)?,
                json: described.json,
            },
            max_errors: described.max_errors,
            rejects: described
                .rejects
                .map(|folder| Location::parse(&folder, runtime))
                .transpose()?,
            pushdown: described.pushdown,
            profile: Arc::default(),
            id: described.id,
            schema,
        };
        let builder = TableBuilder::new(Place::Dump(String::new())).schema(table.schema.clone());
        let evidence = Evidence {
            profile: table.profile.clone(),
            whole: true,
            wanted: Vec::new(),
        };
        Ok(Self {
            table: Arc::new(table),
            origin: Arc::new((builder, evidence)),
            ends: Vec::new(),
        })
    }

    /// Cuts a scan with these filters into ranges that hold each document once, for [`range`](Self::range).
    ///
    /// The option `parallelism` sets their number. Without it there is one for each GiB, and `at_least` this many. What
    /// cannot be cut, or is found quicker through an index, is one range.
    pub async fn split(&self, filters: &[Expr], at_least: usize) -> Result<Vec<Vec<u8>>> {
        let opened = self.table.source.open().await?;
        let Some(first) = opened.collections().first() else {
            return Ok(vec![doc! {}.to_vec()?]);
        };
        let at = if first.reading.snapshot {
            Some(first.snapshot_time().await?)
        } else {
            None
        };
        let (at_least, mut parts) = (at_least.div_ceil(opened.collections().len()), Vec::new());
        let filters: Vec<_> = filters
            .iter()
            .cloned()
            .map(datafusion::logical_expr::expr_rewriter::unnormalize_col)
            .collect();
        for collection in opened.collections() {
            let target = Target {
                collated: collection.collated,
                indexes: &collection.indexes,
                ..Target::new(&self.table.columns, &self.table.rules)
            };
            let by_size = collection
                .bytes
                .unwrap_or(0)
                .div_ceil(RANGE_BYTES)
                .min(MAX_RANGES) as usize;
            let count = collection
                .reading
                .parallelism
                .unwrap_or(by_size.max(at_least));
            let whole =
                doc! { "collection": &collection.name, "uuid": collection.uuid.clone(), "at": at };
            if count < 2
                || !collection
                    .suits_ranges(&target.translate(&filters).superset())
                    .await
            {
                parts.push(whole.to_vec()?);
                continue;
            }
            for IdRange { start, end } in collection.ranges(count).await {
                parts.push(
                    whole
                        .clone()
                        .into_iter()
                        .chain(doc! { "start": start, "end": end })
                        .collect::<Document>()
                        .to_vec()?,
                );
            }
        }
        Ok(parts)
    }

    /// The table of the documents in one range of [`split`](Self::split).
    pub fn range(&self, range: &[u8]) -> Result<Self> {
        let (part, mut table) = (Document::from_reader(range)?, (*self.table).clone());
        if let Dataset::Server {
            collection,
            reading,
            ..
        } = &mut table.source
        {
            let range = part
                .get("start")
                .zip(part.get("end"))
                .map(|(start, end)| IdRange {
                    start: start.clone(),
                    end: end.clone(),
                });
            let at: Option<Timestamp> = part.get_timestamp("at").ok();
            let uuid = part
                .get("uuid")
                .filter(|uuid| **uuid != Bson::Null)
                .cloned();
            *collection = part.get_str("collection")?.to_owned();
            Arc::make_mut(reading).share = Some(Share { uuid, range, at });
        }
        // Only the sum over all ranges can tell.
        table
            .max_errors
            .take_if(|most| matches!(most, MaxErrors::Percent(_)));
        Ok(Self {
            table: Arc::new(table),
            ..self.clone()
        })
    }

    /// Reports what the scans of all ranges have counted, and holds it against `max_errors`.
    ///
    /// `sum` gives the sum of the scans' metrics of one name.
    pub async fn account(&self, config: &SessionConfig, sum: impl Fn(&str) -> u64) -> Result<()> {
        let misfits = Misfits {
            documents: sum("documents_with_misfit"),
            skipped_documents: sum("documents_skipped"),
            nulled_values: sum("values_nulled"),
            with_rest: sum("documents_with_rest"),
            ..Misfits::default()
        };
        if let Some(folder) = self
            .table
            .rejects
            .as_ref()
            .filter(|_| misfits.documents > 0)
        {
            crate::statement::StatementContext::of(config)
                .progress
                .clone()
                .update(|report| report.reject_files.push(folder.to_string()));
        }
        let (documents, bytes) = (sum("documents"), sum("bytes"));
        let ledger = Ledger::open(
            &self.table,
            &self.table.source.open().await?,
            &crate::statement::StatementContext::of(config),
        );
        let mut ledger = ledger.lock().await;
        ledger.add(documents, bytes, misfits).await?;
        ledger.close().await
    }
}
