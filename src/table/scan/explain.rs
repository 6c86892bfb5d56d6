//! What `EXPLAIN` shows of a scan.

use bson::Document;

use super::{Layout, Scan};
use crate::error::{Result, excerpt};
use crate::pushdown::all_of;
use crate::raw::Value;
use crate::raw::json::{JsonStyle, write_json};
use crate::source::server::Collection;

const MAX_JSON_CHARACTERS: usize = 10_000;
const MAX_RECHECK_CHARACTERS: usize = 2000;
const MAX_LATE_FILTER_CHARACTERS: usize = 200;

/// What the scan asks of its source and what it does itself, each as `name=value`.
pub(super) fn facts(scan: &Scan) -> Result<Vec<String>> {
    let layout = scan.layout()?;
    let mut facts = match scan.dataset.collections().first() {
        Some(collection) => server_facts(scan, &layout, collection),
        None => vec![format!("dump={}", scan.table.dataset)],
    };
    for filter in &scan.filters {
        let filter = excerpt(&filter.to_string(), MAX_RECHECK_CHARACTERS);
        facts.push(format!("recheck={filter}"));
    }
    if let Some(limit) = scan.limit
        && (scan.server_limit().is_none() || scan.reads_dump())
    {
        facts.push(format!("fetch={limit}"));
    }
    Ok(facts)
}

/// What the server is asked for. The first `collection` of a range stands for them all.
fn server_facts(scan: &Scan, layout: &Layout, collection: &Collection) -> Vec<String> {
    let reading = &collection.reading;
    let mut facts = vec![format!("collection={}", scan.table.dataset)];
    if let Some(stages) = &reading.pipeline {
        let stages: Vec<_> = stages.iter().map(json).collect();
        facts.push(format!("pipeline=[{}]", stages.join(",")));
    }
    let translated = scan.translator().translate(&scan.filters).superset();
    let filter = all_of([reading.query.clone(), translated]);
    facts.push(format!("filter={}", json(&filter)));

    let countable = scan.countable();
    if let Some(sure) = &countable {
        facts.push(format!("server_count={}", json(sure)));
    }
    let fetches_documents = countable.is_none_or(|sure| !sure.is_empty());
    if fetches_documents && let Some(fields) = scan.fields_to_fetch(layout) {
        facts.push(format!("projection={}", json(&fields)));
    }
    if let Some(limit) = scan.server_limit() {
        facts.push(format!("limit={limit}"));
    }
    for probe in scan.probes(collection) {
        let sort = json(&probe.sort());
        let rows = probe.end.rows;
        facts.push(format!(r#"index_probe={{"sort":{sort},"limit":{rows}}}"#));
    }
    if let Some(cursors) = reading.parallelism {
        facts.push(format!("parallelism={cursors}"));
    }
    for filter in &scan.late_filters {
        let filter = excerpt(&filter.to_string(), MAX_LATE_FILTER_CHARACTERS);
        facts.push(format!("late_filter={filter}"));
    }
    facts
}

/// The document as relaxed Extended JSON, as far as it has such a form.
fn json(document: &Document) -> String {
    let bytes = document.to_vec().unwrap_or_default();
    let mut text = Vec::new();
    write_json(Value::document(&bytes), JsonStyle::Relaxed, 0, &mut text).ok();
    excerpt(&String::from_utf8_lossy(&text), MAX_JSON_CHARACTERS)
}
