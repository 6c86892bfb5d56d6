//! Recognises a column under the casts and functions that leave its order intact.

use arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;

use super::Target;
use super::times::View;
use crate::raw::time::{Period, Zone};
use crate::schema::Column;

pub(crate) const OBJECT_ID_TIME: &str = "object_id_time";

pub(super) struct Operand {
    pub column: Column,
    /// The type that is compared.
    pub data_type: DataType,
    /// How the compared value follows from an instant.
    pub time: Option<View>,
    /// The instant is the one inside an ObjectId.
    pub of_object_id: bool,
}

/// The column, or the member of a struct column, that `expr` is.
pub(crate) fn column_of(expr: &Expr, columns: &[Column]) -> Option<Column> {
    match expr {
        Expr::Alias(alias) => column_of(&alias.expr, columns),
        Expr::Column(named) => columns
            .iter()
            .find(|column| *column.field.name() == named.name)
            .cloned(),
        Expr::ScalarFunction(call) if call.name() == "get_field" => {
            let (base, names) = call.args.split_first()?;
            names
                .iter()
                .try_fold(column_of(base, columns)?, |column, name| {
                    column.member(text_literal(name)?)
                })
        }
        _ => None,
    }
}

pub(super) fn text_literal(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

fn zone_of(data_type: &DataType) -> Option<Zone> {
    match data_type {
        DataType::Timestamp(_, Some(name)) => Zone::new(name).ok(),
        DataType::Timestamp(_, None) => Some(Zone::default()),
        _ => None,
    }
}

impl Target<'_> {
    pub(super) fn operand(&self, expr: &Expr) -> Option<Operand> {
        if let Some(column) = column_of(expr, self.columns) {
            return Some(self.plain(column));
        }
        match expr {
            Expr::Cast(cast) => self.operand(&cast.expr)?.cast(cast.field.data_type()),
            Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
                ("to_char", [time, format]) => self.operand(time)?.view(DataType::Utf8, |zone| {
                    View::formatted(zone, text_literal(format)?)
                }),
                ("date_trunc", [period, time]) => {
                    let operand = self.operand(time)?;
                    let data_type = operand.data_type.clone();
                    operand.view(data_type, |zone| {
                        Some(View::Truncated(zone, Period::parse(text_literal(period)?)?))
                    })
                }
                (OBJECT_ID_TIME, [id]) => {
                    let operand = self
                        .operand(id)
                        .filter(|id| id.time.is_none() && id.data_type.is_string())?;
                    let data_type = call.func.return_type(&[DataType::Utf8]).ok()?;
                    Some(Operand {
                        data_type,
                        time: Some(View::Instant),
                        of_object_id: true,
                        ..operand
                    })
                }
                _ => None,
            },
            _ => None,
        }
    }

    pub(super) fn plain(&self, column: Column) -> Operand {
        let data_type = column.field.data_type().clone();
        let time = match data_type {
            DataType::Timestamp(..) => Some(View::Instant),
            DataType::Date32 => Some(View::Day(self.rules.zone.clone())),
            _ => None,
        };
        Operand {
            column,
            data_type,
            time,
            of_object_id: false,
        }
    }
}

impl Operand {
    pub fn cast(self, to: &DataType) -> Option<Self> {
        let from = &self.data_type;
        let keeps_values = match (from, to) {
            (DataType::Timestamp(..), DataType::Date32) => {
                return self.view(to.clone(), |zone| Some(View::Day(zone)));
            }
            (DataType::Date32, DataType::Timestamp(..)) => {
                return Some(Self {
                    data_type: to.clone(),
                    time: Some(View::Midnight),
                    ..self
                });
            }
            // A cast that adds a zone moves the instant.
            (DataType::Timestamp(from, had), DataType::Timestamp(to, has)) => {
                had.is_some() == has.is_some() && from <= to
            }
            (
                DataType::Decimal128(_, from),
                DataType::Decimal128(_, to) | DataType::Decimal256(_, to),
            ) => from <= to,
            (_, DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale)) => {
                from.is_integer() && *scale >= 0
            }
            // The rounding of this one is allowed for where the bounds are made.
            (_, DataType::Float64) => from.is_numeric(),
            _ => from.is_integer() && to.is_integer() || from.is_string() && to.is_string(),
        };
        keeps_values.then(|| Self {
            data_type: to.clone(),
            ..self
        })
    }

    /// Applies a function of an instant, in the zone that its type carries.
    fn view(self, data_type: DataType, view: impl FnOnce(Zone) -> Option<View>) -> Option<Self> {
        let zone = match (&self.time, &data_type) {
            (Some(View::Instant), _) => zone_of(&self.data_type)?,
            // The day of a day's start is the day itself.
            (Some(View::Truncated(zone, Period::Day)), DataType::Date32)
                if zone_of(&self.data_type).as_ref() == Some(zone) =>
            {
                zone.clone()
            }
            _ => return None,
        };
        Some(Self {
            data_type,
            time: Some(view(zone)?),
            ..self
        })
    }
}
