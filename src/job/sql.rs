//! A reader and a writer as statements.

use super::columns::Columns;
use super::connection::{Address, Connection};
use super::quoting::{name, text};
use super::reader::{Entry, Reader};
use super::writer::{Target, Writer};
use super::{JobOptions, WriteMode};
use crate::error::redact_location;
use crate::error::{Error, Result, refuse, suggestion};
use crate::session::{Declared, Session, folder_under};

pub(super) struct Translation<'a> {
    pub session: &'a Session,
    pub options: &'a JobOptions,
    pub declared: &'a [Declared],
    pub with_passwords: bool,
}

fn list<T>(items: impl IntoIterator<Item = T>, show: impl Fn(T) -> String) -> String {
    items.into_iter().map(show).collect::<Vec<_>>().join(", ")
}

fn options_clause(options: &[(&str, String)]) -> String {
    let lines: Vec<_> = options
        .iter()
        .map(|(key, value)| format!("  {key} {}", text(value)))
        .collect();
    if lines.is_empty() {
        String::new()
    } else {
        format!("\nOPTIONS (\n{}\n)", lines.join(",\n"))
    }
}

fn mapping(entries: &[Entry]) -> String {
    entries
        .iter()
        .map(|entry| format!("\n    {entry}"))
        .collect()
}

impl Translation<'_> {
    pub fn statements(&self, reader: &Reader, writer: &Writer) -> Result<String> {
        let declared = match &writer.target {
            Target::Table { name, .. } => self.table(name),
            _ => None,
        };
        let (columns, mut options) = (
            Columns::pair(reader, writer, declared)?,
            reader.options.clone(),
        );
        if let Target::Collection { entries, .. } = &writer.target
            && entries.iter().any(Entry::holds_json)
        {
            options.push(("json", "canonical".to_owned()));
        }
        if reader.keeps_rejects {
            options.push((
                "rejects",
                rejects_folder(self.options.to.as_deref().unwrap_or(".")),
            ));
        }
        options
            .extend((!columns.entries.is_empty()).then(|| ("mapping", mapping(&columns.entries))));
        let source =
            self.collection_table("reader", &columns.list(), &reader.connection, options)?;
        Ok(format!(
            "{source}\n{};\n",
            self.write(writer, &columns.selection(), &columns.names)?
        ))
    }

    fn table(&self, name: &str) -> Option<&Declared> {
        self.declared
            .iter()
            .rfind(|table| table.name.eq_ignore_ascii_case(name))
    }

    fn write(&self, writer: &Writer, selected: &str, names: &[String]) -> Result<String> {
        let (select, mode) = (
            format!("SELECT {selected}\nFROM job_reader"),
            self.options.mode.or(writer.mode),
        );
        let mode_option = mode.map(|mode| {
            (
                "mode",
                if mode == WriteMode::Overwrite {
                    "overwrite"
                } else {
                    "append"
                }
                .to_owned(),
            )
        });
        Ok(match &writer.target {
            Target::Print | Target::Discard => select,
            Target::Files {
                location,
                format,
                options,
            } => {
                let options: Vec<_> = mode_option.into_iter().chain(options.clone()).collect();
                format!(
                    "COPY (\n{select}\n) TO {} STORED AS {format}{}",
                    text(location),
                    options_clause(&options)
                )
            }
            Target::Collection { .. } if self.options.mode == Some(WriteMode::Overwrite) => {
                refuse!("{}", crate::table::NO_OVERWRITE)
            }
            Target::Collection {
                connection,
                entries,
                options,
            } => {
                let options = options
                    .iter()
                    .cloned()
                    .chain([("mapping", mapping(entries))])
                    .collect();
                format!(
                    "{}\nINSERT INTO job_writer\n{select}",
                    self.collection_table("writer", "", connection, options)?
                )
            }
            Target::Table {
                name: wanted,
                partition,
                ..
            } => match (self.table(wanted), &self.options.to) {
                (Some(table), None) if table.needs_folder => {
                    refuse!("the table {wanted} has no LOCATION; give --to FOLDER to put it there")
                }
                (Some(table), _) => {
                    let spelled = |given: &String| {
                        table
                            .partitioned_by
                            .iter()
                            .find(|own| own.eq_ignore_ascii_case(given))
                            .unwrap_or(given)
                            .clone()
                    };
                    if partition.len() != table.partitioned_by.len() {
                        refuse!(
                            "the writer's partition must give a value for each of ({})",
                            table.partitioned_by.join(", ")
                        );
                    }
                    let values = list(partition, |(column, value)| {
                        format!("{}={}", name(&spelled(column)), text(value))
                    });
                    format!(
                        "INSERT {} {}{}{}\n{select}",
                        if mode == Some(WriteMode::Overwrite) {
                            "OVERWRITE TABLE"
                        } else {
                            "INTO"
                        },
                        name(&table.name),
                        if table.columns.is_empty() && writer.names.is_none() {
                            String::new()
                        } else {
                            format!(" ({})", list(names, |column| name(column)))
                        },
                        if values.is_empty() {
                            values
                        } else {
                            format!(" PARTITION ({values})")
                        },
                    )
                }
                (None, Some(folder)) => {
                    let values: String = partition
                        .iter()
                        .map(|(column, value)| format!(", {} AS {}", text(value), name(column)))
                        .collect();
                    let columns = list(partition, |(column, _)| name(column));
                    format!(
                        "COPY (\nSELECT {selected}{values}\nFROM job_reader\n) TO {} STORED AS PARQUET{}{}",
                        text(&folder_under(folder, wanted)?),
                        if columns.is_empty() {
                            columns
                        } else {
                            format!(" PARTITIONED BY ({columns})")
                        },
                        options_clause(mode_option.as_slice()),
                    )
                }
                (None, None) => refuse!(
                    "the writer's table {wanted} is not declared; give --to FOLDER to put it there, or declare it in a file given with -f{}",
                    suggestion(wanted, self.declared.iter().map(|table| &table.name))
                ),
            },
        })
    }

    fn collection_table(
        &self,
        role: &str,
        columns: &str,
        connection: &Connection,
        further: Vec<(&str, String)>,
    ) -> Result<String> {
        let (location, remark) = match &connection.address {
            Address::Uri(uri) if self.with_passwords || redact_location(uri) == *uri => {
                (uri.clone(), String::new())
            }
            Address::Uri(uri) => {
                let variable = format!("JOB_{}_URI", role.to_uppercase());
                (
                    format!("env:{variable}"),
                    format!("-- Set {variable} to {}\n", redact_location(uri)),
                )
            }
            Address::Datasource { name, place } => {
                let unbound = || {
                    let variable = crate::source::source_variable(name);
                    Error::invalid(format!(
                        "{place}: {name} needs an address; give --source {name}=URI, or set {variable}"
                    ))
                };
                // A writer never falls back on the main source, which is more likely what is read.
                (
                    self.session
                        .location_of(name, role == "reader")
                        .ok_or_else(unbound)?,
                    String::new(),
                )
            }
        };
        let mut options = vec![("collection", connection.collection.clone())];
        options.extend(
            connection
                .database
                .clone()
                .map(|database| ("database", database))
                .into_iter()
                .chain(further),
        );
        Ok(format!(
            "{remark}CREATE EXTERNAL TABLE job_{role}{columns}\nSTORED AS MONGODB LOCATION {}{};\n",
            text(&location),
            options_clause(&options)
        ))
    }
}

/// Readers of a table pass over a folder that starts with an underscore.
fn rejects_folder(to: &str) -> String {
    match to.strip_suffix(".parquet") {
        Some(stem) => format!("{stem}_rejects/"),
        None => format!("{}/_rejects/", to.trim_end_matches('/')),
    }
}
