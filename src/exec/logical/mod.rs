//! Rules that keep a scan from reading what cannot matter.
//!
//! ```text
//! WHERE depth > 0                                 WHERE depth > 0
//!   window_funnel(.., e = 'a', e = 'b')    -->      window_funnel(.., e = 'a', e = 'b')
//!     events                                          WHERE e = 'a' OR e = 'b'
//!                                                       events
//! ```
//!
//! [`ImpliedFilters`] adds such a filter where the query has no use for the users that it drops.
//! [`DayRanges`] then turns its days into ranges of times, which files' statistics can rule out.

mod cheap;
mod day_ranges;
mod discards;
mod implied;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::optimizer::{AnalyzerRule, OptimizerRule};

pub use day_ranges::DayRanges;
pub use implied::ImpliedFilters;

/// Adds both rules, unless the builder has them.
pub fn install(builder: &mut SessionStateBuilder) {
    let rules = &mut builder.analyzer().get_or_insert_default().rules;
    if rules.iter().all(|rule| rule.name() != ImpliedFilters.name()) {
        rules.push(Arc::new(ImpliedFilters));
    }
    let rules = &mut builder.optimizer().get_or_insert_default().rules;
    if rules.iter().all(|rule| rule.name() != DayRanges.name()) {
        // Later rules would move a repeated `to_date(ts)` out of the filter.
        let position = rules.iter().position(|rule| rule.name() == "push_down_filter");
        rules.insert(position.unwrap_or(rules.len()), Arc::new(DayRanges));
    }
}
