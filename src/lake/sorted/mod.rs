//! Parquet files that are bucketed by one key and sorted by another: writing them, and reading them
//! in order.
//!
//! A load sorts *groups*: the rows of one bucket in one partition. The groups are dealt out to a few
//! *lanes*, which work side by side and have one file open each, however many groups there are.
//!
//! ```text
//!                                each lane
//!  rows --> scatter --> buffer --> sort, a group at a time -------------------> files
//!                                    +--> runs on disk --> merge --+   if the buffer fills up
//! ```

mod buffer;
mod encoding;
mod files;
mod layout;
mod load;
mod memory;
mod order;
mod read;
mod runs;
mod scan;
mod scatter;

pub use files::WrittenFile;
pub use layout::Layout;
pub use load::Load;
pub use read::read_faster;
pub use scan::mark_runs;
