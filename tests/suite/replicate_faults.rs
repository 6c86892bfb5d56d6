//! Replication through kills, elections, a full oplog and other topologies.

use std::time::Duration;

use datafusion_mongodb::bson::{Bson, DateTime, Document, doc};
use datafusion_mongodb::mongodb::Database;
use fastrand::Rng;

use crate::assert_has;
use crate::faults::mixed_ids;
use crate::fixture::{Fixture, eventually, initiate};
use crate::process::Server;
use crate::replica::{Pair, delete, index, insert, update};
use crate::topologies::sharded;

/// One random write. Many are refused, as duplicates or for want of a collection, which is part of
/// the mix.
async fn write_at_random(database: &Database, random: &mut Rng) {
    let name = |random: &mut Rng| ["c", "c", "c", "a", "b"][random.usize(..5)];
    let id = |random: &mut Rng| {
        let n = random.i32(0..150);
        [
            Bson::from(n),
            f64::from(n).into(),
            n.to_string().into(),
            doc! { "k": n }.into(),
        ][random.usize(..4)]
        .clone()
    };
    let collection = name(random);
    let unique = random.i32(0..400);
    let command = match random.u16(..400) {
        0 => doc! { "drop": if collection == "c" { "a" } else { collection } },
        1..3 => {
            let full = |name| format!("{}.{name}", database.name());
            let (from, to) =
                [("a", "b"), ("b", "a"), ("c", "spare"), ("spare", "c")][random.usize(..4)];
            database
                .client()
                .database("admin")
                .run_command(
                    doc! { "renameCollection": full(from), "to": full(to), "dropTarget": true },
                )
                .await
                .ok();
            return;
        }
        3..6 => index(
            collection,
            "u",
            doc! { "u": 1 },
            doc! { "unique": true, "sparse": true },
        ),
        6 => doc! { "dropIndexes": collection, "index": "u" },
        7..15 => {
            let mut session = database.client().start_session().await.unwrap();
            session.start_transaction().await.unwrap();
            for collection in ["c", "a"] {
                database
                    .run_command(update(collection, id(random), doc! { "$inc": { "t": 1 } }))
                    .session(&mut session)
                    .await
                    .ok();
            }
            session.commit_transaction().await.ok();
            return;
        }
        15..40 => insert(
            "log",
            [doc! { "_id": random.i32(..), "pad": "x".repeat(random.usize(..100)) }],
        ),
        40..150 => insert(
            collection,
            [doc! { "_id": id(random), "u": unique, "list": [] }],
        ),
        150..250 => update(collection, id(random), doc! { "$set": { "u": unique } }),
        250..300 => update(
            collection,
            id(random),
            doc! { "$push": { "list": { "$each": [unique], "$slice": -3 } } },
        ),
        300..330 => update(collection, id(random), doc! { "replaced": unique }),
        330..350 => update(
            collection,
            1000 + random.i32(0..20_000),
            doc! { "$set": { "u": unique } },
        ),
        _ => delete(collection, doc! { "_id": id(random) }),
    };
    database.run_command(command).await.ok();
}

async fn converges_through_kills(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let pair = Pair::with((1000..21_000).map(
        |n| doc! { "_id": n, "pad": "x".repeat(if seed.is_multiple_of(2) { 4000 } else { 0 }) },
    ))
    .await;
    pair.on_source([
        index(
            "c",
            "u",
            doc! { "u": 1 },
            doc! { "unique": true, "sparse": true },
        ),
        doc! { "create": "log", "capped": true, "size": 4096 },
    ])
    .await;
    let database = pair.source.database.clone();
    let mut writes = random.fork();
    let workload = tokio::spawn(async move {
        loop {
            write_at_random(&database, &mut writes).await;
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    });
    // The first kill tends to fall in the copy. Later runs first wait for the dead one's lease.
    for lifetime in [
        random.u64(100..1500),
        random.u64(4200..6000),
        random.u64(4200..7000),
    ] {
        let mut replicator = pair.start();
        tokio::time::sleep(Duration::from_millis(lifetime)).await;
        replicator.assert_running();
    }
    workload.abort();
    tokio::time::sleep(Duration::from_millis(300)).await;
    pair.catch_up(&[]);
    println!("seed {seed}");
    pair.assert_equal().await;
    for database in [&pair.source.database, &pair.target.database] {
        database.drop().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: scripts/test --all"]
async fn a_random_workload_converges_through_kills() {
    let number =
        |name, default| std::env::var(name).map_or(default, |text: String| text.parse().unwrap());
    let first = number("DFMONGO_SEED", 0);
    let runs = number("DFMONGO_RUNS", 3);
    for seed in first..first + runs {
        converges_through_kills(seed).await;
    }
}

async fn on_own_server(server: &Server) -> Pair {
    let source = Fixture::on(&server.address(), "directConnection=true").await;
    Pair {
        source,
        ..Pair::with([]).await
    }
}

#[tokio::test]
#[ignore = "slow: scripts/test --all"]
async fn a_quiet_collection_outlives_the_oplog_and_a_long_pause_does_not() {
    let server = Server::mongod(&[
        "--replSet",
        "small",
        "--oplogSize",
        "1",
        "--syncdelay",
        "1",
        "--setParameter",
        "ttlMonitorSleepSecs=1",
    ]);
    let client = initiate("small", &[server.port], doc! {}).await;
    let pair = on_own_server(&server).await;
    pair.on_source([
        insert("c", [doc! { "_id": 1 }]),
        index(
            "c",
            "ttl",
            doc! { "at": 1 },
            doc! { "expireAfterSeconds": 2 },
        ),
    ])
    .await;
    let oplog = client.database("local").collection::<Document>("oplog.rs");
    let end = async |direction: i32| {
        oplog
            .find_one(doc! {})
            .sort(doc! { "$natural": direction })
            .await
            .ok()
            .flatten()
            .map(|entry| entry.get_timestamp("ts").unwrap())
    };
    let roll_over = async || {
        let newest = end(-1).await;
        eventually("the oplog to roll over", async || {
            client
                .database("noise")
                .run_command(insert("n", [doc! { "pad": "x".repeat(10_000) }]))
                .await
                .unwrap();
            end(1).await > newest
        })
        .await;
    };

    let mut replicator = pair.start();
    pair.converge(&mut replicator).await;
    pair.on_source([insert(
        "c",
        [doc! { "_id": "expires", "at": DateTime::now() }],
    )])
    .await;
    roll_over().await;
    drop(replicator);
    pair.on_source([insert("c", [doc! { "_id": 2 }])]).await;
    pair.catch_up(&[]);
    assert_eq!(
        pair.target.rows("SELECT _id FROM c ORDER BY 1").await,
        ["1", "2"]
    );

    pair.on_source([insert("c", [doc! { "_id": 3 }])]).await;
    roll_over().await;
    assert_has!(pair.refusal(&[]), "oplog no longer reaches", "--restart");
    pair.catch_up(&["--restart"]);
    pair.assert_equal().await;
}

#[tokio::test]
#[ignore = "slow: scripts/test --all"]
async fn a_standalone_server_is_copied_once_with_all_its_databases() {
    let source = Server::mongod(&[]);
    let target = Server::mongod(&[]);
    let mut pair = Pair {
        source: Fixture::on(&source.address(), "").await,
        target: Fixture::on(&target.address(), "").await,
    };
    pair.source.create("c", doc! {}, mixed_ids()).await;
    pair.source
        .database
        .client()
        .database("second")
        .run_command(insert("d", [doc! {}]))
        .await
        .unwrap();
    (pair.source.uri, pair.target.uri) = (
        format!("mongodb://{}", source.address()),
        format!("mongodb://{}/admin", target.address()),
    );
    assert_has!(pair.refusal(&[]), "second.d", "standalone");
    assert_has!(
        pair.catch_up(&["--allow-copy-only"]),
        "3,001 documents copied"
    );
    assert_has!(
        pair.run("verify", &[]).stderr,
        "equal: 3,001 documents in 2 collections"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: scripts/test --all"]
async fn a_primary_steps_down_on_either_side() {
    let members: Vec<_> = (0..3)
        .map(|_| Server::mongod(&["--replSet", "three"]))
        .collect();
    let settings =
        doc! { "settings": { "electionTimeoutMillis": 3000, "heartbeatIntervalMillis": 500 } };
    initiate(
        "three",
        &members.iter().map(|member| member.port).collect::<Vec<_>>(),
        settings,
    )
    .await;
    let hosts = members
        .iter()
        .map(Server::address)
        .collect::<Vec<_>>()
        .join(",");
    for set_is_source in [true, false] {
        let mut pair = Pair::with([]).await;
        let set = Fixture::on(&hosts, "replicaSet=three&w=majority").await;
        let admin = set.database.client().database("admin");
        *(if set_is_source {
            &mut pair.source
        } else {
            &mut pair.target
        }) = set;
        pair.on_source([insert("c", mixed_ids())]).await;
        let mut replicator = pair.start();
        let mut random = Rng::with_seed(1);
        for _ in 0..2 {
            for _ in 0..100 {
                write_at_random(&pair.source.database, &mut random).await;
            }
            eventually("a step-down", async || {
                admin
                    .run_command(doc! { "replSetStepDown": 2, "secondaryCatchUpPeriodSecs": 1 })
                    .await
                    .is_ok()
            })
            .await;
        }
        pair.source
            .database
            .collection("last")
            .insert_one(doc! {})
            .await
            .unwrap();
        pair.converge(&mut replicator).await;
    }
}

#[tokio::test]
#[ignore = "slow: scripts/test --all"]
async fn a_sharded_source_with_orphans() {
    let (_cluster, source) = sharded(mixed_ids()).await;
    let pair = Pair {
        source,
        ..Pair::with([]).await
    };
    pair.catch_up(&[]);
    let c = pair.source.collection();
    let admin = pair.source.database.client().database("admin");
    c.update_many(
        doc! { "n": { "$mod": [7, 0] } },
        doc! { "$set": { "seen": true } },
    )
    .await
    .unwrap();
    c.delete_many(doc! { "n": { "$mod": [11, 0] } })
        .await
        .unwrap();
    // This one moves to the other shard.
    c.update_one(doc! { "n": 1 }, doc! { "$set": { "n": 5000 } })
        .await
        .unwrap();
    let namespace = c.namespace().to_string();
    admin
        .run_command(doc! { "split": &namespace, "middle": { "n": 500 } })
        .await
        .unwrap();
    admin
        .run_command(doc! { "moveChunk": &namespace, "find": { "n": 600 }, "to": "b" })
        .await
        .unwrap();
    pair.catch_up(&[]);
    assert_has!(pair.run("verify", &[]).stderr, "equal: 2,727 documents");

    c.insert_many([
        doc! { "_id": "twice", "n": -1 },
        doc! { "_id": "twice", "n": 9000 },
    ])
    .await
    .unwrap();
    assert_has!(pair.refusal(&[]), "on two shards");
    assert_has!(pair.refusal(&["--restart"]), "on two shards");
}

#[tokio::test]
#[ignore = "slow: scripts/test --all"]
async fn the_documented_roles_are_enough() {
    // Only its owner can read a temporary file, which the server demands of a key.
    let key = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&key, "sharedbythemembers").unwrap();
    let server = Server::mongod(&[
        "--replSet",
        "locked",
        "--keyFile",
        key.path().to_str().unwrap(),
    ]);
    let local = initiate("locked", &[server.port], doc! {})
        .await
        .database("admin");
    local
        .run_command(doc! { "createUser": "root", "pwd": "root", "roles": ["root"] })
        .await
        .unwrap();
    let side = async || {
        Fixture::on(
            &format!("root:root@{}", server.address()),
            "authSource=admin&directConnection=true",
        )
        .await
    };
    let mut pair = Pair {
        source: side().await,
        target: side().await,
    };
    pair.source
        .create(
            "c",
            doc! { "validator": { "n": { "$gte": 0 } } },
            mixed_ids(),
        )
        .await;
    pair.source
        .create(
            "log",
            doc! { "capped": true, "size": 4096 },
            [doc! { "_id": 1 }],
        )
        .await;
    pair.source
        .create("view", doc! { "viewOn": "c", "pipeline": [] }, [])
        .await;
    pair.source.index(doc! { "n": 1 }).await;

    let from = pair.source.database.name();
    let to = pair.target.database.name();
    let users = [
        ("reader", vec![("read", from)]),
        (
            "writer",
            vec![
                ("readWrite", to),
                ("dbAdmin", to),
                ("readWrite", "_dfmongo"),
            ],
        ),
    ];
    for (user, roles) in users {
        let roles: Vec<_> = roles
            .into_iter()
            .map(|(role, db)| doc! { "role": role, "db": db })
            .collect();
        let create = doc! { "createUser": user, "pwd": "secret", "roles": roles };
        pair.source
            .database
            .client()
            .database("admin")
            .run_command(create)
            .await
            .unwrap();
    }
    pair.source.uri = pair.source.uri.replace("root:root", "reader:secret");
    pair.target.uri = pair.target.uri.replace("root:root", "writer:secret");
    pair.catch_up(&[]);
    pair.on_source([
        insert("log", [doc! { "_id": 2 }]),
        doc! { "renameCollection": "c", "to": "d" },
    ])
    .await;
    assert!(!pair.catch_up(&[]).contains("secret"));
    pair.assert_equal().await;

    pair.target.uri = pair.target.uri.replace("writer", "reader");
    assert_has!(pair.refusal(&[]), "Unauthorized");
}
