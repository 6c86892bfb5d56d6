//! `INSERT INTO` a collection.

use datafusion_mongodb::bson::oid::ObjectId;
use datafusion_mongodb::bson::spec::BinarySubtype;
use datafusion_mongodb::bson::{Binary, Bson, DateTime, Document, doc};
use fastrand::Rng;
use futures::TryStreamExt;

use crate::assert_has;
use crate::fixture::{Fixture, OID, date, decimal, table};

/// Declares the table `d` over the collection of that name.
fn target(columns: &str, options: &[(&str, &str)]) -> String {
    table(columns, &[options, &[("create", "true")]].concat())
        .replace("TABLE t", "TABLE d")
        .replace("'c'", "'d'")
}

pub async fn stored(fixture: &Fixture, name: &str) -> Vec<Document> {
    let all = fixture
        .database
        .collection(name)
        .find(doc! {})
        .sort(doc! { "_id": 1 })
        .await
        .unwrap();
    all.try_collect().await.unwrap()
}

fn uuid(byte: u8) -> Binary {
    Binary {
        subtype: BinarySubtype::Uuid,
        bytes: vec![byte; 16],
    }
}

#[tokio::test]
async fn a_mapping_is_applied_in_reverse() {
    let original = doc! {
        "_id": ObjectId::parse_str(OID).unwrap(),
        "amount": decimal("9999999.50"),
        "n": 7,
        "at": date("2023-02-02T00:00:00+08:00"),
        "address": { "city": "Lyon", "zip": "69001" },
        "tags": ["a", "b"],
        "sizes": [1, 2],
        "key": uuid(7),
        "meta": { "k": [1, { "x": 2 }] },
        "other": { "owner": ObjectId::parse_str(OID).unwrap() },
    };
    let fixture = Fixture::with([
        original.clone(),
        doc! { "_id": ObjectId::from_bytes([0xff; 12]), "tags": [] },
    ])
    .await;
    let columns = "(id STRING, amount DECIMAL(12,2), n INT, day DATE, city STRING, tags STRING, \
        sizes STRING, code STRING, meta STRING, more STRING, origin STRING)";
    let mapping = "{name: '_id', type: 'string'} {name: 'amount', type: 'double'} 'n' 'at' \
        'address.city' {name: 'tags', splitter: ','}
        {name: 'sizes', splitter: '|', itemtype: 'int'} {name: 'key', type: 'uuid'} \
        {name: 'meta', type: 'document'} 'combine()' \"'mongo'\"";
    let options = [
        ("mapping", mapping),
        ("json", "relaxed"),
        ("timezone", "Asia/Shanghai"),
    ];
    let script = format!(
        "{} {} CREATE EXTERNAL TABLE lake {columns} STORED AS PARQUET LOCATION '${{dir}}/lake/';
         INSERT INTO lake SELECT * FROM t; INSERT INTO d SELECT * FROM lake",
        table(columns, &options),
        target(columns, &options)
    );
    assert_eq!(fixture.run(&script).await.report.documents_written, 2);
    assert_eq!(stored(&fixture, "d").await, stored(&fixture, "c").await);
}

#[tokio::test]
async fn an_undeclared_collection_takes_columns_by_name_in_its_own_types() {
    let first = doc! {
        "_id": 1,
        "owner": ObjectId::from_bytes([1; 12]),
        "at": date("2020-01-01T00:00:00Z"),
        "price": decimal("1.5"),
        "big": 1_i64,
        "code": "007",
    };
    let fixture = Fixture::with([first]).await;
    fixture.write(
        "new.csv",
        format!("code,_id,price,owner,at,big,fresh\n{OID},2,19.99,{OID},2023-02-02T10:00:00Z,5,\n"),
    );
    fixture
        .run(
            "INSERT INTO c SELECT * FROM '${dir}/new.csv'; \
             INSERT INTO c (_id, at, price) VALUES (3, '2023-02-03', 1234567890123456.789)",
        )
        .await;
    let expected = [
        doc! {
            "_id": 2,
            "code": OID,
            "price": decimal("19.99"),
            "owner": ObjectId::parse_str(OID).unwrap(),
            "at": date("2023-02-02T10:00:00Z"),
            "big": 5_i64,
        },
        doc! {
            "_id": 3,
            "at": date("2023-02-03T00:00:00Z"),
            "price": decimal("1234567890123456.789"),
        },
    ];
    assert_eq!(stored(&fixture, "c").await[1..], expected);

    for (statement, cause) in [
        ("INSERT INTO c VALUES (4)", "name them"),
        ("INSERT INTO c SELECT _id + 10 FROM c", "needs a name"),
        (
            "INSERT INTO c (at) VALUES ('soon')",
            "does not fit TIMESTAMP",
        ),
        (
            "INSERT INTO c (at) VALUES (CAST('2023-01-01T00:00:00.000001Z' AS TIMESTAMP(6)))",
            "does not fit TIMESTAMP",
        ),
        (
            "INSERT INTO c (_rest) VALUES ('[1]')",
            "must hold a JSON object",
        ),
        ("INSERT INTO absent SELECT 1 AS a", "create 'true'"),
        ("INSERT OVERWRITE c SELECT 1 AS a", "upsert_key"),
        ("DELETE FROM c", "not supported"),
        ("UPDATE c SET big = 1", "not supported"),
    ] {
        assert_has!(fixture.error(statement).await, cause);
    }
    assert_has!(
        fixture
            .error(&(table("", &[("pipeline", "[]")]) + "INSERT INTO t SELECT 1 AS a"))
            .await,
        "cannot be written to"
    );
    assert_eq!(stored(&fixture, "c").await.len(), 3);
}

#[tokio::test]
async fn an_upsert_replaces_by_key_and_a_value_is_never_an_operator() {
    let fixture = Fixture::with([
        doc! { "_id": 1, "k": { "a": 1 }, "v": "old", "gone": true },
        doc! { "_id": 2, "k": { "a": 2 }, "v": "kept" },
    ])
    .await;
    let declared = table(
        "(a INT, v STRING)",
        &[("mapping", "['k.a', 'v']"), ("upsert_key", "a")],
    );
    let report = fixture
        .run(&format!(
            "{declared} INSERT INTO t VALUES (1, 'first'), (1, 'last'), (3, 'new')"
        ))
        .await
        .report;
    assert_eq!(
        (report.documents_written, report.documents_replaced),
        (3, 2)
    );
    assert_has!(report.notices.concat(), "no index");
    assert_eq!(
        fixture.rows("SELECT k.a, v FROM c ORDER BY 1").await,
        ["1|last", "2|kept", "3|new"]
    );
    assert_eq!(
        stored(&fixture, "c").await[0],
        doc! { "_id": 1, "k": { "a": 1 }, "v": "last" }
    );
    assert_has!(
        fixture
            .error(&format!(
                "{declared} INSERT INTO t VALUES (2, 'x'), (NULL, 'y')"
            ))
            .await,
        "row 2",
        "upsert_key k.a"
    );

    let by_json = table(
        "(v STRING, _rest STRING)",
        &[
            ("mapping", "[{name: 'v', type: 'document'}, 'combine()']"),
            ("upsert_key", "v"),
        ],
    );
    fixture
        .run(&format!(
            r#"{by_json} INSERT INTO t VALUES ('{{"$ne": 0}}', NULL)"#
        ))
        .await;
    assert_has!(
        fixture
            .error(&format!(
                r#"{by_json} INSERT INTO t VALUES ('kept', '{{"$set": {{"x": 1}}}}')"#
            ))
            .await,
        "operator"
    );
    assert_eq!(
        stored(&fixture, "c").await[1],
        doc! { "_id": 2, "k": { "a": 2 }, "v": "kept" }
    );
    assert_eq!(stored(&fixture, "c").await.len(), 4);
}

#[tokio::test]
async fn a_failed_write_says_how_far_it_came() {
    let fixture = Fixture::with([doc! { "_id": 25_000 }]).await;
    for options in [&[][..], &[("batch_size", "700")]] {
        let error = fixture
            .error(
                &(table("(_id BIGINT)", options) + "INSERT INTO t SELECT * FROM range(1, 40000)"),
            )
            .await;
        assert_has!(
            error,
            "row 25000 (_id 25000)",
            "duplicate key",
            "24999 documents were written"
        );
        assert_eq!(
            fixture
                .collection()
                .delete_many(doc! { "_id": { "$ne": 25_000 } })
                .await
                .unwrap()
                .deleted_count,
            24_999
        );
    }
}

#[tokio::test]
async fn a_collection_can_be_inserted_into_itself() {
    let fixture = Fixture::with((0..6000).map(|n| doc! { "n": n, "pad": "x".repeat(8000) })).await;
    fixture
        .run(
            &(table("(n INT, pad STRING)", &[("batch_size", "500")])
                + "INSERT INTO t SELECT * FROM t"),
        )
        .await;
    assert_eq!(fixture.rows("SELECT count(*) FROM c").await, ["12000"]);
}

#[tokio::test]
async fn too_many_misfits_write_nothing() {
    let fixture = Fixture::with((0..4000).map(|n| {
        doc! {
            "n": if n < 3900 { Bson::from(n) } else { "x".into() },
            "pad": "x".repeat(8000),
        }
    }))
    .await;
    let columns = "(n INT, pad STRING)";
    let script = table(columns, &[("on_error", "skip"), ("max_errors", "1%")])
        + &target(columns, &[])
        + "INSERT INTO d SELECT * FROM t";
    assert_has!(fixture.error(&script).await, "max_errors");
    assert_eq!(stored(&fixture, "d").await, []);
}

/// Gives values of one type, so that no field is of mixed types. Those come back as text.
fn maker(random: &mut Rng, depth: usize) -> Box<dyn Fn(&mut Rng) -> Bson> {
    match random.usize(..if depth < 3 { 13 } else { 10 }) {
        0 => Box::new(|random| random.i32(..).into()),
        1 => Box::new(|random| random.i64(1 << 31..).into()),
        2 => Box::new(|random| [random.f64() * 1e9, 1.0, f64::INFINITY][random.usize(..3)].into()),
        3 => Box::new(|random| random.bool().into()),
        4 => Box::new(|random| ["", "é\0\"", OID, "{}", "12"][random.usize(..5)].into()),
        5 => Box::new(|random| ObjectId::from_bytes([random.u8(..); 12]).into()),
        6 => Box::new(|random| uuid(random.u8(..)).into()),
        7 => Box::new(|random| DateTime::from_millis(random.i64(-1 << 46..1 << 47)).into()),
        8 => Box::new(|random| {
            decimal(&format!("{}.{:03}", random.i64(..), random.u16(..1000))).into()
        }),
        9 => Box::new(|random| {
            Binary {
                subtype: BinarySubtype::Generic,
                bytes: vec![random.u8(..); random.usize(..14)],
            }
            .into()
        }),
        10 => {
            let item = maker(random, depth + 1);
            Box::new(move |random| {
                (0..random.usize(..4))
                    .map(|_| {
                        if random.u8(..9) == 0 {
                            Bson::Null
                        } else {
                            item(random)
                        }
                    })
                    .collect()
            })
        }
        11 => {
            let value = maker(random, depth + 1);
            Box::new(move |random| {
                (0..random.usize(..3))
                    .map(|_| (random.u16(..).to_string(), value(random)))
                    .collect::<Document>()
                    .into()
            })
        }
        _ => {
            let members = documents(random, depth + 1);
            Box::new(move |random| members(random).into())
        }
    }
}

fn documents(random: &mut Rng, depth: usize) -> impl Fn(&mut Rng) -> Document + use<> {
    let fields: Vec<_> = ["a", "B", "c.d", "é f"]
        .into_iter()
        .map(|name| (name, maker(random, depth)))
        .collect();
    move |random| {
        let present: Vec<_> = fields.iter().filter(|_| random.u8(..5) > 0).collect();
        present
            .into_iter()
            .map(|(name, make)| ((*name).to_owned(), make(random)))
            .collect()
    }
}

#[tokio::test]
async fn documents_come_back_from_parquet_as_they_were() {
    for seed in 0..40 {
        let mut random = Rng::with_seed(seed);
        let make = documents(&mut random, 0);
        let id = |n: u8| {
            [
                Bson::from(ObjectId::from_bytes([n; 12])),
                format!("{n:024x}").into(),
                uuid(n).into(),
            ][seed as usize % 3]
                .clone()
        };
        let fixture = Fixture::with((0..30).map(|n| {
            doc! { "_id": id(n) }
                .into_iter()
                .chain(make(&mut random))
                .collect()
        }))
        .await;
        let file = ["c.parquet", "c/"][seed as usize % 2];
        fixture
            .run(&format!(
                "COPY c TO '${{dir}}/{file}'; {} INSERT INTO d SELECT * FROM '${{dir}}/{file}'",
                target("", &[])
            ))
            .await;
        assert_eq!(
            stored(&fixture, "d").await,
            stored(&fixture, "c").await,
            "seed {seed}"
        );
    }
}

#[tokio::test]
async fn rest_merges_back_into_structs_and_lists() {
    let original = doc! {
        "_id": 1,
        "a": { "x": 1, "y": 2 },
        "items": [{ "k": 1 }, { "k": 2, "extra": true }],
        "new": "n",
    };
    let fixture = Fixture::with([original.clone()]).await;
    let columns = "(_id INT, a STRUCT<x INT>, items STRUCT<k INT>[], _rest STRING)";
    fixture
        .run(&(table(columns, &[]) + &target(columns, &[]) + "INSERT INTO d SELECT * FROM t"))
        .await;
    assert_eq!(stored(&fixture, "d").await, [original]);
}

#[tokio::test]
async fn an_upsert_never_doubles_a_document_whose_key_was_read_as_text() {
    let legacy = Binary {
        subtype: BinarySubtype::UuidOld,
        bytes: vec![3; 16],
    };
    let fixture = Fixture::with([doc! { "_id": legacy.clone(), "n": 1 }]).await;
    let script =
        table("", &[("upsert_key", "_id")]) + "INSERT INTO t SELECT _id, n + 1 AS n FROM c";
    fixture.run(&script).await;
    assert_eq!(
        stored(&fixture, "c").await,
        [doc! { "_id": legacy, "n": 2 }]
    );
    fixture
        .collection()
        .insert_one(doc! { "_id": 5, "n": 1 })
        .await
        .unwrap();
    assert_has!(
        fixture.error(&script).await,
        "upsert_key _id is text",
        "binData and int"
    );
}
