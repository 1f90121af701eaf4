//! Evaluates expressions on selected rows only, and what they have in common once.
//!
//! Each expression becomes a tree of *steps*. A step that reads nothing but one dictionary of texts is
//! evaluated for the dictionary's entries, and each row looks its result up.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Int32Array, RecordBatch, RecordBatchOptions, UInt8Array,
    new_null_array,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::{Int32Type, Schema, SchemaRef, UInt8Type};
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;

use super::per_day::PerDay;
use super::selection::Selection;
use super::shape::{self, contains, decoded, has_lambda, is_cheap, is_cheap_node, is_strict};
use super::util::{conform, intern, is_same};
use crate::state::pack_narrow;
use crate::vectors::{MOST_ENTRIES, looked_up};

pub type StepId = usize;

pub struct Steps {
    pub input: SchemaRef,
    steps: Vec<Step>,
    known: HashMap<PhysicalExprRef, StepId>,
    /// For each dictionary, the mask that takes its next test.
    open_masks: HashMap<PhysicalExprRef, StepId>,
    /// The rows on which each step was last evaluated in this batch, and its values there.
    latest: Vec<Option<(BooleanBuffer, ArrayRef)>>,
}

enum Step {
    Input(usize),
    Computed(Formula, Vec<StepId>),
    PerEntry(Formula, StepId, EntryResults),
}

/// Expressions over the values of other steps.
struct Formula {
    inputs: SchemaRef,
    /// One; or for a mask up to eight conditions, each of which gives a bit.
    exprs: Vec<PhysicalExprRef>,
    is_mask: bool,
}

impl Formula {
    fn evaluate(&self, inputs: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.inputs.clone(), inputs, &options)?;
        let values = self.exprs.iter().map(|expr| expr.evaluate(&batch)?.into_array(rows));
        let mut values = values.collect::<Result<Vec<_>>>()?;
        if !self.is_mask {
            return Ok(values.swap_remove(0));
        }
        let met = Vec::from_iter(values.iter().map(|met| met.as_boolean()));
        Ok(Arc::new(UInt8Array::from(pack_narrow(&met))))
    }

    fn of_texts(&self, texts: &ArrayRef) -> Result<ArrayRef> {
        self.evaluate(vec![conform(texts, self.inputs.field(0).data_type())?], texts.len())
    }
}

/// A formula's results for the entries of the current dictionary.
#[derive(Default)]
struct EntryResults {
    entries: Option<ArrayRef>,
    /// The rows that have come with these entries.
    rows: usize,
    /// For each entry, and then for NULL. An error may be that of an entry that no selected row
    /// uses, so it only means that the rows are evaluated instead.
    results: Option<Result<ArrayRef>>,
}

impl EntryResults {
    fn look_up(&mut self, formula: &Formula, column: &ArrayRef) -> Result<ArrayRef> {
        let dictionary = column.as_dictionary::<Int32Type>();
        let (codes, entries) = (dictionary.keys(), dictionary.values());
        let is_reused = self.entries.as_ref().is_some_and(|known| is_same(known, entries));
        if !is_reused {
            *self = Self { entries: Some(entries.clone()), ..Self::default() };
        }
        // Few selected rows cost less than all entries do. A dictionary that came twice will come again.
        self.rows += codes.len();
        if self.results.is_none() && entries.len() < self.rows * if is_reused { 2 } else { 1 } {
            let with_null = concat(&[entries, &new_null_array(entries.data_type(), 1)])?;
            self.results = Some(formula.of_texts(&with_null));
        }
        let Some(Ok(results)) = &self.results else { return formula.of_texts(column) };
        let places = match codes.nulls().filter(|known| known.null_count() > 0) {
            Some(known) => {
                let mut places = vec![entries.len() as i32; codes.len()];
                known.valid_indices().for_each(|row| places[row] = codes.value(row));
                &Int32Array::from(places)
            }
            None => codes,
        };
        Ok(match results.as_primitive_opt::<UInt8Type>() {
            Some(masks) if formula.is_mask && masks.len() <= MOST_ENTRIES => {
                Arc::new(UInt8Array::from(looked_up(masks.values(), places.values())))
            }
            _ => take(results, places, None)?,
        })
    }
}

impl Steps {
    pub fn new(input: SchemaRef) -> Self {
        let (steps, known, open_masks, latest) = Default::default();
        Self { input, steps, known, open_masks, latest }
    }

    pub fn add(&mut self, expr: &PhysicalExprRef) -> Result<StepId> {
        if let Some(&step) = self.known.get(expr) {
            return Ok(step);
        }
        let step = self.plan(expr)?;
        let step = self.push(step);
        self.known.insert(expr.clone(), step);
        Ok(step)
    }

    /// The same, but a text stays a dictionary if the input has it as one.
    pub fn add_encoded(&mut self, expr: &PhysicalExprRef) -> Result<StepId> {
        self.add(decoded(expr, &self.input).unwrap_or(expr))
    }

    /// Makes a `test` of one `text` a bit of a mask, so that a row looks up eight tests at once.
    pub fn add_bit(
        &mut self,
        test: &PhysicalExprRef,
        text: &PhysicalExprRef,
    ) -> Result<(StepId, u8)> {
        let (formula, dictionary) = self.formula_of_text(test, text)?;
        if let Some(&step) = self.open_masks.get(text)
            && let Step::PerEntry(mask, ..) = &mut self.steps[step]
            && mask.exprs.len() < 8
        {
            mask.exprs.extend(formula.exprs);
            return Ok((step, mask.exprs.len() as u8 - 1));
        }
        let mask = Formula { is_mask: true, ..formula };
        let step = self.push(Step::PerEntry(mask, dictionary, EntryResults::default()));
        self.open_masks.insert(text.clone(), step);
        Ok((step, 0))
    }

    fn push(&mut self, step: Step) -> StepId {
        self.steps.push(step);
        self.latest.push(None);
        self.steps.len() - 1
    }

    fn plan(&mut self, expr: &PhysicalExprRef) -> Result<Step> {
        if let Some(column) = expr.downcast_ref::<Column>() {
            return Ok(Step::Input(column.index()));
        }
        let input = self.input.clone();
        // A comparison stays apart from a costly part, which other comparisons may share.
        if let Some(text) = shape::sole_text(expr, &input).filter(|text| text != expr)
            && (!is_cheap_node(expr, &input) || is_cheap(expr, &input))
        {
            let (formula, dictionary) = self.formula_of_text(expr, &text)?;
            return Ok(Step::PerEntry(formula, dictionary, EntryResults::default()));
        }
        let formula = if has_lambda(expr) {
            let columns = (0..input.fields().len()).map(|index| shape::column(&input, index));
            let formula =
                Formula { inputs: input.clone(), exprs: vec![expr.clone()], is_mask: false };
            (formula, columns.collect())
        } else if is_strict(expr) {
            self.formula(expr, |part| {
                !Arc::ptr_eq(part, expr) && contains(part, |node| node.is::<Column>())
            })?
        } else {
            self.formula(expr, |part| part.is::<Column>() || decoded(part, &input).is_some())?
        };
        let inputs = formula.1.iter().map(|part| self.add(part)).collect::<Result<_>>()?;
        Ok(Step::Computed(formula.0, inputs))
    }

    /// `expr` as a formula over some of its parts, and those parts.
    fn formula(
        &self,
        expr: &PhysicalExprRef,
        is_part: impl Fn(&PhysicalExprRef) -> bool,
    ) -> Result<(Formula, Vec<PhysicalExprRef>)> {
        let mut parts = Vec::new();
        let expr = shape::replace(expr, is_part, |part| {
            Ok(Arc::new(Column::new("", intern(&mut parts, part))))
        })?;
        let field = |part: &PhysicalExprRef| {
            Ok(part.return_field(&self.input)?.as_ref().clone().with_name("").with_nullable(true))
        };
        let inputs = Arc::new(Schema::new(parts.iter().map(field).collect::<Result<Vec<_>>>()?));
        Ok((Formula { inputs, exprs: vec![PerDay::wrap(expr)], is_mask: false }, parts))
    }

    fn formula_of_text(
        &mut self,
        expr: &PhysicalExprRef,
        text: &PhysicalExprRef,
    ) -> Result<(Formula, StepId)> {
        Ok((self.formula(expr, |part| part == text)?.0, self.add_encoded(text)?))
    }

    /// Ends a batch.
    pub fn forget(&mut self) {
        self.latest.fill(None);
    }

    /// A value for each of the `rows`.
    pub fn values(
        &mut self,
        step: StepId,
        batch: &RecordBatch,
        rows: &Selection,
    ) -> Result<ArrayRef> {
        if let Some((known, values)) = &self.latest[step]
            && (known.ptr_eq(&rows.bits) || *known == rows.bits)
        {
            return Ok(values.clone());
        }
        let inputs = match &self.steps[step] {
            Step::Input(_) => Vec::new(),
            Step::Computed(_, inputs) => inputs.clone(),
            Step::PerEntry(_, dictionary, _) => vec![*dictionary],
        };
        let inputs = inputs.into_iter().map(|input| self.values(input, batch, rows));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let values = match &mut self.steps[step] {
            Step::Input(index) => rows.of(batch.column(*index)),
            Step::Computed(formula, _) => formula.evaluate(inputs, rows.count),
            Step::PerEntry(formula, _, results) => results.look_up(formula, &inputs[0]),
        }?;
        self.latest[step] = Some((rows.bits.clone(), values.clone()));
        Ok(values)
    }
}
