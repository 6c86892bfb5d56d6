//! One run: its checks, its attempts, and its end.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bson::{Document, Timestamp, doc};

use super::catalog::{Entry, Greeting, entries};
use super::lease::{KEEP_EMPTY_TIMESTAMPS, Lease};
use super::scope::matches;
use super::{Replication, ReplicationProgress};
use crate::error::{Curable, Error, ErrorKind, Result, refuse, suggestion};
use crate::source::server::{Collection, Destination, majority};

/// How long faults may follow one another with nothing done in between.
const PATIENCE: Duration = Duration::from_secs(300);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Run<'a> {
    pub plan: &'a Replication,
    pub progress: &'a ReplicationProgress,
    pub lease: &'a Lease,
    /// Fields of every write of documents.
    pub write_options: Document,
    /// The source's collections at the last look, by id.
    pub known: HashMap<String, Entry>,
    /// Those that have been read or written since.
    pub routes: HashMap<String, Route>,
    /// Every read is at least as new as this. `None` for a standalone server.
    pub read_after: Option<Timestamp>,
    /// Why an index cannot be built yet, if one cannot.
    pub index_fault: Option<Error>,
    pub told_of_copy_only: bool,
}

#[derive(Clone)]
pub(super) struct Route {
    pub id: String,
    pub entry: Entry,
    pub from: Collection,
    pub to: Destination,
}

impl Replication {
    /// Runs until `stop` resolves or, with [`once`](Self::once), until it has caught up.
    ///
    /// It rides out elections and lost connections. However it ends, the next run goes on from its checkpoint.
    pub async fn run(
        &self,
        progress: &ReplicationProgress,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        let mut stop = std::pin::pin!(stop);
        let start = async {
            let greeting = self.check_sides().await?;
            Ok::<_, Error>((
                greeting,
                Lease::take(&self.target, self.scope.target_database()).await?,
            ))
        };
        let (greeting, lease) = tokio::select! {
            started = start => started?,
            () = &mut stop => return Ok(()),
        };
        let outcome = tokio::select! {
            outcome = Box::pin(self.attempts(&greeting, &lease, progress)) => outcome,
            lost = lease.keep() => return Err(lost),
            () = stop => Ok(()),
        };
        // A checkpoint that stays behind only costs the next run some work.
        tokio::time::timeout(RELEASE_TIMEOUT, lease.release())
            .await
            .ok();
        outcome
    }

    /// Gives the source's greeting.
    pub(super) async fn check_sides(&self) -> Result<Greeting> {
        let (source, target) =
            tokio::try_join!(Greeting::of(&self.source), Greeting::of(&self.target))?;
        let (ours, theirs) = tokio::try_join!(
            entries(&self.source, self.scope.source_database()),
            entries(&self.target, self.scope.target_database())
        )?;
        if source.is_same_process(&target)
            && self.scope.source_database() == self.scope.target_database()
        {
            refuse!(
                "the source and the target are the same; give two different databases or servers"
            );
        }
        let ids: std::collections::HashSet<_> = ours
            .iter()
            .filter(|entry| entry.has_uuid())
            .map(Entry::id)
            .collect();
        if let Some(shared) = theirs.iter().find(|entry| ids.contains(&entry.id())) {
            refuse!(
                "the source and the target are the same, since {shared} has one UUID on both; if the target is a copy of the source's files, drop its collections first"
            );
        }
        Ok(source)
    }

    /// A name that selects nothing is more likely a slip than a collection to come.
    pub(super) fn check_selection(&self, all: &[Entry]) -> Result<()> {
        let names: Vec<_> = all
            .iter()
            .map(|entry| self.scope.name_of(&entry.database, &entry.name))
            .collect();
        let unmatched = |pattern: &&String| {
            !pattern.contains('*') && !names.iter().any(|name| matches(pattern, name))
        };
        let message = match self.scope.include.iter().find(unmatched) {
            Some(name) => format!(
                "the source has no collection {name}{}",
                suggestion(name, &names)
            ),
            None if all
                .iter()
                .any(|entry| self.scope.selects(&entry.database, &entry.name)) =>
            {
                return Ok(());
            }
            None if all.is_empty() => format!(
                "{} has no collections; check the name of the database",
                self.source
            ),
            None => "the patterns select none of the source's collections".to_owned(),
        };
        Err(Error::new(ErrorKind::NotFound, message))
    }

    async fn attempts(
        &self,
        greeting: &Greeting,
        lease: &Lease,
        progress: &ReplicationProgress,
    ) -> Result<()> {
        let mut run = Run {
            plan: self,
            progress,
            lease,
            write_options: Document::new(),
            known: HashMap::new(),
            routes: HashMap::new(),
            read_after: None,
            index_fault: None,
            told_of_copy_only: false,
        };
        let (mut adopted, mut failures, mut healthy, mut last_refusal) =
            (false, 0, Instant::now(), String::new());
        loop {
            let (before, start) = (progress.report(), Instant::now());
            let attempt = async {
                lease.await_stray_writes().await;
                if !adopted {
                    run.adopt_checkpoint(greeting).await?;
                    adopted = true;
                }
                run.attempt(greeting.surely_later.filter(|_| self.once))
                    .await
            };
            let Err(error) = attempt.await else {
                return Ok(());
            };
            let after = progress.report();
            if (after.documents_copied, after.changes_applied)
                != (before.documents_copied, before.changes_applied)
                || start.elapsed() > PATIENCE / 4
            {
                (failures, healthy) = (0, Instant::now());
            }
            match &error.curable {
                Some(Curable::HistoryLost) => {
                    return Err(error.at("the source's oplog no longer reaches back to the checkpoint, so changes are lost").advise(
                        "To start afresh, run the same command with --restart. A larger oplog allows for longer pauses",
                    ));
                }
                _ if healthy.elapsed() > PATIENCE => {
                    return Err(error
                        .advise("Gave up after five minutes; the same command goes on from here"));
                }
                Some(Curable::CollectionChanged) => {}
                _ if error.is_transient() => {
                    progress.notice(format!("going on from the checkpoint after: {error}"))
                }
                // A document may be newer than the catalog that it was written under, such as an index that it breaks.
                _ if error.kind() == ErrorKind::Server
                    && std::mem::replace(&mut last_refusal, error.to_string()) != last_refusal
                    && failures < 3 => {}
                _ => return Err(error),
            }
            failures = (failures + 1).min(7);
            tokio::time::sleep(Duration::from_millis(20 << failures)).await;
        }
    }
}

impl Run<'_> {
    /// The stored checkpoint must be of this source: another's would have its collections dropped as gone.
    async fn adopt_checkpoint(&mut self, greeting: &Greeting) -> Result<()> {
        let (plan, scope) = (self.plan, &self.plan.scope);
        self.write_options =
            doc! { "ordered": false, "writeConcern": majority(), "comment": self.lease.comment() };
        if self.lease.keeps_empty_timestamps().await? {
            self.write_options.insert(KEEP_EMPTY_TIMESTAMPS, true);
        }
        let all = entries(&plan.source, scope.source_database()).await?;
        let list = |patterns: &std::collections::BTreeSet<String>| {
            patterns.iter().cloned().collect::<Vec<_>>()
        };
        let origin = doc! {
            "database": scope.source_database(), "include": list(&scope.include), "exclude": list(&scope.exclude), "hosts": &greeting.hosts,
        };
        let stored = self.lease.checkpoint.lock().origin.clone();
        if stored.is_empty() || plan.restart {
            plan.check_selection(&all)?;
            // Before anything is dropped.
            self.check_obstacles(
                &self.selected(all),
                &entries(&plan.target, scope.target_database()).await?,
                greeting.now.is_some(),
            )
            .await?;
            self.forget_all().await?;
        } else {
            let shares_a_host = stored
                .get_array("hosts")
                .is_ok_and(|hosts| hosts.iter().any(|host| greeting.hosts.contains(host)));
            let shares_a_collection = all.iter().any(|entry| {
                entry.has_uuid()
                    && self
                        .lease
                        .checkpoint
                        .lock()
                        .collections
                        .contains_key(&entry.id())
            });
            if stored.get("database") != origin.get("database")
                || !shares_a_host && !shares_a_collection
            {
                refuse!(
                    "the target's checkpoint is of another source; to drop what that one copied and start afresh, add --restart"
                );
            }
            if ["include", "exclude"]
                .iter()
                .any(|key| stored.get(key) != origin.get(key))
            {
                let shown = |key| stored.get(key).map(ToString::to_string).unwrap_or_default();
                refuse!(
                    "the target's checkpoint is of other collections (include {}, exclude {}); give the same, or start afresh with --restart",
                    shown("include"),
                    shown("exclude")
                );
            }
        }
        self.lease.checkpoint.lock().origin = origin;
        Ok(())
    }

    pub fn selected(&self, mut all: Vec<Entry>) -> Vec<Entry> {
        all.retain(|entry| self.plan.scope.selects(&entry.database, &entry.name));
        all
    }

    async fn attempt(&mut self, until: Option<Timestamp>) -> Result<()> {
        let Some(now) = Greeting::of(&self.plan.source).await?.now else {
            self.bring_up_to_date(true).await?;
            return self.index_fault.take().map_or(Ok(()), Err);
        };
        self.check_history(now).await?;
        self.bring_up_to_date(true).await?;
        self.follow(until).await
    }

    pub async fn route(&mut self, id: &str) -> Result<Option<Route>> {
        let Some(entry) = self.known.get(id) else {
            return Ok(None);
        };
        if !self.routes.contains_key(id) {
            let mut options = self.write_options.clone();
            // A document may be older than the validator. This takes a privilege, so it is asked for only then.
            if entry
                .options
                .get_document("validator")
                .is_ok_and(|validator| !validator.is_empty())
            {
                options.insert("bypassDocumentValidation", true);
            }
            let to = self
                .plan
                .target
                .destination(
                    self.plan.scope.target_of(&entry.database),
                    &entry.name,
                    options,
                )
                .await?;
            let route = Route {
                id: id.to_owned(),
                entry: entry.clone(),
                from: entry.open(&self.plan.source).await?,
                to,
            };
            self.routes.insert(id.to_owned(), route);
        }
        Ok(self.routes.get(id).cloned())
    }
}
