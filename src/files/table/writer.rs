//! Writes a `DataFrame` to a [`FileTable`], as `INSERT ... PARTITION (...)` does.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::lit;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::collect;
use datafusion::prelude::DataFrame;

use super::FileTable;
use crate::convert::{Convert, convert_rows};
use crate::error::Result;
use crate::files::write::{Mode, PartitionColumn};
use crate::statement::{Report, StatementContext, session_zone};

/// One write of a `DataFrame`, from [`FileTable::writer`].
///
/// The frame has the table's columns, apart from those that [`partition`](Self::partition) fixes.
/// They pair by name if the names are the table's, and else by position.
#[derive(Debug)]
#[must_use]
pub struct FileWriter<'a> {
    table: &'a FileTable,
    fixed: Vec<(String, ScalarValue)>,
}

impl<'a> FileWriter<'a> {
    pub(super) fn new(table: &'a FileTable) -> Self {
        Self {
            table,
            fixed: Vec::new(),
        }
    }

    /// Gives a partition column one value for the whole write, as `PARTITION (pt='20230202')` does.
    pub fn partition(mut self, column: impl Into<String>, value: impl Into<ScalarValue>) -> Self {
        self.fixed.push((column.into(), value.into()));
        self
    }

    /// Adds the rows to the table.
    pub async fn append(self, rows: DataFrame) -> Result<Report> {
        self.write(Mode::Append, rows).await
    }

    /// Replaces the partition that is named, or else those that get rows.
    pub async fn overwrite(self, rows: DataFrame) -> Result<Report> {
        self.write(Mode::Overwrite, rows).await
    }

    async fn write(self, mode: Mode, rows: DataFrame) -> Result<Report> {
        let (mut state, rows) = rows.into_parts();
        let statement = StatementContext::default().attach(&mut state);
        let zone = session_zone(state.config_options())?;
        let mut partitioned_by = self.table.partition_columns();
        for (name, value) in self.fixed {
            let column = PartitionColumn::find_open(&mut partitioned_by, &name)?;
            column.fix(Convert::call(lit(value), &column.field, &zone), &state)?;
        }
        let columns =
            PartitionColumn::columns_to_fill(&partitioned_by, self.table.schema().fields());

        let rows = convert_rows(state.create_physical_plan(&rows).await?, &columns, &state)?;
        let rows = Arc::new(CoalescePartitionsExec::new(rows));
        let write = self.table.write(mode, partitioned_by, &state)?;
        collect(write.plan_sink(rows, &state)?, state.task_ctx()).await?;
        Ok(statement.progress.report())
    }
}
