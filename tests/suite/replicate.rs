//! `dfmongo replicate` and `dfmongo verify`, between two databases of one server.

use datafusion_mongodb::bson::{Bson, DateTime, Document, Regex, Timestamp, doc};
use datafusion_mongodb::{Replication, ReplicationProgress};

use crate::assert_has;
use crate::faults::mixed_ids;
use crate::fixture::{decimal, eventually};
use crate::replica::{Pair, delete, index, insert, update};

#[tokio::test]
async fn schema_and_documents_arrive_and_every_catalog_change_follows() {
    let pair = Pair::with(mixed_ids()).await;
    let odd = doc! {
        "_id": 1,
        "$price": { "a.b": Bson::Undefined },
        "re": Regex { pattern: "a".try_into().unwrap(), options: "i".try_into().unwrap() },
        "d": decimal("1.10"),
        "z": -0.0,
    };
    pair.on_source([
        insert(
            "checked",
            [
                odd,
                doc! { "_id": "1" },
                doc! { "_id": 2, "n": "older than the validator" },
            ],
        ),
        doc! { "collMod": "checked", "validator": { "n": { "$not": { "$type": "string" } } } },
        doc! { "create": "collated", "collation": { "locale": "fr", "strength": 1 } },
        insert("collated", [doc! { "_id": "é", "t": "x" }]),
        index(
            "collated",
            "simple",
            doc! { "t": 1 },
            doc! { "collation": { "locale": "simple" } },
        ),
        index(
            "collated",
            "words",
            doc! { "t": "text" },
            doc! { "collation": { "locale": "simple" } },
        ),
        index(
            "collated",
            "pair",
            doc! { "b": 1, "a": -1 },
            doc! { "unique": true, "partialFilterExpression": { "a": { "$gt": 1 } } },
        ),
        doc! { "create": "clustered", "clusteredIndex": { "key": { "_id": 1 }, "unique": true } },
        insert("clustered", (0..50).map(|n| doc! { "_id": n })),
        doc! { "create": "view", "viewOn": "c", "pipeline": [{ "$limit": 1 }] },
    ])
    .await;
    assert_has!(pair.catch_up(&[]), "caught up: 3,054 documents copied");
    pair.assert_equal().await;

    pair.on_source([
        delete("checked", doc! { "_id": "1" }),
        update("checked", 1, doc! { "$set": { "n": 1 } }),
        delete("collated", doc! {}),
        insert("collated", [doc! { "_id": "E" }]),
        delete("clustered", doc! { "_id": 7 }),
        insert("clustered", [doc! { "_id": 7.0 }]),
        doc! { "collMod": "checked", "validator": {}, "validationLevel": "moderate" },
        doc! { "collMod": "collated", "index": { "name": "simple", "hidden": true } },
        doc! { "dropIndexes": "collated", "index": "pair" },
        index("collated", "pair", doc! { "a": -1, "b": 1 }, doc! {}),
        doc! { "collMod": "view", "viewOn": "checked", "pipeline": [] },
        doc! { "renameCollection": "c", "to": "aside" },
        doc! { "renameCollection": "clustered", "to": "c" },
        doc! { "renameCollection": "aside", "to": "clustered" },
        doc! { "aggregate": "c", "pipeline": [{ "$out": "made" }], "cursor": {} },
    ])
    .await;
    // The renamed collections are not copied again.
    assert_has!(pair.catch_up(&[]), "caught up: 50 documents copied");
    pair.assert_equal().await;

    let mut replicator = pair.start();
    pair.on_source([
        doc! { "drop": "made" },
        insert("made", [doc! { "_id": "again" }]),
        doc! { "drop": "view" },
    ])
    .await;
    pair.converge(&mut replicator).await;
    pair.on_source([
        doc! { "dropDatabase": 1 },
        insert("reborn", [doc! { "_id": 1 }]),
    ])
    .await;
    pair.converge(&mut replicator).await;
    replicator.signal("-TERM");
    let finished = replicator.finish();
    assert_eq!(finished.code, Some(0));
    assert_has!(finished.stderr, "stopped: ");
    pair.assert_equal().await;
}

#[tokio::test]
async fn awkward_changes_converge() {
    let big = |letter: &str| letter.repeat(15 << 20);
    let pair = Pair::with([
        doc! { "_id": 1, "u": "a", "list": [] },
        doc! { "_id": "1", "u": "b" },
        doc! { "_id": 2, "u": "c" },
        doc! { "_id": 3, "u": "d", "big": big("x") },
    ])
    .await;
    pair.on_source([index("c", "u", doc! { "u": 1 }, doc! { "unique": true })])
        .await;
    pair.catch_up(&[]);
    let checkpoints = pair
        .target
        .database
        .client()
        .database("_dfmongo")
        .collection::<Document>("replications");
    let checkpoint = checkpoints
        .find_one(doc! { "_id": pair.target.database.name() })
        .await
        .unwrap()
        .unwrap();
    assert_eq!(checkpoint.get_i32("version").unwrap(), 1);

    pair.on_source([
        update(
            "c",
            1,
            doc! { "$set": { "u": "spare" }, "$push": { "list": 1 } },
        ),
        update("c", "1", doc! { "$set": { "u": "a" } }),
        update(
            "c",
            1,
            doc! { "$set": { "u": "b" }, "$push": { "list": { "$each": [2], "$position": 0 } } },
        ),
        update("c", 2, doc! { "$set": { "gone": "soon" } }),
        delete("c", doc! { "_id": 2 }),
        update("c", 3, doc! { "$set": { "big": big("y") } }),
    ])
    .await;
    let mut session = pair.source.database.client().start_session().await.unwrap();
    for (id, commits) in [(10, true), (20, false)] {
        session.start_transaction().await.unwrap();
        pair.source
            .collection()
            .insert_many((id..id + 5).map(|n| doc! { "_id": n, "u": n }))
            .session(&mut session)
            .await
            .unwrap();
        if commits {
            session.commit_transaction().await
        } else {
            session.abort_transaction().await
        }
        .unwrap();
    }
    pair.catch_up(&[]);
    pair.assert_equal().await;

    // As after a crash just before the checkpoint was stored.
    checkpoints
        .replace_one(doc! { "_id": pair.target.database.name() }, checkpoint)
        .await
        .unwrap();
    assert_has!(pair.catch_up(&[]), "11 changes applied");
    pair.assert_equal().await;
}

#[tokio::test]
async fn capped_collections_keep_their_order() {
    let pair = Pair::with([]).await;
    let entries = |from: i32, to: i32| {
        insert(
            "log",
            (from..to).map(|n| doc! { "_id": n * 7919 % 10_007, "n": n }),
        )
    };
    pair.on_source([
        doc! { "create": "log", "capped": true, "size": 1 << 20, "max": 2500 },
        entries(0, 100),
    ])
    .await;
    pair.catch_up(&[]);
    pair.on_source([
        entries(100, 4000),
        update("log", 3999 * 7919 % 10_007, doc! { "$set": { "n": -1 } }),
    ])
    .await;
    pair.catch_up(&[]);
    pair.assert_equal().await;
    pair.on_source([
        doc! { "collMod": "log", "cappedMax": 5000 },
        entries(4000, 5000),
    ])
    .await;
    pair.catch_up(&[]);
    pair.assert_equal().await;

    // The source stays over a lowered limit until its next insert.
    pair.on_source([doc! { "collMod": "log", "cappedMax": 8 }])
        .await;
    pair.catch_up(&["--restart"]);
    pair.assert_equal().await;
    let first = pair
        .target
        .database
        .collection::<Document>("log")
        .find_one_and_delete(doc! {})
        .await
        .unwrap()
        .unwrap();
    for command in [
        doc! { "collMod": "log", "cappedMax": 0 },
        insert("log", [first]),
        doc! { "collMod": "log", "cappedMax": 8 },
    ] {
        pair.target.database.run_command(command).await.unwrap();
    }
    assert_eq!(
        pair.run("verify", &[]).stdout,
        "log: the documents are in another order\n"
    );
}

#[tokio::test]
async fn an_index_waits_for_the_changes_that_make_it_possible() {
    let pair = Pair::with([
        doc! { "_id": 1, "at": [999, 999] },
        doc! { "_id": 2, "u": 1 },
        doc! { "_id": 3, "u": 1 },
    ])
    .await;
    pair.catch_up(&[]);
    pair.on_source([
        delete("c", doc! { "_id": { "$lt": 3 } }),
        index("c", "at", doc! { "at": "2dsphere" }, doc! {}),
        index("c", "u", doc! { "u": 1 }, doc! { "unique": true }),
    ])
    .await;
    pair.catch_up(&[]);
    pair.assert_equal().await;
}

#[tokio::test]
async fn a_source_with_another_history_changes_nothing() {
    let pair = Pair::with([doc! { "_id": 1 }]).await;
    pair.catch_up(&[]);
    let checkpoints = pair
        .target
        .database
        .client()
        .database("_dfmongo")
        .collection::<Document>("replications");
    let own = doc! { "_id": pair.target.database.name() };
    let stored = checkpoints.find_one(own.clone()).await.unwrap().unwrap();
    let unseen = pair
        .target
        .database
        .run_command(doc! { "ping": 1 })
        .await
        .unwrap()
        .get_timestamp("operationTime")
        .unwrap();
    for (change, cause) in [
        (
            doc! { "lastEvent": Timestamp { increment: u32::MAX, time: unseen.time - 1 } },
            "restored from a backup",
        ),
        (
            doc! { "collections.0.source": "another", "lastEvent": Bson::Null },
            "never dropped them",
        ),
        (doc! { "position": Bson::Null }, "had no change stream"),
    ] {
        checkpoints.replace_one(own.clone(), &stored).await.unwrap();
        checkpoints
            .update_one(own.clone(), doc! { "$set": change })
            .await
            .unwrap();
        assert_has!(pair.refusal(&[]), cause, "--restart");
        pair.assert_equal().await;
    }
}

#[tokio::test]
async fn an_empty_timestamp_is_kept_or_else_refused() {
    let pair = Pair::with([doc! { "_id": 1 }]).await;
    pair.on_source([update(
        "c",
        1,
        doc! { "$set": { "ts": Timestamp { time: 0, increment: 0 } } },
    )])
    .await;
    let probe = doc! {
        "update": "c",
        "updates": [{ "q": { "_id": 2 }, "u": {} }],
        "bypassEmptyTsReplacement": true,
    };
    if pair.source.database.run_command(probe).await.is_ok() {
        pair.catch_up(&[]);
        pair.assert_equal().await;
    } else {
        assert_has!(
            pair.refusal(&[]),
            "_id 1 of",
            "Timestamp(0, 0)",
            "upgrade the target"
        );
    }
}

#[tokio::test]
async fn what_the_target_expired_under_an_older_rule_comes_back() {
    let pair = Pair::with([doc! { "_id": 1, "at": DateTime::now() }, doc! { "_id": 2 }]).await;
    pair.on_source([index(
        "c",
        "ttl",
        doc! { "at": 1 },
        doc! { "expireAfterSeconds": 3600 },
    )])
    .await;
    pair.catch_up(&[]);
    pair.assert_equal().await;
    pair.on_source([
        doc! { "collMod": "c", "index": { "name": "ttl", "expireAfterSeconds": 7200 } },
    ])
    .await;
    pair.target
        .collection()
        .delete_one(doc! { "_id": 1 })
        .await
        .unwrap();
    pair.catch_up(&[]);
    pair.assert_equal().await;
}

#[tokio::test]
async fn a_second_replicator_is_refused_and_a_stalled_one_gives_way() {
    let pair = Pair::with([doc! { "_id": 1 }]).await;
    let mut first = pair.start();
    pair.converge(&mut first).await;
    assert_has!(pair.refusal(&[]), "another replicator");

    first.signal("-STOP");
    pair.on_source([insert("c", [doc! { "_id": 2 }])]).await;
    pair.catch_up(&[]);
    first.signal("-CONT");
    assert_has!(first.finish().stderr, "another replicator");
    pair.assert_equal().await;
}

#[tokio::test]
async fn other_data_and_slips_are_refused_before_anything_changes() {
    let mut pair = Pair::with([doc! { "_id": 1 }]).await;
    pair.on_source([
        insert("a", [doc! { "_id": 1 }]),
        doc! { "create": "series", "timeseries": { "timeField": "at", "metaField": "m" } },
    ])
    .await;
    pair.on_source([insert(
        "series",
        (0..300).map(|n| doc! { "at": DateTime::from_millis(n * 60_000), "m": n % 3, "v": n }),
    )])
    .await;
    pair.target
        .create("c", doc! {}, [doc! { "_id": "precious" }])
        .await;

    assert_has!(
        pair.refusal(&[]),
        ".series cannot be followed",
        "--allow-copy-only"
    );
    assert_has!(pair.refusal(&["--exclude", "ser*"]), ".c; add --replace");
    assert_has!(
        pair.refusal(&["--include", "sereis"]),
        "Did you mean series?"
    );
    assert_eq!(
        pair.target.database.list_collection_names().await.unwrap(),
        ["c"]
    );

    pair.catch_up(&["--include", "a"]);
    assert_has!(
        pair.refusal(&["--allow-copy-only"]),
        "other collections",
        "--restart"
    );
    assert_has!(
        pair.refusal(&["--allow-copy-only", "--restart"]),
        "--replace"
    );
    assert_eq!(
        pair.target.rows("SELECT a._id, c._id FROM a, c").await,
        ["1|precious"]
    );
    assert_has!(
        pair.catch_up(&["--allow-copy-only", "--restart", "--replace"]),
        "are not followed",
        "302 documents copied"
    );
    assert_has!(
        pair.run("verify", &[]).stderr,
        "equal: 302 documents in 3 collections"
    );

    let other = Pair::with([doc! { "_id": 9 }]).await.source;
    let first = std::mem::replace(&mut pair.source, other);
    assert_has!(pair.refusal(&["--allow-copy-only"]), "another source");
    (pair.source.uri, pair.target.uri) = (
        first.uri.clone(),
        first.uri.replace("127.0.0.1", "localhost"),
    );
    assert_has!(pair.refusal(&["--replace"]), "are the same");
    pair.target.uri = first.uri.replace(first.database.name(), "");
    assert_has!(pair.refusal(&[]), "in both URIs");
}

#[tokio::test]
async fn verify_names_what_differs() {
    let pair = Pair::with([
        doc! { "_id": 1, "n": 1 },
        doc! { "_id": "1" },
        doc! { "_id": 2, "a": 1, "b": 2 },
        doc! { "_id": 3 },
        doc! { "_id": 4 },
    ])
    .await;
    let unlike = [
        doc! { "_id": 1, "n": 1.0 },
        doc! { "_id": 2, "b": 2, "a": 1 },
        doc! { "_id": 3_i64 },
        doc! { "_id": 4 },
        doc! { "_id": 5 },
    ];
    pair.target
        .create("c", doc! { "validationLevel": "off" }, unlike)
        .await;
    pair.target.create("more", doc! {}, []).await;
    pair.on_source([index("c", "n", doc! { "n": 1 }, doc! {})])
        .await;
    let finished = pair.run("verify", &[]);
    assert_eq!(finished.code, Some(1));
    assert_has!(
        finished.stderr,
        "9 differences among 5 documents in 2 collections"
    );
    assert_has!(
        finished.stdout,
        "c: the options differ",
        "c: the index n is missing from the target",
        "c: _id 1 differs",
        "c: _id 2 differs",
        "c: _id \"1\" is missing",
        "c: _id 3 is missing",
        r#"c: _id {"$numberLong":"3"} is only on the target"#,
        "c: _id 5 is only on the target",
        "more: it is only on the target"
    );
}

#[tokio::test]
async fn the_library_follows_until_it_is_stopped() {
    let pair = Pair::with([doc! { "_id": 1 }]).await;
    let replication = Replication::between(
        pair.source.database.client().clone(),
        pair.target.database.client().clone(),
    )
    .unwrap();
    let progress = ReplicationProgress::default();
    let running = replication.clone();
    let watched = progress.clone();
    let database = pair.source.database.clone();
    let run = tokio::spawn(async move {
        let stop = async {
            while watched.report().lag.is_none() {
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            }
            database
                .run_command(insert("c", [doc! { "_id": 2 }]))
                .await
                .unwrap();
            while watched.report().changes_applied == 0 {
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            }
        };
        running.run(&watched, stop).await
    });
    eventually("the run to end", async || run.is_finished()).await;
    run.await.unwrap().unwrap();
    assert_eq!(
        replication
            .verify(|difference| panic!("{difference}"))
            .await
            .unwrap()
            .documents,
        2
    );
}
