//! Two databases, and the replicator between them as a process.

use std::process::{Child, Command};

use datafusion_mongodb::bson::{Document, doc};
use datafusion_mongodb::mongodb::Database;

use crate::fixture::{Finished, Fixture, eventually};

pub struct Pair {
    pub source: Fixture,
    pub target: Fixture,
}

/// Dropping it is a `kill -9`.
pub struct Replicator(Option<Child>);

impl Pair {
    /// Both are on the tests' own server. The source has the collection `c`, and the target nothing.
    pub async fn with(documents: impl IntoIterator<Item = Document>) -> Self {
        let (source, target) = (Fixture::with(documents).await, Fixture::with([]).await);
        target.database.drop().await.unwrap();
        Self { source, target }
    }

    fn command(&self, verb: &str, flags: &[&str]) -> Command {
        self.source
            .command(&[&[verb, &self.source.uri, &self.target.uri], flags].concat())
    }

    pub fn run(&self, verb: &str, flags: &[&str]) -> Finished {
        self.command(verb, flags).output().unwrap().into()
    }

    pub fn start(&self) -> Replicator {
        Replicator(Some(self.command("replicate", &[]).spawn().unwrap()))
    }

    /// Gives what it said.
    pub fn catch_up(&self, flags: &[&str]) -> String {
        let finished = self.run("replicate", &[&["--once"], flags].concat());
        assert_eq!(finished.code, Some(0), "{}", finished.stderr);
        finished.stderr
    }

    pub fn refusal(&self, flags: &[&str]) -> String {
        let finished = self.run("replicate", &[&["--once"], flags].concat());
        assert_eq!(finished.code, Some(1), "{}", finished.stderr);
        finished.stderr
    }

    pub async fn hashes_agree(&self) -> bool {
        // The definitions of views hold the name of their database.
        let hash = async |database: &Database| {
            let mut hashes = database
                .run_command(doc! { "dbHash": 1 })
                .await
                .ok()?
                .get_document("collections")
                .ok()?
                .clone();
            hashes.remove("system.views");
            Some(hashes)
        };
        let source = hash(&self.source.database).await;
        source.is_some() && source == hash(&self.target.database).await
    }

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

    pub async fn converge(&self, replicator: &mut Replicator) {
        eventually("the target to follow", async || {
            replicator.assert_running();
            self.hashes_agree().await
        })
        .await;
    }

    pub async fn on_source(&self, commands: impl IntoIterator<Item = Document>) {
        for command in commands {
            let database = &self.source.database;
            let reply = match command.get_str("renameCollection") {
                Ok(from) => {
                    let full = |name: &str| format!("{}.{name}", database.name());
                    let rename = doc! { "renameCollection": full(from), "to": full(command.get_str("to").unwrap()), "dropTarget": true };
                    database
                        .client()
                        .database("admin")
                        .run_command(rename)
                        .await
                }
                Err(_) => database.run_command(command).await,
            };
            assert_eq!(reply.unwrap().get("writeErrors"), None);
        }
    }
}

impl Replicator {
    pub fn assert_running(&mut self) {
        if self.0.as_mut().unwrap().try_wait().unwrap().is_some() {
            panic!(
                "the replicator ended: {:?}",
                Finished::from(self.0.take().unwrap().wait_with_output().unwrap())
            );
        }
    }

    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("kill")
                .args([name, &self.0.as_ref().unwrap().id().to_string()])
                .status()
                .unwrap()
                .success()
        );
    }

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

pub fn update(
    collection: &str,
    id: impl Into<datafusion_mongodb::bson::Bson>,
    change: Document,
) -> Document {
    doc! { "update": collection, "updates": [{ "q": { "_id": id.into() }, "u": change }] }
}

pub fn delete(collection: &str, filter: Document) -> Document {
    doc! { "delete": collection, "deletes": [{ "q": filter, "limit": 0 }] }
}

pub fn insert(collection: &str, documents: impl IntoIterator<Item = Document>) -> Document {
    doc! { "insert": collection, "documents": documents.into_iter().collect::<Vec<_>>() }
}

pub fn index(collection: &str, name: &str, key: Document, options: Document) -> Document {
    doc! { "createIndexes": collection, "indexes": [doc! { "name": name, "key": key }.into_iter().chain(options).collect::<Document>()] }
}
