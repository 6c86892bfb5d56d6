//! Values that rise with an instant: the instant itself, its day, its period, or its text.
//!
//! A condition on such a value is traced back to spans of the instant.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use arrow::datatypes::TimeUnit;
use chrono::NaiveDate;
use chrono::format::{self, Item, Numeric, Pad, Parsed, StrftimeItems};
use datafusion::common::ScalarValue;

use super::condition::Condition;
use super::times::{Span, Spans};
use crate::raw::time::{DAY, Period, Zone, nanoseconds_in};

/// The last day of 9999. Later years are written with a `+`, which sorts before the digits.
const LAST_FOUR_DIGIT_DAY: i64 = 253_402_214_400_000;

/// The parts of a time that a format may have, from the largest down.
const FORMAT_PARTS: [(Numeric, Period); 6] = [
    (Numeric::Year, Period::Year),
    (Numeric::Month, Period::Month),
    (Numeric::Day, Period::Day),
    (Numeric::Hour, Period::Hour),
    (Numeric::Minute, Period::Minute),
    (Numeric::Second, Period::Second),
];

/// How the value that is compared follows from an instant.
pub(super) enum TimeView {
    /// It is the instant itself.
    Instant,
    /// It is the instant's day in a zone.
    Day(Zone),
    /// It is a day that was cast back to an instant, in whichever zone.
    Midnight,
    /// It is the start of the period that holds the instant, as `date_trunc` gives it.
    Truncated(Zone, Period),
    /// It is the text that `to_char` gives.
    Formatted {
        zone: Zone,
        format: String,
        /// The smallest part that the format shows.
        period: Period,
        /// Whether the order of the text is the order of time.
        sorts: bool,
    },
}

/// An instant that is known only to lie between two others, in milliseconds since 1970.
#[derive(Clone, Copy)]
struct Estimate {
    earliest: i64,
    latest: i64,
}

impl Estimate {
    fn exactly(millis: i64) -> Self {
        Self {
            earliest: millis,
            latest: millis,
        }
    }

    /// When a clock in `zone` shows `wall_clock`. It is in doubt near a change of offset.
    fn of_clock(zone: &Zone, wall_clock: i64) -> Option<Self> {
        let (earliest, latest) = zone.instants(wall_clock)?;
        Some(Self { earliest, latest })
    }

    /// A timestamp literal, rounded down and up to milliseconds.
    fn of_timestamp(literal: &ScalarValue) -> Option<Self> {
        let (count, unit) = match literal {
            ScalarValue::TimestampSecond(count, _) => (count, TimeUnit::Second),
            ScalarValue::TimestampMillisecond(count, _) => (count, TimeUnit::Millisecond),
            ScalarValue::TimestampMicrosecond(count, _) => (count, TimeUnit::Microsecond),
            ScalarValue::TimestampNanosecond(count, _) => (count, TimeUnit::Nanosecond),
            _ => return None,
        };
        let nanoseconds = i128::from((*count)?) * nanoseconds_in(unit);
        let floor = |nanoseconds: i128| i64::try_from(nanoseconds.div_euclid(1_000_000)).ok();
        Some(Self {
            earliest: floor(nanoseconds)?,
            latest: floor(nanoseconds + 999_999)?,
        })
    }

    /// How many milliseconds it may be off by.
    fn doubt(self) -> i64 {
        self.latest - self.earliest
    }
}

/// The instants whose value equals a literal.
#[derive(Clone, Copy)]
struct Extent {
    /// The first instant whose value reaches the literal.
    first: Estimate,
    /// The first instant whose value is past the literal.
    past: Estimate,
}

impl Extent {
    /// An extent of which it is known only that both ends lie between two instants.
    fn within(earliest: i64, latest: i64) -> Self {
        let near = Estimate { earliest, latest };
        Self {
            first: near,
            past: near,
        }
    }

    /// The period in which a clock in `zone` shows `wall_clock`.
    fn of_period(zone: &Zone, period: Period, wall_clock: i64) -> Option<Self> {
        let (start, next) = period.around(wall_clock)?;
        Some(Self {
            first: Estimate::of_clock(zone, start)?,
            past: Estimate::of_clock(zone, next)?,
        })
    }

    fn is_exact(&self) -> bool {
        self.first.doubt() == 0 && self.past.doubt() == 0
    }

    fn span(&self) -> Span {
        Span {
            start: Some(self.first.earliest),
            end: Some(self.past.latest),
        }
    }
}

impl TimeView {
    /// The view of a format whose text names a period.
    ///
    /// It must have the year, then any of month to second with none left out. They may stand in
    /// any order, but each at a fixed width.
    pub fn formatted(zone: Zone, format: &str) -> Option<Self> {
        let mut parts = Vec::new();
        for item in StrftimeItems::new(format) {
            match item {
                Item::Literal(_) | Item::Space(_) => {}
                Item::Numeric(numeric, Pad::Zero) => {
                    parts.push(FORMAT_PARTS.iter().position(|(part, _)| *part == numeric)?)
                }
                _ => return None,
            }
        }
        let (_, period) = FORMAT_PARTS.get(parts.len().checked_sub(1)?)?;
        if !(0..parts.len()).all(|part| parts.contains(&part)) {
            return None;
        }
        Some(Self::Formatted {
            zone,
            format: format.to_owned(),
            period: *period,
            sorts: parts.is_sorted(),
        })
    }

    /// The spans of the instants whose value meets `condition`.
    pub fn spans(&self, condition: &Condition<&ScalarValue>) -> Option<Spans> {
        match condition.try_map(|literal| self.extent(literal))? {
            Condition::NotIn(_) => None,
            Condition::In(extents) => Some(Spans {
                spans: extents.iter().map(Extent::span).collect(),
                exact: extents.iter().all(Extent::is_exact),
            }),
            Condition::Range(lower, upper) => self.range(lower, upper),
        }
    }

    fn range(&self, lower: Bound<Extent>, upper: Bound<Extent>) -> Option<Spans> {
        let start = match lower {
            Included(extent) => Some(extent.first.earliest),
            Excluded(extent) => Some(extent.past.earliest),
            Unbounded => None,
        };
        let end = match upper {
            Included(extent) => Some(extent.past.latest),
            Excluded(extent) => Some(extent.first.latest),
            Unbounded => None,
        };
        let mut spans = vec![Span { start, end }];
        let Self::Formatted { sorts, .. } = self else {
            let exact = [lower, upper].iter().all(|bound| match bound {
                Included(extent) | Excluded(extent) => extent.is_exact(),
                Unbounded => true,
            });
            return Some(Spans { spans, exact });
        };
        if !sorts {
            return None;
        }
        if start.is_none() {
            spans.push(Span {
                start: Some(LAST_FOUR_DIGIT_DAY),
                end: None,
            });
        }
        Some(Spans {
            spans,
            exact: false,
        })
    }

    /// The instants whose value in this view equals `literal`.
    fn extent(&self, literal: &ScalarValue) -> Option<Extent> {
        match self {
            Self::Instant => {
                let literal = Estimate::of_timestamp(literal)?;
                Some(Extent {
                    first: Estimate::exactly(literal.latest),
                    past: Estimate::exactly(literal.earliest.checked_add(1)?),
                })
            }
            // Three days cover the length of a day and the offsets of any two zones.
            Self::Midnight => {
                let millis = Estimate::of_timestamp(literal)?.earliest;
                let earliest = millis.checked_sub(3 * DAY)?;
                Some(Extent::within(earliest, millis.checked_add(3 * DAY)?))
            }
            Self::Day(zone) => {
                let ScalarValue::Date32(Some(day)) = literal else {
                    return None;
                };
                let start = i64::from(*day) * DAY;
                Some(Extent {
                    first: Estimate::of_clock(zone, start)?,
                    past: Estimate::of_clock(zone, start + DAY)?,
                })
            }
            Self::Truncated(zone, period) => {
                truncated_extent(zone, *period, Estimate::of_timestamp(literal)?)
            }
            Self::Formatted {
                zone,
                format,
                period,
                ..
            } => {
                let wall_clock = parse_wall_clock(literal.try_as_str()??, format)?;
                Extent::of_period(zone, *period, wall_clock)
            }
        }
    }
}

/// The instants whose `period` starts at `literal`.
fn truncated_extent(zone: &Zone, period: Period, literal: Estimate) -> Option<Extent> {
    let mut extent = Extent::of_period(zone, period, zone.wall_clock(literal.earliest)?)?;
    if !extent.is_exact() {
        // Near a change of offset, the clock does not tell on which side of the literal a period
        // starts.
        let earliest = extent.first.earliest.min(literal.earliest) - extent.past.doubt();
        let latest = extent.past.latest.max(literal.latest) + extent.first.doubt();
        return Some(Extent::within(earliest, latest));
    }
    if literal.latest != extent.first.earliest {
        // No period starts at the literal, so the first to reach it is the next one.
        extent.first = extent.past;
    }
    Some(extent)
}

/// The time on a clock that `text` spells, in milliseconds since the clock showed 1970.
///
/// Only text that the format would itself write has a place in its order.
fn parse_wall_clock(text: &str, format: &str) -> Option<i64> {
    let mut parsed = Parsed::new();
    format::parse(&mut parsed, text, StrftimeItems::new(format)).ok()?;
    let date = NaiveDate::from_ymd_opt(
        parsed.year().filter(|year| (0..=9999).contains(year))?,
        parsed.month().unwrap_or(1),
        parsed.day().unwrap_or(1),
    )?;
    let time = date.and_hms_opt(
        parsed.hour_div_12().unwrap_or(0) * 12 + parsed.hour_mod_12().unwrap_or(0),
        parsed.minute().unwrap_or(0),
        parsed.second().unwrap_or(0),
    )?;
    (time.format(format).to_string() == text).then(|| time.and_utc().timestamp_millis())
}
