//! What the report functions share: each gives a list for each user, and `[]` where there is nothing.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StructArray};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, exec_err};

use super::aggregate::{AggregateSpec, Bind};
use super::list::{list, list_type, no_elements};
use crate::call::Syntax;
use crate::state::Budget;

pub const MOST_ELEMENTS: usize = 10_000_000;

pub const fn report(
    syntax: Syntax,
    returns: fn(&[DataType]) -> DataType,
    bind: Bind,
) -> AggregateSpec {
    AggregateSpec { empty: no_elements, ..AggregateSpec::new(syntax, returns, bind) }
}

pub fn report_type<'a>(fields: impl IntoIterator<Item = (&'a str, DataType)>) -> DataType {
    list_type(DataType::Struct(
        fields.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect(),
    ))
}

/// The bounds of each user's list.
pub struct Lists {
    function: &'static str,
    element_bytes: usize,
    ends: Vec<usize>,
}

impl Lists {
    /// Building an element takes `element_bytes`, apart from the values of its labels.
    pub fn new(function: &'static str, element_bytes: usize) -> Self {
        Self { function, element_bytes, ends: vec![0] }
    }

    /// Announces the next user's list, before it is built.
    pub fn begin(&mut self, elements: u64, budget: &mut Budget) -> Result<()> {
        if elements > MOST_ELEMENTS as u64 {
            return exec_err!(
                "{}: one group would get {elements} elements, and the limit is 10 million",
                self.function
            );
        }
        self.ends.push(self.ends[self.ends.len() - 1] + elements as usize);
        // A growing vector may be twice as large as its contents.
        budget.spend(2 * (size_of::<usize>() + elements as usize * self.element_bytes))
    }

    pub fn of_values(self, elements: ArrayRef) -> Result<ArrayRef> {
        list(self.ends, elements, None)
    }

    /// An array of [`report_type`].
    pub fn of_structs<'a>(
        self,
        columns: impl IntoIterator<Item = (&'a str, ArrayRef)>,
    ) -> Result<ArrayRef> {
        let member = |(name, column): (&str, ArrayRef)| {
            (Arc::new(Field::new(name, column.data_type().clone(), true)), column)
        };
        self.of_values(Arc::new(StructArray::from(Vec::from_iter(columns.into_iter().map(member)))))
    }
}
