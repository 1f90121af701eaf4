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
//!                              +--> bucket files on disk --+        when memory is short
//! ```
//!
//! Files that are [`sorted`] by user need no scattering, and stream through such tables.

mod ascending_keys;
#[cfg(feature = "proto")]
mod codec;
mod column;
mod comparison;
mod conditions;
mod day;
#[cfg(feature = "parquet")]
mod dictionary;
mod drain;
mod element;
#[cfg(feature = "parquet")]
mod encoded;
mod execution;
mod filter;
mod flatten;
mod fold;
mod grouping_sets;
mod hashed_id;
mod integer_keys;
mod join_last;
mod keys;
mod logical;
mod narrow;
mod operator;
mod packed;
mod per_day;
mod prepared;
mod rule;
mod run;
mod scan;
mod scatter;
mod selection;
mod settings;
mod shape;
mod sorted;
mod spill;
mod staging;
#[cfg(feature = "proto")]
mod stand_ins;
mod steps;
mod table;
mod text_keys;
#[cfg(feature = "parquet")]
mod tiny_files;
mod unmatched;
mod util;
mod window;

#[cfg(feature = "proto")]
pub use codec::BehaviorCodec;
#[cfg(feature = "delta")]
pub use encoded::Encoded;
pub use logical::{DayRanges, ImpliedFilters};
pub use operator::BucketedAggregateExec;
pub use rule::{BehaviorAggregates, install};
pub use settings::BehaviorSettings;
#[cfg(feature = "ballista")]
pub use sorted::BucketTasks;
#[cfg(feature = "delta")]
pub use sorted::{RunPlace, SortedFile, UserColumns};
#[cfg(feature = "lake")]
pub use unmatched::unmatched_steps;
