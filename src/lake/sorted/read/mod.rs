//! A faster reader of the files that a load writes, for the scan below our operator.
//!
//! Arrow's reader takes over half of a funnel's time: it clears each buffer before it fills it, reads
//! numbers through a general bit reader, and checks each code of a dictionary on its own. So the two
//! encodings that our keys, times and names have are decoded here. Footers, page headers, compression
//! and every other column stay with the `parquet` crate.

mod bits;
mod codes;
mod column;
mod deltas;
mod file;
mod opener;
mod source;
mod stored;
#[cfg(test)]
mod tests;
mod texts;

pub use source::read_faster;
