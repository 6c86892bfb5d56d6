//! Instants, their ISO 8601 text, and their days in a time zone.

use std::sync::{Arc, LazyLock};

use arrow::array::timezone::Tz;
use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::datatypes::TimeUnit;
use chrono::{DateTime, Datelike, Months, NaiveDate, NaiveTime, Offset, TimeZone};

use crate::error::{Error, Result};

pub(crate) const DAY: i64 = 86_400_000;

/// A time zone and the name that Arrow types carry for it.
#[derive(Clone, Debug)]
pub(crate) struct Zone {
    pub name: Arc<str>,
    rules: Tz,
}

impl PartialEq for Zone {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Default for Zone {
    fn default() -> Self {
        Self::utc().clone()
    }
}

impl Zone {
    pub fn utc() -> &'static Self {
        static UTC: LazyLock<Zone> =
            LazyLock::new(|| Zone::new("UTC").expect("UTC is a time zone"));
        &UTC
    }

    pub fn new(name: &str) -> Result<Self> {
        let name = if name.eq_ignore_ascii_case("utc") {
            "UTC"
        } else {
            name
        };
        let unknown = |_| {
            Error::invalid(format!(
                "unknown time zone '{name}'; give a name such as Asia/Shanghai, or an offset such as +08:00"
            ))
        };
        Ok(Self {
            name: name.into(),
            rules: name.parse().map_err(unknown)?,
        })
    }

    /// Milliseconds ahead of UTC at an instant. `None` past the year 262,000.
    fn offset(&self, millis: i64) -> Option<i64> {
        let utc = DateTime::from_timestamp_millis(millis)?.naive_utc();
        Some(
            i64::from(
                self.rules
                    .offset_from_utc_datetime(&utc)
                    .fix()
                    .local_minus_utc(),
            ) * 1000,
        )
    }

    /// What a clock in this zone shows at an instant, in milliseconds since it showed 1970.
    pub fn wall_clock(&self, millis: i64) -> Option<i64> {
        Some(millis + self.offset(millis)?)
    }

    /// The earliest and latest instant at which a clock could show this time. They differ near a change of offset.
    pub fn instants(&self, wall_clock: i64) -> Option<(i64, i64)> {
        let (before, after) = (
            self.offset(wall_clock.checked_sub(DAY)?)?,
            self.offset(wall_clock.checked_add(DAY)?)?,
        );
        Some((
            wall_clock - before.max(after),
            wall_clock - before.min(after),
        ))
    }

    /// Nanoseconds since 1970 of ISO 8601 text. A local time that happens twice or never is `None`.
    pub fn parse(&self, text: &str) -> Option<i128> {
        let bytes = text.as_bytes();
        let without_seconds =
            bytes.len() >= 16 && bytes[13] == b':' && bytes.get(16) != Some(&b':');
        let time = match text.split_at_checked(16) {
            Some((minutes, offset)) if without_seconds => {
                string_to_datetime(&self.rules, &format!("{minutes}:00{offset}"))
            }
            _ => string_to_datetime(&self.rules, text),
        };
        time.ok().map(|time| {
            i128::from(time.timestamp()) * 1_000_000_000 + i128::from(time.timestamp_subsec_nanos())
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Period {
    Year,
    Quarter,
    Month,
    Week,
    Day,
    Hour,
    Minute,
    Second,
}

impl Period {
    pub fn parse(name: &str) -> Option<Self> {
        use Period::*;
        let names = [
            ("year", Year),
            ("quarter", Quarter),
            ("month", Month),
            ("week", Week),
            ("day", Day),
            ("hour", Hour),
            ("minute", Minute),
            ("second", Second),
        ];
        names
            .into_iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name))
            .map(|(_, period)| period)
    }

    /// The start of the period that holds a wall-clock time, and the start of the next.
    pub fn around(self, wall_clock: i64) -> Option<(i64, i64)> {
        let fixed = |length: i64, origin: i64| {
            let start = wall_clock - (wall_clock - origin).rem_euclid(length);
            Some((start, start + length))
        };
        let months = |count: u32| {
            let date = DateTime::from_timestamp_millis(wall_clock)?.date_naive();
            let start = NaiveDate::from_ymd_opt(date.year(), date.month0() / count * count + 1, 1)?;
            let millis =
                |date: NaiveDate| date.and_time(NaiveTime::MIN).and_utc().timestamp_millis();
            Some((
                millis(start),
                millis(start.checked_add_months(Months::new(count))?),
            ))
        };
        match self {
            Self::Year => months(12),
            Self::Quarter => months(3),
            Self::Month => months(1),
            // 5 January 1970 was a Monday.
            Self::Week => fixed(7 * DAY, 4 * DAY),
            Self::Day => fixed(DAY, 0),
            Self::Hour => fixed(3_600_000, 0),
            Self::Minute => fixed(60_000, 0),
            Self::Second => fixed(1000, 0),
        }
    }
}

pub(crate) fn nanoseconds_in(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1000,
        TimeUnit::Nanosecond => 1,
    }
}

/// Writes `2023-02-03`, with a sign before a year outside 0 to 9999. chrono covers too few of BSON's years.
pub(crate) fn write_date(days: i64, out: &mut Vec<u8>) {
    // Counted in 400-year cycles from 1 March 0000, so that a leap day is the last of its year.
    let days = days + 719_468;
    let (cycle, day) = (days.div_euclid(146_097), days.rem_euclid(146_097));
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    let year = cycle * 400 + year + i64::from(month >= 10);
    if (0..=9999).contains(&year) {
        out.extend_from_slice([two_digits(year / 100), two_digits(year % 100)].as_flattened());
    } else {
        out.extend_from_slice(format!("{year:+07}").as_bytes());
    }
    let ([m1, m2], [d1, d2]) = (
        two_digits((month + 2) % 12 + 1),
        two_digits(day - (153 * month + 2) / 5 + 1),
    );
    out.extend_from_slice(&[b'-', m1, m2, b'-', d1, d2]);
}

/// Writes `2023-02-03T06:17:56.554Z`.
pub(crate) fn write_instant(millis: i64, out: &mut Vec<u8>) {
    write_date(millis.div_euclid(DAY), out);
    let time = millis.rem_euclid(DAY);
    for (separator, part) in [
        (b'T', time / 3_600_000),
        (b':', time / 60_000 % 60),
        (b':', time / 1000 % 60),
        (b'.', time / 10 % 100),
    ] {
        let [tens, ones] = two_digits(part);
        out.extend_from_slice(&[separator, tens, ones]);
    }
    out.extend_from_slice(&[b'0' + (time % 10) as u8, b'Z']);
}

fn two_digits(number: i64) -> [u8; 2] {
    [b'0' + (number / 10) as u8, b'0' + (number % 10) as u8]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn instant(millis: i64) -> String {
        let mut text = Vec::new();
        write_instant(millis, &mut text);
        String::from_utf8(text).unwrap()
    }

    #[test]
    fn text_round_trips_through_the_parser() {
        let (mut random, zone) = (
            fastrand::Rng::with_seed(2),
            Zone::new("Asia/Shanghai").unwrap(),
        );
        for _ in 0..20_000 {
            let millis = random.i64(-62_167_219_200_000..253_402_300_800_000);
            assert_eq!(
                zone.parse(&instant(millis)),
                Some(i128::from(millis) * 1_000_000)
            );
        }
        assert_eq!(zone.parse("1970-01-01T08:01"), Some(60_000_000_000));
    }

    #[test]
    fn every_bson_date_has_a_text() {
        assert_eq!(instant(i64::MAX), "+292278994-08-17T07:12:55.807Z");
        assert_eq!(instant(i64::MIN), "-292275055-05-16T16:47:04.192Z");
    }
}
