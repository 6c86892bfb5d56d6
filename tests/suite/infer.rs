use std::iter::repeat_n;

use datafusion_mongodb::BSON_TYPE_KEY;
use datafusion_mongodb::bson::oid::ObjectId;
use datafusion_mongodb::bson::spec::BinarySubtype;
use datafusion_mongodb::bson::{Binary, Bson, DateTime, Document, bson, doc};

use crate::fixture::{Fixture, MISSING, OID, date, decimal, lines, numbered, table};
use crate::{assert_has, docs};

/// Enough documents to be sampled, with `odd` where no probe lands.
fn needle(usual: impl Into<Bson>, odd: impl Into<Bson>) -> Vec<Document> {
    let usual = usual.into();
    numbered(
        "v",
        repeat_n(usual.clone(), 6_500)
            .chain([odd.into()])
            .chain(repeat_n(usual, 5_499)),
    )
}

/// The declared type of `v`, and its values.
async fn inferred(documents: Vec<Document>) -> String {
    let fixture = Fixture::with(documents).await;
    let ddl = fixture.session().await.schema_ddl("c").await.unwrap();
    let sql_type = ddl
        .lines()
        .find_map(|line| line.strip_prefix("  v ")?.split(", --").next())
        .unwrap()
        .to_owned();
    let direct = "SELECT v FROM c ORDER BY _id";
    let declared = format!("{ddl} SELECT v FROM c ORDER BY _id");
    assert_eq!(fixture.rows(direct).await, fixture.rows(&declared).await);
    format!("{sql_type}: {}", fixture.rows(direct).await.join(" "))
}

#[tokio::test]
async fn types_widen_without_loss() {
    let big = (1_i64 << 53) + 1;
    for (documents, expected) in [
        (
            docs!("v": 5, (1_i64 << 40), null),
            "BIGINT: 5 1099511627776 NULL",
        ),
        (docs!("v": 1, 1.5), "DOUBLE: 1.0 1.5"),
        (
            docs!("v": big, 0.25),
            "DECIMAL(38,2): 9007199254740993.00 0.25",
        ),
        (
            docs!("v": (decimal("0.00000012"))),
            "DECIMAL(38,8): 0.00000012",
        ),
        (
            docs!("v": (decimal("1.5")), 0.125, 2),
            "DECIMAL(38,3): 1.500 0.125 2.000",
        ),
        (
            docs!("v": (decimal("1.5")), (decimal("NaN")), (decimal("9.9E+6000"))),
            "STRING: 1.5 NaN 9.9E+6000",
        ),
        (docs!("v": 123, "00123"), "STRING: 123 00123"),
        (
            docs!("v": (date("2023-01-01T00:00:00Z")), (date("2023-02-03T06:17:56.554Z"))),
            "TIMESTAMP: 2023-01-01T00:00:00.000Z 2023-02-03T06:17:56.554Z",
        ),
        (
            docs!("v": (DateTime::from_millis(-62_167_219_200_000)), (DateTime::MAX)),
            "TIMESTAMP: 0000-01-01T00:00:00.000Z +292278994-08-17T07:12:55.807Z",
        ),
        (docs!("v": ["a"], "b"), r#"STRING[]: ["a"] ["b"]"#),
        (docs!("v": [[1], 2], 3), "STRING: [[1],2] 3"),
        (
            docs!("v": [{ "sku": "a", "qty": 2 }, { "qty": 3 }]),
            r#"STRUCT<sku STRING, qty BIGINT>[]: [{"sku":"a","qty":2},{"sku":null,"qty":3}]"#,
        ),
        (docs!("v": { "a": 1 }, 5), r#"STRING: {"a":1} 5"#),
        (
            docs!("v": { "2023-01": 1 }, { "2023-02": 2.5 }),
            r#"MAP(STRING, DOUBLE): {"2023-01":1.0} {"2023-02":2.5}"#,
        ),
        (
            docs!("v": (Binary { subtype: BinarySubtype::Md5, bytes: vec![1] })),
            r#"STRING: {"$binary":{"base64":"AQ==","subType":"05"}}"#,
        ),
    ] {
        assert_eq!(inferred(documents).await, expected);
    }
}

#[tokio::test]
async fn ids_are_text_that_remembers_its_type() {
    let uuid = Binary {
        subtype: BinarySubtype::Uuid,
        bytes: 7_u128.to_be_bytes().to_vec(),
    };
    let fixture =
        Fixture::with([doc! { "_id": ObjectId::parse_str(OID).unwrap(), "u": uuid }]).await;
    let outcome = fixture
        .run(
            "SELECT _id, u, object_id_time(_id) FROM c WHERE u = \
             '00000000-0000-0000-0000-000000000007'",
        )
        .await;
    assert_eq!(
        lines(&outcome.batches),
        [format!(
            "{OID}|00000000-0000-0000-0000-000000000007|2023-02-03T06:17:56.000Z"
        )]
    );
    let schema = outcome.schema.unwrap();
    assert_eq!(
        [0, 1].map(|column| schema.field(column).metadata()[BSON_TYPE_KEY].as_str()),
        ["objectId", "uuid"]
    );
}

#[tokio::test]
async fn odd_names_match_as_typed() {
    let fixture = Fixture::with([doc! {
        "_id": 1,
        "userId": 1,
        "userid": 2,
        "a.b": 3,
        "a": { "b": 4 },
        "$c": 5,
        "_rest": 6,
        "": 7,
        "select": 8,
        "${x}": 9,
    }])
    .await;
    let query = concat!(
        r#"SELECT userId, userid, "a.b", a['b'], "$c", "select", _rest "#,
        r#"FROM c WHERE "a.b" = 3 AND "$c" = 5"#,
    );
    let ddl = fixture.session().await.schema_ddl("c").await.unwrap();
    for script in [query.to_owned(), ddl + query] {
        assert_eq!(
            fixture.rows(&script).await,
            [r#"1|2|3|4|5|8|{"_rest":6,"":7}"#]
        );
    }
}

#[tokio::test]
async fn a_value_that_the_sample_did_not_foresee_runs_the_statement_again() {
    for (documents, query, expected) in [
        (needle(1, 0.5), "SELECT sum(v) FROM c", "11999.5"),
        (
            needle(bson!([[1, 2]]), bson!([5, 6])),
            "SELECT v FROM c WHERE _id = 6501",
            "[5,6]",
        ),
        (needle(9, "10"), "SELECT max(v) FROM c", "10"),
        (needle("999.93", 2551.86), "SELECT max(v) FROM c", "2551.86"),
        (
            needle(bson!([{ "n": "9" }]), bson!([{ "n": 10 }])),
            "SELECT max(v[1]['n']) FROM c",
            "10",
        ),
        (needle(1, "00123"), "SELECT min(v) FROM c", "00123"),
        (needle(MISSING, "x"), "SELECT count(v) FROM c", "1"),
        (needle(Bson::Null, 7), "SELECT sum(v) FROM c", "7"),
        (
            needle(bson!({ "a": 1 }), bson!({ "b": 2 })),
            "SELECT sum(v['b']) FROM c",
            "2",
        ),
        (
            needle(bson!({ "a": 1 }), bson!({ "a": 1, "b": 2 })),
            "SELECT count(DISTINCT v) FROM c",
            "2",
        ),
        (
            needle(
                bson!({ "inner": { "x": 1 } }),
                bson!({ "extra": "kept", "inner": { "x": 1 } }),
            ),
            "COPY (SELECT v FROM c) TO '${dir}/v.parquet'; \
             SELECT max(v['extra']) FROM '${dir}/v.parquet'",
            "kept",
        ),
        (
            needle(1, 0.5),
            "CREATE VIEW w AS SELECT v FROM c; SELECT sum(v) FROM w",
            "11999.5",
        ),
        (
            needle(1, 0.5),
            "COPY c TO '${dir}/c.parquet'; SELECT sum(v) FROM '${dir}/c.parquet'",
            "11999.5",
        ),
    ] {
        let outcome = Fixture::with(documents).await.run(query).await;
        assert_eq!(lines(&outcome.batches), [expected]);
        assert!(
            query.contains(';')
                || outcome.report.notices[0].contains("inferring from every document"),
            "{query}"
        );
    }
}

#[tokio::test]
async fn a_large_source_is_not_read_again_unasked() {
    let fixture = Fixture::with(needle(1, 0.5)).await;
    assert_has!(
        fixture
            .error("SET dfmongo.reinfer_limit = '1KB'; SELECT sum(v) FROM c")
            .await,
        "0.5",
        "larger than 1KB"
    );
    let outcome = fixture
        .run(&(table("", &[("infer", "all")]) + "SELECT sum(v) FROM t"))
        .await;
    assert_eq!(
        (lines(&outcome.batches), outcome.report.notices.len()),
        (vec!["11999.5".to_owned()], 0)
    );
}

#[tokio::test]
async fn rest_holds_unseen_fields_at_any_depth() {
    let usual = bson!({ "a": 1, "l": [{ "x": 1 }] });
    let fixture = Fixture::with(needle(
        usual,
        bson!({ "a": 1, "b": 2, "l": [{ "x": 1 }, { "x": 1, "y": 3 }] }),
    ))
    .await;
    assert_eq!(
        fixture
            .rows("SELECT _rest FROM c WHERE _rest IS NOT NULL")
            .await,
        [r#"{"v":{"b":2,"l":[null,{"y":3}]}}"#]
    );
    assert_eq!(
        fixture
            .rows("SELECT sum(json_get_int(_rest, 'v', 'b')) FROM c")
            .await,
        ["2"]
    );
    assert_eq!(
        fixture
            .run("COPY c TO '${dir}/c.parquet'")
            .await
            .report
            .documents_with_rest,
        1
    );
}

#[tokio::test]
async fn the_sample_spans_every_type_of_id_and_is_the_same_each_time() {
    let id = |n: u32| match n % 3 {
        0 => Bson::from(n),
        1 => format!("key-{n:06}").into(),
        _ => ObjectId::from_parts(n, [0; 5], [0; 3]).into(),
    };
    let in_the_middle = |n: u32| doc! { "_id": id(n), format!("f{}", n % 3): 1 };
    let fixture = Fixture::with((0..15_000).map(|n| {
        if (6000..9000).contains(&n) {
            in_the_middle(n)
        } else {
            doc! { "_id": id(n) }
        }
    }))
    .await;
    let ddl = fixture.session().await.schema_ddl("c").await.unwrap();
    assert_has!(ddl, "a sample of", "f0 BIGINT", "f1 BIGINT", "f2 BIGINT");
    assert_eq!(ddl, fixture.session().await.schema_ddl("c").await.unwrap());
}

#[tokio::test]
async fn keys_that_are_data_do_not_become_columns() {
    let fixture = Fixture::with((0..2000).map(
        |n| doc! { "_id": n, format!("user{n}"): n, "scores": { format!("game{}", n % 100): n } },
    ))
    .await;
    assert_eq!(
        fixture.rows("SELECT * FROM c WHERE _id = 7").await,
        [r#"7|{"game7":7}|{"user7":7}"#]
    );
    assert_eq!(fixture.rows("SELECT sum(user7) FROM c").await, ["7"]);
}

#[tokio::test]
async fn empty_and_deep_values_reach_parquet() {
    let deep = (0..90).fold(bson!(1), |inner, _| bson!({ "d": inner }));
    let fixture =
        Fixture::with([doc! { "_id": 1, "o": {}, "l": [], "n": null, "deep": deep }]).await;
    let rows = fixture
        .rows(
            "COPY (SELECT * FROM c) TO '${dir}/all.parquet'; \
             SELECT o, l, n, deep FROM '${dir}/all.parquet'",
        )
        .await;
    assert!(rows[0].starts_with("{}|[]|NULL|"));
    assert_eq!(rows[0].matches("d").count(), 90);
}

#[tokio::test]
async fn a_query_that_matches_nothing_leaves_the_table_its_columns() {
    let outcome = Fixture::with(docs!("v": 1))
        .await
        .run(&(table("", &[("query", "{v: 99}")]) + "SELECT v FROM t"))
        .await;
    assert_eq!(
        (
            outcome.report.rows_returned,
            outcome.schema.unwrap().field(0).data_type().to_string()
        ),
        (0, "Int64".to_owned())
    );
}

#[tokio::test]
async fn a_member_is_not_read_from_a_value_that_is_no_document() {
    // The server sends a small struct whole, and cuts a large one down.
    for padding in [0, 300] {
        let usual = bson!({ "geo": { "city": "Lyon" }, "pad": "x".repeat(padding) });
        let query = "SELECT count(v.geo.city) FROM c";
        let fixture = Fixture::with(needle(usual.clone(), Bson::Null)).await;
        assert_eq!(fixture.rows(query).await, ["11999"]);

        let strict = format!("SET dfmongo.reinfer_limit = '1KB'; {query}");
        for odd in [bson!("1 Main St"), bson!({ "geo": "1 Main St" })] {
            let fixture = Fixture::with(needle(usual.clone(), odd)).await;
            assert_has!(fixture.error(&strict).await, "1 Main St", "STRUCT");
        }
    }
}

#[tokio::test]
async fn numbers_that_are_ordered_as_text_get_a_notice() {
    let fixture = Fixture::with([
        doc! { "_id": 1, "v": 999, "s": { "v": 999 } },
        doc! { "_id": 2, "v": "n/a", "s": { "v": "n/a" } },
    ])
    .await;
    for (query, notices) in [
        ("SELECT max(v) FROM c", 1),
        ("SELECT _id FROM c ORDER BY v", 1),
        ("SELECT _id FROM c WHERE s.v > '5'", 1),
        (
            "SELECT rank() OVER (ORDER BY w) FROM (SELECT v AS w FROM c)",
            1,
        ),
        ("SELECT v FROM c WHERE v = 'n/a' ORDER BY _id", 0),
        ("SELECT max(TRY_CAST(v AS DOUBLE)) FROM c", 0),
    ] {
        let given = fixture.run(query).await.report.notices;
        let as_text = given.iter().filter(|notice| notice.contains("as text"));
        assert_eq!(as_text.count(), notices, "{query}");
    }
}

#[tokio::test]
async fn a_name_binds_to_the_outer_query_only_if_no_document_has_it() {
    let fixture = Fixture::with(needle(MISSING, 3)).await;
    let query = |condition: &str| {
        format!(
            "SELECT count(*) FROM (SELECT 6501 AS id, 1 AS v) o \
             WHERE EXISTS (SELECT 1 FROM c WHERE {condition})"
        )
    };
    for (condition, is_inferred_again) in [
        ("c._id = o.id AND v = 3", true),
        ("_id = id", true),
        ("_id = o.id AND o.v = 1", false),
    ] {
        let outcome = fixture.run(&query(condition)).await;
        assert_eq!(lines(&outcome.batches), ["1"], "{condition}");
        let notices = outcome.report.notices;
        assert_eq!(!notices.is_empty(), is_inferred_again, "{condition}");
    }
    let strict = format!("SET dfmongo.reinfer_limit = '1KB'; {}", query("_id = id"));
    assert_has!(
        fixture.error(&strict).await,
        "id may be a field of c",
        "t.id"
    );
}

#[tokio::test]
async fn replace_masks_a_field_that_the_sample_lacks() {
    let fixture = Fixture::with(needle(MISSING, "1234")).await;
    let script = "COPY (SELECT * REPLACE ('***' AS v) FROM c) TO '${dir}/o.parquet'; \
                  SELECT v, _rest FROM '${dir}/o.parquet' WHERE _id = 6501";
    assert_eq!(fixture.rows(script).await, ["***|NULL"]);
}
