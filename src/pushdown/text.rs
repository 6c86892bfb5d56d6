//! Conditions on STRING columns, which hold the text of values of any type.

use std::iter;
use std::ops::Bound::{self, Excluded, Included, Unbounded};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bson::oid::ObjectId;
use bson::spec::BinarySubtype;
use bson::{Binary, Bson, DateTime, Decimal128};
use uuid::Uuid;

use super::condition::{Condition, Matches, SureMatches, other_than};
use super::selection::{Branch, Selection};
use super::times::Spans;
use crate::raw::Kind;
use crate::raw::time::Zone;
use crate::schema::Kinds;

pub(super) const OBJECT_IDS: Kinds = Kinds::of(&[Kind::ObjectId]);
const STRINGS: Kinds = Kinds::of(&[Kind::String]);
/// The types whose text never starts with `{`.
const NEVER_BRACED: Kinds = Kinds::of(&[Kind::ObjectId, Kind::Boolean, Kind::DateTime])
    .union(Kinds::NUMBERS)
    .union(Kinds::TEXT);
/// The last time that an ObjectId can hold, in milliseconds since 1970.
const LAST_OBJECT_ID_TIME: i64 = u32::MAX as i64 * 1000;

/// What must be known of a STRING column to translate a condition on it.
#[derive(Clone, Copy)]
pub(super) struct TextColumn {
    /// The types that the column takes.
    pub takes: Kinds,
    /// Whether the server compares strings by a collation.
    pub collated: bool,
    /// Whether it reads `_id`, which is never an array.
    pub is_id: bool,
}

impl TextColumn {
    /// The array type, if the column can hold the text of one and that text `could_match`.
    pub fn arrays_if(self, could_match: bool) -> Kinds {
        if could_match && !self.is_id {
            self.takes.intersection(Kinds::ARRAY)
        } else {
            Kinds::NONE
        }
    }
}

/// The stored values whose text meets `condition`.
pub(super) fn matches(condition: &Condition<&str>, column: TextColumn) -> Option<Matches> {
    let strings = condition
        .try_map(|text| Some(Bson::from(*text)))?
        .branch(Kinds::TEXT);
    let selection = match condition {
        Condition::In(texts) => one_of(texts, column),
        // A collation would rule out strings that differ in their bytes.
        Condition::NotIn(_) if column.collated => return None,
        Condition::NotIn(_) => Selection::new([strings.clone()], column.arrays_if(true)),
        Condition::Range(lower, upper) => range(*lower, *upper, column),
    };
    let sure = if let Some(ids) = listed_object_ids(condition) {
        let branch = Branch::new(OBJECT_IDS, "$in", ids);
        Some(SureMatches::new(OBJECT_IDS, branch))
    } else if column.collated {
        None
    } else {
        Some(SureMatches::new(STRINGS, strings))
    };
    Some(Matches {
        selection,
        sure: sure.filter(|sure| sure.kinds.within(column.takes)),
    })
}

/// The values whose text is one of `texts`.
///
/// Equal bytes are equal in every collation, so this holds for all and can use a collated index.
fn one_of(texts: &[&str], column: TextColumn) -> Selection {
    let mut values = Vec::new();
    let mut kinds = other_than(column.takes);
    for text in texts {
        values.push(Bson::from(*text));
        push_other_readings(text, &mut values);
        // Text that is not read back here is asked for by the types that could give it.
        kinds = kinds.union(match text.as_bytes() {
            [b'[', ..] => column.arrays_if(true),
            [b'{', ..] => other_than(NEVER_BRACED),
            // A date whose year does not have four digits.
            [b'+' | b'-', .., b'Z'] => Kinds::of(&[Kind::DateTime]),
            _ => Kinds::NONE,
        });
    }
    Selection::new([Branch::new(Kinds::ALL, "$in", values)], kinds)
}

/// The ObjectIds that `condition` lists, if it is a list of nothing else.
fn listed_object_ids(condition: &Condition<&str>) -> Option<Vec<ObjectId>> {
    match condition {
        Condition::In(texts) => texts.iter().map(|text| object_id(text)).collect(),
        _ => None,
    }
}

/// The ObjectId whose text is `text`. That text is always in lower case.
fn object_id(text: &str) -> Option<ObjectId> {
    let id = ObjectId::parse_str(text).ok()?;
    let has_upper_case = text.bytes().any(|byte| byte.is_ascii_uppercase());
    (!has_upper_case).then_some(id)
}

/// Adds the values other than a string whose text could be `text`.
fn push_other_readings(text: &str, values: &mut Vec<Bson>) {
    if let Ok(integer) = text.parse::<i64>() {
        values.push(integer.into());
    } else if let Ok(double) = text.parse::<f64>() {
        values.push(double.into());
        if let Ok(decimal) = text.parse::<Decimal128>() {
            values.push(decimal.into());
        }
    }
    if let Ok(boolean) = text.parse::<bool>() {
        values.push(boolean.into());
    }
    if let Some(id) = object_id(text) {
        values.push(id.into());
    }
    if text.ends_with('Z')
        && let Some(nanoseconds) = Zone::utc().parse(text)
    {
        values.push(DateTime::from_millis((nanoseconds / 1_000_000) as i64).into());
    }
    // Only the form with hyphens has this length.
    if text.len() == 36
        && let Ok(uuid) = Uuid::try_parse(text)
    {
        values.push(binary(BinarySubtype::Uuid, uuid.as_bytes().to_vec()));
    }
    if let Ok(bytes) = STANDARD.decode(text) {
        values.push(binary(BinarySubtype::Generic, bytes));
    }
}

fn binary(subtype: BinarySubtype, bytes: Vec<u8>) -> Bson {
    Bson::Binary(Binary { subtype, bytes })
}

/// The values whose text lies between two bounds.
///
/// The server orders ObjectIds as their text is ordered, and strings too if it has no collation.
fn range(lower: Bound<&str>, upper: Bound<&str>, column: TextColumn) -> Selection {
    let mut branches = Vec::new();
    let mut judged = OBJECT_IDS;
    if !column.collated {
        let strings = Condition::Range(lower.map(Bson::from), upper.map(Bson::from));
        branches.push(strings.branch(Kinds::TEXT));
        judged = judged.union(Kinds::TEXT);
    }
    let lower = bound_text(lower);
    let upper = bound_text(upper);
    branches.push(object_ids_between(lower, upper));
    // The text of an array lies between "[" and the next character, which is the backslash.
    let spans_arrays =
        lower.is_none_or(|lower| lower < "\\") && upper.is_none_or(|upper| upper > "[");
    let kinds = other_than(judged).union(column.arrays_if(spans_arrays));
    Selection::new(branches, kinds)
}

fn bound_text(bound: Bound<&str>) -> Option<&str> {
    match bound {
        Included(text) | Excluded(text) => Some(text),
        Unbounded => None,
    }
}

/// The ObjectIds whose text could lie between two bounds.
///
/// Hex digits sort as the bytes do. A bound is cut to its leading hex digits and padded outwards.
pub(super) fn object_ids_between(lower: Option<&str>, upper: Option<&str>) -> Branch {
    let lower = lower.and_then(|text| padded_object_id(text, '0'));
    let upper = upper.and_then(|text| padded_object_id(text, 'f'));
    Branch::between(
        OBJECT_IDS,
        lower.map(|id| ("$gte", id.into())),
        upper.map(|id| ("$lte", id.into())),
    )
}

fn padded_object_id(text: &str, filler: char) -> Option<ObjectId> {
    let digits: String = text
        .chars()
        .take_while(|c| matches!(c, '0'..='9' | 'a'..='f'))
        .chain(iter::repeat(filler))
        .take(24)
        .collect();
    object_id(&digits)
}

/// The stored values whose text is that of an ObjectId made within `spans`.
///
/// An ObjectId starts with its creation time in seconds, so a span of time is a range of text.
pub(super) fn created_within(spans: &Spans, column: TextColumn) -> Matches {
    let mut selection = Selection::default();
    for span in &spans.spans {
        let start = span.start.map(first_object_id_from);
        let end = span
            .end
            .filter(|end| *end <= LAST_OBJECT_ID_TIME)
            .map(first_object_id_from);
        let lower = start.as_deref().map_or(Unbounded, Included);
        let upper = end.as_deref().map_or(Unbounded, Excluded);
        let texts = range(lower, upper, column);
        selection.branches.extend(texts.branches);
        selection.kinds = texts.kinds.without(Kinds::ARRAY);
    }
    Matches::unsure(selection)
}

/// The text of the least ObjectId that was made at `millis` or later.
fn first_object_id_from(millis: i64) -> String {
    let seconds = (millis.saturating_add(999) / 1000).clamp(0, u32::MAX.into());
    format!("{seconds:08x}0000000000000000")
}
