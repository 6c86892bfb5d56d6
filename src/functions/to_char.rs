//! `to_char` and `date_format`, with the patterns that other engines give those names.
//!
//! DataFusion's take only those of `strftime`, and print any other as it stands. So
//! `to_char(t, 'YYYYMMDD')` is the text YYYYMMDD.

use std::sync::Arc;

use arrow::array::{AsArray, StringBuilder};
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions::datetime::to_char;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

use super::date_patterns::Dialect;

/// DataFusion's `to_char`, behind a translation of its pattern.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct ToChar {
    inner: Arc<ScalarUDF>,
    dialect: Dialect,
}

impl ToChar {
    /// `to_char` and `date_format`.
    pub fn family() -> [Self; 2] {
        [Dialect::Postgres, Dialect::Spark].map(|dialect| Self {
            inner: to_char(),
            dialect,
        })
    }

    /// The pattern of `strftime` that `pattern` means to this function.
    pub fn strftime(&self, pattern: &str) -> Result<String> {
        Ok(self.dialect.to_strftime(pattern)?)
    }

    fn translate_all(&self, patterns: &ColumnarValue) -> Result<ColumnarValue> {
        match patterns.cast_to(&DataType::Utf8, None)? {
            ColumnarValue::Scalar(pattern) => {
                let pattern = pattern.try_as_str().flatten();
                let format = pattern.map(|text| self.strftime(text)).transpose()?;
                Ok(ColumnarValue::Scalar(ScalarValue::Utf8(format)))
            }
            ColumnarValue::Array(patterns) => {
                let mut formats = StringBuilder::new();
                for pattern in patterns.as_string::<i32>() {
                    formats.append_option(pattern.map(|text| self.strftime(text)).transpose()?);
                }
                Ok(ColumnarValue::Array(Arc::new(formats.finish())))
            }
        }
    }
}

/// Whether the second argument is a pattern. For a duration it names a style.
fn takes_pattern(value: &DataType) -> bool {
    !matches!(value, DataType::Duration(_))
}

impl ScalarUDFImpl for ToChar {
    fn name(&self) -> &str {
        match self.dialect {
            Dialect::Postgres => "to_char",
            Dialect::Spark => "date_format",
        }
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.inner.return_type(types)
    }

    /// Refuses a literal pattern as the query is planned, whether or not it will have rows.
    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        if let [value, _] = arguments.arg_fields
            && let [_, Some(pattern)] = arguments.scalar_arguments
            && let Some(Some(pattern)) = pattern.try_as_str()
            && takes_pattern(value.data_type())
        {
            self.strftime(pattern)?;
        }
        self.inner.return_field_from_args(arguments)
    }

    fn invoke_with_args(&self, mut arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if let [value, patterns] = &mut arguments.args[..]
            && takes_pattern(&value.data_type())
        {
            *patterns = self.translate_all(patterns)?;
            // DataFusion gives one value for a constant time, however many patterns there are.
            if matches!(patterns, ColumnarValue::Array(_)) {
                *value = ColumnarValue::Array(value.to_array(arguments.number_rows)?);
            }
        }
        self.inner.inner().invoke_with_args(arguments)
    }
}

#[cfg(test)]
mod tests {
    use crate::compat::testing::{MIDNIGHT, Wrong, assert_patched};

    #[tokio::test]
    async fn the_patterns_of_other_engines_are_understood() {
        let sql = format!("SELECT to_char(t, 'YYYYMMDD'), date_format(t, 'd/M') FROM {MIDNIGHT}");
        assert_patched(&sql, Wrong::Rows("YYYYMMDD d/M"), "20230202 2/2").await;
    }
}
