//! The job files of Addax, DataX, DataWorks and CDAP, translated to the session's own SQL.

mod cdap;
mod columns;
mod connection;
mod datax;
mod node;
mod quoting;
mod reader;
mod spellings;
mod sql;
mod writer;

use self::node::Node;
use self::sql::Translation;
use self::writer::{Target, Writer};
use crate::error::{Result, refuse};
use crate::session::{Session, Statement};
use crate::syntax::parse_template;

const MAX_JOB_BYTES: usize = 8 << 20;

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
    /// The rows go here as Parquet, whatever the job's writer.
    pub to: Option<String>,
    /// Takes the place of the writer's own mode.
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
/// let job = Job::translate(&std::fs::read_to_string("examples/jobs/addax.json")?, &session, &options)?;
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
    /// Recognises the format and checks every setting. Parameters and data sources are those of `session`. Nothing is run.
    pub fn translate(text: &str, session: &Session, options: &JobOptions) -> Result<Self> {
        if text.len() > MAX_JOB_BYTES {
            refuse!("a job may have up to {MAX_JOB_BYTES} bytes");
        }
        if options.to.as_ref().is_some_and(|to| to.trim().is_empty()) {
            refuse!("--to is empty");
        }
        let parsed = parse_template(text)?;
        let top = Node {
            place: String::new(),
            value: parsed.value(),
            params: session.params(),
        };
        let (reader, writer) = match top.object().ok() {
            Some(top) if top.has("job") || top.has("steps") => {
                let (reader, writer) = if top.has("job") {
                    datax::content(top)?
                } else {
                    datax::steps(top)?
                };
                (reader, Writer::read(writer, options)?)
            }
            Some(top)
                if ["config", "stages", "plugin", "properties"]
                    .iter()
                    .any(|key| top.has(key)) =>
            {
                let reader = cdap::read(top)?;
                let Some(to) = &options.to else {
                    refuse!("CDAP's sinks are not run; give --to FOLDER to get the rows as Parquet")
                };
                (reader, Writer::parquet(to))
            }
            _ => refuse!(
                r#"this is no job of Addax or DataX, which has "job", of DataWorks ("steps") or of CDAP ("properties" or "config")"#
            ),
        };

        let declared: Vec<_> = options
            .tables
            .iter()
            .filter_map(Statement::declared_table)
            .collect();
        let translate = |with_passwords| {
            Translation {
                session,
                options,
                declared: &declared,
                with_passwords,
            }
            .statements(&reader, &writer)
        };
        let folder = options
            .to
            .as_ref()
            .filter(|_| declared.iter().any(|table| table.needs_folder));
        let setting = folder
            .map(|folder| format!("SET dfmongo.warehouse = {};\n\n", quoting::text(folder)))
            .unwrap_or_default();
        let tables: String = options
            .tables
            .iter()
            .map(|statement| format!("{};\n\n", statement.source()))
            .collect();
        Ok(Self {
            statements: [
                session.parse(&setting)?,
                options.tables.clone(),
                session.parse(&translate(true)?)?,
            ]
            .concat(),
            sql: setting + &tables + &translate(false)?,
            prints: !matches!(writer.target, Target::Discard),
        })
    }

    /// The statements to execute, in order.
    pub fn statements(&self) -> &[Statement] {
        &self.statements
    }

    /// The same as a script. An address with a password is left to an environment variable, which a comment names.
    pub fn sql(&self) -> &str {
        &self.sql
    }

    /// False if the job asks for its rows to be read and thrown away.
    pub fn prints(&self) -> bool {
        self.prints
    }
}
