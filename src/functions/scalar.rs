//! Turns the declaration of a scalar function into a `ScalarUDF`.

use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Decimal128Array, StringViewArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_datafusion_err};
use datafusion::logical_expr::{
    self, ColumnarValue, Documentation, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Volatility,
};

use super::reference;
use crate::state::{Allowance, Budget, Signature};

/// All that is particular to one scalar function.
#[derive(Debug)]
pub struct Scalar {
    pub signature: Signature,
    /// The result's type, given the coerced arguments' types.
    pub returns: fn(&[DataType]) -> DataType,
    pub invoke: fn(&Call) -> Result<ArrayRef>,
}

/// One batch of arguments. If all are constants, it has a single row.
pub struct Call<'a> {
    function: &'static str,
    pub rows: usize,
    arguments: &'a [ColumnarValue],
    pub config: &'a ConfigOptions,
    /// For a result that may be far larger than the arguments.
    pub budget: RefCell<&'a mut Budget>,
}

impl Call<'_> {
    pub fn arity(&self) -> usize {
        self.arguments.len()
    }

    /// An argument as it came: a constant is not repeated for each row.
    pub fn argument(&self, index: usize) -> &ColumnarValue {
        &self.arguments[index]
    }

    /// The values of a [`Kind::Integer`](crate::state::Kind) argument, signed or not.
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

impl Scalar {
    pub fn udf(&'static self) -> Arc<ScalarUDF> {
        // A function without arguments may report on the session.
        let reads_session = self.signature.forms.iter().all(|form| form.is_empty());
        let volatility = if reads_session { Volatility::Stable } else { Volatility::Immutable };
        let signature = logical_expr::Signature::user_defined(volatility);
        Arc::new(Udf { declared: self, signature, allowance: Allowance::default() }.into())
    }

    /// Whether `function` is this one, and not a host's function of the same name.
    pub fn is(&self, function: &ScalarUDF) -> bool {
        Udf::of(function).is_some() && function.name() == self.signature.name
    }
}

#[derive(Clone, Debug)]
pub struct Udf {
    declared: &'static Scalar,
    signature: logical_expr::Signature,
    pub allowance: Allowance,
}

impl Udf {
    pub fn of(function: &ScalarUDF) -> Option<&Self> {
        function.inner().downcast_ref()
    }
}

impl PartialEq for Udf {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Udf {}

impl Hash for Udf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl ScalarUDFImpl for Udf {
    fn name(&self) -> &str {
        self.declared.signature.name
    }

    fn signature(&self) -> &logical_expr::Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(self.declared.signature.coerce_or_keep(types))
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let (_, types) = self.declared.signature.resolve(types)?;
        Ok((self.declared.returns)(&types))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let constant = args.args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_)));
        let mut budget = self.allowance.budget(self.declared.signature.name);
        let result = (self.declared.invoke)(&Call {
            function: self.declared.signature.name,
            rows: if constant { 1 } else { args.number_rows },
            arguments: &args.args,
            config: &args.config_options,
            budget: RefCell::new(&mut budget),
        })?;
        Ok(if constant { ScalarValue::try_from_array(&result, 0)?.into() } else { result.into() })
    }

    fn documentation(&self) -> Option<&Documentation> {
        reference::documentation(self.name())
    }
}
