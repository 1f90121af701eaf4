//! A table over files.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, ScalarValue, plan_err, project_schema};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::listing::{ListingTableUrl, PartitionedFile};
use datafusion::datasource::physical_plan::{
    FileGroup, FileOutputMode, FileScanConfigBuilder, FileSinkConfig,
};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, SortExpr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::create_lex_ordering;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion_datasource::compute_all_files_statistics;

use super::any_case::AnyCase;
use super::download::SmallFiles;
use super::file::FoundFile;
use super::kind::FormatKind;
use super::listing::{self, Listings};
use super::parquet::{Footers, with_readers};
use super::store::StoreLocation;
use super::text::{self, TextFormat};
use super::{partition, statistics, write};

/// Unlike DataFusion's `ListingTable`, it reads folders as other engines leave them, tells a
/// mistyped location from an empty one, and trusts no declared order or constraint.
#[derive(Debug)]
pub struct LakeTable {
    /// At least one, all in one store.
    pub locations: Vec<StoreLocation>,
    pub kind: FormatKind,
    pub format: Arc<dyn FileFormat>,
    /// What the format was made from.
    #[cfg(feature = "ballista")]
    pub options: super::Options,
    pub inferred: bool,
    pub schema: TableSchema,
    /// A location that does not exist is an empty table, and not an error.
    pub may_be_missing: bool,
    pub write_order: Vec<Vec<SortExpr>>,
    pub defaults: HashMap<String, Expr>,
    pub definition: Option<String>,
    /// What the statement that opened the table has read of it.
    pub begun: Mutex<Option<Begun>>,
    /// The files that the columns of a [draft](super::draft) come from.
    pub sample: Option<Vec<FoundFile>>,
}

#[derive(Debug)]
pub struct Begun {
    pub listings: Listings,
    pub small_files: Arc<SmallFiles>,
    /// The start of the query that has scanned this. Its other scans share the listings.
    scanned: Option<DateTime<Utc>>,
}

impl Begun {
    pub fn new(listings: Listings, session: &dyn Session) -> Self {
        let small_files = SmallFiles::new(listings.locations()[0].is_local(), session);
        Self { listings, small_files, scanned: None }
    }
}

impl LakeTable {
    fn url(&self) -> &ListingTableUrl {
        &self.locations[0].url
    }

    fn begun(&self) -> MutexGuard<'_, Option<Begun>> {
        self.begun.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes over what has been read, or else starts afresh.
    pub async fn begin(&self, session: &dyn Session) -> Result<Begun> {
        let query = session.execution_props().query_execution_start_time;
        let begun =
            self.begun().take().filter(|begun| begun.scanned.is_none_or(|at| Some(at) == query));
        match begun {
            Some(begun) => Ok(begun),
            None => Ok(Begun::new(Listings::begin(&self.locations, session).await?, session)),
        }
    }

    /// Leaves what has been read to the next scan.
    pub fn resume(&self, begun: Begun) {
        *self.begun() = Some(begun);
    }

    /// The files whose partitions pass the `filters`, each with its partition's values.
    pub async fn files_of(
        &self,
        listings: &mut Listings,
        filters: &[Expr],
        session: &dyn Session,
    ) -> Result<Vec<(FoundFile, Vec<ScalarValue>)>> {
        let columns = self.schema.table_partition_cols();
        let filters: Vec<_> = filters
            .iter()
            .filter(|filter| partition::decide(self.schema.table_partition_cols(), filter))
            .cloned()
            .collect();
        listings
            .list(|folders| partition::may_pass(folders, columns, &filters, session), session)
            .await?;
        let mut files = listings.files(self.may_be_missing)?;
        listing::keep_format(&mut files, self.kind);
        partition::prune(files, columns, filters, session)
    }

    /// The files for a scan, and those of them that have been read already.
    pub async fn files(
        &self,
        filters: &[Expr],
        session: &dyn Session,
    ) -> Result<(Vec<PartitionedFile>, Arc<SmallFiles>)> {
        // A table that outlives its statement may meet a host that never starts another query.
        let is_of_a_statement = self.begun().is_some();
        let Begun { mut listings, small_files, .. } = self.begin(session).await?;
        let files = self.files_of(&mut listings, filters, session).await?;
        let scanned = session.execution_props().query_execution_start_time;
        if is_of_a_statement && scanned.is_some() {
            self.resume(Begun { scanned, ..Begun::new(listings, session) });
        }
        Ok((files.into_iter().map(partition::partitioned).collect(), small_files))
    }
}

#[async_trait]
impl TableProvider for LakeTable {
    fn schema(&self) -> SchemaRef {
        self.schema.table_schema().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.definition.as_deref()
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.defaults.get(column)
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(partition::pushdown(self.schema.table_partition_cols(), filters))
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (mut files, small_files) = self.files(filters, session).await?;
        if files.is_empty() {
            return Ok(Arc::new(EmptyExec::new(project_schema(&self.schema(), projection)?)));
        }
        let config = session.config();
        let store = session.runtime_env().object_store(self.url())?;
        let footers = Footers::new(self.format.as_ref(), store, small_files.clone(), session);
        let text = self.format.downcast_ref::<TextFormat>();
        if text.is_some() {
            files = files.into_iter().map(text::with_footprint).collect();
        }
        if config.collect_statistics() {
            let (format, schema) = (self.format.as_ref(), self.schema.file_schema());
            files = statistics::attach(
                format,
                schema,
                self.inferred,
                files,
                projection,
                &footers,
                session,
            )
            .await?;
        }
        let groups = FileGroup::new(files).split_files(config.target_partitions());
        let (groups, statistics) = compute_all_files_statistics(
            groups,
            self.schema(),
            config.collect_statistics(),
            false,
        )?;
        let source = match text {
            Some(text) => text.source(self.schema.clone(), small_files, session),
            None => self.format.file_source(self.schema.clone()),
        };
        let scan = FileScanConfigBuilder::new(self.url().object_store(), source)
            .with_file_groups(groups)
            .with_statistics(statistics)
            .with_projection_indices(projection.cloned())?
            .with_limit(limit)
            .with_expr_adapter(Some(Arc::new(AnyCase {
                inferred: self.inferred,
                zone: config.options().execution.time_zone.clone(),
            })));
        Ok(with_readers(self.format.create_physical_plan(session, scan.build()).await?, footers))
    }

    async fn insert_into(
        &self,
        session: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        insert_op: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let url = self.url();
        if !url.is_collection() || url.get_glob().is_some() {
            let name = &self.locations[0].name;
            return plan_err!(
                "cannot insert into {name}: the location must be a folder, ending in /"
            );
        }
        if insert_op != InsertOp::Append {
            return plan_err!("{insert_op} is not supported: files are only ever added");
        }
        let partitions = self.schema.table_partition_cols();
        let order =
            create_lex_ordering(&self.schema(), &self.write_order, session.execution_props())?;
        let config = FileSinkConfig {
            original_url: self.locations[0].name.clone(),
            object_store_url: url.object_store(),
            file_group: FileGroup::default(),
            table_paths: vec![url.clone()],
            output_schema: self.schema(),
            table_partition_cols: partitions
                .iter()
                .map(|c| (c.name().clone(), c.data_type().clone()))
                .collect(),
            insert_op,
            keep_partition_by_columns: false,
            file_extension: self.format.get_ext(),
            file_output_mode: FileOutputMode::Directory,
        };
        let order = order.into_iter().next().map(Into::into);
        write::plan(self.format.as_ref(), input, session, config, order).await
    }
}
