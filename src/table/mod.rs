//! Collections as DataFusion tables, catalogs and `CREATE EXTERNAL TABLE` targets.

pub(crate) mod builder;
mod catalog;
pub(crate) mod columns;
mod ddl;
mod factory;
mod index_rule;
mod inferred;
mod insert;
mod options;
mod provider;
pub(crate) mod scan;

use std::sync::Arc;

use datafusion::prelude::SessionContext;

pub(crate) use self::builder::MAX_PARALLELISM;
pub use self::builder::TableBuilder;
pub use self::catalog::MongoCatalog;
pub(crate) use self::catalog::{Database, NameFilter};
pub(crate) use self::factory::FILE_TYPE;
pub use self::factory::MongoTableFactory;
pub(crate) use self::inferred::DEFAULT_SCHEMA_LIFETIME;
pub(crate) use self::insert::{CollectionTarget, no_overwrite};
pub(crate) use self::options::{BINDS_OWN_PARAMS, one_document};
pub use self::provider::MongoTable;
use crate::error::Result;
use crate::functions::{ObjectIdTime, RestWithout};
use crate::statement::{Settings, session_zone, with_statement_contexts};

/// Adds to a context of your own what a table cannot do by itself.
///
/// That is `STORED AS MONGODB`, the functions `object_id_time` and `rest_without`, the settings
/// `dfmongo.*`, the rule that answers `ORDER BY ... LIMIT`, `min` and `max` through an index, and
/// the guard of an overwrite that reads its own table. [`install`](crate::install) adds our patches
/// of DataFusion.
///
/// ```
/// # use datafusion_mongodb::{MongoTableFactory, datafusion::prelude::SessionContext};
/// let context = SessionContext::new();
/// datafusion_mongodb::register(&context, MongoTableFactory::new())?;
/// # Ok::<(), datafusion_mongodb::Error>(())
/// ```
pub fn register(context: &SessionContext, factory: MongoTableFactory) -> Result<()> {
    let mut state = with_statement_contexts(context.state());
    let zone = session_zone(state.config_options())?;
    let settings = Settings::of(state.config_options());
    state.config_mut().options_mut().extensions.insert(settings);
    // A factory cannot be downcast, so this is how a plan from another process finds the sources.
    state.config_mut().set_extension(factory.sources.clone());
    state
        .table_factories_mut()
        .insert(FILE_TYPE.to_owned(), Arc::new(factory));
    *context.state_ref().write() = state;
    context.register_udf(ObjectIdTime::new(&zone).into());
    context.register_udf(RestWithout::new().into());
    context.add_optimizer_rule(Arc::new(index_rule::IndexRule));
    Ok(())
}
