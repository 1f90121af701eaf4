//! Turns the declaration of a scalar function into a `ScalarUDF`.

use std::cell::RefCell;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Decimal128Array, StringViewArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_datafusion_err};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Volatility,
};

use super::adapter::{SpecAdapter, shared_methods};
use crate::call::Syntax;
use crate::state::Budget;

/// All that is particular to one scalar function.
#[derive(Clone, Debug)]
pub struct ScalarSpec {
    pub syntax: Syntax,
    /// The result's type, given the coerced arguments' types.
    pub returns: fn(&[DataType]) -> DataType,
    pub invoke: fn(&ScalarCall) -> Result<ArrayRef>,
}

/// One batch of arguments. If all are constants, it has a single row.
pub struct ScalarCall<'a> {
    function: &'static str,
    pub rows: usize,
    arguments: &'a [ColumnarValue],
    pub config: &'a ConfigOptions,
    /// For a result that may be far larger than the arguments.
    pub budget: RefCell<&'a mut Budget>,
}

impl ScalarCall<'_> {
    pub fn arity(&self) -> usize {
        self.arguments.len()
    }

    /// An argument as it came: a constant is not repeated for each row.
    pub fn argument(&self, index: usize) -> &ColumnarValue {
        &self.arguments[index]
    }

    /// The values of a [`Role::Integer`](crate::call::Role) argument, signed or not.
    pub fn integers(&self, index: usize) -> Result<Decimal128Array> {
        Ok(cast(&self.column(index)?, &DataType::Decimal128(20, 0))?.as_primitive().clone())
    }

    pub fn texts(&self, index: usize) -> Result<StringViewArray> {
        Ok(self.column(index)?.as_string_view().clone())
    }

    pub fn column(&self, index: usize) -> Result<ArrayRef> {
        self.arguments[index].to_array(self.rows)
    }

    pub fn fail(&self, problem: impl std::fmt::Display) -> DataFusionError {
        exec_datafusion_err!("{}: {problem}", self.function)
    }
}

impl ScalarSpec {
    pub fn udf(&'static self) -> Arc<ScalarUDF> {
        // A function without arguments may report on the session.
        let reads_session = self.syntax.forms.iter().all(|form| form.is_empty());
        let volatility = if reads_session { Volatility::Stable } else { Volatility::Immutable };
        Arc::new(Udf::new(self.syntax.name, self, volatility).into())
    }

    /// Whether `function` is this one, and not a host's function of the same name.
    pub fn is(&self, function: &ScalarUDF) -> bool {
        Udf::of(function).is_some() && function.name() == self.syntax.name
    }
}

pub type Udf = SpecAdapter<ScalarSpec, ()>;

impl Udf {
    pub fn of(function: &ScalarUDF) -> Option<&Self> {
        function.inner().downcast_ref()
    }
}

impl ScalarUDFImpl for Udf {
    shared_methods!();

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let constant = args.args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_)));
        let mut budget = self.allowance.budget(self.spec.syntax.name);
        let result = (self.spec.invoke)(&ScalarCall {
            function: self.spec.syntax.name,
            rows: if constant { 1 } else { args.number_rows },
            arguments: &args.args,
            config: &args.config_options,
            budget: RefCell::new(&mut budget),
        })?;
        Ok(if constant { ScalarValue::try_from_array(&result, 0)?.into() } else { result.into() })
    }
}
