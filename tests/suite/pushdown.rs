//! Results that other connectors get wrong.

use datafusion_mongodb::bson::oid::ObjectId;
use datafusion_mongodb::bson::{Bson, doc};

use crate::fixture::{Fixture, MISSING, OID, date, decimal, numbered, table};
use crate::{assert_has, docs};

#[tokio::test]
async fn filters_keep_the_meaning_of_sql() {
    let inferred = String::new;
    for (documents, declared, condition, ids) in [
        (docs!("a": 1, 2, null, MISSING), inferred(), "a <> 1", "2"),
        (
            docs!("a": 1, 2, 3, null, MISSING),
            inferred(),
            "a NOT IN (1, 2)",
            "3",
        ),
        (
            docs!("a": 1, 2, null),
            inferred(),
            "a NOT IN (1, 3, 4, 5, NULL)",
            "",
        ),
        (
            docs!("a": 1, 2, null),
            inferred(),
            "a IS DISTINCT FROM 1",
            "2 3",
        ),
        (
            vec![
                doc! { "_id": 1, "a": 1, "s": "x" },
                doc! { "_id": 2, "a": 1, "s": "yy" },
            ],
            inferred(),
            "NOT (a = 1 AND reverse(s) = 'x')",
            "2",
        ),
        (
            vec![doc! { "_id": ObjectId::parse_str(OID).unwrap() }],
            inferred(),
            &format!("_id = '{OID}'"),
            OID,
        ),
        (
            docs!("s": "x", ["x", "y"]),
            table("(_id INT, s STRING)", &[]),
            "s = 'x'",
            "1",
        ),
        (
            docs!("s": "x", ["x"]),
            table("(_id INT, s STRING)", &[]),
            "s <> 'x'",
            "2",
        ),
        (docs!("v": "7", 7, "8"), inferred(), "v = '7'", "1 2"),
        (
            docs!("n": "7", 7, 8),
            table("(_id INT, n BIGINT)", &[]),
            "n = 7",
            "1 2",
        ),
        (
            docs!("p": (decimal("9.99")), 9.99, 1.0),
            table("(_id INT, p DOUBLE)", &[]),
            "p = 9.99",
            "1 2",
        ),
        (docs!("p": 1.5, 2.5), inferred(), "CAST(p AS INT) = 1", "1"),
        (
            docs!("p": 1.0, (f64::NAN), 9.0, (-f64::NAN)),
            inferred(),
            "p > 5",
            "2 3 4",
        ),
        (
            docs!("p": 0.0, (-0.0), 0.5),
            inferred(),
            "p IN (0, 1, 2, 3, 4)",
            "1 2",
        ),
        (
            docs!("o": { "p": (-0.0) }, { "p": 0.5 }),
            inferred(),
            "o['p'] IN (10, 0)",
            "1",
        ),
        (docs!("p": 0.0, (-0.0), 0.5), inferred(), "p > -0.0", "3"),
        (docs!("s": "a\nb", "ab\n"), inferred(), "s LIKE 'a%b'", "1"),
        (
            docs!("s": "a.c(1", "abc(1"),
            inferred(),
            "s LIKE 'a.c(%'",
            "1",
        ),
        (
            docs!("s": "\u{212a}É", "kè"),
            inferred(),
            "s ILIKE 'ké'",
            "1",
        ),
        (
            docs!("n": 1, "oops", null),
            table("(_id INT, n BIGINT)", &[("on_error", "null")]),
            "n IS NULL",
            "2 3",
        ),
    ] {
        assert_eq!(
            Fixture::with(documents)
                .await
                .ids(&declared, condition)
                .await,
            ids,
            "{condition}"
        );
    }
}

#[tokio::test]
async fn sql_compares_bytes_while_the_tables_query_keeps_the_collation() {
    let fixture = Fixture::created(
        doc! { "collation": { "locale": "en", "strength": 2 } },
        docs!("s": "Bo", "bo", "al"),
    )
    .await;
    assert_eq!(fixture.ids("", "s < 'b'").await, "1 3");
    assert_eq!(fixture.ids("", "s <> 'bo'").await, "1 3");
    assert_eq!(
        fixture.rows("SELECT count(*) FROM c WHERE s = 'bo'").await,
        ["1"]
    );
    assert_eq!(
        fixture
            .ids(&table("", &[("query", "{s: 'BO'}")]), "true")
            .await,
        "1 2"
    );
    assert_eq!(
        fixture
            .ids(&table("", &[("query", "{s: 'BO'}")]), "s = 'bo'")
            .await,
        "2"
    );
}

#[tokio::test]
async fn a_filter_does_not_hide_a_misfit() {
    let fixture =
        Fixture::with(docs!("d": (date("2023-02-03T06:17:56Z")), 1_675_405_076_554_i64)).await;
    for selected in ["_id", "count(*)"] {
        let query = format!(
            "{} SELECT {selected} FROM t WHERE d >= '2023-01-01'",
            table("(_id INT, d TIMESTAMP)", &[])
        );
        assert_has!(fixture.error(&query).await, "1675405076554");
    }
}

#[tokio::test]
async fn limits_orders_and_counts_come_after_the_filter_and_follow_sql() {
    let fixture = Fixture::with(numbered(
        "s",
        std::iter::repeat_n(Bson::from("ab"), 500).chain(["ba".into()]),
    ))
    .await;
    assert_eq!(
        fixture
            .rows("SELECT _id FROM c WHERE reverse(s) = 'ab' LIMIT 1")
            .await,
        ["501"]
    );
    assert_eq!(
        fixture
            .rows("SELECT _id FROM c WHERE s LIKE '%b_' LIMIT 1")
            .await,
        ["501"]
    );
    assert_eq!(
        fixture.rows("SELECT _id FROM c LIMIT 2 OFFSET 3").await,
        ["4", "5"]
    );

    let fixture = Fixture::with(docs!("n": null, 5, MISSING, 3, 4)).await;
    fixture.index(doc! { "n": 1 }).await;
    assert_eq!(
        fixture.rows("SELECT n FROM c ORDER BY n LIMIT 2").await,
        ["3", "4"]
    );
    assert_eq!(
        fixture
            .rows("SELECT n FROM c ORDER BY n DESC LIMIT 3")
            .await,
        ["NULL", "NULL", "5"]
    );
    assert_eq!(
        fixture
            .rows("SELECT count(n), count(*), min(n) FROM c")
            .await,
        ["3|5|3"]
    );
}

#[tokio::test]
async fn explain_shows_what_is_sent_and_what_it_cost() {
    let fixture = Fixture::with([doc! { "_id": 1, "n": 7, "a": { "x": 1, "y": 2, "z": 3 } }]).await;
    let query = "SELECT a.x FROM c WHERE n = 7 AND a['y'] > 0 LIMIT 5";
    let plan = fixture.rows(&format!("EXPLAIN {query}")).await.concat();
    assert_has!(
        plan,
        r#"{"n":{"$eq":7}}"#,
        r#"{"a.y":{"$gt":0}}"#,
        r#"projection={"_id":1,"a":1,"n":1}"#,
        "recheck=n = ",
        "fetch=5"
    );
    assert_has!(
        fixture
            .rows("EXPLAIN SELECT n FROM c LIMIT 5")
            .await
            .concat(),
        "limit=5"
    );
    assert_has!(
        fixture
            .rows(&format!("EXPLAIN ANALYZE {query}"))
            .await
            .concat(),
        "documents=1",
        "bytes=",
        "server_wait=",
        "decode_time=",
        "documents_skipped=0"
    );
    assert_has!(
        fixture
            .rows(&(table("", &[("pushdown", "false")]) + "EXPLAIN SELECT n FROM t WHERE n = 7"))
            .await
            .concat(),
        "filter={}",
        "FilterExec"
    );
}

#[tokio::test]
async fn a_list_too_long_for_a_command_is_sent_as_a_range() {
    let key = |n: usize| format!("{n:0>20000}");
    let fixture =
        Fixture::with([5, 6, 5000].map(|n| doc! { "_id": n, "s": key(n as usize) })).await;
    let list: Vec<_> = (0..1000).map(|n| format!("'{}'", key(2 * n))).collect();
    assert_eq!(
        fixture.ids("", &format!("s IN ({})", list.join(","))).await,
        "6"
    );
    assert_eq!(
        fixture
            .rows(&format!(
                "SELECT count(*) FROM c WHERE s IN ({})",
                list.join(",")
            ))
            .await,
        ["1"]
    );
}

#[tokio::test]
async fn like_finds_a_run_anywhere_in_a_long_text() {
    let filler = "e".repeat(1_000_000);
    let fixture = Fixture::with([
        doc! { "_id": 1, "s": format!("<p> error {filler}") },
        doc! { "_id": 2, "s": format!("<p> {filler} error") },
        doc! { "_id": 3, "s": format!("<p> {filler}") },
    ])
    .await;
    for condition in [
        "s LIKE '<p>%error%'",
        "s ILIKE '<P>%ERROR%'",
        "s LIKE '%error%'",
    ] {
        assert_eq!(fixture.ids("", condition).await, "1 2", "{condition}");
    }
}
