//! Keeps a target to one replicator, and stores its checkpoint.
//!
//! The holder counts up a field of the checkpoint. Another takes over when it has watched that stand still for longer
//! than the holder goes on writing without a renewal. No two clocks are compared.

use std::time::{Duration, Instant};

use bson::{Bson, Document, doc};
use parking_lot::Mutex;

use super::checkpoint::{Checkpoint, VERSION};
use super::scope::OWN_DATABASE;
use crate::error::{Error, ErrorKind, Result, refuse};
use crate::source::server::{Server, retrying, whole_number};

const COLLECTION: &str = "replications";
pub(super) const KEEP_EMPTY_TIMESTAMPS: &str = "bypassEmptyTsReplacement";
/// The key of a replication of all databases. No database has this name.
const ALL: &str = "$all";
const RENEWAL: Duration = Duration::from_millis(500);
const VALID_FOR: Duration = Duration::from_secs(3);
const SILENCE: Duration = Duration::from_secs(4);
const POLL: Duration = Duration::from_millis(100);

#[derive(PartialEq)]
enum Purpose {
    Take,
    /// Does not wait for a majority: a rival looks at the primary, and secondaries may lag for longer than a lease lasts.
    Renew,
    Store,
}

pub(super) struct Lease {
    target: Server,
    key: String,
    owner: String,
    valid_until: Mutex<Instant>,
    /// The fields as they are stored. Held during a save, so that an older one cannot land after a newer.
    stored: tokio::sync::Mutex<Document>,
    pub checkpoint: Mutex<Checkpoint>,
}

impl Lease {
    pub async fn take(target: &Server, database: Option<&str>) -> Result<Self> {
        let (key, owner) = (
            database.unwrap_or(ALL).to_owned(),
            uuid::Uuid::new_v4().to_string(),
        );
        let filter = if database.is_some() {
            doc! { "_id": { "$in": [&key, ALL] } }
        } else {
            doc! {}
        };
        let look = async || {
            target
                .list(
                    OWN_DATABASE,
                    doc! { "find": COLLECTION, "filter": &filter, "sort": { "_id": 1 } },
                )
                .await
        };
        let beats = |all: &[Document]| {
            all.iter()
                .filter(|entry| entry.get_str("owner").is_ok())
                .map(|entry| entry.get("beat").cloned())
                .collect::<Vec<_>>()
        };
        let (mut all, start) = (look().await?, Instant::now());
        while !beats(&all).is_empty() && start.elapsed() < SILENCE {
            tokio::time::sleep(POLL).await;
            let before = beats(&std::mem::replace(&mut all, look().await?));
            if !beats(&all).is_empty() && beats(&all) != before {
                return Err(another_is_running());
            }
        }
        if let Some(other) = all
            .iter()
            .filter_map(|entry| entry.get_str("_id").ok())
            .find(|other| *other != key)
        {
            refuse!(
                "the target has a checkpoint for {}, which overlaps this run; go on with that, or delete it from {OWN_DATABASE}.{COLLECTION}",
                if other == ALL {
                    "all databases".to_owned()
                } else {
                    format!("the database {other}")
                }
            );
        }
        let stored = all.pop().unwrap_or_else(|| doc! { "version": VERSION });
        let lease = Self {
            checkpoint: Mutex::new(Checkpoint::read(&stored)?),
            target: target.clone(),
            valid_until: Mutex::new(Instant::now()),
            stored: Default::default(),
            key,
            owner,
        };
        let unchanged = doc! { "_id": &lease.key, "beat": stored.get("beat").cloned().unwrap_or(doc! { "$exists": false }.into()) };
        lease
            .update(
                unchanged,
                doc! { "owner": &lease.owner, "version": VERSION },
                Purpose::Take,
            )
            .await
            .map(|()| lease)
    }

    async fn update(&self, filter: Document, fields: Document, purpose: Purpose) -> Result<()> {
        let (start, change) = (
            Instant::now(),
            doc! { "$set": fields, "$inc": { "beat": 1_i64 } },
        );
        let mut command = doc! { "update": COLLECTION, "updates": [{ "q": filter, "u": change, "upsert": purpose == Purpose::Take }] };
        let reply = if purpose == Purpose::Renew {
            command.insert("writeConcern", doc! { "w": 1 });
            self.target.command(OWN_DATABASE, command).await?
        } else {
            self.target.durably(OWN_DATABASE, command).await?
        };
        if let Some(refusal) = crate::source::server::refusals(&reply)
            .into_iter()
            .find(|refusal| !refusal.is_duplicate())
        {
            return Err(refusal.error());
        }
        if reply.get("n").and_then(whole_number) != Some(1) {
            return Err(another_is_running());
        }
        let mut valid_until = self.valid_until.lock();
        *valid_until = (start + VALID_FOR).max(*valid_until);
        Ok(())
    }

    /// Stores the checkpoint.
    pub async fn save(&self) -> Result<()> {
        let mut stored = self.stored.lock().await;
        let fields = self.checkpoint.lock().fields()?;
        // If the reply is lost, it is not known what is stored.
        let before = std::mem::take(&mut *stored);
        let changed: Document = fields
            .clone()
            .into_iter()
            .filter(|(key, value)| before.get(key) != Some(value))
            .collect();
        if !changed.is_empty() {
            self.update(self.still_ours(), changed, Purpose::Store)
                .await?;
        }
        *stored = fields;
        Ok(())
    }

    async fn renew(&self) -> Result<()> {
        self.update(
            self.still_ours(),
            doc! { "owner": &self.owner },
            Purpose::Renew,
        )
        .await
    }

    fn still_ours(&self) -> Document {
        doc! { "_id": &self.key, "owner": &self.owner }
    }

    /// Renews and saves. Ends only if the lease is lost.
    pub async fn keep(&self) -> Error {
        let repeat = async |saves: bool| loop {
            tokio::time::sleep(RENEWAL).await;
            match if saves {
                self.save().await
            } else {
                self.renew().await
            } {
                Err(error) if !error.is_transient() => return error,
                _ => {}
            }
        };
        tokio::select! { lost = repeat(false) => lost, lost = repeat(true) => lost }
    }

    /// Makes certain that nobody has taken over. Every write to the target comes after this.
    pub async fn held(&self) -> Result<()> {
        let is_valid = || Instant::now() < *self.valid_until.lock();
        if !is_valid() {
            self.renew().await?;
        }
        let slow = || {
            Error::new(
                ErrorKind::Interrupted,
                "the target takes more than three seconds for one small write",
            )
        };
        is_valid().then_some(()).ok_or_else(slow)
    }

    /// Marks the writes of every replicator of this target.
    pub fn comment(&self) -> String {
        format!("dfmongo replicate {}", self.key)
    }

    /// A write whose sender has gone may still be running, and must not land after a newer one.
    pub async fn await_stray_writes(&self) {
        let pipeline = [
            doc! { "$currentOp": {} },
            doc! { "$match": { "command.comment": self.comment() } },
            doc! { "$limit": 1 },
        ];
        let command = doc! { "aggregate": 1, "pipeline": pipeline.to_vec(), "cursor": {} };
        while self
            .target
            .list("admin", command.clone())
            .await
            .is_ok_and(|running| !running.is_empty())
        {
            tokio::time::sleep(POLL).await;
        }
    }

    /// Lets the next run start at once. A run that has stored nothing leaves nothing.
    pub async fn release(&self) -> Result<()> {
        retrying(|| self.save()).await?;
        if self.checkpoint.lock().origin.is_empty() {
            let command =
                doc! { "delete": COLLECTION, "deletes": [{ "q": self.still_ours(), "limit": 1 }] };
            return self.target.durably(OWN_DATABASE, command).await.map(drop);
        }
        self.update(
            self.still_ours(),
            doc! { "owner": Bson::Null },
            Purpose::Store,
        )
        .await
    }

    /// Whether the target can be told to leave an empty timestamp as it is. Early 6.0 and 7.0 releases cannot.
    pub async fn keeps_empty_timestamps(&self) -> Result<bool> {
        let no_change = doc! { "q": { "_id": { "$in": [] } }, "u": { "$set": { "beat": 0 } } };
        match self
            .target
            .command(
                OWN_DATABASE,
                doc! { "update": COLLECTION, "updates": [no_change], KEEP_EMPTY_TIMESTAMPS: true },
            )
            .await
        {
            Err(error) if error.is_transient() => Err(error),
            reply => Ok(reply.is_ok()),
        }
    }
}

fn another_is_running() -> Error {
    Error::invalid("another replicator is writing to this target; stop it first")
}
