//! Settles a table's columns from its column list, its mapping and its documents.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::datatypes::{DataType, FieldRef};

use super::scan::TableSpec;
use super::{MongoTable, TableBuilder};
use crate::decode::Decoder;
use crate::error::{ErrorKind, Result, refuse};
use crate::raw::Value;
use crate::raw::time::Zone;
use crate::schema::infer::Profile;
use crate::schema::{
    Column, MAX_COLUMNS, Origin, Path, Rules, check_supported, schema_of, sql_type,
};
use crate::source::{Dataset, OpenDataset};
use crate::statement::Progress;

/// The BSON of `{}`.
const EMPTY_DOCUMENT: &[u8] = &[5, 0, 0, 0, 0];

static NEXT_TABLE_ID: AtomicU64 = AtomicU64::new(0);

/// What is known of the documents that a table's columns were settled from.
#[derive(Clone, Debug)]
pub(super) struct Evidence {
    pub profile: Arc<Profile>,
    /// Whether they were all that the dataset had.
    pub whole: bool,
    /// Top-level fields that get a column however rare they are.
    pub wanted: Vec<String>,
}

impl Evidence {
    fn new(profile: Profile, whole: bool) -> Self {
        Self {
            profile: Arc::new(profile),
            whole,
            wanted: Vec::new(),
        }
    }
}

impl TableBuilder {
    /// Whether the type of any column is left to inference.
    pub(super) fn infers(&self) -> bool {
        let mapping = self.mapping.as_ref();
        self.schema.is_none() && mapping.is_none_or(|mapping| mapping.has_untyped())
    }

    /// Builds the table. If every document must be read for that, `progress` counts them.
    pub(crate) async fn build_reporting_to(self, progress: &Progress) -> Result<MongoTable> {
        let dataset = self.dataset()?;
        let rules = self.rules()?;
        // A fault in the declaration is reported without waiting for the server.
        let declared = if self.infers() {
            None
        } else {
            Some(self.columns(&rules, &Profile::default(), &[])?)
        };
        let opened = self.open(&dataset).await?;
        let evidence = self
            .gather_evidence(&opened, declared.as_deref(), progress)
            .await
            .map_err(|error| error.at(&dataset))?;
        self.finish(dataset, evidence)
    }

    /// Opens the dataset. A collection that the first `INSERT` will create is opened as empty.
    async fn open(&self, dataset: &Dataset) -> Result<OpenDataset> {
        let may_be_absent = self.create && matches!(dataset, Dataset::Server { .. });
        match dataset.open().await {
            Err(error) if may_be_absent && error.kind() == ErrorKind::NotFound => {
                Ok(OpenDataset::Collections(Vec::new()))
            }
            opened => opened,
        }
    }

    /// Reads as few documents as will do.
    ///
    /// Declared columns need only a check of their spelling, which the first few documents give if
    /// they have every path.
    async fn gather_evidence(
        &self,
        opened: &OpenDataset,
        declared: Option<&[Column]>,
        progress: &Progress,
    ) -> Result<Evidence> {
        if let Some(columns) = declared {
            let profile = opened.glance().await?;
            let is_seen = |path: &Path| profile.spelling_of(path).as_ref() == Some(path);
            if leaf_paths(columns).iter().all(is_seen) {
                return Ok(Evidence::new(profile, false));
            }
        } else if self.infer_all {
            let profile = opened.census(u64::MAX, progress).await?;
            return Ok(Evidence::new(profile.unwrap_or_default(), true));
        }
        let (profile, whole) = opened.sample().await?;
        Ok(Evidence::new(profile, whole))
    }

    /// Makes the table from what has been read of its dataset.
    pub(super) fn finish(self, dataset: Dataset, evidence: Evidence) -> Result<MongoTable> {
        let rules = self.rules()?;
        let columns = self.columns(&rules, &evidence.profile, &evidence.wanted)?;
        check_spelling(&columns, &evidence.profile, &dataset)?;
        let rejects = self.rejects.as_deref().map(|folder| self.locate(folder));
        tracing::debug!(
            table = %dataset,
            columns = columns.len(),
            inferred = self.infers(),
            documents_seen = evidence.profile.present,
            "settled a table's columns"
        );
        let spec = TableSpec {
            dataset,
            schema: schema_of(&columns),
            columns,
            rules,
            max_errors: self.max_errors,
            rejects: rejects.transpose()?,
            pushdown: self.pushdown,
            profile: evidence.profile.clone(),
            id: NEXT_TABLE_ID.fetch_add(1, Ordering::Relaxed),
        };
        Ok(MongoTable::new(spec, self, evidence))
    }

    /// The columns of the list and the mapping. `profile` fills in what those leave open.
    fn columns(&self, rules: &Rules, profile: &Profile, wanted: &[String]) -> Result<Vec<Column>> {
        let zone = &rules.zone;
        let columns = match (&self.schema, &self.mapping) {
            (None, None) => return Ok(self.inferred_columns(zone, profile, wanted)),
            (None, Some(mapping)) => mapping.alone(
                zone,
                |path| profile.field_at(path, zone),
                |path| profile.at(&path.0)?.text_form(),
            )?,
            (Some(schema), Some(mapping)) => mapping.with_list(schema.fields())?,
            (Some(schema), None) => schema
                .fields()
                .iter()
                .map(|field| listed_column(field, profile))
                .collect(),
        };
        check_declared(&columns, zone)?;
        Ok(columns)
    }

    fn inferred_columns(&self, zone: &Zone, profile: &Profile, wanted: &[String]) -> Vec<Column> {
        let mut columns = profile.columns(zone, wanted);
        // The last column is `_rest`, which holds nothing if each field has a column before it.
        let rest_is_empty = columns.len() > profile.distinct_fields().max(1);
        if self.rest_only_if_needed && rest_is_empty {
            columns.pop();
        }
        columns
    }
}

/// A column of a list that has no mapping. A name with dots is a path, unless a field has it.
fn listed_column(field: &FieldRef, profile: &Profile) -> Column {
    let name = field.name();
    let path = Path(name.split('.').map(str::to_owned).collect());
    let is_path = path.0.len() > 1
        && !path.0.iter().any(String::is_empty)
        && profile.spelling_of(&Path::field(name)).is_none();
    if is_path {
        Column::new(field.clone(), Origin::Path(path), false)
    } else {
        Column::named(field.clone(), false)
    }
}

/// Refuses declared columns that could not be read.
fn check_declared(columns: &[Column], zone: &Zone) -> Result<()> {
    let mut leaves = 0;
    for column in columns {
        leaves += check_supported(&column.field, 0)?;
    }
    if leaves > MAX_COLUMNS {
        refuse!(
            "the table has {leaves} columns, nested ones included, and the limit is {MAX_COLUMNS}"
        );
    }
    for column in columns {
        let name = column.field.name();
        let data_type = column.field.data_type();
        if column.origin == Origin::Combine && !data_type.is_string() {
            let found = sql_type(data_type);
            refuse!("{name} is a combine column, so it must be STRING, not {found}");
        }
        // A constant that does not fit would make every document a misfit.
        if matches!(column.origin, Origin::Constant(_)) && !constant_fits(column, zone) {
            let declared = sql_type(data_type);
            refuse!("the constant of {name} does not fit {declared}");
        }
    }
    Ok(())
}

/// Tries a constant column on one document, by the rule that fails at a misfit.
fn constant_fits(column: &Column, zone: &Zone) -> bool {
    let strict = Rules {
        zone: zone.clone(),
        ..Rules::default()
    };
    Decoder::new(slice::from_ref(column), &strict, false)
        .decode(Value::document(EMPTY_DOCUMENT))
        .is_ok()
}

/// Refuses a path that the documents have only in another letter case, as it would read only NULL.
fn check_spelling(columns: &[Column], profile: &Profile, dataset: &Dataset) -> Result<()> {
    for path in leaf_paths(columns) {
        if let Some(seen) = profile.spelling_of(&path)
            && seen != path
        {
            refuse!(
                "no sampled document of {dataset} has the field {path}, but some have {seen}",
                advice = "Names match as typed: write \"{seen}\""
            );
        }
    }
    Ok(())
}

/// Each path that the columns read, down to the members of structs.
fn leaf_paths(columns: &[Column]) -> Vec<Path> {
    let mut paths = Vec::new();
    for column in columns {
        if let Some(path) = column.path() {
            push_leaf_paths(path.clone(), column.field.data_type(), &mut paths);
        }
    }
    paths
}

fn push_leaf_paths(path: Path, data_type: &DataType, paths: &mut Vec<Path>) {
    match data_type {
        DataType::Struct(members) => {
            for member in members {
                push_leaf_paths(path.join(member.name()), member.data_type(), paths);
            }
        }
        DataType::List(item) => push_leaf_paths(path, item.data_type(), paths),
        _ => paths.push(path),
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::Field;

    use super::*;

    fn column(data_type: DataType, origin: Origin) -> Column {
        Column::new(Arc::new(Field::new("c", data_type, true)), origin, false)
    }

    #[test]
    fn paths_go_through_lists_to_the_members_of_structs() {
        let members = ["sku", "count"].map(|name| Field::new(name, DataType::Utf8, true));
        let items = DataType::new_list(DataType::Struct(members.to_vec().into()), true);
        let columns = [
            column(DataType::Utf8, Origin::Path(Path::field("_id"))),
            column(items, Origin::Path(Path::field("items"))),
            column(DataType::Utf8, Origin::Combine),
        ];
        let paths: Vec<_> = leaf_paths(&columns).iter().map(Path::to_string).collect();
        assert_eq!(paths, ["_id", "items.sku", "items.count"]);
    }

    #[test]
    fn a_column_that_no_document_could_fill_is_refused() {
        let constant = |text: &str| Origin::Constant(text.to_owned());
        let cases = [
            (constant("7"), None),
            (constant("x"), Some("the constant of c does not fit INT")),
            (
                Origin::Combine,
                Some("c is a combine column, so it must be STRING, not INT"),
            ),
        ];
        for (origin, expected) in cases {
            let columns = [column(DataType::Int32, origin)];
            let error = check_declared(&columns, &Zone::default()).err();
            assert_eq!(error.as_ref().map(|error| error.message()), expected);
        }
    }
}
