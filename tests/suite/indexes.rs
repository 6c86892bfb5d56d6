//! What the server's profiler says that each form of query cost it.

use std::fmt::Write;

use datafusion_mongodb::Session;
use datafusion_mongodb::bson::oid::ObjectId;
use datafusion_mongodb::bson::{DateTime, Document, doc};
use futures::TryStreamExt;

use crate::fixture::{Fixture, date, decimal, lines, table};

const DOCUMENTS: i32 = 20_000;

/// A document an hour, from the start of 2023.
fn document(n: i32) -> Document {
    let millis = date("2023-01-01T00:00:00Z").timestamp_millis() + i64::from(n) * 3_600_000;
    let mut document = doc! {
        "_id": ObjectId::from_parts((millis / 1000) as u32, [0; 5], [0; 3]),
        "n": n,
        "f": f64::from(n) / 4.0,
        "p": decimal(&format!("{n}.50")),
        "s": format!("key{n:05}"),
        "ts": DateTime::from_millis(millis),
        "rare": n < 5, "a": { "x": n }, "tags": [format!("t{n}"), "all"], "g": n % 4, "h": n / 4,
    };
    document.extend((n >= 3).then(|| ("often".to_owned(), 1.into())));
    document
}

struct Watched {
    fixture: Fixture,
    session: Session,
}

impl Watched {
    async fn new() -> Self {
        let fixture = Fixture::with((0..DOCUMENTS).map(document)).await;
        for path in ["n", "f", "p", "s", "ts", "rare", "a.x", "tags", "often"] {
            fixture.index(doc! { path: 1 }).await;
        }
        fixture.index(doc! { "g": 1, "h": 1 }).await;
        fixture.write(
            "keys.csv",
            (0..1000).fold("k,label\n".to_owned(), |mut text, n| {
                writeln!(text, "{},key{:05}", n * 19, n * 17)
                    .map(|()| text)
                    .unwrap()
            }),
        );
        let session = fixture
            .builder()
            .timezone("Asia/Shanghai")
            .build()
            .await
            .unwrap();
        session
            .sql(
                &(table(
                    "(_id STRING, n INT, s STRING, ts DATE)",
                    &[("parallelism", "4")],
                ) + "DESCRIBE c"),
            )
            .await
            .unwrap();
        Self { fixture, session }
    }

    /// The rows, and the operations that they took.
    async fn run(&self, query: &str) -> (Vec<String>, Vec<Document>) {
        let database = &self.fixture.database;
        let profile = self
            .fixture
            .database
            .collection::<Document>("system.profile");
        profile.drop().await.unwrap();
        database.run_command(doc! { "profile": 2 }).await.unwrap();
        let rows = lines(&self.session.sql(query).await.unwrap().batches);
        database.run_command(doc! { "profile": 0 }).await.unwrap();
        (
            rows,
            profile
                .find(doc! { "command.comment": "datafusion-mongodb scan" })
                .await
                .unwrap()
                .try_collect()
                .await
                .unwrap(),
        )
    }

    async fn assert_cheap(&self, query: &str, rows: usize, most_examined: i64) {
        let (found, operations) = self.run(query).await;
        assert_eq!(found.len(), rows, "{query}");
        assert!(
            !operations.is_empty()
                && operations
                    .iter()
                    .all(|operation| operation.get_str("appName").unwrap() == "datafusion-mongodb")
        );
        let documents = total(&operations, "docsExamined");
        let keys = total(&operations, "keysExamined");
        assert!(
            documents <= most_examined && keys <= 2 * most_examined + 40,
            "{documents} documents and {keys} keys for {query}"
        );
    }
}

fn total(operations: &[Document], counter: &str) -> i64 {
    operations
        .iter()
        .filter_map(|operation| operation.get(counter))
        .map(|count| count.as_i64().or(count.as_i32().map(i64::from)).unwrap())
        .sum()
}

#[tokio::test]
async fn each_form_examines_about_the_rows_that_it_returns() {
    let watched = Watched::new().await;
    let id = document(9).get_object_id("_id").unwrap();
    for (condition, rows) in [
        ("n = 7", 1),
        ("n >= 100 AND n < 110", 10),
        ("n BETWEEN 100 AND 109 OR n = 5000", 11),
        ("NOT (n > 4)", 5),
        ("n < 4.5", 5),
        ("n IN (1, 10, 100, 1000, 10000)", 5),
        ("n IS NOT DISTINCT FROM 7", 1),
        ("often IS NULL", 3),
        ("often IS DISTINCT FROM 1", 3),
        ("often <> 1", 0),
        ("rare", 5),
        ("f = 2.25", 1),
        ("f > 4999", 3),
        ("p = 7.5", 1),
        ("p BETWEEN 10 AND 20", 10),
        ("s = 'key00007'", 1),
        ("s > 'key19990'", 9),
        ("s LIKE 'key0001%'", 10),
        ("s LIKE 'key001%7'", 10),
        ("starts_with(s, 'key0001')", 10),
        ("array_has(tags, 't7')", 1),
        ("a['x'] = 7", 1),
        ("a.x < 3", 3),
        ("g = 1 AND h = 100", 1),
        ("n = 7 OR s = 'key00009'", 2),
        (&format!("_id = '{id}'"), 1),
        (&format!("_id < '{id}'"), 9),
        ("ts >= '2023-02-02' AND ts < '2023-02-03'", 24),
        ("CAST(ts AS DATE) = '2023-02-02'", 24),
        (
            "ts::DATE BETWEEN DATE '2023-02-02' AND DATE '2023-02-03'",
            48,
        ),
        ("to_char(ts, '%Y%m%d') = '20230202'", 24),
        ("to_char(ts, 'YYYYMMDD') = '20230202'", 24),
        ("date_format(ts, 'yyyy-MM-dd') = '2023-02-02'", 24),
        ("to_char(ts, '%Y-%m') IN ('2023-02')", 28 * 24),
        ("date_trunc('day', ts) = '2023-02-02'", 24),
        ("date_trunc('month', ts) = DATE '2023-02-01'", 28 * 24),
        ("ts >= now() - INTERVAL '1 day'", 0),
        (
            "object_id_time(_id) >= '2023-02-02' AND object_id_time(_id) < '2023-02-03'",
            24,
        ),
        ("CAST(object_id_time(_id) AS DATE) = '2023-02-02'", 24),
    ] {
        // A prefix LIKE walks the keys under its prefix.
        let keys = if condition.contains("%7") { 50 } else { 0 };
        watched
            .assert_cheap(
                &format!("SELECT n FROM c WHERE {condition}"),
                rows,
                rows as i64 + 2 + keys,
            )
            .await;
    }
    for (condition, rows) in [
        ("n = 7", 1),
        ("s LIKE 'key0001%'", 10),
        ("ts = '2023-02-02'", 24),
    ] {
        watched
            .assert_cheap(
                &format!("SELECT n FROM t WHERE {condition}"),
                rows,
                rows as i64 + 2,
            )
            .await;
    }
    assert_eq!(
        total(
            &watched
                .run("SELECT n FROM c WHERE s ILIKE 'KEY0001%'")
                .await
                .1,
            "nreturned"
        ),
        10
    );

    for (query, rows) in [
        ("SELECT * FROM c LIMIT 10", 10),
        ("SELECT * FROM c ORDER BY n LIMIT 10", 10),
        ("SELECT s FROM c ORDER BY ts DESC, n LIMIT 5 OFFSET 5", 5),
        ("SELECT n FROM c ORDER BY _id DESC LIMIT 10", 10),
        ("SELECT n FROM t ORDER BY _id LIMIT 10", 10),
        (
            "SELECT x FROM (SELECT a['x'] AS x FROM c) ORDER BY x LIMIT 10",
            10,
        ),
        (
            "SELECT n FROM c WHERE ts >= '2024-01-01' ORDER BY ts LIMIT 10",
            10,
        ),
        ("SELECT min(n), max(n), max(ts), min(p), max(f) FROM c", 1),
    ] {
        watched.assert_cheap(query, rows, 30).await;
    }

    for join in [
        "c JOIN '${dir}/keys.csv' k ON c.n = k.k",
        "'${dir}/keys.csv' k JOIN c ON c.n = k.k",
        "'${dir}/keys.csv' k LEFT JOIN c ON c.s = k.label",
        "t c JOIN '${dir}/keys.csv' k ON c.n = k.k",
        "c WHERE n IN (SELECT k FROM '${dir}/keys.csv')",
    ] {
        watched
            .assert_cheap(&format!("SELECT c.s FROM {join}"), 1000, 1010)
            .await;
    }

    for (query, count) in [
        ("SELECT count(*) FROM c", "20000"),
        ("SELECT count(*) FROM c WHERE g = 1 AND s >= 'key1'", "2500"),
    ] {
        let (rows, operations) = watched.run(query).await;
        assert_eq!(
            (rows, total(&operations, "nreturned")),
            (vec![count.to_owned()], 1),
            "{query}"
        );
    }
}
