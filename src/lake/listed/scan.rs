//! The Parquet scan of listed files.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Fields, Schema};
use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::{Result, Statistics, exec_err, project_schema};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::ParquetRowSelection;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::parquet::arrow::arrow_reader::{RowSelection, RowSelector};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion_datasource::compute_all_files_statistics;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::RoaringTreemap;

use super::{DataFile, ListedTable, adapter, always_adapting};
use crate::lake::any_case::AnyCase;
use crate::lake::download::SmallFiles;
use crate::lake::kind::FormatKind;
use crate::lake::parquet::{Footers, with_readers};
use crate::lake::sorted::mark_runs;
use crate::lake::{Options, statistics};

/// The deleted rows of a file.
#[derive(Debug)]
pub struct Deleted {
    pub positions: RoaringTreemap,
    pub stored_rows: usize,
}

impl ListedTable {
    /// The schema as a file scan wants it, with the partition columns last, and the place that each
    /// of the table's columns has there.
    pub fn scan_schema(&self) -> (TableSchema, Vec<usize>) {
        let fields = self.schema.fields();
        let stored = (0..fields.len()).filter(|column| !self.partition_columns.contains(column));
        let mut places = vec![0; fields.len()];
        for (place, column) in stored.clone().chain(self.partition_columns.clone()).enumerate() {
            places[column] = place;
        }
        let stored = Schema::new(Fields::from_iter(stored.map(|column| fields[column].clone())));
        let schema = TableSchema::builder(Arc::new(stored))
            .with_table_partition_cols(self.partition_fields());
        (schema.build(), places)
    }

    /// The scan of some of the table's `files`.
    pub async fn scan_files(
        &self,
        session: &dyn Session,
        files: &[DataFile],
        projection: Option<&Vec<usize>>,
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut scanned = self.partitioned(files, session).await?;
        if scanned.is_empty() {
            return Ok(Arc::new(EmptyExec::new(project_schema(&self.schema, projection)?)));
        }
        let (config, (schema, places)) = (session.config(), self.scan_schema());
        let projection = match projection {
            Some(columns) => columns.iter().map(|&column| places[column]).collect(),
            None => places,
        };
        let format = FormatKind::Parquet.format(&Options::new(), false, session)?;
        let small_files = SmallFiles::new(self.store.as_str().starts_with("file:"), session);
        let store = session.runtime_env().object_store(&self.store)?;
        let footers = Footers::new(format.as_ref(), store, small_files.clone(), session);

        // A footer knows neither deleted rows nor the names that columns have now.
        let footers_hold = self.mapping.is_none() && files.iter().all(|f| f.deleted.is_empty());
        let reads_files =
            projection.iter().any(|&place| place < schema.file_schema().fields().len());
        let log_suffices = !reads_files && files.iter().all(|file| file.stored_rows().is_some());
        if config.collect_statistics() && footers_hold && !log_suffices {
            let (format, stored, read) = (format.as_ref(), schema.file_schema(), Some(&projection));
            scanned =
                statistics::attach(format, stored, false, scanned, read, &footers, session).await?;
        }
        let groups = FileGroup::new(scanned).split_files(config.target_partitions());
        let (groups, statistics) =
            compute_all_files_statistics(groups, schema.table_schema().clone(), true, false)?;
        let by_name =
            AnyCase { inferred: false, zone: config.options().execution.time_zone.clone() };
        let mut source = format.file_source(schema);
        if self.mapping.is_some() && reads_files {
            source = always_adapting(source);
        }
        let scan = FileScanConfigBuilder::new(self.store.clone(), source)
            .with_file_groups(groups)
            .with_statistics(statistics)
            .with_projection_indices(Some(projection))?
            .with_limit(limit)
            .with_expr_adapter(Some(adapter(by_name, self.mapping.clone())));
        Ok(with_readers(format.create_physical_plan(session, scan.build()).await?, footers))
    }

    /// The `files` without their deleted rows. Of the log's statistics only the row count goes
    /// along, since DataFusion would answer MIN and MAX from the bounds.
    pub async fn partitioned(
        &self,
        files: &[DataFile],
        session: &dyn Session,
    ) -> Result<Vec<PartitionedFile>> {
        let unknown = Statistics::new_unknown(self.scan_schema().0.file_schema());
        let at_once = SmallFiles::new(self.store.as_str().starts_with("file:"), session).at_once;
        let each = Vec::from_iter(files.iter().map(|file| partitioned(file, &unknown, session)));
        let mut scanned: Vec<_> = stream::iter(each).buffered(at_once).try_collect().await?;
        if let Some(layout) = &self.layout
            && files.iter().all(|file| file.deleted.is_empty())
        {
            let keys = [0, 1].map(|key| self.schema.index_of(layout.sort.get(key)?).ok());
            let known = files.iter().map(|file| {
                (file.bucket, keys.map(|key| file.statistics.as_ref()?.column_statistics.get(key?)))
            });
            mark_runs(&mut scanned, layout, known);
        }
        // The partition of an empty file must not count for MIN and MAX.
        let has_rows = |all: &Arc<Statistics>| all.num_rows != Precision::Exact(0);
        scanned.retain(|file| file.statistics.as_ref().is_none_or(has_rows));
        Ok(scanned)
    }
}

async fn partitioned(
    file: &DataFile,
    unknown: &Statistics,
    session: &dyn Session,
) -> Result<PartitionedFile> {
    let mut positions = RoaringTreemap::new();
    for deleted in &file.deleted {
        positions |= deleted.positions(session).await?;
    }
    let mut scanned =
        PartitionedFile::from(file.object.clone()).with_partition_values(file.partition.clone());
    let mut rows = file.stored_rows();
    if let Some(last) = positions.max() {
        let Some(stored_rows) = rows.filter(|&rows| last < rows as u64) else {
            let path = &file.object.location;
            return exec_err!("the log deletes row {last} of {path}, but counts no such row there");
        };
        rows = Some(stored_rows - positions.len() as usize);
        scanned = without_rows(scanned, Deleted { positions, stored_rows });
    }
    let num_rows = rows.map_or(Precision::Absent, Precision::Exact);
    Ok(scanned.with_statistics(Arc::new(unknown.clone().with_num_rows(num_rows))))
}

/// Makes the Parquet reader pass over the `deleted` rows.
pub fn without_rows(file: PartitionedFile, deleted: Deleted) -> PartitionedFile {
    let mut next = 0;
    let up_to_and_over = |position: u64| {
        let kept = position as usize - std::mem::replace(&mut next, position as usize + 1);
        [RowSelector::select(kept), RowSelector::skip(1)]
    };
    let end = deleted.positions.max().map_or(0, |last| last as usize + 1);
    let rest = RowSelector::select(deleted.stored_rows.saturating_sub(end));
    let selection =
        RowSelection::from_iter(deleted.positions.iter().flat_map(up_to_and_over).chain([rest]));
    file.with_extension(ParquetRowSelection::new(selection)).with_extension(deleted)
}
