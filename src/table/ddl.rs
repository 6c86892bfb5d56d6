//! Tables as `CREATE EXTERNAL TABLE` text, with no secrets in it.

use std::collections::BTreeMap;
use std::fmt::Write;

use arrow::datatypes::DataType;
use datafusion::logical_expr::CreateExternalTable;

use super::MongoTable;
use crate::error::redact_location;
use crate::schema::infer::Profile;
use crate::schema::{Kinds, REST, quote_name, sql_type};
use crate::source::Dataset;

fn quote_text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn statement(
    name: &str,
    columns: &str,
    location: &str,
    options: &BTreeMap<String, String>,
) -> String {
    let options: Vec<_> = options
        .iter()
        .map(|(key, value)| format!("{key} {}", quote_text(value)))
        .collect();
    let options = if options.is_empty() {
        String::new()
    } else {
        format!("\nOPTIONS ({})", options.join(", "))
    };
    format!(
        "CREATE EXTERNAL TABLE {name}{columns}\nSTORED AS MONGODB\nLOCATION {}{options}",
        quote_text(&redact_location(location))
    )
}

pub(super) fn definition(
    command: &CreateExternalTable,
    options: &BTreeMap<String, String>,
) -> String {
    let columns: Vec<_> = command
        .schema
        .fields()
        .iter()
        .map(|field| {
            format!(
                "{} {}",
                quote_name(field.name()),
                sql_type(field.data_type())
            )
        })
        .collect();
    let columns = if columns.is_empty() {
        String::new()
    } else {
        format!(" ({})", columns.join(", "))
    };
    statement(
        &command.name.to_quoted_string(),
        &columns,
        &command.locations.concat(),
        options,
    )
}

impl MongoTable {
    /// An inferred table as a declared one, with what was seen of each field in comments.
    pub(crate) fn to_ddl(&self, name: &str, location: &str) -> String {
        let (profile, mut options) = (&self.table.profile, BTreeMap::new());
        let mut columns = String::from(" (\n");
        for (position, column) in self.table.columns.iter().enumerate() {
            let comma = if position + 1 < self.table.columns.len() {
                ","
            } else {
                ""
            };
            let (name, seen) = (column.field.name(), profile.member(column.field.name()));
            let comment = if name == REST {
                "every other field, as JSON".to_owned()
            } else {
                remark(seen, profile.present)
            };
            writeln!(
                columns,
                "  {} {}{comma} -- {comment}",
                quote_name(name),
                sql_type(column.field.data_type())
            )
            .ok();
            remark_on_members(name, column.field.data_type(), seen, &mut columns);
        }
        let location = match &self.table.source {
            Dataset::Dump(file) => file.to_string(),
            Dataset::Server {
                server,
                database,
                collection,
                ..
            } => {
                options.insert("collection".to_owned(), collection.clone());
                options.extend(
                    (server.default_database().as_ref() != Some(database))
                        .then(|| ("database".to_owned(), database.clone())),
                );
                location.to_owned()
            }
        };
        options.extend((*self.table.rules.zone.name != *"UTC").then(|| {
            (
                "timezone".to_owned(),
                self.table.rules.zone.name.to_string(),
            )
        }));
        let basis = if self.is_sampled() {
            "a sample of"
        } else {
            "all"
        };
        format!(
            "-- Inferred from {basis} {} documents.\n{};\n",
            profile.present,
            statement(&quote_name(name), &(columns + ")"), &location, &options)
                .replace("${", "${$}{")
        )
    }
}

fn remark(seen: Option<&Profile>, parents: u64) -> String {
    let Some(seen) = seen else {
        return "never seen".to_owned();
    };
    let percent = (seen.present as f64 * 1000.0 / parents.max(1) as f64).floor() / 10.0;
    let items = seen
        .items()
        .filter(|items| items.kinds != Kinds::NONE)
        .map(|items| format!(" (items: {})", items.kinds.names().join(", ")));
    format!(
        "{}%: {}{}",
        if percent == 0.0 {
            "<0.1".to_owned()
        } else {
            percent.to_string()
        },
        seen.kinds.names().join(", "),
        items.unwrap_or_default()
    )
}

fn remark_on_members(path: &str, data_type: &DataType, seen: Option<&Profile>, out: &mut String) {
    match (data_type, seen) {
        (DataType::List(item), Some(seen)) => {
            remark_on_members(&format!("{path}[]"), item.data_type(), seen.items(), out)
        }
        (DataType::Struct(members), Some(seen)) => {
            for member in members {
                let (path, member_seen) = (
                    format!("{path}.{}", member.name()),
                    seen.member(member.name()),
                );
                writeln!(
                    out,
                    "    -- {} {}",
                    path.replace(char::is_control, " "),
                    remark(member_seen, seen.present)
                )
                .ok();
                remark_on_members(&path, member.data_type(), member_seen, out);
            }
        }
        _ => {}
    }
}
