//! The frame of a job in DataX and the tools that descend from it: Addax and DataWorks.

use super::node::{Node, Object};
use super::reader::Reader;
use super::writer::Plugin;
use crate::error::Result;
use crate::raw::time::Zone;
use crate::table::MAX_PARALLELISM;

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

/// `job.content`, with a reader and a writer.
pub(super) fn content(mut top: Object<'_>) -> Result<(Reader, Plugin<'_>)> {
    let mut job = top.require(&["job"])?.object()?;
    let mut content = job.require(&["content"])?.object()?;
    let mut reader = read_mongodb(plugin(content.require(&["reader"])?.object()?, "name")?)?;
    let writer = plugin(content.require(&["writer"])?.object()?, "name")?;
    apply_settings(job.section("setting")?, &mut reader)?;
    content.finish(&[])?;
    job.finish(&["name"])?;
    top.finish(&["core", "entry", "setting"])
        .map(|()| (reader, writer))
}

/// DataWorks' `steps`.
pub(super) fn steps(mut top: Object<'_>) -> Result<(Reader, Plugin<'_>)> {
    let (list, mut readers, mut writers) = (top.require(&["steps"])?, Vec::new(), Vec::new());
    for node in list.list()? {
        let mut step = node.object()?;
        match step
            .require(&["category"])?
            .text()?
            .trim()
            .to_lowercase()
            .as_str()
        {
            "reader" => readers.push(plugin(step, "stepType")?),
            "writer" => writers.push(plugin(step, "stepType")?),
            // The editor adds an empty processor to every job.
            _ => step.section("parameter")?.finish(&["groups", "version"])?,
        }
    }
    let (Ok([reader]), Ok([writer])) = (<[_; 1]>::try_from(readers), <[_; 1]>::try_from(writers))
    else {
        return Err(
            list.fault("expected one step of the category reader, and one of the category writer")
        );
    };
    let mut reader = read_mongodb(reader)?;
    apply_settings(top.section("setting")?, &mut reader)?;
    top.finish(&["type", "version", "order", "extend", "transform", "name"])
        .map(|()| (reader, writer))
}

fn plugin<'a>(mut step: Object<'a>, name_key: &'static str) -> Result<Plugin<'a>> {
    let (name, settings) = (step.require(&[name_key])?, step.section("parameter")?);
    step.finish(&["name", "copies", "gui"])?;
    Ok(Plugin {
        name: name.text()?.trim().to_lowercase(),
        place: name.place,
        settings,
    })
}

fn read_mongodb(plugin: Plugin<'_>) -> Result<Reader> {
    if plugin.name.trim_end_matches("reader") != "mongodb" {
        return Err(plugin.fault("only jobs that read MongoDB can be run"));
    }
    Reader::read(plugin.settings)
}

fn apply_settings(mut settings: Object<'_>, reader: &mut Reader) -> Result<()> {
    // The other settings of `speed` are throttles.
    let channels = settings
        .section("speed")?
        .read(&["channel", "concurrent"], Node::number::<i64>)?;
    if let Some(channels @ 2..) = channels {
        reader.options.push((
            "parallelism",
            channels.min(MAX_PARALLELISM as i64).to_string(),
        ));
    }
    if let Some(zone) = settings.take(&["timeZone"])? {
        let name = zone.text()?;
        let name = match name
            .trim()
            .strip_prefix("GMT")
            .and_then(|hours| hours.parse::<i8>().ok())
        {
            Some(hours) => format!("{hours:+03}:00"),
            None => name.trim().to_owned(),
        };
        Zone::new(&name).map_err(|error| error.at(&zone.place))?;
        reader.options.push(("timezone", name));
    }
    let mut limits = settings.section("errorLimit")?;
    let percent = |share: &Node<'_>| match share.number::<f64>()? {
        within @ 0.0..=1.0 => Ok(format!("{}%", (within * 1e12).round() / 1e10)),
        _ => Err(share.fault("expected a share from 0 to 1, such as 0.02 for 2%")),
    };
    let (records, percent) = (
        limits.read(&["record"], Node::number::<u64>)?,
        limits.read(&["percentage"], percent)?,
    );
    // As in DataX, a count takes the place of a percentage.
    if let Some(most) = records
        .map(|records| records.to_string())
        .or(percent)
        .filter(|most| most != "0" && most != "0%")
    {
        reader
            .options
            .extend([("on_error", "skip".to_owned()), ("max_errors", most)]);
    }
    limits.finish(&[])?;
    if let Some(dry_run) = settings.take(&["dryRun"])?
        && dry_run.flag()?
    {
        return Err(dry_run.fault("a dry run is not supported; use --print-sql"));
    }
    settings.finish(&TUNING)
}
