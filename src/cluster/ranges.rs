//! Cuts a scan into ranges that other processes read, and adds up what they have counted.

use std::sync::Arc;

use bson::{Bson, Timestamp};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::prelude::SessionConfig;
use serde::{Deserialize, Serialize};

use super::wire::{self, Packed};
use crate::decode::Misfits;
use crate::error::{Result, refuse};
use crate::pushdown::Translator;
use crate::source::Dataset;
use crate::source::server::{Collection, IdRange, Share};
use crate::statement::StatementContext;
use crate::table::MongoTable;
use crate::table::scan::{Ledger, MaxErrors, ReadTime, TableSpec};

/// The size that a range aims at.
///
/// Each range is one task, so this is how much a failure repeats, and how much goes into the files
/// that one task writes.
const RANGE_BYTES: u64 = 1 << 30;
const MAX_RANGES: u64 = 16_384;

/// The documents that one task reads.
#[derive(Serialize, Deserialize)]
enum ScanRange {
    /// A dump cannot be cut.
    WholeDump,
    Collection(Box<CollectionRange>),
}

/// Some or all of one collection.
#[derive(Serialize, Deserialize)]
struct CollectionRange {
    /// The collection's own name, since a table may span several.
    name: String,
    /// By this the reader checks that its server is the one that the scan was planned on.
    uuid: Option<Packed<Bson>>,
    /// Without bounds the range is the whole collection.
    bounds: Option<IdBounds>,
    /// The cluster time at which every range of a snapshot is read.
    at: Option<Timestamp>,
}

/// An [`IdRange`] whose ends keep their BSON types.
#[derive(Serialize, Deserialize)]
struct IdBounds {
    start: Packed<Bson>,
    end: Packed<Bson>,
}

impl CollectionRange {
    fn new(name: &str, share: Share) -> Self {
        Self {
            name: name.to_owned(),
            uuid: share.uuid.map(Packed),
            bounds: share.range.map(|range| IdBounds {
                start: Packed(range.start),
                end: Packed(range.end),
            }),
            at: share.at,
        }
    }

    fn into_share(self) -> Share {
        Share {
            uuid: self.uuid.map(|uuid| uuid.0),
            range: self.bounds.map(|bounds| IdRange {
                start: bounds.start.0,
                end: bounds.end.0,
            }),
            at: self.at,
        }
    }

    fn into_bytes(self) -> Result<Vec<u8>> {
        wire::encode(&ScanRange::Collection(Box::new(self)))
    }
}

impl MongoTable {
    /// Cuts a scan with these filters into ranges that together hold each document once.
    ///
    /// The option `parallelism` sets their number. Without it there is one for each GiB, and
    /// `at_least` this many. What cannot be cut, or is found quicker through an index, is one
    /// range. [`table_in_range`] reads one.
    pub async fn split(&self, filters: &[Expr], at_least: usize) -> Result<Vec<Vec<u8>>> {
        split_scan(self, &SessionConfig::new(), filters, at_least).await
    }
}

/// The same as [`MongoTable::split`], with the ranges at the cluster time of a whole statement.
///
/// `config` is that of the state that [`Cluster::run`](super::Cluster::run) was given.
pub async fn split_scan(
    table: &MongoTable,
    config: &SessionConfig,
    filters: &[Expr],
    at_least: usize,
) -> Result<Vec<Vec<u8>>> {
    let statement = StatementContext::of(config);
    let (opened, Some(time)) = ReadTime::open(table.dataset(), &statement).await? else {
        return Ok(vec![wire::encode(&ScanRange::WholeDump)?]);
    };
    statement.progress.read_at(time.at);
    let collections = opened.collections();
    let at_least_each = at_least.div_ceil(collections.len().max(1));
    let filters: Vec<_> = filters.iter().cloned().map(unnormalize_col).collect();

    let mut ranges = Vec::new();
    for collection in collections {
        for range in id_ranges(&table.spec, collection, &filters, at_least_each).await {
            let share = Share {
                uuid: collection.uuid.clone(),
                range,
                at: time.at,
            };
            ranges.push(CollectionRange::new(&collection.name, share).into_bytes()?);
        }
    }
    tracing::debug!(table = %table.dataset(), ranges = ranges.len(), "split a scan");
    Ok(ranges)
}

/// The ranges of `_id` that `collection` is read in, or a single `None` if it is read whole.
async fn id_ranges(
    spec: &TableSpec,
    collection: &Collection,
    filters: &[Expr],
    at_least: usize,
) -> Vec<Option<IdRange>> {
    let count = range_count(collection.reading.parallelism, collection.bytes, at_least);
    if count < 2 {
        return vec![None];
    }
    let target = Translator {
        collated: collection.collated,
        indexes: &collection.indexes,
        ..Translator::new(&spec.columns, &spec.rules)
    };
    let query = target.translate(filters).superset();
    if !collection.suits_ranges(&query).await {
        return vec![None];
    }
    let ranges = collection.ranges(count).await;
    ranges.into_iter().map(Some).collect()
}

fn range_count(parallelism: Option<usize>, bytes: Option<u64>, at_least: usize) -> usize {
    let by_size = bytes.unwrap_or(0).div_ceil(RANGE_BYTES).min(MAX_RANGES) as usize;
    parallelism.unwrap_or(by_size.max(at_least))
}

/// The table of the documents in one range of [`MongoTable::split`].
pub fn table_in_range(table: &MongoTable, range: &[u8]) -> Result<MongoTable> {
    let range: ScanRange = wire::decode(range)?;
    let mut spec = TableSpec::clone(&table.spec);
    if let Dataset::Server {
        collection,
        reading,
        ..
    } = &mut spec.dataset
    {
        let ScanRange::Collection(range) = range else {
            refuse!("the range is of a dump, and the table is not");
        };
        collection.clone_from(&range.name);
        Arc::make_mut(reading).share = Some(range.into_share());
    }
    // One range may have more than its share of the misfits. So a percentage is judged only for
    // all ranges together, by `account_for_scan`.
    if matches!(spec.max_errors, Some(MaxErrors::Percent(_))) {
        spec.max_errors = None;
    }
    let mut narrowed = table.clone();
    narrowed.spec = Arc::new(spec);
    Ok(narrowed)
}

/// Adds what the ranges of one scan have counted to the statement's report, and fails if that is
/// more misfits than `max_errors` allows.
///
/// `config` is that of the state that [`Cluster::run`](super::Cluster::run) was given. `sum` gives
/// the sum, over all ranges, of the scan's metric of a name.
pub async fn account_for_scan(
    table: &MongoTable,
    config: &SessionConfig,
    sum: impl Fn(&str) -> u64,
) -> Result<()> {
    let statement = StatementContext::of(config);
    let documents = sum("documents");
    let bytes = sum("bytes");
    let misfits = Misfits {
        documents: sum("documents_with_misfit"),
        skipped_documents: sum("documents_skipped"),
        nulled_values: sum("values_nulled"),
        with_rest: sum("documents_with_rest"),
        ..Misfits::default()
    };
    if sum("snapshots_lost") > 0 {
        let cause = "a task could not read at the statement's cluster time";
        statement
            .progress
            .leave_snapshot(&table.dataset().to_string(), cause);
    }
    // The tasks have written the files, and only their folder is known here.
    if let Some(folder) = &table.spec.rejects
        && misfits.documents > 0
    {
        statement
            .progress
            .update(|report| report.reject_files.push(folder.to_string()));
    }
    let opened = table.dataset().open().await?;
    let mut ledger = Ledger::new(&table.spec, &opened, &statement);
    ledger.add(documents, bytes, misfits).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::table::tests::orders;
    use crate::source::server::ReadOptions;

    #[test]
    fn there_is_a_range_for_each_gibibyte_within_bounds() {
        let cases = [
            (None, None, 8),
            (None, Some(1 << 20), 8),
            (None, Some((100 << 30) + 1), 101),
            (None, Some(u64::MAX), 16_384),
            (Some(2), Some(100 << 30), 2),
        ];
        for (parallelism, bytes, expected) in cases {
            assert_eq!(range_count(parallelism, bytes, 8), expected);
        }
    }

    #[test]
    fn a_range_names_its_collection_and_share_and_judges_no_percentage() {
        let share = Share {
            uuid: Some(bson::Uuid::from_bytes([1; 16]).into()),
            range: Some(IdRange {
                start: Bson::Null,
                end: Bson::Int64(5),
            }),
            at: Some(Timestamp {
                time: u32::MAX,
                increment: 3,
            }),
        };
        let range = CollectionRange::new("orders_01", share.clone());
        let whole = orders(Some("crm"), ReadOptions::default());

        let narrowed = table_in_range(&whole, &range.into_bytes().unwrap()).unwrap();
        assert_eq!(narrowed.dataset().to_string(), "shop.orders_01");
        assert_eq!(narrowed.spec.max_errors, None);
        let Dataset::Server { reading, .. } = narrowed.dataset() else {
            panic!("not a collection");
        };
        assert_eq!(format!("{:?}", reading.share), format!("{:?}", Some(share)));
    }
}
