//! Numbers a user's sessions, one row after another.

/// The sessions so far.
#[derive(Clone, Copy, Debug)]
pub struct Sessions {
    gap: u64,
    latest: Option<i64>,
    count: i64,
}

impl Sessions {
    /// A pause of more than `gap` ticks ends a session.
    pub fn new(gap: u64) -> Self {
        Self { gap, latest: None, count: 0 }
    }

    /// The session of the next row; `None` if its time falls. `starts_new` is asked once for each time.
    #[inline]
    pub fn number(&mut self, time: i64, starts_new: impl FnOnce() -> bool) -> Option<i64> {
        self.count += match self.latest.replace(time) {
            Some(latest) if time < latest => return None,
            // No branch on the length of a pause: that could not be predicted.
            Some(latest) => {
                i64::from((time.abs_diff(latest) > self.gap) | (time != latest && starts_new()))
            }
            None => 1,
        };
        Some(self.count)
    }
}
