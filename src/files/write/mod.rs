//! The partitioned writer. It knows nothing of MongoDB.
//!
//! Rows go to staged files that no reader sees. One commit then publishes them, or they are removed.

pub(super) mod commit;
pub(super) mod drift;
mod encoding;
mod files;
mod lease;
mod options;
pub(crate) mod parts;
mod split;
mod stage;
mod swap;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use self::commit::Journal;
use self::files::{Files, Output};
pub use self::options::parse_size;
pub(crate) use self::options::{COPY_OPTIONS, Format, WRITE_OPTIONS, WriteOptions};
pub(crate) use self::parts::Part;
use self::split::Splitter;
use self::stage::Stage;
use crate::error::{Error, ErrorKind, Result, refuse};
use crate::files::Location;
use crate::files::hive::partition_name;
use crate::files::hive::{Existing, Folder};
use crate::schema::map_leaves;
use crate::statement::{Written, WrittenPartition};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Mode {
    /// There must be no data yet.
    Create,
    Append,
    Overwrite,
}

#[derive(Clone, Debug)]
pub(crate) struct PartitionColumn {
    pub field: FieldRef,
    /// Without one, the value comes with each row.
    pub fixed: Option<ScalarValue>,
}

/// One write. Its input has the data columns, then the partition columns that are not fixed.
#[derive(Clone, Debug)]
pub(crate) struct FileWrite {
    pub target: Location,
    pub single_file: bool,
    pub partitioned_by: Vec<PartitionColumn>,
    pub mode: Mode,
    pub options: WriteOptions,
    pub allow_empty_overwrite: bool,
    /// The rows come in part from the target itself.
    pub reads_target: bool,
    pub threads: usize,
    /// Its memory pool and its disk manager hold the rows that wait to be encoded.
    pub runtime: Arc<RuntimeEnv>,
}

/// The rows to write here, and what other processes have staged with the [`PartWriter`].
pub(crate) type Input = (SendableRecordBatchStream, Vec<Part>);

#[derive(Serialize, Deserialize)]
struct Tally {
    rows: u64,
    /// For each data column.
    all_null: Vec<bool>,
}

struct Staged {
    written: Written,
    outputs: Vec<Output>,
    at_start: Existing,
}

impl FileWrite {
    pub fn new(
        target: Location,
        mode: Mode,
        options: WriteOptions,
        runtime: Arc<RuntimeEnv>,
    ) -> Self {
        Self {
            runtime,
            target,
            single_file: false,
            partitioned_by: Vec::new(),
            mode,
            options,
            allow_empty_overwrite: false,
            reads_target: false,
            threads: 2,
        }
    }

    /// Stops and cleans up if `cancelled` resolves before the commit. Once begun, a commit is finished.
    ///
    /// `input` is started only after any commit that was cut short has been finished, since it may read the target.
    pub async fn run<F: Future<Output = Result<Input>>>(
        self,
        input: impl FnOnce(String) -> F,
        cancelled: impl Future<Output = ()>,
    ) -> Result<Written> {
        let mut cancelled = std::pin::pin!(async {
            cancelled.await;
            Error::new(ErrorKind::Interrupted, "cancelled")
        });
        let outcome = async {
            let root = if self.single_file {
                self.target.parent()?
            } else {
                self.target.clone()
            };
            let swaps_root = !self.single_file
                && self.partitioned_by.is_empty()
                && self.options.file_prefix.is_none();
            let stage = tokio::select! {
                biased;
                stage = Stage::begin(root, swaps_root) => stage?,
                error = &mut cancelled => return Err(error),
            };
            let mut files = Files::new(&self, &stage.root, &stage.id, 0);
            let staged = tokio::select! {
                staged = self.stage(&stage, &mut files, input) => staged,
                error = &mut cancelled => Err(error),
            };
            files.abandon().await;
            match staged {
                Ok(staged) => self.publish(stage, staged).await,
                Err(error) => {
                    stage.discard().await;
                    Err(error)
                }
            }
        };
        outcome.await.map_err(|error| self.explain(error))
    }

    fn explain(&self, error: Error) -> Error {
        if error.kind() == ErrorKind::Storage {
            error.at(format!("writing {}", self.target))
        } else {
            error
        }
    }

    fn folder(&self) -> Folder {
        Folder {
            root: self.target.clone(),
            extension: self.options.format.extension(),
            prefix: self.options.file_prefix.clone(),
            partitioned_by: self
                .partitioned_by
                .iter()
                .map(|column| column.field.clone())
                .collect(),
        }
    }

    /// The data columns, in types that every Parquet reader knows.
    fn file_schema(&self, input: &Schema) -> Result<SchemaRef> {
        fn portable(data_type: &DataType) -> DataType {
            match data_type {
                DataType::Utf8View => DataType::Utf8,
                DataType::BinaryView => DataType::Binary,
                DataType::Timestamp(TimeUnit::Second, zone) => {
                    DataType::Timestamp(TimeUnit::Millisecond, zone.clone())
                }
                DataType::Dictionary(_, values) => portable(values),
                other => other.clone(),
            }
        }
        let data = &input.fields()[..input.fields().len()
            - self
                .partitioned_by
                .iter()
                .filter(|column| column.fixed.is_none())
                .count()];
        let mut names = HashSet::new();
        if let Some(repeated) = input
            .fields()
            .iter()
            .find(|field| !names.insert(field.name()))
        {
            refuse!(
                "two columns are called {}; rename one with AS",
                repeated.name()
            );
        }
        if data.is_empty() {
            refuse!("every column is a partition column, which leaves none for the files");
        }
        let fields = data.iter().map(|field| {
            field
                .as_ref()
                .clone()
                .with_data_type(map_leaves(field.data_type(), &portable))
                .with_nullable(true)
        });
        Ok(Arc::new(Schema::new(fields.collect::<Fields>())))
    }

    /// Writes the staged files, and makes every check that could refuse the commit.
    async fn stage<F: Future<Output = Result<Input>>>(
        &self,
        stage: &Stage,
        files: &mut Files<'_>,
        input: impl FnOnce(String) -> F,
    ) -> Result<Staged> {
        let fixed: Option<Vec<_>> = self
            .partitioned_by
            .iter()
            .map(|column| column.fixed.clone())
            .collect();
        let named = fixed
            .map(|values| {
                partition_name(
                    self.partitioned_by
                        .iter()
                        .map(|column| &column.field)
                        .zip(&values),
                )
            })
            .transpose()?;
        // What can be refused without the rows is refused before they are read.
        let at_start = self.existing(stage).await?;
        let (input, parts) = input(stage.id.clone()).await?;
        let schema = &self.file_schema(&input.schema())?;
        if named.is_some() || self.mode != Mode::Overwrite {
            self.check_drift(
                &at_start,
                schema,
                named.iter().map(String::as_str).collect(),
            )
            .await?;
        }

        let staged_elsewhere = || {
            parts
                .iter()
                .flat_map(|part| &part.outputs)
                .map(|output| output.name.as_str())
        };
        let named = named.filter(|_| {
            (self.mode != Mode::Append || self.single_file) && staged_elsewhere().next().is_none()
        });
        let (
            mut splitter,
            Tally {
                mut rows,
                mut all_null,
            },
        ) = self.split(input, schema.clone(), named, files).await?;
        for part in &parts {
            rows += part.tally.rows;
            all_null
                .iter_mut()
                .zip(&part.tally.all_null)
                .for_each(|(all, there)| *all &= there);
        }

        // Before the last row group, with which the upload of a single file would complete.
        let (existing, names) = (
            self.existing(stage).await?,
            splitter
                .names()
                .chain(staged_elsewhere())
                .collect::<HashSet<_>>(),
        );
        self.check_drift(&existing, schema, names.clone()).await?;
        let counts: Vec<_> = names
            .into_iter()
            .map(|name| {
                self.rows_to_replace(&existing, name, rows)
                    .map_ok(|old| (name.to_owned(), old))
            })
            .collect();
        let old_rows: HashMap<_, _> = stream::iter(counts)
            .buffer_unordered(16)
            .try_collect()
            .await?;
        files.write_from(&mut splitter).await?;
        if !parts.is_empty() {
            parts::check_arrived(stage, &parts).await?;
        }
        let mut outputs = parts::merge(
            files
                .finish()
                .await?
                .into_iter()
                .chain(parts.into_iter().flat_map(|part| part.outputs)),
        );

        let mut written = Written {
            location: self.target.to_string(),
            rows,
            ..Written::default()
        };
        for output in &mut outputs {
            output.folder = existing.spelling_of(&output.name)?;
            written.files += output.files.len() as u64;
            written.bytes += output.bytes;
            written.partitions.push(WrittenPartition {
                name: output.folder.clone(),
                old_rows: old_rows[&output.name],
                new_rows: output.rows,
            });
        }
        let null_columns = schema
            .fields()
            .iter()
            .zip(all_null)
            .filter(|(_, all_null)| *all_null && rows > 0);
        written.null_columns = null_columns
            .map(|(field, _)| field.name().clone())
            .collect();
        Ok(Staged {
            written,
            outputs,
            at_start,
        })
    }

    /// Reads all of `input`. Each partition's last row group is left in the splitter.
    async fn split(
        &self,
        mut input: SendableRecordBatchStream,
        schema: SchemaRef,
        named: Option<String>,
        files: &mut Files<'_>,
    ) -> Result<(Splitter<'_>, Tally)> {
        let mut tally = Tally {
            rows: 0,
            all_null: vec![true; schema.fields().len()],
        };
        let mut splitter = Splitter::new(self, schema, &input.schema(), named)?;
        while let Some(batch) = input.try_next().await? {
            let columns = tally.all_null.iter_mut().zip(batch.columns());
            columns.for_each(|(all, array)| *all &= array.logical_null_count() == array.len());
            tally.rows += batch.num_rows() as u64;
            splitter.push(&batch)?;
            files.write_from(&mut splitter).await?;
        }
        drop(input);
        splitter.finish().map(|()| (splitter, tally))
    }

    /// Refuses to replace rows with none.
    async fn rows_to_replace(
        &self,
        existing: &Existing,
        partition: &str,
        new_rows: u64,
    ) -> Result<Option<u64>> {
        if self.mode != Mode::Overwrite {
            return Ok(None);
        }
        let files = existing.files_of(partition);
        let old_rows = drift::count_rows(&self.target, files, self.options.format).await;
        if new_rows == 0
            && old_rows.map_or(!files.is_empty(), |rows| rows > 0)
            && !self.allow_empty_overwrite
        {
            refuse!(
                "the query gave no rows, which would wipe those of {}; nothing was changed. To allow it: SET dfmongo.allow_empty_overwrite = true",
                self.target.join(partition)?
            );
        }
        Ok(old_rows)
    }

    /// The data that is there, once any commit that was cut short has been finished.
    async fn existing(&self, stage: &Stage) -> Result<Existing> {
        let existing = if self.single_file {
            stage.sweep().await?;
            Existing::of_file(&self.target).await?
        } else {
            commit::finish_pending(stage).await?;
            stage.sweep().await?;
            self.folder().existing().await?
        };
        match self.mode {
            _ if existing.is_empty() => Ok(existing),
            Mode::Create => Err(already_there(&self.target)),
            Mode::Append if self.single_file => refuse!(
                "{} is one file, which cannot be appended to; write to a folder, whose name ends in /",
                self.target
            ),
            _ => Ok(existing),
        }
    }

    async fn check_drift(
        &self,
        existing: &Existing,
        schema: &Schema,
        mut replaced: HashSet<&str>,
    ) -> Result<()> {
        replaced.retain(|_| self.mode == Mode::Overwrite);
        if self.options.format != Format::Parquet {
            return Ok(());
        }
        drift::check(&self.target, existing.files_except(&replaced), schema).await
    }

    async fn publish(
        &self,
        stage: Stage,
        Staged {
            written,
            outputs,
            at_start,
        }: Staged,
    ) -> Result<Written> {
        if self.single_file {
            let published = stage.publish_file(&self.target, self.mode).await;
            stage.discard().await;
            return published.map(|()| written);
        }
        let journal = Journal::new(&stage, self.mode, &self.options, &outputs);
        // Another writer may have committed since the first look.
        let still_allowed = async {
            if self.mode == Mode::Append || self.mode == Mode::Overwrite && !self.reads_target {
                return Ok(());
            }
            match self.folder().existing().await? {
                now if self.mode == Mode::Create && !now.is_empty() => {
                    Err(already_there(&self.target))
                }
                now if outputs.iter().any(|output| {
                    now.files_of(&output.name) != at_start.files_of(&output.name)
                }) =>
                {
                    refuse!(
                        "another write changed {} while this statement was reading it; nothing was changed, so run it again",
                        self.target
                    )
                }
                _ => Ok(()),
            }
        };
        commit::commit(stage, journal, still_allowed)
            .await
            .map(|()| written)
    }
}

fn already_there(target: &Location) -> Error {
    Error::invalid(format!(
        "{target} already holds data; add OPTIONS (mode 'overwrite') or OPTIONS (mode 'append')"
    ))
}
