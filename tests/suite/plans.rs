//! Writes as plans: from a `DataFrame` in a user's own context, and under a second run.

use std::sync::Arc;

use datafusion_mongodb::bson::{Document, doc};
use datafusion_mongodb::datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion_mongodb::datafusion::dataframe::DataFrameWriteOptions;
use datafusion_mongodb::datafusion::logical_expr::dml::InsertOp;
use datafusion_mongodb::datafusion::physical_plan::collect;
use datafusion_mongodb::datafusion::prelude::SessionContext;
use datafusion_mongodb::{Error, ErrorKind, FileTable, MongoTable, MongoTableFactory};

use crate::fixture::{Fixture, lines};
use crate::{assert_has, docs};

/// A stock context with the collection as `c`, and a table `lake (n BIGINT, pt STRING)`.
async fn own_context(fixture: &Fixture) -> (SessionContext, FileTable) {
    let context = SessionContext::new();
    let database = &fixture.database;
    let collection = MongoTable::builder(database.client().clone(), database.name(), "c");
    context
        .register_table("c", Arc::new(collection.build().await.unwrap()))
        .unwrap();
    let columns = Schema::new(vec![
        Field::new("n", DataType::Int64, true),
        Field::new("pt", DataType::Utf8, true),
    ]);
    let lake = FileTable::parquet(fixture.path("lake").to_string_lossy())
        .schema(Arc::new(columns))
        .partitioned_by(["pt"])
        .build(&context.state())
        .await
        .unwrap();
    context
        .register_table("lake", Arc::new(lake.clone()))
        .unwrap();
    (context, lake)
}

async fn rows(context: &SessionContext, sql: &str) -> Result<Vec<String>, Error> {
    Ok(lines(&context.sql(sql).await?.collect().await?))
}

const LAKE: &str = "SELECT n, pt FROM lake ORDER BY pt, n";

#[tokio::test]
async fn a_data_frame_overwrites_one_partition_with_our_conversions_and_commit() {
    let fixture = Fixture::with(docs!("n": 1.0, 2.0, 3.7)).await;
    let (context, lake) = own_context(&fixture).await;
    let overwrite = async |day: &str, condition: &str| {
        let sql = format!("SELECT n FROM c WHERE {condition}");
        let frame = context.sql(&sql).await.unwrap();
        lake.writer().partition("pt", day).overwrite(frame).await
    };
    overwrite("20230201", "_id = 1").await.unwrap();
    overwrite("20230202", "_id = 1").await.unwrap();
    let report = overwrite("20230202", "_id = 2").await.unwrap();
    assert_eq!(report.documents_read, 1);
    assert_eq!(report.written.unwrap().partitions[0].old_rows, Some(1));
    let files = fixture.files("lake");

    let fraction = overwrite("20230202", "true").await.unwrap_err();
    assert_eq!(fraction.kind(), ErrorKind::Misfit);
    assert_has!(fraction.message(), "3.7");
    let nothing = overwrite("20230202", "_id = 9").await.unwrap_err();
    assert_has!(nothing.message(), "the query gave no rows");
    assert_eq!(fixture.files("lake"), files);
    assert_eq!(
        rows(&context, LAKE).await.unwrap(),
        ["1|20230201", "2|20230202"]
    );
}

#[tokio::test]
async fn write_table_pairs_by_name_and_cuts_no_fraction() {
    let fixture = Fixture::with(docs!("n": 1.0, 3.7)).await;
    let (context, _) = own_context(&fixture).await;
    let write = async |sql: &str| {
        let options = DataFrameWriteOptions::new().with_insert_operation(InsertOp::Overwrite);
        let frame = context.sql(sql).await.unwrap();
        frame
            .write_table("lake", options)
            .await
            .map_err(Error::from)
    };
    let count = write("SELECT 'a' AS pt, n FROM c WHERE _id = 1")
        .await
        .unwrap();
    assert_eq!(lines(&count), ["1"]);
    assert_has!(
        write("SELECT n, 'a' AS pt FROM c")
            .await
            .unwrap_err()
            .to_string(),
        "3.7"
    );
    assert_eq!(rows(&context, LAKE).await.unwrap(), ["1|a"]);
}

#[tokio::test]
async fn an_overwrite_that_reads_its_table_loses_no_append_made_after_its_planning() {
    let fixture = Fixture::with(docs!("n": 1)).await;
    let (context, _) = own_context(&fixture).await;
    let compact = "INSERT OVERWRITE lake SELECT n + 10, pt FROM lake";
    rows(&context, "INSERT INTO lake VALUES (1, 'a')")
        .await
        .unwrap();
    assert_has!(
        rows(&context, compact).await.unwrap_err().to_string(),
        "call datafusion_mongodb::register"
    );

    datafusion_mongodb::register(&context, MongoTableFactory::new()).unwrap();
    let stale = context
        .sql(compact)
        .await
        .unwrap()
        .create_physical_plan()
        .await
        .unwrap();
    rows(&context, "INSERT INTO lake VALUES (2, 'a')")
        .await
        .unwrap();
    let error = Error::from(collect(stale, context.task_ctx()).await.unwrap_err());
    assert_has!(error.message(), "another write changed");

    rows(&context, compact).await.unwrap();
    assert_eq!(rows(&context, LAKE).await.unwrap(), ["11|a", "12|a"]);
}

/// More documents than are sampled, of which a late one has text in `n`.
fn with_a_late_misfit() -> impl Iterator<Item = Document> {
    (0..60_000).map(|id| match id {
        58_123 => doc! { "_id": id, "n": "oops", "pad": "x".repeat(400) },
        _ => doc! { "_id": id, "n": id, "pad": "x".repeat(400) },
    })
}

#[tokio::test]
async fn a_second_run_doubles_no_row_of_a_text_table() {
    let fixture = Fixture::with(with_a_late_misfit()).await;
    for format in ["CSV", "JSON"] {
        let session = fixture.session().await;
        let script = format!(
            "CREATE EXTERNAL TABLE o (_id BIGINT, n STRING, pad STRING) STORED AS {format} \
             LOCATION '${{dir}}/{format}/'; INSERT INTO o SELECT _id, n, pad FROM c"
        );
        let report = session.sql(&script).await.unwrap().report;
        assert_has!(report.notices.concat(), "inferring from every document");
        let counts = session
            .sql("SELECT count(*), count(DISTINCT _id), max(n) FROM o")
            .await;
        assert_eq!(lines(&counts.unwrap().batches), ["60000|60000|oops"]);
    }
}

#[tokio::test]
async fn a_write_to_a_sink_without_a_commit_is_not_run_again() {
    let fixture = Fixture::with(with_a_late_misfit()).await;
    let script = "CREATE EXTERNAL TABLE o (n STRING, pad STRING) STORED AS ARROW \
                  LOCATION '${dir}/o/'; INSERT INTO o SELECT n, pad FROM c";
    assert_has!(fixture.error(script).await, "oops", "The type was inferred");
}

#[tokio::test]
async fn a_write_to_a_table_in_memory_is_run_again() {
    let fixture = Fixture::with(with_a_late_misfit()).await;
    let script = "CREATE TABLE o (n STRING); INSERT INTO o SELECT n FROM c; SELECT count(*) FROM o";
    assert_eq!(fixture.rows(script).await, ["60000"]);
}

#[tokio::test]
async fn explaining_a_write_shows_its_sink_and_writes_nothing() {
    let fixture = Fixture::with(docs!("n": 1)).await;
    let copy = "EXPLAIN COPY (SELECT n, 'a' AS pt FROM c) TO '${dir}/lake/' PARTITIONED BY (pt)";
    assert_has!(
        fixture.rows(copy).await.concat(),
        "FileSink",
        "partition=pt=a",
        "MongoScanExec"
    );
    assert!(!fixture.path("lake").exists());
    let insert = "EXPLAIN INSERT INTO c (n) VALUES (2)";
    assert_has!(fixture.rows(insert).await.concat(), "MongoSink");
    assert_eq!(fixture.rows("SELECT count(*) FROM c").await, ["1"]);
}
