//! Two databases, and the replicator between them as a process.

use std::process::{Child, Command};

use datafusion_mongodb::bson::{Bson, Document, doc};
use datafusion_mongodb::mongodb::Database;

use crate::fixture::{Finished, Fixture, eventually};

/// The two databases of a replication.
pub struct Pair {
    pub source: Fixture,
    pub target: Fixture,
}

/// A running `dfmongo replicate`. Dropping it kills the process, as `kill -9` does.
pub struct Replicator(Option<Child>);

impl Pair {
    /// A source with these documents in its collection `c`, and an empty target.
    ///
    /// Both are on the tests' own server.
    pub async fn with(documents: impl IntoIterator<Item = Document>) -> Self {
        let source = Fixture::with(documents).await;
        let target = Fixture::with([]).await;
        target.database.drop().await.unwrap();
        Self { source, target }
    }

    fn command(&self, verb: &str, flags: &[&str]) -> Command {
        let arguments = [&[verb, &self.source.uri, &self.target.uri], flags].concat();
        self.source.command(&arguments)
    }

    /// Runs `replicate` or `verify` to its end.
    pub fn run(&self, verb: &str, flags: &[&str]) -> Finished {
        self.command(verb, flags).output().unwrap().into()
    }

    /// Starts a replication that follows the source until it is stopped.
    pub fn start(&self) -> Replicator {
        Replicator(Some(self.command("replicate", &[]).spawn().unwrap()))
    }

    /// Runs `replicate --once`, which must succeed, and gives its standard error.
    pub fn catch_up(&self, flags: &[&str]) -> String {
        let finished = self.run("replicate", &[&["--once"], flags].concat());
        assert_eq!(finished.code, Some(0), "{}", finished.stderr);
        finished.stderr
    }

    /// Runs `replicate --once`, which must fail, and gives its standard error.
    pub fn refusal(&self, flags: &[&str]) -> String {
        let finished = self.run("replicate", &[&["--once"], flags].concat());
        assert_eq!(finished.code, Some(1), "{}", finished.stderr);
        finished.stderr
    }

    /// Whether the servers' own hashes of the collections are the same on both sides.
    pub async fn hashes_agree(&self) -> bool {
        let source = collection_hashes(&self.source.database).await;
        source.is_some() && source == collection_hashes(&self.target.database).await
    }

    /// Asserts that `verify` and the servers' hashes both find no difference.
    pub async fn assert_equal(&self) {
        let verified = self.run("verify", &[]);
        assert_eq!(
            verified.code,
            Some(0),
            "{}{}",
            verified.stdout,
            verified.stderr
        );
        assert!(self.hashes_agree().await);
    }

    /// Waits until the target equals the source, and fails if the replicator ends first.
    pub async fn converge(&self, replicator: &mut Replicator) {
        eventually("the target to follow", async || {
            replicator.assert_running();
            self.hashes_agree().await
        })
        .await;
    }

    /// Runs commands on the source, which must succeed.
    ///
    /// `renameCollection` takes its two names without the database, and replaces its target.
    pub async fn on_source(&self, commands: impl IntoIterator<Item = Document>) {
        let database = &self.source.database;
        let admin = database.client().database("admin");
        for command in commands {
            let reply = if let Ok(from) = command.get_str("renameCollection") {
                let to = command.get_str("to").unwrap();
                let rename = doc! {
                    "renameCollection": format!("{}.{from}", database.name()),
                    "to": format!("{}.{to}", database.name()),
                    "dropTarget": true,
                };
                admin.run_command(rename).await
            } else {
                database.run_command(command).await
            };
            assert_eq!(reply.unwrap().get("writeErrors"), None);
        }
    }
}

/// The server's hash of each collection, or `None` if it cannot give them at the moment.
async fn collection_hashes(database: &Database) -> Option<Document> {
    let reply = database.run_command(doc! { "dbHash": 1 }).await.ok()?;
    let mut hashes = reply.get_document("collections").ok()?.clone();
    // The definitions of views hold the name of their database, so they always differ.
    hashes.remove("system.views");
    Some(hashes)
}

impl Replicator {
    pub fn assert_running(&mut self) {
        if self.0.as_mut().unwrap().try_wait().unwrap().is_some() {
            let output = self.0.take().unwrap().wait_with_output().unwrap();
            panic!("the replicator ended: {:?}", Finished::from(output));
        }
    }

    /// Sends a signal, named as `kill` takes it, such as `-TERM`.
    pub fn signal(&self, name: &str) {
        let id = self.0.as_ref().unwrap().id().to_string();
        let status = Command::new("kill").args([name, &id]).status().unwrap();
        assert!(status.success());
    }

    /// Waits for the process to end.
    pub fn finish(mut self) -> Finished {
        self.0.take().unwrap().wait_with_output().unwrap().into()
    }
}

impl Drop for Replicator {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            child.kill().ok();
            child.wait().ok();
        }
    }
}

/// The command that updates the document with this `_id`.
pub fn update(collection: &str, id: impl Into<Bson>, change: Document) -> Document {
    doc! { "update": collection, "updates": [{ "q": { "_id": id.into() }, "u": change }] }
}

/// The command that deletes every document that passes `filter`.
pub fn delete(collection: &str, filter: Document) -> Document {
    doc! { "delete": collection, "deletes": [{ "q": filter, "limit": 0 }] }
}

/// The command that inserts these documents.
pub fn insert(collection: &str, documents: impl IntoIterator<Item = Document>) -> Document {
    doc! { "insert": collection, "documents": documents.into_iter().collect::<Vec<_>>() }
}

/// The command that creates one index.
pub fn index(collection: &str, name: &str, key: Document, options: Document) -> Document {
    let mut index = doc! { "name": name, "key": key };
    index.extend(options);
    doc! { "createIndexes": collection, "indexes": [index] }
}
