//! Spells a reader and a writer as statements.
//!
//! The first declares the collection that is read as the table `job_reader`. The last selects from
//! it, and writes the rows wherever they go.

use super::columns::Pairing;
use super::connection::{Address, Connection};
use super::quoting::{SqlOptions, identifier, literal};
use super::writer::{CollectionDestination, Destination, TableDestination, Writer};
use super::{JobOptions, Transfer, WriteMode, advice};
use crate::error::{Error, Result, redact_location, refuse};
use crate::schema::MappingEntry;
use crate::session::Session;
use crate::source::source_variable;
use crate::sql::{Declared, Statement, folder_under};
use crate::table::no_overwrite;

/// The side of a job that a collection is on.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Reader,
    Writer,
}

impl Role {
    /// The name that the collection is declared under.
    fn table(self) -> &'static str {
        match self {
            Self::Reader => "job_reader",
            Self::Writer => "job_writer",
        }
    }

    /// The environment variable that a printed script takes an address with a password from.
    fn variable(self) -> &'static str {
        match self {
            Self::Reader => "JOB_READER_URI",
            Self::Writer => "JOB_WRITER_URI",
        }
    }
}

/// Builds the SQL of a job.
pub(super) struct SqlBuilder<'a> {
    session: &'a Session,
    options: &'a JobOptions,
    /// The tables that [`JobOptions::tables`] declares.
    declared: Vec<Declared>,
    hides_passwords: bool,
}

impl<'a> SqlBuilder<'a> {
    pub fn new(session: &'a Session, options: &'a JobOptions) -> Self {
        let declared = options.tables.iter().filter_map(Statement::declared_table);
        Self {
            session,
            options,
            declared: declared.collect(),
            hides_passwords: false,
        }
    }

    /// Leaves each address with a password to an environment variable, so the SQL can be shown.
    pub fn hide_passwords(&mut self) {
        self.hides_passwords = true;
    }

    /// The statement that puts tables with no LOCATION in the destination, if one is needed.
    pub fn warehouse_setting(&self) -> String {
        match &self.options.to {
            Some(folder) if self.declared.iter().any(|table| table.needs_folder) => {
                format!("SET dfmongo.warehouse = {};\n\n", literal(folder))
            }
            _ => String::new(),
        }
    }

    /// The statements that do the job's own work.
    pub fn statements(&self, transfer: &Transfer) -> Result<String> {
        let Transfer { reader, writer } = transfer;
        let declared = match &writer.destination {
            Destination::Table(table) => self.declared_table(&table.name),
            _ => None,
        };
        let pairing = Pairing::new(transfer, declared)?;

        let mut options = reader.options.clone();
        // Only canonical JSON gives every value its BSON type again when it is written.
        if let Destination::Collection(collection) = &writer.destination
            && collection.entries.iter().any(MappingEntry::holds_json)
        {
            options.add("json", "canonical");
        }
        if reader.keeps_rejects {
            let to = self.options.to.as_deref().unwrap_or(".");
            options.add("rejects", rejects_folder(to));
        }
        if !pairing.entries.is_empty() {
            options.add("mapping", mapping_text(&pairing.entries));
        }
        let columns = pairing.column_list();
        let create = self.create_table(Role::Reader, &columns, &reader.connection, &options)?;
        Ok(format!("{create}\n{};\n", self.write(writer, &pairing)?))
    }

    /// The last declaration of the table `name`, in any letter case.
    fn declared_table(&self, name: &str) -> Option<&Declared> {
        self.declared
            .iter()
            .rfind(|table| table.name.eq_ignore_ascii_case(name))
    }

    fn mode(&self, writer: &Writer) -> Option<WriteMode> {
        self.options.mode.or(writer.mode)
    }

    /// The options that every `COPY` of `writer` starts with.
    fn copy_options(&self, writer: &Writer) -> SqlOptions {
        let mut options = SqlOptions::default();
        match self.mode(writer) {
            Some(WriteMode::Overwrite) => options.add("mode", "overwrite"),
            Some(WriteMode::Append) => options.add("mode", "append"),
            None => {}
        }
        options
    }

    /// The SQL that takes the rows to their destination, without its last semicolon.
    fn write(&self, writer: &Writer, pairing: &Pairing) -> Result<String> {
        let query = select(&pairing.select_list());
        match &writer.destination {
            Destination::Print | Destination::Discard => Ok(query),
            Destination::Files(files) => {
                let mut options = self.copy_options(writer);
                options.append(&files.options);
                Ok(copy(&query, &files.location, files.format) + &options.clause())
            }
            Destination::Collection(collection) => self.insert_into_collection(collection, &query),
            Destination::Table(table) => match self.declared_table(&table.name) {
                Some(declared) => self.insert_into_table(writer, table, declared, pairing),
                None => self.copy_as_table(writer, table, pairing),
            },
        }
    }

    fn insert_into_collection(
        &self,
        collection: &CollectionDestination,
        query: &str,
    ) -> Result<String> {
        if self.options.mode == Some(WriteMode::Overwrite) {
            return Err(no_overwrite());
        }
        let mut options = collection.options.clone();
        options.add("mapping", mapping_text(&collection.entries));
        let create = self.create_table(Role::Writer, "", &collection.connection, &options)?;
        let table = Role::Writer.table();
        Ok(format!("{create}\nINSERT INTO {table}\n{query}"))
    }

    /// Writes a table that has been declared.
    fn insert_into_table(
        &self,
        writer: &Writer,
        table: &TableDestination,
        declared: &Declared,
        pairing: &Pairing,
    ) -> Result<String> {
        if declared.needs_folder && self.options.to.is_none() {
            let error = Error::invalid(format!("the table {} has no LOCATION", table.name));
            return Err(advice::set_to(error, "to put it there"));
        }
        let verb = match self.mode(writer) {
            Some(WriteMode::Overwrite) => "INSERT OVERWRITE TABLE",
            Some(WriteMode::Append) | None => "INSERT INTO",
        };
        let mut sql = format!("{verb} {}", identifier(&declared.name));
        if !declared.columns.is_empty() || writer.names.is_some() {
            let names: Vec<_> = pairing.names.iter().map(|name| identifier(name)).collect();
            sql += &format!(" ({})", names.join(", "));
        }
        sql += &partition_clause(table, declared)?;
        Ok(format!("{sql}\n{}", select(&pairing.select_list())))
    }

    /// Writes a table that has not been declared, as a folder of Parquet in the destination.
    fn copy_as_table(
        &self,
        writer: &Writer,
        table: &TableDestination,
        pairing: &Pairing,
    ) -> Result<String> {
        let name = &table.name;
        let Some(to) = &self.options.to else {
            let error = Error::invalid(format!("the writer's table {name} is not declared"))
                .advise("set JobOptions::to to put it there, or declare it in JobOptions::tables")
                .on_command_line(
                    "give --to FOLDER to put it there, or declare it in a file given with -f",
                );
            return Err(error.suggest(name, self.declared.iter().map(|table| &table.name)));
        };
        let mut selected = pairing.select_list();
        let mut partition_columns = Vec::new();
        for part in &table.partition {
            let column = identifier(&part.column);
            selected += &format!(", {} AS {column}", literal(&part.value));
            partition_columns.push(column);
        }
        let mut sql = copy(&select(&selected), &folder_under(to, name)?, "PARQUET");
        if !partition_columns.is_empty() {
            sql += &format!(" PARTITIONED BY ({})", partition_columns.join(", "));
        }
        Ok(sql + &self.copy_options(writer).clause())
    }

    /// Declares a collection as a table. `columns` is its column list, and may be empty.
    fn create_table(
        &self,
        role: Role,
        columns: &str,
        connection: &Connection,
        further_options: &SqlOptions,
    ) -> Result<String> {
        let mut sql = String::new();
        let location = match &connection.address {
            Address::Uri(uri) if self.hides_passwords && redact_location(uri) != *uri => {
                sql += &format!("-- Set {} to {}\n", role.variable(), redact_location(uri));
                format!("env:{}", role.variable())
            }
            Address::Uri(uri) => uri.clone(),
            Address::Datasource { name, place } => self
                .datasource_location(name, role)
                .map_err(|error| error.at(place))?,
        };
        let mut options = SqlOptions::default();
        options.add("collection", &connection.collection);
        if let Some(database) = &connection.database {
            options.add("database", database);
        }
        options.append(further_options);
        sql += &format!("CREATE EXTERNAL TABLE {}{columns}\n", role.table());
        sql += &format!("STORED AS MONGODB LOCATION {}", literal(&location));
        Ok(format!("{sql}{};\n", options.clause()))
    }

    /// The LOCATION that the session has for a DataWorks connection.
    fn datasource_location(&self, name: &str, role: Role) -> Result<String> {
        // A writer never falls back on the main source, which is more likely what is read.
        if let Some(location) = self.session.location_of(name, role == Role::Reader) {
            return Ok(location);
        }
        let variable = source_variable(name);
        Err(Error::invalid(format!("{name} needs an address"))
            .advise(format!(
                "give it with SessionBuilder::named_source, or set {variable}"
            ))
            .on_command_line(format!("give --source {name}=URI, or set {variable}")))
    }
}

fn select(list: &str) -> String {
    format!("SELECT {list}\nFROM {}", Role::Reader.table())
}

fn copy(query: &str, location: &str, format: &str) -> String {
    let location = literal(location);
    format!("COPY (\n{query}\n) TO {location} STORED AS {format}")
}

/// The `PARTITION` clause of an `INSERT`, with the columns spelled as they were declared.
fn partition_clause(table: &TableDestination, declared: &Declared) -> Result<String> {
    if table.partition.len() != declared.partitioned_by.len() {
        refuse!(
            "the writer's partition must give a value for each of ({})",
            declared.partitioned_by.join(", ")
        );
    }
    if table.partition.is_empty() {
        return Ok(String::new());
    }
    let mut values = Vec::new();
    for part in &table.partition {
        let column = declared
            .partitioned_by
            .iter()
            .find(|own| own.eq_ignore_ascii_case(&part.column))
            .unwrap_or(&part.column);
        values.push(format!("{}={}", identifier(column), literal(&part.value)));
    }
    Ok(format!(" PARTITION ({})", values.join(", ")))
}

/// The value of the option `mapping`, with an entry to a line.
fn mapping_text(entries: &[MappingEntry]) -> String {
    entries
        .iter()
        .map(|entry| format!("\n    {entry}"))
        .collect()
}

/// Where the rejects go, given that the rows go to `to`.
fn rejects_folder(to: &str) -> String {
    match to.strip_suffix(".parquet") {
        Some(stem) => format!("{stem}_rejects/"),
        // Readers of a table pass over a folder that starts with an underscore.
        None => format!("{}/_rejects/", to.trim_end_matches('/')),
    }
}
