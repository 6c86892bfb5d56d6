//! What a SOURCE or LOCATION stands for.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use datafusion::execution::runtime_env::RuntimeEnv;

use crate::error::{Error, Result};
use crate::files::Location;
use crate::source::dump::{DumpFolder, is_dump_name};
use crate::source::server::{Server, expand, is_uri};

#[derive(Clone, Debug)]
pub(crate) enum Source {
    Server(Server),
    Folder(DumpFolder),
    File(Location),
}

/// The environment variable that can stand for the source of this name.
pub(crate) fn source_variable(name: &str) -> String {
    format!(
        "DFMONGO_SOURCE_{}",
        name.to_uppercase()
            .replace(|c: char| !c.is_alphanumeric(), "_")
    )
}

impl Source {
    /// Gives a server the name by which other processes find it.
    pub fn called(mut self, name: &str) -> Self {
        if let Self::Server(server) = &mut self {
            server.name = Some(name.to_owned());
        }
        self
    }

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
pub(crate) struct SourceRegistry {
    known: Mutex<HashMap<String, Source>>,
}

impl SourceRegistry {
    fn known(&self) -> std::sync::MutexGuard<'_, HashMap<String, Source>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn name(&self, name: &str, origin: Source) {
        self.known().insert(name.to_owned(), origin.called(name));
    }

    pub fn named(&self, name: &str) -> Option<Source> {
        self.known().get(name).cloned()
    }

    /// The server that another process knows by this name. If this one does not, that shows when it is first used.
    pub fn server(&self, name: &str) -> Server {
        if let Some(Source::Server(server)) = self.named(name) {
            return server;
        }
        let text = if is_uri(name) || name.starts_with("env:") {
            name.to_owned()
        } else {
            format!("env:{}", source_variable(name))
        };
        let mut server = Server::from_text(&text).unwrap_or_else(|error| {
            Server::unknown(error.advise(
                "Every process of a cluster takes its connections from its own environment",
            ))
        });
        server.name = Some(name.to_owned());
        self.known()
            .insert(name.to_owned(), Source::Server(server.clone()));
        server
    }

    /// `given` is the name of a source, a URI, `env:VARIABLE`, or the place of a dump.
    pub async fn resolve(&self, given: &str, runtime: &RuntimeEnv) -> Result<Source> {
        let text = &*expand(given)?;
        if is_uri(text) && self.named(text).is_none() {
            self.known()
                .insert(text.to_owned(), Source::Server(Server::from_uri(text)?));
        }
        if let Some(origin) = self.named(text) {
            return Ok(if given.starts_with("env:") {
                origin.called(given)
            } else {
                origin
            });
        }
        // Without a scheme nothing would mark the password in a message.
        if !text.contains("://")
            && text
                .split_once('@')
                .is_some_and(|(user, _)| user.contains(':') && !user.contains('\\'))
        {
            return Err(Error::invalid(
                "the source looks like a URI without its scheme; start it with mongodb://",
            ));
        }
        let location = Location::parse(text, runtime)?;
        if is_dump_name(location.name())
            || location.local.as_ref().is_some_and(|path| path.is_file())
        {
            return Ok(Source::File(location));
        }
        DumpFolder::open(location).await.map(Source::Folder)
    }

    pub async fn close(&self) {
        let servers: Vec<_> = self
            .known()
            .values()
            .filter_map(|origin| {
                if let Source::Server(server) = origin {
                    Some(server.clone())
                } else {
                    None
                }
            })
            .collect();
        futures::future::join_all(servers.iter().map(Server::close)).await;
    }
}

/// The keys are URIs, with their passwords.
impl std::fmt::Debug for SourceRegistry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SourceRegistry").finish_non_exhaustive()
    }
}
