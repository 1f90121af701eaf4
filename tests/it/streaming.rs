//! Tables that are bucketed and sorted by user give the answers of plain files, and stream.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use crate::support::{shell, stdout};

const STREAMS: &str = "mode=Streaming";
const OWN_READER: &str = "reader=sorted";
const FUNNEL: &str =
    "window_funnel(600, 'default', ts, event = 'view', event = 'cart', event = 'buy')";

/// Queries of `@` that stream. No two rows have the same `ts`.
fn by_user() -> Vec<String> {
    let window = "OVER (PARTITION BY id ORDER BY ts)";
    vec![
        format!("SELECT id, {FUNNEL}, count(*), min(ts) FROM @ GROUP BY id"),
        format!("SELECT v, count(*) FROM (SELECT {FUNNEL} v FROM @ GROUP BY id) WHERE v > 0 GROUP BY v"),
        format!("SELECT item, id, {FUNNEL} FROM @ WHERE item < 3 GROUP BY item, id"),
        "SELECT id, event, sum(item), max(event) FROM @ GROUP BY id, event".into(),
        "SELECT id, amount, count(*) FROM @ GROUP BY id, amount".into(),
        "SELECT who, event_path(3, 'collapse', ts, event) FROM (SELECT id AS who, ts, event FROM @) GROUP BY who".into(),
        "SELECT id, retention(event = 'view', item = 2) FROM @ WHERE item = 2 AND event <> 'buy' GROUP BY id".into(),
        "SELECT id, bitmap_union_count(to_bitmap(item)), sequence_next_node('forward', 'first_match', ts, event, item > 0, event = 'cart') FROM @ GROUP BY id".into(),
        "SELECT count(DISTINCT id) FROM @".into(),
        "SELECT id, count(*) FROM @ WHERE item * 2 = 7 GROUP BY id".into(),
        format!("SELECT id, s, count(*) FROM (SELECT id, sessionize(ts, 300) {window} s FROM @) GROUP BY id, s"),
        format!("SELECT id, ts, row_number() {window}, lag(event) {window}, sum(item) {window} FROM @"),
        "SELECT ts, count(*) OVER (PARTITION BY id) FROM @".into(),
        "SELECT ts, rank() OVER (PARTITION BY event, id ORDER BY item DESC) FROM @".into(),
    ]
}

/// A table `t` in a database, and the same rows as plain files.
struct Shop {
    folder: TempDir,
    id_type: &'static str,
    rng: StdRng,
    rows: usize,
}

impl Shop {
    fn new(seed: u64, id_type: &'static str, layout: &str) -> Self {
        let (folder, rng) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(seed));
        let shop = Self { folder, id_type, rng, rows: 0 };
        shop.run(&format!(
            "CREATE TABLE t (id {id_type}, ts DATETIME, event STRING, item BIGINT, amount DOUBLE) {layout}"
        ));
        shop
    }

    fn run_with(&self, flags: &[&str], sql: &str) -> String {
        let mut shell = shell();
        shell.current_dir(self.folder.path()).args(["--database", "db", "-q", "--format", "csv"]);
        stdout(shell.args(flags).args(["-c", sql]).output().unwrap())
    }

    fn run(&self, sql: &str) -> String {
        self.run_with(&[], sql)
    }

    /// Adds a plain file of random rows, and gives its path.
    fn plain_file(&mut self, rows: usize, ids: &[Option<u32>]) -> String {
        let mut csv = "id,second,event,item\n".to_owned();
        for row in self.rows..self.rows + rows {
            let id = ids.choose(&mut self.rng).unwrap().map_or(-1, i64::from);
            let event = ["view", "view", "cart", "buy"].choose(&mut self.rng).unwrap();
            let (second, item) = (row * 7_919 % 1_000_003, self.rng.random_range(0..5));
            writeln!(csv, "{id},{second},{event},{item}").unwrap();
        }
        self.rows += rows;
        fs::write(self.folder.path().join("rows.csv"), csv).unwrap();
        let (path, id_type) = (format!("plain/{}.parquet", self.rows), self.id_type);
        self.run(&format!(
            "COPY (SELECT CAST(nullif(id, -1) AS {id_type}) id, CAST(to_timestamp_seconds(second) AS DATETIME) ts,
            event, nullif(item, 4) item, CAST(item AS DOUBLE) amount FROM 'rows.csv') TO '{path}'"
        ));
        path
    }

    fn load(&mut self, rows: usize, ids: impl IntoIterator<Item = Option<u32>>) {
        let path = self.plain_file(rows, &Vec::from_iter(ids));
        self.run(&format!("INSERT INTO t SELECT * FROM '{path}'"));
    }

    fn plan(&self, sql: &str) -> String {
        self.run(&format!("EXPLAIN FORMAT indent {}", sql.replace('@', "t")))
    }

    fn agrees(&self, flags: &[&str], settings: &str, queries: &[String]) {
        let answers = |flags, settings, table| {
            let queries =
                queries.iter().map(|sql| format!("{}; SELECT 'end';", sql.replace('@', table)));
            let text = self.run_with(flags, &format!("{settings} {}", String::from_iter(queries)));
            let sorted = |answer: &str| {
                // The first line names the columns, and with them the table.
                let mut rows = Vec::from_iter(answer.lines().skip(1).map(str::to_owned));
                rows.sort();
                rows
            };
            Vec::from_iter(text.split_terminator("\nend\n").map(sorted))
        };
        let ours = answers(flags, settings, "t");
        let stock = answers(&[], "SET behavior.optimize = false;", "'plain/'");
        assert_eq!((ours.len(), stock.len()), (queries.len(), queries.len()));
        for ((ours, stock), sql) in ours.iter().zip(&stock).zip(queries) {
            assert!(ours == stock, "{settings} {sql}: {} rows against {}", ours.len(), stock.len());
        }
    }
}

fn layout(buckets: usize) -> String {
    format!("DUPLICATE KEY (id, ts) DISTRIBUTED BY HASH (id) BUCKETS {buckets}")
}

fn with_null(ids: std::ops::Range<u32>) -> impl Iterator<Item = Option<u32>> {
    ids.map(Some).chain([None])
}

#[test]
fn overlapping_runs_give_the_answers_of_plain_files() {
    let cases = [(1, "STRING", 3, 16, 2), (2, "BIGINT", 1, 16, 4), (3, "STRING", 2, 8_192, 3)];
    for (seed, id_type, buckets, batch_rows, partitions) in cases {
        // The runs of different partitions are never merged.
        let layout = layout(buckets) + " AUTO PARTITION BY LIST (event) ()";
        let mut shop = Shop::new(seed, id_type, &layout);
        shop.load(600, with_null(0..20));
        shop.load(300, with_null(10..60));
        shop.load(5, [Some(15)]);
        let settings = format!(
            "SET datafusion.execution.batch_size = {batch_rows}; SET datafusion.execution.target_partitions = {partitions};
            SET datafusion.optimizer.repartition_file_min_size = 1;"
        );
        shop.agrees(&[], &settings, &by_user());
    }
}

#[test]
fn queries_by_user_neither_shuffle_nor_sort_and_others_scan_as_usual() {
    let mut shop = Shop::new(4, "STRING", &layout(1));
    shop.load(500, with_null(0..60));
    for sql in by_user() {
        let plan = shop.plan(&sql);
        let (_, below) = plan.split_once(STREAMS).unwrap_or_else(|| panic!("{sql}: {plan}"));
        assert!(!below.contains("RepartitionExec") && !plan.contains("SortExec"), "{plan}");
        assert!(below.contains("dictionary(id") && below.contains(OWN_READER), "{plan}");
    }
    let filtered = shop.plan("SELECT id, count(*) FROM @ WHERE item = 3 GROUP BY id");
    assert!(filtered.contains("predicate=item@3 = 3"), "{filtered}");
    let others = ["event", "upper(id)", "ROLLUP (id, event)"];
    let others = others.map(|keys| format!("SELECT count(*) FROM @ GROUP BY {keys}"));
    for sql in &others {
        assert!(!shop.plan(sql).contains(STREAMS), "{sql}");
    }
    shop.agrees(&[], "", &others);
    let split = shop.run(
        "SET datafusion.execution.target_partitions = 4; SET datafusion.optimizer.repartition_file_min_size = 1;
        SET datafusion.execution.batch_size = 16; EXPLAIN FORMAT indent SELECT event, count(*) FROM t GROUP BY event",
    );
    assert!(split.contains("file_groups={4 groups"), "{split}");
}

#[test]
fn files_whose_users_do_not_overlap_are_one_run() {
    let mut shop = Shop::new(5, "BIGINT", &layout(1));
    shop.load(300, (50..80).map(Some));
    shop.load(300, with_null(0..30));
    let count = "SELECT id, count(*) FROM @ GROUP BY id";
    assert!(shop.plan(count).contains("buckets=1, runs=1"), "{}", shop.plan(count));
    shop.agrees(&[], "", &by_user());
    // Its bounds follow the others', but its NULLs do not.
    let mut shop = Shop::new(5, "BIGINT", &layout(1));
    shop.load(300, (50..80).map(Some));
    shop.load(300, with_null(90..99));
    assert!(shop.plan(count).contains("buckets=1, runs=2"), "{}", shop.plan(count));
    shop.agrees(&[], "", &by_user());
}

#[test]
fn the_keys_of_a_few_runs_are_merged() {
    for (seed, id_type) in [(10, "STRING"), (11, "INT")] {
        let mut shop = Shop::new(seed, id_type, &layout(1));
        shop.load(9_000, with_null(0..200));
        for (runs, rows, ids) in [(2, 1_200, 100..300), (3, 100, 0..400)] {
            shop.load(rows, with_null(ids));
            assert!(shop.plan(&by_user()[0]).contains(&format!("buckets=1, runs={runs}")));
            shop.agrees(&[], "SET datafusion.execution.batch_size = 256;", &by_user());
        }
    }
}

#[test]
fn the_sorted_reader_skips_row_groups_and_reads_ranges_and_added_columns() {
    let shop = Shop::new(12, "BIGINT", &layout(1));
    // Each row group has 512K rows, and here its own items.
    shop.run(
        "INSERT INTO t SELECT value DIV 8, to_timestamp_seconds(value * 7919 % 1000003), 'view', value DIV 524288, NULL
        FROM range(600000); ALTER TABLE t ADD COLUMN page STRING",
    );
    let late = "SELECT count(*), sum(n), count(page) FROM
        (SELECT count(ts) n, max(page) page FROM t WHERE item = 1 GROUP BY id)";
    assert!(shop.run(late).ends_with("\n9464,75712,0\n"), "{}", shop.run(late));
    let metrics = shop.run(&format!("EXPLAIN ANALYZE {late}"));
    let is_pruned = metrics.contains("row_groups_pruned_statistics=2 total → 1 matched");
    assert!(metrics.contains(OWN_READER) && is_pruned, "{metrics}");

    let ranges = "SET datafusion.execution.target_partitions = 3; SET datafusion.optimizer.repartition_file_min_size = 1;";
    let users =
        "SELECT item, bitmap_union_count(to_bitmap(id)), count(ts) FROM t GROUP BY 1 ORDER BY 1";
    let plan = shop.run(&format!("{ranges} EXPLAIN FORMAT indent {users}"));
    assert!(plan.contains(OWN_READER) && plan.contains("file_groups={3 groups"), "{plan}");
    assert!(shop.run(&format!("{ranges} {users}")).ends_with("\n0,65536,524288\n1,9464,75712\n"));

    // DataFusion's reader skips the pages of other users.
    let one = shop.plan("SELECT id, count(*) FROM @ WHERE id BETWEEN 7 AND 9 GROUP BY id");
    assert!(one.contains(STREAMS) && !one.contains(OWN_READER), "{one}");
}

#[test]
fn a_group_that_spans_buckets_does_not_stream() {
    let mut shop =
        Shop::new(6, "BIGINT", "DUPLICATE KEY (id, ts) DISTRIBUTED BY HASH (event) BUCKETS 4");
    shop.load(500, with_null(0..20));
    assert!(!shop.plan("SELECT id, count(*) FROM @ GROUP BY id").contains(STREAMS));
    assert!(shop.plan("SELECT id, count(*) FROM @ GROUP BY id, event").contains(STREAMS));
    shop.agrees(&[], "", &by_user());
}

#[test]
fn joins_do_not_trust_the_buckets() {
    let mut shop = Shop::new(7, "BIGINT", &layout(4));
    shop.load(900, with_null(0..90));
    let joins = [
        "SELECT a.id, n, m FROM (SELECT id, count(*) n FROM @ GROUP BY id) a
        FULL JOIN (SELECT item * 7 AS id, count(*) m FROM @ GROUP BY 1) b ON a.id = b.id"
            .to_owned(),
        format!(
            "SELECT e.id, {FUNNEL} FROM @ e JOIN (SELECT DISTINCT item * 3 AS u FROM @) ON e.id = u GROUP BY e.id"
        ),
    ];
    let settings = "SET datafusion.execution.target_partitions = 4;
        SET datafusion.optimizer.hash_join_single_partition_threshold = 0;
        SET datafusion.optimizer.hash_join_single_partition_threshold_rows = 0;";
    shop.agrees(&[], settings, &joins);
}

#[test]
fn a_user_who_outgrows_the_memory_limit_spills() {
    let mut shop = Shop::new(8, "STRING", &layout(2));
    shop.load(200_000, [None]);
    shop.load(2_000, with_null(0..100));
    let queries = [
        "SELECT count(*), sum(n) FROM (SELECT max(item) n FROM @ GROUP BY id, ts)",
        "SELECT sum(s) FROM (SELECT sessionize(ts, 5) OVER (PARTITION BY id ORDER BY ts) s FROM @)",
    ];
    let settings = "SET datafusion.execution.target_partitions = 2;
        SET datafusion.execution.sort_spill_reservation_bytes = 500000;";
    shop.agrees(&["-m", "8m"], settings, &queries.map(str::to_owned));
    let metrics = shop.run_with(
        &["-m", "8m"],
        &format!("{settings} EXPLAIN ANALYZE {}", queries[0].replace('@', "t")),
    );
    let operator = metrics.lines().find(|line| line.contains(STREAMS)).unwrap();
    assert!(operator.contains("spill_count=") && !operator.contains("spill_count=0"), "{operator}");
}

fn find_log(folder: &Path) -> Option<PathBuf> {
    let mut inside = folder.read_dir().ok()?.flatten().map(|entry| entry.path());
    inside
        .find_map(|path| if path.ends_with("t/_delta_log") { Some(path) } else { find_log(&path) })
}

#[test]
fn a_file_of_another_engine_is_not_taken_for_sorted() {
    let mut shop = Shop::new(9, "STRING", &layout(2));
    shop.load(400, with_null(0..40));
    let unsorted = shop.plain_file(400, &Vec::from_iter(with_null(0..40)));
    let log = find_log(shop.folder.path()).unwrap();
    let size =
        fs::copy(shop.folder.path().join(unsorted), log.with_file_name("part-0.parquet")).unwrap();
    let next =
        (0..).map(|version| log.join(format!("{version:020}.json"))).find(|path| !path.exists());
    let add = format!(
        r#"{{"add":{{"path":"part-0.parquet","partitionValues":{{}},"size":{size},"modificationTime":0,"dataChange":true}}}}"#
    );
    fs::write(next.unwrap(), add).unwrap();
    assert!(!shop.plan(&by_user()[0]).contains(STREAMS));
    shop.agrees(&[], "", &by_user());
}
