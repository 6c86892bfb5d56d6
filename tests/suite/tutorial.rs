//! The jobs that the DataWorks and DataArts tutorials describe, and the one in our README.

use datafusion_mongodb::bson::oid::ObjectId;
use datafusion_mongodb::bson::{Bson, Document, bson, doc};

use crate::assert_has;
use crate::fixture::{Fixture, OID, date, decimal, table};

/// The tutorial has each of these twice, as `col_<name>` and as `col_doc.key_<name>`: with its
/// value, mapping type,
/// column type, and what must be read back.
fn fields() -> Vec<(&'static str, Bson, &'static str, &'static str, &'static str)> {
    let at = Bson::from(date("2023-02-03T06:17:56.554Z"));
    vec![
        (
            "string",
            "mock string value".into(),
            "string",
            "STRING",
            "mock string value",
        ),
        ("int32", 1.into(), "long", "INT", "1"),
        ("int32_min", i32::MIN.into(), "long", "INT", "-2147483648"),
        ("int32_max", i32::MAX.into(), "long", "INT", "2147483647"),
        (
            "int64",
            1_234_567_890_123_456_i64.into(),
            "long",
            "BIGINT",
            "1234567890123456",
        ),
        (
            "int64_min",
            (-i64::MAX).into(),
            "long",
            "BIGINT",
            "-9223372036854775807",
        ),
        (
            "int64_max",
            i64::MAX.into(),
            "long",
            "BIGINT",
            "9223372036854775807",
        ),
        (
            "decimal",
            decimal("9999999.4999999999").into(),
            "double",
            "DECIMAL(38,18)",
            "9999999.499999999900000000",
        ),
        (
            "double",
            9_999_999.99.into(),
            "double",
            "DOUBLE",
            "9999999.99",
        ),
        ("boolean", true.into(), "boolean", "BOOLEAN", "true"),
        (
            "timestamp",
            at.clone(),
            "date",
            "TIMESTAMP",
            "2023-02-03T14:17:56.554+08:00",
        ),
        ("date", at, "date", "DATE", "2023-02-03"),
        (
            "array_to_json",
            bson!(["a", "b"]),
            "string",
            "STRING",
            r#"["a","b"]"#,
        ),
        (
            "array_to_join",
            bson!(["a", "b"]),
            r#"array","splitter":","#,
            "STRING",
            "a,b",
        ),
    ]
}

#[tokio::test]
async fn dataworks_job_reads_back_every_value() {
    let with_prefix = |prefix: &str| {
        fields()
            .into_iter()
            .map(|(name, value, ..)| (format!("{prefix}_{name}"), value))
            .collect::<Document>()
    };
    let mut document = doc! { "_id": ObjectId::parse_str(OID).unwrap() };
    document.extend(with_prefix("col"));
    document.extend(doc! {
        "col_doc": with_prefix("key"),
        "col_extra_1": "this is extra 1",
        "col_extra_2": "this is extra 2",
    });
    let fixture = Fixture::with([document]).await;

    let mut mapping = vec![r#"{"name":"_id","type":"string"}"#.to_owned()];
    let mut columns = vec!["`id` STRING".to_owned()];
    let mut expected = vec![OID];
    for nested in [false, true] {
        for (name, _, mapped, listed, text) in fields() {
            let (path, column, mapped) = match (nested, name) {
                (false, _) => ("", "col", mapped.to_owned()),
                (true, "array_to_json") => ("col_doc.", "key", "document".to_owned()),
                (true, _) => ("col_doc.", "key", format!("document.{mapped}")),
            };
            mapping.push(format!(
                r#"{{"name":"{path}{column}_{name}","type":"{mapped}"}}"#
            ));
            columns.push(format!("`{column}_{name}` {listed}"));
            expected.push(text);
        }
    }
    mapping.extend(
        [
            r#"{"name":"col_doc","type":"string"}"#,
            r#"{"name":"col_combine","type":"combine"}"#,
        ]
        .map(str::to_owned),
    );
    columns.extend(["`col_doc` STRING", "`col_combine` STRING"].map(str::to_owned));
    assert_eq!(mapping.len(), 31);
    let whole = concat!(
        r#"{"key_string":"mock string value","key_int32":1,"key_int32_min":-2147483648,"#,
        r#""key_int32_max":2147483647,"#,
        r#""key_int64":1234567890123456,"key_int64_min":-9223372036854775807,"#,
        r#""key_int64_max":9223372036854775807,"#,
        r#""key_decimal":"9999999.4999999999","key_double":9999999.99,"key_boolean":true,"#,
        r#""key_timestamp":"2023-02-03T06:17:56.554Z","#,
        r#""key_date":"2023-02-03T06:17:56.554Z","key_array_to_json":["a","b"],"#,
        r#""key_array_to_join":["a","b"]}"#
    );
    expected.extend([
        whole,
        r#"{"col_extra_1":"this is extra 1","col_extra_2":"this is extra 2"}"#,
        "20230202",
    ]);

    let columns = format!("({})", columns.join("\n  ,"));
    let script = format!(
        "{} CREATE EXTERNAL TABLE IF NOT EXISTS di_mongodb_conf_test {columns} STORED AS PARQUET \
         PARTITIONED BY (pt STRING) LOCATION '${{dir}}/lake/';
         alter table di_mongodb_conf_test add if not exists partition (pt='20230202');
         INSERT OVERWRITE TABLE di_mongodb_conf_test PARTITION (pt='20230202') SELECT * FROM t;
         SELECT * FROM '${{dir}}/lake/' WHERE pt='20230202'",
        table(&columns, &[("mapping", &mapping.join("\n"))])
    );
    let outcome = fixture
        .builder()
        .timezone("Asia/Shanghai")
        .build()
        .await
        .unwrap()
        .sql(&script)
        .await
        .unwrap();
    assert_eq!(
        crate::fixture::lines(&outcome.batches),
        [expected.join("|")]
    );
}

#[tokio::test]
async fn dataarts_combine_gathers_the_other_fields() {
    let user = doc! {
        "_id": "u1",
        "username": "u",
        "age": 30,
        "address": { "city": "beijing" },
        "preferences": { "theme": "dark" },
        "login_count": 142,
    };
    let declared = table(
        "(id VARCHAR(100), username VARCHAR(100), age INT(11), address VARCHAR(100), combine TEXT)",
        &[(
            "mapping",
            "['_id', 'username', 'age', 'address', {name: 'combine', type: 'combine'}]",
        )],
    );
    let rows = Fixture::with([user])
        .await
        .rows(&(declared + "SELECT * FROM t"))
        .await;
    assert_eq!(
        rows,
        [r#"u1|u|30|{"city":"beijing"}|{"preferences":{"theme":"dark"},"login_count":142}"#]
    );
}

#[tokio::test]
async fn the_readme_job_runs_on_the_example_dump() {
    let fixture = Fixture::with([]).await;
    std::os::unix::fs::symlink(
        concat!(env!("CARGO_MANIFEST_DIR"), "/examples"),
        fixture.path("examples"),
    )
    .unwrap();
    let finished = fixture.dfmongo(&[
        "-f",
        "examples/export.sql",
        "--param",
        "shop=examples/data/shop",
        "--param",
        "day=20230202",
    ]);
    assert_has!(
        finished.stdout,
        "9999999.499999999900000000 | Asia",
        "gift,express"
    );
    assert_has!(finished.stderr, "wrote 4 rows to lake/orders/");
}
