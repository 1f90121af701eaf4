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

#[cfg(feature = "proto")]
mod codec;
mod column;
mod day;
#[cfg(feature = "parquet")]
mod dictionary;
mod drain;
mod execution;
mod grouping_sets;
mod integer_keys;
#[cfg(feature = "parquet")]
mod mask;
mod operator;
mod prepared;
#[cfg(feature = "parquet")]
mod push_down;
mod rule;
mod run;
mod scatter;
mod settings;
mod spill;
mod table;
mod util;
mod window;

#[cfg(feature = "proto")]
pub use codec::BehaviorCodec;
pub use operator::BucketedAggregateExec;
pub use rule::{BehaviorAggregates, install};
pub use settings::BehaviorSettings;
