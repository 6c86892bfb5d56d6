//! DataFusion's `to_timestamp` family, mended for a session that has a time zone.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::functions::datetime::{
    to_timestamp, to_timestamp_micros, to_timestamp_millis, to_timestamp_nanos,
    to_timestamp_seconds,
};
use datafusion::logical_expr::{
    ColumnarValue, Documentation, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

use crate::raw::time::Zone;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct ToTimestamp {
    inner: Arc<ScalarUDF>,
    pub zone: Arc<str>,
}

impl ToTimestamp {
    pub fn family(zone: &Zone) -> [Self; 5] {
        let mut options = ConfigOptions::default();
        options.execution.time_zone = Some(zone.name.to_string());
        [
            to_timestamp,
            to_timestamp_seconds,
            to_timestamp_millis,
            to_timestamp_micros,
            to_timestamp_nanos,
        ]
        .map(|make| Self {
            inner: make(&options),
            zone: zone.name.clone(),
        })
    }
}

impl ScalarUDFImpl for ToTimestamp {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.inner.documentation()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.inner.return_type(types)
    }

    fn invoke_with_args(&self, mut arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        // Seconds since 1970 are an instant, but would be read as a time on the zone's clocks.
        if let [seconds] = &mut arguments.args[..]
            && self.name() == "to_timestamp"
            && seconds.data_type().is_integer()
        {
            *seconds = seconds.cast_to(
                &DataType::Timestamp(TimeUnit::Second, Some(self.zone.clone())),
                None,
            )?;
        }
        // A column that is parsed with a format gives the right instants, without their zone.
        let promised = self.return_type(&[])?;
        self.inner
            .inner()
            .invoke_with_args(arguments)?
            .cast_to(&DataType::Int64, None)?
            .cast_to(&promised, None)
    }
}
