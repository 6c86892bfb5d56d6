//! What scans and writes take from their context, and what a scan leaves when it is dropped early.

use std::sync::Arc;

use datafusion_mongodb::bson::{Bson, Document, doc};
use datafusion_mongodb::datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion_mongodb::datafusion::execution::memory_pool::{
    FairSpillPool, MemoryPool, PeakRecordingPool,
};
use datafusion_mongodb::datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion_mongodb::datafusion::physical_plan::collect;
use datafusion_mongodb::datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_mongodb::{Error, ErrorKind, MaxErrors, MongoTable, OnError, TableBuilder};
use futures::TryStreamExt;
use object_store::ObjectStore;
use object_store::memory::InMemory;

use crate::assert_has;
use crate::fixture::{Fixture, eventually, lines};

/// The filter cannot go to the server, so the limit stays above it and the scan is dropped early.
const DROPS_THE_SCAN: &str = "SELECT _id FROM t WHERE _id + n > 12 LIMIT 2";

/// 1,000 documents, of which the first five have text where the others have a number.
fn misfits_first(filler_bytes: usize) -> impl Iterator<Item = Document> {
    (0..1000).map(move |id| {
        let n = if id < 5 { "x".into() } else { Bson::from(id) };
        doc! { "_id": id, "n": n, "filler": "x".repeat(filler_bytes) }
    })
}

/// 20 MB of documents.
async fn large_fixture() -> Fixture {
    let document = |id| doc! { "_id": id, "n": id % 50, "filler": format!("{id:01000}") };
    Fixture::with((0..20_000).map(document)).await
}

fn collection(fixture: &Fixture) -> TableBuilder {
    let database = &fixture.database;
    MongoTable::builder(database.client().clone(), database.name(), "c")
}

/// Reads `_id` and `n` as numbers, and skips the documents where they are not.
fn skipping(table: TableBuilder) -> TableBuilder {
    let fields = ["_id", "n"].map(|name| Field::new(name, DataType::Int32, true));
    table
        .schema(Arc::new(Schema::new(fields.to_vec())))
        .on_error(OnError::Skip)
}

/// Runs `query` with `table` as `t`.
async fn rows(
    context: &SessionContext,
    table: TableBuilder,
    query: &str,
) -> Result<Vec<String>, Error> {
    context.deregister_table("t")?;
    context.register_table("t", Arc::new(table.build().await?))?;
    Ok(lines(&context.sql(query).await?.collect().await?))
}

fn context_with_pool(bytes: usize) -> (SessionContext, Arc<PeakRecordingPool>) {
    let pool = Arc::new(PeakRecordingPool::new(Arc::new(FairSpillPool::new(bytes))));
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(pool.clone());
    let config = SessionConfig::new()
        .with_target_partitions(2)
        .with_batch_size(256)
        .with_sort_spill_reservation_bytes(1 << 20);
    let context = SessionContext::new_with_config_rt(config, runtime.build_arc().unwrap());
    (context, pool)
}

/// The tasks of a scan that was dropped end a moment after it.
async fn assert_released(pool: &PeakRecordingPool) {
    eventually("an empty pool", async || pool.reserved() == 0).await;
}

fn reject_lines(fixture: &Fixture, folder: &str) -> Vec<usize> {
    let lines_of = |name: &String| {
        let text = std::fs::read_to_string(fixture.path(folder).join(name)).unwrap();
        text.lines().count()
    };
    fixture.files(folder).iter().map(lines_of).collect()
}

#[tokio::test]
async fn a_limit_above_the_scan_skips_no_percentage_and_loses_no_rejects() {
    let fixture = Fixture::with(misfits_first(5000)).await;
    let dump: Vec<_> = misfits_first(5000)
        .flat_map(|document| document.to_vec().unwrap())
        .collect();
    fixture.write("c.bson", dump);
    let dump = MongoTable::dump(fixture.path("c.bson").to_string_lossy());
    // Batches of one row let the filter pass its first rows on at once.
    let context = SessionContext::new_with_config(SessionConfig::new().with_batch_size(1));

    // The first batch of either source has less than half of the documents, and all the misfits.
    for (name, source) in [("server", collection(&fixture)), ("dump", dump)] {
        let table = |percent| {
            skipping(source.clone())
                .max_errors(MaxErrors::Percent(percent))
                .rejects(fixture.path(name).to_string_lossy())
        };
        let within = rows(&context, table(0.5), DROPS_THE_SCAN).await;
        assert_eq!(within.unwrap().len(), 2, "{name}");
        assert_eq!(reject_lines(&fixture, name), [5], "{name}");

        let beyond = rows(&context, table(0.4), DROPS_THE_SCAN).await;
        let error = beyond.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Misfit);
        assert_has!(error.message(), "5 of 1000 documents", "max_errors is 0.4%");
        assert_eq!(reject_lines(&fixture, name), [5, 5], "{name}");
    }
}

#[tokio::test]
async fn rejects_are_stored_before_the_first_row_is_delivered() {
    let fixture = Fixture::with(misfits_first(0)).await;
    let table = skipping(collection(&fixture)).rejects(fixture.path("bad").to_string_lossy());
    let table = Arc::new(table.build().await.unwrap());
    let frame = SessionContext::new().read_table(table).unwrap();
    let mut stream = frame.execute_stream().await.unwrap();
    assert!(stream.try_next().await.unwrap().unwrap().num_rows() < 995);
    assert_eq!(reject_lines(&fixture, "bad"), [5]);
}

#[tokio::test]
async fn rejects_go_to_one_local_file_or_to_an_object_for_each_batch() {
    let fixture = Fixture::with(misfits_first(0)).await;
    let context = SessionContext::new();
    let store = Arc::new(InMemory::new());
    context.register_object_store(&"mem://bucket".parse().unwrap(), store.clone());
    for folder in [&fixture.path("bad").to_string_lossy(), "mem://bucket/bad"] {
        let table = skipping(collection(&fixture))
            .batch_size(2)
            .runtime(context.runtime_env())
            .rejects(folder);
        let count = rows(&context, table, "SELECT count(*) FROM t").await;
        assert_eq!(count.unwrap(), ["995"]);
    }
    assert_eq!(reject_lines(&fixture, "bad"), [5]);
    let objects: Vec<_> = store.list(None).try_collect().await.unwrap();
    assert_eq!(objects.len(), 3);
}

#[tokio::test]
async fn a_scan_reserves_its_batches_and_releases_them() {
    let fixture = large_fixture().await;
    let (context, pool) = context_with_pool(1 << 30);
    let table = || collection(&fixture).batch_size(2000);
    let all = rows(&context, table(), "SELECT filler FROM t").await;
    assert_eq!(all.unwrap().len(), 20_000);
    assert!(pool.peak_reserved() > 2_000_000, "{pool:?}");
    assert_released(&pool).await;

    let first = rows(&context, table(), DROPS_THE_SCAN).await;
    assert_eq!(first.unwrap().len(), 2);
    assert_released(&pool).await;
}

#[tokio::test]
async fn a_scan_goes_on_without_memory_and_leaves_room_for_a_sort() {
    let fixture = large_fixture().await;
    let table = || collection(&fixture).batch_size(500);
    let (context, pool) = context_with_pool(1);
    let all = rows(&context, table(), "SELECT filler FROM t").await;
    assert_eq!(all.unwrap().len(), 20_000);
    assert_eq!(pool.peak_reserved(), 0);

    let (context, pool) = context_with_pool(16 << 20);
    let sort = "SELECT _id, filler FROM t ORDER BY filler DESC";
    let sorted = rows(&context, table(), sort).await.unwrap();
    assert_eq!(sorted.len(), 20_000);
    assert!(sorted[0].starts_with("19999|"));
    let groups = "SELECT count(*) FROM (SELECT DISTINCT filler FROM t)";
    assert_eq!(rows(&context, table(), groups).await.unwrap(), ["20000"]);
    assert_released(&pool).await;
}

#[tokio::test]
async fn an_export_reserves_what_it_is_allowed_and_spills_the_rest() {
    let fixture = Fixture::with([]).await;
    for (limit, least_peak, spills) in [(1 << 30, 20_000_000, false), (1 << 20, 0, true)] {
        let (context, pool) = context_with_pool(limit);
        let disk = context.runtime_env().disk_manager.clone();
        let session = fixture.builder().context(context).build().await.unwrap();
        let copy = format!(
            "COPY (SELECT value AS n, repeat('x', 1000) AS filler, value % 50 AS pt \
             FROM range(20000)) TO '${{dir}}/{limit}/' PARTITIONED BY (pt)"
        );
        let written = session.sql(&copy).await.unwrap().report.written.unwrap();
        assert_eq!(written.files, 50);
        assert!(
            (least_peak..=limit).contains(&pool.peak_reserved()),
            "{pool:?}"
        );
        assert_released(&pool).await;
        // The disk manager makes its folder when it is first asked for a file.
        assert_eq!(!disk.temp_dir_paths().is_empty(), spills);
        assert_eq!(disk.used_disk_space(), 0);

        let check = format!(
            "SELECT count(DISTINCT n), count(*) FILTER (WHERE n % 50 = CAST(pt AS INT)) \
             FROM '${{dir}}/{limit}/'"
        );
        assert_eq!(fixture.rows(&check).await, ["20000|20000"]);
    }
}

#[tokio::test]
async fn a_scan_reports_its_compute_time() {
    let fixture = Fixture::with(misfits_first(100)).await;
    let context = SessionContext::new();
    let table = Arc::new(collection(&fixture).build().await.unwrap());
    let frame = context.read_table(table).unwrap();
    let plan = frame.create_physical_plan().await.unwrap();
    collect(plan.clone(), context.task_ctx()).await.unwrap();

    let mut scan = &plan;
    while scan.name() != "MongoScanExec" {
        scan = scan.children()[0];
    }
    let metrics = scan.metrics().unwrap();
    let metric = |name| metrics.sum_by_name(name).unwrap().as_usize();
    assert_eq!(metric("documents"), 1000);
    assert!(metric("decode_time") > 1000);
    assert!(metrics.elapsed_compute().unwrap() >= metric("decode_time"));
}
