//! One timed run of datafusion-table-providers, printed as JSON.
//!
//! usage: providers-peer URI COLLECTION [FILE.parquet]

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::prelude::SessionContext;
use datafusion_table_providers::mongodb::MongoDBTableFactory;
use datafusion_table_providers::mongodb::connection_pool::MongoDBConnectionPool;
use datafusion_table_providers::util::secrets::to_secret_map;
use futures::TryStreamExt;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [uri, collection, files @ ..] = arguments.as_slice() else {
        return Err("usage: providers-peer URI COLLECTION [FILE.parquet]".into());
    };

    let start = Instant::now();
    let options = HashMap::from([("connection_string".to_string(), format!("{uri}?tls=false"))]);
    let pool = MongoDBConnectionPool::new(to_secret_map(options)).await?;
    let table = MongoDBTableFactory::new(Arc::new(pool))
        .table_provider(collection.as_str().into())
        .await?;
    let context = SessionContext::new();
    context.register_table("t", table)?;

    let rows = match files.first() {
        None => scan(&context).await?,
        Some(file) => export(&context, file).await?,
    };
    let seconds = start.elapsed().as_secs_f64();
    println!(r#"{{"rows": {rows}, "seconds": {seconds}}}"#);
    Ok(())
}

/// Reads the table `t`, and gives the number of its rows.
async fn scan(context: &SessionContext) -> Result<u64> {
    let mut batches = context.table("t").await?.execute_stream().await?;
    let mut rows = 0;
    while let Some(batch) = batches.try_next().await? {
        rows += batch.num_rows() as u64;
    }
    Ok(rows)
}

/// Writes the table `t` to a Parquet file, and gives the number of its rows.
async fn export(context: &SessionContext, file: &str) -> Result<u64> {
    let copy = context.sql(&format!("COPY t TO '{file}'")).await?;
    let counts = copy.collect().await?;
    Ok(counts[0].column(0).as_primitive::<UInt64Type>().value(0))
}
