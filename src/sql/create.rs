//! `CREATE EXTERNAL TABLE` and `CREATE TABLE`.

use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::sql::parser::{CreateExternalTable, Statement as Parsed};
use datafusion::sql::sqlparser::ast::{CreateTable, Ident, Statement as Sql};

use super::warehouse::in_warehouse;
use super::{Planner, parsed, table_reference};
use crate::error::{Result, redact};
use crate::files::COMPRESSION_KEY;
use crate::statement::Settings;

/// A name that no collection can have.
const NO_COLLECTION: &str = "$";

impl Planner<'_> {
    pub(super) async fn plan_create_table(&self, create: &CreateTable) -> Result<LogicalPlan> {
        let warehouse = Settings::of(self.state.config_options()).warehouse;
        match in_warehouse(create, &warehouse)? {
            Some(external) => self.plan_external_table(&external).await,
            None => {
                self.plan_as_it_is(parsed(Sql::CreateTable(create.clone())))
                    .await
            }
        }
    }

    /// The table is planned under another name, and gets its own afterwards.
    ///
    /// DataFusion looks the new name up, which would sample a collection of that name and so need
    /// its server.
    pub(super) async fn plan_external_table(
        &self,
        create: &CreateExternalTable,
    ) -> Result<LogicalPlan> {
        let mut renamed = create.clone();
        renamed.name = Ident::new(NO_COLLECTION).into();
        for (key, _) in &mut renamed.options {
            let is_compression = key
                .trim_start_matches("format.")
                .eq_ignore_ascii_case("compression");
            if is_compression && create.file_type == "PARQUET" {
                *key = COMPRESSION_KEY.to_owned();
            }
        }
        let mut plan = self
            .state
            .statement_to_plan(Parsed::CreateExternalTable(renamed))
            .await?;
        if let LogicalPlan::Ddl(DdlStatement::CreateExternalTable(command)) = &mut plan {
            command.name = table_reference(&create.name)?;
            command.definition = Some(redact(&create.to_string()));
        }
        Ok(plan)
    }
}
