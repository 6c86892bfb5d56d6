//! The session's column types, and a `now()` that matches them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility, lit,
};
use datafusion::sql::sqlparser::ast::{self, ArrayElemTypeDef, DataType as SqlType};

use crate::mapping::{map_type, timestamp};
use crate::raw::time::Zone;

#[derive(Clone, Debug)]
pub(super) struct Types(pub Zone);

impl Types {
    /// DataFusion gives a type planner no way to plan the types inside another, so one is planned as a cast.
    fn plan_inner(&self, sql_type: &SqlType) -> Result<DataType> {
        let mut state = SessionStateBuilder::new().with_type_planner(Arc::new(self.clone())).build();
        let parser = &mut state.config_mut().options_mut().sql_parser;
        (parser.enable_ident_normalization, parser.map_string_types_to_utf8view) = (false, false);
        let column = ast::Expr::Cast {
            kind: ast::CastKind::Cast,
            expr: Box::new(ast::Expr::value(ast::Value::Null)),
            data_type: sql_type.clone(),
            array: false,
            format: None,
        };
        let column = ast::ExprWithAlias { expr: column, alias: None };
        state.create_logical_expr_from_sql_expr(column, &DFSchema::empty())?.get_type(&DFSchema::empty())
    }
}

impl TypePlanner for Types {
    fn plan_type_field(&self, sql_type: &SqlType) -> Result<Option<FieldRef>> {
        let data_type = match sql_type {
            SqlType::Timestamp(precision, _) | SqlType::Datetime(precision) => {
                let unit = match precision {
                    Some(0) => TimeUnit::Second,
                    None | Some(1..=3) => TimeUnit::Millisecond,
                    Some(4..=6) => TimeUnit::Microsecond,
                    Some(_) => TimeUnit::Nanosecond,
                };
                DataType::Timestamp(unit, Some(self.0.name.clone()))
            }
            SqlType::Binary(_) | SqlType::Varbinary(_) | SqlType::Blob(_) | SqlType::Bytes(_) => DataType::Binary,
            SqlType::Map(key, value) => map_type(self.plan_inner(key)?, Field::new("", self.plan_inner(value)?, true)),
            SqlType::Array(ArrayElemTypeDef::Parenthesis(item)) => DataType::new_list(self.plan_inner(item)?, true),
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", data_type, true))))
    }
}

/// DataFusion's own is in nanoseconds: it would not fit a TIMESTAMP column, nor compare with a date past 2262.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Now {
    signature: Signature,
    aliases: [String; 1],
    zone: Arc<str>,
    returns: DataType,
}

impl Now {
    pub fn new(zone: &Zone) -> Self {
        Self {
            signature: Signature::nullary(Volatility::Stable),
            aliases: ["current_timestamp".to_owned()],
            zone: zone.name.clone(),
            returns: timestamp(zone),
        }
    }

    fn at(&self, time: chrono::DateTime<chrono::Utc>) -> ScalarValue {
        ScalarValue::TimestampMillisecond(Some(time.timestamp_millis()), Some(self.zone.clone()))
    }
}

impl ScalarUDFImpl for Now {
    fn name(&self) -> &str {
        "now"
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.returns.clone())
    }

    /// Failing here keeps constant folding from giving each call a time of its own.
    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        datafusion::common::plan_err!("now() has a value only within a statement")
    }

    fn simplify(&self, arguments: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(context.query_execution_start_time().map_or(ExprSimplifyResult::Original(arguments), |start| {
            ExprSimplifyResult::Simplified(lit(self.at(start)))
        }))
    }
}
