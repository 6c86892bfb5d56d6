//! `COPY ... TO ...`.

use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use datafusion::sql::parser::{CopyToSource, CopyToStatement};
use datafusion::sql::sqlparser::ast::{Query, Value};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::Session;
use super::files::is_folder;
use super::settings::Settings;
use crate::error::{Curable, Error, Result, choose, refuse, suggestion};
use crate::export::{Export, Format, Mode, PartitionColumn, WRITE_OPTIONS, WriteOptions};
use crate::location::Location;
use crate::mapping::quote_name;
use crate::provider::normalise_options;

/// DataFusion's parser keeps the quotes of the names in PARTITIONED BY.
pub(super) fn unquoted(name: &str) -> String {
    let inside = |quote: char| {
        Some(name.strip_prefix(quote)?.strip_suffix(quote)?.replace(&format!("{quote}{quote}"), &quote.to_string()))
    };
    inside('"').or_else(|| inside('`')).unwrap_or_else(|| name.to_owned())
}

pub(super) fn source_query(copy: &CopyToStatement) -> Result<Query> {
    match &copy.source {
        CopyToSource::Query(query) => Ok((**query).clone()),
        CopyToSource::Relation(table) => {
            let parts: Vec<_> = table.0.iter().filter_map(|part| Some(quote_name(&part.as_ident()?.value))).collect();
            let mut parser = Parser::new(&GenericDialect)
                .try_with_sql(&format!("SELECT * FROM {}", parts.join(".")))
                .map_err(Error::invalid)?;
            Ok(*parser.parse_query().map_err(Error::invalid)?)
        }
    }
}

impl Export {
    pub(super) fn new(target: Location, mode: Mode, options: WriteOptions, state: &SessionState) -> Self {
        let (allow_empty_overwrite, threads) = (
            Settings::of(state.config_options()).allow_empty_overwrite,
            state.config().target_partitions().clamp(1, 8),
        );
        Self {
            target,
            single_file: false,
            partitioned_by: Vec::new(),
            mode,
            options,
            allow_empty_overwrite,
            reads_target: false,
            threads,
        }
    }
}

impl Session {
    pub(super) async fn copy(&self, copy: &CopyToStatement, state: &SessionState) -> Result<()> {
        let target = Location::parse(&copy.target, state.runtime_env())?;
        let single_file = copy.partitioned_by.is_empty() && !is_folder(&copy.target, &target);
        if single_file && target.local.as_ref().is_some_and(|path| path.exists() && !path.is_file()) {
            refuse!("{target} is not a regular file; to print rows, run the query with --format");
        }
        let extension = target.path.extension().filter(|_| single_file);
        let format = Format::parse(copy.stored_as.as_deref().or(extension).unwrap_or("parquet"))?;
        let mut export = Export { single_file, ..Export::new(target, Mode::Create, WriteOptions::new(format), state) };

        let text = |value: &Value| value.clone().into_string().unwrap_or_else(|| value.to_string());
        let valid = [&["mode"][..], &WRITE_OPTIONS, &["header", "has_header", "delimiter"]].concat();
        for (key, value) in
            normalise_options(copy.options.iter().map(|(key, value)| (key.as_str(), text(value))), &valid)?
        {
            match key.as_str() {
                "mode" => {
                    export.mode = choose("mode", &value, &[("overwrite", Mode::Overwrite), ("append", Mode::Append)])?
                }
                _ => export.options.set(&key, &value).map_err(|error| error.at(format!("the option {key}")))?,
            }
        }

        let rows = self.plan_query(&source_query(copy)?, state).await?;
        let mut columns = rows.schema().columns();
        for name in copy.partitioned_by.iter().map(|name| unquoted(name)) {
            let Some(at) =
                columns[..columns.len() - export.partitioned_by.len()].iter().position(|column| column.name == name)
            else {
                let advice =
                    suggestion(&name, columns.iter().map(|column| &column.name).filter(|other| **other != name));
                return Err(Error::invalid(format!(
                    "PARTITIONED BY names {name}, which the query does not give, or names it twice{advice}"
                ))
                .curable(Curable::Missing(name)));
            };
            export.partitioned_by.push(PartitionColumn {
                field: rows.schema().qualified_field_from_column(&columns[at])?.1.clone(),
                fixed: None,
            });
            columns[at..].rotate_left(1);
        }
        self.write(
            export,
            LogicalPlanBuilder::from(rows).project(columns.into_iter().map(Expr::Column))?.build()?,
            state,
        )
        .await
    }
}
