//! The report functions as brute force. Each gives its answer as DataFusion would print it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Datelike, Months, NaiveDate, TimeDelta};
use datafusion::arrow::array::timezone::Tz;

use crate::model::{self, Element, Row, chains};

/// A row with two labels. Conditions 1 to 3 are steps; 4 and 5 block.
#[derive(Clone, Debug)]
pub struct Event {
    pub row: Row,
    pub x: Option<i64>,
    pub y: Option<i64>,
}

impl Event {
    fn meets(&self, condition: usize) -> bool {
        self.row.met.contains(&condition)
    }
}

fn shown(value: Option<impl std::fmt::Debug>) -> String {
    value.map_or("NULL".into(), |value| format!("{value:?}"))
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", Vec::from_iter(items).join(", "))
}

fn nulls_last(value: Option<i64>) -> i64 {
    value.unwrap_or(i64::MAX)
}

/// `options` may name `hold` (x), `per` (y), `unless` (conditions 4 and 5) and `carry` (x, or y beside `hold`).
pub fn funnel(window: i64, mode: &str, options: &[&str], events: &[Event]) -> String {
    let (has, time) = (|option| options.contains(&option), |row: usize| events[row].row.time);
    let hold = |row: usize| if has("hold") { events[row].x } else { Some(0) };
    let per = |row: usize| events[row].y.filter(|_| has("per"));
    let carry = |row: usize| {
        if has("hold") { events[row].y } else { events[row].x }.filter(|_| has("carry"))
    };
    let fits = |chain: &[usize]| match mode.contains("any_order") {
        true => chains(Vec::new(), 3, &|steps, step| {
            chain.get(steps.len()).is_some_and(|&row| events[row].meets(step + 1))
        })
        .iter()
        .any(|steps| steps.len() == chain.len()),
        false => {
            chain.len() <= 3 && chain.iter().zip(1..).all(|(&row, step)| events[row].meets(step))
        }
    };
    let may_enter = |row: usize| hold(row).is_some() && fits(&[row]);
    let may_follow = |chain: &[usize], row: usize| match chain {
        [] => {
            let is_earlier = |other: usize| {
                may_enter(other)
                    && (hold(other), per(other)) == (hold(row), per(row))
                    && time(other) < time(row)
            };
            may_enter(row) && !(mode.contains("first_entry") && (0..events.len()).any(is_earlier))
        }
        &[first, ..] => {
            let last = chain[chain.len() - 1];
            let blocks = |other: usize| {
                events[other].meets(3 + chain.len())
                    && hold(other) == hold(row)
                    && time(last) < time(other)
                    && time(other) < time(row)
            };
            hold(row) == hold(first)
                && time(row) - time(last) >= i64::from(mode.contains("increase"))
                && time(row) - time(first) <= window
                && fits(&[chain, &[row]].concat())
                && !(has("unless") && (0..events.len()).any(blocks))
        }
    };
    let mut attempts = BTreeMap::<_, Vec<_>>::new();
    for chain in
        chains(Vec::new(), events.len(), &may_follow).into_iter().filter(|chain| !chain.is_empty())
    {
        attempts.entry(nulls_last(per(chain[0]))).or_default().push(chain);
    }
    let rank = |chain: &&Vec<usize>| {
        let times = Vec::from_iter(chain.iter().map(|&row| time(row)));
        let (entry, end) = (times[0], times[times.len() - 1]);
        let first = if mode.contains("latest_entry") { (end, -entry) } else { (entry, end) };
        (
            Reverse(chain.len()),
            first,
            times,
            Vec::from_iter(chain.iter().map(|&row| nulls_last(carry(row)))),
        )
    };
    let element = |chain: &[usize], step: usize| {
        let row = chain.get(step).copied();
        let since = |earlier: Option<usize>| {
            shown(row.zip(earlier).map(|(row, earlier)| (time(row) - time(chain[earlier])) as f64))
        };
        let per =
            if has("per") { format!("per: {}, ", shown(per(chain[0]))) } else { String::new() };
        let carried = if has("carry") {
            format!(", entry: {}, value: {}", shown(carry(chain[0])), shown(row.and_then(carry)))
        } else {
            String::new()
        };
        let (hit, ts) =
            (shown((step <= chain.len()).then_some(u8::from(row.is_some()))), shown(row.map(time)));
        format!(
            "{{{per}step: {}, hit: {hit}, ts: {ts}, since_prev: {}, since_start: {}{carried}, reached: {}}}",
            step + 1,
            since(step.checked_sub(1)),
            since(Some(0)),
            u8::from(step < chain.len())
        )
    };
    list(attempts.values().flat_map(|chains| {
        [0, 1, 2].map(|step| element(chains.iter().min_by_key(rank).unwrap(), step))
    }))
}

/// Time counts `hours` from 1 March 2024. Condition 1 starts, and 2 returns.
pub fn cohort(
    unit: &str,
    every: bool,
    most: Option<usize>,
    (zone, hours): (&str, i64),
    until: NaiveDate,
    events: &[Event],
) -> String {
    let start = |day: NaiveDate| match unit {
        "day" => day,
        "week" => day - TimeDelta::days(day.weekday().num_days_from_monday().into()),
        "week_sunday" => day - TimeDelta::days(day.weekday().num_days_from_sunday().into()),
        _ => day.with_day(1).unwrap(),
    };
    let next = |&period: &NaiveDate| {
        Some(if unit == "month" {
            period + Months::new(1)
        } else {
            period + TimeDelta::days(if unit == "day" { 1 } else { 7 })
        })
    };
    let day = |event: &Event| {
        DateTime::from_timestamp(1_709_251_200 + event.row.time * hours * 3_600, 0)
            .unwrap()
            .with_timezone(&zone.parse::<Tz>().unwrap())
            .date_naive()
    };
    let [starts, returns] = [1, 2].map(|condition| {
        BTreeSet::from_iter(
            events.iter().filter(|event| event.meets(condition)).map(|event| start(day(event))),
        )
    });
    let mut cells = Vec::new();
    for &cohort in starts.iter().take(if every { usize::MAX } else { 1 }) {
        let completed = std::iter::successors(Some(cohort), next)
            .take_while(|period| next(period).unwrap() <= until);
        let periods =
            Vec::from_iter(completed.take(most.unwrap_or(if every { 31 } else { 9_999 }) + 1));
        let present = |n: usize| n == 0 || returns.contains(&periods[n]);
        for (n, period) in periods.iter().enumerate() {
            let (active, later) = (
                u8::from(returns.contains(period)),
                u8::from(periods[n..].iter().any(|period| returns.contains(period))),
            );
            let state = if n == 0 {
                "new"
            } else {
                [["inactive", "resurrected"], ["dormant", "retained"]][usize::from(present(n - 1))]
                    [usize::from(present(n))]
            };
            cells.push(format!("{{cohort: {cohort}, period: {period}, n: {n}, active: {active}, later: {later}, state: {state}}}"));
        }
    }
    list(cells)
}

/// The label is x, and condition 1 the anchor.
pub fn event_path(most: usize, mode: &str, is_anchored: bool, events: &[Event]) -> String {
    let mut rows = Vec::from_iter(
        events.iter().filter_map(|event| Some((event.row.time, event.x?, !event.meets(1)))),
    );
    rows.sort();
    match rows.iter().position(|row| !row.2) {
        _ if !is_anchored => {}
        None => rows.clear(),
        Some(anchor) if mode.contains("before") => rows.truncate(anchor + 1),
        Some(anchor) => drop(rows.drain(..anchor)),
    }
    rows.dedup_by(|a, b| mode.contains("collapse") && a.1 == b.1);
    let skipped = if mode.contains("before") { rows.len().saturating_sub(most) } else { 0 };
    list(rows.iter().skip(skipped).take(most).map(|row| row.1.to_string()))
}

/// The value is x, condition 1 is the base condition, and the steps follow it.
pub fn next_node(direction: &str, base: &str, steps: usize, events: &[Event]) -> String {
    let mut rows = Vec::from_iter(events.iter().filter(|event| event.x.is_some()));
    let steps_met =
        |event: &Event| Vec::from_iter((2..2 + steps).filter(|&step| event.meets(step)));
    rows.sort_by_key(|event| {
        (event.row.time, event.x, !event.meets(1), steps_met(event).is_empty(), steps_met(event))
    });
    let mut anchors = (0..rows.len())
        .filter(|&row| !base.contains("match") || (rows[row].meets(1) && rows[row].meets(2)));
    let anchor =
        if matches!(base, "head" | "first_match") { anchors.next() } else { anchors.next_back() };
    let walk = anchor.map_or(Vec::new(), |at| {
        if direction == "forward" {
            rows[at..].to_vec()
        } else {
            rows[..=at].iter().rev().copied().collect()
        }
    });
    let matches =
        walk.len() > steps && walk[0].meets(1) && (0..steps).all(|step| walk[step].meets(step + 2));
    shown(walk.get(steps).filter(|_| matches).and_then(|event| event.x))
}

pub fn match_events(pattern: &[Element], events: &[Event]) -> String {
    let steps = |event: &Event| Row {
        time: event.row.time,
        met: event.row.met.iter().copied().filter(|&step| step <= 3).collect(),
    };
    let mut visible = model::visible(&Vec::from_iter(events.iter().map(steps)));
    visible.sort_by_key(|row| (row.time, row.met.clone()));
    let counts = |rows: &Vec<usize>| {
        rows.is_empty()
            || rows.len() == pattern.len()
            || pattern[rows.len() - 1].condition.is_some()
    };
    let best = model::prefix_matches(pattern, &visible)
        .into_iter()
        .filter(counts)
        .min_by_key(|rows| (Reverse(rows.len()), rows.clone()))
        .unwrap();
    list(
        best.iter()
            .zip(pattern)
            .filter(|(_, element)| element.condition.is_some())
            .map(|(&row, _)| visible[row].time.to_string()),
    )
}

/// The touch is x, and the goal's value y. Credits are rounded by [`rounded`].
pub fn attribution(window: i64, model: &str, events: &[Event]) -> String {
    let sorted = |label: fn(&Event) -> Option<i64>| {
        let mut rows =
            Vec::from_iter(events.iter().filter_map(|event| Some((event.row.time, label(event)?))));
        rows.sort();
        rows
    };
    let mut elements = Vec::new();
    for (goal, value) in sorted(|event| event.y) {
        let touches = Vec::from_iter(
            sorted(|event| event.x)
                .into_iter()
                .filter(|(time, _)| (goal - window..goal).contains(time)),
        );
        let count = touches.len();
        let weight = |at: usize| match model {
            "first" => f64::from(at == 0),
            "last" => f64::from(at == count - 1),
            "position" if count > 2 => {
                if at == 0 || at == count - 1 {
                    0.4
                } else {
                    0.2 / (count - 2) as f64
                }
            }
            "decay:2" => 0.5_f64.powf((goal - touches[at].0) as f64 / 2.0),
            _ => 1.0,
        };
        let element = |touch: Option<(i64, i64)>, share: f64| {
            format!(
                "{{goal_ts: {goal}, touch_ts: {}, touch: {}, credit: {}}}",
                shown(touch.map(|t| t.0)),
                shown(touch.map(|t| t.1)),
                share * value as f64
            )
        };
        elements.extend((count == 0).then(|| element(None, 1.0)));
        for &touch in &touches {
            let tied =
                Vec::from_iter((0..count).filter(|&at| touches[at].0 == touch.0).map(weight));
            let share =
                tied.iter().sum::<f64>() / tied.len() as f64 / (0..count).map(weight).sum::<f64>();
            elements.extend((share > 0.0).then(|| element(Some(touch), share)));
        }
    }
    rounded(&list(elements))
}

pub fn rounded(answer: &str) -> String {
    let round = |part: &str| match part.split_once("credit: ") {
        Some((start, credit)) => {
            format!("{start}credit: {:.7}", credit.parse::<f64>().unwrap() + 1e-12)
        }
        None => part.into(),
    };
    Vec::from_iter(answer.split('}').map(round)).join("}")
}

/// Condition 1 starts a session if `marks` is set.
pub fn session(time: i64, gap: i64, marks: bool, events: &[Event]) -> usize {
    let starts = |&now: &i64| {
        !events.iter().any(|event| (now - gap..now).contains(&event.row.time))
            || (marks && events.iter().any(|event| event.row.time == now && event.meets(1)))
    };
    BTreeSet::from_iter(events.iter().map(|event| event.row.time).filter(|&now| now <= time))
        .into_iter()
        .filter(starts)
        .count()
}
