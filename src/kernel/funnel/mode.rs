//! Funnel modes: which rows may lie between two steps of a chain.

use crate::kernel::choose;

// While step `s` is awaited, a row is a restart if it meets step 1, a repeat if it meets one of
// steps 2 to `s`, ahead if it meets a later step, and foreign if it meets none.
const RESTART: u8 = 1;
const REPEAT: u8 = 2;
const AHEAD: u8 = 4;
const FOREIGN: u8 = 8;
const EQUAL_TIMES: u8 = 16;
const ALLOW_AHEAD: u8 = 32;

const MODES: [(&str, u8); 10] = [
    ("default", 0),
    ("increase", EQUAL_TIMES),
    ("deduplication", RESTART | REPEAT),
    ("fixed", RESTART | REPEAT | AHEAD),
    ("consecutive", RESTART | REPEAT | AHEAD | FOREIGN),
    ("strict_once", 0),
    ("strict_increase", EQUAL_TIMES),
    ("strict_deduplication", REPEAT),
    ("strict_order", AHEAD | FOREIGN),
    ("allow_reentry", ALLOW_AHEAD),
];

/// What a funnel forbids between two neighbours of a chain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mode {
    forbidden: u8,
}

impl Mode {
    /// Reads a comma-separated list of mode names.
    pub fn parse(list: &str) -> Result<Self, String> {
        let mut forbidden = 0;
        for name in list.split(',') {
            forbidden |= choose(name, &MODES)?;
        }
        if forbidden & ALLOW_AHEAD != 0 {
            if !list.split(',').any(|name| name.trim().eq_ignore_ascii_case("strict_order")) {
                return Err("allow_reentry is valid only beside strict_order".into());
            }
            forbidden &= !(AHEAD | ALLOW_AHEAD);
        }
        Ok(Self { forbidden })
    }

    /// Whether rows that meet no condition matter.
    pub fn sees_foreign_rows(self) -> bool {
        self.forbids(FOREIGN)
    }

    pub(super) fn forbids_nothing(self) -> bool {
        self.forbidden == 0
    }

    pub(super) fn forbids_equal_times(self) -> bool {
        self.forbids(EQUAL_TIMES)
    }

    /// The chains that a row with this `mask` breaks: bit `i` for those that await step `i + 1`.
    #[inline]
    pub(super) fn broken_by(self, mask: u64) -> u64 {
        let later_steps = mask & !1;
        let mut broken = 0;
        if (self.forbids(FOREIGN) && mask == 0) || (self.forbids(RESTART) && mask & 1 != 0) {
            broken = u64::MAX;
        }
        if self.forbids(REPEAT) {
            // The lowest step met, and every step above it.
            broken |= later_steps | later_steps.wrapping_neg();
        }
        if self.forbids(AHEAD) && later_steps != 0 {
            broken |= (1 << later_steps.ilog2()) - 1;
        }
        broken
    }

    fn forbids(self, kind: u8) -> bool {
        self.forbidden & kind != 0
    }
}
