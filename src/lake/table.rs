//! A table over files.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{ColumnStatistics, Result, exec_err, plan_err, project_schema};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::listing::helpers::expr_applicable_for_cols;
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
use futures::{StreamExt, TryStreamExt};

use super::any_case::{AnyCase, is_wall_clock};
use super::damage::contain_async;
use super::file::DataFile;
use super::kind::FormatKind;
use super::listing;
use super::store::StoreLocation;
use super::text::TextFormat;
use super::{partition, write};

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
}

/// The files of all `locations`, each once.
pub async fn list_all(
    locations: &[StoreLocation],
    may_be_missing: bool,
    session: &dyn Session,
) -> Result<Vec<DataFile>> {
    let mut files = Vec::new();
    for location in locations {
        match listing::list(location, session.runtime_env()).await? {
            Some(found) => files.extend(found),
            None if may_be_missing => {}
            None => return exec_err!("there is no file or folder at {}", location.name),
        }
    }
    files.sort_by(|a, b| a.object.location.cmp(&b.object.location));
    files.dedup_by(|a, b| a.object.location == b.object.location);
    Ok(files)
}

impl LakeTable {
    fn url(&self) -> &ListingTableUrl {
        &self.locations[0].url
    }

    /// The files whose partitions pass the `filters`.
    pub async fn files(
        &self,
        filters: &[Expr],
        session: &dyn Session,
    ) -> Result<Vec<PartitionedFile>> {
        let mut files = list_all(&self.locations, self.may_be_missing, session).await?;
        listing::keep_format(&mut files, self.kind);
        let filters =
            filters.iter().filter(|filter| self.reads_only_partitions(filter)).cloned().collect();
        partition::prune(files, self.schema.table_partition_cols(), filters, session)
    }

    fn reads_only_partitions(&self, filter: &Expr) -> bool {
        let columns = self.schema.table_partition_cols();
        let names: Vec<_> = columns.iter().map(|column| column.name().as_str()).collect();
        !names.is_empty() && expr_applicable_for_cols(&names, filter)
    }

    async fn with_statistics(
        &self,
        file: PartitionedFile,
        session: &dyn Session,
    ) -> Result<PartitionedFile> {
        let (store, schema) =
            (session.runtime_env().object_store(self.url())?, self.schema.file_schema());
        let mut statistics = contain_async(self.format.infer_stats(
            session,
            &store,
            schema.clone(),
            &file.object_meta,
        ))
        .await
        .map_err(|error| error.context(format!("reading {}", file.object_meta.location)))?;
        // A column that seems to be missing may be there in another letter case. One of another type
        // gets NULL as its exact bounds, and then MAX would go by the other files alone.
        let rows = statistics.num_rows;
        let is_misread = |column: &&mut ColumnStatistics| {
            let bounds = [&column.min_value, &column.max_value];
            column.null_count == rows
                || bounds.iter().any(|bound| bound.get_value().is_some_and(|value| value.is_null()))
        };
        for column in statistics.column_statistics.iter_mut().filter(is_misread) {
            *column = ColumnStatistics::new_unknown();
        }
        // A declared wall clock may stand for a file's instants, whose bounds are in UTC.
        for (column, field) in statistics.column_statistics.iter_mut().zip(schema.fields()) {
            if !self.inferred && is_wall_clock(field.data_type()) {
                *column = ColumnStatistics::new_unknown();
            }
        }
        Ok(file.with_statistics(Arc::new(statistics)))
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
        let support = |filter: &&Expr| match self.reads_only_partitions(filter) {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Inexact,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut files = self.files(filters, session).await?;
        if files.is_empty() {
            return Ok(Arc::new(EmptyExec::new(project_schema(&self.schema(), projection)?)));
        }
        let config = session.config();
        if config.collect_statistics() {
            let reads: Vec<_> =
                files.into_iter().map(|file| self.with_statistics(file, session)).collect();
            let at_once = config.options().execution.meta_fetch_concurrency.get();
            files = futures::stream::iter(reads).buffered(at_once).try_collect().await?;
        }
        let groups = FileGroup::new(files).split_files(config.target_partitions());
        let (groups, statistics) = compute_all_files_statistics(
            groups,
            self.schema(),
            config.collect_statistics(),
            false,
        )?;
        let source = match self.format.downcast_ref::<TextFormat>() {
            Some(text) => text.in_zone_of(session).file_source(self.schema.clone()),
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
        self.format.create_physical_plan(session, scan.build()).await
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
