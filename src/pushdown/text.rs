//! Tests of STRING columns, which hold the text of values of any type.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use base64::Engine;
use bson::oid::ObjectId;
use bson::spec::BinarySubtype;
use bson::{Binary, Bson};

use super::filter::{Branch, Selection};
use super::predicate::{Test, Values, other_than};
use super::times::Spans;
use crate::raw::Kind;
use crate::raw::time::Zone;
use crate::schema::Kinds;
use crate::syntax::escape_regex;

/// The server limits a pattern to 32 KiB, and a shorter run selects as well.
const MAX_RUN_CHARACTERS: usize = 500;
const OBJECT_IDS: Kinds = Kinds::of(&[Kind::ObjectId]);
const STRINGS: Kinds = Kinds::of(&[Kind::String]);
/// The kinds whose text never starts with `{`.
const BARE: Kinds = Kinds::NUMBERS.union(Kinds::TEXT).union(Kinds::of(&[
    Kind::ObjectId,
    Kind::Boolean,
    Kind::DateTime,
]));

#[derive(Clone, Copy)]
pub(super) struct TextRules {
    pub takes: Kinds,
    pub collated: bool,
    /// An `_id` is never an array.
    pub is_id: bool,
}

impl TextRules {
    fn arrays_if(self, could_match: bool) -> Kinds {
        if could_match && !self.is_id {
            self.takes.intersection(Kinds::ARRAY)
        } else {
            Kinds::NONE
        }
    }
}

pub(super) fn values(test: &Test<&str>, rules: TextRules) -> Option<Values> {
    let as_strings = test
        .try_map(|text| Some(Bson::from(*text)))?
        .branch(Kinds::TEXT);
    let selection = match test {
        // Equal bytes are equal in every collation, so this one holds for all and can use a collated index.
        Test::In(texts) => {
            let (mut values, mut kinds) = (Vec::new(), other_than(rules.takes));
            for text in texts {
                values.push(Bson::from(*text));
                values.extend(other_readings(text));
                kinds = kinds.union(rules.arrays_if(text.starts_with('['))).union(
                    match text.as_bytes() {
                        [b'{', ..] => other_than(BARE),
                        [b'+' | b'-', .., b'Z'] => Kinds::of(&[Kind::DateTime]),
                        _ => Kinds::NONE,
                    },
                );
            }
            Selection::new([Branch::new(Kinds::ALL, "$in", values)], kinds)
        }
        Test::NotIn(_) if rules.collated => return None,
        Test::NotIn(_) => Selection::new([as_strings.clone()], rules.arrays_if(true)),
        Test::Range(lower, upper) => range(*lower, *upper, rules),
    };
    let sure = match test {
        Test::In(texts)
            if let Some(ids) = texts
                .iter()
                .map(|text| object_id(text))
                .collect::<Option<Vec<_>>>() =>
        {
            Some((OBJECT_IDS, vec![Branch::new(OBJECT_IDS, "$in", ids)]))
        }
        _ => (!rules.collated).then(|| (STRINGS, vec![as_strings])),
    };
    Some(Values {
        selection,
        sure: sure.filter(|(kinds, _)| kinds.within(rules.takes)),
    })
}

fn object_id(text: &str) -> Option<ObjectId> {
    ObjectId::parse_str(text)
        .ok()
        .filter(|_| !text.bytes().any(|byte| byte.is_ascii_uppercase()))
}

/// The values other than a string whose text could be `text`.
fn other_readings(text: &str) -> impl Iterator<Item = Bson> {
    let binary = |subtype, bytes| Bson::Binary(Binary { subtype, bytes });
    let integer = text.parse::<i64>().ok();
    let double = text.parse::<f64>().ok().filter(|_| integer.is_none());
    [
        integer.map(Bson::from),
        double.map(Bson::from),
        double
            .and_then(|_| text.parse::<bson::Decimal128>().ok())
            .map(Bson::from),
        text.parse::<bool>().ok().map(Bson::from),
        object_id(text).map(Bson::from),
        text.ends_with('Z')
            .then(|| Zone::utc().parse(text))
            .flatten()
            .map(|nanos| bson::DateTime::from_millis((nanos / 1_000_000) as i64).into()),
        uuid::Uuid::try_parse(text)
            .ok()
            .filter(|_| text.len() == 36)
            .map(|uuid| binary(BinarySubtype::Uuid, uuid.as_bytes().to_vec())),
        base64::engine::general_purpose::STANDARD
            .decode(text)
            .ok()
            .map(|bytes| binary(BinarySubtype::Generic, bytes)),
    ]
    .into_iter()
    .flatten()
}

fn range(lower: Bound<&str>, upper: Bound<&str>, rules: TextRules) -> Selection {
    fn text(bound: Bound<&str>) -> Option<&str> {
        if let Included(text) | Excluded(text) = bound {
            Some(text)
        } else {
            None
        }
    }
    let strings = (!rules.collated)
        .then(|| Test::Range(lower.map(Bson::from), upper.map(Bson::from)).branch(Kinds::TEXT));
    let (lower, upper) = (text(lower), text(upper));
    // The text of an array lies between "[" and the next character.
    let arrays = rules
        .arrays_if(lower.is_none_or(|lower| lower < "\\") && upper.is_none_or(|upper| upper > "["));
    let judged = if rules.collated {
        OBJECT_IDS
    } else {
        OBJECT_IDS.union(Kinds::TEXT)
    };
    Selection::new(
        strings
            .into_iter()
            .chain([object_ids_between(lower, upper)]),
        other_than(judged).union(arrays),
    )
}

/// Hex digits sort as the bytes do. A bound is cut to its leading hex digits and padded outwards.
fn object_ids_between(lower: Option<&str>, upper: Option<&str>) -> Branch {
    let padded = |text: &str, filler: char| {
        let digits = text
            .chars()
            .take_while(|c| matches!(c, '0'..='9' | 'a'..='f'))
            .chain(std::iter::repeat(filler));
        object_id(&digits.take(24).collect::<String>()).map(Bson::from)
    };
    Branch::between(
        OBJECT_IDS,
        lower.and_then(|text| Some(("$gte", padded(text, '0')?))),
        upper.and_then(|text| Some(("$lte", padded(text, 'f')?))),
    )
}

/// An ObjectId starts with its creation time, in seconds, so a span of time is a range of hex text.
pub(super) fn created_within(spans: &Spans, rules: TextRules) -> Values {
    let hex = |millis: i64| {
        format!(
            "{:08x}{:016}",
            (millis.saturating_add(999) / 1000).clamp(0, u32::MAX.into()),
            0
        )
    };
    let mut selection = Selection::default();
    for (start, end) in &spans.spans {
        let (start, end) = (
            start.map(hex),
            end.filter(|end| *end <= i64::from(u32::MAX) * 1000)
                .map(hex),
        );
        let span = range(
            start.as_deref().map_or(Unbounded, Included),
            end.as_deref().map_or(Unbounded, Excluded),
            rules,
        );
        selection.branches.extend(span.branches);
        selection.kinds = span.kinds.without(Kinds::ARRAY);
    }
    Values {
        selection,
        sure: None,
    }
}

/// The stretches of a LIKE pattern between its wildcards. The first is the prefix, and may be empty.
pub(super) fn literal_runs(pattern: &str) -> Vec<String> {
    let (mut runs, mut run, mut characters) = (Vec::new(), String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        match character {
            '%' | '_' => runs.push(std::mem::take(&mut run)),
            '\\' => run.extend(characters.next()),
            _ => run.push(character),
        }
    }
    runs.push(run);
    runs
}

/// Asks for the prefix and the longest other run. A pattern with every wildcard in it could backtrack without end.
pub(super) fn like(runs: &[String], any_case: bool, rules: TextRules) -> Option<Selection> {
    // The server's case folding is relied on only for ASCII, since it may know another version of Unicode.
    let unsafe_character = |c: char| {
        any_case
            && !c.is_ascii()
            && (c.is_lowercase() || c.is_uppercase() || c.to_lowercase().ne(c.to_uppercase()))
    };
    let mut runs = runs
        .iter()
        .flat_map(|run| run.split(unsafe_character))
        .map(|run| run.chars().take(MAX_RUN_CHARACTERS).collect::<String>());
    let (prefix, longest) = (
        runs.next()?,
        runs.max_by_key(String::len).unwrap_or_default(),
    );
    let pattern = match (prefix.is_empty(), longest.is_empty()) {
        (true, true) => return None,
        (true, false) => escape_regex(&longest),
        (false, true) => format!("^{}", escape_regex(&prefix)),
        (false, false) => format!("^{}.*{}", escape_regex(&prefix), escape_regex(&longest)),
    };
    let options = [
        (any_case, "i"),
        (!prefix.is_empty() && !longest.is_empty(), "s"),
    ]
    .iter()
    .filter(|(set, _)| *set)
    .map(|(_, flag)| *flag)
    .collect::<String>();
    let regex = bson::Regex {
        pattern: pattern.try_into().ok()?,
        options: options.try_into().ok()?,
    };
    let prefix = if any_case {
        prefix.to_lowercase()
    } else {
        prefix
    };
    let object_ids = prefix
        .chars()
        .all(|c| c.is_ascii_hexdigit())
        .then(|| object_ids_between(Some(&prefix), Some(&prefix)));
    let kinds = other_than(Kinds::TEXT.union(OBJECT_IDS))
        .union(rules.arrays_if(prefix.is_empty() || prefix.starts_with('[')));
    Some(Selection::new(
        [Branch::new(Kinds::TEXT, "$regex", regex)]
            .into_iter()
            .chain(object_ids),
        kinds,
    ))
}
