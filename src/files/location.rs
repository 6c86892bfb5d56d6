//! A file or folder, on the local disk or an object store.

use std::fmt;
use std::path::{Component, PathBuf};
use std::sync::Arc;

use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use object_store::ObjectStore;
use object_store::path::Path;
use url::Url;

use crate::error::redact_location;
use crate::error::{Error, Result, refuse};

#[derive(Clone)]
pub(crate) struct Location {
    pub store: Arc<dyn ObjectStore>,
    pub store_url: ObjectStoreUrl,
    pub path: Path,
    /// Where it is on this machine, if it is.
    pub local: Option<PathBuf>,
    shown: String,
}

impl Location {
    /// The text is a name as it stands, never a pattern.
    pub fn parse(text: &str, runtime: &RuntimeEnv) -> Result<Self> {
        if text.trim().is_empty() {
            refuse!("the location is empty");
        }
        if text.starts_with("mongodb:") || text.starts_with("mongodb+srv:") {
            refuse!(
                "{} is no file or folder; a collection is named by a URI that starts with mongodb://, and then its own name",
                redact_location(text)
            );
        }
        let url = text
            .contains("://")
            .then(|| Url::parse(text))
            .transpose()
            .map_err(|cause| Error::invalid(cause).at(redact_location(text)))?;
        let local = match &url {
            Some(url) if url.scheme() == "file" => Some(
                url.to_file_path()
                    .map_err(|()| Error::invalid(format!("{text} is not a local path")))?,
            ),
            Some(_) => None,
            None => Some(
                text.strip_prefix("~/")
                    .and_then(|below| Some(std::env::home_dir()?.join(below)))
                    .unwrap_or_else(|| text.into()),
            ),
        };
        let local = local.map(|local| resolve(&local)).transpose()?;
        let (store_url, path) = match (&local, &url) {
            (None, Some(url)) => (
                ObjectStoreUrl::parse(&url[..url::Position::BeforePath])?,
                Path::from_url_path(url.path())?,
            ),
            _ => (
                ObjectStoreUrl::local_filesystem(),
                Path::from_absolute_path(local.clone().unwrap_or_default())?,
            ),
        };
        Ok(Self {
            store: runtime.object_store(&store_url)?,
            store_url,
            path,
            local,
            shown: redact_location(text),
        })
    }

    /// The place at a path below this one, given with slashes and taken as it stands.
    pub fn join(&self, relative: &str) -> Result<Self> {
        if relative.is_empty() {
            return Ok(self.clone());
        }
        Ok(Self {
            path: Path::parse(format!("{}/{relative}", self.path))?,
            local: self.local.as_ref().map(|local| local.join(relative)),
            shown: format!("{}/{relative}", self.shown.trim_end_matches('/')),
            ..self.clone()
        })
    }

    /// The folder that holds this file.
    pub fn parent(&self) -> Result<Self> {
        let before_name = |path: &str| path.rsplit_once('/').map(|(parent, _)| parent.to_owned());
        Ok(Self {
            path: Path::parse(before_name(self.path.as_ref()).unwrap_or_default())?,
            local: self
                .local
                .as_ref()
                .and_then(|local| local.parent())
                .map(PathBuf::from),
            shown: before_name(&self.shown).unwrap_or_else(|| ".".to_owned()),
            ..self.clone()
        })
    }

    /// Its text for a process with another working directory.
    pub fn absolute(&self) -> String {
        self.local.as_ref().map_or_else(
            || self.shown.clone(),
            |path| path.to_string_lossy().into_owned(),
        )
    }

    pub fn name(&self) -> &str {
        self.path.filename().unwrap_or_default()
    }

    /// `path` as seen from this folder.
    pub fn relative<'a>(&self, path: &'a Path) -> &'a str {
        path.as_ref()
            .strip_prefix(self.path.as_ref())
            .unwrap_or_default()
            .trim_start_matches('/')
    }
}

/// An absolute path with no `..` and, as far as it exists, no links.
fn resolve(path: &std::path::Path) -> Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        match component {
            Component::ParentDir => _ = resolved.pop(),
            _ => resolved.push(component),
        }
        resolved = resolved.canonicalize().unwrap_or(resolved);
    }
    Ok(resolved)
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
