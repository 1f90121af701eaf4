//! Shares of a goal among the touches before it.

use std::ops::Range;

use super::choose;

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
    pub fn credited(self, touches: &[i64], goal: i64, window: u64) -> Range<usize> {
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
    pub fn shares(self, touches: &[i64]) -> impl Iterator<Item = f64> {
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
