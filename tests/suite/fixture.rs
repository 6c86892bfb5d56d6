//! A database and a folder for each test.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use datafusion_mongodb::bson::{Bson, DateTime, Decimal128, Document, doc};
use datafusion_mongodb::datafusion::arrow::array::RecordBatch;
use datafusion_mongodb::mongodb::{Client, Collection, Database};
use datafusion_mongodb::{Outcome, Session, SessionBuilder, column_text};
use tempfile::TempDir;

/// An ObjectId, as hex.
pub const OID: &str = "63dca714b8548a78e1dc3238";

/// The loopback port of the server that the tests share.
pub fn server_port() -> u16 {
    std::env::var("DFMONGO_TEST_PORT")
        .expect("the tests need a server: run them with scripts/test")
        .parse()
        .unwrap()
}

/// Makes the servers on these ports a replica set, unless they are one already.
///
/// It waits until the first is the primary, and gives a client of that one.
pub async fn initiate(name: &str, ports: &[u16], mut config: Document) -> Client {
    let uri = format!("mongodb://127.0.0.1:{}/?directConnection=true", ports[0]);
    let client = Client::with_uri_str(uri).await.unwrap();
    let admin = client.database("admin");
    let is_primary = async || {
        let hello = admin.run_command(doc! { "hello": 1 }).await.unwrap();
        hello.get_bool("isWritablePrimary").unwrap()
    };
    if !is_primary().await {
        let mut members = Vec::new();
        for (port, id) in ports.iter().zip(0..) {
            members.push(doc! { "_id": id, "host": format!("127.0.0.1:{port}") });
        }
        config.extend(doc! { "_id": name, "members": members });
        // These fail if another test is doing the same, or if a member is not ready yet. The
        // first member must stand for election, since any other could win one.
        let commands = [
            doc! { "replSetInitiate": config },
            doc! { "replSetStepUp": 1 },
        ];
        eventually("a primary", async || {
            for command in &commands {
                admin.run_command(command.clone()).await.ok();
            }
            is_primary().await
        })
        .await;
    }
    client
}

/// Waits until `holds` is true, and fails after two minutes of waiting.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..2400 {
        if holds().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    panic!("gave up waiting for {what}");
}

/// One test's own database and temporary folder.
pub struct Fixture {
    pub database: Database,
    pub uri: String,
    pub folder: TempDir,
    /// Environment variables for the command.
    pub environment: Vec<(&'static str, String)>,
}

impl Fixture {
    /// A database on the shared server, with these documents in its collection `c`.
    pub async fn with(documents: impl IntoIterator<Item = Document>) -> Self {
        Self::created(doc! {}, documents).await
    }

    /// The same as [`Self::with`], but `c` is made with these options of the `create` command.
    pub async fn created(options: Document, documents: impl IntoIterator<Item = Document>) -> Self {
        initiate("tests", &[server_port()], doc! {}).await;
        let host = format!("127.0.0.1:{}", server_port());
        let fixture = Self::on(&host, "directConnection=true").await;
        fixture.create("c", options, documents).await;
        fixture
    }

    /// An empty database, with a random name, on these hosts.
    pub async fn on(hosts: &str, uri_options: &str) -> Self {
        let uri = format!("mongodb://{hosts}/test_{}?{uri_options}", fastrand::u64(..));
        let client = Client::with_uri_str(&uri).await.unwrap();
        Self {
            database: client.default_database().unwrap(),
            uri,
            folder: tempfile::tempdir().unwrap(),
            environment: Vec::new(),
        }
    }

    /// Makes a collection with these options of the `create` command, and fills it.
    pub async fn create(
        &self,
        name: &str,
        options: Document,
        documents: impl IntoIterator<Item = Document>,
    ) {
        let mut command = doc! { "create": name };
        command.extend(options);
        self.database.run_command(command).await.unwrap();
        let documents: Vec<_> = documents.into_iter().collect();
        if !documents.is_empty() {
            let collection = self.database.collection(name);
            collection.insert_many(documents).await.unwrap();
        }
    }

    /// Builds an index on the collection `c`.
    pub async fn index(&self, keys: Document) {
        let index = doc! { "name": keys.to_string(), "key": keys };
        let command = doc! { "createIndexes": "c", "indexes": [index] };
        self.database.run_command(command).await.unwrap();
    }

    /// The collection `c`.
    pub fn collection(&self) -> Collection<Document> {
        self.database.collection("c")
    }

    /// The path of a file in the fixture's folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file in the fixture's folder, and makes the folders above it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// Every file below a folder, by its path from there.
    pub fn files(&self, folder: &str) -> Vec<String> {
        let root = self.path(folder);
        let mut files = Vec::new();
        for file in walk(&root) {
            let relative = file.strip_prefix(&root).unwrap();
            files.push(relative.to_string_lossy().into_owned());
        }
        files.sort();
        files
    }

    /// A new session. In its SQL, `${uri}` is the database and `${dir}` the folder.
    pub async fn session(&self) -> Session {
        self.builder().build().await.unwrap()
    }

    /// The builder of [`Self::session`], for a test that changes its settings.
    pub fn builder(&self) -> SessionBuilder {
        Session::builder()
            .source(&self.uri)
            .param("uri", &self.uri)
            .param("dir", self.folder.path().to_string_lossy())
    }

    /// Runs a script that must succeed, in a session of its own.
    pub async fn run(&self, script: &str) -> Outcome {
        let outcome = self.session().await.sql(script).await;
        outcome.unwrap_or_else(|error| panic!("{error}\nin: {script}"))
    }

    /// The rows of a script that must succeed, as [`lines`].
    pub async fn rows(&self, script: &str) -> Vec<String> {
        lines(&self.run(script).await.batches)
    }

    /// The error of a script that must fail.
    pub async fn error(&self, script: &str) -> String {
        let outcome = self.session().await.sql(script).await;
        outcome.expect_err(script).to_string()
    }

    /// The `_id`s that pass a condition, in order and with spaces between them.
    ///
    /// They come from the table `t` that `declaration` makes, or from `c` if that is empty.
    pub async fn ids(&self, declaration: &str, condition: &str) -> String {
        let source = if declaration.is_empty() { "c" } else { "t" };
        let query = format!("SELECT _id FROM {source} WHERE {condition} ORDER BY _id");
        self.rows(&format!("{declaration} {query}")).await.join(" ")
    }

    /// The command, in the fixture's folder, with no settings but the fixture's own.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_dfmongo"));
        command
            .env_clear()
            .env("MONGODB_URI", &self.uri)
            .env("HOME", self.folder.path())
            .envs(self.environment.clone())
            .current_dir(self.folder.path())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .args(arguments);
        let takes_params = !matches!(arguments, ["schema" | "replicate" | "verify", ..]);
        if takes_params {
            command.args(["--param", &format!("uri={}", self.uri), "--param", "dir=."]);
        }
        command
    }

    /// Runs the command to its end.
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

/// What a process that has ended left behind. It has no `code` if a signal ended it.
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

/// Every file below a folder. A folder that is not there has none.
fn walk(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else {
        return Vec::new();
    };
    let mut files = Vec::new();
    for entry in entries.flatten() {
        let path = entry.path();
        if path.is_dir() {
            files.extend(walk(&path));
        } else {
            files.push(path);
        }
    }
    files
}

/// Each row as its values with `|` between them.
pub fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let mut lines = Vec::new();
    for batch in batches {
        let mut columns = Vec::new();
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            columns.push(column_text(field, array).unwrap());
        }
        for row in 0..batch.num_rows() {
            let values: Vec<_> = columns
                .iter()
                .map(|column| column[row].as_deref().unwrap_or("NULL"))
                .collect();
            lines.push(values.join("|"));
        }
    }
    lines
}

/// The statement that declares the table `t` over the collection `c`.
pub fn table(columns: &str, options: &[(&str, &str)]) -> String {
    let options: String = options
        .iter()
        .map(|(key, value)| format!(", {key} '{}'", value.replace('\'', "''")))
        .collect();
    format!(
        "CREATE EXTERNAL TABLE t {columns} STORED AS MONGODB LOCATION '${{uri}}' \
         OPTIONS (collection 'c'{options}); "
    )
}

/// Stands for a field that is not there.
pub const MISSING: Bson = Bson::Undefined;

/// One document for each value, with `_id` 1, 2, 3 and so on.
pub fn numbered(field: &str, values: impl IntoIterator<Item = Bson>) -> Vec<Document> {
    let mut documents = Vec::new();
    for (value, id) in values.into_iter().zip(1..) {
        let mut document = doc! { "_id": id };
        if value != MISSING {
            document.insert(field, value);
        }
        documents.push(document);
    }
    documents
}

/// [`numbered`] documents whose values are written as `bson!` takes them: `docs!("n": 1, "x")`.
#[macro_export]
macro_rules! docs {
    ($field:literal: $($value:tt),* $(,)?) => {
        $crate::fixture::numbered($field, [$(datafusion_mongodb::bson::bson!($value)),*])
    };
}

/// Asserts that a text holds each of the parts.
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

/// A BSON date, from RFC 3339 text.
pub fn date(text: &str) -> DateTime {
    let time = chrono::DateTime::parse_from_rfc3339(text).unwrap();
    DateTime::from_millis(time.timestamp_millis())
}
