//! Turns the batches of one input partition into narrow rows.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt8Array, UInt64Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExprRef;

use super::conditions::{ConditionId, Conditions};
use super::filter::InputFilter;
use super::hashed_id::HashedId;
use super::prepared::{ColumnSource, PreparedAggregation};
use super::selection::Selection;
use super::shape::is_text_dictionary;
use super::steps::{StepId, Steps};
use super::util::{batch_of, conform};
use crate::state::widen;

/// What the operator evaluates on its input.
#[derive(Clone, Debug)]
pub struct InputExprs {
    /// Those that [`PreparedAggregation`] asked for, or faster ones with the same values.
    pub exprs: Vec<PhysicalExprRef>,
    /// Drops rows before the others see them.
    pub filter: Option<PhysicalExprRef>,
}

impl InputExprs {
    pub fn iter(&self) -> impl Iterator<Item = &PhysicalExprRef> {
        self.exprs.iter().chain(&self.filter)
    }

    pub fn try_map(
        &self,
        mut map: impl FnMut(&PhysicalExprRef) -> Result<PhysicalExprRef>,
    ) -> Result<Self> {
        let exprs = self.exprs.iter().map(&mut map).collect::<Result<_>>()?;
        Ok(Self { exprs, filter: self.filter.as_ref().map(map).transpose()? })
    }
}

pub struct NarrowRows {
    /// One batch, or one for each grouping set. A coded key or a `Utf8View` argument may be a dictionary.
    pub batches: Vec<RecordBatch>,
    /// The rows that only show that their group exists. One of them for each group is enough.
    pub spare: Option<BooleanBuffer>,
}

enum ColumnPlan {
    Text(StepId),
    Value(StepId, DataType),
    /// With its position in a row.
    Mask(usize, Vec<ConditionId>),
}

pub struct Narrower {
    prepared: Arc<PreparedAggregation>,
    conditions: Conditions,
    filter: Option<InputFilter>,
    columns: Vec<ColumnPlan>,
    /// The rows that may be spare, and those that are needed.
    needs: Option<[ConditionId; 2]>,
}

impl Narrower {
    pub fn new(
        prepared: Arc<PreparedAggregation>,
        InputExprs { exprs, filter }: &InputExprs,
        input: SchemaRef,
    ) -> Result<Self> {
        let filter = filter.as_ref().map(|filter| InputFilter::new(filter, exprs, input.clone()));
        let (filter, mut conditions) = (filter.transpose()?, Conditions::new(Steps::new(input)));
        let mut columns = Vec::new();
        for (index, source) in prepared.columns.iter().enumerate() {
            let key_type = prepared.key_types.get(index);
            let data_type = key_type.unwrap_or(prepared.rows.field(index).data_type()).clone();
            let is_coded = match key_type {
                Some(key) => prepared.is_coded && key.is_string(),
                None => data_type == DataType::Utf8View,
            };
            let steps = &mut conditions.steps;
            columns.push(match source {
                ColumnSource::Value(expr) if is_coded => {
                    ColumnPlan::Text(steps.add_encoded(&exprs[*expr])?)
                }
                ColumnSource::Value(expr) => {
                    ColumnPlan::Value(steps.add(&exprs[*expr])?, data_type)
                }
                ColumnSource::HashedId(text, hash) => ColumnPlan::Value(
                    steps.add(&HashedId::of(exprs[*text].clone(), *hash))?,
                    data_type,
                ),
                ColumnSource::Mask(tests) => {
                    let tests = tests.iter().map(|&test| conditions.add_for_all(&exprs[test]));
                    ColumnPlan::Mask(index, tests.collect::<Result<_>>()?)
                }
                ColumnSource::SetId(_) => continue,
            });
        }
        let needs = match prepared.needs {
            Some([usable, needed]) => {
                Some([conditions.add(&exprs[usable])?, conditions.add(&exprs[needed])?])
            }
            None => None,
        };
        Ok(Self { prepared, conditions, filter, columns, needs })
    }

    /// For a reader that has no use for [`NarrowRows::spare`].
    pub fn without_spare_rows(self) -> Self {
        Self { needs: None, ..self }
    }

    pub fn narrow(&mut self, batch: &RecordBatch) -> Result<NarrowRows> {
        let Self { prepared, conditions, filter, .. } = self;
        let batch = &filter.as_mut().map_or(Ok(batch.clone()), |filter| filter.apply(batch))?;
        if batch.num_rows() == 0 {
            return Ok(NarrowRows { batches: Vec::new(), spare: None });
        }
        conditions.forget();
        // The masks go first, because they answer most of what `needs` asks.
        let mut masks = Vec::new();
        for column in &self.columns {
            if let ColumnPlan::Mask(index, tests) = column {
                let parts = tests.chunks(8).map(|tests| conditions.masks(tests, batch));
                let parts = parts.collect::<Result<Vec<_>>>()?;
                prepared.steps.note(*index, &parts);
                masks.push(pack(parts));
            }
        }
        let mut rows = BooleanBuffer::new_set(batch.num_rows());
        let mut spare = None;
        if let Some([usable, needed]) = self.needs {
            let usable = conditions.met(usable, batch, &rows)?;
            spare = Some(&usable ^ &conditions.met(needed, batch, &usable)?);
        }
        if let Some(spare) = spare.take_if(|_| prepared.keys == 0) {
            // All rows are of one group, so its first spare row will do.
            let kept = spare.set_indices().next().unwrap_or_default();
            rows = &(&rows ^ &spare) | &BooleanBuffer::collect_bool(rows.len(), |row| row == kept);
        }

        let (rows, mut masks) = (Selection::new(rows), masks.iter());
        let mut columns = Vec::new();
        for column in &self.columns {
            match column {
                ColumnPlan::Text(step) => {
                    let texts = conditions.steps.values(*step, batch, &rows)?;
                    columns.push(match texts.data_type() {
                        known if known.is_string() || is_text_dictionary(known) => texts,
                        _ => conform(&texts, &DataType::Utf8View)?,
                    });
                }
                ColumnPlan::Value(step, data_type) => {
                    columns
                        .push(conform(&conditions.steps.values(*step, batch, &rows)?, data_type)?);
                }
                ColumnPlan::Mask(..) => {
                    columns.extend(masks.next().map(|masks| rows.of(masks)).transpose()?);
                }
            }
        }
        let spare = spare.filter(|spare| is_worth_dropping(spare, &rows, prepared.is_coded));
        let spare = spare.map(|spare| rows.of_bits(&spare));
        let batches = match &prepared.sets[..] {
            [] => vec![batch_of(columns)?],
            sets => sets
                .iter()
                .map(|set| batch_of(set.columns(columns.clone())?))
                .collect::<Result<_>>()?,
        };
        Ok(NarrowRows { batches, spare })
    }
}

/// To drop some rows, the others are copied. Integer keys must be hashed for it too.
fn is_worth_dropping(spare: &BooleanBuffer, rows: &Selection, is_coded: bool) -> bool {
    spare.count_set_bits() > rows.count / if is_coded { 4 } else { 2 }
}

/// One column for the masks of each eight conditions.
fn pack(parts: Vec<Vec<u8>>) -> ArrayRef {
    match <[_; 1]>::try_from(parts) {
        Ok([narrow]) => Arc::new(UInt8Array::from(narrow)),
        Err(parts) => Arc::new(UInt64Array::from(widen(&parts))),
    }
}
