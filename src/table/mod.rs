//! Collections as DataFusion tables, catalogs and `CREATE EXTERNAL TABLE` targets.

pub(crate) mod builder;
mod catalog;
pub(crate) mod columns;
mod ddl;
mod factory;
mod index_rule;
mod insert;
mod object_id_time;
mod options;
mod provider;
pub(crate) mod scan;

use std::sync::Arc;

use datafusion::prelude::SessionContext;

pub(crate) use self::builder::MAX_PARALLELISM;
pub use self::builder::TableBuilder;
pub(crate) use self::catalog::Database;
pub use self::catalog::MongoCatalog;
pub(crate) use self::factory::FILE_TYPE;
pub use self::factory::MongoTableFactory;
pub(crate) use self::insert::NO_OVERWRITE;
pub(crate) use self::object_id_time::ObjectIdTime;
pub(crate) use self::options::{BINDS_OWN_PARAMS, normalise_options, one_document};
pub use self::provider::MongoTable;
use crate::error::Result;
use crate::raw::time::Zone;

/// Adds to a context of your own what a [`MongoTable`] cannot do by itself: `STORED AS MONGODB`, the function
/// `object_id_time`, and the optimizer rule that answers `ORDER BY ... LIMIT`, `min` and `max` through an index.
///
/// ```
/// # use datafusion_mongodb::{MongoTableFactory, datafusion::prelude::SessionContext};
/// let context = SessionContext::new();
/// datafusion_mongodb::register(&context, MongoTableFactory::new())?;
/// # Ok::<(), datafusion_mongodb::Error>(())
/// ```
pub fn register(context: &SessionContext, factory: MongoTableFactory) -> Result<()> {
    let zone = session_zone(context.state().config_options())?;
    context
        .state_ref()
        .write()
        .table_factories_mut()
        .insert(FILE_TYPE.to_owned(), Arc::new(factory));
    context.register_udf(ObjectIdTime::new(&zone).into());
    context.add_optimizer_rule(Arc::new(index_rule::IndexRule));
    Ok(())
}

pub(crate) fn session_zone(options: &datafusion::config::ConfigOptions) -> Result<Zone> {
    options
        .execution
        .time_zone
        .as_deref()
        .map_or_else(|| Ok(Zone::default()), Zone::new)
}
