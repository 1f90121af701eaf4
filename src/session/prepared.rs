//! PREPARE and EXECUTE.
//!
//! DataFusion would optimize a statement before its parameters are known, and so turn a `$1` that
//! stands in two calls into a column. Here the plan is kept as it was written.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{
    DFSchema, DataFusionError, Result, ScalarValue, plan_datafusion_err, plan_err,
};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{
    Execute, Expr, LogicalPlan, LogicalPlanBuilder, Prepare, cast, lit,
};
use datafusion::prelude::DataFrame;

use crate::calendar::{read_in_zone, type_of, written_rows};

#[derive(Debug, Default)]
pub struct NamedStatements(Mutex<HashMap<String, Prepare>>);

impl NamedStatements {
    pub fn add(&self, statement: Prepare) -> Result<()> {
        let (types, parameters) =
            (statement.fields.len(), statement.input.get_parameter_names()?.len());
        if types > 0 && types != parameters {
            return plan_err!(
                "PREPARE gives {types} types, but the query has {parameters} parameters"
            );
        }
        match self.all().entry(statement.name.clone()) {
            Entry::Occupied(_) => {
                plan_err!("the prepared statement {} already exists", statement.name)
            }
            Entry::Vacant(place) => {
                place.insert(statement);
                Ok(())
            }
        }
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        self.all().remove(name).map(drop).ok_or_else(|| unknown(name))
    }

    /// The statement's plan, with the call's values. Each takes its declared type, or else the one
    /// that DataFusion infers, unless that would change it: `n < $1` with 1.5 holds for 1.
    pub async fn bind(&self, call: Execute, state: SessionState) -> Result<LogicalPlan> {
        let Execute { name, parameters } = call;
        let Prepare { fields, input, .. } =
            self.all().get(&name).cloned().ok_or_else(|| unknown(&name))?;
        let inferred = input.get_parameter_fields()?;
        let numbers = inferred.keys().filter_map(|name| name.strip_prefix('$')?.parse().ok());
        let count = numbers.max().unwrap_or(0_usize);
        if count != parameters.len() {
            return plan_err!("{name} takes {count} parameters, not {}", parameters.len());
        }
        let (zone, mut columns) =
            (state.config_options().execution.time_zone.as_deref(), Vec::new());
        for (index, given) in parameters.into_iter().enumerate() {
            let name = format!("${}", index + 1);
            let (typed, fits) = match (fields.get(index), inferred.get(&name)) {
                (Some(declared), _) => (with_type(&given, declared.data_type(), zone), lit(true)),
                (None, Some(Some(field))) => with_inferred_type(&given, field.data_type(), zone),
                _ => (given.clone(), lit(true)),
            };
            let all = [fits, typed, given].into_iter().enumerate();
            columns.extend(all.map(|(part, value)| value.alias(format!("{name}.{part}"))));
        }
        // As a query, so that they mean what they would mean in the statement itself.
        let row = LogicalPlanBuilder::empty(true).project(columns)?.build()?;
        let row = DataFrame::new(state, row).collect().await?;
        let values = row.iter().flat_map(|row| row.columns());
        let values = values.map(|value| ScalarValue::try_from_array(value, 0));
        let values = values.collect::<Result<Vec<_>>>()?;
        let chosen = values.as_chunks().0.iter().map(|[fits, typed, given]| {
            if *fits == false.into() { given.clone() } else { typed.clone() }
        });
        with_values(input.as_ref().clone(), chosen.collect())
    }

    fn all(&self) -> MutexGuard<'_, HashMap<String, Prepare>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn with_type(value: &Expr, wanted: &DataType, zone: Option<&str>) -> Expr {
    let mut value = value.clone();
    if let Some(zone) = zone {
        read_in_zone(zone, &mut value, wanted, &DFSchema::empty());
    }
    cast(value, wanted.clone())
}

/// The cast `value`, and whether it still has its fraction and its time of day.
fn with_inferred_type(value: &Expr, wanted: &DataType, zone: Option<&str>) -> (Expr, Expr) {
    let own = type_of(value, &DFSchema::empty());
    // Beside a time or a difference of times, DataFusion infers a type that no interval casts to.
    if matches!(own, DataType::Interval(_)) || matches!(wanted, DataType::Duration(_)) {
        return (value.clone(), lit(true));
    }
    let is_time = |of: &DataType| matches!(of, DataType::Date32 | DataType::Timestamp(..));
    let may_cut = (own.is_numeric() && (wanted.is_integer() || wanted.is_decimal()))
        || ((own.is_string() || is_time(&own)) && is_time(wanted));
    let typed = with_type(value, wanted, zone);
    (typed.clone(), if may_cut { typed.eq(value.clone()) } else { lit(true) })
}

/// `plan` with the `values` in place of its parameters.
pub fn with_values(mut plan: LogicalPlan, values: Vec<ScalarValue>) -> Result<LogicalPlan> {
    // DataFusion would give the rows of an INSERT the types of the values, and not of their columns.
    if let LogicalPlan::Dml(change) = &mut plan
        && let LogicalPlan::Projection(columns) = Arc::make_mut(&mut change.input)
        && let Some(rows) = written_rows(&mut columns.input)
    {
        let cells = rows.values.iter_mut().flat_map(|row| row.iter_mut().zip(rows.schema.fields()));
        for (cell, field) in cells.filter(|(cell, _)| matches!(cell, Expr::Placeholder(_))) {
            *cell = cast(std::mem::take(cell), field.data_type().clone());
        }
    }
    plan.replace_params_with_values(&values.into())
}

fn unknown(name: &str) -> DataFusionError {
    plan_datafusion_err!("the prepared statement {name} does not exist")
}
