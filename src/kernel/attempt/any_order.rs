//! The best attempt from each entry, where steps may come in any order.
//!
//! The sets of rows that can each fill a different step form a matroid, so taking every row that
//! still fits, in order of time, is best. A row that did not fit never fits once earlier rows come
//! before it, so going backwards only the few rows that fit need to be kept.

use super::{Contest, Row};
use crate::kernel::event::{MAX_CONDITIONS, bits};

pub fn compete<'a>(rows: &[Row<'a>], window: u64, contest: &mut Contest<'a>) {
    let (mut fitting, mut attempt, mut start) = (Vec::new(), Vec::new(), rows.len());
    for tied in rows.chunk_by(|a, b| a.event.time == b.event.time).rev() {
        let indices = start - tied.len()..start;
        start = indices.start;
        take_fitting(rows, indices.clone().chain(fitting.iter().copied()), &mut attempt);
        std::mem::swap(&mut fitting, &mut attempt);
        for entry in indices.filter(|&row| rows[row].event.mask != 0) {
            let time = |row: usize| rows[row].event.time;
            let others = fitting
                .iter()
                .copied()
                .filter(|&row| row != entry && time(row).abs_diff(time(entry)) <= window);
            take_fitting(rows, [entry].into_iter().chain(others), &mut attempt);
            if contest.may_enter(&rows[entry]) {
                let steps = || attempt.iter().map(|&row| (time(row), rows[row].carry)).collect();
                contest.offer(&rows[entry], attempt.len(), time(attempt[attempt.len() - 1]), steps);
            }
        }
    }
}

fn take_fitting(rows: &[Row], candidates: impl Iterator<Item = usize>, taken: &mut Vec<usize>) {
    let mut holders = [0; MAX_CONDITIONS];
    taken.clear();
    taken.extend(candidates.filter(|&row| place(rows[row].event.mask, &mut holders, &mut 0)));
}

/// Gives a row one of the steps in its `mask`, moving others if need be. `holders` has, for each
/// step, the mask of the row that fills it.
fn place(mask: u64, holders: &mut [u64; MAX_CONDITIONS], visited: &mut u64) -> bool {
    let open = mask & !*visited;
    *visited |= open;
    let free = bits(open).find(|&step| holders[step] == 0);
    let step = free.or_else(|| bits(open).find(|&step| place(holders[step], holders, visited)));
    step.map(|step| holders[step] = mask).is_some()
}
