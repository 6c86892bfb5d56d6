//! What all users of one process share.

use std::fmt;
use std::sync::Arc;

use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList,
    MemorySchemaProvider, SchemaProvider,
};
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;

use super::Session;
#[cfg(feature = "cluster")]
use crate::cluster::Cluster;
use crate::error::{Result, refuse};
use crate::source::{Source, SourceRegistry};
use crate::sql::WithFiles;
use crate::statement::WriteTracker;
use crate::syntax::Params;
use crate::table::MongoCatalog;

/// The connections, memory pool, object stores and inferred schemas that many [`Session`]s share.
///
/// Each session has its own settings, declared tables, views and prepared statements. A clone is
/// the same engine.
///
/// ```
/// # use datafusion_mongodb::Session;
/// # #[tokio::main] async fn main() -> datafusion_mongodb::Result<()> {
/// let engine = Session::builder().source("examples/data/shop").build_engine().await?;
/// let ann = engine.session().await?;
/// let bob = engine.session().await?;
/// ann.sql("CREATE VIEW large AS SELECT * FROM orders WHERE amount > 100").await?;
/// assert!(bob.sql("SELECT * FROM large").await.is_err());
/// engine.close().await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Engine(pub(super) Arc<Shared>);

pub(super) struct Shared {
    /// The settings, functions and tables that each new session starts with.
    pub template: SessionState,
    pub sources: Arc<SourceRegistry>,
    pub main: Option<MainSource>,
    /// The catalog of each further source, by its name.
    pub named: Vec<(String, MongoCatalog)>,
    pub params: Arc<Params>,
    #[cfg(feature = "cluster")]
    pub cluster: Option<Arc<dyn Cluster>>,
    /// The writes of all sessions.
    pub writes: WriteTracker,
}

/// The source whose collections are tables without a prefix.
pub(super) struct MainSource {
    pub source: Source,
    pub catalog: MongoCatalog,
    /// The source as a LOCATION that holds no secret.
    pub location: String,
}

impl Engine {
    /// Starts a session for one more user. No server is contacted.
    pub async fn session(&self) -> Result<Session> {
        let mut state = self.0.template.clone();
        state.register_catalog_list(Arc::new(own_catalogs(&state).await?));
        let context = SessionContext::new_with_state(state);
        self.add_catalogs(&context)?;
        Ok(Session::new(self.clone(), context, false))
    }

    /// Waits for the writes of all sessions to end, and for cancelled scans to close their cursors.
    ///
    /// No source can be read afterwards. Call it before the runtime stops.
    pub async fn close(&self) {
        self.0.writes.settle().await;
        self.0.sources.close().await;
    }

    /// Makes the sources the catalogs of `context`.
    ///
    /// In its default schema a name is then a declared table, or else a file's path, or else a
    /// collection of the main source.
    pub(super) fn add_catalogs(&self, context: &SessionContext) -> Result<()> {
        for (name, catalog) in &self.0.named {
            context.register_catalog(name, Arc::new(catalog.for_another_user()));
        }
        let defaults = context.copied_config().options().catalog.clone();
        let Some(existing) = context.catalog(&defaults.default_catalog) else {
            refuse!(
                "the context has no default catalog {}",
                defaults.default_catalog
            )
        };
        let declared = existing.schema(&defaults.default_schema);
        let declared = Arc::new(WithFiles {
            declared: declared.unwrap_or_else(|| Arc::new(MemorySchemaProvider::new())),
            state: context.state_weak_ref(),
        });
        let Some(main) = &self.0.main else {
            existing.register_schema(&defaults.default_schema, declared)?;
            return Ok(());
        };

        let catalog = main.catalog.for_another_user();
        share_other_schemas(&*existing, &catalog, &defaults.default_schema)?;
        if let Some(database) = main.source.default_database() {
            catalog.declare_tables_in(&database, declared);
            let state = context.state_ref();
            state
                .write()
                .config_mut()
                .options_mut()
                .catalog
                .default_schema = database;
        } else {
            catalog.register_schema(&defaults.default_schema, declared)?;
        }
        context.register_catalog(&defaults.default_catalog, Arc::new(catalog));
        Ok(())
    }
}

/// The catalogs of `state`, with a copy of its default schema that one user can change.
async fn own_catalogs(state: &SessionState) -> Result<MemoryCatalogProviderList> {
    let defaults = &state.config_options().catalog;
    let catalogs = MemoryCatalogProviderList::new();
    for name in state.catalog_list().catalog_names() {
        let Some(mut catalog) = state.catalog_list().catalog(&name) else {
            continue;
        };
        if name == defaults.default_catalog {
            let own = MemoryCatalogProvider::new();
            share_other_schemas(&*catalog, &own, &defaults.default_schema)?;
            if let Some(schema) = catalog.schema(&defaults.default_schema) {
                own.register_schema(&defaults.default_schema, copy_of(&*schema).await?)?;
            }
            catalog = Arc::new(own);
        }
        catalogs.register_catalog(name, catalog);
    }
    Ok(catalogs)
}

fn share_other_schemas(
    from: &dyn CatalogProvider,
    to: &dyn CatalogProvider,
    except: &str,
) -> Result<()> {
    for name in from.schema_names() {
        if name != except
            && let Some(schema) = from.schema(&name)
        {
            to.register_schema(&name, schema)?;
        }
    }
    Ok(())
}

async fn copy_of(schema: &dyn SchemaProvider) -> Result<Arc<dyn SchemaProvider>> {
    let copy = MemorySchemaProvider::new();
    for name in schema.table_names() {
        if let Some(table) = schema.table(&name).await? {
            copy.register_table(name, table)?;
        }
    }
    Ok(Arc::new(copy))
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let source = self.0.main.as_ref().map(|main| &main.location);
        f.debug_struct("Engine")
            .field("source", &source)
            .finish_non_exhaustive()
    }
}
