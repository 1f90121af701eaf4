//! The bucketed aggregate gives the stock plan's answers, in memory and from disk.

mod answers;
mod conditions;
mod limits;
mod scans;

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{
    ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray,
};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::{FairSpillPool, UnboundedMemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_writer::ArrowWriterOptions;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::physical_plan::{ExecutionPlan, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_behavior::BehaviorBuilder;
#[cfg(feature = "proto")]
use datafusion_behavior::optimizer;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use crate::support::{Lake, Table, metric, query, run_plan};

const OPERATOR: &str = "BucketedAggregateExec";
const AMPLE: usize = 1 << 32;
const NO_LIMIT: usize = usize::MAX;
const FUNNEL: &str = "window_funnel(86400, 'default', ts, event = 'view', event = 'cart')";

const KEYS: [&str; 12] = [
    "u",
    "u",
    "name",
    "event, n > 4, name",
    "arrow_cast(name, 'Dictionary(Int16, Utf8)')",
    "'a name that is no short one ' || u",
    "event, u",
    "u % 7",
    "event",
    "CAST(ts AS DATE), u % 500",
    "arrow_cast(u % 9000, 'Dictionary(Int32, Int64)')",
    "(u % 3) * -0.0, [u]",
];
const OURS: [&str; 10] = [
    "funnel(86400, 'default', ts, event = 'view', n > 3, {per: event, unless: [event = 'buy'], carry: n})",
    "event_path(3, 'collapse', ts, event, event = 'cart')",
    "window_funnel(86400, 'strict_order', ts, event = 'view', event IN ('cart', 'buy'), n > 5)",
    "window_funnel(3600, 'default', ts, event < 'c', NOT (event LIKE '%ar%'), event ~ 'u', event IS NULL)",
    "sequence_count('(?1).*(?9)', ts, event = 'view', event = 'a', event = 'b', event = 'c', event = 'd', \
     event = 'e', event = 'f', event = 'g', event <> 'view' OR event = 'h')",
    "retention(CAST(ts AS DATE) = '1969-12-31' AND event = 'view', CAST(ts AS DATE) = '1970-01-01', event IN ('buy', NULL))",
    "retention(event = 'view', true) FILTER (WHERE event <> 'buy')",
    "event_sequence(true, 3, ts) FILTER (WHERE n % 2 = 0)",
    "intersect_count(to_bitmap(n), event, 'view', 'cart')",
    "bitmap_union(n)",
];
const OTHERS: [&str; 7] = [
    "count(*)",
    "sum(n) FILTER (WHERE event = 'buy')",
    "min(event)",
    "count(DISTINCT n)",
    "median(n)",
    "count(event = 'view')",
    "max(arrow_cast(event, 'Dictionary(Int32, Utf8)'))",
];
const FILTERS: [&str; 6] = [
    "true",
    "true",
    "event IN ('view', 'cart', 'buy', 'x')",
    "event <> 'cart' AND n > 0",
    "ts >= '1970-01-01'",
    "n + 0 < 0",
];

/// Three files: with dictionaries, with ones that overflow into plain pages, and with none.
fn events(rng: &mut StdRng, users: i64, rows_in_file: usize) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (file, dictionary_bytes) in [1 << 20, 40, 0].into_iter().enumerate() {
        let mut numbers = |range: std::ops::Range<i64>| {
            Vec::from_iter(
                (0..rows_in_file)
                    .map(|_| rng.random_ratio(49, 50).then(|| rng.random_range(range.clone()))),
            )
        };
        let name = |n: i64| {
            ["view", "view", "cart", "buy"]
                .get(n as usize % 5)
                .map_or(format!("a rare event, number {n}"), |name| name.to_string())
        };
        let ids = numbers(0..users);
        let long = |id: i64| format!("{}{id}", "user ".repeat(id as usize % 4));
        let columns: [(_, ArrayRef); 5] = [
            ("name", Arc::new(StringArray::from_iter(ids.iter().map(|id| id.map(long))))),
            ("u", Arc::new(Int64Array::from(ids))),
            ("ts", Arc::new(TimestampMillisecondArray::from(numbers(-100_000_000..100_000_000)))),
            (
                "event",
                Arc::new(StringArray::from_iter(numbers(0..50).into_iter().map(|n| n.map(name)))),
            ),
            ("n", Arc::new(Int64Array::from(numbers(0..10)))),
        ];
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let properties = WriterProperties::builder()
            .set_max_row_group_row_count(Some(3_000))
            .set_write_batch_size(10)
            .set_dictionary_enabled(dictionary_bytes > 0)
            .set_dictionary_page_size_limit(dictionary_bytes);
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true);
        let file = File::create(folder.path().join(format!("{file}.parquet"))).unwrap();
        let mut writer = ArrowWriter::try_new_with_options(file, batch.schema(), options).unwrap();
        writer.write(&batch).unwrap();
        writer.close().unwrap();
    }
    folder
}

struct Engine {
    context: SessionContext,
    spill_folder: TempDir,
}

impl Engine {
    async fn new(events: &TempDir, config: SessionConfig, memory: usize, disk: u64) -> Self {
        let spill_folder = tempfile::tempdir().unwrap();
        let mode = DiskManagerMode::Directories(vec![spill_folder.path().into()]);
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(match memory {
                NO_LIMIT => Arc::new(UnboundedMemoryPool::default()),
                bytes => Arc::new(FairSpillPool::new(bytes)),
            })
            .with_disk_manager_builder(
                DiskManagerBuilder::default().with_mode(mode).with_max_temp_directory_size(disk),
            );
        let builder = SessionStateBuilder::new_with_default_features()
            .with_config(config)
            .with_runtime_env(runtime.build_arc().unwrap());
        let context = SessionContext::new_with_state(builder.build_with_behavior().unwrap());
        context
            .register_parquet("e", events.path().to_str().unwrap(), Default::default())
            .await
            .unwrap();
        Self { context, spill_folder }
    }

    async fn sorted(&self, sql: &str) -> (Table, Arc<dyn ExecutionPlan>) {
        let (mut rows, plan) =
            run_plan(&self.context, sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        rows.sort();
        (rows, plan)
    }

    /// Aborted tasks let go of their memory and files on their next turn.
    async fn assert_clean(&self) {
        let files = || {
            self.spill_folder
                .path()
                .read_dir()
                .unwrap()
                .flat_map(|folder| folder.unwrap().path().read_dir().unwrap())
                .count()
        };
        let left = || (files(), self.context.runtime_env().memory_pool.reserved());
        for _ in 0..1_000 {
            if left() != (0, 0) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
        assert_eq!(left(), (0, 0));
    }
}

async fn stock(events: &TempDir) -> Engine {
    let engine = Engine::new(events, SessionConfig::new(), AMPLE, u64::MAX).await;
    query(&engine.context, "SET behavior.optimize = false").await.unwrap();
    engine
}

fn shown(plan: &Arc<dyn ExecutionPlan>) -> String {
    displayable(plan.as_ref()).indent(false).to_string()
}

/// Runs `sql` with the rule on and off, and gives the first plan.
async fn same_on_and_off(lake: &Lake, sql: &str) -> String {
    let off = lake.run(&format!("SET behavior.optimize = false;\n{sql}")).await.unwrap();
    let on = lake.run(&format!("SET behavior.optimize = true;\n{sql}")).await.unwrap();
    assert!(!on.is_empty() && on == off, "{sql}: {on:.300} against {off:.300}");
    lake.run(&format!("EXPLAIN {sql}")).await.unwrap()
}
