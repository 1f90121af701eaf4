//! Aggregates over bitmaps or plain integer ids.

use std::sync::Arc;

use datafusion::arrow::array::Int64Array;
use datafusion::common::Result;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::simplify::SimplifyContext;

use super::build::TO_BITMAP;
use crate::functions::Aggregate;
use crate::kernel::bitmap::IdSet;
use crate::state::{Kind, Parameter, Sets, Signature};

const KEYED: &[&[Parameter]] = &[&[
    Parameter::new("ids", Kind::Ids),
    Parameter::new("key", Kind::Key),
    Parameter::new("listed key", Kind::ListedKey).repeated(usize::MAX),
]];

pub static INTERSECT_COUNT: Aggregate = Aggregate {
    simplify_first: Some(unwrap_to_bitmap),
    ..Aggregate::counting(Signature { name: "intersect_count", forms: KEYED }, |arguments| {
        let keys = arguments.values_of(Kind::ListedKey).cloned().collect();
        Ok(Sets::boxed(arguments.function(), None, keys, |groups| {
            let counts = groups.map(|slots| intersection(slots).count() as i64);
            Ok(Arc::new(Int64Array::from_iter_values(counts)))
        }))
    })
};

fn intersection(slots: &mut [Option<IdSet>]) -> IdSet {
    let sets = slots.iter_mut().map(|slot| slot.take().unwrap_or_default());
    let common = sets.reduce(|mut common, set| {
        common.intersect(set);
        common
    });
    common.unwrap_or_default()
}

/// A union takes integers as they are, so it needs no bitmap for each row.
fn unwrap_to_bitmap(ids: Expr, context: &SimplifyContext) -> Result<Expr> {
    match ids {
        Expr::ScalarFunction(mut call)
            if TO_BITMAP.is(&call.func) && context.get_data_type(&call.args[0])?.is_integer() =>
        {
            Ok(call.args.swap_remove(0))
        }
        other => Ok(other),
    }
}
