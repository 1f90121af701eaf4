//! What our aggregate and scalar functions have in common as implementations of DataFusion's traits.

use std::hash::{Hash, Hasher};

use datafusion::logical_expr::{Signature, Volatility};

use crate::state::Allowance;

/// Presents a function's `spec` to DataFusion. It holds nothing that changes a result, so it is
/// known by its name alone: a plan can name it, and another process can look it up.
#[derive(Clone, Debug)]
pub struct SpecAdapter<S: 'static, U> {
    name: &'static str,
    pub spec: &'static S,
    pub signature: Signature,
    pub allowance: Allowance,
    /// How an aggregate's call will be evaluated.
    pub usage: U,
}

impl<S, U: Default> SpecAdapter<S, U> {
    pub fn new(name: &'static str, spec: &'static S, volatility: Volatility) -> Self {
        let signature = Signature::user_defined(volatility);
        Self { name, spec, signature, allowance: Allowance::default(), usage: U::default() }
    }
}

impl<S, U> PartialEq for SpecAdapter<S, U> {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl<S, U> Eq for SpecAdapter<S, U> {}

impl<S, U> Hash for SpecAdapter<S, U> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

/// The methods that `AggregateUDFImpl` and `ScalarUDFImpl` both have, though they share no trait.
macro_rules! shared_methods {
    () => {
        fn name(&self) -> &str {
            self.spec.syntax.name
        }

        fn signature(&self) -> &datafusion::logical_expr::Signature {
            &self.signature
        }

        fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
            Ok(self.spec.syntax.coerce_or_keep(types))
        }

        fn return_type(&self, types: &[DataType]) -> Result<DataType> {
            let (_, types) = self.spec.syntax.resolve(types)?;
            Ok((self.spec.returns)(&types))
        }

        fn documentation(&self) -> Option<&datafusion::logical_expr::Documentation> {
            super::reference::documentation(self.name())
        }
    };
}
pub(super) use shared_methods;
