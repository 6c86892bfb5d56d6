//! Settles a table's columns from its column list, its mapping and its documents.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::datatypes::DataType;

use super::{MongoTable, TableBuilder};
use crate::decode::Decoder;
use crate::error::{ErrorKind, Result, refuse};
use crate::raw::Value;
use crate::schema::infer::Profile;
use crate::schema::{
    Column, MAX_COLUMNS, Origin, Path, Rules, check_supported, schema_of, sql_type,
};
use crate::source::{Dataset, OpenDataset};
use crate::statement::Progress;
use crate::table::scan::TableSpec;

static NEXT_TABLE_ID: AtomicU64 = AtomicU64::new(0);

/// The documents that a table's columns were settled from.
#[derive(Clone, Debug)]
pub(crate) struct Evidence {
    pub profile: Arc<Profile>,
    /// They were all that the source had.
    pub whole: bool,
    /// Top-level fields that get a column however rare they are.
    pub wanted: Vec<String>,
}

impl TableBuilder {
    pub(crate) fn infers(&self) -> bool {
        self.schema.is_none()
            && self
                .mapping
                .as_ref()
                .is_none_or(|mapping| mapping.has_untyped())
    }

    pub(crate) async fn build_reporting_to(self, progress: &Progress) -> Result<MongoTable> {
        let (source, rules) = (self.source()?, self.rules()?);
        // A fault in the declaration is reported without waiting for the server.
        let declared = if self.infers() {
            None
        } else {
            Some(self.columns(&rules, &Profile::default(), &[])?)
        };
        let opened = match source.open().await {
            Err(error)
                if error.kind() == ErrorKind::NotFound
                    && self.create
                    && matches!(source, Dataset::Server { .. }) =>
            {
                OpenDataset::Collections(Vec::new())
            }
            opened => opened?,
        };
        let look = async {
            match &declared {
                None if self.infer_all => Ok((
                    opened.census(u64::MAX, progress).await?.unwrap_or_default(),
                    true,
                )),
                None => opened.sample().await,
                Some(columns) => match opened.glance().await? {
                    profile
                        if declared_paths(columns)
                            .iter()
                            .all(|path| profile.spelling_of(path).as_ref() == Some(path)) =>
                    {
                        Ok((profile, false))
                    }
                    _ => opened.sample().await,
                },
            }
        };
        let (profile, whole) = look
            .await
            .map_err(|error: crate::Error| error.at(&source))?;
        self.finish(
            source,
            Evidence {
                profile: Arc::new(profile),
                whole,
                wanted: Vec::new(),
            },
        )
    }

    pub(crate) fn finish(self, source: Dataset, evidence: Evidence) -> Result<MongoTable> {
        let rules = self.rules()?;
        let columns = self.columns(&rules, &evidence.profile, &evidence.wanted)?;
        for path in declared_paths(&columns) {
            if let Some(other) = evidence
                .profile
                .spelling_of(&path)
                .filter(|seen| *seen != path)
            {
                refuse!(
                    "no sampled document of {source} has the field {path}, but some have {other}. Names match as typed: write \"{other}\""
                );
            }
        }
        let table = TableSpec {
            schema: schema_of(&columns),
            rejects: self
                .rejects
                .as_deref()
                .map(|folder| self.locate(folder))
                .transpose()?,
            max_errors: self.max_errors,
            pushdown: self.pushdown,
            profile: evidence.profile.clone(),
            id: NEXT_TABLE_ID.fetch_add(1, Ordering::Relaxed),
            source,
            columns,
            rules,
        };
        Ok(MongoTable {
            table: Arc::new(table),
            origin: Arc::new((self, evidence)),
            ends: Vec::new(),
        })
    }

    fn columns(&self, rules: &Rules, profile: &Profile, wanted: &[String]) -> Result<Vec<Column>> {
        let columns = match (&self.schema, &self.mapping) {
            (None, None) => {
                let mut columns = profile.columns(&rules.zone, wanted);
                let rest_is_empty = columns.len() > profile.distinct_fields().max(1);
                columns.pop_if(|_| self.rest_only_if_needed && rest_is_empty);
                return Ok(columns);
            }
            (None, Some(mapping)) => mapping.alone(
                &rules.zone,
                |path| profile.field_at(path, &rules.zone),
                |path| profile.at(&path.0)?.text_form(),
            )?,
            (Some(schema), Some(mapping)) => mapping.with_list(schema.fields())?,
            (Some(schema), None) => schema
                .fields()
                .iter()
                .map(|field| Column::named(field.clone(), false))
                .collect(),
        };
        let leaves = columns
            .iter()
            .map(|column| check_supported(&column.field, 0))
            .sum::<Result<usize>>()?;
        if leaves > MAX_COLUMNS {
            refuse!(
                "the table has {leaves} columns, nested ones included, and the limit is {MAX_COLUMNS}"
            );
        }
        for column in &columns {
            let (name, data_type) = (column.field.name(), column.field.data_type());
            match column.origin {
                Origin::Combine if !data_type.is_string() => {
                    refuse!(
                        "{name} is a combine column, so it must be STRING, not {}",
                        sql_type(data_type)
                    )
                }
                // A constant that does not fit would make every document a misfit.
                Origin::Constant(_) => {
                    let strict = Rules {
                        zone: rules.zone.clone(),
                        ..Rules::default()
                    };
                    if Decoder::new(std::slice::from_ref(column), &strict, false)
                        .decode(Value::document(&[5, 0, 0, 0, 0]))
                        .is_err()
                    {
                        refuse!(
                            "the constant of {name} does not fit {}",
                            sql_type(data_type)
                        );
                    }
                }
                _ => {}
            }
        }
        Ok(columns)
    }
}

/// Each path that is read, down to the members of structs.
fn declared_paths(columns: &[Column]) -> Vec<Path> {
    fn descend(path: Path, data_type: &DataType, paths: &mut Vec<Path>) {
        match data_type {
            DataType::Struct(members) => members
                .iter()
                .for_each(|member| descend(path.join(member.name()), member.data_type(), paths)),
            DataType::List(item) => descend(path, item.data_type(), paths),
            _ => paths.push(path),
        }
    }
    let mut paths = Vec::new();
    columns
        .iter()
        .filter_map(|column| Some((column.path()?, column)))
        .for_each(|(path, column)| descend(path.clone(), column.field.data_type(), &mut paths));
    paths
}
