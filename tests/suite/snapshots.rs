//! Collections that are written while they are read.

use std::ops::Range;
use std::time::Duration;

use datafusion_mongodb::bson::{Document, doc};
use datafusion_mongodb::datafusion::execution::SendableRecordBatchStream;
use datafusion_mongodb::mongodb::Client;
use datafusion_mongodb::{Progress, Session};
use futures::{StreamExt, TryStreamExt};

use crate::assert_has;
use crate::fixture::{Fixture, eventually, initiate, lines, table};
use crate::process::Server;
use crate::replica::Pair;

const DOCUMENTS: i32 = 3000;
const MATCHING: Range<i32> = 0..1000;
/// It goes through the index on `k`, in which [`swap_ends`] moves documents past the cursor.
const SELECTIVE: &str = "SELECT _id FROM t WHERE k < 1000";
const SHORT_HISTORY: [&str; 2] = ["--setParameter", "minSnapshotHistoryWindowInSeconds=1"];

fn documents() -> impl Iterator<Item = Document> {
    (0..DOCUMENTS).map(|n| doc! { "_id": n, "k": n })
}

async fn filled(fixture: Fixture) -> Fixture {
    fixture.collection().insert_many(documents()).await.unwrap();
    fixture.index(doc! { "k": 1 }).await;
    fixture
}

async fn on_replica_set(server: &Server, uri_options: &str) -> Fixture {
    initiate("own", &[server.port], doc! {}).await;
    filled(
        Fixture::on(
            &server.address(),
            &format!("directConnection=true{uri_options}"),
        )
        .await,
    )
    .await
}

fn with_short_history() -> Server {
    Server::mongod(&[&["--replSet", "own"][..], &SHORT_HISTORY].concat())
}

fn in_small_replies(options: &[(&str, &str)]) -> String {
    table(
        "(_id INT, k INT)",
        &[&[("batch_size", "20")], options].concat(),
    )
}

/// Moves the first matching documents to the end of the index's range, and the last to its start.
/// All of them match before and after.
async fn swap_ends(fixture: &Fixture) {
    for (ids, k) in [
        (doc! { "$lt": 20 }, 999),
        (doc! { "$gte": 900, "$lt": 1000 }, -1),
    ] {
        let collection = fixture.collection();
        collection
            .update_many(doc! { "_id": ids }, doc! { "$set": { "k": k } })
            .await
            .unwrap();
    }
}

/// Writes until the server no longer has the history of the present.
async fn outlast_history(fixture: &Fixture) {
    let database = &fixture.database;
    let write = || database.run_command(doc! { "insert": "ticks", "documents": [{}] });
    let present = write()
        .await
        .unwrap()
        .get_timestamp("operationTime")
        .unwrap();
    let concern = doc! { "level": "snapshot", "atClusterTime": present };
    let read = doc! { "find": "c", "limit": 1, "readConcern": concern };
    eventually("the history to end", async || {
        write().await.unwrap();
        database.run_command(read.clone()).await.is_err()
    })
    .await;
}

/// A query of `_id`s whose first rows have been delivered.
struct Running {
    ids: Vec<String>,
    rows: SendableRecordBatchStream,
}

impl Running {
    /// It runs in the session's context, which holds no rows back and never runs a query again.
    async fn start(session: &Session, declaration: &str, query: &str) -> Self {
        session
            .sql(&format!("DROP TABLE IF EXISTS t; {declaration}"))
            .await
            .unwrap();
        let frame = session.context().sql(query).await.unwrap();
        let mut rows = frame.execute_stream().await.unwrap();
        let ids = lines(&[rows.next().await.unwrap().unwrap()]);
        Self { ids, rows }
    }

    async fn assert_gives(mut self, expected: Range<i32>) {
        self.ids
            .extend(lines(&self.rows.try_collect::<Vec<_>>().await.unwrap()));
        let mut ids: Vec<i32> = self.ids.iter().map(|id| id.parse().unwrap()).collect();
        ids.sort_unstable();
        assert_eq!(ids, expected.collect::<Vec<_>>());
    }
}

#[tokio::test]
async fn an_update_that_moves_index_keys_doubles_and_loses_no_row() {
    for options in [&[][..], &[("snapshot", "true")], &[("snapshot", "false")]] {
        let fixture = filled(Fixture::with([]).await).await;
        let scan = Running::start(
            &fixture.session().await,
            &in_small_replies(options),
            SELECTIVE,
        )
        .await;
        swap_ends(&fixture).await;
        scan.assert_gives(MATCHING).await;
    }
}

#[tokio::test]
async fn a_statement_sees_every_earlier_write_and_reports_its_time() {
    let mut fixture = Fixture::with([doc! { "_id": 0 }]).await;
    fixture.uri += "&readConcernLevel=majority";
    let session = fixture.session().await;
    for id in 1..20 {
        let insert =
            doc! { "insert": "c", "documents": [{ "_id": id }], "writeConcern": { "w": 1 } };
        let written = fixture.database.run_command(insert).await.unwrap();
        let outcome = session
            .sql("SELECT count(*) FROM c UNION ALL SELECT max(_id) + 1 FROM c")
            .await
            .unwrap();
        assert_eq!(
            lines(&outcome.batches),
            [(id + 1).to_string(), (id + 1).to_string()]
        );
        let written = written.get_timestamp("operationTime").unwrap();
        let read = outcome.report.cluster_time.unwrap();
        assert!((read.seconds, read.increment) >= (written.time, written.increment));
    }
    let declined = session
        .sql(&(table("", &[("snapshot", "false")]) + "SELECT * FROM t"))
        .await;
    assert_eq!(declined.unwrap().report.cluster_time, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn collections_that_change_together_show_no_orphans() {
    let fixture = Fixture::with([doc! { "_id": 0 }]).await;
    fixture.create("lines", doc! {}, [doc! { "_id": 0 }]).await;
    let database = &fixture.database;
    let write = async {
        let mut session = database.client().start_session().await.unwrap();
        for id in 1..150 {
            session.start_transaction().await.unwrap();
            for name in ["c", "lines"] {
                let collection = database.collection(name);
                collection
                    .insert_one(doc! { "_id": id })
                    .session(&mut session)
                    .await
                    .unwrap();
                collection
                    .delete_one(doc! { "_id": id - 5 })
                    .session(&mut session)
                    .await
                    .unwrap();
            }
            session.commit_transaction().await.unwrap();
        }
    };
    // The second table has a client of its own.
    let session = fixture.session().await;
    let declare = "CREATE EXTERNAL TABLE l (_id INT) STORED AS MONGODB \
                   LOCATION '${uri}&appName=other' OPTIONS (collection 'lines')";
    session.sql(declare).await.unwrap();
    let orphans =
        "SELECT count(*) FROM c FULL JOIN l ON c._id = l._id WHERE c._id IS NULL OR l._id IS NULL";
    let read = async {
        loop {
            assert_eq!(lines(&session.sql(orphans).await.unwrap().batches), ["0"]);
        }
    };
    tokio::select! {
        () = write => {}
        () = read => {}
    }
}

#[tokio::test]
async fn a_capped_collection_a_view_and_a_time_series_can_be_read() {
    let capped = Fixture::created(doc! { "capped": true, "size": 1 << 20 }, documents()).await;
    capped
        .create(
            "v",
            doc! { "viewOn": "c", "pipeline": [{ "$match": { "k": { "$lt": 10 } } }] },
            [],
        )
        .await;
    let point = doc! { "at": datafusion_mongodb::bson::DateTime::from_millis(0) };
    capped
        .create("s", doc! { "timeseries": { "timeField": "at" } }, [point])
        .await;
    let sql =
        "SELECT (SELECT count(k) FROM c), (SELECT count(*) FROM v), (SELECT count(at) FROM s)";
    assert_eq!(capped.rows(sql).await, ["3000|10|1"]);
}

#[tokio::test]
#[ignore = "slow: scripts/test --all"]
async fn a_standalone_server_doubles_and_loses_no_row() {
    let server = Server::mongod(&[]);
    for collection in ["c", "v"] {
        let fixture = filled(Fixture::on(&server.address(), "directConnection=true").await).await;
        fixture
            .create(
                "v",
                doc! { "viewOn": "c", "pipeline": [{ "$set": { "more": 1 } }] },
                [],
            )
            .await;
        let declaration = in_small_replies(&[]).replace("'c'", &format!("'{collection}'"));
        let scan = Running::start(&fixture.session().await, &declaration, SELECTIVE).await;
        swap_ends(&fixture).await;
        scan.assert_gives(MATCHING).await;
    }
}

async fn documents_examined(client: &Client) -> i64 {
    let status = client
        .database("admin")
        .run_command(doc! { "serverStatus": 1 })
        .await
        .unwrap();
    let metrics = status.get_document("metrics").unwrap();
    metrics
        .get_document("queryExecutor")
        .unwrap()
        .get_i64("scannedObjects")
        .unwrap()
}

#[tokio::test]
#[ignore = "slow: scripts/test --all"]
async fn a_scan_that_outlasts_the_history_gives_each_document_once() {
    let server = with_short_history();
    let fixture = on_replica_set(&server, "").await;
    let session = fixture.session().await;
    let all = "SELECT _id FROM t";
    let in_storage_order = Running::start(&session, &in_small_replies(&[]), all).await;
    let in_ranges = Running::start(&session, &in_small_replies(&[("parallelism", "3")]), all).await;
    let insisting = Running::start(&session, &in_small_replies(&[("snapshot", "true")]), all).await;
    let mut by_index = Running::start(&session, &in_small_replies(&[]), SELECTIVE).await;
    outlast_history(&fixture).await;

    in_storage_order.assert_gives(0..DOCUMENTS).await;
    in_ranges.assert_gives(0..DOCUMENTS).await;
    let error = insisting.rows.try_collect::<Vec<_>>().await.unwrap_err();
    assert_has!(error.to_string(), "minSnapshotHistoryWindowInSeconds");

    // By now it has started again without its snapshot, and the documents move under that cursor.
    while by_index.ids.len() < 400 {
        by_index
            .ids
            .extend(lines(&[by_index.rows.next().await.unwrap().unwrap()]));
    }
    swap_ends(&fixture).await;
    let before = documents_examined(fixture.database.client()).await;
    by_index.assert_gives(MATCHING).await;
    let examined = documents_examined(fixture.database.client()).await - before;
    assert!(
        examined < i64::from(DOCUMENTS) / 2,
        "{examined} documents were examined"
    );
}

#[tokio::test]
#[ignore = "slow: scripts/test --all"]
async fn a_statement_that_outlasts_the_history_says_so() {
    let server = with_short_history();
    let fixture = on_replica_set(&server, "").await;
    let session = fixture.session().await;
    // The server sleeps for each document. The second table has no `_id` to go on by.
    let slow = "{$function: {body: 'function() { sleep(3); return true }', args: [], lang: 'js'}}";
    let filtered = format!("{{$expr: {slow}}}");
    let unwound = format!("[{{$match: {filtered}}}, {{$set: {{k: [1, 2]}}}}, {{$unwind: '$k'}}]");
    for (option, count) in [
        (("query", &*filtered), "3000"),
        (("pipeline", &*unwound), "6000"),
    ] {
        let declaration = table("(k INT)", &[option, ("batch_size", "100")]);
        session
            .sql(&format!("DROP TABLE IF EXISTS t; {declaration}"))
            .await
            .unwrap();
        let statement = &session.parse("SELECT count(k) FROM t").unwrap()[0];
        let progress = Progress::default();
        let outlast = async {
            eventually("the scan to start", async || {
                progress.report().documents_read > 0
            })
            .await;
            outlast_history(&fixture).await;
        };
        let (rows, ()) = tokio::join!(session.execute_whole(statement, &progress), outlast);
        assert_eq!(
            lines(
                &rows
                    .unwrap()
                    .unwrap()
                    .try_collect::<Vec<_>>()
                    .await
                    .unwrap()
            ),
            [count]
        );
        assert_has!(
            progress.report().notices.concat(),
            "one point in time",
            "history"
        );
        assert_eq!(progress.report().cluster_time, None);
    }
}

#[tokio::test]
#[ignore = "slow: scripts/test --all"]
async fn secondaries_have_every_earlier_write_and_a_stuck_majority_stops_no_read() {
    let mut members = [(); 2].map(|()| Server::mongod(&["--replSet", "pair"]));
    let ports = members.each_ref().map(|member| member.port);
    let first = initiate("pair", &ports, doc! {}).await;
    // The primary must stay the primary when it has lost the other member.
    let admin = first.database("admin");
    let reply = admin
        .run_command(doc! { "replSetGetConfig": 1 })
        .await
        .unwrap();
    let mut config = reply.get_document("config").unwrap().clone();
    config.insert("version", config.get_i32("version").unwrap() + 1);
    config
        .get_document_mut("settings")
        .unwrap()
        .insert("electionTimeoutMillis", 300_000);
    admin
        .run_command(doc! { "replSetReconfig": config })
        .await
        .unwrap();
    let hosts = members.each_ref().map(Server::address).join(",");
    let mut fixture = filled(Fixture::on(&hosts, "replicaSet=pair").await).await;
    let database = first.database(fixture.database.name());
    let insert = |id: i32| {
        database.run_command(
            doc! { "insert": "c", "documents": [{ "_id": id }], "writeConcern": { "w": 1 } },
        )
    };

    let on_primary = fixture.session().await;
    fixture.uri += "&readPreference=secondary";
    let on_secondary = fixture.session().await;
    for id in DOCUMENTS..DOCUMENTS + 10 {
        insert(id).await.unwrap();
        let outcome = on_secondary.sql("SELECT count(*) FROM c").await.unwrap();
        assert_eq!(lines(&outcome.batches), [(id + 1).to_string()]);
    }

    members[1].kill();
    insert(-1).await.unwrap();
    let outcome = on_primary.sql("SELECT count(*) FROM c").await.unwrap();
    assert_eq!(lines(&outcome.batches), ["3011"]);
    assert_has!(
        outcome.report.notices.concat(),
        "have not reached a majority"
    );
}

/// Two shards, of which the first has a secondary, and soon deletes the documents that it gives up.
async fn sharded_with_a_secondary() -> (Vec<Server>, Fixture) {
    let shard = |name| {
        let cleanup = ["--setParameter", "orphanCleanupDelaySecs=1"];
        Server::mongod(
            &[
                &["--shardsvr", "--replSet", name][..],
                &cleanup,
                &SHORT_HISTORY,
            ]
            .concat(),
        )
    };
    let config = Server::mongod(&["--configsvr", "--replSet", "config"]);
    let mut servers = vec![shard("a"), shard("a"), shard("b")];
    initiate("config", &[config.port], doc! { "configsvr": true }).await;
    initiate("a", &[servers[0].port, servers[1].port], doc! {}).await;
    initiate("b", &[servers[2].port], doc! {}).await;
    let router = Server::start("mongos", |command, port, _| {
        command.args([
            "--bind_ip",
            "127.0.0.1",
            "--nounixsocket",
            "--port",
            &port.to_string(),
        ]);
        command.args(["--configdb", &format!("config/{}", config.address())]);
    });
    let fixture = Fixture::on(&router.address(), "appName=tests").await;
    let name = fixture.database.name();
    for command in [
        doc! { "addShard": format!("a/{}", servers[0].address()), "name": "a" },
        doc! { "addShard": format!("b/{}", servers[2].address()), "name": "b" },
        doc! { "balancerStop": 1 },
        doc! { "enableSharding": name, "primaryShard": "a" },
        doc! { "shardCollection": format!("{name}.c"), "key": { "_id": 1 } },
        doc! { "split": format!("{name}.c"), "middle": { "_id": 2000 } },
    ] {
        fixture
            .database
            .client()
            .database("admin")
            .run_command(command)
            .await
            .unwrap();
    }
    servers.extend([config, router]);
    (servers, filled(fixture).await)
}

#[tokio::test]
#[ignore = "slow: scripts/test --all"]
async fn a_chunk_that_moves_under_a_read_of_secondaries_loses_no_document() {
    let (servers, mut fixture) = sharded_with_a_secondary().await;
    fixture.uri += "&readPreference=secondaryPreferred";
    let session = fixture.session().await;
    let mut scans = Vec::new();
    for options in [&[][..], &[("parallelism", "1")], &[("snapshot", "false")]] {
        scans.push(Running::start(&session, &in_small_replies(options), "SELECT _id FROM t").await);
    }

    let name = fixture.database.name();
    let move_chunk = doc! { "moveChunk": format!("{name}.c"), "find": { "_id": 2500 }, "to": "b" };
    fixture
        .database
        .client()
        .database("admin")
        .run_command(move_chunk)
        .await
        .unwrap();
    // The primary keeps the documents for a cursor of its own, so the last scan must end first.
    scans.pop().unwrap().assert_gives(0..DOCUMENTS).await;
    let uri = format!("mongodb://{}/?directConnection=true", servers[1].address());
    let left = Client::with_uri_str(uri)
        .await
        .unwrap()
        .database(name)
        .collection::<Document>("c");
    eventually("the moved documents to be deleted", async || {
        left.estimated_document_count().await.unwrap() == 2000
    })
    .await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    outlast_history(&fixture).await;
    for scan in scans {
        scan.assert_gives(0..DOCUMENTS).await;
    }
}

/// A secondary would drop a chunk that moved under the copy's cursor, so it must not be asked.
#[tokio::test]
#[ignore = "slow: scripts/test --all"]
async fn replicate_copies_a_sharded_source_from_its_primaries() {
    let (servers, mut source) = sharded_with_a_secondary().await;
    source.uri += "&readPreference=secondaryPreferred";
    let uri = format!("mongodb://{}/?directConnection=true", servers[1].address());
    let secondary = Client::with_uri_str(uri).await.unwrap().database("admin");
    let documents_returned = async || {
        let status = secondary
            .run_command(doc! { "serverStatus": 1 })
            .await
            .unwrap();
        let metrics = status.get_document("metrics").unwrap();
        let documents = metrics.get_document("document").unwrap();
        documents.get_i64("returned").unwrap()
    };
    let pair = Pair {
        source,
        ..Pair::with([]).await
    };

    let before = documents_returned().await;
    pair.catch_up(&[]);
    // It holds 2,000 of the documents, and may have served a few of the cluster's own.
    assert!(documents_returned().await - before < 1000);
    let copied = pair.target.collection().count_documents(doc! {}).await;
    assert_eq!(copied.unwrap(), DOCUMENTS as u64);
}
