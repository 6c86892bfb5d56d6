use datafusion_mongodb::bson::doc;

use crate::fixture::{Fixture, date, lines, table};
use crate::process::Server;
use crate::{assert_has, docs};

#[tokio::test]
async fn listing_tables_samples_nothing() {
    let fixture = Fixture::with(docs!("n": 1)).await;
    fixture.create("other", doc! {}, docs!("m": "x")).await;
    fixture
        .database
        .run_command(doc! { "profile": 2 })
        .await
        .unwrap();
    let reads = async |name: &str| {
        fixture
            .database
            .collection::<()>("system.profile")
            .count_documents(doc! { "command.find": name })
            .await
            .unwrap()
    };
    let session = fixture.session().await;
    let database = fixture.database.name();

    let tables = lines(&session.sql("SHOW TABLES").await.unwrap().batches);
    assert!(
        ["c", "other"]
            .iter()
            .all(|name| tables.contains(&format!("datafusion|{database}|{name}|BASE TABLE"))),
        "{tables:?}"
    );
    assert_eq!((reads("c").await, reads("other").await), (0, 0));

    assert_eq!(
        lines(&session.sql("DESCRIBE c").await.unwrap().batches),
        ["_id|Int64|YES", "n|Int64|YES", "_rest|Utf8|YES"]
    );
    assert_eq!(
        session
            .sql("SHOW COLUMNS FROM c")
            .await
            .unwrap()
            .report
            .rows_returned,
        3
    );
    let columns = format!(
        "SELECT column_name FROM information_schema.columns WHERE table_schema = '{database}' \
         AND table_name = 'c'"
    );
    assert_eq!(fixture.rows(&columns).await, ["_id", "n", "_rest"]);
    assert_eq!(reads("other").await, 0);
}

#[tokio::test]
async fn every_kind_of_collection_is_a_table() {
    let fixture = Fixture::with(docs!("v": 1, 2, 3)).await;
    let points = || (1..=3).map(|n| doc! { "_id": n, "ts": date("2023-02-03T06:17:56Z"), "v": n });
    fixture
        .create(
            "series",
            doc! { "timeseries": { "timeField": "ts" } },
            points(),
        )
        .await;
    fixture
        .create("capped", doc! { "capped": true, "size": 4096 }, points())
        .await;
    fixture
        .create(
            "clustered",
            doc! { "clusteredIndex": { "key": { "_id": 1 }, "unique": true } },
            points(),
        )
        .await;
    fixture
        .create(
            "view",
            doc! { "viewOn": "c", "pipeline": [{ "$project": { "_id": 0 } }] },
            [],
        )
        .await;
    fixture.create("empty", doc! {}, []).await;
    for name in ["series", "capped", "clustered", "view"] {
        let query = format!(
            "SELECT sum(v), (SELECT count(*) FROM {name}), (SELECT max(v) FROM {name}) \
             FROM {name} WHERE v > 1"
        );
        assert_eq!(fixture.rows(&query).await, ["5|3|3"], "{name}");
    }
    assert_eq!(
        fixture
            .rows("SELECT count(*) FROM series WHERE CAST(ts AS DATE) = '2023-02-03'")
            .await,
        ["3"]
    );
    assert!(fixture.rows("SELECT * FROM empty").await.is_empty());
}

#[tokio::test]
async fn a_pipeline_is_a_table() {
    let fixture = Fixture::with(docs!("l": [1, 2], [2])).await;
    let declared = table(
        "",
        &[(
            "pipeline",
            "[{$unwind: '$l'}, {$group: {_id: '$l', n: {$sum: 1}}}]",
        )],
    );
    assert_eq!(
        fixture
            .rows(&format!("{declared} SELECT _id FROM t WHERE n > 1"))
            .await,
        ["2"]
    );
    assert_eq!(
        fixture
            .rows(&format!("{declared} SELECT count(*) FROM t"))
            .await,
        ["2"]
    );
}

#[tokio::test]
async fn collections_of_other_databases_and_servers_join() {
    let orders = Fixture::with(docs!("qty": 2, 3)).await;
    let prices = Fixture::with(docs!("price": 10, 20)).await;
    let server = Server::mongod(&[]);
    let names = Fixture::on(&server.address(), "directConnection=true").await;
    names.create("c", doc! {}, docs!("name": "a", "b")).await;
    let session = orders
        .builder()
        .named_source("crm", &names.uri)
        .build()
        .await
        .unwrap();
    let prices = prices.database.name();
    let names = names.database.name();
    let query = format!(
        "SELECT name, qty * price FROM c o JOIN {prices}.c p USING (_id) \
         JOIN crm.{names}.c n ON n._id = o._id ORDER BY 1"
    );
    assert_eq!(
        lines(&session.sql(&query).await.unwrap().batches),
        ["a|20", "b|60"]
    );
    let declared = "CREATE EXTERNAL TABLE t STORED AS MONGODB LOCATION 'crm' \
        OPTIONS (collection 'c'); \
        SELECT name FROM t";
    assert_eq!(
        lines(&session.sql(declared).await.unwrap().batches),
        ["a", "b"]
    );
}

#[tokio::test]
async fn wrong_names_get_the_nearest() {
    let fixture = Fixture::with([]).await;
    fixture
        .create("orders", doc! {}, docs!("customerId": 1))
        .await;
    assert_has!(
        fixture.error("SELECT * FROM ordres").await,
        "no table or collection ordres",
        "Did you mean orders?"
    );
    assert_has!(
        fixture.error("SELECT customerid FROM orders").await,
        "no column customerid",
        "Did you mean customerId?"
    );
    assert_has!(
        fixture.error("SELECT * FROM 'nowhere.csv'").await,
        "nowhere.csv",
        "no such file"
    );
}
