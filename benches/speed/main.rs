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
use std::io::Write;
use std::time::{Duration, Instant};

use datafusion_mongodb::bson::{Document, RawDocument, RawDocumentBuf, doc};
use datafusion_mongodb::mongodb::{Client, Database, IndexModel};
use datafusion_mongodb::{Progress, Session};
use futures::{StreamExt, TryStreamExt};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Rows, bytes of BSON where they are counted, and seconds.
type Timed = (u64, u64, f64);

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
    let database = Client::with_uri_str(uri)
        .await?
        .default_database()
        .ok_or("the URI names no database")?;
    let print = |(rows, bytes, seconds): Timed| {
        println!(r#"{{"rows": {rows}, "bytes": {bytes}, "seconds": {seconds}}}"#)
    };
    match task {
        ["initiate"] => initiate(&database, uri.split('/').nth(2).unwrap_or_default()).await?,
        ["load"] => load(&database, None, 1).await?,
        ["load", name, scale] => load(&database, Some(name), scale.parse()?).await?,
        ["drain", name] => print(drain(&database, name, None).await?),
        ["dump", name, file] => print(
            drain(
                &database,
                name,
                Some(std::io::BufWriter::new(std::fs::File::create(file)?)),
            )
            .await?,
        ),
        ["restore", name, file] => print(restore(&database, name, &std::fs::read(file)?).await?),
        ["sql", script] => print(sql(uri, script).await?),
        ["delay", millis] => delay::serve(uri, Duration::from_millis(millis.parse()?))?,
        _ => return Err("unknown task; see the top of benches/speed/main.rs".into()),
    }
    database.client().clone().shutdown().await;
    Ok(())
}

async fn initiate(database: &Database, host: &str) -> Result<()> {
    let admin = database.client().database("admin");
    let name = admin
        .run_command(doc! { "getCmdLineOpts": 1 })
        .await?
        .get_document("parsed")?
        .get_document("replication")?
        .get_str("replSet")?
        .to_owned();
    admin
        .run_command(
            doc! { "replSetInitiate": { "_id": name, "members": [{ "_id": 0, "host": host }] } },
        )
        .await?;
    while !admin
        .run_command(doc! { "hello": 1 })
        .await?
        .get_bool("isWritablePrimary")?
    {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

/// Collections that exist are left as they are.
async fn load(database: &Database, only: Option<&str>, scale: u64) -> Result<()> {
    let existing = database.list_collection_names().await?;
    let wanted = |name: &str| {
        only.is_none_or(|only| only == name) && !existing.iter().any(|known| known == name)
    };
    for (name, count, make) in shapes::ALL.into_iter().filter(|(name, ..)| wanted(name)) {
        let (collection, count, mut random) = (
            database.collection::<RawDocumentBuf>(name),
            count * scale,
            fastrand::Rng::with_seed(2023),
        );
        for start in (0..count).step_by(10_000) {
            collection
                .insert_many(
                    (start..count.min(start + 10_000)).map(|n| make(&mut random, n, count)),
                )
                .await?;
        }
        if scale == 1 {
            build_indexes(database, name).await?;
        }
    }
    // The checkpoint would otherwise fall into a timed run.
    database
        .client()
        .database("admin")
        .run_command(doc! { "fsync": 1 })
        .await?;
    Ok(())
}

async fn build_indexes(database: &Database, name: &str) -> Result<()> {
    if name == "orders" {
        let indexes = ["createdAt", "customerId"]
            .map(|path| IndexModel::builder().keys(doc! { path: 1 }).build());
        database
            .collection::<Document>(name)
            .create_indexes(indexes)
            .await?;
    }
    Ok(())
}

/// The limit for any copy: the target does all the work, on four connections.
async fn restore(database: &Database, name: &str, mut dump: &[u8]) -> Result<Timed> {
    let mut documents = Vec::new();
    while let Some(length) = dump
        .first_chunk()
        .map(|length| i32::from_le_bytes(*length) as usize)
    {
        documents.push(RawDocument::from_bytes(
            dump.split_off(..length).ok_or("the dump is cut short")?,
        )?);
    }
    let (collection, start) = (database.collection::<&RawDocument>(name), Instant::now());
    let inserts = futures::stream::iter(documents.chunks(8192))
        .map(|chunk| collection.insert_many(chunk).ordered(false).into_future());
    inserts
        .buffer_unordered(4)
        .try_for_each(async |_| Ok(()))
        .await?;
    build_indexes(database, name).await?;
    Ok((documents.len() as u64, 0, start.elapsed().as_secs_f64()))
}

/// One cursor's raw replies, thrown away: the limit for any client with one cursor.
async fn drain(
    database: &Database,
    name: &str,
    mut file: Option<std::io::BufWriter<std::fs::File>>,
) -> Result<Timed> {
    let collection = database.collection::<Document>(name);
    let (rows, start) = (collection.estimated_document_count().await?, Instant::now());
    let mut replies = collection.find(doc! {}).batch().await?;
    while let Some(reply) = replies.try_next().await? {
        if let Some(file) = &mut file {
            for document in reply.doc_slices()? {
                file.write_all(document?.as_document().ok_or("not a document")?.as_bytes())?;
            }
            file.flush()?;
        }
    }
    Ok((rows, 0, start.elapsed().as_secs_f64()))
}

/// From a new session, so connecting and inferring are in the time. The batches are kept, as the peers keep theirs.
async fn sql(uri: &str, script: &str) -> Result<Timed> {
    let (start, progress, mut batches) = (Instant::now(), Progress::default(), Vec::new());
    let session = Session::builder().source(uri).build().await?;
    for statement in session.parse(script)? {
        if let Some(rows) = session.execute(&statement, &progress).await? {
            batches = rows.try_collect().await?;
        }
    }
    let returned = batches.iter().map(|batch| batch.num_rows() as u64).sum();
    let (seconds, report) = (start.elapsed().as_secs_f64(), progress.report());
    session.close().await;
    Ok((
        report.written.map_or(returned, |written| written.rows),
        report.bytes_read,
        seconds,
    ))
}
