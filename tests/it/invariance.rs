//! Whole queries give the brute-force answer however the rows are ordered, split or spilled.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch};
use datafusion::datasource::MemTable;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::displayable;
use datafusion::prelude::{SessionConfig, SessionContext, col};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::model::{self, Row};
use crate::support::{Table, metric, query, run_plan};

type FixedAnswer = fn(&[Row]) -> String;
type Answer = Box<dyn Fn(&[Row]) -> String>;

/// Random users and random calls, each with its brute-force answer for a user.
pub struct Case {
    users: Vec<Vec<Row>>,
    calls: Vec<(String, Answer)>,
    rng: StdRng,
}

impl Case {
    pub fn new(seed: u64, users: usize) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let users = (0..users).map(|_| model::random_rows(&mut rng, 3, 7)).collect();
        let mut calls = Vec::<(String, Answer)>::new();
        for mode in model::MODES.into_iter().skip(seed as usize % 3).step_by(3) {
            let window = rng.random_range(0..10);
            let depth = move |rows: &[Row]| model::window_funnel(window, mode, rows).to_string();
            calls.push((format!("window_funnel({window}, '{mode}', t, a, b, c)"), Box::new(depth)));
        }
        let pattern = model::random_pattern(&mut rng, 3);
        calls.push((
            format!("sequence_count('{}', t, a, b, c)", model::pattern_text(&pattern)),
            Box::new(move |rows| model::sequence_count(&pattern, rows).to_string()),
        ));
        let fixed: [(&str, FixedAnswer); 4] = [
            ("retention(a, b, c)", |rows| {
                let met = |number| rows.iter().any(|row| row.met.contains(&number));
                format!("{:?}", [1, 2, 3].map(|number| u8::from(met(1) && met(number))))
            }),
            ("event_sequence(true, 3, t)", |rows| {
                format!("{:?}", rows.iter().rev().take(3).map(|row| row.time).collect::<Vec<_>>())
            }),
            ("event_interval(false, 2, t, 'millisecond')", |rows| {
                let gaps = rows.windows(2).take(2).map(|pair| pair[1].time - pair[0].time);
                format!("{:?}", gaps.collect::<Vec<_>>())
            }),
            ("intersect_count(to_bitmap(t), coalesce(a, false), true, false)", |rows| {
                let [with, without] = [true, false].map(|key| {
                    let rows = rows.iter().filter(|row| row.met.contains(&1) == key);
                    rows.map(|row| row.time).collect::<BTreeSet<_>>()
                });
                (&with & &without).len().to_string()
            }),
        ];
        calls.extend(fixed.map(|(call, answer)| (call.into(), Box::new(answer) as Answer)));
        Self { users, calls, rng }
    }

    /// The rows in random order, with a unique `n`, and with NULL for some false conditions.
    pub fn shuffled(&mut self) -> Vec<(usize, Row)> {
        let users = self.users.iter().enumerate();
        let mut rows: Vec<_> =
            users.flat_map(|(u, rows)| rows.iter().map(move |row| (u, row.clone()))).collect();
        rows.shuffle(&mut self.rng);
        rows
    }

    pub fn table(&mut self, rows: &[(usize, Row)], partitions: usize) -> MemTable {
        let mut parts = vec![Vec::new(); partitions];
        for (index, rows) in rows.chunks(100).enumerate() {
            let numbers = |values: Vec<i64>| Arc::new(Int64Array::from(values)) as ArrayRef;
            let mut condition = |number| {
                let met = rows.iter().map(|(_, row)| row.met.contains(&number));
                let met = met.map(|met| (met || self.rng.random()).then_some(met));
                Arc::new(BooleanArray::from_iter(met)) as ArrayRef
            };
            let columns = [
                ("u", numbers(rows.iter().map(|(user, _)| *user as i64).collect()), false),
                (
                    "n",
                    numbers((0..rows.len()).map(|row| (index * 100 + row) as i64).collect()),
                    false,
                ),
                ("t", numbers(rows.iter().map(|(_, row)| row.time).collect()), true),
                ("a", condition(1), true),
                ("b", condition(2), true),
                ("c", condition(3), true),
            ];
            parts[index % partitions]
                .push(RecordBatch::try_from_iter_with_nullable(columns).unwrap());
        }
        MemTable::try_new(parts[0][0].schema(), parts).unwrap()
    }

    /// The select list, with `suffix` after each call.
    pub fn columns(&self, suffix: &str) -> String {
        let calls = self.calls.iter().enumerate();
        let columns: Vec<_> =
            calls.map(|(i, (call, _))| format!("{call} {suffix} AS f{i}")).collect();
        columns.join(", ")
    }

    fn answers(&self, rows: &[Row]) -> Vec<String> {
        let answer = |(call, answer): &(String, Answer)| match rows {
            [] if !call.contains("_count") => "NULL".into(),
            _ => answer(rows),
        };
        self.calls.iter().map(answer).collect()
    }

    /// Checks one row for each user, in any order, whose first cell is the user.
    pub fn check(&self, got: Table, keep: impl Fn(&Row) -> bool) {
        let users: BTreeSet<usize> = got.iter().map(|row| row[0].parse().unwrap()).collect();
        assert_eq!((got.len(), users.len()), (self.users.len(), self.users.len()));
        for row in got {
            let mut rows = self.users[row[0].parse::<usize>().unwrap()].clone();
            rows.retain(&keep);
            assert_eq!(row[1..], self.answers(&rows), "{} on {rows:?}", self.columns(""));
        }
    }
}

fn context(config: SessionConfig, memory: usize, table: MemTable) -> SessionContext {
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(memory)));
    let mut context = SessionContext::new_with_config_rt(config, runtime.build_arc().unwrap());
    datafusion_behavior::register_all(&mut context).unwrap();
    context.register_table("e", Arc::new(table)).unwrap();
    context
}

fn config(partitions: usize, batch_size: usize) -> SessionConfig {
    SessionConfig::new().with_target_partitions(partitions).with_batch_size(batch_size)
}

const AMPLE: usize = 1 << 30;
const FILTER: &str = "FILTER (WHERE nullif(t % 3, 0) = 1)";

#[tokio::test]
async fn any_order_batch_size_and_partition_count() {
    for (seed, (partitions, batch_size)) in
        (0..).zip([(1, 8192), (1, 3), (2, 1), (5, 7), (3, 64), (8, 8192)])
    {
        let mut case = Case::new(seed, 300);
        let rows = case.shuffled();
        let context = context(config(partitions, batch_size), AMPLE, case.table(&rows, partitions));
        let sql = |suffix| format!("SELECT u, {} FROM e GROUP BY u", case.columns(suffix));
        case.check(query(&context, &sql("")).await.unwrap(), |_| true);
        case.check(query(&context, &sql(FILTER)).await.unwrap(), |row| row.time % 3 == 1);
    }
}

#[tokio::test]
async fn skipped_partial_aggregation() {
    for seed in 0..3 {
        let mut case = Case::new(seed, 500);
        let rows = case.shuffled();
        let mut config = config(3, 100);
        config.options_mut().execution.skip_partial_aggregation_probe_rows_threshold = 1;
        config.options_mut().execution.skip_partial_aggregation_probe_ratio_threshold = 0.0;
        let context = context(config, AMPLE, case.table(&rows, 3));
        for suffix in ["", FILTER] {
            let sql = format!("SELECT u, {} FROM e GROUP BY u", case.columns(suffix));
            let (got, plan) = run_plan(&context, &sql).await.unwrap();
            assert!(metric(&plan, "Aggregate", "skipped_aggregation_rows") > 1_000);
            case.check(got, |row| suffix.is_empty() || row.time % 3 == 1);
        }
    }
}

#[tokio::test]
async fn spilling() {
    for (seed, partitions) in [(0, 1), (1, 2)] {
        let mut case = Case::new(seed, 12_000);
        let rows = case.shuffled();
        let context = context(config(partitions, 128), 4 << 20, case.table(&rows, partitions));
        let sql = format!("SELECT u, {} FROM e GROUP BY u", case.columns(""));
        let (got, plan) = run_plan(&context, &sql).await.unwrap();
        assert!(metric(&plan, "Aggregate", "spill_count") > 0);
        case.check(got, |_| true);
    }
}

#[tokio::test]
async fn sorted_input_emits_groups_as_they_end() {
    for (seed, partitions) in [(0, 1), (1, 3)] {
        let mut case = Case::new(seed, 400);
        let mut rows = case.shuffled();
        rows.sort_by_key(|(user, _)| *user);
        let table =
            case.table(&rows, partitions).with_sort_order(vec![vec![col("u").sort(true, false)]]);
        let context = context(config(partitions, 16).with_prefer_existing_sort(true), AMPLE, table);
        let sql = format!("SELECT u, {} FROM e GROUP BY u", case.columns(FILTER));
        let (got, plan) = run_plan(&context, &sql).await.unwrap();
        assert!(
            displayable(plan.as_ref()).indent(false).to_string().contains("ordering_mode=Sorted")
        );
        case.check(got, |row| row.time % 3 == 1);
    }
}

#[tokio::test]
async fn grouping_sets() {
    let mut case = Case::new(2, 200);
    let rows = case.shuffled();
    let context = context(config(3, 16), AMPLE, case.table(&rows, 3));
    let sql = format!("SELECT u, {} FROM e GROUP BY GROUPING SETS ((u), (n))", case.columns(""));
    let mut got = query(&context, &sql).await.unwrap();
    got.retain(|row| row[0] != "NULL");
    case.check(got, |_| true);
}

#[tokio::test]
async fn window_frames() {
    let frames = [
        ("UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING", -99, 99),
        ("UNBOUNDED PRECEDING AND CURRENT ROW", -99, 0),
        ("UNBOUNDED PRECEDING AND 2 PRECEDING", -99, -2),
        ("2 PRECEDING AND 1 FOLLOWING", -2, 1),
        ("3 PRECEDING AND 1 PRECEDING", -3, -1),
        ("2 FOLLOWING AND UNBOUNDED FOLLOWING", 2, 99),
    ];
    for (seed, (frame, from, to)) in (0..).zip(frames) {
        let mut case = Case::new(seed, 40);
        let rows = case.shuffled();
        let context = context(config(2, 5), AMPLE, case.table(&rows, 1));
        let over = format!("OVER (PARTITION BY u ORDER BY n ROWS BETWEEN {frame})");
        let got = query(&context, &format!("SELECT {} FROM e ORDER BY n", case.columns(&over)))
            .await
            .unwrap();
        assert_eq!(got.len(), rows.len());
        for (n, (user, _)) in rows.iter().enumerate() {
            let position = rows[..n].iter().filter(|(other, _)| other == user).count() as i64;
            let partition = (0..).zip(rows.iter().filter(|(other, _)| other == user));
            let in_frame = partition.filter(|(index, _)| (from..=to).contains(&(index - position)));
            let mut in_frame: Vec<_> = in_frame.map(|(_, (_, row))| row.clone()).collect();
            in_frame.sort_by_key(|row| (row.time, row.met.is_empty(), row.met.clone()));
            assert_eq!(got[n], case.answers(&in_frame), "{frame}: {in_frame:?}");
        }
    }
}
