//! A `mongodump` folder: one folder per database, or the folder of one database.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use super::{Format, split_name};
use crate::error::{Error, ErrorKind, Result, suggestion};
use crate::files::Location;

#[derive(Clone, Debug)]
pub(crate) struct DumpFolder {
    /// The file of each collection, by database.
    pub databases: BTreeMap<String, BTreeMap<String, Location>>,
    /// The folder's own database, or its only one.
    pub default_database: Option<String>,
    root: Location,
}

impl DumpFolder {
    pub async fn open(root: Location) -> Result<Self> {
        let mut databases = BTreeMap::new();
        let (own, folders) = list(&root).await?;
        let mut default_database = None;
        if !own.is_empty() {
            databases.insert(default_database.insert(root.name().to_owned()).clone(), own);
        }
        for folder in folders {
            let (collections, _) = list(&root.join(&folder)?).await?;
            if !collections.is_empty() {
                databases.entry(folder).or_insert(collections);
            }
        }
        if databases.is_empty() {
            return Err(Error::new(
                ErrorKind::NotFound,
                format!(
                    "{root} is not a MongoDB URI, nor a folder with .bson or .json dumps in it"
                ),
            ));
        }
        let users: Vec<_> = databases
            .keys()
            .filter(|name| !matches!(name.as_str(), "admin" | "config" | "local"))
            .collect();
        if let [only] = users[..] {
            default_database.get_or_insert(only.clone());
        }
        Ok(Self {
            databases,
            default_database,
            root,
        })
    }

    /// The file of `collection`, which may be `database.collection`.
    pub fn file(&self, collection: &str) -> Result<Location> {
        let within = |database: &str, name: &str| self.databases.get(database)?.get(name).cloned();
        let found = self
            .default_database
            .as_ref()
            .and_then(|database| within(database, collection));
        found
            .or_else(|| {
                collection
                    .split_once('.')
                    .and_then(|(database, name)| within(database, name))
            })
            .ok_or_else(|| {
                let names = self.databases.iter().flat_map(|(database, files)| {
                    files.keys().map(move |name| {
                        if Some(database) == self.default_database.as_ref() {
                            name.clone()
                        } else {
                            format!("{database}.{name}")
                        }
                    })
                });
                Error::new(
                    ErrorKind::NotFound,
                    format!(
                        "there is no collection {collection} in {}{}",
                        self.root,
                        suggestion(collection, names)
                    ),
                )
            })
    }
}

/// The collections in a folder, and the folders in it.
async fn list(folder: &Location) -> Result<(BTreeMap<String, Location>, Vec<String>)> {
    let listing = folder
        .store
        .list_with_delimiter(Some(&folder.path))
        .await
        .map_err(|cause| Error::from(cause).at(folder))?;
    let mut collections = BTreeMap::new();
    for name in listing
        .objects
        .iter()
        .filter_map(|object| object.location.filename())
    {
        let Some((stem, format, _)) = split_name(name) else {
            continue;
        };
        let bookkeeping = match format {
            Format::Json => stem.ends_with(".metadata") || stem == "prelude",
            Format::Bson => stem == "oplog" && !listing.common_prefixes.is_empty(),
        };
        if !bookkeeping && !stem.starts_with("system.") && !stem.starts_with('.') {
            // mongodump escapes names as a URL's query does.
            let collection = percent_decode_str(&stem.replace('+', " "))
                .decode_utf8_lossy()
                .into_owned();
            if let Some(other) = collections.insert(collection.clone(), folder.join(name)?) {
                return Err(Error::invalid(format!(
                    "both {other} and {name} hold the collection {collection}; move one of them away"
                )));
            }
        }
    }
    Ok((
        collections,
        listing
            .common_prefixes
            .iter()
            .filter_map(|prefix| prefix.filename().map(str::to_owned))
            .collect(),
    ))
}
