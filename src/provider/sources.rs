//! What a SOURCE or LOCATION stands for.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use datafusion::execution::runtime_env::RuntimeEnv;

use crate::dump::{DumpFolder, is_dump_name};
use crate::error::{Error, Result};
use crate::location::Location;
use crate::server::{Server, is_uri};

#[derive(Clone, Debug)]
pub(crate) enum Origin {
    Server(Server),
    Folder(DumpFolder),
    File(Location),
}

impl Origin {
    pub fn default_database(&self) -> Option<String> {
        match self {
            Self::Server(server) => server.default_database(),
            Self::Folder(folder) => folder.default_database.clone(),
            Self::File(_) => None,
        }
    }
}

/// The named sources, and one client for each URI.
#[derive(Default)]
pub(crate) struct Sources {
    known: Mutex<HashMap<String, Origin>>,
}

impl Sources {
    fn known(&self) -> std::sync::MutexGuard<'_, HashMap<String, Origin>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn name(&self, name: &str, origin: Origin) {
        self.known().insert(name.to_owned(), origin);
    }

    /// `text` is the name of a source, a URI, `env:VARIABLE`, or the place of a dump.
    pub async fn resolve(&self, text: &str, runtime: &RuntimeEnv) -> Result<Origin> {
        let text = match text.strip_prefix("env:") {
            Some(variable) => std::env::var(variable)
                .map_err(|_| Error::invalid(format!("the environment variable {variable} is not set")))?,
            None => text.to_owned(),
        };
        let text = text.trim();
        if let Some(origin) = self.known().get(text) {
            return Ok(origin.clone());
        }
        if is_uri(text) {
            let server = Origin::Server(Server::from_uri(text)?);
            return Ok(self.known().entry(text.to_owned()).or_insert(server).clone());
        }
        // Without a scheme nothing would mark the password in a message.
        if !text.contains("://")
            && text.split_once('@').is_some_and(|(user, _)| user.contains(':') && !user.contains('\\'))
        {
            return Err(Error::invalid("the source looks like a URI without its scheme; start it with mongodb://"));
        }
        let location = Location::parse(text, runtime)?;
        if is_dump_name(location.name()) || location.local.as_ref().is_some_and(|path| path.is_file()) {
            return Ok(Origin::File(location));
        }
        DumpFolder::open(location).await.map(Origin::Folder)
    }

    pub async fn close(&self) {
        let servers: Vec<_> = self
            .known()
            .values()
            .filter_map(|origin| if let Origin::Server(server) = origin { Some(server.clone()) } else { None })
            .collect();
        futures::future::join_all(servers.iter().map(Server::close)).await;
    }
}

/// The keys are URIs, with their passwords.
impl std::fmt::Debug for Sources {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Sources").finish_non_exhaustive()
    }
}
