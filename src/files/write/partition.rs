//! The partition columns of a write, and the values that it fixes for them.

use arrow::datatypes::{FieldRef, Fields};
use datafusion::common::ScalarValue;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;

use crate::convert::evaluate;
use crate::error::{Result, refuse};
use crate::files::partition_name;

/// A partition column of a write.
#[derive(Clone, Debug)]
pub(crate) struct PartitionColumn {
    pub field: FieldRef,
    /// Its value for the whole write. Without one, the value comes with each row.
    pub fixed: Option<ScalarValue>,
}

impl PartitionColumn {
    /// The one of `columns` that has this name and no value yet.
    pub fn find_open<'a>(columns: &'a mut [Self], name: &str) -> Result<&'a mut Self> {
        let names: Vec<_> = columns
            .iter()
            .map(|column| column.field.name().as_str())
            .collect();
        let names = names.join(", ");
        let is_open = |column: &&mut Self| column.field.name() == name && column.fixed.is_none();
        match columns.iter_mut().find(is_open) {
            Some(column) => Ok(column),
            None => refuse!(
                "{name} is given twice, or is not a partition column",
                advice = "the table is partitioned by ({names})"
            ),
        }
    }

    /// Gives the column the value of a constant of its type, which must be able to name a folder.
    pub fn fix(&mut self, constant: Expr, state: &SessionState) -> Result<()> {
        let value = evaluate(constant, state)?;
        partition_name([(&self.field, &value)])?;
        self.fixed = Some(value);
        Ok(())
    }

    /// The columns of a table that a write's rows must fill: all but those that are fixed.
    pub fn columns_to_fill(partitioned_by: &[Self], columns: &Fields) -> Fields {
        let is_fixed = |field: &FieldRef| {
            partitioned_by
                .iter()
                .any(|column| column.fixed.is_some() && column.field.name() == field.name())
        };
        columns
            .iter()
            .filter(|field| !is_fixed(field))
            .cloned()
            .collect()
    }
}
