//! Hive's and MaxCompute's `CREATE TABLE`, as a Parquet table in the folder `dfmongo.warehouse`.

use datafusion::sql::parser::{CreateExternalTable, Statement as Parsed};
use datafusion::sql::sqlparser::ast::{
    ColumnDef, CreateTable, HiveDistributionStyle, ObjectName, Statement as Sql,
};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Word};

use super::Statement;
use super::copy::unquoted;
use crate::error::{Result, refuse};
use crate::schema::quote_name;

/// A table whose rows outlast the session.
pub(crate) struct Declared {
    pub name: String,
    /// The names and types of those that are not partition columns.
    pub columns: Vec<(String, String)>,
    pub partitioned_by: Vec<String>,
    /// It has no LOCATION of its own.
    pub needs_folder: bool,
}

impl Statement {
    pub(crate) fn declared_table(&self) -> Option<Declared> {
        let (create, needs_folder) = match &self.parsed {
            Parsed::CreateExternalTable(create) => (create.clone(), false),
            Parsed::Statement(sql)
                if let Sql::CreateTable(create) = &**sql
                    && is_stored(create) =>
            {
                (as_external(create, ""), true)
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
            .filter(|column| !partitioned_by.contains(&column.name.value));
        Some(Declared {
            name: last_name(&create.name),
            columns: columns
                .map(|column| (column.name.value.clone(), column.data_type.to_string()))
                .collect(),
            partitioned_by,
            needs_folder,
        })
    }
}

pub(crate) fn folder_under(warehouse: &str, table: &str) -> Result<String> {
    if table.is_empty() || table.starts_with('.') || table.contains(['/', '\\', '%', '?', '#']) {
        refuse!("the table name '{table}' cannot be the name of a folder");
    }
    Ok(format!("{}/{table}/", warehouse.trim_end_matches('/')))
}

fn last_name(name: &ObjectName) -> String {
    name.0
        .last()
        .and_then(|part| part.as_ident())
        .map(|part| part.value.clone())
        .unwrap_or_default()
}

fn is_stored(create: &CreateTable) -> bool {
    create.query.is_none() && !create.temporary && !create.columns.is_empty()
}

fn partition_columns(create: &CreateTable) -> &[ColumnDef] {
    if let HiveDistributionStyle::PARTITIONED { columns } = &create.hive_distribution {
        columns
    } else {
        &[]
    }
}

/// `None` for a table that DataFusion keeps in memory.
pub(super) fn in_warehouse(
    create: &CreateTable,
    warehouse: &str,
) -> Result<Option<CreateExternalTable>> {
    if warehouse.is_empty() && !partition_columns(create).is_empty() {
        refuse!(
            "a partitioned table needs a folder; SET dfmongo.warehouse = 'lake/', or write CREATE EXTERNAL TABLE ... STORED AS PARQUET LOCATION '...'"
        );
    }
    let external = || {
        Ok(as_external(
            create,
            &folder_under(warehouse, &last_name(&create.name))?,
        ))
    };
    (is_stored(create) && !warehouse.is_empty())
        .then(external)
        .transpose()
}

/// A MaxCompute project before the name is dropped.
fn as_external(create: &CreateTable, location: &str) -> CreateExternalTable {
    CreateExternalTable {
        name: ObjectName(create.name.0.last().cloned().into_iter().collect()),
        columns: [&create.columns, partition_columns(create)].concat(),
        file_type: "PARQUET".to_owned(),
        locations: vec![location.to_owned()],
        table_partition_cols: partition_columns(create)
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

/// Takes out or respells the clauses of MaxCompute that the parser does not know. They say nothing of the rows.
pub(super) fn drop_storage_clauses(tokens: &mut Vec<TokenWithSpan>) {
    let text: Vec<_> = tokens
        .iter()
        .map(|token| {
            if matches!(token.token, Token::Word(_)) {
                token.to_string().to_lowercase()
            } else {
                String::new()
            }
        })
        .collect();
    if !text.starts_with(&["create".to_owned(), "table".to_owned()]) {
        return;
    }
    for at in (1..tokens.len()).filter(|at| text[at - 1] == "comment") {
        if let Token::Word(Word {
            value,
            quote_style: Some('"'),
            ..
        }) = &tokens[at].token
        {
            tokens[at].token = Token::SingleQuotedString(value.clone());
        }
    }
    let (mut depth, mut dropped) = (0, Vec::new());
    for (at, token) in tokens.iter().enumerate() {
        depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
        match (
            text[at].as_str(),
            tokens.get(at + 1).map(|next| &next.token),
        ) {
            _ if depth > 0 => {}
            ("select" | "values" | "with", _) => break,
            ("lifecycle", Some(Token::Number(..)))
            | ("comment", Some(Token::SingleQuotedString(_))) => dropped.push(at..at + 2),
            ("stored", _) if text.get(at + 2).is_some_and(|format| format == "aliorc") => {
                dropped.push(at..at + 3)
            }
            _ => {}
        }
    }
    dropped
        .into_iter()
        .rev()
        .for_each(|clause| drop(tokens.drain(clause)));
}
