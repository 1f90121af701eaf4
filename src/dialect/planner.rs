//! Doris's division and types.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::{DFSchema, Result};
use datafusion::functions::core::expr_fn::nullif;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, TypePlanner};
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator};

use crate::calendar::value_type;

/// `/` between numbers gives a fraction, and NULL for a divisor of zero.
#[derive(Debug)]
pub struct Division;

impl ExprPlanner for Division {
    fn plan_binary_op(
        &self,
        expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        if expr.op != BinaryOperator::Divide {
            return Ok(PlannerResult::Original(expr));
        }
        let types = [&expr.left, &expr.right].map(|side| side.get_type(schema).map(value_type));
        let [left, right] = types;
        let types = [left?, right?];
        if !types.iter().all(|side| side.is_numeric() || side.is_null()) {
            return Ok(PlannerResult::Original(expr));
        }
        let is_exact = types.iter().any(DataType::is_decimal);
        let widen = |side: Expr| if is_exact { side } else { cast(side, DataType::Float64) };
        let is_never_zero = expr
            .right
            .as_literal()
            .is_some_and(|value| value.to_string().parse::<f64>().is_ok_and(|n| n != 0.0));
        let divisor =
            if is_never_zero { widen(expr.right) } else { nullif(widen(expr.right), lit(0)) };
        Ok(PlannerResult::Planned(widen(expr.left) / divisor))
    }
}

#[derive(Debug)]
pub struct Types {
    /// A session has one slot for a type planner.
    pub host: Option<Arc<dyn TypePlanner>>,
}

impl TypePlanner for Types {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>> {
        if let Some(field) =
            self.host.as_ref().map(|host| host.plan_type_field(sql_type)).transpose()?.flatten()
        {
            return Ok(Some(field));
        }
        // Nanoseconds would end in the year 2262.
        let datetime = DataType::Timestamp(TimeUnit::Microsecond, None);
        let data_type = match sql_type {
            ast::DataType::Datetime(_) => Some(datetime),
            ast::DataType::JSON | ast::DataType::JSONB => Some(DataType::Utf8View),
            ast::DataType::Binary(_) => Some(DataType::LargeBinary),
            ast::DataType::Custom(name, sizes) => {
                match (name.to_string().to_lowercase().as_str(), &sizes[..]) {
                    ("datetimev2", _) => Some(datetime),
                    ("datev2", []) => Some(DataType::Date32),
                    ("bitmap", []) => Some(DataType::LargeBinary),
                    ("largeint", _) => Some(DataType::Decimal128(38, 0)),
                    ("decimalv3", [precision, scale]) => {
                        (precision.parse().ok().zip(scale.parse::<u8>().ok()))
                            .filter(|&(precision, scale)| {
                                (1..=38).contains(&precision) && scale <= precision
                            })
                            .map(|(precision, scale)| DataType::Decimal128(precision, scale as i8))
                    }
                    _ => None,
                }
            }
            _ => None,
        };
        Ok(data_type.map(|data_type| Arc::new(Field::new("", data_type, true))))
    }
}
