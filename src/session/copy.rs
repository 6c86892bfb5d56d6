//! `COPY ... TO ...`.

use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::parser::{CopyToSource, CopyToStatement};
use datafusion::sql::sqlparser::ast::{Query, Value};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::Session;
use super::files::is_folder;
use crate::error::{Curable, Error, Result, choose, refuse, suggestion};
use crate::files::Location;
use crate::files::write::{
    COPY_OPTIONS, FileWrite, Format, Mode, PartitionColumn, WRITE_OPTIONS, WriteOptions,
};
use crate::schema::quote_name;
use crate::table::normalise_options;

/// DataFusion's parser keeps the quotes of the names in PARTITIONED BY.
pub(super) fn unquoted(name: &str) -> String {
    let inside = |quote: char| {
        Some(
            name.strip_prefix(quote)?
                .strip_suffix(quote)?
                .replace(&format!("{quote}{quote}"), &quote.to_string()),
        )
    };
    inside('"')
        .or_else(|| inside('`'))
        .unwrap_or_else(|| name.to_owned())
}

pub(super) fn source_query(copy: &CopyToStatement) -> Result<Query> {
    match &copy.source {
        CopyToSource::Query(query) => Ok((**query).clone()),
        CopyToSource::Relation(table) => {
            let parts: Vec<_> = table
                .0
                .iter()
                .filter_map(|part| Some(quote_name(&part.as_ident()?.value)))
                .collect();
            let mut parser = Parser::new(&GenericDialect)
                .try_with_sql(&format!("SELECT * FROM {}", parts.join(".")))
                .map_err(Error::invalid)?;
            Ok(*parser.parse_query().map_err(Error::invalid)?)
        }
    }
}

impl Session {
    pub(super) async fn copy(&self, copy: &CopyToStatement, state: &SessionState) -> Result<()> {
        let text = |value: &Value| {
            value
                .clone()
                .into_string()
                .unwrap_or_else(|| value.to_string())
        };
        let valid = [&["mode", "single_file"][..], &WRITE_OPTIONS, &COPY_OPTIONS].concat();
        let mut options = normalise_options(
            copy.options
                .iter()
                .map(|(key, value)| (key.as_str(), text(value))),
            &valid,
        )?;

        let target = Location::parse(&copy.target, state.runtime_env())?;
        let single_file = options
            .remove("single_file")
            .map(|flag| choose("value", &flag, &[("true", true), ("false", false)]));
        let single_file = single_file
            .transpose()?
            .unwrap_or(!is_folder(&copy.target, &target))
            && copy.partitioned_by.is_empty();
        if single_file
            && target
                .local
                .as_ref()
                .is_some_and(|path| path.exists() && !path.is_file())
        {
            refuse!("{target} is not a regular file; to print rows, run the query with --format");
        }
        if options.contains_key("file_prefix") && (single_file || !copy.partitioned_by.is_empty()) {
            refuse!("file_prefix is for a folder with no partitions");
        }
        let extension = target.path.extension().filter(|_| single_file);
        let format = Format::parse(copy.stored_as.as_deref().or(extension).unwrap_or("parquet"))?;
        let modes = [("overwrite", Mode::Overwrite), ("append", Mode::Append)];
        let mode = options
            .remove("mode")
            .map_or(Ok(Mode::Create), |mode| choose("mode", &mode, &modes))?;
        let mut export = FileWrite {
            single_file,
            ..FileWrite::new(
                target,
                mode,
                WriteOptions::new(format),
                state.runtime_env().clone(),
            )
        };
        for (key, value) in options {
            export
                .options
                .set(&key, &value)
                .map_err(|error| error.at(format!("the option {key}")))?;
        }

        let rows = self.plan_query(&source_query(copy)?, state).await?;
        let (mut columns, mut dynamic) = (rows.schema().columns(), 0);
        for name in copy.partitioned_by.iter().map(|name| unquoted(name)) {
            let Some(at) = columns[..columns.len() - dynamic]
                .iter()
                .position(|column| column.name == name)
            else {
                let advice = suggestion(
                    &name,
                    columns
                        .iter()
                        .map(|column| &column.name)
                        .filter(|other| **other != name),
                );
                return Err(Error::invalid(format!(
                    "PARTITIONED BY names {name}, which the query does not give, or names it twice{advice}"
                ))
                .curable(Curable::Missing(name)));
            };
            let position = rows.schema().index_of_column(&columns[at])?;
            // A constant names its partition, even if the query gives no rows.
            let fixed = match &rows {
                LogicalPlan::Projection(top) => {
                    top.expr[position].clone().unalias().as_literal().cloned()
                }
                _ => None,
            };
            let column = columns.remove(at);
            if fixed.is_none() {
                columns.push(column);
                dynamic += 1;
            }
            export.partitioned_by.push(PartitionColumn {
                field: rows.schema().field(position).clone(),
                fixed,
            });
        }
        self.write(
            export,
            LogicalPlanBuilder::from(rows)
                .project(columns.into_iter().map(Expr::Column))?
                .build()?,
            state,
        )
        .await
    }
}
