//! Puts a session together.

use std::sync::Arc;

use datafusion::catalog::{CatalogProvider, MemorySchemaProvider, SchemaProvider};
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::prelude::{SessionConfig, SessionContext};
use mongodb::Client;

use super::Session;
use super::files::{ParquetFactory, WithFiles};
use super::settings::Settings;
use crate::cluster::Cluster;
use crate::cluster::dispatch::Remote;
use crate::compat::merge_joins::GuardedProjections;
use crate::compat::to_timestamp::ToTimestamp;
use crate::compat::{file_sizes, literals, times, types};
use crate::error::redact_location;
use crate::error::{Result, refuse};
use crate::raw::time::Zone;
use crate::source::Source;
use crate::source::server::Server;
use crate::syntax::Params;
use crate::table::{MongoCatalog, MongoTableFactory, session_zone};

/// A join sends up to this many keys to the server. With more, it sends their least and greatest.
const MAX_JOIN_KEYS: usize = 100_000;

const MAIN_SOURCE: &str = "env:MONGODB_URI";

enum Given {
    Text(String),
    Client(Client),
}

/// Makes a [`Session`].
#[derive(Default)]
#[must_use]
pub struct SessionBuilder {
    source: Option<Given>,
    named: Vec<(String, Given)>,
    params: Params,
    timezone: Option<String>,
    memory_limit: Option<usize>,
    context: Option<SessionContext>,
    cluster: Option<Arc<dyn Cluster>>,
}

impl SessionBuilder {
    /// The source whose collections are tables: a MongoDB URI, a `mongodump` folder, or `env:VARIABLE` holding either.
    pub fn source(self, source: impl Into<String>) -> Self {
        Self {
            source: Some(Given::Text(source.into())),
            ..self
        }
    }

    /// The same, with a client of your own.
    pub fn client(self, client: Client) -> Self {
        Self {
            source: Some(Given::Client(client)),
            ..self
        }
    }

    /// A further source, whose tables are `name.database.collection`. The name also serves as a LOCATION.
    pub fn named_source(mut self, name: impl Into<String>, source: impl Into<String>) -> Self {
        self.named.push((name.into(), Given::Text(source.into())));
        self
    }

    /// The same, with a client of your own.
    pub fn named_client(mut self, name: impl Into<String>, client: Client) -> Self {
        self.named.push((name.into(), Given::Client(client)));
        self
    }

    /// The value of `${name}`.
    pub fn param(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.params.set(&name.into(), &value.into());
        self
    }

    /// The zone of timestamps and dates, where a table does not name its own. UTC by default.
    pub fn timezone(self, zone: impl Into<String>) -> Self {
        Self {
            timezone: Some(zone.into()),
            ..self
        }
    }

    /// The memory that sorts, joins and aggregates may use before they spill to disk.
    pub fn memory_limit(self, bytes: usize) -> Self {
        Self {
            memory_limit: Some(bytes),
            ..self
        }
    }

    /// Builds on a context of your own, whose tables, functions and object stores stay.
    ///
    /// The context is changed: names match as typed, and its types and literals follow this crate's rules.
    pub fn context(self, context: SessionContext) -> Self {
        Self {
            context: Some(context),
            ..self
        }
    }

    /// Has queries and exports run by a cluster. There, the main source is each process's `$MONGODB_URI`.
    pub fn cluster(self, cluster: Arc<dyn Cluster>) -> Self {
        Self {
            cluster: Some(cluster),
            ..self
        }
    }

    /// Checks the settings. No server is contacted until a statement needs it.
    pub async fn build(self) -> Result<Session> {
        let context = match self.context {
            Some(context) => context,
            None => {
                SessionContext::new_with_config_rt(SessionConfig::new(), runtime().build_arc()?)
            }
        };
        let (params, factory) = (Arc::new(self.params), MongoTableFactory::new());
        let zone = self
            .timezone
            .as_deref()
            .map_or_else(|| session_zone(context.state().config_options()), Zone::new)?;
        *context.state_ref().write() = configure(context.state(), &zone, self.memory_limit)?;
        if let Some(cluster) = self.cluster {
            context
                .state_ref()
                .write()
                .config_mut()
                .set_extension(Arc::new(Remote(cluster)));
        }
        crate::register(&context, factory.clone())?;

        let resolve = async |given: &Given| match given {
            Given::Client(client) => {
                Result::<_>::Ok(Source::Server(Server::from_client(client.clone())))
            }
            Given::Text(text) => match factory
                .sources
                .resolve(text, &context.runtime_env())
                .await?
            {
                Source::File(file) => {
                    refuse!(
                        "the source {file} is one file; give its folder, or name it in the query: FROM '{file}'"
                    )
                }
                origin => Ok(origin),
            },
        };
        let main = match &self.source {
            Some(given) => Some(resolve(given).await?.called(MAIN_SOURCE)),
            None => None,
        };
        let mut catalogs = Vec::from_iter(install_default_schema(&context, main.clone(), &zone)?);
        for (name, given) in &self.named {
            if context.catalog(name).is_some()
                || name.is_empty()
                || !name
                    .chars()
                    .all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'))
            {
                refuse!(
                    "a source's name must be new, and made of letters, digits, _ and -; give it as NAME=URI"
                );
            }
            let origin = resolve(given)
                .await
                .map_err(|error| error.at(format!("the source {name}")))?;
            factory.sources.name(name, origin.clone());
            let catalog = Arc::new(MongoCatalog::of(origin.called(name), zone.clone()));
            context.register_catalog(name, catalog.clone());
            catalogs.push(catalog);
        }
        let location = self.source.map(|given| match given {
            Given::Text(text) if redact_location(&text) == text => text,
            _ => MAIN_SOURCE.to_owned(),
        });
        Ok(Session {
            context,
            sources: factory.sources,
            main,
            catalogs,
            params,
            location,
            writes: Arc::default(),
        })
    }
}

fn runtime() -> RuntimeEnvBuilder {
    // A cached listing would hide the files that another process has written since.
    let runtime = RuntimeEnvBuilder::new().with_object_list_cache_limit(0);
    #[cfg(feature = "cloud")]
    let runtime =
        runtime.with_object_store_registry(Arc::new(crate::files::CloudStores::default()));
    runtime
}

fn configure(
    state: SessionState,
    zone: &Zone,
    memory_limit: Option<usize>,
) -> Result<SessionState> {
    let mut config = state
        .config()
        .clone()
        .with_option_extension(Settings::default())
        .with_information_schema(true);
    let options = config.options_mut();
    options.catalog.create_default_catalog_and_schema = false;
    options.catalog.newlines_in_values = true;
    options.execution.time_zone = Some(zone.name.to_string());
    options.explain.physical_plan_only = true;
    options.sql_parser.enable_ident_normalization = false;
    options.sql_parser.map_string_types_to_utf8view = false;
    options
        .optimizer
        .hash_join_inlist_pushdown_max_distinct_values = MAX_JOIN_KEYS;
    options.optimizer.hash_join_inlist_pushdown_max_size = 8 << 20;

    let mut runtime = state.runtime_env().clone();
    if let Some(bytes) = memory_limit {
        runtime = RuntimeEnvBuilder::from_runtime_env(&runtime)
            .with_memory_pool(Arc::new(FairSpillPool::new(bytes)))
            .build_arc()?;
        // Each partition of a sort sets 10 MB aside by default, which a small limit does not have.
        options.execution.sort_spill_reservation_bytes = options
            .execution
            .sort_spill_reservation_bytes
            .min(bytes / 8 / options.execution.target_partitions.max(1));
    }
    let parquet = Arc::new(ParquetFactory(
        state.table_factories().get("PARQUET").cloned(),
    ));
    let state = SessionStateBuilder::new_from_existing(state)
        .with_config(config)
        .with_runtime_env(runtime)
        .with_table_factory("PARQUET".to_owned(), parquet)
        .build();
    let mut state = crate::compat::patch(state)?;
    datafusion_functions_json::register_all(&mut state)?;
    Ok(state)
}

/// Makes the default schema look up declared tables, then files by path, then the source's collections.
fn install_default_schema(
    context: &SessionContext,
    source: Option<Source>,
    zone: &Zone,
) -> Result<Option<Arc<MongoCatalog>>> {
    let names = context.state().config_options().catalog.clone();
    let Some(existing) = context.catalog(&names.default_catalog) else {
        refuse!(
            "the context has no default catalog {}",
            names.default_catalog
        )
    };
    let declared = existing
        .schema(&names.default_schema)
        .unwrap_or_else(|| Arc::new(MemorySchemaProvider::new()));
    let declared: Arc<dyn SchemaProvider> = Arc::new(WithFiles {
        declared,
        state: context.state_weak_ref(),
    });
    let Some(origin) = source else {
        return Ok(existing
            .register_schema(&names.default_schema, declared)
            .map(|_| None)?);
    };

    let database = origin.default_database();
    let catalog = Arc::new(MongoCatalog::of(origin, zone.clone()));
    for name in existing
        .schema_names()
        .iter()
        .filter(|name| **name != names.default_schema)
    {
        existing
            .schema(name)
            .map(|schema| catalog.register_schema(name, schema))
            .transpose()?;
    }
    match database {
        Some(database) => {
            catalog.register_schema(
                &database,
                Arc::new(catalog.database(&database, Some(declared))),
            )?;
            context
                .state_ref()
                .write()
                .config_mut()
                .options_mut()
                .catalog
                .default_schema = database;
        }
        None => _ = catalog.register_schema(&names.default_schema, declared)?,
    }
    context.register_catalog(&names.default_catalog, catalog.clone());
    Ok(Some(catalog))
}
