//! The session's column types.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::{DFSchema, Result};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::ExprSchemable;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast::{self, ArrayElemTypeDef, DataType as SqlType};

use crate::raw::time::Zone;
use crate::schema::map_type;

#[derive(Clone, Debug)]
pub(crate) struct Types(pub Zone);

impl Types {
    /// DataFusion gives a type planner no way to plan the types inside another, so one is planned as a cast.
    fn plan_inner(&self, sql_type: &SqlType) -> Result<DataType> {
        let mut state = SessionStateBuilder::new()
            .with_type_planner(Arc::new(self.clone()))
            .build();
        let parser = &mut state.config_mut().options_mut().sql_parser;
        (
            parser.enable_ident_normalization,
            parser.map_string_types_to_utf8view,
        ) = (false, false);
        let column = ast::Expr::Cast {
            kind: ast::CastKind::Cast,
            expr: Box::new(ast::Expr::value(ast::Value::Null)),
            data_type: sql_type.clone(),
            array: false,
            format: None,
        };
        let column = ast::ExprWithAlias {
            expr: column,
            alias: None,
        };
        state
            .create_logical_expr_from_sql_expr(column, &DFSchema::empty())?
            .get_type(&DFSchema::empty())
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
            SqlType::Binary(_) | SqlType::Varbinary(_) | SqlType::Blob(_) | SqlType::Bytes(_) => {
                DataType::Binary
            }
            SqlType::Map(key, value) => map_type(
                self.plan_inner(key)?,
                Field::new("", self.plan_inner(value)?, true),
            ),
            SqlType::Array(ArrayElemTypeDef::Parenthesis(item)) => {
                DataType::new_list(self.plan_inner(item)?, true)
            }
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", data_type, true))))
    }
}
