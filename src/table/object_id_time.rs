//! `object_id_time(text)`: when an ObjectId was made.

use std::sync::Arc;

use arrow::array::{AsArray, TimestampMillisecondArray};
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};

use crate::pushdown::OBJECT_ID_TIME;
use crate::raw::time::Zone;
use crate::schema::timestamp;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct ObjectIdTime {
    signature: Signature,
    returns: DataType,
}

impl ObjectIdTime {
    pub fn new(zone: &Zone) -> Self {
        Self {
            signature: Signature::string(1, Volatility::Immutable),
            returns: timestamp(zone),
        }
    }
}

impl ScalarUDFImpl for ObjectIdTime {
    fn name(&self) -> &str {
        OBJECT_ID_TIME
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.returns.clone())
    }

    /// Only lower-case hex counts, so that the order of the text is the order of time. Any other text gives NULL.
    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [ids] = datafusion::common::utils::take_function_args(self.name(), arguments.args)?;
        let ids = arrow::compute::cast(&ids.into_array(arguments.number_rows)?, &DataType::Utf8)?;
        let millis = |id: &str| {
            let hex = id.len() == 24
                && id
                    .bytes()
                    .all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
            hex.then(|| i64::from_str_radix(&id[..8], 16).ok())?
                .map(|seconds| seconds * 1000)
        };
        let times: TimestampMillisecondArray = ids
            .as_string::<i32>()
            .iter()
            .map(|id| millis(id?))
            .collect();
        Ok(ColumnarValue::Array(Arc::new(
            times.with_data_type(self.returns.clone()),
        )))
    }
}
