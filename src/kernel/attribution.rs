//! Shares of a goal among the touches before it.

use std::ops::Range;

use super::event::LabelBytes;
use super::names::choose;
use super::user::UserKernel;

/// How a goal is shared.
#[derive(Clone, Copy, Debug)]
pub enum Model {
    /// All to the earliest touch.
    First,
    /// All to the latest touch.
    Last,
    /// Equally.
    Linear,
    /// 40% each to the first and the last, and the rest equally.
    Position,
    /// By weights that halve with every so many ticks before the goal.
    Decay(f64),
}

impl Model {
    /// Reads a model's name. A bare half-life counts `ticks_per_unit`; one with a unit needs `is_seconds`.
    pub fn parse(text: &str, ticks_per_unit: u64, is_seconds: bool) -> Result<Self, String> {
        let Some((_, half_life)) =
            text.split_once(':').filter(|(name, _)| name.trim().eq_ignore_ascii_case("decay"))
        else {
            let names = [
                ("first", Self::First),
                ("last", Self::Last),
                ("linear", Self::Linear),
                ("position", Self::Position),
            ];
            return choose(text, &names)
                .map_err(|problem| format!("{problem}, decay:N or decay:7d"));
        };
        let half_life = half_life.trim();
        let (number, unit) = half_life
            .split_at(half_life.find(|c: char| !c.is_ascii_digit()).unwrap_or(half_life.len()));
        let number = number
            .parse::<u64>()
            .ok()
            .filter(|&number| number > 0)
            .ok_or("needs a whole half-life above 0, as in decay:7d")?;
        let seconds = match unit {
            "" => 1,
            _ if !is_seconds => return Err(
                "has a unit, but time is an integer of unknown unit: write decay:N in that unit"
                    .into(),
            ),
            _ => choose(unit, &[("s", 1), ("m", 60), ("h", 3_600), ("d", 86_400), ("w", 604_800)])?,
        };
        Ok(Self::Decay(number as f64 * f64::from(seconds) * ticks_per_unit as f64))
    }

    /// Which of the ascending `touches` share a goal.
    fn credited(self, touches: &[i64], goal: i64, window: u64) -> Range<usize> {
        let end = touches.partition_point(|&touch| touch < goal);
        let start = touches[..end].partition_point(|&touch| goal.abs_diff(touch) > window);
        match self {
            _ if start == end => start..end,
            Self::First => start..touches.partition_point(|&touch| touch <= touches[start]),
            Self::Last => touches.partition_point(|&touch| touch < touches[end - 1])..end,
            _ => start..end,
        }
    }

    /// The share of each of the touches that [`Self::credited`] chose. They sum to 1.
    fn shares(self, touches: &[i64]) -> impl Iterator<Item = f64> {
        let count = touches.len();
        let weight = move |position: usize| match self {
            Self::Position if count > 2 && (1..count - 1).contains(&position) => {
                0.5 / (count - 2) as f64
            }
            // Ages count from the last touch, so that the weights cannot all vanish.
            Self::Decay(half_life) => {
                (-(touches[count - 1].abs_diff(touches[position]) as f64) / half_life).exp2()
            }
            _ => 1.0,
        };
        let (total, mut start) = ((0..count).map(weight).sum::<f64>(), 0);
        touches.chunk_by(|a, b| a == b).flat_map(move |tied| {
            start += tied.len();
            let shared = (start - tied.len()..start).map(weight).sum::<f64>();
            std::iter::repeat_n(shared / tied.len() as f64 / total, tied.len())
        })
    }
}

/// A row that is a touch, a goal or both.
#[derive(Clone, Copy, Debug)]
pub struct TouchOrGoal<'a> {
    /// When it happened.
    pub time: i64,
    /// NULL if it is no touch.
    pub touch: LabelBytes<'a>,
    /// NULL if it is no goal. It orders tied goals.
    pub goal: LabelBytes<'a>,
    /// The goal's value.
    pub value: f64,
}

/// Shares each goal among the touches of the `window` ticks before it.
#[derive(Clone, Copy, Debug)]
pub struct Attribution {
    /// How to share.
    pub model: Model,
    /// How long a touch counts.
    pub window: u64,
}

impl<'a> UserKernel<TouchOrGoal<'a>> for Attribution {
    type Answer = Credits<'a>;

    fn sort(rows: &mut [TouchOrGoal<'a>]) {
        rows.sort_unstable_by_key(|row| (row.time, row.touch));
    }

    /// Each row as a touch and as a goal, in vectors that double.
    fn scratch_bytes(&self, rows: &[TouchOrGoal<'a>]) -> usize {
        rows.len() * 2 * size_of::<(i64, LabelBytes, i64, LabelBytes, f64)>()
    }

    fn answer(&mut self, rows: &[TouchOrGoal<'a>]) -> Credits<'a> {
        // Most users have no goal, and only touches before the last one count.
        let last_goal = rows.iter().rposition(|row| row.goal != LabelBytes::NULL);
        let rows = &rows[..last_goal.map_or(0, |last| last + 1)];
        let touches = rows.iter().filter(|row| row.touch != LabelBytes::NULL);
        let (times, touches) = touches.map(|row| (row.time, row.touch)).unzip();
        let goals = rows.iter().filter(|row| row.goal != LabelBytes::NULL);
        let mut goals = Vec::from_iter(goals.map(|row| (row.time, row.goal, row.value)));
        goals.sort_unstable_by_key(|&(time, goal, _)| (time, goal));
        Credits { rule: *self, times, touches, goals }
    }
}

/// One user's credits. There may be goals × touches of them, so they are counted before they are made.
pub struct Credits<'a> {
    rule: Attribution,
    times: Vec<i64>,
    touches: Vec<LabelBytes<'a>>,
    goals: Vec<(i64, LabelBytes<'a>, f64)>,
}

impl<'a> Credits<'a> {
    fn credited(&self, goal: i64) -> Range<usize> {
        self.rule.model.credited(&self.times, goal, self.rule.window)
    }

    /// How often [`Self::for_each`] will call.
    pub fn count(&self) -> u64 {
        self.goals.iter().map(|&(goal, ..)| self.credited(goal).len().max(1) as u64).sum()
    }

    /// Gives the goal's time, the touch's time and label, and the credit. A goal without a touch comes once.
    pub fn for_each(&self, mut give: impl FnMut(i64, Option<i64>, LabelBytes<'a>, f64)) {
        for &(goal, _, value) in &self.goals {
            let credited = self.credited(goal);
            if credited.is_empty() {
                give(goal, None, LabelBytes::NULL, value);
            }
            for (touch, share) in
                credited.clone().zip(self.rule.model.shares(&self.times[credited]))
            {
                give(goal, Some(self.times[touch]), self.touches[touch], share * value);
            }
        }
    }
}
