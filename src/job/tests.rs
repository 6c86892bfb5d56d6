//! Jobs are only translated here. Nothing connects to the hosts that they name.

use serde_json::{Value as Json, json};

use super::*;

async fn translate(job: &Json, to: Option<&str>) -> Result<Job> {
    let session = Session::builder().param("day", "20230202").build().await?;
    let options = JobOptions {
        to: to.map(str::to_owned),
        ..JobOptions::default()
    };
    Job::translate(&job.to_string(), &session, &options)
}

/// A DataX job whose reader has `settings` beside its address and one column.
fn datax(settings: Json, writer: &str, writer_settings: Json) -> Json {
    let mut reader =
        json!({ "address": ["db:1"], "dbName": "shop", "collectionName": "c", "column": ["n"] });
    for (key, value) in settings.as_object().unwrap() {
        reader[key] = value.clone();
    }
    json!({ "job": { "content": [{
        "reader": { "name": "mongodbreader", "parameter": reader },
        "writer": { "name": writer, "parameter": writer_settings },
    }] } })
}

fn printing(settings: Json) -> Json {
    datax(settings, "streamwriter", json!({}))
}

fn cdap(fields: Json) -> Json {
    let schema = json!({ "type": "record", "fields": fields }).to_string();
    json!({ "name": "MongoDB", "properties": {
        "host": "db", "database": "shop", "collection": "c", "schema": schema,
        "on-error": "send-to-error",
    } })
}

async fn assert_sql_has(job: &Json, to: Option<&str>, parts: &[&str]) {
    let job = translate(job, to).await.unwrap();
    for part in parts {
        assert!(job.sql().contains(part), "no {part} in {}", job.sql());
    }
}

#[tokio::test]
async fn a_job_is_a_table_and_a_copy_with_no_password() {
    let reader = json!({
        "userName": "ann", "userPassword": "p@ss",
        "column": [{ "name": "a.b", "type": "Boolean" }],
    });
    let writer = json!({
        "path": "out/$day", "fileName": "part", "fileType": "parquet", "writeMode": "truncate",
        "column": [{ "name": "paid", "type": "tinyint" }],
    });
    let job = datax(reader, "hdfswriter", writer);
    let expected = r#"-- Set JOB_READER_URI to mongodb://ann:***@db:1/shop
CREATE EXTERNAL TABLE job_reader (
  paid BOOLEAN,
  "paid as one field" BOOLEAN
)
STORED AS MONGODB LOCATION 'env:JOB_READER_URI'
OPTIONS (
  collection 'c',
  mapping '
    {"name":"a.b","type":"bool","as":"paid"}
    {"name":["a.b"],"type":"bool","as":"paid as one field"}'
);

COPY (
SELECT CAST(coalesce("paid as one field", paid) AS TINYINT) AS paid
FROM job_reader
) TO 'out/20230202/' STORED AS PARQUET
OPTIONS (
  mode 'overwrite',
  file_prefix 'part'
);
"#;
    assert_eq!(translate(&job, None).await.unwrap().sql(), expected);
}

#[tokio::test]
async fn columns_become_mapping_entries() {
    let cases = [
        (
            json!("*"),
            r#"{"name":"document","type":"combine","as":"document"}"#,
        ),
        (
            json!("1.5"),
            r#"{"name":"''1.5''","type":"double","as":"constant_1"}"#,
        ),
        (json!("-1"), r#"{"name":"-1","as":"-1"}"#),
        (json!(["a", "a"]), r#"{"name":"a","as":"a_2"}"#),
        (
            json!({ "name": "a", "type": "document.Integer" }),
            r#"{"name":"a","type":"long","as":"a"}"#,
        ),
        (
            json!({ "name": "a", "type": "Array" }),
            r#"{"name":"a","type":"arrays","as":"a"}"#,
        ),
        (
            json!({ "name": "a", "type": "array", "spliter": " " }),
            r#"{"name":"a","type":"array","splitter":" ","as":"a"}"#,
        ),
        (
            json!({ "name": "pt", "value": "$day" }),
            r#"{"name":"''20230202''","as":"pt"}"#,
        ),
    ];
    for (column, entry) in cases {
        assert_sql_has(&printing(json!({ "column": column })), None, &[entry]).await;
    }
}

#[tokio::test]
async fn parameters_are_told_from_operators_and_fields() {
    let cases = [
        ("{n: {$gt: $day}}", r#"{"n":{"$gt":20230202}}"#),
        ("{n: {$day: '$day'}}", r#"{"n":{"$day":"20230202"}}"#),
        ("{n: ${day}0}", r#"{"n":202302020}"#),
        ("{$expr: '$paid'}", r#"{"$expr":"$paid"}"#),
    ];
    for (query, bound) in cases {
        assert_sql_has(&printing(json!({ "query": query })), None, &[bound]).await;
    }
}

#[tokio::test]
async fn job_settings_become_table_options() {
    let mut job = printing(json!({}));
    job["job"]["setting"] = json!({
        "speed": { "channel": "3" }, "timeZone": "GMT+8", "errorLimit": { "percentage": 0.07 },
    });
    let options = ["parallelism '3'", "timezone '+08:00'", "max_errors '7%'"];
    assert_sql_has(&job, None, &options).await;
}

#[tokio::test]
async fn an_avro_schema_becomes_a_column_list() {
    let point =
        json!({ "type": "record", "name": "p", "fields": [{ "name": "x", "type": "int" }] });
    let price = json!({ "type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2 });
    let job = cdap(json!([
        { "name": "a", "type": [point, "null"] },
        { "name": "b", "type": { "type": "array", "items": "p" } },
        { "name": "c.d", "type": price },
    ]));
    let parts = [
        "a STRUCT<x INT >,\n  b STRUCT<x INT >[],\n  \"c.d\" DECIMAL(9,2)\n",
        r#"{"name":"a","as":"a"}"#,
        r#"{"name":["c.d"],"required":true,"as":"c.d"}"#,
        "rejects 'lake/_rejects/'",
    ];
    assert_sql_has(&job, Some("lake"), &parts).await;
}

#[tokio::test]
async fn a_fault_is_named_by_its_place() {
    let cases = [
        (json!({ "column": ["a..b"] }), ".column[0]: 'a..b' is not"),
        (json!({ "column": ["*", "n"] }), ".column: \"*\" cannot"),
        (json!({ "qeury": "{n: 1}" }), ".qeury: this setting is not"),
        (json!({ "batchSize": -1 }), ".batchSize: '-1' is not"),
        (json!({ "dbName": "" }), " needs a value for database"),
    ];
    for (settings, fault) in cases {
        let error = translate(&printing(settings), None).await.unwrap_err();
        let expected = format!("job.content[0].reader.parameter{fault}");
        assert!(error.message().starts_with(&expected), "{error}");
    }
}

#[tokio::test]
async fn advice_names_a_flag_only_on_the_command_line() {
    let mut dry_run = printing(json!({}));
    dry_run["job"]["setting"] = json!({ "dryRun": true });
    let writing = |writer, settings| datax(json!({}), writer, settings);
    let unknown_source = json!({ "datasource": "other", "collection": "c", "column": ["n"] });
    let cases = [
        (
            cdap(json!([{ "name": "a", "type": "int" }])),
            "JobOptions::to",
            "--to",
        ),
        (writing("mysqlwriter", json!({})), "JobOptions::to", "--to"),
        (
            writing("hdfs", json!({ "fileType": "orc" })),
            "JobOptions::to",
            "--to",
        ),
        (
            writing("odps", json!({ "table": "t" })),
            "JobOptions::tables",
            "with -f",
        ),
        (
            writing("mongodb", unknown_source),
            "::named_source",
            "--source other=",
        ),
        (printing(json!({ "hint": "$[yyyy]" })), "::param", "--param"),
        (printing(json!({ "limit": 1 })), "Job::sql", "--print-sql"),
        (dry_run, "Job::sql", "--print-sql"),
    ];
    for (job, method, flag) in cases {
        let error = translate(&job, None).await.unwrap_err();
        let text = error.to_string();
        assert!(text.contains(method) && !text.contains(flag), "{text}");
        #[cfg(feature = "cli")]
        assert!(
            error.for_command_line().to_string().contains(flag),
            "{text}"
        );
    }
}
