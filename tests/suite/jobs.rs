//! `dfmongo run`.

use datafusion_mongodb::bson::oid::ObjectId;
use datafusion_mongodb::bson::{Document, doc};
use serde_json::{Value, json};

use crate::assert_has;
use crate::fixture::{Finished, Fixture, OID, date, decimal, server_port};
use crate::inserts::stored;

fn orders() -> Vec<Document> {
    vec![
        doc! {
            "_id": ObjectId::parse_str(OID).unwrap(),
            "n": 1,
            "amount": decimal("9999999.4999999999"),
            "at": date("2023-02-02T20:00:00Z"),
            "address": { "city": "Lyon", "zip": "69001" },
            "tags": ["a", "b"],
        },
        doc! {
            "_id": ObjectId::from_bytes([0xff; 12]),
            "n": 2,
            "amount": decimal("1.5"),
            "address.city": "flat, \"odd\"",
        },
    ]
}

fn address() -> String {
    format!("127.0.0.1:{}", server_port())
}

fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    base
}

fn addax(fixture: &Fixture, parameter: Value, writer: &str, written: Value) -> Value {
    let connection = json!({
        "address": [address()],
        "database": fixture.database.name(),
        "collection": "c",
        "authDb": "admin",
    });
    let reader = json!({
        "name": "mongodbreader",
        "parameter": with(json!({
            "username": "",
            "password": "",
            "connection": connection,
        }), parameter),
    });
    json!({
        "job": {
            "setting": { "speed": { "channel": "2", "bytes": -1 } },
            "content": { "reader": reader, "writer": { "name": writer, "parameter": written } },
        },
    })
}

fn datax(fixture: &Fixture, columns: Value, writer: &str, written: Value) -> Value {
    let parameter = json!({
        "address": [address()],
        "userName": "",
        "dbName": fixture.database.name(),
        "collectionName": "c",
        "column": columns,
    });
    let content = json!({
        "reader": { "name": "mongodbreader", "parameter": parameter },
        "writer": { "name": writer, "parameter": written },
    });
    json!({ "job": { "content": [content] } })
}

fn run(fixture: &Fixture, job: impl ToString, arguments: &[&str]) -> Finished {
    fixture.write("job.json", job.to_string());
    fixture.dfmongo(&[&["run", "job.json"], arguments].concat())
}

fn succeed(fixture: &Fixture, job: impl ToString, arguments: &[&str]) -> Finished {
    let finished = run(fixture, job, arguments);
    assert_eq!(finished.code, Some(0), "{}", finished.stderr);
    finished
}

fn fail(fixture: &Fixture, job: impl ToString, arguments: &[&str]) -> String {
    let finished = run(fixture, job, arguments);
    assert_eq!(finished.code, Some(1), "{}", finished.stderr);
    finished.stderr
}

fn example(name: &str) -> String {
    std::fs::read_to_string(format!(
        "{}/examples/jobs/{name}",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

#[tokio::test]
async fn addax_columns_constants_query_and_ranges() {
    let fixture = Fixture::with(orders()).await;
    let columns = json!([
        "n",
        "address.city",
        "absent",
        "'it''s ${day}'",
        "20211026",
        "123.12"
    ]);
    let job = addax(
        &fixture,
        json!({ "column": columns, "query": "{n: {$lt: ${most}}}", "fetchSize": "10" }),
        "streamwriter",
        json!({ "print": "true" }),
    );
    let arguments = [
        "--format", "csv", "--param", "most=2", "--param", "day=${x}",
    ];
    let finished = succeed(&fixture, &job, &arguments);
    assert_eq!(
        finished.stdout.lines().nth(1),
        Some("1,Lyon,,it''s ${x},20211026,123.12")
    );
    assert_has!(
        finished.stderr,
        "1 document read, 1 row written to standard output, 0 rejected"
    );

    let sql = succeed(&fixture, &job, &[&arguments[..], &["--print-sql"]].concat()).stdout;
    assert_has!(sql, "batch_size '10'", "parallelism '2'");
    assert_eq!(
        fixture.dfmongo(&["--format", "csv", "-c", &sql]).stdout,
        finished.stdout
    );
    // A value stays a value.
    assert_eq!(
        succeed(
            &fixture,
            &job,
            &[
                "--format",
                "csv",
                "--param",
                "most={$ne: 0}",
                "--param",
                "day=1"
            ]
        )
        .stdout
        .lines()
        .count(),
        1
    );

    fixture.create("t_00", doc! {}, [doc! { "_id": 0 }]).await;
    fixture
        .create("t_02", doc! {}, [doc! { "_id": 2, "a": { "b": 1 } }])
        .await;
    let whole = addax(
        &fixture,
        json!({ "column": ["*"] }),
        "streamwriter",
        json!({}),
    )
    .to_string()
    .replace(r#""c""#, r#""t_[00-03]""#);
    assert_has!(
        succeed(&fixture, &whole, &[]).stdout,
        r#"{"_id":0}"#,
        r#"{"_id":2,"a":{"b":1}}"#
    );
    assert_has!(
        fail(&fixture, whole.replace("00-03", "05-07"), &[]),
        "no collection t_[05-07]"
    );
}

#[tokio::test]
async fn dataworks_fills_a_maxcompute_table() {
    let fixture = Fixture::with([]).await;
    fixture.create("orders", doc! {}, orders()).await;
    fixture.write(
        "orders.sql",
        example("orders.sql") + "ALTER TABLE orders ADD IF NOT EXISTS PARTITION (pt='20230202');",
    );
    let job = example("dataworks.json");
    let source = format!("shop={}", fixture.uri);
    let arguments = [
        "-f",
        "orders.sql",
        "--to",
        "lake",
        "--source",
        &source,
        "--param",
        "bizdate=20230202",
    ];
    let check = "SELECT * FROM 'lake/orders/' ORDER BY id LIMIT 1";
    let expected = [format!(
        concat!(
            r#"{},9999999.499999999900000000,Lyon,"a,b","{{""n"":1,"#,
            r#"""at"":""2023-02-02T20:00:00.000Z"",""address"":{{""zip"":""69001""}}}}",20230202"#,
        ),
        OID
    )];
    succeed(&fixture, &job, &arguments);
    assert_has!(
        succeed(&fixture, &job, &arguments).stderr,
        "replacing 2",
        "2 documents read, 2 rows written to lake/orders/, 0 rejected, 1 file"
    );
    assert_eq!(fixture.csv(check), expected);
    succeed(&fixture, job.replace("true", "false"), &arguments);
    assert_eq!(fixture.csv("SELECT count(*) FROM 'lake/orders/'"), ["4"]);

    let sql = succeed(&fixture, &job, &[&arguments[..], &["--print-sql"]].concat()).stdout;
    std::fs::remove_dir_all(fixture.path("lake")).unwrap();
    fixture.csv(&sql);
    assert_eq!(fixture.csv(check), expected);

    // With no table declared, and the datasource taken from the main source.
    succeed(
        &fixture,
        &job,
        &["--to", "plain", "--param", "bizdate=a,b=c"],
    );
    assert_eq!(
        fixture.csv("SELECT amount, pt FROM 'plain/orders/' ORDER BY 1 LIMIT 1"),
        [r#"1.5,"a,b=c""#]
    );
    let nothing = job.replace(
        r#""collectionName""#,
        r#""query": {"n": ${n}}, "collectionName""#,
    );
    assert_has!(
        fail(
            &fixture,
            &nothing,
            &[
                "--to",
                "plain",
                "--param",
                "bizdate=a,b=c",
                "--param",
                "n=9"
            ]
        ),
        "would wipe"
    );
    assert_has!(
        succeed(
            &fixture,
            &nothing,
            &["--to", "plain", "--param", "bizdate=1", "--param", "n=2"]
        )
        .stderr,
        "1 row written"
    );
    assert_has!(
        fail(
            &fixture,
            &job,
            &["-f", "orders.sql", "--param", "bizdate=1"]
        ),
        "--to FOLDER"
    );
    assert_has!(
        fail(&fixture, &job, &["--to", "plain"]),
        "job.json: steps[1].parameter.partition",
        "--param bizdate="
    );
}

#[tokio::test]
async fn datax_text_files_share_their_folder() {
    let fixture = Fixture::with(orders()).await;
    let columns = json!([
        { "name": "n", "type": "Int" },
        { "name": "address.city", "type": "String" },
        { "name": "at", "type": "date" },
        { "name": "tags", "type": "Array", "splitter": " " },
    ]);
    let written = json!({
        "path": "out",
        "fileName": "orders",
        "writeMode": "truncate",
        "fieldDelimiter": "|",
        "dateFormat": "yyyy-MM-dd HH'h'",
        "header": ["n", "city", "at", "tags"],
    });
    for name in ["orders__0f3a", "users__0f3a.csv", "orders.json"] {
        fixture.write(&format!("out/{name}"), "other");
    }
    let job = datax(&fixture, columns, "txtfilewriter", written).to_string();
    for _ in 0..2 {
        succeed(&fixture, &job, &["--timezone", "Asia/Shanghai"]);
    }
    let files = fixture.files("out");
    assert_eq!(
        (files.len(), &files[2..]),
        (
            4,
            &["orders.json".to_owned(), "users__0f3a.csv".to_owned()][..]
        )
    );
    let text = std::fs::read_to_string(fixture.path("out").join(&files[1])).unwrap();
    assert_eq!(
        text,
        "n|city|at|tags\n1|Lyon|2023-02-03 04h|a b\n2|flat, \"odd\"|\\N|\\N\n"
    );
    assert_has!(
        fail(&fixture, job.replace("truncate", "nonConflict"), &[]),
        "already holds data; give --mode"
    );
    succeed(&fixture, job.replace("truncate", "append"), &[]);
    assert_eq!(fixture.files("out").len(), 5);
}

#[tokio::test]
async fn hdfs_types_error_limits_and_other_writers() {
    let fixture = Fixture::with([orders(), vec![doc! { "n": "many" }]].concat()).await;
    let columns = json!([
        { "name": "count", "type": "INT" },
        { "name": "amount", "type": "decimal(20, 10)" },
        { "name": "tags", "type": "array<string>" },
    ]);
    let written = json!({
        "defaultFS": "file:///",
        "path": fixture.path("lake"),
        "fileName": "x",
        "fileType": "parquet",
        "writeMode": "overwrite",
        "compress": "SNAPPY",
        "column": columns,
    });
    let mut job = addax(
        &fixture,
        json!({ "column": ["n", "amount", "tags"] }),
        "hdfswriter",
        written,
    );
    assert_has!(fail(&fixture, &job, &[]), "many", "does not fit INT");
    job["job"]["setting"]["errorLimit"] = json!({ "percentage": 0.1 });
    assert_has!(fail(&fixture, &job, &[]), "max_errors is 10%");
    job["job"]["setting"]["errorLimit"] = json!({ "record": "1", "percentage": 0.1 });
    assert_has!(
        succeed(&fixture, &job, &[]).stderr,
        "3 documents read, 2 rows written",
        "1 rejected"
    );
    assert_eq!(
        fixture.csv("SELECT count, amount, tags[2] FROM 'lake/' ORDER BY 1"),
        ["1,9999999.4999999999,b", "2,1.5000000000,"]
    );

    let on_hdfs = job.to_string().replace("file:///", "hdfs://127.0.0.1:1");
    assert_has!(fail(&fixture, &on_hdfs, &[]), "defaultFS", "--to");
    succeed(&fixture, &on_hdfs, &["--to", "moved.parquet"]);
    assert_eq!(fixture.csv("SELECT sum(count) FROM 'moved.parquet'"), ["3"]);

    let mysql = addax(
        &fixture,
        json!({ "column": ["tags"] }),
        "mysqlwriter",
        json!({ "column": ["`labels`"], "writeMode": "insert", "password": "${unbound}" }),
    );
    assert_has!(fail(&fixture, &mysql, &[]), "mysqlwriter", "--to");
    succeed(&fixture, &mysql, &["--to", "sql"]);
    assert_has!(fail(&fixture, &mysql, &["--to", "sql"]), "--mode overwrite");
    succeed(&fixture, &mysql, &["--to", "sql", "--mode", "append"]);
    assert_eq!(fixture.csv("SELECT count(labels) FROM 'sql/'"), ["2"]);
}

#[tokio::test]
async fn mongodbwriter_copies_and_upserts() {
    let fixture = Fixture::with(orders()).await;
    let connection = |name: &str| {
        json!({
            "address": [address()],
            "database": fixture.database.name(),
            "collection": name,
        })
    };
    let whole = json!({
        "connection": [connection("whole")],
        "column": ["*"],
        "writeMode": "update(_id)",
        "batchSize": 1,
    });
    let job = addax(&fixture, json!({ "column": ["*"] }), "mongodbwriter", whole);
    succeed(&fixture, &job, &[]);
    assert_has!(succeed(&fixture, &job, &[]).stderr, "replacing 2");
    assert_eq!(stored(&fixture, "whole").await, orders());

    let read = json!([
        { "name": "_id", "type": "string" },
        { "name": "n", "type": "int" },
        { "name": "tags", "type": "array", "splitter": "," },
    ]);
    let columns = json!([
        { "name": "_id", "type": "string" },
        { "name": "x.n", "type": "string" },
        { "name": "labels", "type": "Array", "splitter": "," },
    ]);
    let written = with(
        connection("part"),
        json!({ "column": columns, "writeMode": { "isReplace": "true", "replaceKey": "_id" } }),
    );
    succeed(
        &fixture,
        datax(&fixture, read, "mongodbwriter", written),
        &[],
    );
    assert_eq!(
        stored(&fixture, "part").await[0],
        doc! { "_id": ObjectId::parse_str(OID).unwrap(), "x": { "n": "1" }, "labels": ["a", "b"] }
    );
}

#[tokio::test]
async fn cdap_schema_and_error_modes() {
    let fixture = Fixture::with(
        [
            orders(),
            vec![doc! { "_id": ObjectId::from_bytes([1; 12]), "amount": 1 }],
        ]
        .concat(),
    )
    .await;
    let record = json!({
        "type": "record",
        "name": "place",
        "fields": [{ "name": "city", "type": ["string", "null"] }],
    });
    let fields = json!([
        { "name": "_id", "type": "bytes" }, { "name": "n", "type": "int" },
        {
            "name": "amount",
            "type": { "type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 10 },
        },
        { "name": "at", "type": [{ "type": "long", "logicalType": "timestamp-micros" }, "null"] },
        { "name": "address", "type": [record, "null"] },
        { "name": "billing", "type": ["place", "null"] },
        { "name": "tags", "type": [{ "type": "array", "items": "string" }, "null"] },
        { "name": "m", "type": [{ "type": "map", "keys": "string", "values": "long" }, "null"] },
    ]);
    let properties = json!({
        "referenceName": "r",
        "host": "127.0.0.1",
        "port": "${port}",
        "database": fixture.database.name(),
        "collection": "c",
        "inputQuery": "{ amount: { $gte: 1 } }",
        "connectionArguments": "directConnection=true;appName=a b",
        "on-error": "${mode}",
        "schema": json!({
            "type": "record",
            "name": "etlSchemaBody",
            "fields": fields,
        }).to_string(),
    });
    let plugin = json!({ "name": "MongoDB", "type": "batchsource", "properties": properties });
    let stage = |kind: &str| {
        json!({
            "name": kind,
            "plugin": { "name": "Some", "type": kind, "properties": {} },
        })
    };
    let pipeline = |other: &str| {
        json!({
            "name": "p",
            "config": {
                "connections": [],
                "stages": [{ "name": "in", "plugin": plugin }, stage(other)],
            },
        })
    };
    let port = format!("port={}", server_port());
    let arguments =
        |to: &'static str, mode: &'static str| ["--to", to, "--param", &port, "--param", mode];

    assert_has!(
        fail(&fixture, &plugin, &arguments("a", "mode=fail-pipeline")),
        "n is required"
    );
    assert_has!(
        succeed(&fixture, &plugin, &arguments("a", "mode=skip-error")).stderr,
        "2 rows written to a/, 1 rejected"
    );
    assert_eq!(
        fixture.csv("SELECT encode(_id, 'hex'), amount, at, address.city FROM 'a/' WHERE n = 1"),
        [format!(
            "{OID},9999999.4999999999,2023-02-02T20:00:00Z,Lyon"
        )]
    );
    for _ in 0..2 {
        succeed(
            &fixture,
            pipeline("batchsink"),
            &[
                &arguments("b", "mode=send-to-error")[..],
                &["--mode", "overwrite"],
            ]
            .concat(),
        );
    }
    assert_eq!(
        (
            fixture.files("b/_rejects").len(),
            fixture.csv("SELECT count(*) FROM 'b/'")
        ),
        (2, vec!["2".to_owned()])
    );
    assert_has!(
        fail(
            &fixture,
            pipeline("transform"),
            &arguments("c", "mode=skip-error")
        ),
        "stages[1]",
        "would change the data"
    );
}

#[tokio::test]
async fn files_as_people_save_them_work_and_others_name_the_place() {
    let fixture = Fixture::with(orders()).await;
    let job = addax(
        &fixture,
        json!({ "column": ["n"] }),
        "streamwriter",
        json!({}),
    );
    fixture
        .collection()
        .delete_one(doc! { "n": 2 })
        .await
        .unwrap();
    let clean = succeed(&fixture, &job, &[]).stdout;
    let pretty = format!("{job:#}");
    let saved = format!(
        "\u{feff}// nightly\n{}\n\n",
        pretty
            .replace("\"n\"", "\"n\", /* more */")
            .replace("column", "Column")
            .replace("mongodbreader", "MongoDBReader")
    );
    assert_eq!(
        succeed(&fixture, saved.replace('\n', "\r\n"), &[]).stdout,
        clean
    );

    for (from, to, parts) in [
        (
            "\"username\"",
            "\"qurey\": \"{n: 1}\", \"username\"",
            ["job.content.reader.parameter.qurey", "Did you mean query?"],
        ),
        (
            "\"username\"",
            "\"query\": \"{n: }\", \"username\"",
            ["parameter.query: line 1, column 5", "expected a value"],
        ),
        (
            "\"username\"",
            "\"query\": \"{n: '${logicalStartTime(yyyy)}'}\", \"username\"",
            ["parameter.query", "macro functions"],
        ),
        (
            "\"n\"",
            "{\"name\": \"n\", \"type\": \"number\"}",
            ["parameter.column[0]", "unknown type"],
        ),
        (
            "\"2\"",
            "\"two\"",
            ["job.setting.speed.channel", "not a number"],
        ),
        (
            "\"reader\"",
            "\"transformer\": [{\"name\": \"dx_substr\"}], \"reader\"",
            ["job.content.transformer", "not supported"],
        ),
        (
            "mongodbreader",
            "mysqlreader",
            ["job.content.reader.name", "read MongoDB"],
        ),
        (
            "\"collection\"",
            "\"colection\"",
            ["needs a value for collection", "colection"],
        ),
        (
            "\"content\": {",
            "\"content\": {{",
            ["line ", "expected a key"],
        ),
        ("\"job\"", "\"work\"", ["job.json", "no job of"]),
    ] {
        assert_has!(
            fail(&fixture, pretty.replace(from, to), &[]),
            "job.json",
            parts[0],
            parts[1]
        );
    }
}

#[tokio::test]
async fn no_password_is_printed() {
    let fixture = Fixture::with([]).await;
    let job = format!(
        "{:#}",
        addax(
            &fixture,
            json!({ "column": ["n"], "username": "ann", "password": "s3cr@t/" }),
            "streamwriter",
            json!({})
        )
    );
    let sql = succeed(&fixture, &job, &["--print-sql"]).stdout;
    assert_has!(
        sql,
        "LOCATION 'env:JOB_READER_URI'",
        "mongodb://ann:***@",
        "authSource=admin"
    );
    let broken = [
        job.replace("\"ann\",", "\"ann\""),
        job.replace("\"s3cr@t/\"", "s3cr@t/"),
        job.replace("t/\"", "t/"),
    ];
    let mut printed = vec![sql, fail(&fixture, &job, &["--summary", "summary.json"])];
    printed.extend(
        broken
            .iter()
            .map(|job| fail(&fixture, job, &[]))
            .chain([std::fs::read_to_string(fixture.path("summary.json")).unwrap()]),
    );
    assert!(!printed.concat().contains("s3cr"), "{printed:?}");
}

#[tokio::test]
async fn a_parameter_is_never_mistaken_for_an_operator_or_left_unbound() {
    let fixture = Fixture::with(orders()).await;
    let job = |query: &str| {
        addax(
            &fixture,
            json!({ "column": ["n"], "query": query }),
            "streamwriter",
            json!({}),
        )
    };
    let arguments = [
        "--format",
        "csv",
        "--param",
        "date=2023-02-02",
        "--param",
        "seconds=1675296000",
        "--param",
        "n=1,2",
    ];
    for query in [
        r#"{"at": {"$gte": {"$date": "${date}T00:00:00Z"}}}"#,
        "{at: {$gte: {$date: '$date'}}}",
        "{at: {$gte: new Date(${seconds}000)}}",
    ] {
        assert_eq!(
            succeed(&fixture, job(query), &arguments).stdout,
            "n\n1\n",
            "{query}"
        );
    }
    for (query, cause) in [
        ("{at: '$bizdate'}", "--param bizdate="),
        ("{n: {$in: [${n}]}}", "cannot be a list"),
        ("{$expr: {$eq: ['$n', 1]}}", "field or the parameter"),
    ] {
        assert_has!(fail(&fixture, job(query), &arguments), cause);
    }
}

#[tokio::test]
async fn hive_columns_convert_as_in_datax_and_a_redirect_spares_other_files() {
    let fixture = Fixture::with([doc! { "ok": true, "at": date("2023-02-02T20:00:00.5Z") }]).await;
    fixture.csv("COPY (SELECT 1 AS mine) TO 'lake/top.parquet'");
    let read = json!([
        { "name": "ok", "type": "Boolean" },
        { "name": "at", "type": "datetime" },
        { "name": "at", "type": "date" },
    ]);
    let columns = json!([
        { "name": "ok", "type": "tinyint" },
        { "name": "text", "type": "string" },
        { "name": "millis", "type": "bigint" },
    ]);
    let job = datax(
        &fixture,
        read,
        "hdfswriter",
        json!({
            "fileType": "orc",
            "fileName": "users",
            "writeMode": "truncate",
            "column": columns,
        }),
    );
    for _ in 0..2 {
        succeed(
            &fixture,
            &job,
            &["--to", "lake", "--timezone", "Asia/Shanghai"],
        );
    }
    assert_eq!(
        fixture.csv("SELECT * FROM 'lake/users*.parquet'"),
        ["1,2023-02-03T04:00:00.500+08:00,1675368000500"]
    );
    assert_eq!(fixture.csv("SELECT * FROM 'lake/top.parquet'"), ["1"]);
}
