//! One timed run of datafusion-table-providers: `table-providers-peer URI COLLECTION [FILE.parquet]`.

use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::prelude::SessionContext;
use datafusion_table_providers::mongodb::MongoDBTableFactory;
use datafusion_table_providers::mongodb::connection_pool::MongoDBConnectionPool;
use datafusion_table_providers::util::secrets::to_secret_map;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [uri, collection, file @ ..] = &arguments[..] else { return Err("expected URI COLLECTION [FILE]".into()) };
    let (start, context) = (Instant::now(), SessionContext::new());
    let pool = MongoDBConnectionPool::new(to_secret_map([("connection_string".to_owned(), format!("{uri}?tls=false"))].into())).await?;
    let table = context.read_table(MongoDBTableFactory::new(Arc::new(pool)).table_provider(collection.as_str().into()).await?)?;
    let rows = match file {
        [] => table.collect().await?.iter().map(|batch| batch.num_rows() as u64).sum(),
        [file, ..] => table.write_parquet(file, Default::default(), None).await?[0].column(0).as_primitive::<UInt64Type>().value(0),
    };
    println!(r#"{{"rows": {rows}, "seconds": {}}}"#, start.elapsed().as_secs_f64());
    Ok(())
}
