//! Where a job's rows go.

mod collection;
mod files;
mod odps;

pub(super) use self::collection::{CollectionDestination, read_mongodb};
pub(super) use self::files::{
    FileDestination, read_hdfs, read_redirected, read_stream, read_txtfile,
};
pub(super) use self::odps::{TableDestination, read_odps};
use super::WriteMode;
use super::node::Node;
use super::spellings::hive_type_as_sql;
use crate::error::Result;

/// What a job does with its rows.
pub(super) struct Writer {
    pub destination: Destination,
    /// The names of the columns, where the writer gives them.
    pub names: Option<Vec<String>>,
    /// The SQL types of the columns, where the writer gives them.
    pub types: Option<Vec<String>>,
    /// What happens to the data that is there. With no mode, there must be none yet.
    pub mode: Option<WriteMode>,
}

/// The kinds of place that rows can go to.
pub(super) enum Destination {
    /// The rows are the result of the job's last statement.
    Print,
    /// The same, but the job asks for them not to be shown.
    Discard,
    Files(FileDestination),
    Table(TableDestination),
    Collection(CollectionDestination),
}

impl Writer {
    fn new(destination: Destination) -> Self {
        Self {
            destination,
            names: None,
            types: None,
            mode: None,
        }
    }

    /// Writes Parquet to a folder, or to one file if `location` ends in `.parquet`.
    pub fn parquet(location: &str) -> Self {
        Self::new(Destination::Files(FileDestination::parquet(location)))
    }
}

/// The names in a writer's list of columns, if they pair by position with the reader's columns.
fn read_names(columns: &Node<'_>) -> Result<Option<Vec<String>>> {
    // A list with indexes is in an order of its own, and may leave columns out.
    let has_index = |column: &Node<'_>| {
        column.is_object() && column.object().is_ok_and(|column| column.has("index"))
    };
    if columns.list()?.iter().any(has_index) {
        return Ok(None);
    }
    let names = columns.read_each(read_name)?;
    Ok((names != ["*"]).then_some(names))
}

/// A column's name, without the quotes of any database.
fn read_name(column: &Node<'_>) -> Result<String> {
    let name = if column.is_object() {
        column.object()?.require(&["name"])?.text()?
    } else {
        column.text()?
    };
    Ok(name.trim().trim_matches(['`', '"', '[', ']']).to_owned())
}

/// The SQL type of a column that has a Hive type.
fn read_type(column: &Node<'_>) -> Result<String> {
    let mut column = column.object()?;
    let hive = column.require(&["type"])?;
    let precision = column.read(&["precision"], Node::number::<u8>)?;
    let scale = column.read(&["scale"], Node::number::<u8>)?;
    let name = hive.text()?;
    if name.trim().eq_ignore_ascii_case("decimal") {
        let precision = precision.unwrap_or(38);
        let scale = scale.unwrap_or(10);
        return Ok(format!("DECIMAL({precision},{scale})"));
    }
    hive.locate(hive_type_as_sql(&name))
}
