//! `object_id_time(text)`: when an ObjectId was made.

use std::sync::Arc;

use arrow::array::{AsArray, TimestampMillisecondArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::Result;
use datafusion::common::utils::take_function_args;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};

use crate::raw::time::Zone;

/// The SQL function that reads the time out of an ObjectId's text. Any other text gives NULL.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct ObjectIdTime {
    signature: Signature,
    /// The time zone of the result's type.
    pub zone: Arc<str>,
}

impl ObjectIdTime {
    pub fn new(zone: &Zone) -> Self {
        Self {
            signature: Signature::string(1, Volatility::Immutable),
            zone: zone.name.clone(),
        }
    }
}

impl ScalarUDFImpl for ObjectIdTime {
    fn name(&self) -> &str {
        "object_id_time"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        let zone = Some(self.zone.clone());
        Ok(DataType::Timestamp(TimeUnit::Millisecond, zone))
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [ids] = take_function_args(self.name(), arguments.args)?;
        let ids = cast(&ids.into_array(arguments.number_rows)?, &DataType::Utf8)?;
        let times: TimestampMillisecondArray = ids
            .as_string::<i32>()
            .iter()
            .map(|id| epoch_millis(id?))
            .collect();
        let times = times.with_timezone(self.zone.clone());
        Ok(ColumnarValue::Array(Arc::new(times)))
    }
}

/// The time in an ObjectId, whose first 8 of 24 hex digits are seconds since 1970.
///
/// Only lower-case digits count, so that the order of the text is the order of time.
#[inline]
fn epoch_millis(id: &str) -> Option<i64> {
    let is_digit = |byte: u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    if id.len() != 24 || !id.bytes().all(is_digit) {
        return None;
    }
    let seconds = i64::from_str_radix(&id[..8], 16).ok()?;
    Some(seconds * 1000)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_24_lower_case_hex_digits_have_a_time() {
        let cases = [
            ("63dafd00aaaaaaaaaaaaaaaa", Some(1_675_296_000_000)),
            ("000000000000000000000000", Some(0)),
            ("ffffffffffffffffffffffff", Some(4_294_967_295_000)),
            ("63DAFD00AAAAAAAAAAAAAAAA", None),
            ("63dafd00", None),
            ("63dafd0éaaaaaaaaaaaaaaa", None),
        ];
        for (id, expected) in cases {
            assert_eq!(epoch_millis(id), expected, "{id}");
        }
    }
}
