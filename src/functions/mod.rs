//! The SQL functions. Each file declares a function or a small family, and joins it to a kernel.

pub(crate) mod aggregate;
mod attribution;
mod bitmap;
mod cohort;
mod current_timezone;
mod event_times;
pub mod expr_fn;
mod funnel;
mod path;
mod reference;
mod report;
mod retention;
mod rewrite;
pub(crate) mod scalar;
mod sequence;
mod sessionize;
mod usage;
mod window_funnel;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, ListArray};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{DataFusionError, Result, resources_datafusion_err};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{AggregateUDF, ScalarUDF, WindowUDF};

use crate::state::Allowance;
use aggregate::{Aggregate, Udaf};
use scalar::{Scalar, Udf};

/// Every aggregate function. Registered without [`register_all`], they take UTC for the session's
/// time zone.
pub fn all_aggregates() -> Vec<Arc<AggregateUDF>> {
    let functions = [
        &window_funnel::WINDOW_FUNNEL,
        &retention::RETENTION,
        &sequence::SEQUENCE_MATCH,
        &sequence::SEQUENCE_COUNT,
        &sequence::SEQUENCE_MATCH_EVENTS,
        &path::SEQUENCE_NEXT_NODE,
        &event_times::EVENT_SEQUENCE,
        &event_times::EVENT_INTERVAL,
        &funnel::FUNNEL,
        &cohort::COHORT,
        &path::EVENT_PATH,
        &attribution::ATTRIBUTION,
    ];
    functions.into_iter().chain(bitmap::aggregates()).map(Aggregate::udaf).collect()
}

/// Every scalar function.
pub fn all_scalars() -> Vec<Arc<ScalarUDF>> {
    let functions = [&current_timezone::CURRENT_TIMEZONE];
    functions.into_iter().chain(bitmap::scalars()).map(Scalar::udf).collect()
}

/// Every window function.
pub fn all_windows() -> Vec<Arc<WindowUDF>> {
    vec![sessionize::udwf()]
}

/// Registers every function whose name is still free, so no SQL that already runs changes meaning.
///
/// It also installs a rewrite that checks our functions' constants before any data is read, and
/// gives them the session's time zone.
pub fn register_all(registry: &mut dyn FunctionRegistry) -> Result<()> {
    // SQL has one namespace for all kinds of function.
    let kinds = [
        registry.udfs(),
        registry.udafs(),
        registry.udwfs(),
        registry.higher_order_function_names(),
    ];
    let is_free = |name: &str| !kinds.iter().any(|names| names.contains(name));
    for function in all_aggregates().into_iter().filter(|function| is_free(function.name())) {
        registry.register_udaf(function)?;
    }
    for function in all_scalars().into_iter().filter(|function| is_free(function.name())) {
        registry.register_udf(function)?;
    }
    for function in all_windows().into_iter().filter(|function| is_free(function.name())) {
        registry.register_udwf(function)?;
    }
    let rewrites = registry.register_function_rewrite(Arc::new(rewrite::BindConstants));
    match rewrites.and_then(|()| registry.register_function_rewrite(Arc::new(usage::NoteUsage))) {
        // A registry that only stores functions plans no queries.
        Err(DataFusionError::NotImplemented(_)) => Ok(()),
        result => result,
    }
}

/// Holds the registered functions to the memory limit that `state` has now.
pub(crate) fn apply_memory_limit(state: &mut SessionState) -> Result<()> {
    let allowance = Allowance::like(state.runtime_env().memory_pool.as_ref());
    let is_stale = |other: &Allowance| other.bytes() != allowance.bytes();
    let aggregates = state.aggregate_functions().values().filter_map(|udaf| Udaf::of(udaf));
    for mut udaf in Vec::from_iter(aggregates.filter(|udaf| is_stale(&udaf.allowance)).cloned()) {
        udaf.allowance = allowance.clone();
        state.register_udaf(Arc::new(udaf.into()))?;
    }
    let scalars = state.scalar_functions().values().filter_map(|udf| Udf::of(udf));
    for mut udf in Vec::from_iter(scalars.filter(|udf| is_stale(&udf.allowance)).cloned()) {
        udf.allowance = allowance.clone();
        state.register_udf(Arc::new(udf.into()))?;
    }
    Ok(())
}

pub(crate) fn list_type(element: DataType) -> DataType {
    DataType::new_list(element, true)
}

/// A list array of [`list_type`] from its elements and the bounds of each list.
pub(crate) fn list(
    offsets: impl IntoIterator<Item = usize>,
    elements: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let offsets =
        offsets.into_iter().map(i32::try_from).collect::<Result<_, _>>().map_err(|_| {
            resources_datafusion_err!("more than 2^31 list elements at once: use more partitions")
        })?;
    let field = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(field, OffsetBuffer::new(offsets), elements, nulls)?))
}
