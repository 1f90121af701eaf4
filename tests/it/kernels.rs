//! The kernels against brute force, on seeded random input.

use std::collections::BTreeSet;

use crate::kernel::UserKernel;
use crate::kernel::bitmap::{IdSet, decode, encode};
use crate::kernel::calendar::{Clock, Unit};
use crate::kernel::event::Event;
use crate::kernel::funnel::{AttemptDepth, Attempts, Depth, FunnelRules, Mode};
use crate::kernel::pattern::Pattern;
use chrono::{DateTime, Months, TimeDelta};
use datafusion::arrow::array::timezone::Tz;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use roaring::RoaringTreemap;

use crate::model::{self, Row};

pub fn events(rows: &[Row]) -> Vec<Event> {
    let mask = |row: &Row| row.met.iter().map(|number| 1 << (number - 1)).sum();
    rows.iter().map(|row| Event { time: row.time, mask: mask(row) }).collect()
}

#[test]
fn funnel_depth_is_the_longest_chain() {
    let mut rng = StdRng::seed_from_u64(1);
    for mode in model::MODES {
        for (steps, window) in [(1, 0), (2, 1), (3, 0), (4, 2), (4, 10), (6, 3)] {
            let mut funnel = Depth::new(window, Mode::parse(mode).unwrap(), steps);
            for _ in 0..1_000 {
                let rows = model::random_rows(&mut rng, steps, 9);
                let expected = model::window_funnel(window as i64, mode, &rows);
                assert_eq!(funnel.depth(&events(&rows)), expected, "{mode}, {window}: {rows:?}");
            }
        }
    }
}

#[test]
fn a_glance_at_rows_in_any_order_gives_the_depth_or_nothing() {
    let (mut rng, mut answered) = (StdRng::seed_from_u64(9), [0; 9]);
    for _ in 0..20_000 {
        let (steps, window) = (rng.random_range(1..=8), rng.random_range(0..30));
        let edge = 1_i64 << 62;
        let mut time = *[0, 0, 0, edge - 20, -edge - 5, i64::MIN + 50].choose(&mut rng).unwrap();
        let row = |at: usize| {
            time += if rng.random_ratio(1, 20) { -rng.random_range(0..3) } else { 2 };
            let step = if rng.random_ratio(3, 4) { at + 1 } else { rng.random_range(0..=steps) };
            Row { time, met: Vec::from_iter((1..=steps).filter(|&own| own == step)) }
        };
        let mut rows = Vec::from_iter((0..10).map(row));
        let mut funnel = Depth::new(window, Mode::default(), steps);
        let glance = funnel.at_a_glance(events(&rows).into_iter());
        rows.sort_by_key(|row| (row.time, row.met.is_empty(), row.met.clone()));
        let expected = model::window_funnel(window as i64, "default", &rows);
        assert_eq!(funnel.depth(&events(&rows)), expected, "{window}: {rows:?}");
        assert!(glance.is_none_or(|depth| depth == expected), "{window}: {rows:?}");
        answered[expected] += usize::from(glance.is_some());
    }
    assert!(answered.iter().all(|&count| count > 10), "{answered:?}");
}

#[test]
fn sixty_four_tied_steps_need_sixty_four_rows() {
    let mut funnel = Depth::new(0, Mode::default(), 64);
    let mut any_order = AttemptDepth(
        Attempts::new(FunnelRules::new(0, Mode::parse("any_order").unwrap(), 64)).into(),
    );
    for rows in [1, 63, 64, 200] {
        let events = vec![Event { time: 0, mask: u64::MAX }; rows];
        assert_eq!(funnel.depth(&events), rows.min(64));
        assert_eq!(any_order.answer(&events), rows.min(64));
    }
}

#[test]
fn pattern_count_is_the_most_disjoint_matches() {
    let mut rng = StdRng::seed_from_u64(2);
    for _ in 0..2_000 {
        let elements = model::random_pattern(&mut rng, 3);
        let text = model::pattern_text(&elements);
        let mut pattern = Pattern::parse(&text, 3, 1).unwrap();
        for _ in 0..15 {
            let rows = model::visible(&model::random_rows(&mut rng, 3, 11));
            let expected = model::sequence_count(&elements, &rows);
            assert_eq!(pattern.count(&events(&rows)), expected, "{text}: {rows:?}");
        }
    }
}

#[test]
fn any_text_is_a_pattern_or_an_error() {
    let pieces =
        ["(?", "(?1)", "(?t", "<=", "!=", "1", "18446744073709551615", ")", ".", "*", " ", "登"];
    let extremes = [Event { time: i64::MIN, mask: 1 }, Event { time: i64::MAX, mask: 1 }];
    let mut rng = StdRng::seed_from_u64(3);
    let mut accepted = 0;
    for _ in 0..50_000 {
        let text: String =
            (0..rng.random_range(0..8)).map(|_| *pieces.choose(&mut rng).unwrap()).collect();
        if let Ok(mut pattern) = Pattern::parse(&text, 1, 1_000_000_000) {
            // Both events meet every element. Only a gate could keep them apart: they are 2^64 - 1
            // ticks from each other, which is more than 1 second and less than 2^64 - 1 seconds.
            let bare = text.replace(' ', "");
            let elements =
                bare.matches("(?1)").count() + bare.replace(".*", "").matches('.').count();
            let expected = if bare.contains("(?t<=1)") { 0 } else { 2 / elements };
            assert_eq!(pattern.count(&extremes), expected, "{text}");
            accepted += 1;
        }
    }
    assert!(accepted > 100);
}

#[test]
fn calendar_units_are_those_that_fit_on_the_wall_clock() {
    let mut rng = StdRng::seed_from_u64(4);
    for name in ["UTC", "America/New_York", "Australia/Lord_Howe", "-03:30"] {
        let zone: Tz = name.parse().unwrap();
        let clock = Clock { zone, ticks_per_second: 1 };
        for _ in 0..3_000 {
            let early = rng.random_range(-20_000..20_000_i64) * 43_200;
            let late = early + rng.random_range(0..800) * 86_400 + rng.random_range(0..3) * 1_800;
            let [from, to] = [early, late].map(|time| {
                DateTime::from_timestamp(time, 0).unwrap().with_timezone(&zone).naive_local()
            });
            let days = (1..).take_while(|&days| from + TimeDelta::days(days) <= to).count() as i64;
            let months =
                (1..).take_while(|&months| from + Months::new(months) <= to).count() as i64;
            for (unit, expected) in
                [("day", days), ("week", days / 7), ("month", months), ("year", months / 12)]
            {
                let unit = Unit::parse(unit).unwrap();
                assert_eq!(
                    clock.between(unit, early, late),
                    Some(expected),
                    "{unit:?} {from} {to}"
                );
                assert_eq!(clock.between(unit, late, early), Some(-expected));
            }
        }
    }
}

pub fn random_ids(rng: &mut StdRng) -> Vec<u64> {
    let span = *[3, 500, 1 << 18, 1 << 34, u64::MAX].choose(rng).unwrap();
    let count = *[0, 1, 2, 40, 3_000].choose(rng).unwrap();
    (0..count).map(|_| rng.random_range(0..span)).collect()
}

#[test]
fn id_sets_behave_as_sets_in_every_form() {
    let mut rng = StdRng::seed_from_u64(5);
    let members = |set: IdSet| RoaringTreemap::from(set).into_iter().collect::<BTreeSet<_>>();
    for _ in 0..300 {
        let [(a, model_a), (b, model_b)] = [(); 2].map(|()| {
            let ids = random_ids(&mut rng);
            let mut set = IdSet::default();
            let (singly, together) = ids.split_at(rng.random_range(0..=ids.len()));
            singly.iter().for_each(|&id| set.insert(id));
            set.insert_all(together);
            let mut bytes = Vec::new();
            if rng.random() {
                encode(&set.into(), &mut bytes);
            } else {
                set.encode_for_merging(&mut bytes);
            }
            (decode(&bytes).unwrap(), BTreeSet::from_iter(ids))
        });
        let (mut union, mut intersection) = (a.clone(), a);
        union.unite(b.clone());
        intersection.intersect(b);
        assert_eq!(union.clone().count(), (&model_a | &model_b).len() as u64);
        assert_eq!(members(union), &model_a | &model_b);
        assert_eq!(members(intersection), &model_a & &model_b);
    }
}

#[test]
fn crowded_ids_stay_whole() {
    let mut rng = StdRng::seed_from_u64(6);
    // 4,096 ids is where a Roaring container changes its form.
    for (start, span) in [
        (0, 4_096),
        (3, 200_000),
        ((1 << 32) - 9_000, 9_000),
        ((1 << 32) - 500, 9_000),
        (u64::MAX - 4_999, 5_000),
    ] {
        let (mut set, mut model) = (IdSet::default(), BTreeSet::new());
        let crowd = Vec::from_iter((0..30_000).map(|_| start + rng.random_range(0..span)));
        for id in crowd.into_iter().chain((0..4_096).map(|id| start + id)).chain([1 << 20, 1 << 40])
        {
            set.insert(id);
            model.insert(id);
        }
        let mut bytes = Vec::new();
        encode(&set.into(), &mut bytes);
        assert!(RoaringTreemap::from(decode(&bytes).unwrap()).into_iter().eq(model));
    }
}
