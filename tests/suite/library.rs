//! The crate in a context that it did not make.

use std::sync::Arc;

use datafusion_mongodb::bson::doc;
use datafusion_mongodb::datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion_mongodb::datafusion::prelude::SessionContext;
use datafusion_mongodb::{
    Error, ErrorKind, MongoCatalog, MongoTable, MongoTableFactory, OnError, Session,
};

use crate::docs;
use crate::fixture::{Fixture, date, lines};

async fn rows(context: &SessionContext, query: &str) -> Result<Vec<String>, Error> {
    Ok(lines(&context.sql(query).await?.collect().await?))
}

#[tokio::test]
async fn a_table_works_in_a_plain_context() {
    let fixture = Fixture::with(docs!("v": 1, "x", 3)).await;
    let context = SessionContext::new();
    let builder = || {
        MongoTable::builder(
            fixture.database.client().clone(),
            fixture.database.name(),
            "c",
        )
    };
    let schema = |data_type| Arc::new(Schema::new(vec![Field::new("n", data_type, true)]));
    let mapped = || builder().mapping("'v'".parse().unwrap());
    for (name, table) in [
        ("inferred", builder().query(doc! { "_id": { "$gt": 1 } })),
        (
            "lenient",
            mapped()
                .schema(schema(DataType::UInt8))
                .on_error(OnError::Skip),
        ),
        ("strict", mapped().schema(schema(DataType::Int64))),
        ("view", mapped().schema(schema(DataType::Utf8View))),
    ] {
        context
            .register_table(name, Arc::new(table.build().await.unwrap()))
            .unwrap();
    }
    assert_eq!(
        rows(&context, "SELECT v FROM inferred WHERE v <> 'x'")
            .await
            .unwrap(),
        ["3"]
    );
    assert_eq!(
        rows(&context, "SELECT sum(n) FROM lenient").await.unwrap(),
        ["4"]
    );
    assert_eq!(
        rows(&context, "SELECT n FROM view WHERE n = '1'")
            .await
            .unwrap(),
        ["1"]
    );
    assert_eq!(
        rows(&context, "SELECT n FROM strict")
            .await
            .unwrap_err()
            .kind(),
        ErrorKind::Misfit
    );
}

#[tokio::test]
async fn the_factory_and_the_catalog_use_the_callers_client() {
    let fixture = Fixture::with(docs!("at": (date("9999-01-01T00:00:00Z")))).await;
    let context = SessionContext::new();
    let client = fixture.database.client();
    let database = fixture.database.name();
    datafusion_mongodb::register(
        &context,
        MongoTableFactory::new().with_client("mine", client.clone()),
    )
    .unwrap();
    context.register_catalog("mongo", Arc::new(MongoCatalog::new(client.clone())));
    rows(
        &context,
        "CREATE EXTERNAL TABLE t (_id STRING, at TIMESTAMP) STORED AS MONGODB LOCATION 'mine' \
         OPTIONS (collection 'c')",
    )
    .await
    .unwrap();
    assert_eq!(
        rows(&context, "SELECT * FROM t").await.unwrap(),
        ["1|9999-01-01T00:00:00.000Z"]
    );
    assert_eq!(
        rows(
            &context,
            &format!("SELECT count(*) FROM mongo.{database}.c")
        )
        .await
        .unwrap(),
        ["1"]
    );
}

#[tokio::test]
async fn a_session_wraps_a_context_and_keeps_its_tables() {
    let fixture = Fixture::with(docs!("n": 1, 2)).await;
    let context = SessionContext::new();
    rows(&context, "CREATE TABLE mine AS VALUES (2, 'two')")
        .await
        .unwrap();
    let session = Session::builder()
        .context(context.clone())
        .client(fixture.database.client().clone())
        .build()
        .await
        .unwrap();
    let query = "SELECT column2 FROM c JOIN mine ON n = column1";
    let spawned = tokio::spawn(async move { lines(&session.sql(query).await.unwrap().batches) });
    assert_eq!(spawned.await.unwrap(), ["two"]);
    assert_eq!(rows(&context, query).await.unwrap(), ["two"]);
}
