//! Parquet files: their footers while a statement is planned, and their bytes while it runs.

mod floats;
mod footer;
mod readers;

pub use floats::{forget_float_bounds, skip_nothing_by_floats};
pub use footer::{Footers, footprint, have_same_columns};
pub use readers::with_readers;
#[cfg(feature = "delta")]
pub use readers::{DiskFile, is_disk};
