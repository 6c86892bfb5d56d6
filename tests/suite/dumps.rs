use std::io::{BufRead, BufReader, Write};

use datafusion_mongodb::Session;
use datafusion_mongodb::bson::{Document, doc};

use crate::assert_has;
use crate::fixture::{Fixture, lines};

fn bson(documents: impl IntoIterator<Item = Document>) -> Vec<u8> {
    documents
        .into_iter()
        .flat_map(|document| document.to_vec().unwrap())
        .collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn declared(name: &str, columns: &str) -> String {
    format!("CREATE EXTERNAL TABLE t {columns} STORED AS MONGODB LOCATION '${{dir}}/{name}'; ")
}

#[tokio::test]
async fn every_form_of_dump_gives_the_same_rows() {
    let fixture = Fixture::with([]).await;
    let first = r#"{"_id": 1, "s": "é", "n": {"$numberLong": "5"}}"#;
    let second = "{_id: 2, s: 'b', n: NumberLong(6)}";
    let binary = bson([
        doc! { "_id": 1, "s": "é", "n": 5_i64 },
        doc! { "_id": 2, "s": "b", "n": 6_i64 },
    ]);
    let utf16 = format!("\u{feff}{first}\r\n{second}\r\n")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for (name, content) in [
        ("a.bson", binary.clone()),
        ("b.BSON.gz", gzip(&binary)),
        ("c.json", format!("{first}\n{second}").into()),
        (
            "d.json",
            format!("\u{feff}[\r\n  {first},\r\n\r\n  {second}\r\n]\r\n").into(),
        ),
        (
            "e.jsonl.gz",
            gzip(format!("{first}\n\n{second}\n").as_bytes()),
        ),
        ("f.json", utf16),
    ] {
        fixture.write(name, content);
        assert_eq!(
            fixture
                .rows(&(declared(name, "") + "SELECT * FROM t"))
                .await,
            ["1|é|5|NULL", "2|b|6|NULL"],
            "{name}"
        );
        assert_eq!(
            fixture
                .rows(&format!("SELECT * FROM '${{dir}}/{name}' WHERE n > 5"))
                .await,
            ["2|b|6"],
            "{name}"
        );
    }
    fixture.write("empty.bson", "");
    assert_eq!(
        fixture
            .rows(&(declared("empty.bson", "") + "SELECT count(*) FROM t"))
            .await,
        ["0"]
    );
}

#[tokio::test]
async fn large_dumps_are_cut_between_documents_and_sampled_throughout() {
    let fixture = Fixture::with([]).await;
    let document = |n: i32| {
        doc! {
            "_id": n,
            "s": "é\\\"}".repeat(n as usize % 300),
            if n > 12_000 { "late" } else { "early" }: { "_id": n },
        }
    };
    let json: String = (0..20_000)
        .map(|n| serde_json::to_string(&document(n)).unwrap() + "\n")
        .collect();
    fixture.write("big.bson", bson((0..20_000).map(document)));
    fixture.write("big.json", json);
    for name in ["big.bson", "big.json"] {
        let outcome = fixture
            .run(
                &(declared(name, "")
                    + "SELECT count(DISTINCT _id), count(late), count(_rest), \
                        max(length(s)) FROM t"),
            )
            .await;
        assert_eq!(
            (lines(&outcome.batches), outcome.report.notices.len()),
            (vec!["20000|7999|0|1196".to_owned()], 0),
            "{name}"
        );
    }
}

#[tokio::test]
async fn damage_is_named_with_its_file_and_place() {
    let fixture = Fixture::with([]).await;
    let whole = bson([doc! { "_id": 1 }, doc! { "_id": 2 }]);
    let mut bad_type = whole.clone();
    bad_type[18] = 0x42;
    for (name, content, place) in [
        (
            "cut.bson",
            whole[..25].to_vec(),
            "offset 14: the dump is truncated",
        ),
        ("type.bson", bad_type, "offset 14"),
        (
            "huge.bson",
            [&whole[..], &[255, 255, 255, 127, 0]].concat(),
            "offset 28",
        ),
        ("cut.bson.gz", gzip(&whole)[..20].to_vec(), "offset 20"),
        (
            "cut.json",
            b"{\"_id\": 1}\n{\"_id\": ".to_vec(),
            "line 2, column 9",
        ),
        ("open.json", b"[{\"_id\": 1},\n".to_vec(), "closing ]"),
        ("latin.json", b"{\"s\": \"\xe9\"}".to_vec(), "not UTF-8"),
        (
            "deep.json",
            "{\"a\":".repeat(100_000).into(),
            "nested more than 200",
        ),
    ] {
        fixture.write(name, content);
        for columns in ["", "(_id INT)"] {
            assert_has!(
                fixture
                    .error(&(declared(name, columns) + "SELECT * FROM t"))
                    .await,
                name,
                place
            );
        }
    }
}

#[tokio::test]
async fn a_mongodump_folder_is_a_catalog() {
    let fixture = Fixture::with([]).await;
    fixture.write(
        "dump/shop/orders.bson.gz",
        gzip(&bson([doc! { "_id": 1, "user": 7 }])),
    );
    fixture.write("dump/shop/orders.metadata.json.gz", gzip(b"{}"));
    fixture.write(
        "dump/crm/a%2Fb.bson",
        bson([doc! { "_id": 7, "name": "x" }]),
    );
    let rows = async |folder: &str, query: &str| {
        let session = Session::builder()
            .source(fixture.path(folder).to_string_lossy())
            .build()
            .await
            .unwrap();
        lines(&session.sql(query).await.unwrap().batches)
    };
    assert_eq!(
        rows(
            "dump",
            r#"SELECT name FROM shop.orders o JOIN crm."a/b" u ON o.user = u._id"#
        )
        .await,
        ["x"]
    );
    assert_eq!(
        rows("dump/shop", "SELECT count(*) FROM orders").await,
        ["1"]
    );
    let listing = "SELECT table_schema, table_name FROM information_schema.tables \
        WHERE table_type = 'BASE TABLE' ORDER BY 1";
    assert_eq!(rows("dump", listing).await, ["crm|a/b", "shop|orders"]);
}

/// Answers `HEAD` and ranged `GET` with `content`, one request to a connection.
fn serve(content: Vec<u8>) -> u16 {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let request: Vec<_> = BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let range = request
                .iter()
                .find_map(|line| line.strip_prefix("range: bytes=")?.split_once('-'));
            let (first, last) = range.map_or((0, content.len() - 1), |(first, last)| {
                (first.parse().unwrap(), last.parse().unwrap())
            });
            let status = if range.is_some() { 206 } else { 200 };
            let length = last + 1 - first;
            let total = content.len();
            let head = format!(
                "HTTP/1.1 {status} OK\r\nConnection: close\r\nContent-Length: {length}\r\n\
                 Content-Range: bytes {first}-{last}/{total}\r\n\r\n"
            );
            client
                .write_all(
                    &[
                        head.as_bytes(),
                        if request[0].starts_with("HEAD") {
                            &[]
                        } else {
                            &content[first..=last]
                        },
                    ]
                    .concat(),
                )
                .ok();
        }
    });
    port
}

#[tokio::test]
async fn files_are_read_over_http() {
    let fixture = Fixture::with([]).await;
    fixture
        .run("COPY (SELECT 7 AS n) TO '${dir}/a.parquet'")
        .await;
    let parquet = std::fs::read(fixture.path("a.parquet")).unwrap();
    for (name, content) in [
        ("a.bson.gz", gzip(&bson([doc! { "n": 7 }]))),
        ("a.parquet", parquet),
        ("a.csv", b"n\n7\n".to_vec()),
    ] {
        assert_eq!(
            fixture.csv(&format!(
                "SELECT n FROM 'http://127.0.0.1:{}/{name}'",
                serve(content)
            )),
            ["7"]
        );
    }
}

#[tokio::test]
async fn a_dumped_time_series_is_refused_by_name() {
    let fixture = Fixture::with([]).await;
    let buckets = bson([doc! { "_id": 1, "control": { "version": 2 }, "data": {} }]);
    let metadata = br#"{"collectionName": "weather", "type": "timeseries", "options": {}}"#;
    fixture.write("a.metadata.json", metadata);
    fixture.write("b.metadata.json.gz", gzip(metadata));
    for (name, content) in [
        ("a.bson", buckets.clone()),
        ("system.buckets.a.bson", buckets.clone()),
        ("b.bson.gz", gzip(&buckets)),
    ] {
        fixture.write(name, content);
        let error = fixture.error(&declared(name, "")).await;
        assert_has!(error, "weather is a time series", "mongoexport");
    }

    fixture.write("c.metadata.json", r#"{"type": "collection"}"#);
    fixture.write("c.bson", buckets);
    let script = declared("c.bson", "") + "SELECT _id FROM t";
    assert_eq!(fixture.rows(&script).await, ["1"]);
}
