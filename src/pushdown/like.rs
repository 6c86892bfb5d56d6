//! `LIKE` patterns as regular expressions.

use std::mem;

use bson::Regex;

use super::condition::other_than;
use super::selection::{Branch, Selection};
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
/// It asks only for the prefix and the longest other run, since a regular expression with every
/// wildcard in it could backtrack without end.
pub(super) fn selection(runs: &[String], any_case: bool, column: TextColumn) -> Option<Selection> {
    // The server's case folding is relied on only for ASCII, since it may know another version
    // of Unicode. Any other letter counts as a wildcard.
    let mut runs = runs
        .iter()
        .flat_map(|run| run.split(|c: char| any_case && !c.is_ascii() && has_case(c)))
        .map(|run| run.chars().take(MAX_RUN_CHARACTERS).collect::<String>());
    let mut prefix = runs.next()?;
    let longest = runs.max_by_key(String::len).unwrap_or_default();
    let regex = regex(&prefix, &longest, any_case)?;
    let mut branches = vec![Branch::new(Kinds::TEXT, "$regex", regex)];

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

/// Matches the text that starts with `prefix` and holds `later` after it, unless both are empty.
fn regex(prefix: &str, later: &str, any_case: bool) -> Option<Regex> {
    let mut options = String::new();
    if any_case {
        options.push('i');
    }
    let pattern = match (prefix, later) {
        ("", "") => return None,
        ("", _) => escape_regex(later),
        (_, "") => format!("^{}", escape_regex(prefix)),
        _ => {
            // A wildcard matches a line break too.
            options.push('s');
            format!("^{}.*{}", escape_regex(prefix), escape_regex(later))
        }
    };
    Some(Regex {
        pattern: pattern.try_into().ok()?,
        options: options.try_into().ok()?,
    })
}
