//! Databases as schemas and collections as tables. A collection is sampled only when a statement names it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, SchemaProvider, TableProvider};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::TableType;
use futures::{StreamExt, TryStreamExt, stream};
use mongodb::Client;

use super::TableBuilder;
use crate::error::{ErrorKind, Result};
use crate::raw::time::Zone;
use crate::source::Source;
use crate::source::server::Server;

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The databases of a server or a `mongodump` folder, as a catalog whose tables are inferred.
///
/// ```no_run
/// # use std::sync::Arc;
/// # use datafusion_mongodb::{MongoCatalog, datafusion::prelude::SessionContext, mongodb::Client};
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let context = SessionContext::new();
/// context.register_catalog("mongo", Arc::new(MongoCatalog::new(Client::with_uri_str("mongodb://127.0.0.1:27017").await?)));
/// context.sql("SELECT count(*) FROM mongo.shop.orders").await?.show().await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct MongoCatalog {
    origin: Source,
    zone: Zone,
    schemas: Mutex<BTreeMap<String, Arc<dyn SchemaProvider>>>,
}

impl MongoCatalog {
    /// The catalog of a server. Nothing is asked of it yet.
    pub fn new(client: Client) -> Self {
        Self::of(Source::Server(Server::from_client(client)), Zone::default())
    }

    /// The catalog of a `mongodump` folder, given as a path or as a URL of one of the runtime's object stores.
    pub async fn dump(folder: &str, runtime: &RuntimeEnv) -> Result<Self> {
        Ok(Self::of(
            Source::Folder(
                crate::source::dump::DumpFolder::open(crate::files::Location::parse(
                    folder, runtime,
                )?)
                .await?,
            ),
            Zone::default(),
        ))
    }

    /// The zone of its tables' timestamps. UTC by default.
    pub fn with_timezone(self, zone: &str) -> Result<Self> {
        Ok(Self::of(self.origin, Zone::new(zone)?))
    }

    pub(crate) fn of(origin: Source, zone: Zone) -> Self {
        Self {
            origin,
            zone,
            schemas: Mutex::default(),
        }
    }

    /// Fetches the names of all databases and collections, for `SHOW TABLES` and `information_schema`.
    ///
    /// Tables can be queried without it. DataFusion lists names synchronously, so it cannot fetch them itself.
    pub async fn refresh(&self) -> Result<()> {
        self.list(None, None).await
    }

    /// Lists only the database and the collection of these names, where they are given.
    pub(crate) async fn list(
        &self,
        only_database: Option<&str>,
        only_collection: Option<&str>,
    ) -> Result<()> {
        let mut names = match &self.origin {
            Source::Server(server) => server.database_names().await?,
            Source::Folder(folder) => folder.databases.keys().cloned().collect(),
            Source::File(_) => Vec::new(),
        };
        names.retain(|name| !matches!(name.as_str(), "admin" | "config" | "local"));
        names.extend(self.origin.default_database());
        names.retain(|name| only_database.is_none_or(|only| only == name));
        let list = |name: String| async move {
            match self
                .schema(&name)
                .as_deref()
                .and_then(|schema| schema.downcast_ref::<Database>())
            {
                Some(database) => database.collection_names().await.map(|mut names| {
                    names.retain(|name| only_collection.is_none_or(|only| only == name));
                    *locked(&database.listed) = names;
                }),
                None => Ok(()),
            }
        };
        stream::iter(names)
            .map(list)
            .buffer_unordered(8)
            .try_collect()
            .await
    }

    /// Keeps a later look at the columns of one table from sampling all that were listed.
    pub(crate) fn forget_listing(&self) {
        for database in locked(&self.schemas)
            .values()
            .filter_map(|schema| schema.downcast_ref::<Database>())
        {
            locked(&database.listed).clear();
        }
    }

    pub(crate) fn database(
        &self,
        name: &str,
        declared: Option<Arc<dyn SchemaProvider>>,
    ) -> Database {
        let declared =
            declared.unwrap_or_else(|| Arc::new(datafusion::catalog::MemorySchemaProvider::new()));
        Database {
            origin: self.origin.clone(),
            name: name.to_owned(),
            zone: self.zone.clone(),
            declared,
            inferred: Mutex::default(),
            listed: Mutex::default(),
        }
    }
}

impl CatalogProvider for MongoCatalog {
    fn schema_names(&self) -> Vec<String> {
        locked(&self.schemas)
            .iter()
            .filter(|(_, schema)| !schema.table_names().is_empty())
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// Any name is a database, as it is for MongoDB.
    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        Some(
            locked(&self.schemas)
                .entry(name.to_owned())
                .or_insert_with(|| Arc::new(self.database(name, None)))
                .clone(),
        )
    }

    fn register_schema(
        &self,
        name: &str,
        schema: Arc<dyn SchemaProvider>,
    ) -> datafusion::error::Result<Option<Arc<dyn SchemaProvider>>> {
        Ok(locked(&self.schemas).insert(name.to_owned(), schema))
    }
}

/// A declared table hides the collection of its name.
#[derive(Debug)]
pub(crate) struct Database {
    origin: Source,
    name: String,
    zone: Zone,
    declared: Arc<dyn SchemaProvider>,
    inferred: Mutex<BTreeMap<String, Arc<dyn TableProvider>>>,
    listed: Mutex<Vec<String>>,
}

impl Database {
    pub async fn collection_names(&self) -> Result<Vec<String>> {
        match &self.origin {
            Source::Server(server) => server.collection_names(&self.name).await,
            Source::Folder(folder) => Ok(folder
                .databases
                .get(&self.name)
                .into_iter()
                .flat_map(BTreeMap::keys)
                .cloned()
                .collect()),
            Source::File(_) => Ok(Vec::new()),
        }
    }

    /// Puts a better inference in the place of a collection's table. False if `name` is a declared table.
    pub fn replace_inferred(&self, name: &str, table: Arc<dyn TableProvider>) -> bool {
        !self.declared.table_exist(name)
            && locked(&self.inferred)
                .insert(name.to_owned(), table)
                .is_some()
    }

    async fn infer(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let source = match &self.origin {
            // No collection has such a name, so the server need not be asked.
            _ if name.is_empty() || name.contains(['$', '\0']) => return Ok(None),
            Source::Server(server) => Source::Server(server.clone()),
            Source::Folder(folder)
                if let Some(file) = folder
                    .databases
                    .get(&self.name)
                    .and_then(|files| files.get(name)) =>
            {
                Source::File(file.clone())
            }
            _ => return Ok(None),
        };
        match TableBuilder::at(source, Some(&self.name), Some(name))?
            .timezone(&*self.zone.name)
            .build()
            .await
        {
            Ok(table) => Ok(Some(
                locked(&self.inferred)
                    .entry(name.to_owned())
                    .or_insert(Arc::new(table))
                    .clone(),
            )),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }
}

#[async_trait]
impl SchemaProvider for Database {
    fn table_names(&self) -> Vec<String> {
        let mut names = BTreeSet::from_iter(self.declared.table_names());
        names.extend(
            locked(&self.inferred)
                .keys()
                .chain(locked(&self.listed).iter())
                .cloned(),
        );
        names.into_iter().collect()
    }

    async fn table(&self, name: &str) -> datafusion::error::Result<Option<Arc<dyn TableProvider>>> {
        let known = self
            .declared
            .table(name)
            .await?
            .or_else(|| locked(&self.inferred).get(name).cloned());
        Ok(if known.is_some() {
            known
        } else {
            self.infer(name).await?
        })
    }

    async fn table_type(&self, name: &str) -> datafusion::error::Result<Option<TableType>> {
        Ok(Some(
            self.declared
                .table_type(name)
                .await?
                .unwrap_or(TableType::Base),
        ))
    }

    fn register_table(
        &self,
        name: String,
        table: Arc<dyn TableProvider>,
    ) -> datafusion::error::Result<Option<Arc<dyn TableProvider>>> {
        self.declared.register_table(name, table)
    }

    fn deregister_table(
        &self,
        name: &str,
    ) -> datafusion::error::Result<Option<Arc<dyn TableProvider>>> {
        self.declared.deregister_table(name)
    }

    fn table_exist(&self, name: &str) -> bool {
        self.declared.table_exist(name)
    }
}
