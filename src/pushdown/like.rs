//! `LIKE` patterns as regular expressions.

use std::mem;

use bson::Regex;

use super::condition::other_than;
use super::selection::{Branch, Clause, Selection};
use super::text::{OBJECT_IDS, TextColumn, object_ids_between};
use crate::schema::Kinds;
use crate::syntax::escape_regex;

/// The server limits a pattern to 32 KiB, and a run that is cut to this length selects as well.
const MAX_RUN_CHARACTERS: usize = 500;

/// The stretches of a pattern between its wildcards. The first is the prefix, and may be empty.
pub(super) fn literal_runs(pattern: &str) -> Vec<String> {
    let mut runs = Vec::new();
    let mut run = String::new();
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        match character {
            '%' | '_' => runs.push(mem::take(&mut run)),
            '\\' => run.extend(characters.next()),
            _ => run.push(character),
        }
    }
    runs.push(run);
    runs
}

/// The values whose text could match the pattern that has these `runs`.
///
/// It asks for the prefix and the longest other run, each with an expression of its own. One with a
/// wildcard in it would backtrack, and the server takes text that needs too many steps as no match.
pub(super) fn selection(runs: &[String], any_case: bool, column: TextColumn) -> Option<Selection> {
    // The server's case folding is relied on only for ASCII, since it may know another version
    // of Unicode. Any other letter counts as a wildcard.
    let mut runs = runs
        .iter()
        .flat_map(|run| run.split(|c: char| any_case && !c.is_ascii() && has_case(c)))
        .map(|run| run.chars().take(MAX_RUN_CHARACTERS).collect::<String>());
    let mut prefix = runs.next()?;
    let longest = runs.max_by_key(String::len).unwrap_or_default();
    let mut clauses: Vec<Clause> = Vec::new();
    for (anchor, run) in [("^", &prefix), ("", &longest)] {
        if !run.is_empty() {
            clauses.push(("$regex", regex(anchor, run, any_case)?.into()));
        }
    }
    if clauses.is_empty() {
        return None;
    }
    let mut branches = vec![Branch {
        class: Kinds::TEXT,
        clauses,
    }];

    if any_case {
        prefix = prefix.to_lowercase();
    }
    if prefix.chars().all(|c| c.is_ascii_hexdigit()) {
        branches.push(object_ids_between(Some(&prefix), Some(&prefix)));
    }
    let arrays = column.arrays_if(prefix.is_empty() || prefix.starts_with('['));
    let kinds = other_than(Kinds::TEXT.union(OBJECT_IDS)).union(arrays);
    Some(Selection::new(branches, kinds))
}

fn has_case(c: char) -> bool {
    c.is_lowercase() || c.is_uppercase() || c.to_lowercase().ne(c.to_uppercase())
}

/// Matches the text that holds `run`, at its start if `anchor` is `^`.
fn regex(anchor: &str, run: &str, any_case: bool) -> Option<Regex> {
    let pattern = format!("{anchor}{}", escape_regex(run));
    let options = String::from(if any_case { "i" } else { "" });
    Some(Regex {
        pattern: pattern.try_into().ok()?,
        options: options.try_into().ok()?,
    })
}
