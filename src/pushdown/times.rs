//! Tests of values that rise with an instant: the instant itself, its day, its period, or its text.

use std::ops::Bound::{Excluded, Included, Unbounded};

use bson::Bson;
use chrono::NaiveDate;
use chrono::format::{Item, Numeric, Pad, Parsed, StrftimeItems};
use datafusion::common::ScalarValue;

use super::filter::{Branch, Selection};
use super::predicate::{Test, Values, other_than};
use crate::raw::Kind;
use crate::raw::time::{DAY, Period, Zone, nanoseconds_in};
use crate::schema::Kinds;

const DATES: Kinds = Kinds::of(&[Kind::DateTime]);
/// The last day of 9999. Later years are written with a `+`, which sorts before the digits.
const LAST_FOUR_DIGIT_DAY: i64 = 253_402_214_400_000;
const MAX_SPANS: usize = 2000;

pub(super) enum View {
    Instant,
    Day(Zone),
    /// A day cast back to an instant, in whichever zone.
    Midnight,
    Truncated(Zone, Period),
    /// `sorts` says that the text is in the order of time.
    Formatted {
        zone: Zone,
        format: String,
        period: Period,
        sorts: bool,
    },
}

/// The earliest and the latest that an instant can be.
type Instant = (i64, i64);

/// Half-open spans of milliseconds that hold every instant that passes a test.
pub(super) struct Spans {
    pub spans: Vec<(Option<i64>, Option<i64>)>,
    /// They hold no other instant.
    exact: bool,
}

impl View {
    /// A format that names a period: the year, then any of month to second with none left out, each at a fixed width.
    pub fn formatted(zone: Zone, format: &str) -> Option<Self> {
        const PARTS: [(Numeric, Period); 6] = [
            (Numeric::Year, Period::Year),
            (Numeric::Month, Period::Month),
            (Numeric::Day, Period::Day),
            (Numeric::Hour, Period::Hour),
            (Numeric::Minute, Period::Minute),
            (Numeric::Second, Period::Second),
        ];
        let mut parts = Vec::new();
        for item in StrftimeItems::new(format) {
            match item {
                Item::Literal(_) | Item::Space(_) => {}
                Item::Numeric(numeric, Pad::Zero) => {
                    parts.push(PARTS.iter().position(|(part, _)| *part == numeric)?)
                }
                _ => return None,
            }
        }
        let (_, period) = PARTS.get(parts.len().checked_sub(1)?)?;
        (0..parts.len())
            .all(|part| parts.contains(&part))
            .then(|| Self::Formatted {
                zone,
                format: format.to_owned(),
                period: *period,
                sorts: parts.is_sorted(),
            })
    }

    /// The first instant whose value reaches `literal`, and the first whose value is past it.
    fn extent(&self, literal: &ScalarValue) -> Option<(Instant, Instant)> {
        match (self, literal) {
            (Self::Instant, _) => {
                let (floor, ceiling) = milliseconds(literal)?;
                Some(((ceiling, ceiling), (floor.checked_add(1)?, floor + 1)))
            }
            (Self::Midnight, _) => {
                let (millis, _) = milliseconds(literal)?;
                let near = (millis.checked_sub(3 * DAY)?, millis.checked_add(3 * DAY)?);
                Some((near, near))
            }
            (Self::Day(zone), ScalarValue::Date32(day)) => {
                let start = i64::from((*day)?) * DAY;
                Some((zone.instants(start)?, zone.instants(start + DAY)?))
            }
            (Self::Truncated(zone, period), _) => {
                let (floor, ceiling) = milliseconds(literal)?;
                let (start, next) = period.around(zone.wall_clock(floor)?)?;
                let (start, next) = (zone.instants(start)?, zone.instants(next)?);
                // Near a change of offset, the clock does not tell which side of the literal a period starts on.
                if start.0 != start.1 || next.0 != next.1 {
                    let near = (
                        start.0.min(floor) - (next.1 - next.0),
                        next.1.max(ceiling) + (start.1 - start.0),
                    );
                    return Some((near, near));
                }
                Some((if ceiling == start.0 { start } else { next }, next))
            }
            (
                Self::Formatted {
                    zone,
                    format,
                    period,
                    ..
                },
                _,
            ) => {
                let (start, next) =
                    period.around(parse_wall_clock(literal.try_as_str()??, format)?)?;
                Some((zone.instants(start)?, zone.instants(next)?))
            }
            _ => None,
        }
    }

    pub fn spans(&self, test: &Test<&ScalarValue>) -> Option<Spans> {
        let test = test.try_map(|literal| self.extent(literal))?;
        let exact = test
            .try_map(|(first, past)| (first.0 == first.1 && past.0 == past.1).then_some(()))
            .is_some();
        let spans = match (test, self) {
            (Test::NotIn(_), _) | (Test::Range(..), Self::Formatted { sorts: false, .. }) => {
                return None;
            }
            (Test::In(extents), _) => extents
                .into_iter()
                .map(|(first, past)| (Some(first.0), Some(past.1)))
                .collect(),
            (Test::Range(lower, upper), _) => {
                let start = match lower {
                    Included((first, _)) => Some(first.0),
                    Excluded((_, past)) => Some(past.0),
                    Unbounded => None,
                };
                let end = match upper {
                    Included((_, past)) => Some(past.1),
                    Excluded((first, _)) => Some(first.1),
                    Unbounded => None,
                };
                if let Self::Formatted { .. } = self {
                    let far_future = start.is_none().then_some((Some(LAST_FOUR_DIGIT_DAY), None));
                    return Some(Spans {
                        spans: [(start, end)].into_iter().chain(far_future).collect(),
                        exact: false,
                    });
                }
                vec![(start, end)]
            }
        };
        Some(Spans { spans, exact })
    }
}

/// A timestamp in milliseconds, rounded down and up.
fn milliseconds(literal: &ScalarValue) -> Option<(i64, i64)> {
    use ScalarValue::{
        TimestampMicrosecond, TimestampMillisecond, TimestampNanosecond, TimestampSecond,
    };
    let (TimestampSecond(count, _)
    | TimestampMillisecond(count, _)
    | TimestampMicrosecond(count, _)
    | TimestampNanosecond(count, _)) = literal
    else {
        return None;
    };
    let arrow::datatypes::DataType::Timestamp(unit, _) = literal.data_type() else {
        return None;
    };
    let nanoseconds = i128::from((*count)?) * nanoseconds_in(unit);
    Some((
        nanoseconds.div_euclid(1_000_000).try_into().ok()?,
        (nanoseconds + 999_999)
            .div_euclid(1_000_000)
            .try_into()
            .ok()?,
    ))
}

/// Only text that the format would itself write has a place in its order.
fn parse_wall_clock(text: &str, format: &str) -> Option<i64> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, StrftimeItems::new(format)).ok()?;
    let date = NaiveDate::from_ymd_opt(
        parsed.year().filter(|year| (0..=9999).contains(year))?,
        parsed.month().unwrap_or(1),
        parsed.day().unwrap_or(1),
    )?;
    let hour = parsed.hour_div_12().unwrap_or(0) * 12 + parsed.hour_mod_12().unwrap_or(0);
    let time = date.and_hms_opt(
        hour,
        parsed.minute().unwrap_or(0),
        parsed.second().unwrap_or(0),
    )?;
    (time.format(format).to_string() == text).then(|| time.and_utc().timestamp_millis())
}

pub(super) fn values(spans: &Spans, only_dates: bool) -> Values {
    let date = |millis| Bson::from(bson::DateTime::from_millis(millis));
    let between = |(start, end): &(Option<i64>, Option<i64>)| {
        Branch::between(
            DATES,
            start.map(|start| ("$gte", date(start))),
            end.map(|end| ("$lt", date(end))),
        )
    };
    let points = spans.spans.iter().map(|(start, end)| {
        start
            .filter(|start| Some(*start) == end.map(|end| end.saturating_sub(1)))
            .map(date)
    });
    let (branches, exact) = match points.collect::<Option<Vec<_>>>() {
        Some(points) => (vec![Branch::new(DATES, "$in", points)], spans.exact),
        None if spans.spans.len() <= MAX_SPANS => {
            (spans.spans.iter().map(between).collect(), spans.exact)
        }
        None => (
            spans
                .spans
                .iter()
                .copied()
                .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
                .iter()
                .map(between)
                .collect(),
            false,
        ),
    };
    let kinds = if only_dates {
        Kinds::NONE
    } else {
        other_than(DATES)
    };
    Values {
        sure: exact.then(|| (DATES, branches.clone())),
        selection: Selection::new(branches, kinds),
    }
}
