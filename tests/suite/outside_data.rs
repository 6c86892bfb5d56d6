//! MongoDB's BSON corpus and real exports, from the folder that `DFMONGO_TEST_DATA` names.

use std::path::PathBuf;

use datafusion_mongodb::Session;
use serde_json::Value;

use crate::fixture::{Fixture, lines};
use crate::readers::python;

fn files(folder: &str) -> Vec<PathBuf> {
    let folder =
        PathBuf::from(std::env::var("DFMONGO_TEST_DATA").expect("DFMONGO_TEST_DATA is not set"))
            .join(folder);
    let files: Vec<_> = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert!(!files.is_empty());
    files
}

fn from_hex(text: &str) -> Vec<u8> {
    (0..text.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap())
        .collect()
}

/// Doubles and dates have several spellings.
fn normal(json: Value) -> Value {
    let respell = |(key, value): (String, Value)| match (key.as_str(), value.as_str()) {
        ("$numberDouble", Some(text)) => {
            (key, format!("{:?}", text.parse::<f64>().unwrap()).into())
        }
        ("$date", Some(text)) => (key, crate::fixture::date(text).timestamp_millis().into()),
        _ => (key, normal(value)),
    };
    match json {
        Value::Object(members) => members.into_iter().map(respell).collect(),
        Value::Array(items) => items.into_iter().map(normal).collect(),
        other => other,
    }
}

#[tokio::test]
#[ignore = "needs DFMONGO_TEST_DATA"]
async fn the_bson_corpus_gives_its_extended_json_or_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let session = Session::builder().build().await.unwrap();
    let read = async |name: &str, content: Vec<u8>, style: &str| {
        let path = folder.path().join(name);
        std::fs::write(&path, content).unwrap();
        let script = format!(
            "CREATE OR REPLACE EXTERNAL TABLE t (_rest STRING) STORED AS MONGODB LOCATION '{}' \
             OPTIONS (json '{style}'); SELECT * FROM t",
            path.display()
        );
        session
            .sql(&script)
            .await
            .map(|outcome| lines(&outcome.batches).concat().replace("NULL", "{}"))
    };
    let mut valid = 0;
    let mut invalid = 0;
    for file in files("bson-corpus") {
        let suite: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        let cases = |kind: &str| suite[kind].as_array().cloned().unwrap_or_default();
        for case in cases("valid") {
            let text = |key: &str| case[key].as_str();
            let dumps = ["canonical_bson", "degenerate_bson"]
                .map(|key| Some(("case.bson", from_hex(text(key)?))));
            let exports = ["canonical_extjson", "degenerate_extjson"]
                .map(|key| Some(("case.json", text(key)?.as_bytes().to_vec())));
            for (name, content) in dumps.into_iter().chain(exports).flatten() {
                for (style, expected) in [
                    ("canonical", text("canonical_extjson")),
                    ("relaxed", text("relaxed_extjson")),
                ] {
                    let Some(expected) = expected else { continue };
                    let found = read(name, content.clone(), style)
                        .await
                        .unwrap_or_else(|error| panic!("{error}: {case}"));
                    assert_eq!(
                        normal(serde_json::from_str(&found).unwrap()),
                        normal(serde_json::from_str(expected).unwrap()),
                        "{name} {case}"
                    );
                }
            }
            valid += 1;
        }
        for case in cases("decodeErrors") {
            assert!(
                read(
                    "case.bson",
                    from_hex(case["bson"].as_str().unwrap()),
                    "canonical"
                )
                .await
                .is_err(),
                "{case}"
            );
            invalid += 1;
        }
    }
    println!("{valid} valid cases and {invalid} decode errors");
    assert!(valid > 0 && invalid > 0);
}

#[tokio::test]
#[ignore = "needs DFMONGO_TEST_DATA"]
async fn duckdb_finds_every_value_of_real_exports() {
    for file in files("samples") {
        let fixture = Fixture::with([]).await;
        let file = file.to_string_lossy();
        python(&fixture, &["load", &file, &fixture.uri]);
        fixture.csv(&format!(
            "CREATE EXTERNAL TABLE d STORED AS MONGODB LOCATION '{file}'; \
             COPY (SELECT * FROM d) TO 'dump.parquet'; \
             COPY (SELECT * FROM c) TO 'server.parquet'"
        ));
        python(&fixture, &["sample", &file, "dump.parquet"]);
        python(&fixture, &["sample", &file, "server.parquet"]);
    }
}
