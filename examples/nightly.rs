//! The nightly job in a DataFusion context of your own: one day of a collection overwrites its
//! partition of a Parquet table.
//!
//! `cargo run --example nightly` reads the example dump, and writes `lake/daily/pt=20230202/`.
//! Add a URI to read `shop.orders` from a server.

use std::sync::Arc;

use datafusion_mongodb::datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion_mongodb::datafusion::prelude::SessionContext;
use datafusion_mongodb::mongodb::Client;
use datafusion_mongodb::{FileTable, MongoTable, MongoTableFactory};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let context = SessionContext::new();
    datafusion_mongodb::install(&context)?;
    datafusion_mongodb::register(&context, MongoTableFactory::new())?;

    let client = match std::env::args().nth(1) {
        Some(uri) => Some(Client::with_uri_str(uri).await?),
        None => None,
    };
    let orders = match &client {
        Some(client) => MongoTable::builder(client.clone(), "shop", "orders"),
        None => MongoTable::dump("examples/data/shop/orders.json"),
    };
    context.register_table("orders", Arc::new(orders.build().await?))?;

    let columns = Schema::new(vec![
        Field::new("id", DataType::Utf8, true),
        Field::new("amount", DataType::Decimal128(38, 18), true),
        Field::new("pt", DataType::Utf8, true),
    ]);
    let lake = FileTable::parquet("lake/daily/")
        .schema(Arc::new(columns))
        .partitioned_by(["pt"])
        .build(&context.state())
        .await?;
    context.register_table("lake", Arc::new(lake.clone()))?;

    let day = context
        .sql(r#"SELECT _id, amount FROM orders WHERE CAST("createdAt" AS DATE) = '2023-02-02'"#)
        .await?;
    let report = lake
        .writer()
        .partition("pt", "20230202")
        .overwrite(day)
        .await?;
    println!("read {} documents", report.documents_read);

    context
        .sql("SELECT * FROM lake ORDER BY id")
        .await?
        .show()
        .await?;
    if let Some(client) = client {
        client.shutdown().await;
    }
    Ok(())
}
