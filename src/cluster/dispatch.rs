//! What a session needs to have its queries run by other processes.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, TimeUnit};
use async_trait::async_trait;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::{LogicalPlan, ScalarUDF, ScalarUDFImpl};
use datafusion::physical_plan::EmptyRecordBatchStream;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::PartWriter;
use crate::cluster::wire;
use crate::compat::to_timestamp::ToTimestamp;
use crate::convert::Convert;
use crate::error::{Error, Result};
use crate::files::write::Input;
use crate::raw::time::Zone;
use crate::session::Session;
use crate::statement::Progress;
use crate::table::{MongoTable, ObjectIdTime};

/// Runs a [`Session`]'s queries elsewhere. The crate `datafusion-mongodb-ballista` has one for Apache Ballista.
#[async_trait]
pub trait Cluster: Send + Sync {
    /// The rows of `plan`, or `None` to leave it to this process.
    ///
    /// With a `writer`, each task gives its rows to that instead. The result then has one binary column, with the
    /// receipt of just one attempt of each task.
    async fn run(
        &self,
        plan: &LogicalPlan,
        state: &SessionState,
        writer: Option<PartWriter>,
    ) -> datafusion::error::Result<Option<SendableRecordBatchStream>>;
}

/// A session's cluster, as an extension of its configuration.
pub(crate) struct Remote(pub Arc<dyn Cluster>);

/// Has the cluster run `plan`, if there is one that takes it.
pub(crate) async fn run_remotely(
    plan: &LogicalPlan,
    state: &SessionState,
) -> Result<Option<SendableRecordBatchStream>> {
    let Some(remote) = state.config().get_extension::<Remote>() else {
        return Ok(None);
    };
    let rows = remote.0.run(plan, state, None).await?;
    let mut reads_mongodb = false;
    plan.apply_with_subqueries(|node| {
        reads_mongodb |= matches!(node, LogicalPlan::TableScan(scan) if source_as_provider(&scan.source).is_ok_and(|table| table.is::<MongoTable>()));
        Ok(TreeNodeRecursion::Continue)
    })?;
    if rows.is_none() && reads_mongodb {
        crate::statement::StatementContext::of(state.config())
            .progress
            .clone()
            .notice("the cluster cannot run this statement, so it runs in this process".to_owned());
    }
    Ok(rows)
}

/// Has the cluster stage the rows of `plan`, if there is one that takes it.
pub(crate) async fn stage_remotely(
    plan: &LogicalPlan,
    state: &SessionState,
    writer: PartWriter,
) -> Result<Option<Input>> {
    let Some(remote) = state.config().get_extension::<Remote>() else {
        return Ok(None);
    };
    let Some(mut receipts) = remote.0.run(plan, state, Some(writer)).await? else {
        return Ok(None);
    };
    let mut parts = Vec::new();
    while let Some(batch) = receipts.try_next().await? {
        let receipts = batch
            .columns()
            .first()
            .and_then(|column| column.as_binary_opt::<i32>());
        for receipt in receipts
            .ok_or_else(|| Error::invalid("the cluster gave no receipts"))?
            .iter()
            .flatten()
        {
            parts.push(wire::decode(receipt)?);
        }
    }
    let schema = state.optimize(plan)?.schema().inner().clone();
    Ok(Some((Box::pin(EmptyRecordBatchStream::new(schema)), parts)))
}
