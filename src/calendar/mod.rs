//! One calendar: in a session, every function, cast and comparison agrees on the day of a time.
//!
//! An *instant* is a zoned column, text with an offset or an epoch number. It is read in the
//! session's zone. A timestamp without a zone is a *wall clock*, which no zone moves.
//!
//! DataFusion knows both kinds, but takes one for the other in several places. Two rules around its
//! type coercion mend that:
//!
//! ```text
//! ZoneInstants -> TypeCoercion -> ConvertTimes
//! ```
//!
//! The first gives each instant the session's zone. The second replaces the casts and comparisons
//! that Arrow would get wrong, including those that the coercion has just added.

mod assigned;
mod calls;
mod casts;
mod convert;
mod fractions;
mod frames;
mod instants;
mod intervals;
mod operands;
mod series;
mod walk;

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::AnalyzerRule;

pub use assigned::{assign_in_zone, read_in_zone, written_rows};
pub use convert::wall_clocks;
pub use walk::{Rewrite, type_of};

/// Puts the rules around the builder's own, and adds the functions that they call.
pub fn install(builder: &mut SessionStateBuilder) {
    let functions = [
        &convert::CONVERT_TIME,
        &convert::ADD_INTERVAL,
        &frames::STEADY_CLOCK,
        &intervals::JUSTIFY_INTERVAL,
    ];
    // The host's functions come later, and so keep their names.
    builder.scalar_functions().get_or_insert_default().splice(0..0, functions.map(|f| f.udf()));
    for (name, function) in builder.table_functions().iter_mut().flatten() {
        if matches!(name.as_str(), "generate_series" | "range") {
            *function = Arc::new(series::table_by_wall_clock(function));
        }
    }
    let rules = &mut builder.analyzer().get_or_insert_default().rules;
    rules.insert(0, Arc::new(ZoneInstants));
    rules.push(Arc::new(ConvertTimes));
    let rules = &mut builder.optimizer().get_or_insert_default().rules;
    let position = rules.iter().position(|rule| rule.name() == "simplify_expressions");
    rules.insert(position.unwrap_or(0), Arc::new(fractions::RoundConstants));
}

#[derive(Debug)]
struct ZoneInstants;

impl AnalyzerRule for ZoneInstants {
    fn name(&self) -> &str {
        "behavior_zone_instants"
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        instants::zone(plan, config.execution.time_zone.as_deref())
    }
}

#[derive(Debug)]
struct ConvertTimes;

impl AnalyzerRule for ConvertTimes {
    fn name(&self) -> &str {
        "behavior_convert_times"
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let zone = config.execution.time_zone.as_deref();
        let rewrite = walk::Rewrite {
            expr: &|expr, schema| {
                casts::replace(expr, schema, zone)?
                    .transform_data(|expr| intervals::justify_operands(expr, schema))
            },
            node: &|plan| {
                intervals::justify_order(plan)?.transform_data(frames::frame_by_wall_clock)
            },
        };
        rewrite.apply(plan)
    }
}

/// Whether the zone's wall clock is that of UTC, which Arrow assumes wherever it assumes anything.
fn is_utc(zone: &str) -> bool {
    matches!(zone, "UTC" | "+00:00" | "Etc/UTC")
}

/// The type of the values, whether or not a dictionary holds them.
pub fn value_type(data_type: DataType) -> DataType {
    if let DataType::Dictionary(_, values) = data_type { *values } else { data_type }
}
