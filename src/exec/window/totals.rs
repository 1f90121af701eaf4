//! A GROUP BY above the window whose keys include the user, and so can finish a few users at a time.
//!
//! The user's keys and the session are replaced by one number, the first row that has them. That is
//! cheaper to look up than any text, and it says where the keys of a result are to be found.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, Int64Array, RecordBatch};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, SchemaBuilder, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::projection::Projector;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::projection::ProjectionExec;

use super::prepared::{PreparedWindow, Windowed};
use crate::exec::narrow::{InputExprs, Narrower};
use crate::exec::prepared::PreparedAggregation;
use crate::exec::run::Content;
use crate::exec::shape;
use crate::exec::table::{GroupTable, KeyOrder};
use crate::exec::util::is_volatile;
use crate::state::Budget;

/// Memory is counted whenever new groups may have taken so much.
const PIECE_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub struct Totals {
    projections: Vec<Projector>,
    /// The window's column of sessions that is among the keys.
    session: Option<usize>,
    /// For each key, its expression if the number stands for it.
    numbered_keys: Vec<Option<PhysicalExprRef>>,
    /// The aggregation's input, and the number.
    input: SchemaRef,
    aggregation: Arc<PreparedAggregation>,
    exprs: InputExprs,
    results: SchemaRef,
}

impl Totals {
    /// The `projections` lead from the `window` up to the `aggregate`. `None` if a group may hold
    /// rows of several users, or needs DataFusion's operator.
    pub fn new(
        aggregate: &AggregateExec,
        projections: &[&ProjectionExec],
        window: &PreparedWindow,
    ) -> Result<Option<Self>> {
        let is_plain = !aggregate.group_expr().has_grouping_set()
            && aggregate.aggr_expr().iter().all(|call| call.order_bys().is_empty())
            && !is_volatile(aggregate)
            && !has_lambda(aggregate);
        if !is_plain {
            return Ok(None);
        }
        let keys = aggregate.group_expr().expr();
        let over_window = |(key, _): &(PhysicalExprRef, _)| {
            let mut downwards = projections.iter().rev();
            downwards.try_fold(key.clone(), |key, step| step.projection_expr().unproject_expr(&key))
        };
        let sources = keys.iter().map(over_window).collect::<Result<Vec<_>>>()?;
        if !window.keys().iter().all(|key| sources.contains(key)) {
            return Ok(None);
        }
        let column = |source: &PhysicalExprRef| source.downcast_ref().map(Column::index);
        let session = sources.iter().filter_map(column).find(|index| {
            let call = index.checked_sub(window.input.fields().len());
            call.is_some_and(|call| window.calls[call].sessions.is_some())
        });

        let mut input = SchemaBuilder::from(aggregate.input().schema().fields());
        input.push(Field::new("first row", DataType::Int64, false));
        let input = Arc::new(input.finish());
        let number = Arc::new(Column::new("first row", input.fields().len() - 1));
        let (mut numbered_keys, mut group_by) = (Vec::new(), vec![(number as _, "user".into())]);
        for (key, source) in keys.iter().zip(&sources) {
            let is_numbered =
                window.keys().contains(source) || (session.is_some() && column(source) == session);
            numbered_keys.push(is_numbered.then(|| key.0.clone()));
            group_by.extend((!is_numbered).then(|| key.clone()));
        }
        let numbered = AggregateExec::try_new(
            AggregateMode::Single,
            PhysicalGroupBy::new_single(group_by),
            aggregate.aggr_expr().to_vec(),
            aggregate.filter_expr().to_vec(),
            Arc::new(EmptyExec::new(input.clone())),
            input.clone(),
        )?;
        let (aggregation, exprs) = PreparedAggregation::new(&numbered, numbered.schema())?;
        let projector =
            |step: &&ProjectionExec| step.projection_expr().make_projector(&step.input().schema());
        Ok(Some(Self {
            projections: projections.iter().map(projector).collect::<Result<_>>()?,
            session,
            numbered_keys,
            input,
            aggregation: Arc::new(aggregation),
            exprs: InputExprs { exprs, filter: None },
            results: aggregate.schema(),
        }))
    }

    pub fn evaluate(&self, windowed: Windowed, budget: &mut Budget) -> Result<RecordBatch> {
        let numbers = Arc::new(self.first_rows(&windowed));
        let order = if numbers.values().is_sorted() { KeyOrder::Ascending } else { KeyOrder::Any };
        let project = |rows, step: &Projector| step.project_batch(&rows);
        let (_, mut columns, count) =
            self.projections.iter().try_fold(windowed.rows, project)?.into_parts();
        columns.push(numbers);
        let rows = RecordBatch::try_new(self.input.clone(), columns)?;

        let mut table = GroupTable::for_keys(&self.aggregation, order)?;
        let mut narrower = Narrower::new(self.aggregation.clone(), &self.exprs, rows.schema())?;
        let piece_rows = (PIECE_BYTES / self.aggregation.group_bytes.max(64)).max(1);
        for start in (0..count).step_by(piece_rows) {
            let piece = rows.slice(start, piece_rows.min(count - start));
            for piece in narrower.narrow(&piece)?.batches {
                table.add(Content::Rows, &piece)?;
            }
            budget.hold(table.peak_bytes())?;
        }
        let groups = table.into_results(budget)?;

        let (mut others, mut columns) = (groups.columns()[1..].iter().cloned(), Vec::new());
        for key in &self.numbered_keys {
            columns.extend(match key {
                Some(key) => {
                    Some(take(&key.evaluate(&rows)?.into_array(count)?, groups.column(0), None)?)
                }
                None => others.next(),
            });
        }
        columns.extend(others);
        Ok(RecordBatch::try_new(self.results.clone(), columns)?)
    }

    /// For each row, the first row of its user, or of its user and session.
    fn first_rows(&self, Windowed { rows, users }: &Windowed) -> Int64Array {
        let sessions = self.session.map(|column| rows.column(column).as_primitive::<Int64Type>());
        let mut firsts = vec![0; rows.num_rows()];
        for user in users {
            let Some(sessions) = sessions else {
                firsts[user.clone()].fill(user.start as i64);
                continue;
            };
            // A user's sessions never fall, but rows without one may lie anywhere.
            let (mut session, mut first, mut first_null) = (0, 0, None);
            for row in user.clone() {
                firsts[row] = if sessions.is_null(row) {
                    *first_null.get_or_insert(row as i64)
                } else {
                    let previous = std::mem::replace(&mut session, sessions.value(row));
                    first = if previous == session { first } else { row as i64 };
                    first
                };
            }
        }
        firsts.into()
    }
}

/// The number would take the place of a lambda's first variable.
fn has_lambda(aggregate: &AggregateExec) -> bool {
    let arguments = aggregate.aggr_expr().iter().flat_map(|call| call.expressions());
    arguments
        .chain(aggregate.filter_expr().iter().flatten().cloned())
        .chain(aggregate.group_expr().input_exprs())
        .any(|expr| shape::has_lambda(&expr))
}
