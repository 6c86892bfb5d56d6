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

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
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
        None => {
            let batches = context.table("t").await?.execute_stream().await?;
            batches
                .try_fold(0, async |rows, batch| Ok(rows + batch.num_rows() as u64))
                .await?
        }
        Some(file) => {
            let counts = context
                .sql(&format!("COPY t TO '{file}'"))
                .await?
                .collect()
                .await?;
            counts[0].column(0).as_primitive::<UInt64Type>().value(0)
        }
    };
    println!(
        r#"{{"rows": {rows}, "seconds": {}}}"#,
        start.elapsed().as_secs_f64()
    );
    Ok(())
}
