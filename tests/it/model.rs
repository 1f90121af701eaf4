//! The functions' definitions as brute force, and random small inputs for them.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

pub const MODES: [&str; 12] = [
    "default",
    "strict_once",
    "increase",
    "deduplication",
    "fixed",
    "consecutive",
    "strict_deduplication",
    "strict_order",
    "strict_order, allow_reentry",
    "fixed, increase",
    "strict_order, strict_increase",
    "strict_deduplication, increase",
];

/// A time, and the ascending numbers of the conditions met.
#[derive(Clone, Debug)]
pub struct Row {
    pub time: i64,
    pub met: Vec<usize>,
}

/// Up to `most` rows in standard order, full of ties and overlapping conditions.
pub fn random_rows(rng: &mut StdRng, conditions: usize, most: usize) -> Vec<Row> {
    let span = *[1, 3, 8, 30].choose(rng).unwrap();
    let density = *[0.2, 0.5].choose(rng).unwrap();
    let mut rows: Vec<_> = (0..rng.random_range(1..=most))
        .map(|_| Row {
            time: rng.random_range(0..span),
            met: (1..=conditions).filter(|_| rng.random_bool(density)).collect(),
        })
        .collect();
    rows.sort_by_key(|row| (row.time, row.met.is_empty(), row.met.clone()));
    rows
}

/// Every list of different rows that grows from `chain` by rows that `may_follow`.
pub fn chains(
    chain: Vec<usize>,
    rows: usize,
    may_follow: &impl Fn(&[usize], usize) -> bool,
) -> Vec<Vec<usize>> {
    let next = (0..rows).filter(|row| !chain.contains(row) && may_follow(&chain, *row));
    let longer = next.flat_map(|row| chains([&chain[..], &[row]].concat(), rows, may_follow));
    longer.chain([chain.clone()]).collect()
}

pub fn window_funnel(window: i64, mode: &str, rows: &[Row]) -> usize {
    let has = |names: &[&str]| mode.split(", ").any(|name| names.contains(&name));
    let restart = has(&["deduplication", "fixed", "consecutive"]);
    let repeat = restart || has(&["strict_deduplication"]);
    let ahead = has(&["fixed", "consecutive", "strict_order"]) && !has(&["allow_reentry"]);
    let foreign = has(&["consecutive", "strict_order"]);
    let least_gap = i64::from(has(&["increase", "strict_increase"]));
    let forbidden = |row: &Row, awaited: usize| {
        let kind = |&step: &usize| match step {
            1 => restart,
            _ if step <= awaited => repeat,
            _ => ahead,
        };
        row.met.iter().any(kind) || (foreign && row.met.is_empty())
    };
    let may_follow = |chain: &[usize], row: usize| {
        let awaited = chain.len() + 1;
        rows[row].met.contains(&awaited)
            && chain.last().is_none_or(|&last| {
                let clear = || !rows[last + 1..row].iter().any(|row| forbidden(row, awaited));
                rows[row].time - rows[last].time >= least_gap
                    && rows[row].time - rows[chain[0]].time <= window
                    && (!(repeat || foreign) || (last < row && clear()))
            })
    };
    chains(Vec::new(), rows.len(), &may_follow).iter().map(Vec::len).max().unwrap()
}

/// One element of a pattern, with the gap before it.
#[derive(Debug)]
pub struct Element {
    pub condition: Option<usize>,
    star: bool,
    gates: Vec<(&'static str, i64)>,
}

pub fn random_pattern(rng: &mut StdRng, conditions: usize) -> Vec<Element> {
    let operators = ["<", "<=", ">", ">=", "==", "!=", "!="];
    (0..rng.random_range(1..=4))
        .map(|index| Element {
            condition: rng.random_bool(0.8).then(|| rng.random_range(1..=conditions)),
            star: rng.random_bool(0.4),
            gates: (0..rng.random_range(0..3) * index.min(1))
                .map(|_| (*operators.choose(rng).unwrap(), rng.random_range(0..5)))
                .collect(),
        })
        .collect()
}

pub fn pattern_text(pattern: &[Element]) -> String {
    let mut text = String::new();
    for Element { condition, star, gates } in pattern {
        text += if *star { ".*" } else { "" };
        text.extend(gates.iter().map(|(operator, amount)| format!("(?t{operator}{amount})")));
        text += &condition.map_or(".".into(), |number| format!("(?{number})"));
    }
    text
}

/// Every match of a prefix of the pattern, as positions among `visible` rows.
pub fn prefix_matches(pattern: &[Element], visible: &[Row]) -> Vec<Vec<usize>> {
    let may_follow = |chain: &[usize], row: usize| {
        let Some(Element { condition, star, gates }) = pattern.get(chain.len()) else {
            return false;
        };
        condition.is_none_or(|number| visible[row].met.contains(&number))
            && chain.last().is_none_or(|&last| {
                let elapsed = visible[row].time - visible[last].time;
                let passes = |&(operator, amount): &(&str, i64)| match operator {
                    "<" => elapsed < amount,
                    "<=" => elapsed <= amount,
                    ">" => elapsed > amount,
                    ">=" => elapsed >= amount,
                    "==" => elapsed == amount,
                    _ => elapsed != amount,
                };
                let may_skip = *star || !gates.is_empty();
                (row == last + 1 || (may_skip && row > last)) && gates.iter().all(passes)
            })
    };
    chains(Vec::new(), visible.len(), &may_follow)
}

pub fn visible(rows: &[Row]) -> Vec<Row> {
    rows.iter().filter(|row| !row.met.is_empty()).cloned().collect()
}

pub fn sequence_count(pattern: &[Element], rows: &[Row]) -> usize {
    fn most(matches: &[Vec<usize>], free: usize) -> usize {
        let next = matches.iter().filter(|rows| rows[0] >= free);
        next.map(|rows| 1 + most(matches, rows[rows.len() - 1] + 1)).max().unwrap_or(0)
    }
    let mut matches = prefix_matches(pattern, &visible(rows));
    matches.retain(|rows| rows.len() == pattern.len());
    most(&matches, 0)
}
