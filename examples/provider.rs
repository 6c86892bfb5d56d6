//! A table in a DataFusion context of your own.
//!
//! `cargo run --example provider` reads the example dump. Add a URI to read `shop.orders`
//! from a server.

use std::sync::Arc;

use datafusion_mongodb::datafusion::prelude::SessionContext;
use datafusion_mongodb::mongodb::Client;
use datafusion_mongodb::{MongoTable, OnError};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = match std::env::args().nth(1) {
        Some(uri) => Some(Client::with_uri_str(uri).await?),
        None => None,
    };
    let builder = match &client {
        Some(client) => MongoTable::builder(client.clone(), "shop", "orders"),
        None => MongoTable::dump("examples/data/shop/orders.json"),
    };
    let orders = builder
        .mapping(r#"["_id", "amount", "address.city"]"#.parse()?)
        .on_error(OnError::Null)
        .build()
        .await?;

    let context = SessionContext::new();
    context.register_table("orders", Arc::new(orders))?;
    context
        .sql("SELECT city, sum(amount) FROM orders GROUP BY city ORDER BY city")
        .await?
        .show()
        .await?;
    if let Some(client) = client {
        client.shutdown().await;
    }
    Ok(())
}
