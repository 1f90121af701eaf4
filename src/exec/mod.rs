//! The bucketed aggregate, and the rule that plans it.
//!
//! With a million users, DataFusion's two hash tables miss the cache on nearly every row, which
//! costs more than any of our functions. So rows are first sorted into buckets by a hash of their
//! key, with no hash table, and then aggregated one bucket at a time, within the cache.
//!
//! ```text
//!  each input partition                                 each output partition
//!  evaluate --> scatter --> runs sorted by bucket -->   next bucket --> one small table --> results
//!                              |                           ^
//!                              +--> a file for each lane --+        when memory is short
//! ```

mod column;
mod day;
#[cfg(feature = "lake")]
mod dictionary;
mod drain;
mod grouping_sets;
mod integer_keys;
mod job;
#[cfg(feature = "lake")]
mod mask;
mod operator;
#[cfg(feature = "lake")]
mod push_down;
mod recipe;
mod rule;
mod run;
mod scatter;
mod spill;
mod table;

use datafusion::common::config::{ConfigExtension, ConfigOptions};
use datafusion::common::extensions_options;

pub use rule::install;

extensions_options! {
    /// The settings under `behavior.`.
    pub struct Settings {
        /// Plan the bucketed aggregate, and the faster scans under it, for behaviour functions.
        pub optimize: bool, default = true
        /// Megabytes of rows above which a bucketed aggregate spills even without a memory limit.
        pub spill_above_mb: usize, default = 4_096
    }
}

impl ConfigExtension for Settings {
    const PREFIX: &'static str = "behavior";
}

impl Settings {
    fn of(config: &ConfigOptions) -> Self {
        config.extensions.get::<Self>().cloned().unwrap_or_default()
    }
}
