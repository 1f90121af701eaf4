//! The results of a call with OVER. DataFusion keeps one for each row, and counts none of them.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, human_readable_size, resources_err};

use super::weight;

/// Arrow's lists and texts have 32-bit offsets.
pub const MOST_ARRAY_BYTES: usize = i32::MAX as usize;

/// Adds up the results that the window operator holds at once, for all users of one call.
#[derive(Debug)]
pub struct WindowResults {
    function: &'static str,
    limit: Option<usize>,
    /// The frame is the whole partition, so one result is copied to all of its rows.
    is_repeated: bool,
    /// The operator passes its results on after so many.
    held_at_once: usize,
    results: AtomicUsize,
    bytes: AtomicUsize,
}

impl WindowResults {
    pub fn new(
        function: &'static str,
        limit: Option<usize>,
        is_repeated: bool,
        held_at_once: usize,
    ) -> Self {
        let (results, bytes) = Default::default();
        Self { function, limit, is_repeated, held_at_once, results, bytes }
    }

    /// Counts the `result` for a frame of so many `rows`.
    pub fn add(&self, result: &dyn Array, rows: usize) -> Result<()> {
        if result.data_type().is_primitive() || *result.data_type() == DataType::Boolean {
            return Ok(());
        }
        let in_column = weight(result).saturating_mul(if self.is_repeated { rows } else { 1 });
        // Each result exists on its own before all are joined into the column.
        let alone = if self.is_repeated { in_column } else { result.get_array_memory_size() };
        if self.results.fetch_add(1, Relaxed).is_multiple_of(self.held_at_once) {
            self.bytes.store(0, Relaxed);
        }
        let bytes = in_column.saturating_add(alone);
        let held = self.bytes.fetch_add(bytes, Relaxed).saturating_add(bytes);
        let bound = match self.limit {
            Some(limit) if held > limit => "the memory limit",
            _ if in_column > MOST_ARRAY_BYTES => "one column can hold",
            _ => return Ok(()),
        };
        resources_err!(
            "{}: with OVER every row gets a result of its own, and they need at least {}, which is \
             more than {bound}: use GROUP BY, or a smaller frame",
            self.function,
            human_readable_size(held)
        )
    }
}
