//! Raw batches from a MongoDB server. No other module calls the driver.

mod collection;
mod commands;
mod cursor;
mod failure;
mod ranges;
mod sample;
mod write;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bson::{Bson, Document, doc};
use mongodb::Client;
use mongodb::options::{ClientOptions, ConnectionString};
use tokio::sync::OnceCell;

pub(crate) use self::collection::{Collection, Reading, Share, whole_number};
use self::collection::{listing, selection};
pub(crate) use self::commands::{Changes, majority};
pub(crate) use self::cursor::{Find, IdRange};
pub(crate) use self::failure::retrying;
pub(crate) use self::write::{
    Destination, REQUEST_BYTES, REQUEST_DOCUMENTS, Refusal, Reply, can_replace, refusals, requests,
};
use crate::error::redact_location;
use crate::error::{Error, ErrorKind, Result};

/// The driver's own 30 s is a long wait for a mistyped address. A scan that resumes waits this long several times.
const SERVER_SELECTION_TIMEOUT: Duration = Duration::from_secs(5);
/// The driver opens only two connections at a time, and each takes several round trips.
const MAX_CONNECTING: u32 = 8;
const APP_NAME: &str = "datafusion-mongodb";

pub(crate) fn is_uri(text: &str) -> bool {
    text.starts_with("mongodb://") || text.starts_with("mongodb+srv://")
}

/// `text`, or the value that `env:VARIABLE` stands for.
pub(crate) fn expand(text: &str) -> Result<String> {
    let Some(variable) = text.strip_prefix("env:") else {
        return Ok(text.trim().to_owned());
    };
    let value = std::env::var(variable)
        .map_err(|_| Error::invalid(format!("the environment variable {variable} is not set")))?;
    Ok(value.trim().to_owned())
}

/// A deployment, which is connected to when it is first needed.
#[derive(Clone)]
pub(crate) struct Server {
    client: Arc<OnceCell<Client>>,
    uri: Option<Arc<ConnectionString>>,
    shown: String,
    /// How another process finds it, if that can be said with no login.
    pub name: Option<String>,
    /// Why it has no address.
    fault: Option<Error>,
}

impl Server {
    pub fn from_uri(uri: &str) -> Result<Self> {
        // The driver's message may quote any part of a URI, so one with a password gets only general advice.
        let parsed = ConnectionString::parse(uri).map_err(|cause| {
            let shown = redact_location(uri);
            let cause = if shown == uri {
                cause.kind.to_string()
            } else {
                "check its options, and percent-encode any : / ? # [ ] @ % in the password"
                    .to_owned()
            };
            Error::invalid(format!("the URI {shown} is not valid: {cause}"))
        })?;
        let shown = redact_location(uri);
        let name = (shown == uri && parsed.credential.is_none()).then(|| shown.clone());
        Ok(Self {
            client: Arc::default(),
            uri: Some(Arc::new(parsed)),
            shown,
            name,
            fault: None,
        })
    }

    /// A URI, or `env:VARIABLE`.
    pub fn from_text(text: &str) -> Result<Self> {
        match (expand(text)?, text.strip_prefix("env:")) {
            (uri, _) if is_uri(&uri) => Self::from_uri(&uri),
            (_, Some(variable)) => Err(Error::invalid(format!(
                "{variable} does not hold a URI that starts with mongodb://"
            ))),
            _ => Err(Error::invalid(
                "expected a URI that starts with mongodb:// or mongodb+srv://, or env:VARIABLE",
            )),
        }
    }

    pub fn from_client(client: Client) -> Self {
        Self {
            client: Arc::new(client.into()),
            uri: None,
            shown: "the server".to_owned(),
            name: None,
            fault: None,
        }
    }

    pub fn unknown(fault: Error) -> Self {
        Self {
            client: Arc::default(),
            uri: None,
            shown: "the server".to_owned(),
            name: None,
            fault: Some(fault),
        }
    }

    /// The database that the URI names.
    pub fn default_database(&self) -> Option<String> {
        match &self.uri {
            Some(uri) => uri.default_database.clone(),
            None => Some(self.client.get()?.default_database()?.name().to_owned()),
        }
    }

    async fn client(&self) -> Result<&Client> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        let connect = || async {
            let mut options =
                ClientOptions::parse(self.uri.as_deref().cloned().unwrap_or_default()).await?;
            options.app_name.get_or_insert_with(|| APP_NAME.to_owned());
            options
                .server_selection_timeout
                .get_or_insert(SERVER_SELECTION_TIMEOUT);
            options.max_connecting.get_or_insert(MAX_CONNECTING);
            Client::with_options(options)
        };
        self.client
            .get_or_try_init(connect)
            .await
            .map_err(|cause| self.failure(cause))
    }

    fn failure(&self, cause: mongodb::error::Error) -> Error {
        match Error::from(cause) {
            error if error.kind() == ErrorKind::Connection => error.at(self),
            error => error,
        }
    }

    /// The databases that the user may read.
    pub async fn database_names(&self) -> Result<Vec<String>> {
        let (admin, command) = (
            self.client().await?.database("admin"),
            doc! { "listDatabases": 1, "nameOnly": true, "authorizedDatabases": true },
        );
        let reply = admin
            .run_command(command)
            .selection_criteria(selection(&admin))
            .await
            .map_err(|cause| self.failure(cause))?;
        Ok(names(
            reply
                .get_array("databases")?
                .iter()
                .filter_map(Bson::as_document),
        ))
    }

    /// The collections and views that the user may read, without the server's own.
    pub async fn collection_names(&self, database: &str) -> Result<Vec<String>> {
        let (database, command) = (
            self.client().await?.database(database),
            doc! { "listCollections": 1, "nameOnly": true, "authorizedCollections": true },
        );
        Ok(names(
            listing(&database, command)
                .await
                .map_err(|cause| self.failure(cause))?
                .iter(),
        ))
    }

    /// Waits for the cursors of dropped scans to be closed. A client that the caller gave is left to the caller.
    ///
    /// One that is only dropped ends its sessions on a task, which can panic if the runtime stops meanwhile.
    pub async fn close(&self) {
        if let (Some(client), Some(_)) = (self.client.get(), &self.uri) {
            tokio::time::timeout(Duration::from_secs(2), client.clone().shutdown())
                .await
                .ok();
        }
    }
}

fn names<'a>(entries: impl Iterator<Item = &'a Document>) -> Vec<String> {
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.get_str("name").ok())
        .filter(|name| !name.starts_with("system."))
        .map(str::to_owned)
        .collect();
    names.sort_unstable();
    names
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
