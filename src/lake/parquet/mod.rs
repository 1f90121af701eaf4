//! Parquet files: their footers while a statement is planned, and their bytes while it runs.

mod footer;
mod readers;

pub use footer::{Footers, footprint, have_same_columns};
pub use readers::with_readers;
