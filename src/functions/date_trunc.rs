//! DataFusion's `date_trunc` works in nanoseconds, whatever the unit of its input.
//!
//! Nanoseconds end in 2262, so `date_trunc('month', t)` fails on a `t` in the year 9999, which is
//! a common way to store "never".

use std::sync::Arc;

use arrow::array::{AsArray, TimestampMillisecondBuilder};
use arrow::datatypes::{DataType, FieldRef, TimeUnit, TimestampMillisecondType};
use datafusion::common::Result;
use datafusion::functions::datetime::date_trunc;
use datafusion::logical_expr::sort_properties::{ExprProperties, SortProperties};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

use crate::raw::time::{Period, Zone};

/// DataFusion's `date_trunc`, and for a batch on which that fails, the same in milliseconds.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct DateTrunc {
    inner: Arc<ScalarUDF>,
}

impl DateTrunc {
    pub fn new() -> Self {
        Self {
            inner: date_trunc(),
        }
    }
}

impl ScalarUDFImpl for DateTrunc {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn aliases(&self) -> &[String] {
        self.inner.aliases()
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.inner.return_type(types)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        self.inner.return_field_from_args(arguments)
    }

    fn output_ordering(&self, inputs: &[ExprProperties]) -> Result<SortProperties> {
        self.inner.output_ordering(inputs)
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.inner
            .invoke_with_args(arguments.clone())
            .or_else(|error| truncate_milliseconds(&arguments).ok_or(error))
    }
}

/// Truncates instants in milliseconds. Gives `None` for other arguments, or a time out of range.
fn truncate_milliseconds(arguments: &ScalarFunctionArgs) -> Option<ColumnarValue> {
    let [ColumnarValue::Scalar(period), times] = &arguments.args[..] else {
        return None;
    };
    let DataType::Timestamp(TimeUnit::Millisecond, Some(zone_name)) = times.data_type() else {
        return None;
    };
    let period = Period::parse(period.try_as_str()??)?;
    let zone = Zone::new(&zone_name).ok()?;
    let times = times.to_array(arguments.number_rows).ok()?;

    let mut starts = TimestampMillisecondBuilder::with_capacity(times.len());
    for time in times.as_primitive::<TimestampMillisecondType>() {
        match time {
            Some(millis) => starts.append_value(start_of(period, millis, &zone)?),
            None => starts.append_null(),
        }
    }
    let starts = starts.finish().with_timezone(zone_name);
    Some(ColumnarValue::Array(Arc::new(starts)))
}

/// The instant at which the `period` that holds `millis` starts on the clocks of `zone`.
///
/// When clocks go back they show a time twice, and the start is the last showing that is not after
/// `millis`. When they go forward they may skip it, and the start is the later candidate.
fn start_of(period: Period, millis: i64, zone: &Zone) -> Option<i64> {
    let (wall_clock, _) = period.around(zone.wall_clock(millis)?)?;
    let (earlier, later) = zone.instants(wall_clock)?;
    let is_start = |instant: i64| instant <= millis && zone.wall_clock(instant) == Some(wall_clock);
    if is_start(earlier) && !is_start(later) {
        return Some(earlier);
    }
    Some(later)
}

#[cfg(test)]
mod tests {
    use chrono::DateTime;

    use super::*;
    use crate::compat::testing::{FAR_FUTURE, Wrong, assert_patched};

    #[tokio::test]
    async fn a_time_past_2262_is_truncated() {
        let sql = format!("SELECT date_trunc('month', t) FROM {FAR_FUTURE}");
        assert_patched(&sql, Wrong::Error("out of range"), "9999-06-01T00:00:00Z").await;
    }

    #[test]
    fn a_period_starts_on_the_clocks_of_its_zone() {
        let millis = |text| {
            DateTime::parse_from_rfc3339(text)
                .unwrap()
                .timestamp_millis()
        };
        // In Paris, the hour from 02:00 came twice on this day.
        let cases = [
            ("hour", "2023-10-29T02:30:00+02:00", "2023-10-29T00:00:00Z"),
            ("hour", "2023-10-29T02:30:00+01:00", "2023-10-29T01:00:00Z"),
            ("day", "2023-10-29T12:00:00+01:00", "2023-10-28T22:00:00Z"),
        ];
        let zone = Zone::new("Europe/Paris").unwrap();
        for (period, time, start) in cases {
            let period = Period::parse(period).unwrap();
            let found = start_of(period, millis(time), &zone);
            assert_eq!(found, Some(millis(start)), "{time}");
        }
    }
}
