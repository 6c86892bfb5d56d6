//! The frame of a job in DataX and in the tools that descend from it, Addax and DataWorks.

use super::node::Node;
use super::object::Object;
use super::quoting::SqlOptions;
use super::reader::Reader;
use super::writer::{self, Writer};
use super::{JobOptions, Transfer, advice};
use crate::error::{Error, Result};
use crate::raw::time::Zone;
use crate::table::MAX_PARALLELISM;

/// The keys of a job's `setting` that do not change the data.
const TUNING: [&str; 9] = [
    "executeMode",
    "jvmOption",
    "keyVersion",
    "locale",
    "resourceGroup",
    "failover",
    "failoverEnable",
    "trace",
    "logLevel",
];

/// Reads a job of DataX or Addax, which has its reader and writer in `job.content`.
pub(super) fn read_content(mut top: Object<'_>, options: &JobOptions) -> Result<Transfer> {
    let mut job = top.require(&["job"])?.object()?;
    let mut content = job.require(&["content"])?.object()?;
    let reader = Plugin::read(content.require(&["reader"])?.object()?, "name")?;
    let mut reader = reader.into_reader()?;
    let writer = Plugin::read(content.require(&["writer"])?.object()?, "name")?;
    read_job_settings(job.section("setting")?, &mut reader.options)?;
    content.finish(&[])?;
    job.finish(&["name"])?;
    top.finish(&["core", "entry", "setting"])?;
    let writer = writer.into_writer(options)?;
    Ok(Transfer { reader, writer })
}

/// Reads a job of DataWorks, which has its reader and writer among `steps`.
pub(super) fn read_steps(mut top: Object<'_>, options: &JobOptions) -> Result<Transfer> {
    let steps = top.require(&["steps"])?;
    let mut readers = Vec::new();
    let mut writers = Vec::new();
    for node in steps.list()? {
        let mut step = node.object()?;
        let category = step.require(&["category"])?.text()?;
        match category.trim().to_lowercase().as_str() {
            "reader" => readers.push(Plugin::read(step, "stepType")?),
            "writer" => writers.push(Plugin::read(step, "stepType")?),
            // The editor adds an empty processor to every job.
            _ => step.section("parameter")?.finish(&["groups", "version"])?,
        }
    }
    let not_one =
        |_| steps.fault("expected one step of the category reader, and one of the category writer");
    let [reader] = <[Plugin<'_>; 1]>::try_from(readers).map_err(not_one)?;
    let [writer] = <[Plugin<'_>; 1]>::try_from(writers).map_err(not_one)?;
    let mut reader = reader.into_reader()?;
    read_job_settings(top.section("setting")?, &mut reader.options)?;
    top.finish(&["type", "version", "order", "extend", "transform", "name"])?;
    let writer = writer.into_writer(options)?;
    Ok(Transfer { reader, writer })
}

/// A reader or writer, with its settings still to be read.
struct Plugin<'a> {
    /// The name in lower case, such as `hdfswriter` or, in DataWorks, `hdfs`.
    name: String,
    /// Where the name stands in the job.
    place: String,
    settings: Object<'a>,
}

impl<'a> Plugin<'a> {
    /// Reads a plugin that has its name under `name_key`.
    fn read(mut step: Object<'a>, name_key: &'static str) -> Result<Self> {
        let name = step.require(&[name_key])?;
        let settings = step.section("parameter")?;
        step.finish(&["name", "copies", "gui"])?;
        Ok(Self {
            name: name.text()?.trim().to_lowercase(),
            place: name.place,
            settings,
        })
    }

    fn fault(&self, message: &str) -> Error {
        Error::invalid(message).at(&self.name).at(&self.place)
    }

    fn into_reader(self) -> Result<Reader> {
        if self.name.trim_end_matches("reader") != "mongodb" {
            return Err(self.fault("only jobs that read MongoDB can be run"));
        }
        Reader::read(self.settings)
    }

    fn into_writer(self, options: &JobOptions) -> Result<Writer> {
        match (self.name.trim_end_matches("writer"), &options.to) {
            // A destination only says where this writer's table is.
            ("odps", _) => writer::read_odps(self.settings),
            (kind, Some(to)) => writer::read_redirected(self.settings, to, kind == "hdfs"),
            ("stream", None) => writer::read_stream(self.settings),
            ("txtfile", None) => writer::read_txtfile(self.settings),
            ("hdfs", None) => writer::read_hdfs(self.settings),
            ("mongodb", None) => writer::read_mongodb(self.settings),
            _ => {
                let error = self.fault("this writer is not supported");
                Err(advice::set_to(error, "to get its rows as Parquet"))
            }
        }
    }
}

/// Reads a job's `setting` into the options of the table that is read.
fn read_job_settings(mut settings: Object<'_>, options: &mut SqlOptions) -> Result<()> {
    // The other settings of `speed` are throttles.
    let mut speed = settings.section("speed")?;
    if let Some(channels @ 2..) = speed.read(&["channel", "concurrent"], Node::number::<i64>)? {
        options.add("parallelism", channels.min(MAX_PARALLELISM as i64));
    }
    if let Some(zone) = settings.read(&["timeZone"], read_zone)? {
        options.add("timezone", zone);
    }
    if let Some(limit) = read_error_limit(settings.section("errorLimit")?)? {
        options.add("on_error", "skip");
        options.add("max_errors", limit);
    }
    if let Some(dry_run) = settings.take(&["dryRun"])?
        && dry_run.flag()?
    {
        return Err(dry_run
            .fault("a dry run is not supported")
            .advise("remove it, and read Job::sql without running the statements")
            .on_command_line("use --print-sql"));
    }
    settings.finish(&TUNING)
}

/// The name of a zone, with Java's `GMT+8` as `+08:00`.
fn read_zone(node: &Node<'_>) -> Result<String> {
    let mut name = node.text()?.trim().to_owned();
    if let Some(hours) = name.strip_prefix("GMT")
        && let Ok(hours) = hours.parse::<i8>()
    {
        name = format!("{hours:+03}:00");
    }
    node.locate(Zone::new(&name))?;
    Ok(name)
}

/// The value of `max_errors`, or `None` if no document may be skipped.
fn read_error_limit(mut limits: Object<'_>) -> Result<Option<String>> {
    let records = limits.read(&["record"], Node::number::<u64>)?;
    let percentage = limits.read(&["percentage"], read_percentage)?;
    limits.finish(&[])?;
    // As in DataX, a count takes the place of a percentage.
    let limit = records.map(|records| records.to_string()).or(percentage);
    Ok(limit.filter(|limit| limit != "0" && limit != "0%"))
}

/// A share such as 0.02 as `2%`.
fn read_percentage(node: &Node<'_>) -> Result<String> {
    let share = node.number::<f64>()?;
    if !(0.0..=1.0).contains(&share) {
        return Err(node.fault("expected a share from 0 to 1, such as 0.02 for 2%"));
    }
    // Without the rounding, 0.07 would give 7.000000000000001.
    Ok(format!("{}%", (share * 1e12).round() / 1e10))
}
