//! Finds a table by its name, or says why there is none.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;

use super::Planner;
use super::paths::looks_like_a_path;
use crate::error::{Error, ErrorKind, Result, excerpt, nearest};
use crate::table::Database;

/// DataFusion's default schema, which stays the default where the source names no database.
const NO_DATABASE: &str = "public";

impl Planner<'_> {
    /// The declared table, file or collection of this name.
    pub async fn table(&self, name: &TableReference) -> Result<Option<Arc<dyn TableProvider>>> {
        let Ok(schema) = self.state.schema_for_ref(name.clone()) else {
            return Ok(None);
        };
        Ok(schema.table(name.table()).await?)
    }

    /// The names of the tables and collections in the database of `name`. None is sampled.
    pub async fn names_beside(&self, name: &TableReference) -> Result<Vec<String>> {
        let Ok(schema) = self.state.schema_for_ref(name.clone()) else {
            return Err(
                Error::invalid(format!("there is no source or database for {name}"))
                    .advise("add one as a named source of the session")
                    .on_command_line("add one with --source NAME=URI"),
            );
        };
        let mut names = schema.table_names();
        if let Some(database) = schema.downcast_ref::<Database>() {
            names.extend(database.collection_names().await?);
        }
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }

    /// The error for a name that is no table, with the likeliest reason.
    pub async fn no_such_table(&self, name: &TableReference) -> Error {
        let names = match self.names_beside(name).await {
            Ok(names) => names,
            Err(error) => return error,
        };
        let message = format!("there is no table or collection {name}");
        if looks_like_a_path(name.table()) {
            return Error::new(ErrorKind::NotFound, format!("{message}, and no such file"));
        }
        let error = Error::new(ErrorKind::NotFound, message);
        let is_bare = name.schema().is_none();
        let starts_with_a_source = name.catalog().is_none()
            && name
                .schema()
                .is_some_and(|source| self.state.catalog_list().catalog(source).is_some());
        let default_database = &self.state.config_options().catalog.default_schema;
        if nearest(name.table(), &names).is_some() {
            error.suggest(name.table(), &names)
        } else if is_bare && !self.has_source {
            error
                .advise("The session has no source")
                .on_command_line("No SOURCE is given, and MONGODB_URI is not set")
        } else if starts_with_a_source {
            error.advise("A table of a further source is written source.database.collection")
        } else if !names.is_empty() {
            error.advise(format!("There are {}", excerpt(&names.join(", "), 200)))
        } else if is_bare && default_database == NO_DATABASE {
            error
                .advise("The source names no database; add one to it, or write database.collection")
        } else {
            error.advise(
                "Its database has no collections; name the right one in the URI, or write \
                 database.collection",
            )
        }
    }
}
