//! PREPARE and EXECUTE.
//!
//! DataFusion would optimize a statement before its parameters are known, and so turn a `$1` that
//! stands in two calls into a column. Here the plan is kept as it was written.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Mutex, MutexGuard, PoisonError};

use datafusion::common::{
    DFSchema, DataFusionError, Result, ScalarValue, plan_datafusion_err, plan_err,
};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Execute, LogicalPlan, LogicalPlanBuilder, Prepare, cast};
use datafusion::prelude::DataFrame;

use crate::calendar::read_in_zone;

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

    /// The statement's plan, with the call's values.
    pub async fn bind(&self, call: Execute, state: SessionState) -> Result<LogicalPlan> {
        let Execute { name, mut parameters } = call;
        let Prepare { fields, input, .. } =
            self.all().get(&name).cloned().ok_or_else(|| unknown(&name))?;
        let count = input.get_parameter_names()?.len();
        if count != parameters.len() {
            return plan_err!("{name} takes {count} parameters, not {}", parameters.len());
        }
        for (parameter, field) in parameters.iter_mut().zip(&fields) {
            if let Some(zone) = &state.config_options().execution.time_zone {
                read_in_zone(zone, parameter, field.data_type(), &DFSchema::empty());
            }
            *parameter = cast(std::mem::take(parameter), field.data_type().clone());
        }
        // As a query, so that they mean what they would mean in the statement itself.
        let columns =
            (1..).zip(parameters).map(|(number, value)| value.alias(format!("${number}")));
        let row = LogicalPlanBuilder::empty(true).project(columns)?.build()?;
        let row = DataFrame::new(state, row).collect().await?;
        let values = row
            .iter()
            .flat_map(|row| row.columns())
            .map(|value| ScalarValue::try_from_array(value, 0));
        let values = values.collect::<Result<Vec<_>>>()?;
        input.as_ref().clone().with_param_values(values)
    }

    fn all(&self) -> MutexGuard<'_, HashMap<String, Prepare>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn unknown(name: &str) -> DataFusionError {
    plan_datafusion_err!("the prepared statement {name} does not exist")
}
