//! The results of a call with OVER. DataFusion keeps one for each row, and counts none of them.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, human_readable_size, resources_err};

use super::weight::weight;

/// Arrow's lists and texts have 32-bit offsets.
pub const MOST_ARRAY_BYTES: usize = i32::MAX as usize;

/// Results that the window operator holds at once.
#[derive(Debug, Default)]
struct Tally {
    results: AtomicUsize,
    bytes: AtomicUsize,
}

impl Tally {
    /// The bytes of the latest results, starting over after every `batch` of them.
    fn add(&self, bytes: usize, batch: Option<usize>) -> usize {
        if batch.is_some_and(|batch| self.results.fetch_add(1, Relaxed).is_multiple_of(batch)) {
            self.bytes.store(0, Relaxed);
        }
        self.bytes.fetch_add(bytes, Relaxed).saturating_add(bytes)
    }
}

/// Keeps one call's results within the memory limit, and those of one user within a column.
#[derive(Debug)]
pub struct WindowResults {
    function: &'static str,
    limit: Option<usize>,
    /// The frame is the whole partition, so one result is copied to all of its rows.
    is_repeated: bool,
    /// The operator passes its results on after so many; `None` if it keeps all.
    batch: Option<usize>,
    of_call: Arc<Tally>,
    of_user: Tally,
}

/// A clone is for the next user.
impl Clone for WindowResults {
    fn clone(&self) -> Self {
        Self { of_call: self.of_call.clone(), of_user: Tally::default(), ..*self }
    }
}

impl WindowResults {
    pub fn new(
        function: &'static str,
        limit: Option<usize>,
        is_repeated: bool,
        batch: Option<usize>,
    ) -> Self {
        let (of_call, of_user) = Default::default();
        Self { function, limit, is_repeated, batch, of_call, of_user }
    }

    /// Counts the `result` for a frame of so many `rows`.
    pub fn add(&self, result: &dyn Array, rows: usize) -> Result<()> {
        if result.data_type().is_primitive() || *result.data_type() == DataType::Boolean {
            return Ok(());
        }
        let in_column = weight(result).saturating_mul(if self.is_repeated { rows } else { 1 });
        // Each result exists on its own before all are joined into the column.
        let alone = if self.is_repeated { in_column } else { result.get_array_memory_size() };
        let held = self.of_call.add(in_column.saturating_add(alone), self.batch);
        let column = self.of_user.add(in_column, self.batch);
        // One batch of the operator may lie across two of the tally.
        let most = MOST_ARRAY_BYTES / if self.batch.is_some() { 2 } else { 1 };
        let (bytes, bound) = match self.limit {
            Some(limit) if held > limit => (held, "the memory limit"),
            _ if column > most => (column, "one column can hold"),
            _ => return Ok(()),
        };
        resources_err!(
            "{}: with OVER every row gets a result of its own, and they need at least {}, which is \
             more than {bound}: use GROUP BY, or a smaller frame",
            self.function,
            human_readable_size(bytes)
        )
    }
}
