//! The Rust side of `scripts/bench`, and by itself the scan against the bare drain of its cursor.
//!
//! ```text
//! cargo bench --bench speed -- URI                 scan against drain, for each shape, loading them if need be
//! cargo bench --bench speed -- URI load [SCALE]    fills the URI's database with the three shapes
//! cargo bench --bench speed -- URI drain NAME      one timed run, printed as JSON; so are the next two
//! cargo bench --bench speed -- URI sql SCRIPT
//! cargo bench --bench speed -- URI dump NAME FILE  writes a collection as a .bson dump
//! cargo bench --bench speed -- URI delay MS        prints the port of a loopback proxy that adds MS to each round trip
//! ```

mod delay;
mod shapes;

use std::error::Error;
use std::io::Write;
use std::time::Instant;

use datafusion_mongodb::bson::{Document, RawDocumentBuf, doc};
use datafusion_mongodb::mongodb::{Client, Database, IndexModel};
use datafusion_mongodb::{Progress, Session};
use futures::TryStreamExt;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const RUNS: usize = 7;

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    let Some((uri, task)) = arguments.split_first() else {
        return Err("give the URI of a database to fill, or run scripts/bench".into());
    };
    let database = Client::with_uri_str(uri).await?.default_database().ok_or("the URI names no database")?;
    let print = |(rows, seconds): (u64, f64)| println!(r#"{{"rows": {rows}, "seconds": {seconds}}}"#);
    match task {
        [] => against_the_drain(uri, &database).await?,
        ["load"] => load(&database, 1.0).await?,
        ["load", scale] => load(&database, scale.parse()?).await?,
        ["drain", name] => print(drain(&database, name, None).await?),
        ["dump", name, file] => {
            print(drain(&database, name, Some(std::io::BufWriter::new(std::fs::File::create(file)?))).await?)
        }
        ["sql", script] => print(sql(uri, script).await?),
        ["delay", millis] => delay::serve(uri, std::time::Duration::from_millis(millis.parse()?))?,
        _ => return Err("unknown task; see the top of benches/speed/main.rs".into()),
    }
    Ok(())
}

/// Collections that exist are left as they are.
async fn load(database: &Database, scale: f64) -> Result<()> {
    let existing = database.list_collection_names().await?;
    for (name, count, make) in shapes::ALL.into_iter().filter(|(name, ..)| !existing.iter().any(|known| known == name))
    {
        let (collection, count, mut random) = (
            database.collection::<RawDocumentBuf>(name),
            (count as f64 * scale) as u64,
            fastrand::Rng::with_seed(2023),
        );
        for start in (0..count).step_by(10_000) {
            collection.insert_many((start..count.min(start + 10_000)).map(|n| make(&mut random, n, count))).await?;
        }
        for path in ["createdAt", "customerId"].into_iter().filter(|_| name == "orders") {
            collection.create_index(IndexModel::builder().keys(doc! { path: 1 }).build()).await?;
        }
    }
    Ok(())
}

/// One cursor's raw replies, thrown away: the limit for any client with one cursor.
async fn drain(
    database: &Database,
    name: &str,
    mut file: Option<std::io::BufWriter<std::fs::File>>,
) -> Result<(u64, f64)> {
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
    Ok((rows, start.elapsed().as_secs_f64()))
}

/// From a new session, so connecting and inferring are in the time. The batches are kept, as the peers keep theirs.
async fn sql(uri: &str, script: &str) -> Result<(u64, f64)> {
    let (start, progress, mut batches) = (Instant::now(), Progress::default(), Vec::new());
    let session = Session::builder().source(uri).build().await?;
    for statement in session.parse(script)? {
        if let Some(rows) = session.execute(&statement, &progress).await? {
            batches = rows.try_collect().await?;
        }
    }
    let returned = batches.iter().map(|batch| batch.num_rows() as u64).sum();
    Ok((progress.report().written.map_or(returned, |written| written.rows), start.elapsed().as_secs_f64()))
}

async fn against_the_drain(uri: &str, database: &Database) -> Result<()> {
    load(database, 1.0).await?;
    for (name, ..) in shapes::ALL {
        let (mut drains, mut scans) = (Vec::new(), Vec::new());
        for _ in 0..RUNS {
            let (drained, scanned) =
                (drain(database, name, None).await?, sql(uri, &format!("SELECT * FROM {name}")).await?);
            assert_eq!(drained.0, scanned.0);
            drains.push(drained.1);
            scans.push(scanned.1);
        }
        let [drain, scan] = [drains, scans].map(|mut times| *times.select_nth_unstable_by(RUNS / 2, f64::total_cmp).1);
        println!("{name:8} drain {drain:.3} s   scan {scan:.3} s   {:.2}x", scan / drain);
    }
    Ok(())
}
