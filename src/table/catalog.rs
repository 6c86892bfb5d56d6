//! Databases as schemas and collections as tables.
//!
//! A collection is sampled only when a statement names it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, MemorySchemaProvider, SchemaProvider, TableProvider};
use datafusion::error::DataFusionError;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::TableType;
use futures::{StreamExt, TryStreamExt, stream};
use mongodb::Client;
use parking_lot::Mutex;

use super::MongoTable;
use super::inferred::{DEFAULT_SCHEMA_LIFETIME, InferredTables};
use crate::error::Result;
use crate::files::Location;
use crate::raw::time::Zone;
use crate::source::dump::DumpFolder;
use crate::source::server::Server;
use crate::source::{Source, is_system_database};

/// How many databases are asked for their collections at once.
const CONCURRENT_LISTINGS: usize = 8;

/// The databases of a server or a `mongodump` folder, as a catalog whose tables are inferred.
///
/// ```no_run
/// # use std::sync::Arc;
/// # use datafusion_mongodb::{MongoCatalog, datafusion::prelude::SessionContext, mongodb::Client};
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let client = Client::with_uri_str("mongodb://127.0.0.1:27017").await?;
/// let context = SessionContext::new();
/// context.register_catalog("mongo", Arc::new(MongoCatalog::new(client)));
/// context.sql("SELECT count(*) FROM mongo.shop.orders").await?.show().await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct MongoCatalog {
    /// Shared with the catalogs that other users have of the same source.
    inferred: Arc<InferredTables>,
    /// The databases that have been named so far, and any other schema that was registered.
    schemas: Mutex<BTreeMap<String, Arc<dyn SchemaProvider>>>,
}

/// Narrows a listing to one database, or to the collections of one name, or both.
#[derive(Default)]
pub(crate) struct NameFilter {
    pub database: Option<String>,
    pub collection: Option<String>,
}

impl MongoCatalog {
    /// The catalog of a server. Nothing is asked of it yet.
    pub fn new(client: Client) -> Self {
        let source = Source::Server(Server::from_client(client));
        Self::of(source, Zone::default(), DEFAULT_SCHEMA_LIFETIME)
    }

    /// The catalog of a `mongodump` folder, given as a path or as a URL of one of the runtime's
    /// object stores.
    pub async fn dump(folder: &str, runtime: &RuntimeEnv) -> Result<Self> {
        let folder = DumpFolder::open(Location::parse(folder, runtime)?).await?;
        Ok(Self::of(
            Source::Folder(folder),
            Zone::default(),
            DEFAULT_SCHEMA_LIFETIME,
        ))
    }

    /// The zone of its tables' timestamps. UTC by default.
    pub fn with_timezone(self, zone: &str) -> Result<Self> {
        Ok(Self::of(
            self.inferred.source.clone(),
            Zone::new(zone)?,
            self.inferred.lifetime,
        ))
    }

    /// How long a collection's inferred columns are kept before it is sampled again. Five minutes
    /// by default.
    #[must_use]
    pub fn with_schema_lifetime(self, lifetime: Duration) -> Self {
        Self::of(
            self.inferred.source.clone(),
            self.inferred.zone.clone(),
            lifetime,
        )
    }

    pub(crate) fn of(source: Source, zone: Zone, schema_lifetime: Duration) -> Self {
        Self {
            inferred: Arc::new(InferredTables::new(source, zone, schema_lifetime)),
            schemas: Mutex::default(),
        }
    }

    /// A catalog that shares this one's inferred tables, and none of its declared ones.
    pub(crate) fn for_another_user(&self) -> Self {
        Self {
            inferred: self.inferred.clone(),
            schemas: Mutex::default(),
        }
    }

    /// Makes `declared` hold the tables that are declared in `database`.
    pub(crate) fn declare_tables_in(&self, database: &str, declared: Arc<dyn SchemaProvider>) {
        let schema = Database {
            declared,
            ..self.new_database(database)
        };
        self.schemas
            .lock()
            .insert(database.to_owned(), Arc::new(schema));
    }

    /// Fetches the names of all databases and collections, for `SHOW TABLES` and
    /// `information_schema`.
    ///
    /// Tables can be queried without it. DataFusion lists names synchronously, so it cannot fetch
    /// them itself.
    pub async fn refresh(&self) -> Result<()> {
        self.list(&NameFilter::default()).await
    }

    /// A catalog with the same tables that also lists the collections which pass `filter`.
    pub(crate) async fn listed(&self, filter: &NameFilter) -> Result<Self> {
        let copy = Self {
            inferred: self.inferred.clone(),
            schemas: Mutex::new(self.schemas.lock().clone()),
        };
        copy.list(filter).await?;
        Ok(copy)
    }

    async fn list(&self, filter: &NameFilter) -> Result<()> {
        let source = &self.inferred.source;
        let mut names = match source {
            Source::Server(server) => server.database_names().await?,
            Source::Folder(folder) => folder.databases.keys().cloned().collect(),
            Source::File(_) => Vec::new(),
        };
        names.retain(|name| !is_system_database(name));
        names.extend(source.default_database());
        names.retain(|name| filter.database.as_ref().is_none_or(|only| only == name));
        stream::iter(names)
            .map(|name| self.list_database(name, filter))
            .buffer_unordered(CONCURRENT_LISTINGS)
            .try_collect()
            .await
    }

    async fn list_database(&self, name: String, filter: &NameFilter) -> Result<()> {
        let schema = self.schema(&name);
        let Some(database) = schema
            .as_deref()
            .and_then(|schema| schema.downcast_ref::<Database>())
        else {
            return Ok(());
        };
        let mut listed = database.collection_names().await?;
        listed.retain(|name| filter.collection.as_ref().is_none_or(|only| only == name));
        let database = Database {
            listed,
            ..database.clone()
        };
        self.schemas.lock().insert(name, Arc::new(database));
        Ok(())
    }

    fn new_database(&self, name: &str) -> Database {
        Database {
            name: name.to_owned(),
            declared: Arc::new(MemorySchemaProvider::new()),
            inferred: self.inferred.clone(),
            listed: Vec::new(),
        }
    }
}

impl CatalogProvider for MongoCatalog {
    fn schema_names(&self) -> Vec<String> {
        let schemas = self.schemas.lock();
        let with_tables = schemas
            .iter()
            .filter(|(_, schema)| !schema.table_names().is_empty());
        with_tables.map(|(name, _)| name.clone()).collect()
    }

    /// Any name is a database, as it is for MongoDB.
    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        let mut schemas = self.schemas.lock();
        let schema = schemas.entry(name.to_owned());
        Some(
            schema
                .or_insert_with(|| Arc::new(self.new_database(name)))
                .clone(),
        )
    }

    fn register_schema(
        &self,
        name: &str,
        schema: Arc<dyn SchemaProvider>,
    ) -> Result<Option<Arc<dyn SchemaProvider>>, DataFusionError> {
        Ok(self.schemas.lock().insert(name.to_owned(), schema))
    }
}

/// One database as a schema. A declared table hides the collection of its name.
#[derive(Clone, Debug)]
pub(crate) struct Database {
    name: String,
    declared: Arc<dyn SchemaProvider>,
    inferred: Arc<InferredTables>,
    /// The collections that a listing has found, which need not have been sampled.
    listed: Vec<String>,
}

impl Database {
    pub async fn collection_names(&self) -> Result<Vec<String>> {
        match &self.inferred.source {
            Source::Server(server) => server.collection_names(&self.name).await,
            Source::Folder(folder) => {
                let files = folder.databases.get(&self.name);
                Ok(files
                    .into_iter()
                    .flat_map(BTreeMap::keys)
                    .cloned()
                    .collect())
            }
            Source::File(_) => Ok(Vec::new()),
        }
    }

    /// Puts a better inference in the place of a collection's table.
    pub fn replace_inferred(&self, name: &str, table: MongoTable) {
        self.inferred.replace(&self.name, name, table);
    }
}

#[async_trait]
impl SchemaProvider for Database {
    fn table_names(&self) -> Vec<String> {
        let mut names = BTreeSet::from_iter(self.declared.table_names());
        names.extend(self.inferred.names_in(&self.name));
        names.extend(self.listed.iter().cloned());
        names.into_iter().collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>, DataFusionError> {
        if let Some(declared) = self.declared.table(name).await? {
            return Ok(Some(declared));
        }
        Ok(self
            .inferred
            .get(&self.name, name)
            .await?
            .map(|table| table as _))
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>, DataFusionError> {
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
    ) -> Result<Option<Arc<dyn TableProvider>>, DataFusionError> {
        self.declared.register_table(name, table)
    }

    fn deregister_table(
        &self,
        name: &str,
    ) -> Result<Option<Arc<dyn TableProvider>>, DataFusionError> {
        self.declared.deregister_table(name)
    }

    fn table_exist(&self, name: &str) -> bool {
        self.declared.table_exist(name)
    }
}
