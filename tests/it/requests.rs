//! What a statement asks of a distant store.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, Float32Array, Float64Array, Int64Array, RecordBatch};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion_behavior::{BehaviorSession, Dialect};
use futures::stream::BoxStream;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use crate::support::Lake;

/// Notes each request, and answers it a moment later.
#[derive(Debug, Default)]
struct Distant {
    objects: InMemory,
    log: Mutex<Vec<String>>,
    in_flight: AtomicUsize,
    most_in_flight: AtomicUsize,
}

impl Distant {
    fn note(&self, verb: &str, path: Option<&Path>) {
        self.log.lock().unwrap().push(format!("{verb} {};", path.map_or("", Path::as_ref)));
    }

    fn count(&self, start: &str) -> usize {
        self.log.lock().unwrap().iter().filter(|request| request.starts_with(start)).count()
    }

    fn forget(&self) {
        self.log.lock().unwrap().clear();
        self.most_in_flight.store(0, SeqCst);
    }

    async fn add(&self, path: &str, bytes: impl Into<PutPayload>) {
        self.objects.put(&path.into(), bytes.into()).await.unwrap();
    }
}

impl fmt::Display for Distant {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("distant")
    }
}

#[async_trait]
impl ObjectStore for Distant {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.note("GET", Some(path));
        self.most_in_flight.fetch_max(self.in_flight.fetch_add(1, SeqCst) + 1, SeqCst);
        tokio::time::sleep(Duration::from_millis(10)).await;
        self.in_flight.fetch_sub(1, SeqCst);
        self.objects.get_opts(path, options).await
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.note("LIST", prefix);
        self.objects.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.note("FOLDERS", prefix);
        self.objects.list_with_delimiter(prefix).await
    }

    async fn put_opts(&self, path: &Path, bytes: PutPayload, how: PutOptions) -> Result<PutResult> {
        self.objects.put_opts(path, bytes, how).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        how: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.objects.put_multipart_opts(path, how).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.objects.delete_stream(paths)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, how: CopyOptions) -> Result<()> {
        self.objects.copy_opts(from, to, how).await
    }
}

fn connect(lake: Lake) -> (Lake, Arc<Distant>) {
    let store = Arc::new(Distant::default());
    lake.session.context().register_object_store(&"far://b".parse().unwrap(), store.clone());
    (lake, store)
}

fn numbers(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

fn parquet<const N: usize>(columns: [(&str, ArrayRef); N]) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let groups = WriterProperties::builder().set_max_row_group_row_count(Some(10_000)).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(groups)).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

#[tokio::test]
async fn a_statement_lists_once_and_requests_a_small_file_once() {
    let (lake, store) = connect(Lake::with(&[]));
    for n in 1..=100 {
        store.add(&format!("p/d={}/{n}.parquet", n % 5), parquet([("n", numbers([n]))])).await;
        store.add(&format!("j/{n}.json"), format!("{{\"n\": {n}}}")).await;
    }
    for folder in ["p", "j"] {
        store.forget();
        lake.gives(&format!("SELECT sum(n) FROM 'far://b/{folder}/'"), "5050").await;
        assert_eq!((store.count(&format!("LIST {folder};")), store.count("GET")), (1, 100));
        assert!(store.most_in_flight.load(SeqCst) >= 32);
    }
    store.forget();
    let sql = "SELECT sum(r[1]) FROM (SELECT retention(n = 7) AS r FROM 'far://b/p/' GROUP BY n)";
    lake.gives(sql, "1").await;
    assert_eq!(store.count("LIST p;"), 1, "a second scan finds out whether there is any user");
}

#[tokio::test]
async fn footers_take_one_round_unless_a_partition_may_be_excluded() {
    for (filter, at_once) in [("n > 0", 10), ("d > 0", 8)] {
        let (lake, store) = connect(Lake::with(&[]));
        for n in 1..=10 {
            store.add(&format!("p/d={n}/0.parquet"), parquet([("n", numbers([n]))])).await;
        }
        lake.gives(&format!("SELECT sum(n) FROM 'far://b/p/' WHERE {filter}"), "55").await;
        assert_eq!(store.most_in_flight.load(SeqCst), at_once, "{filter}");
    }
}

#[tokio::test]
async fn later_statements_see_new_files() {
    let (lake, store) = connect(Lake::with(&[]));
    store.add("e/1.csv", "n\n1\n").await;
    let sum = "SELECT sum(n) FROM 'far://b/e/'";
    lake.gives(&format!("CREATE VIEW v AS {sum};\nPREPARE p AS {sum};\n{sum}"), "1").await;
    store.add("e/2.csv", "n\n2\n").await;
    for statement in ["SELECT * FROM v", "EXECUTE p", sum] {
        lake.gives(statement, "3").await;
    }
}

#[tokio::test]
async fn excluded_partitions_are_neither_listed_nor_read() {
    let (lake, store) = connect(Lake::with(&[]));
    let file = PutPayload::from(parquet([("n", numbers([1]))]));
    for n in 0..1_200 {
        store.add(&format!("e/d={}/h={}/{n}.parquet", 10 + n % 40, n % 3), file.clone()).await;
    }
    let create =
        "CREATE EXTERNAL TABLE e (n BIGINT) PARTITIONED BY (d INT, h INT) STORED AS PARQUET";
    lake.run(&format!("{create} LOCATION 'far://b/e/'")).await.unwrap();
    // A path's columns start from its first and its last file.
    for (table, day, ends) in [("e", 20, 0), ("'far://b/e/'", 30, 2)] {
        store.forget();
        lake.gives(&format!("SELECT sum(n) FROM {table} WHERE d = {day} AND h > 0"), "20").await;
        assert_eq!((store.count("LIST e/"), store.count("GET")), (1 + ends, 20 + ends));
        lake.gives(&format!("SELECT count(*) FROM {table} WHERE d = 99"), "0").await;
    }
    lake.gives("SELECT count(*) FROM 'far://b/e/' WHERE d < 12 OR h = 0", "440").await;
    store.add("e/_delta_log/0.json", "{}").await;
    lake.refuses("SELECT n FROM e WHERE d = 20", &["Delta Lake"]).await;
}

#[tokio::test]
async fn a_path_has_the_columns_of_every_file_that_is_read() {
    let (lake, store) = connect(Lake::with(&[]));
    for day in [1, 2, 4] {
        let narrow = Arc::new(Float32Array::from(vec![0.5]));
        store.add(&format!("e/d={day}/0.parquet"), parquet([("x", narrow)])).await;
    }
    let wide = Arc::new(Float64Array::from(vec![0.123_456_789_012]));
    store.add("e/d=3/0.parquet", parquet([("x", wide), ("rare", numbers([7]))])).await;
    for (query, rows) in [
        ("SELECT * FROM t WHERE d = 3", "0.123456789012,7,3"),
        ("SELECT * FROM t WHERE d = 2", "0.5,2"),
        ("SELECT rare FROM t WHERE d = 2", "NULL"),
        ("SELECT min(x) FROM t", "0.123456789012"),
        ("SELECT (SELECT min(x) FROM t WHERE d > 2) FROM t WHERE d = 1", "0.123456789012"),
        ("DESCRIBE t", "rare"),
    ] {
        let found = lake.run(&query.replace(" t", " 'far://b/e/'")).await.unwrap();
        assert!(
            found == rows || (query.starts_with("DESCRIBE") && found.contains(rows)),
            "{query}: {found}"
        );
    }
}

#[tokio::test]
async fn row_groups_are_requested_together_within_the_memory_limit() {
    let scrambled = (0..200_000).map(|n| n * 7_919 % 200_000);
    let file = parquet([("n", numbers(0..200_000)), ("m", numbers(scrambled))]);
    for (limit, at_once) in [(1 << 30, 16..=64), (8 << 20, 1..=2)] {
        let runtime = RuntimeEnvBuilder::new().with_memory_limit(limit, 1.0).build_arc().unwrap();
        let builder =
            SessionStateBuilder::new_with_default_features().with_runtime_env(runtime.clone());
        let session = BehaviorSession::new(builder, Dialect::Doris).unwrap();
        let (lake, store) = connect(Lake { session, ..Lake::with(&[]) });
        for name in ["e/1.parquet", "e/2.parquet"] {
            store.add(name, file.clone()).await;
        }
        lake.run("SET datafusion.execution.target_partitions = 2").await.unwrap();
        lake.gives("SELECT count(m), sum(m) FROM 'far://b/e/'", "400000,39999800000").await;
        assert!(at_once.contains(&store.most_in_flight.load(SeqCst)), "{limit}");
        store.forget();
        lake.gives("SELECT sum(n) FROM 'far://b/e/' WHERE n < 4", "12").await;
        assert_eq!(store.count("GET"), 2);
        lake.gives("SELECT count(*) FROM (SELECT m FROM 'far://b/e/' LIMIT 15000)", "15000").await;
        assert_eq!(runtime.memory_pool.reserved(), 0);
    }
}
