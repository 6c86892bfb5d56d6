//! What a deployment is and holds.

use std::sync::Arc;

use bson::{Bson, Document, Timestamp, doc};

use super::scope::is_user_database;
use crate::error::{Curable, Error, ErrorKind, Result};
use crate::source::server::{Collection, Reading, Server, whole_number};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sort {
    Collection,
    View,
    TimeSeries,
}

/// A collection or view.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub database: String,
    pub name: String,
    pub sort: Sort,
    pub options: Document,
    uuid: Option<Bson>,
}

pub(super) fn id_of_uuid(bytes: &[u8]) -> String {
    uuid::Uuid::from_slice(bytes)
        .unwrap_or_default()
        .to_string()
}

impl Entry {
    /// Stays through a rename, and changes when a collection is dropped and made again.
    pub fn id(&self) -> String {
        match &self.uuid {
            Some(Bson::Binary(uuid)) => id_of_uuid(&uuid.bytes),
            _ => format!("{:?} {self}", self.sort),
        }
    }

    pub fn has_uuid(&self) -> bool {
        self.uuid.is_some()
    }

    pub fn is_capped(&self) -> bool {
        self.options.get_bool("capped").unwrap_or(false)
    }

    /// A capped collection must be copied in storage order, and a time series has no `_id` index.
    pub fn can_resume(&self) -> bool {
        self.sort == Sort::Collection && !self.is_capped()
    }

    /// Its reads fail if the name has come to mean another collection.
    pub async fn open(&self, server: &Server) -> Result<Collection> {
        let reading = Reading {
            pinned_to: self.uuid.clone().filter(|_| self.sort == Sort::Collection),
            ..Reading::default()
        };
        let gone = || {
            Error::new(
                ErrorKind::NotFound,
                format!("{self} has been dropped or renamed"),
            )
            .curable(Curable::CollectionChanged)
        };
        server
            .describe(&self.database, &self.name, &Arc::new(reading))
            .await?
            .ok_or_else(gone)
    }

    /// The options that `collMod` can change, by its names for them and with their defaults filled in.
    pub fn changeable_options(&self) -> Document {
        let get = |key, default: Bson| self.options.get(key).cloned().unwrap_or(default);
        let number = |key| {
            self.options
                .get(key)
                .and_then(whole_number)
                .map(|number| Bson::Int64(number as i64))
        };
        let mut options =
            doc! { "expireAfterSeconds": number("expireAfterSeconds").unwrap_or("off".into()) };
        if self.sort == Sort::Collection {
            options.extend(doc! {
                "validator": get("validator", doc! {}.into()),
                "validationLevel": get("validationLevel", "strict".into()),
                "validationAction": get("validationAction", "error".into()),
                "changeStreamPreAndPostImages": get("changeStreamPreAndPostImages", doc! { "enabled": false }.into()),
            });
        }
        if self.is_capped() {
            // The server rounds a size up in some versions, and says "no limit" in two ways.
            let size = self
                .options
                .get("size")
                .and_then(whole_number)
                .unwrap_or(0)
                .next_multiple_of(256);
            let most = number("max").filter(|most| *most != Bson::Int64(i32::MAX.into()));
            options.extend(
                doc! { "cappedSize": size as i64, "cappedMax": most.unwrap_or(0_i64.into()) },
            );
        }
        options
    }

    /// Those that make it what it is.
    pub fn fixed_options(&self) -> Vec<u8> {
        let mut options = self.creation_options();
        let changeable = self.changeable_options();
        changeable
            .keys()
            .map(String::as_str)
            .chain(["size", "max"])
            .for_each(|key| _ = options.remove(key));
        comparable(&options)
    }

    pub fn creation_options(&self) -> Document {
        let mut options = self.options.clone();
        ["uuid", "autoIndexId", "recordIdsReplicated", "flags"]
            .into_iter()
            .for_each(|key| _ = options.remove(key));
        drop_collation_version(&mut options);
        if let Ok(series) = options.get_document_mut("timeseries") {
            if series.contains_key("granularity") {
                ["bucketMaxSpanSeconds", "bucketRoundingSeconds"]
                    .into_iter()
                    .for_each(|key| _ = series.remove(key));
            }
            options.remove("clusteredIndex");
        }
        options
    }
}

impl std::fmt::Display for Entry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.database, self.name)
    }
}

/// It is that of the server's own ICU library, and a server built with another would refuse it.
pub(super) fn drop_collation_version(options: &mut Document) {
    options
        .get_document_mut("collation")
        .map(|collation| collation.remove("version"))
        .ok();
}

/// Bytes that are equal where only the order of the top-level fields differs. `==` ignores the order at every depth.
pub(super) fn comparable(document: &Document) -> Vec<u8> {
    let mut fields: Vec<_> = document.clone().into_iter().collect();
    fields.sort_by(|a, b| a.0.cmp(&b.0));
    Document::from_iter(fields).to_vec().unwrap_or_default()
}

/// Those of one database, or of every user database.
pub(super) async fn entries(server: &Server, database: Option<&str>) -> Result<Vec<Entry>> {
    let databases = match database {
        Some(database) => vec![database.to_owned()],
        None => {
            let reply = server
                .command("admin", doc! { "listDatabases": 1, "nameOnly": true })
                .await?;
            let names = reply
                .get_array("databases")?
                .iter()
                .filter_map(|entry| entry.as_document()?.get_str("name").ok());
            names
                .filter(|name| is_user_database(name))
                .map(str::to_owned)
                .collect()
        }
    };
    let mut entries = Vec::new();
    for database in databases {
        for listed in server
            .list(&database, doc! { "listCollections": 1 })
            .await?
        {
            let entry = Entry {
                database: database.clone(),
                name: listed.get_str("name")?.to_owned(),
                sort: match listed.get_str("type")? {
                    "view" => Sort::View,
                    "timeseries" => Sort::TimeSeries,
                    _ => Sort::Collection,
                },
                options: listed.get_document("options").cloned().unwrap_or_default(),
                uuid: listed
                    .get_document("info")
                    .ok()
                    .and_then(|info| info.get("uuid").cloned()),
            };
            // The work in progress of `$out` and the like is temporary.
            if !entry.name.starts_with("system.")
                && !entry.options.get_bool("temp").unwrap_or(false)
            {
                entries.push(entry);
            }
        }
    }
    entries.sort_by_cached_key(ToString::to_string);
    Ok(entries)
}

/// What a deployment says of itself.
pub(super) struct Greeting {
    /// The addresses of a replica set's members.
    pub hosts: Vec<Bson>,
    process: Option<Bson>,
    /// A time that no acknowledged write is after. A standalone server has none.
    pub now: Option<Timestamp>,
    /// The same for a sharded cluster, whose other routers may have seen later writes. It is not yet a valid time to read at.
    pub surely_later: Option<Timestamp>,
}

impl Greeting {
    pub async fn of(server: &Server) -> Result<Self> {
        const MONGODB_6: i32 = 17;
        let hello = server.command("admin", doc! { "hello": 1 }).await?;
        if hello.get_i32("maxWireVersion").unwrap_or(0) < MONGODB_6 {
            return Err(Error::invalid(format!(
                "{server} is older than MongoDB 6.0, which replication needs"
            )));
        }
        let now = hello.get_timestamp("operationTime").ok();
        let clock = hello
            .get_datetime("localTime")
            .map_or(0, |time| time.timestamp_millis() / 1000) as u32;
        let routes = hello.get_str("msg").is_ok_and(|role| role == "isdbgrid");
        Ok(Self {
            hosts: hello.get_array("hosts").cloned().unwrap_or_default(),
            process: hello
                .get_document("topologyVersion")
                .ok()
                .and_then(|version| version.get("processId").cloned()),
            now,
            surely_later: now.max(routes.then_some(Timestamp {
                time: clock + 1,
                increment: 0,
            })),
        })
    }

    pub fn is_same_process(&self, other: &Self) -> bool {
        self.process.is_some() && self.process == other.process
    }
}
