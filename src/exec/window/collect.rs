//! The aggregate that collects each user's rows into a list. SQL cannot name it.

use std::iter::repeat_n;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, LargeListArray, StructArray, UInt64Array,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use crate::exec::util::compact;
use crate::state::weight;

pub const NAME: &str = "collect_rows";

/// What the window takes for each row of a user beside its columns: a key, a place and a session.
/// Counting it here ensures that a user who fits this state fits the window too.
const WINDOW_BYTES: usize = 28;

pub fn udaf() -> Arc<AggregateUDF> {
    Arc::new(CollectRows(Signature::variadic_any(Volatility::Immutable)).into())
}

pub fn collects_rows(call: &AggregateFunctionExpr) -> bool {
    call.fun().inner().downcast_ref::<CollectRows>().is_some()
}

/// The rows of all `lists`, column by column.
pub fn columns(lists: &LargeListArray) -> Vec<ArrayRef> {
    let (start, end) = (lists.offsets()[0] as usize, lists.offsets()[lists.len()] as usize);
    lists.values().as_struct().slice(start, end - start).into_parts().1
}

fn fields<'a>(types: impl Iterator<Item = &'a DataType>) -> Fields {
    types.map(|data_type| Field::new("", data_type.clone(), true)).collect()
}

fn row_field(fields: Fields) -> FieldRef {
    Arc::new(Field::new_struct("row", fields, true))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CollectRows(Signature);

impl AggregateUDFImpl for CollectRows {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(DataType::LargeList(row_field(fields(types.iter()))))
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![args.return_field])
    }

    fn accumulator(&self, _args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        internal_err!("{NAME} needs keys")
    }

    fn groups_accumulator_supported(&self, _args: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        let fields = fields(args.expr_fields.iter().map(|field| field.data_type()));
        Ok(Box::new(CollectedRows { fields, ..Default::default() }))
    }
}

/// Rows as they arrived. A counting sort groups them when they leave.
#[derive(Default)]
struct CollectedRows {
    fields: Fields,
    batches: Vec<Vec<ArrayRef>>,
    bytes: usize,
    /// The group of each row.
    groups: Vec<u32>,
    total: usize,
}

impl CollectedRows {
    fn add(&mut self, columns: &[ArrayRef], groups: impl Iterator<Item = usize>, total: usize) {
        let columns = Vec::from_iter(columns.iter().map(compact));
        self.bytes += columns.iter().map(|column| weight(column)).sum::<usize>();
        self.batches.push(columns);
        self.groups.extend(groups.map(|group| group as u32));
        self.total = total;
    }
}

/// Where each of so many groups starts, and the rows by group unless they came so, as from a sorted table.
fn grouping(groups: Vec<u32>, total: usize) -> (OffsetBuffer<i64>, Option<UInt64Array>) {
    if groups.is_sorted() {
        let mut ends = vec![0; total + 1];
        (1..).zip(groups).for_each(|(end, group)| ends[group as usize + 1] = end);
        (1..=total).for_each(|group| ends[group] = ends[group].max(ends[group - 1]));
        return (OffsetBuffer::new(ends.into()), None);
    }
    let mut lengths = vec![0; total];
    groups.iter().for_each(|&group| lengths[group as usize] += 1);
    let offsets = OffsetBuffer::<i64>::from_lengths(lengths);
    let (mut next, mut order) = (offsets.to_vec(), vec![0; groups.len()]);
    for (row, group) in (0..).zip(groups) {
        order[next[group as usize] as usize] = row;
        next[group as usize] += 1;
    }
    (offsets, Some(order.into()))
}

impl GroupsAccumulator for CollectedRows {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        _filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.add(values, groups.iter().copied(), total);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        let lists = states[0].as_list::<i64>();
        let lengths = groups.iter().zip(lists.offsets().lengths());
        self.add(&columns(lists), lengths.flat_map(|(&group, rows)| repeat_n(group, rows)), total);
        Ok(())
    }

    fn convert_to_state(&self, _: &[ArrayRef], _: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        internal_err!("{NAME} has no partial stage")
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit)?])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        if emit != EmitTo::All {
            return internal_err!("a bucket's groups leave together");
        }
        let blank = Self { fields: self.fields.clone(), ..Default::default() };
        let Self { fields, mut batches, groups, total, .. } = std::mem::replace(self, blank);
        let (offsets, order) = grouping(groups, total);

        // Column by column from the last, so that each is freed before the next is copied.
        let mut columns = Vec::new();
        for _ in &fields {
            let parts = Vec::from_iter(batches.iter_mut().filter_map(Vec::pop));
            let column = concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?;
            drop(parts);
            columns.insert(
                0,
                order.as_ref().map_or(Ok(column.clone()), |order| take(&column, order, None))?,
            );
        }
        let rows = Arc::new(StructArray::try_new(fields.clone(), columns, None)?);
        Ok(Arc::new(LargeListArray::try_new(row_field(fields), offsets, rows, None)?))
    }

    fn size(&self) -> usize {
        self.bytes + self.groups.len() * (size_of::<u32>() + WINDOW_BYTES)
    }
}
