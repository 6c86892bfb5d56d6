//! The Rust side of `scripts/bench`. A timed task prints its result as JSON.
//!
//! ```text
//! speed URI initiate           makes the server a replica set
//! speed URI load [NAME SCALE]  fills the database with every shape, or with one
//! speed URI drain NAME         timed
//! speed URI sql SCRIPT         timed
//! speed URI dump NAME FILE     writes a collection as a .bson dump
//! speed URI restore NAME FILE  timed: inserts such a dump from memory, and builds its indexes
//! speed URI delay MS           prints the port of a loopback proxy that adds MS to each round trip
//! ```

mod delay;
mod shapes;

use std::error::Error;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::time::{Duration, Instant};

use datafusion_mongodb::bson::{Document, RawDocument, RawDocumentBuf, doc};
use datafusion_mongodb::mongodb::{Client, Database, IndexModel};
use datafusion_mongodb::{Progress, Session};
use futures::{StreamExt, TryStreamExt, stream};

use self::shapes::Shape;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The seed of every collection, so that each run of the benchmark reads the same documents.
const SEED: u64 = 2023;
const DOCUMENTS_PER_LOAD: u64 = 10_000;
const DOCUMENTS_PER_RESTORE: usize = 8192;
const RESTORE_CONNECTIONS: usize = 4;

/// The result of a timed task.
struct Timed {
    rows: u64,
    /// The size of the BSON that was read, or 0 where that is not counted.
    bytes: u64,
    seconds: f64,
}

impl Timed {
    /// A task that began at `start` and has just ended.
    fn since(start: Instant, rows: u64) -> Self {
        Self {
            rows,
            bytes: 0,
            seconds: start.elapsed().as_secs_f64(),
        }
    }

    fn print(&self) {
        let Self {
            rows,
            bytes,
            seconds,
        } = self;
        println!(r#"{{"rows": {rows}, "bytes": {bytes}, "seconds": {seconds}}}"#);
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench")
        .collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    let Some((uri, task)) = arguments.split_first() else {
        return Err("run scripts/bench".into());
    };
    let client = Client::with_uri_str(uri).await?;
    let database = client
        .default_database()
        .ok_or("the URI names no database")?;
    let host = uri.split('/').nth(2).unwrap_or_default();
    match task {
        ["initiate"] => initiate(&client, host).await?,
        ["load"] => load(&database, None, 1).await?,
        ["load", name, scale] => load(&database, Some(name), scale.parse()?).await?,
        ["drain", name] => drain(&database, name, None).await?.print(),
        ["dump", name, file] => {
            let file = BufWriter::new(File::create(file)?);
            drain(&database, name, Some(file)).await?.print();
        }
        ["restore", name, file] => restore(&database, name, &fs::read(file)?).await?.print(),
        ["sql", script] => sql(uri, script).await?.print(),
        ["delay", millis] => delay::serve(host, Duration::from_millis(millis.parse()?))?,
        _ => return Err("unknown task; see the top of benches/speed/main.rs".into()),
    }
    client.shutdown().await;
    Ok(())
}

/// Makes the server a replica set of one member, and waits until it is the primary.
async fn initiate(client: &Client, host: &str) -> Result<()> {
    let admin = client.database("admin");
    let options = admin.run_command(doc! { "getCmdLineOpts": 1 }).await?;
    let name = options
        .get_document("parsed")?
        .get_document("replication")?
        .get_str("replSet")?;
    let config = doc! { "_id": name, "members": [{ "_id": 0, "host": host }] };
    admin
        .run_command(doc! { "replSetInitiate": config })
        .await?;
    loop {
        let hello = admin.run_command(doc! { "hello": 1 }).await?;
        if hello.get_bool("isWritablePrimary")? {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// Fills a collection for every shape, or for `only` one. Those that exist are left as they are.
async fn load(database: &Database, only: Option<&str>, scale: u64) -> Result<()> {
    let existing = database.list_collection_names().await?;
    for shape in &shapes::ALL {
        let is_wanted = only.is_none_or(|only| only == shape.name);
        if is_wanted && !existing.iter().any(|name| name == shape.name) {
            load_shape(database, shape, scale).await?;
        }
    }
    // The server's checkpoint would otherwise fall into a timed run.
    let admin = database.client().database("admin");
    admin.run_command(doc! { "fsync": 1 }).await?;
    Ok(())
}

async fn load_shape(database: &Database, shape: &Shape, scale: u64) -> Result<()> {
    let collection = database.collection::<RawDocumentBuf>(shape.name);
    let count = shape.count * scale;
    let mut random = fastrand::Rng::with_seed(SEED);
    for start in (0..count).step_by(DOCUMENTS_PER_LOAD as usize) {
        let end = count.min(start + DOCUMENTS_PER_LOAD);
        let documents = (start..end).map(|n| (shape.make)(&mut random, n, count));
        collection.insert_many(documents).await?;
    }
    if scale == 1 {
        build_indexes(database, shape.name).await?;
    }
    Ok(())
}

/// Builds a collection's indexes. Only `orders` has any.
async fn build_indexes(database: &Database, name: &str) -> Result<()> {
    if name == "orders" {
        let index = |path| IndexModel::builder().keys(doc! { path: 1 }).build();
        let indexes = [index("createdAt"), index("customerId")];
        let collection = database.collection::<Document>(name);
        collection.create_indexes(indexes).await?;
    }
    Ok(())
}

/// Inserts a dump that is in memory, and builds its indexes.
///
/// The target does all the work, so no copy can be faster.
async fn restore(database: &Database, name: &str, mut dump: &[u8]) -> Result<Timed> {
    let mut documents = Vec::new();
    while let Some(length) = dump.first_chunk() {
        let length = i32::from_le_bytes(*length) as usize;
        let bytes = dump.split_off(..length).ok_or("the dump is cut short")?;
        documents.push(RawDocument::from_bytes(bytes)?);
    }
    let collection = database.collection::<&RawDocument>(name);

    let start = Instant::now();
    let mut inserts = stream::iter(documents.chunks(DOCUMENTS_PER_RESTORE))
        .map(|chunk| collection.insert_many(chunk).ordered(false).into_future())
        .buffer_unordered(RESTORE_CONNECTIONS);
    while inserts.try_next().await?.is_some() {}
    build_indexes(database, name).await?;
    Ok(Timed::since(start, documents.len() as u64))
}

/// Reads one cursor's raw replies, and throws them away unless there is a `file` for them.
///
/// Nothing is decoded, so no client with one cursor can be faster.
async fn drain(
    database: &Database,
    name: &str,
    mut file: Option<BufWriter<File>>,
) -> Result<Timed> {
    let collection = database.collection::<Document>(name);
    let rows = collection.estimated_document_count().await?;

    let start = Instant::now();
    let mut replies = collection.find(doc! {}).batch().await?;
    while let Some(reply) = replies.try_next().await? {
        if let Some(file) = &mut file {
            for document in reply.doc_slices()? {
                file.write_all(document?.as_document().ok_or("not a document")?.as_bytes())?;
            }
            file.flush()?;
        }
    }
    Ok(Timed::since(start, rows))
}

/// Runs a script in a new session, so that connecting and inferring are in the time.
///
/// The batches are kept in memory, as the tools that it is compared with keep theirs.
async fn sql(uri: &str, script: &str) -> Result<Timed> {
    let start = Instant::now();
    let progress = Progress::default();
    let session = Session::builder().source(uri).build().await?;
    let mut batches = Vec::new();
    for statement in session.parse(script)? {
        if let Some(rows) = session.execute(&statement, &progress).await? {
            batches = rows.try_collect().await?;
        }
    }
    let returned = batches.iter().map(|batch| batch.num_rows() as u64).sum();
    let seconds = start.elapsed().as_secs_f64();
    let report = progress.report();
    session.close().await;
    Ok(Timed {
        rows: report.written.map_or(returned, |written| written.rows),
        bytes: report.bytes_read,
        seconds,
    })
}
