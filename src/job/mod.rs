//! The job files of Addax, DataX, DataWorks and CDAP, translated to the session's own SQL.
//!
//! [`datax`] and [`cdap`] read a file into a [`Reader`] and a [`Writer`], and [`sql`] spells those
//! as statements. A setting that nobody reads is refused, unless it is known to leave the data as
//! it is.

mod advice;
mod avro;
mod cdap;
mod columns;
mod connection;
mod datax;
mod entries;
mod node;
mod object;
mod parameters;
mod quoting;
mod reader;
mod spellings;
mod sql;
#[cfg(test)]
mod tests;
mod writer;

use self::node::Node;
use self::reader::Reader;
use self::sql::SqlBuilder;
use self::writer::{Destination, Writer};
use crate::error::{Error, Result, refuse};
use crate::session::Session;
use crate::sql::Statement;
use crate::syntax::parse_template;

const MAX_JOB_BYTES: usize = 8 << 20;
/// A job with one of these top-level keys is CDAP's.
const CDAP_KEYS: [&str; 4] = ["config", "stages", "plugin", "properties"];

/// What a write does to the data that is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum WriteMode {
    /// Replace it
    Overwrite,
    /// Add to it
    Append,
}

/// What a job file does not say itself.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct JobOptions {
    /// Where the rows go as Parquet, whatever the job's writer.
    pub to: Option<String>,
    /// The mode that takes the place of the writer's own.
    pub mode: Option<WriteMode>,
    /// Statements to run first, which may declare the table that an `odps` writer names.
    pub tables: Vec<Statement>,
}

/// Another tool's job, as statements for a [`Session`].
///
/// ```
/// # use datafusion_mongodb::{Job, JobOptions, Session};
/// # #[tokio::main] async fn main() -> datafusion_mongodb::Result<()> {
/// let session = Session::builder().param("day", "20230202").build().await?;
/// let mut options = JobOptions::default();
/// options.to = Some("lake".to_owned());
/// let text = std::fs::read_to_string("examples/jobs/addax.json")?;
/// let job = Job::translate(&text, &session, &options)?;
/// assert!(job.sql().contains("STORED AS MONGODB"));
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Job {
    statements: Vec<Statement>,
    sql: String,
    prints: bool,
}

impl Job {
    /// Recognises the format of `text` and checks every setting. Nothing is run.
    ///
    /// The job's parameters and data sources are those of `session`.
    pub fn translate(text: &str, session: &Session, options: &JobOptions) -> Result<Self> {
        if text.len() > MAX_JOB_BYTES {
            refuse!("a job may have up to {MAX_JOB_BYTES} bytes");
        }
        if options.to.as_ref().is_some_and(|to| to.trim().is_empty()) {
            let error = Error::invalid("the destination is empty");
            return Err(advice::set_to(error, "to get the rows as Parquet"));
        }
        let parsed = parse_template(text)?;
        let top = Node {
            place: String::new(),
            value: parsed.value(),
            params: session.params(),
        };
        let transfer = Transfer::read(&top, options)?;

        let mut builder = SqlBuilder::new(session, options);
        let setting = builder.warehouse_setting();
        let mut statements = session.parse(&setting)?;
        statements.extend(options.tables.iter().cloned());
        statements.extend(session.parse(&builder.statements(&transfer)?)?);

        builder.hide_passwords();
        let mut sql = setting;
        for statement in &options.tables {
            sql += &format!("{};\n\n", statement.source());
        }
        sql += &builder.statements(&transfer)?;

        tracing::debug!(
            collection = %transfer.reader.connection.collection,
            statements = statements.len(),
            "translated a job"
        );
        Ok(Self {
            statements,
            sql,
            prints: !matches!(transfer.writer.destination, Destination::Discard),
        })
    }

    /// The statements to execute, in order.
    pub fn statements(&self) -> &[Statement] {
        &self.statements
    }

    /// The statements as a script.
    ///
    /// An address with a password is left to an environment variable, which a comment names.
    pub fn sql(&self) -> &str {
        &self.sql
    }

    /// False if the job asks for its rows to be read and thrown away.
    pub fn prints(&self) -> bool {
        self.prints
    }
}

/// What a job of any format comes down to.
struct Transfer {
    reader: Reader,
    writer: Writer,
}

impl Transfer {
    /// Tells the format by the top-level keys, and reads the job in it.
    fn read(top: &Node<'_>, options: &JobOptions) -> Result<Self> {
        match top.object() {
            Ok(top) if top.has("job") => datax::read_content(top, options),
            Ok(top) if top.has("steps") => datax::read_steps(top, options),
            Ok(top) if CDAP_KEYS.iter().any(|key| top.has(key)) => cdap::read(top, options),
            _ => refuse!(
                "this is no job of Addax or DataX, which has \"job\", of DataWorks (\"steps\") \
                 or of CDAP (\"properties\" or \"config\")"
            ),
        }
    }
}
