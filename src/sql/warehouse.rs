//! Hive's and MaxCompute's `CREATE TABLE`, as a Parquet table in the folder `dfmongo.warehouse`.

use datafusion::sql::parser::{CreateExternalTable, Statement as Parsed};
use datafusion::sql::sqlparser::ast::{
    ColumnDef, CreateTable, HiveDistributionStyle, ObjectName, Statement as Sql,
};

use super::Statement;
use crate::error::{Result, refuse};
use crate::options::unquoted;
use crate::schema::quote_name;

/// A table that a statement declares, and whose rows outlast the session.
pub(crate) struct Declared {
    pub name: String,
    /// The name and the SQL type of each column that is not a partition column.
    pub columns: Vec<(String, String)>,
    pub partitioned_by: Vec<String>,
    /// It has no LOCATION of its own.
    pub needs_folder: bool,
}

impl Statement {
    /// The stored table that this statement declares, if it declares one.
    pub(crate) fn declared_table(&self) -> Option<Declared> {
        let create = match &self.parsed {
            Parsed::CreateExternalTable(create) => create.clone(),
            Parsed::Statement(sql)
                if let Sql::CreateTable(create) = &**sql
                    && is_stored(create) =>
            {
                as_external(create, "")
            }
            _ => return None,
        };
        let partitioned_by: Vec<_> = create
            .table_partition_cols
            .iter()
            .map(|name| unquoted(name))
            .collect();
        let columns = create
            .columns
            .iter()
            .filter(|column| !partitioned_by.contains(&column.name.value))
            .map(|column| (column.name.value.clone(), column.data_type.to_string()))
            .collect();
        Some(Declared {
            name: last_name(&create.name),
            columns,
            partitioned_by,
            needs_folder: !matches!(self.parsed, Parsed::CreateExternalTable(_)),
        })
    }
}

/// The folder of a table in the warehouse. A name that could lead out of it is refused.
pub(crate) fn folder_under(warehouse: &str, table: &str) -> Result<String> {
    if table.is_empty() || table.starts_with('.') || table.contains(['/', '\\', '%', '?', '#']) {
        refuse!("the table name '{table}' cannot be the name of a folder");
    }
    Ok(format!("{}/{table}/", warehouse.trim_end_matches('/')))
}

/// The Parquet table that `create` stands for, or `None` if DataFusion keeps it in memory.
pub(super) fn in_warehouse(
    create: &CreateTable,
    warehouse: &str,
) -> Result<Option<CreateExternalTable>> {
    if warehouse.is_empty() && !partition_columns(create).is_empty() {
        refuse!(
            "a partitioned table needs a folder",
            advice = "SET dfmongo.warehouse = 'lake/', or write CREATE EXTERNAL TABLE ... \
                      STORED AS PARQUET LOCATION '...'"
        );
    }
    if warehouse.is_empty() || !is_stored(create) {
        return Ok(None);
    }
    let folder = folder_under(warehouse, &last_name(&create.name))?;
    Ok(Some(as_external(create, &folder)))
}

fn last_name(name: &ObjectName) -> String {
    let last = name.0.last().and_then(|part| part.as_ident());
    last.map(|part| part.value.clone()).unwrap_or_default()
}

/// Whether the statement declares a lasting table by its columns, as Hive's do.
fn is_stored(create: &CreateTable) -> bool {
    create.query.is_none() && !create.temporary && !create.columns.is_empty()
}

fn partition_columns(create: &CreateTable) -> &[ColumnDef] {
    match &create.hive_distribution {
        HiveDistributionStyle::PARTITIONED { columns } => columns,
        _ => &[],
    }
}

/// The same table as a Parquet table at `location`. A MaxCompute project in its name is dropped.
fn as_external(create: &CreateTable, location: &str) -> CreateExternalTable {
    let partition_columns = partition_columns(create);
    CreateExternalTable {
        name: ObjectName(create.name.0.last().cloned().into_iter().collect()),
        columns: [&create.columns, partition_columns].concat(),
        file_type: "PARQUET".to_owned(),
        locations: vec![location.to_owned()],
        table_partition_cols: partition_columns
            .iter()
            .map(|column| quote_name(&column.name.value))
            .collect(),
        order_exprs: Vec::new(),
        if_not_exists: create.if_not_exists,
        or_replace: create.or_replace,
        temporary: false,
        unbounded: false,
        options: Vec::new(),
        constraints: Vec::new(),
    }
}
