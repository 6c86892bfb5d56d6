//! A folder of Parquet files as a table.
//!
//! DataFusion's own `ListingTable` caches its file list, reads staged files, passes over files at the wrong depth, and
//! holds partition columns to be never NULL. This one lists the files that the writer means, on every scan.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchema;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::listing::helpers::{expr_applicable_for_cols, filter_partitioned_file};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use futures::future::join_all;
use object_store::ObjectMeta;

use super::hive::{Folder, steady_data_files};
use super::write::{Format, WriteOptions, commit, drift};
use crate::error::{Error, ErrorKind, Result, refuse, suggestion};
use crate::files::Location;
use crate::schema::{BSON_TYPE_KEY, tagged};
use crate::statement::Progress;

#[derive(Debug)]
pub(crate) struct ParquetTable {
    folder: Folder,
    schema: TableSchema,
    pub options: WriteOptions,
    pub definition: Option<String>,
}

impl ParquetTable {
    /// With no `columns`, they are those of the files, and the partition columns those of the folders, as text.
    pub async fn new(
        state: &dyn Session,
        root: Location,
        columns: &Fields,
        partitioned_by: &[String],
    ) -> Result<Self> {
        let mut folder = Folder {
            root,
            extension: Format::Parquet.extension(),
            prefix: None,
            partitioned_by: Vec::new(),
        };
        let data: SchemaRef = if columns.is_empty() {
            let files = steady_data_files(&folder.root, folder.extension).await?;
            let Some(first) = files.first() else {
                return Err(Error::new(
                    ErrorKind::NotFound,
                    format!(
                        "{} holds no Parquet files to take the columns from",
                        folder.root
                    ),
                ));
            };
            let names = folder
                .partition_of(first)
                .split('/')
                .filter_map(|folder| Some(folder.split_once('=')?.0));
            folder.partitioned_by = names
                .map(|name| Arc::new(Field::new(name, DataType::Utf8, true)))
                .collect();
            let merged = format(state)
                .infer_schema(state, &folder.root.store, &files)
                .await?;
            let merged = with_bson_types(&merged, &folder.root, &files).await;
            // A column that was added is NULL in the older files.
            let fields = merged.fields().iter().filter(|field| {
                folder
                    .partitioned_by
                    .iter()
                    .all(|partition| partition.name() != field.name())
            });
            Arc::new(Schema::new(
                fields
                    .map(|field| field.as_ref().clone().with_nullable(true))
                    .collect::<Fields>(),
            ))
        } else {
            for name in partitioned_by {
                let Some((_, field)) = columns.find(name) else {
                    refuse!(
                        "the partition column {name} is not in the column list{}",
                        suggestion(name, columns.iter().map(|field| field.name()))
                    );
                };
                folder.partitioned_by.push(field.clone());
            }
            Arc::new(Schema::new(
                columns
                    .iter()
                    .filter(|field| !partitioned_by.contains(field.name()))
                    .cloned()
                    .collect::<Fields>(),
            ))
        };
        let schema = TableSchema::builder(data)
            .with_table_partition_cols(folder.partitioned_by.clone())
            .build();
        Ok(Self {
            folder,
            schema,
            options: WriteOptions::new(Format::Parquet),
            definition: None,
        })
    }

    pub fn root(&self) -> &Location {
        &self.folder.root
    }

    pub fn partitioned_by(&self) -> &[FieldRef] {
        &self.folder.partitioned_by
    }

    fn prunes_by(&self, filter: &Expr) -> bool {
        let names: Vec<_> = self
            .partitioned_by()
            .iter()
            .map(|field| field.name().as_str())
            .collect();
        !names.is_empty() && expr_applicable_for_cols(&names, filter)
    }

    async fn files(&self, filters: &[Expr]) -> Result<Vec<PartitionedFile>> {
        let filters: Vec<_> = filters
            .iter()
            .filter(|filter| self.prunes_by(filter))
            .cloned()
            .map(unnormalize_col)
            .collect();
        let (schema, mut kept) = (
            DFSchema::try_from(Schema::new(self.partitioned_by()))?,
            Vec::new(),
        );
        for meta in steady_data_files(self.root(), self.folder.extension).await? {
            let values = self.folder.values_of(&meta)?;
            let mut file = PartitionedFile::from(meta);
            file.partition_values = values;
            kept.extend(if filters.is_empty() {
                Some(file)
            } else {
                filter_partitioned_file(file, &filters, &schema)?
            });
        }
        Ok(kept)
    }
}

/// DataFusion drops the metadata of top-level fields, which says what text was read from. It is put back where the
/// newest files agree on it.
pub(crate) async fn with_bson_types(
    schema: &Schema,
    place: &Location,
    files: &[ObjectMeta],
) -> SchemaRef {
    let mut newest = files.to_vec();
    newest.sort_unstable_by_key(|file| std::cmp::Reverse(file.last_modified));
    let footers = join_all(
        newest
            .iter()
            .take(8)
            .map(|file| drift::schema_of(place, file)),
    )
    .await;
    let restore = |field: &FieldRef| {
        let written = footers
            .iter()
            .flatten()
            .filter_map(|footer| footer.field_with_name(field.name()).ok());
        let mut tags = written
            .map(|field| field.metadata().get(BSON_TYPE_KEY))
            .filter(|tag| tag.is_none_or(|tag| tag != "null"));
        match tags.next().flatten() {
            Some(first) if tags.all(|tag| tag == Some(first)) => {
                Arc::new(tagged(field.as_ref().clone(), first))
            }
            _ => field.clone(),
        }
    };
    Arc::new(Schema::new(
        schema.fields().iter().map(restore).collect::<Fields>(),
    ))
}

fn format(state: &dyn Session) -> ParquetFormat {
    ParquetFormat::new().with_options(state.default_table_options().parquet)
}

#[async_trait]
impl TableProvider for ParquetTable {
    fn schema(&self) -> SchemaRef {
        self.schema.table_schema().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.definition.as_deref()
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        Ok(filters
            .iter()
            .map(|filter| {
                if self.prunes_by(filter) {
                    TableProviderFilterPushDown::Exact
                } else {
                    TableProviderFilterPushDown::Unsupported
                }
            })
            .collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        if commit::pending(self.root()).await?.is_some() {
            crate::statement::StatementContext::of(state.config()).progress.clone().notice(format!(
                "a commit to {} is under way or was cut short, so only part of it may show; the next write finishes it",
                self.root()
            ));
        }
        let files = self.files(filters).await?;
        if files.is_empty() {
            return Ok(Arc::new(EmptyExec::new(
                datafusion::common::project_schema(&self.schema(), projection)?,
            )));
        }
        let format = format(state);
        let config = FileScanConfigBuilder::new(
            self.root().store_url.clone(),
            format.file_source(self.schema.clone()),
        )
        .with_file_groups(FileGroup::new(files).split_files(state.config().target_partitions()))
        .with_projection_indices(projection.cloned())?
        .with_limit(limit);
        format.create_physical_plan(state, config.build()).await
    }
}
