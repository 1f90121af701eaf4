//! Doris's types.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::{Result, not_impl_err};
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast;

#[derive(Debug)]
pub struct Types {
    /// A session has one slot for a type planner.
    pub host: Option<Arc<dyn TypePlanner>>,
}

impl Types {
    /// DataFusion does not lend a type planner its own.
    fn part_of_map(&self, sql_type: &ast::DataType) -> Result<DataType> {
        use ast::DataType::*;
        Ok(match sql_type {
            String(_) | Text | Varchar(_) | Char(_) => DataType::Utf8,
            Int(_) | Integer(_) => DataType::Int32,
            BigInt(_) => DataType::Int64,
            Float(_) => DataType::Float32,
            Double(_) => DataType::Float64,
            Boolean => DataType::Boolean,
            Date => DataType::Date32,
            other => match self.plan_type_field(other)? {
                Some(field) => field.data_type().clone(),
                None => return not_impl_err!("a MAP of {other}"),
            },
        })
    }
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
            ast::DataType::Signed | ast::DataType::SignedInteger => Some(DataType::Int64),
            ast::DataType::Unsigned | ast::DataType::UnsignedInteger => Some(DataType::UInt64),
            ast::DataType::Binary(_) => Some(DataType::LargeBinary),
            ast::DataType::Map(key, value) => {
                let part = |name, sql_type, is_nullable| {
                    Result::<_>::Ok(Field::new(name, self.part_of_map(sql_type)?, is_nullable))
                };
                let (key, value) = (part("key", key, false)?, part("value", value, true)?);
                Some(Field::new_map("", "entries", key, value, false, true).data_type().clone())
            }
            ast::DataType::Custom(name, sizes) => {
                match (name.to_string().to_lowercase().as_str(), &sizes[..]) {
                    ("datetimev2", _) => Some(datetime),
                    ("datev2", []) => Some(DataType::Date32),
                    ("bitmap" | "hll", []) => Some(DataType::LargeBinary),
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
