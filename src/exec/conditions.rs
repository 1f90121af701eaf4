//! Finds the rows that meet conditions. NULL counts as false.
//!
//! The cheap terms of an AND or an OR go first, on all rows. Each other term sees only the rows that
//! are still undecided, and those terms keep their order, so one may guard the next against an error.

use std::collections::HashMap;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::UInt8Type;
use datafusion::common::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::BinaryExpr;

use super::comparison::Comparison;
use super::selection::Selection;
use super::shape::{is_cheap, is_cheap_node, sole_text};
use super::steps::{StepId, Steps};
use crate::state::{has_bit, set_bit, true_rows};
use crate::vectors::update;

pub type ConditionId = usize;

pub struct Conditions {
    pub steps: Steps,
    tests: Vec<Test>,
    known: HashMap<PhysicalExprRef, ConditionId>,
    /// The rows on which each condition was last tested in this batch, and those that met it.
    latest: Vec<Option<[BooleanBuffer; 2]>>,
}

#[derive(Clone)]
enum Test {
    Bit(StepId, u8),
    /// A condition, or else a value and its comparison with constants.
    Cheap(StepId, Option<Comparison>),
    Costly(StepId),
    All(Vec<ConditionId>),
    Any(Vec<ConditionId>),
}

impl Conditions {
    pub fn new(steps: Steps) -> Self {
        Self { steps, tests: Vec::new(), known: HashMap::new(), latest: Vec::new() }
    }

    pub fn add(&mut self, expr: &PhysicalExprRef) -> Result<ConditionId> {
        if let Some(&condition) = self.known.get(expr) {
            return Ok(condition);
        }
        let input = self.steps.input.clone();
        let cheap = is_cheap(expr, &input);
        let operator = expr.downcast_ref::<BinaryExpr>().map(|binary| *binary.op());
        let test = match (sole_text(expr, &input).filter(|_| cheap), operator) {
            (Some(text), _) => {
                let (mask, bit) = self.steps.add_bit(expr, &text)?;
                Test::Bit(mask, bit)
            }
            (None, Some(operator @ (Operator::And | Operator::Or))) => {
                let mut terms = terms(expr, operator);
                terms.sort_by_cached_key(|term| !is_cheap(term, &input));
                let terms = terms.into_iter().map(|term| self.add(term)).collect::<Result<_>>()?;
                match operator {
                    Operator::And => Test::All(self.join_bounds(terms)),
                    _ => Test::Any(terms),
                }
            }
            _ if cheap => match Comparison::of(expr, &input) {
                Some((value, comparison)) => Test::Cheap(self.steps.add(value)?, Some(comparison)),
                None => Test::Cheap(self.steps.add(expr)?, None),
            },
            _ => Test::Costly(self.steps.add(expr)?),
        };
        self.known.insert(expr.clone(), self.tests.len());
        Ok(self.push(test))
    }

    /// The same for a condition that is tested on all rows. Then a costly test of a dictionary, such
    /// as LIKE, can be a bit of its mask too.
    pub fn add_for_all(&mut self, expr: &PhysicalExprRef) -> Result<ConditionId> {
        let input = &self.steps.input;
        let text = sole_text(expr, input).filter(|_| !is_cheap_node(expr, input));
        if let Some(text) = text.filter(|_| !self.known.contains_key(expr)) {
            let (mask, bit) = self.steps.add_bit(expr, &text)?;
            let condition = self.push(Test::Bit(mask, bit));
            self.known.insert(expr.clone(), condition);
        }
        self.add(expr)
    }

    fn push(&mut self, test: Test) -> ConditionId {
        self.tests.push(test);
        self.latest.push(None);
        self.tests.len() - 1
    }

    /// The `terms` of an AND, in which neighbouring bounds of one number are one test.
    fn join_bounds(&mut self, mut terms: Vec<ConditionId>) -> Vec<ConditionId> {
        terms.dedup_by(|next, kept| match (&self.tests[*kept], &self.tests[*next]) {
            (Test::Cheap(value, Some(one)), Test::Cheap(same, Some(other))) if same == value => {
                let both = one.and(other).map(|both| Test::Cheap(*value, Some(both)));
                both.map(|both| *kept = self.push(both)).is_some()
            }
            _ => false,
        });
        terms
    }

    /// Ends a batch.
    pub fn forget(&mut self) {
        self.latest.fill(None);
        self.steps.forget();
    }

    /// For each row, bit `i` says whether it meets the `i`-th of up to eight `conditions`.
    pub fn masks(&mut self, conditions: &[ConditionId], batch: &RecordBatch) -> Result<Vec<u8>> {
        let (mut masks, all) = (vec![0; batch.num_rows()], Selection::all(batch.num_rows()));
        for (place, &condition) in conditions.iter().enumerate() {
            if let Test::Bit(step, bit) = self.tests[condition] {
                let found = self.steps.values(step, batch, &all)?;
                let (from, to) = (1 << bit, 1 << place);
                let copy = move |mask: &mut u8, found: u8| {
                    *mask |= if found & from == 0 { 0 } else { to };
                };
                update(&mut masks, found.as_primitive::<UInt8Type>().values(), copy);
            } else {
                set_bit(&mut masks, place, &self.met(condition, batch, &all.bits)?);
            }
        }
        Ok(masks)
    }

    /// Those of the `rows` that meet the condition.
    pub fn met(
        &mut self,
        condition: ConditionId,
        batch: &RecordBatch,
        rows: &BooleanBuffer,
    ) -> Result<BooleanBuffer> {
        if let Some([tested, met]) = &self.latest[condition]
            && (tested & rows) == *rows
        {
            return Ok(met & rows);
        }
        if rows.set_indices().next().is_none() {
            return Ok(rows.clone());
        }
        let (all, some) = (|| Selection::all(rows.len()), || Selection::new(rows.clone()));
        let met = match self.tests[condition].clone() {
            Test::Bit(mask, bit) => {
                let masks = self.steps.values(mask, batch, &all())?;
                has_bit(masks.as_primitive::<UInt8Type>().values(), bit)
            }
            // An error counts only in a row that was asked for.
            Test::Cheap(step, comparison) => (self.test(step, comparison.as_ref(), batch, &all()))
                .or_else(|_| self.test(step, comparison.as_ref(), batch, &some()))?,
            Test::Costly(step) => self.test(step, None, batch, &some())?,
            Test::All(terms) => terms
                .into_iter()
                .try_fold(rows.clone(), |rows, term| self.met(term, batch, &rows))?,
            Test::Any(terms) => {
                let mut open = rows.clone();
                for term in terms {
                    open = &open ^ &self.met(term, batch, &open)?;
                }
                rows ^ &open
            }
        };
        let met = &met & rows;
        self.latest[condition] = Some([rows.clone(), met.clone()]);
        Ok(met)
    }

    fn test(
        &mut self,
        step: StepId,
        comparison: Option<&Comparison>,
        batch: &RecordBatch,
        rows: &Selection,
    ) -> Result<BooleanBuffer> {
        let values = self.steps.values(step, batch, rows)?;
        Ok(rows.spread(match (comparison, values.as_boolean_opt()) {
            (Some(comparison), _) => comparison.passes(&values)?,
            (None, Some(met)) => true_rows(met),
            // A bare NULL may have no type.
            (None, None) => BooleanBuffer::new_unset(values.len()),
        }))
    }
}

/// The terms of a chain of one operator, from left to right.
fn terms(chain: &PhysicalExprRef, operator: Operator) -> Vec<&PhysicalExprRef> {
    let (mut terms, mut ahead) = (Vec::new(), vec![chain]);
    while let Some(expr) = ahead.pop() {
        match expr.downcast_ref::<BinaryExpr>().filter(|binary| *binary.op() == operator) {
            Some(binary) => ahead.extend([binary.right(), binary.left()]),
            None => terms.push(expr),
        }
    }
    terms
}
