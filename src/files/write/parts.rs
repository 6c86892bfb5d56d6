//! A write whose files are made by other processes. They stage, and the process that started them commits.
//!
//! Each attempt numbers its files from a random start, and only the attempts that were reported are published. So a
//! task that is run twice leaves no duplicate: its other files go with the stage.

use std::collections::BTreeMap;

use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::runtime_env::RuntimeEnv;
use serde::{Deserialize, Serialize};

use super::files::{Files, Output};
use super::stage::{Stage, is_id};
use super::{FileWrite, Mode, PartitionColumn, Tally, WriteOptions};
use crate::cluster::wire;
use crate::error::{Error, ErrorKind, Result, refuse};
use crate::files::Location;

/// Stages one task's share of an `INSERT` or `COPY`. It is plain data, and holds no credential.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartWriter {
    target: String,
    stage: String,
    /// Each partition column, and its value if that is fixed, as a batch of one row or none.
    partitioned_by: Vec<wire::Bytes>,
    format: super::Format,
    options: Vec<(String, String)>,
}

/// What one task has staged.
#[derive(Serialize, Deserialize)]
pub(crate) struct Part {
    pub(super) tally: Tally,
    pub(super) outputs: Vec<Output>,
}

impl PartWriter {
    pub(crate) fn new(export: &FileWrite, stage: &str) -> Result<Self> {
        let column =
            |column: &PartitionColumn| wire::from_value(&column.field, column.fixed.as_ref());
        Ok(Self {
            target: export.target.absolute(),
            stage: stage.to_owned(),
            partitioned_by: export
                .partitioned_by
                .iter()
                .map(column)
                .collect::<Result<_>>()?,
            format: export.options.format,
            options: export.options.given.clone(),
        })
    }

    /// Its form for a plan.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        wire::encode(self)
    }

    /// The reverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        wire::decode(bytes)
    }

    /// Stages `rows`, and gives the receipt that the session needs to publish them.
    pub async fn write(
        &self,
        rows: SendableRecordBatchStream,
        runtime: &RuntimeEnv,
    ) -> Result<Vec<u8>> {
        if !is_id(&self.stage) {
            refuse!("the plan names no stage");
        }
        let mut options = WriteOptions::new(self.format);
        self.options
            .iter()
            .try_for_each(|(key, value)| options.set(key, value))?;
        let column =
            |bytes| wire::to_value(bytes).map(|(field, fixed)| PartitionColumn { field, fixed });
        let export = FileWrite {
            partitioned_by: self
                .partitioned_by
                .iter()
                .map(column)
                .collect::<Result<_>>()?,
            ..FileWrite::new(
                Location::parse(&self.target, runtime)?,
                Mode::Append,
                options,
                std::sync::Arc::new(runtime.clone()),
            )
        };
        if export
            .target
            .local
            .as_ref()
            .is_some_and(|folder| !folder.exists())
        {
            return Err(not_shared(&export.target));
        }
        let mut files = Files::new(
            &export,
            &export.target,
            &self.stage,
            uuid::Uuid::new_v4().as_u64_pair().1 as usize >> 2,
        );
        let staged = async {
            let schema = export.file_schema(&rows.schema())?;
            let (mut splitter, tally) = export.split(rows, schema, None, &mut files).await?;
            files.write_from(&mut splitter).await?;
            wire::encode(&Part {
                tally,
                outputs: files.finish().await?,
            })
        };
        let receipt = staged.await;
        files.abandon().await;
        receipt.map_err(|error| export.explain(error))
    }
}

fn not_shared(target: &Location) -> Error {
    Error::new(
        ErrorKind::Storage,
        format!(
            "{target} is not the same folder for every process; use an object store or a shared disk"
        ),
    )
}

/// A journal that named a file which is not there could never be finished.
pub(super) async fn check_arrived(stage: &Stage, parts: &[Part]) -> Result<()> {
    let arrived = stage.own_files().await?;
    for number in parts
        .iter()
        .flat_map(|part| &part.outputs)
        .flat_map(|output| &output.files)
    {
        if !arrived.contains(&stage.file(*number)?.path) {
            return Err(not_shared(&stage.root));
        }
    }
    Ok(())
}

/// One for each partition, in the order of their names.
pub(super) fn merge(outputs: impl IntoIterator<Item = Output>) -> Vec<Output> {
    let mut merged = BTreeMap::<String, Output>::new();
    for output in outputs {
        let all = merged.entry(output.name.clone()).or_insert_with(|| Output {
            name: output.name,
            ..Output::default()
        });
        all.files.extend(output.files);
        (all.rows, all.bytes) = (all.rows + output.rows, all.bytes + output.bytes);
    }
    merged.into_values().collect()
}
