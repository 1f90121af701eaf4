//! What an operator needs to know of a kernel to run it, however it collects each user's rows.

/// Computes one user's answer from all of that user's rows, which are of the type `R`.
///
/// One kernel serves many users in turn, and may keep its scratch space between them.
pub trait UserKernel<R> {
    /// The answer for one user.
    type Answer;

    /// The answer, if it follows from the conditions that the user has `met` at all. Most users never
    /// take the later steps, and this saves sorting their rows.
    #[inline]
    fn obvious(&self, _met: u64) -> Option<Self::Answer> {
        None
    }

    /// The answer, if one pass over the rows as they arrived can tell it. They mostly arrive in order
    /// of time, and this saves copying them.
    #[inline]
    fn at_a_glance(&self, _rows: impl Iterator<Item = R>) -> Option<Self::Answer> {
        None
    }

    /// Puts rows that carry labels into the order that [`Self::answer`] expects. Plain events are
    /// always given in standard order, so a kernel over those leaves this out.
    fn sort(_rows: &mut [R]) {}

    /// The memory that [`Self::answer`] may take for these rows.
    #[inline]
    fn scratch_bytes(&self, _rows: &[R]) -> usize {
        0
    }

    /// The answer for a user with these sorted rows, of which there may be none.
    fn answer(&mut self, rows: &[R]) -> Self::Answer;
}
