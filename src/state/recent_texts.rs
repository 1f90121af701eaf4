//! Spares work on texts that repeat within a batch.

use datafusion::arrow::array::{Array, StringViewArray};

/// So many rows fit the first level of the cache.
const MOST_RECENT: usize = 4_096;

/// Fills `answers` with the `answer` for each row, or with that for a recent row with the same view.
///
/// Equal views are equal texts. A short text has only one view, and so has a long one that came from
/// a dictionary or a join.
#[inline]
pub fn map_with_recent<T: Copy>(
    texts: &StringViewArray,
    answers: &mut Vec<T>,
    mut answer: impl FnMut(usize) -> T,
) {
    let (views, slots) = (&texts.views()[..], texts.len().next_power_of_two().min(MOST_RECENT));
    let mut recent = vec![u32::MAX; slots];
    answers.clear();
    answers.reserve(views.len());
    for (row, &view) in views.iter().enumerate() {
        if texts.is_null(row) {
            answers.push(answer(row));
            continue;
        }
        let hash = (view as u64 ^ (view >> 64) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = &mut recent[(hash >> (u64::BITS - MOST_RECENT.ilog2())) as usize & (slots - 1)];
        let earlier = *slot as usize;
        answers.push(if views.get(earlier) == Some(&view) {
            answers[earlier]
        } else {
            *slot = row as u32;
            answer(row)
        });
    }
}
