//! A database and a folder for each test.

use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use datafusion_mongodb::bson::{Bson, DateTime, Decimal128, Document, doc};
use datafusion_mongodb::datafusion::arrow::array::RecordBatch;
use datafusion_mongodb::mongodb::{Client, Collection, Database};
use datafusion_mongodb::{Outcome, Session, column_text};

pub const OID: &str = "63dca714b8548a78e1dc3238";

pub fn server_port() -> u16 {
    std::env::var("DFMONGO_TEST_PORT")
        .expect("the tests need a server: run them with scripts/test")
        .parse()
        .unwrap()
}

/// Makes the servers on these ports a replica set, unless they are one, and waits until the first is its primary.
pub async fn initiate(name: &str, ports: &[u16], mut config: Document) -> Client {
    let client = Client::with_uri_str(format!(
        "mongodb://127.0.0.1:{}/?directConnection=true",
        ports[0]
    ))
    .await
    .unwrap();
    let is_primary = async || {
        client
            .database("admin")
            .run_command(doc! { "hello": 1 })
            .await
            .unwrap()
            .get_bool("isWritablePrimary")
            .unwrap()
    };
    if !is_primary().await {
        let members = ports
            .iter()
            .zip(0..)
            .map(|(port, id)| doc! { "_id": id, "host": format!("127.0.0.1:{port}") });
        config.extend(doc! { "_id": name, "members": members.collect::<Vec<_>>() });
        // Another test may be doing the same.
        client
            .database("admin")
            .run_command(doc! { "replSetInitiate": config })
            .await
            .ok();
        eventually("a primary", is_primary).await;
    }
    client
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..2400 {
        if holds().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    panic!("gave up waiting for {what}");
}

pub struct Fixture {
    pub database: Database,
    pub uri: String,
    pub folder: tempfile::TempDir,
    /// Environment variables for the command.
    pub environment: Vec<(&'static str, String)>,
}

impl Fixture {
    /// The documents go into the collection `c`.
    pub async fn with(documents: impl IntoIterator<Item = Document>) -> Self {
        Self::created(doc! {}, documents).await
    }

    /// `options` are those of the `create` command.
    pub async fn created(options: Document, documents: impl IntoIterator<Item = Document>) -> Self {
        initiate("tests", &[server_port()], doc! {}).await;
        let fixture = Self::on(
            &format!("127.0.0.1:{}", server_port()),
            "directConnection=true",
        )
        .await;
        fixture.create("c", options, documents).await;
        fixture
    }

    pub async fn on(hosts: &str, uri_options: &str) -> Self {
        let uri = format!("mongodb://{hosts}/test_{}?{uri_options}", fastrand::u64(..));
        let database = Client::with_uri_str(&uri)
            .await
            .unwrap()
            .default_database()
            .unwrap();
        Self {
            database,
            uri,
            folder: tempfile::tempdir().unwrap(),
            environment: Vec::new(),
        }
    }

    pub async fn create(
        &self,
        name: &str,
        options: Document,
        documents: impl IntoIterator<Item = Document>,
    ) {
        self.database
            .run_command(doc! { "create": name }.into_iter().chain(options).collect())
            .await
            .unwrap();
        let documents: Vec<_> = documents.into_iter().collect();
        if !documents.is_empty() {
            self.database
                .collection(name)
                .insert_many(documents)
                .await
                .unwrap();
        }
    }

    pub async fn index(&self, keys: Document) {
        self.database
            .run_command(doc! { "createIndexes": "c", "indexes": [{ "name": keys.to_string(), "key": keys }] })
            .await
            .unwrap();
    }

    pub fn collection(&self) -> Collection<Document> {
        self.database.collection("c")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    /// Every file below a folder, by its path from there.
    pub fn files(&self, folder: &str) -> Vec<String> {
        let root = self.path(folder);
        let mut files: Vec<_> = walk(&root)
            .iter()
            .map(|file| {
                file.strip_prefix(&root)
                    .unwrap()
                    .to_string_lossy()
                    .into_owned()
            })
            .collect();
        files.sort();
        files
    }

    /// In its SQL, `${uri}` is the database and `${dir}` the folder.
    pub async fn session(&self) -> Session {
        self.builder().build().await.unwrap()
    }

    pub fn builder(&self) -> datafusion_mongodb::SessionBuilder {
        Session::builder()
            .source(&self.uri)
            .param("uri", &self.uri)
            .param("dir", self.folder.path().to_string_lossy())
    }

    /// Runs a script in a session of its own.
    pub async fn run(&self, script: &str) -> Outcome {
        self.session()
            .await
            .sql(script)
            .await
            .unwrap_or_else(|error| panic!("{error}\nin: {script}"))
    }

    pub async fn rows(&self, script: &str) -> Vec<String> {
        lines(&self.run(script).await.batches)
    }

    pub async fn error(&self, script: &str) -> String {
        self.session()
            .await
            .sql(script)
            .await
            .expect_err(script)
            .to_string()
    }

    /// The `_id`s that pass a condition, in order and with spaces between them.
    pub async fn ids(&self, declaration: &str, condition: &str) -> String {
        let source = if declaration.is_empty() { "c" } else { "t" };
        self.rows(&format!(
            "{declaration} SELECT _id FROM {source} WHERE {condition} ORDER BY _id"
        ))
        .await
        .join(" ")
    }

    /// The command, in the fixture's folder, with no settings but the fixture's own.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_dfmongo"));
        command
            .env_clear()
            .env("MONGODB_URI", &self.uri)
            .env("HOME", self.folder.path())
            .envs(self.environment.clone())
            .current_dir(self.folder.path());
        command.args(arguments).args(
            ["--param", &format!("uri={}", self.uri), "--param", "dir=."]
                .into_iter()
                .filter(|_| {
                    !matches!(
                        arguments.first(),
                        Some(&("schema" | "replicate" | "verify"))
                    )
                }),
        );
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn dfmongo(&self, arguments: &[&str]) -> Finished {
        self.command(arguments).output().unwrap().into()
    }

    /// The output of a script that must succeed, as CSV without its header.
    pub fn csv(&self, script: &str) -> Vec<String> {
        let finished = self.dfmongo(&["--format", "csv", "-c", script]);
        assert_eq!(finished.code, Some(0), "{}\nin: {script}", finished.stderr);
        finished.stdout.lines().skip(1).map(str::to_owned).collect()
    }
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

fn walk(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    entries
        .flat_map(|path| {
            if path.is_dir() {
                walk(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

/// Each row as its values with `|` between them.
pub fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let batch_lines = |batch: &RecordBatch| {
        let columns: Vec<_> = batch
            .schema()
            .fields()
            .iter()
            .zip(batch.columns())
            .map(|(field, array)| column_text(field, array).unwrap())
            .collect();
        (0..batch.num_rows()).map(move |row| {
            columns
                .iter()
                .map(|column| column[row].as_deref().unwrap_or("NULL"))
                .collect::<Vec<_>>()
                .join("|")
        })
    };
    batches.iter().flat_map(batch_lines).collect()
}

/// Declares the table `t` over the collection `c`.
pub fn table(columns: &str, options: &[(&str, &str)]) -> String {
    let options: String = options
        .iter()
        .map(|(key, value)| format!(", {key} '{}'", value.replace('\'', "''")))
        .collect();
    format!(
        "CREATE EXTERNAL TABLE t {columns} STORED AS MONGODB LOCATION '${{uri}}' OPTIONS (collection 'c'{options}); "
    )
}

/// Stands for a field that is not there.
pub const MISSING: Bson = Bson::Undefined;

/// One document for each value, with `_id` 1, 2, 3 and so on.
pub fn numbered(field: &str, values: impl IntoIterator<Item = Bson>) -> Vec<Document> {
    values
        .into_iter()
        .zip(1..)
        .map(|(value, id)| {
            if value == MISSING {
                doc! { "_id": id }
            } else {
                doc! { "_id": id, field: value }
            }
        })
        .collect()
}

#[macro_export]
macro_rules! docs {
    ($field:literal: $($value:tt),* $(,)?) => {
        $crate::fixture::numbered($field, [$(datafusion_mongodb::bson::bson!($value)),*])
    };
}

#[macro_export]
macro_rules! assert_has {
    ($text:expr, $($part:expr),+ $(,)?) => {{
        let text = &$text;
        $(assert!(text.contains($part), "expected {:?} in: {text}", $part);)+
    }};
}

pub fn decimal(text: &str) -> Decimal128 {
    text.parse().unwrap()
}

pub fn date(text: &str) -> DateTime {
    DateTime::from_millis(
        chrono::DateTime::parse_from_rfc3339(text)
            .unwrap()
            .timestamp_millis(),
    )
}
