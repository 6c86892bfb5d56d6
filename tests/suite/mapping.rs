use datafusion_mongodb::bson::spec::BinarySubtype;
use datafusion_mongodb::bson::{Binary, Bson, RawDocumentBuf, Timestamp, bson, doc};

use crate::fixture::{Fixture, MISSING, date, decimal, lines, numbered, table};
use crate::{assert_has, docs};

/// What each value becomes in a column of this type, where NULL stands for a misfit.
async fn read_as(sql_type: &str, values: Vec<Bson>) -> String {
    let declared = table(&format!("(_id INT, v {sql_type})"), &[("on_error", "null")]);
    Fixture::with(numbered("v", values))
        .await
        .rows(&(declared + "SELECT v FROM t ORDER BY _id"))
        .await
        .join(" ")
}

macro_rules! check {
    ($sql_type:literal: $($value:tt),+ => $expected:expr) => {
        assert_eq!(read_as($sql_type, vec![$(bson!($value)),+]).await, $expected, $sql_type)
    };
}

#[tokio::test]
async fn numbers_convert_only_without_loss() {
    check!("BIGINT": 3, 4_i64, 5.0, "6", (decimal("7.00")), "8e1", null, MISSING
        => "3 4 5 6 7 80 NULL NULL");
    check!("BIGINT": 3.7, "3.7", " 3", 1e19, true, (f64::NAN), [1]
        => "NULL NULL NULL NULL NULL NULL NULL");
    check!("TINYINT": 127, 128, (-128), "-129" => "127 NULL -128 NULL");
    check!("BIGINT UNSIGNED": "18446744073709551615", (-1) => "18446744073709551615 NULL");
    check!("DOUBLE": 1, (decimal("9.99")), "1e3", (decimal("1e400")), "nan", (decimal("-Infinity"))
        => "1.0 9.99 1000.0 NULL NULL -inf");
    check!("FLOAT": 0.1, 1e300, "2.5" => "0.1 NULL 2.5");
    check!("DECIMAL(10,2)": (decimal("-0.00")), (decimal("1E+3")), 2.675, "1.50",
        (decimal("1.001")), 1e9, (decimal("NaN")) => "0.00 1000.00 2.68 1.50 NULL NULL NULL");
}

#[tokio::test]
async fn times_take_dates_timestamps_and_iso_text() {
    let at = date("2023-02-03T06:17:56.554Z");
    let stamp = Timestamp {
        time: 60,
        increment: 9,
    };
    check!("TIMESTAMP": at, stamp, "2023-02-03T08:00+08:00", "2023-02-03 01:02:03.000004", 5
        => "2023-02-03T06:17:56.554Z 1970-01-01T00:01:00.000Z 2023-02-03T00:00:00.000Z NULL NULL");
    check!("TIMESTAMP(6)": "2023-02-03 01:02:03.000004" => "2023-02-03T01:02:03.000004Z");
    check!("DATE": at, "1969-12-31T23:59:59Z", "2023-02-30" => "2023-02-03 1969-12-31 NULL");
}

#[tokio::test]
async fn text_takes_everything_and_the_others_only_their_own() {
    let uuid = Binary {
        subtype: BinarySubtype::Uuid,
        bytes: vec![7; 16],
    };
    let bytes = Binary {
        subtype: BinarySubtype::Generic,
        bytes: vec![1, 2],
    };
    check!("STRING": "a", 7, 7.0, true, (uuid.clone()), (bytes.clone()),
    { "a": [1, null, "é\n"] }, (Bson::MinKey)
    => concat!(
        "a 7 7.0 true 07070707-0707-0707-0707-070707070707 AQI= ",
        r#"{"a":[1,null,"é\n"]} {"$minKey":1}"#,
    ));
    check!("BINARY": bytes, "a" => "0102 NULL");
    check!("BOOLEAN": true, 1, "true" => "true NULL NULL");
}

#[tokio::test]
async fn nested_types_null_only_the_value_that_misfits() {
    check!("ARRAY<INT>": [1, "x", null], 2, [] => "[1,null,null] [2] []");
    check!("STRUCT<a INT, b STRUCT<c STRING>>": { "b": { "c": 1 }, "z": 0 }, { "a": "x" }, 5
        => r#"{"a":null,"b":{"c":"1"}} {"a":null,"b":null} NULL"#);
    check!("MAP(STRING, STRUCT<n INT>[])": { "k": [{ "n": 1 }], "j": null }, {}, []
        => r#"{"k":[{"n":1}],"j":null} {} NULL"#);
}

#[tokio::test]
async fn a_misfit_names_everything_needed_to_find_it() {
    let error = Fixture::with(docs!("n": 3, 3.7))
        .await
        .error(&(table("(_id INT, n BIGINT)", &[]) + "SELECT n FROM t"))
        .await;
    assert_has!(
        error,
        ".c: _id 2: n holds 3.7 (double)",
        "BIGINT",
        "on_error"
    );
}

#[tokio::test]
async fn a_path_gives_null_through_a_scalar_and_misfits_through_an_array() {
    let fixture = Fixture::with(docs!("a": { "x": 1 }, 5, null, [{ "x": 2 }])).await;
    let declared = |policy| {
        table(
            "",
            &[
                (
                    "mapping",
                    "{name: '_id', type: 'int'} {name: 'a.x', type: 'long'}",
                ),
                ("on_error", policy),
            ],
        )
    };
    assert_eq!(
        fixture.rows(&(declared("skip") + "SELECT * FROM t")).await,
        ["1|1", "2|NULL", "3|NULL"]
    );
    assert_has!(
        fixture.error(&(declared("fail") + "SELECT * FROM t")).await,
        "_id 4",
        "a.x goes through an array"
    );
}

#[tokio::test]
async fn a_mapping_alone_names_and_types_its_columns() {
    let fixture = Fixture::with([
        doc! { "_id": 1, "a": { "x": 1.5, "y": "k" }, "b": { "x": 2 }, "l": [1, null, "z"] },
    ])
    .await;
    let mapping = concat!(
        r#"["a.x", "b.x", {"name": "a.y", "as": "why"}, "'text'", "20211026", 123.12, "#,
        r#"{"Name": "l", "TYPE": "Document.Array", "splitter": "; "}]"#,
    );
    let outcome = fixture
        .run(&(table("", &[("mapping", mapping)]) + "SELECT * FROM t"))
        .await;
    let columns: Vec<_> = outcome
        .schema
        .unwrap()
        .fields()
        .iter()
        .map(|field| format!("{} {}", field.name(), field.data_type()))
        .collect();
    assert_eq!(
        columns,
        [
            "a_x Float64",
            "b_x Int64",
            "why Utf8",
            "constant_4 Utf8",
            "constant_5 Int64",
            "constant_6 Float64",
            "l Utf8"
        ]
    );
    assert_eq!(
        crate::fixture::lines(&outcome.batches),
        ["1.5|2|k|text|20211026|123.12|1; ; z"]
    );
}

#[tokio::test]
async fn combine_keeps_unmapped_siblings_and_is_null_when_nothing_is_left() {
    let fixture = Fixture::with([
        doc! { "_id": 1, "a": { "x": 1, "y": 2 }, "b": 3 },
        doc! { "_id": 2, "a": { "x": 1 } },
        doc! { "_id": 3, "a": 9 },
    ])
    .await;
    let more = async |mapping| {
        fixture
            .rows(&(table("", &[("mapping", mapping)]) + "SELECT more FROM t"))
            .await
    };
    assert_eq!(
        more("{name: 'a.x', type: 'document.long'} {name: 'more', type: 'combine'}").await,
        [
            r#"{"_id":1,"a":{"y":2},"b":3}"#,
            r#"{"_id":2}"#,
            r#"{"_id":3,"a":9}"#
        ]
    );
    assert_eq!(
        more("'_id' 'a' {name: 'more', type: 'combine'}").await,
        [r#"{"b":3}"#, "NULL", "NULL"]
    );
}

#[tokio::test]
async fn json_styles() {
    let fixture = Fixture::with(
        docs!("d": { "n": 1_i64, "p": decimal("1.10"), "at": date("2023-02-03T06:17:56Z") }),
    )
    .await;
    for (style, json) in [
        (
            "plain",
            r#"{"n":1,"p":"1.10","at":"2023-02-03T06:17:56.000Z"}"#,
        ),
        (
            "relaxed",
            r#"{"n":1,"p":{"$numberDecimal":"1.10"},"at":{"$date":"2023-02-03T06:17:56.000Z"}}"#,
        ),
        (
            "CANONICAL",
            concat!(
                r#"{"n":{"$numberLong":"1"},"p":{"$numberDecimal":"1.10"},"#,
                r#""at":{"$date":{"$numberLong":"1675405076000"}}}"#,
            ),
        ),
    ] {
        assert_eq!(
            fixture
                .rows(&(table("(d STRING)", &[("json", style)]) + "SELECT d FROM t"))
                .await,
            [json]
        );
    }
}

#[tokio::test]
async fn dates_and_text_without_an_offset_are_in_the_tables_zone() {
    let fixture = Fixture::with(docs!("d":
        (date("2023-02-02T17:00:00Z")), "2023-02-03 00:30:00", (date("2023-02-02T15:00:00Z")),
    ))
    .await;
    let declared = |columns| table(columns, &[("timezone", "Asia/Shanghai")]);
    assert_eq!(
        fixture
            .ids(&declared("(_id INT, d DATE)"), "d = DATE '2023-02-03'")
            .await,
        "1 2"
    );
    for condition in [
        "d >= '2023-02-03'",
        "d >= DATE '2023-02-03'",
        "CAST(d AS DATE) = '2023-02-03'",
        "extract(day FROM d) = 3",
    ] {
        assert_eq!(
            fixture
                .ids(&declared("(_id INT, d TIMESTAMP)"), condition)
                .await,
            "1 2",
            "{condition}"
        );
    }
}

#[tokio::test]
async fn to_timestamp_follows_the_sessions_zone() {
    let fixture = Fixture::with([doc! { "seconds": 86_400, "day": "19700103" }]).await;
    let session = fixture
        .builder()
        .timezone("Asia/Tokyo")
        .build()
        .await
        .unwrap();
    let query =
        "SELECT to_unixtime(to_timestamp(seconds)), to_unixtime(to_timestamp_seconds(seconds)),
        to_unixtime(to_timestamp(day || ' 00:00', '%Y%m%d %H:%M')), \
         to_char(to_timestamp(seconds), '%H') FROM c";
    assert_eq!(
        lines(&session.sql(query).await.unwrap().batches),
        ["86400|86400|140400|09"]
    );
}

#[tokio::test]
async fn the_year_9999_fits_and_compares() {
    let fixture = Fixture::with(docs!("d": (date("9999-12-31T00:00:00Z")))).await;
    for condition in [
        "d > '2023-01-01'",
        "d BETWEEN '2023-01-01' AND '9999-12-31'",
        "d > now()",
        "d > current_date",
        "to_char(d, '%Y%m%d') = '99991231'",
        "date_trunc('month', d) = '9999-12-01'",
        "d = TIMESTAMP '9999-12-31 00:00:00'",
    ] {
        assert_eq!(
            fixture
                .ids(&table("(_id INT, d TIMESTAMP)", &[]), condition)
                .await,
            "1",
            "{condition}"
        );
    }
}

#[tokio::test]
async fn a_literal_compared_with_a_decimal_keeps_its_digits() {
    let fixture = Fixture::with(
        docs!("p": (decimal("9999999.4999999999")), (decimal("9999999.5")), (decimal("-0.1"))),
    )
    .await;
    for (condition, ids) in [
        ("p = 9999999.4999999999", "1"),
        ("p = 9999999.5", "2"),
        ("p IN (-0.1, 9999999.4999999999)", "1 3"),
        ("p > 9999999.49999999990001", "2"),
    ] {
        assert_eq!(
            fixture
                .ids(&table("(_id INT, p DECIMAL(38,18))", &[]), condition)
                .await,
            ids,
            "{condition}"
        );
    }
    assert_eq!(
        fixture
            .rows(
                "PREPARE q(DECIMAL(38,10)) AS SELECT _id FROM c WHERE p = $1; \
                 EXECUTE q(9999999.4999999999)"
            )
            .await,
        ["1"]
    );
    assert_eq!(
        fixture
            .rows("CREATE VIEW v AS SELECT _id FROM c WHERE p = 9999999.5; SELECT * FROM v")
            .await,
        ["2"]
    );
}

#[tokio::test]
async fn skip_drops_the_same_rows_in_every_query() {
    let fixture = Fixture::with(docs!("n": 1, "oops", 3)).await;
    let declared = table("(_id INT, n BIGINT)", &[("on_error", "skip")]);
    assert_eq!(
        fixture
            .rows(&format!("{declared} SELECT count(*) FROM t"))
            .await,
        ["2"]
    );
    assert_eq!(
        fixture
            .rows(&format!("{declared} SELECT _id FROM t LIMIT 2"))
            .await,
        ["1", "3"]
    );
    assert_eq!(
        fixture
            .run(&format!("{declared} SELECT _id FROM t"))
            .await
            .report
            .documents_skipped,
        1
    );
}

#[tokio::test]
async fn max_errors_fails_before_any_commit_and_rejects_keep_whole_documents() {
    let fixture = Fixture::with([
        doc! { "_id": 1, "n": 1 },
        doc! { "_id": 2, "n": "x", "other": 5 },
        doc! { "_id": 3, "n": 3 },
        doc! { "_id": 4, "n": 4 },
    ])
    .await;
    let copy = |most| {
        table(
            "(n BIGINT)",
            &[
                ("on_error", "null"),
                ("max_errors", most),
                ("rejects", "${dir}/rejects"),
            ],
        ) + "COPY t TO '${dir}/out/'"
    };
    for most in ["0", "24.9%"] {
        assert_has!(
            fixture.error(&copy(most)).await,
            "1 of 4 documents",
            "_id 2"
        );
        assert!(!fixture.path("out").exists());
    }
    let report = fixture.run(&copy("25%")).await.report;
    assert_eq!(
        (report.values_nulled, fixture.files("rejects").len()),
        (1, 3)
    );
    let reject = std::fs::read_to_string(&report.reject_files[0]).unwrap();
    assert_has!(
        reject,
        r#""reason":"n holds \"x\""#,
        r#""document":{"_id":{"$numberInt":"2"},"n":"x","other":{"$numberInt":"5"}}"#
    );
}

#[tokio::test]
async fn bad_utf8_matters_only_where_it_is_read() {
    let fixture = Fixture::with([]).await;
    let mut bytes = doc! { "_id": 1, "s": "a?", "n": 5 }.to_vec().unwrap();
    *bytes.iter_mut().find(|byte| **byte == b'?').unwrap() = 0xFF;
    fixture
        .database
        .collection::<RawDocumentBuf>("c")
        .insert_one(RawDocumentBuf::from_bytes(bytes).unwrap())
        .await
        .unwrap();
    assert_eq!(
        fixture
            .rows(&(table("(n BIGINT)", &[]) + "SELECT n FROM t"))
            .await,
        ["5"]
    );
    assert_has!(
        fixture.error("SELECT * FROM c").await,
        r#"s holds "a\xff""#,
        "not valid UTF-8"
    );
}

#[tokio::test]
async fn query_takes_shell_syntax_and_parameters() {
    let at = date("2023-02-03T06:17:56Z");
    let fixture = Fixture::with([
        doc! { "_id": 1, "amount": 5, "at": at, "s": "a" },
        doc! { "_id": 2, "amount": 9, "at": at, "s": "B" },
    ])
    .await;
    let declared = |query| table("(_id INT)", &[("query", query)]);
    assert_eq!(
        fixture
            .ids(
                &declared(
                    "{amount: {$gt: NumberLong(6)}, 'at': {$lt: ISODate('2024-01-01')}, s: /b/i,}"
                ),
                "true"
            )
            .await,
        "2"
    );
    let session = fixture
        .builder()
        .param("n", "5")
        .param("s", "{$ne: 1}")
        .build()
        .await
        .unwrap();
    let outcome = session
        .sql(&(declared("{$or: [{amount: ${n}}, {s: ${s}}]}") + "SELECT _id FROM t"))
        .await
        .unwrap();
    assert_eq!(crate::fixture::lines(&outcome.batches), ["1"]);
}

#[tokio::test]
async fn bad_declarations_name_the_cause_and_the_way_out() {
    let fixture = Fixture::with([doc! { "userId": 1, "a": { "zipCode": 1 } }]).await;
    for (declared, parts) in [
        (table("(userid BIGINT)", &[]), ["userid", "userId"]),
        (
            table("(a STRUCT<zipcode INT>)", &[]),
            ["a.zipcode", "a.zipCode"],
        ),
        (
            table("(n INT)", &[]).replace("'c'", "'cc'"),
            ["no collection cc", "Did you mean c?"],
        ),
        (
            table("", &[("maping", "'a'")]),
            ["unknown option 'maping'", "Did you mean mapping?"],
        ),
        (
            table("", &[("mapping", "'a'\n{name: 'b', type: 'lonng'}")]),
            ["line 2, column 1", "int, long, double"],
        ),
        (
            table("", &[("mapping", "{name: 'a', type: 'array'}")]),
            ["splitter", "arrays"],
        ),
        (
            table("(a INT, b INT)", &[("mapping", "'a'")]),
            ["1 entries", "2 columns"],
        ),
        (
            table("(a INT)", &[("mapping", "\"'x'\"")]),
            ["constant", "INT"],
        ),
        (
            table("", &[("query", "{a: 1,\n  b 2}")]),
            ["the option query", "line 2, column 5"],
        ),
        (
            table("", &[("pipeline", "[{$out: 'x'}]")]),
            ["$out", "write nothing"],
        ),
        (
            table("", &[("timezone", "Mars")]),
            ["Mars", "Asia/Shanghai"],
        ),
        (
            table("", &[("max_errors", "1")]),
            ["max_errors", "on_error"],
        ),
        (table("(a TIME)", &[]), ["Time64", "the valid ones"]),
    ] {
        assert_has!(fixture.error(&declared).await, parts[0], parts[1]);
    }
}

#[tokio::test]
async fn a_range_of_collections_is_a_union() {
    let fixture = Fixture::with([]).await;
    for (name, n) in [("t_00", 1), ("t_01", 2), ("t_03", 4), ("t_04", 8)] {
        fixture.create(name, doc! {}, [doc! { "n": n }]).await;
    }
    let over = |range| table("", &[]).replace("'c'", range) + "SELECT sum(n), count(*) FROM t";
    assert_eq!(fixture.rows(&over("'t_[00-01]'")).await, ["3|2"]);
    assert_has!(
        fixture.error(&over("'t_[00-04]'")).await,
        "no collection t_02"
    );
}

#[tokio::test]
async fn a_collection_that_is_dropped_later_is_an_error() {
    let fixture = Fixture::with(docs!("n": 1)).await;
    let session = fixture.session().await;
    session.sql(&table("(n INT)", &[])).await.unwrap();
    fixture.collection().drop().await.unwrap();
    assert_has!(
        session
            .sql("SELECT * FROM t")
            .await
            .unwrap_err()
            .to_string(),
        "no collection c"
    );
}

#[tokio::test]
async fn a_date_beside_a_timestamp_is_local_midnight_in_any_expression() {
    let fixture = Fixture::with(docs!("ts": (date("2023-12-31T17:00:00Z")))).await;
    let session = fixture
        .builder()
        .timezone("Asia/Shanghai")
        .build()
        .await
        .unwrap();
    for query in [
        "SELECT _id FROM c WHERE coalesce(ts, DATE '2000-01-01') >= '2024-01-01'",
        "SELECT _id FROM c WHERE date_trunc('day', ts) IN (SELECT DATE '2024-01-01')",
        "SELECT _id FROM c WHERE ts - DATE '2024-01-01' = INTERVAL '1 hour'",
        "SELECT _id FROM c WHERE from_unixtime(CAST(to_unixtime(ts) AS BIGINT)) = ts",
        "SELECT count(*) FROM (SELECT date_trunc('day', ts) FROM c UNION SELECT DATE '2024-01-01')",
        "CREATE VIEW v AS SELECT _id FROM c WHERE ts >= DATE '2024-01-01' AND ts < '9999-01-01'; \
         SELECT * FROM v",
    ] {
        assert_eq!(
            crate::fixture::lines(&session.sql(query).await.unwrap().batches),
            ["1"],
            "{query}"
        );
    }
    let insert = table("(ts TIMESTAMP)", &[("timezone", "Asia/Shanghai")])
        + "CREATE TABLE m (day DATE); INSERT INTO m SELECT ts FROM t; SELECT * FROM m";
    assert_eq!(fixture.rows(&insert).await, ["2024-01-01"]);
}

#[tokio::test]
async fn max_errors_and_rejects_hold_under_a_limit_and_a_filter() {
    let fixture = Fixture::with((0..1000).map(|n| {
        if n % 200 == 0 {
            doc! { "_id": n, "n": "x" }
        } else {
            doc! { "_id": n, "n": n }
        }
    }))
    .await;
    let declared = |most| {
        table(
            "(_id INT, n INT)",
            &[
                ("on_error", "skip"),
                ("max_errors", most),
                ("rejects", "${dir}/rejects"),
            ],
        )
    };
    assert_has!(
        fixture
            .error(
                &(declared("0.1%")
                    + "COPY (SELECT * FROM t WHERE _id + n > 3 LIMIT 2) TO '${dir}/out/'")
            )
            .await,
        "5 of 1000"
    );
    assert_eq!(fixture.files("").len(), 1, "only the rejects");
    assert_eq!(fixture.ids(&declared("1%"), "n = 7").await, "7");
}
