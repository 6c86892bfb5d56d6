//! One engine with several users.

use std::time::Duration;

use datafusion_mongodb::Session;
use datafusion_mongodb::bson::doc;
use futures::TryStreamExt;

use crate::fixture::{Fixture, lines};
use crate::{assert_has, docs};

async fn rows(session: &Session, sql: &str) -> Vec<String> {
    lines(&session.sql(sql).await.unwrap().batches)
}

async fn columns(session: &Session) -> Vec<String> {
    let schema = session.table_schema("c").await.unwrap().unwrap();
    schema
        .fields()
        .iter()
        .map(|field| field.name().clone())
        .collect()
}

#[tokio::test]
async fn users_share_no_setting_view_table_or_prepared_statement() {
    let fixture = Fixture::with(docs!("n": 1, 2)).await;
    let engine = fixture.builder().build_engine().await.unwrap();
    let ann = engine.session().await.unwrap();
    let bob = engine.session().await.unwrap();
    let script = "SET datafusion.execution.batch_size = 10; CREATE VIEW v AS SELECT n FROM c; \
                  CREATE TABLE m AS SELECT 1; PREPARE p AS SELECT 1; SELECT sum(n) FROM v";
    assert_eq!(rows(&ann, script).await, ["3"]);
    for (sql, error) in [
        ("SELECT * FROM v", "no table or collection v"),
        ("SELECT * FROM m", "no table or collection m"),
        ("EXECUTE p", "does not exist"),
    ] {
        assert_has!(bob.sql(sql).await.unwrap_err().to_string(), error);
    }
    assert_eq!(
        rows(&bob, "SHOW datafusion.execution.batch_size").await,
        ["datafusion.execution.batch_size|8192"]
    );

    ann.close().await;
    assert_eq!(rows(&bob, "SELECT sum(n) FROM c").await, ["3"]);
    engine.close().await;
}

#[tokio::test]
async fn users_share_an_inferred_schema_until_it_expires() {
    let fixture = Fixture::with(docs!("n": 1)).await;
    let lasting = fixture.builder().build_engine().await.unwrap();
    let brief = fixture
        .builder()
        .schema_lifetime(Duration::from_secs(1))
        .build()
        .await
        .unwrap();
    assert_eq!(
        columns(&lasting.session().await.unwrap()).await,
        ["_id", "n", "_rest"]
    );
    assert_eq!(columns(&brief).await, ["_id", "n", "_rest"]);

    fixture
        .collection()
        .insert_one(doc! { "_id": 2, "added": true })
        .await
        .unwrap();
    tokio::time::sleep(Duration::from_millis(1100)).await;
    assert_eq!(
        columns(&lasting.session().await.unwrap()).await,
        ["_id", "n", "_rest"]
    );
    assert!(columns(&brief).await.contains(&"added".to_owned()));
}

#[tokio::test]
async fn planning_a_statement_leaves_the_listing_of_another() {
    let fixture = Fixture::with(docs!("n": 1)).await;
    fixture.create("other", doc! {}, docs!("n": 1)).await;
    let session = fixture.session().await;
    let sql = format!(
        "SELECT table_name FROM information_schema.tables WHERE table_schema = '{}' ORDER BY 1",
        fixture.database.name()
    );
    let listing = &session.parse(&sql).unwrap()[0];
    let list = async || {
        let rows = session
            .execute(listing, &Default::default())
            .await
            .unwrap()
            .unwrap();
        lines(&rows.try_collect::<Vec<_>>().await.unwrap())
    };
    let plan_others = async {
        for _ in 0..200 {
            session.sql("SELECT 1").await.unwrap();
            tokio::task::yield_now().await;
        }
    };
    let (listings, ()) = tokio::join!(
        futures::future::join_all((0..20).map(|_| list())),
        plan_others
    );
    for names in listings {
        assert_eq!(names, ["c", "other"]);
    }
}
