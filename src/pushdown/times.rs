//! Spans of time, and the BSON dates that lie in them.

use bson::{Bson, DateTime};

use super::condition::{Matches, SureMatches, other_than};
use super::selection::{Branch, Selection};
use crate::raw::Kind;
use crate::schema::Kinds;

const DATES: Kinds = Kinds::of(&[Kind::DateTime]);
/// Past this many spans, one span covers them all.
const MAX_SPANS: usize = 2000;

/// The milliseconds since 1970 from `start` up to but not including `end`. Either may be open.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub start: Option<i64>,
    pub end: Option<i64>,
}

impl Span {
    /// The span's one date, if it is a single millisecond long.
    fn only_date(&self) -> Option<Bson> {
        let start = self.start?;
        (start == self.end?.saturating_sub(1)).then(|| date(start))
    }

    /// The least span that holds both. Only a list gives many spans, and none of those is open.
    fn hull(self, other: Self) -> Self {
        Self {
            start: self.start.min(other.start),
            end: self.end.max(other.end),
        }
    }

    fn branch(self) -> Branch {
        let start = self.start.map(|start| ("$gte", date(start)));
        let end = self.end.map(|end| ("$lt", date(end)));
        Branch::between(DATES, start, end)
    }
}

/// Spans that hold every instant that meets a condition.
pub(super) struct Spans {
    pub spans: Vec<Span>,
    /// Whether they hold no other instant.
    pub exact: bool,
}

fn date(millis: i64) -> Bson {
    DateTime::from_millis(millis).into()
}

/// The stored values that lie in `spans`. `only_dates` says that the field can hold no other type.
pub(super) fn matches(spans: &Spans, only_dates: bool) -> Matches {
    let mut exact = spans.exact;
    let dates: Option<Vec<_>> = spans.spans.iter().map(Span::only_date).collect();
    let branches = if let Some(dates) = dates {
        vec![Branch::new(DATES, "$in", dates)]
    } else if spans.spans.len() <= MAX_SPANS {
        spans.spans.iter().copied().map(Span::branch).collect()
    } else {
        exact = false;
        let hull = spans.spans.iter().copied().reduce(Span::hull);
        Vec::from_iter(hull.map(Span::branch))
    };
    let kinds = if only_dates {
        Kinds::NONE
    } else {
        other_than(DATES)
    };
    let sure = exact.then(|| SureMatches {
        kinds: DATES,
        branches: branches.clone(),
    });
    Matches {
        selection: Selection::new(branches, kinds),
        sure,
    }
}
