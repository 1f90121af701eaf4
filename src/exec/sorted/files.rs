//! Recognises a scan of sorted files, and regroups them so that each run is a partition.
#![cfg_attr(not(feature = "delta"), allow(dead_code))]

use std::ops::Range;

use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::Partitioning;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;

use crate::exec::shape::is_exact;
use crate::exec::util::PlanRef;

/// Each run of a bucket holds a row group and a batch in memory.
const MOST_RUNS: usize = 256;

/// What a table knows about a file. A [`PartitionedFile`] carries it as an extension.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "ballista", derive(serde::Serialize, serde::Deserialize))]
pub struct SortedFile {
    pub columns: UserColumns,
    pub place: RunPlace,
}

/// The columns that a GROUP BY must have among its keys.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "ballista", derive(serde::Serialize, serde::Deserialize))]
pub struct UserColumns {
    /// Every run is in ascending order of this, NULLs first.
    pub sort: String,
    /// Rows that agree on these are in one bucket.
    pub distribution: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "ballista", derive(serde::Serialize, serde::Deserialize))]
pub struct RunPlace {
    pub bucket: usize,
    pub run: usize,
    /// Orders the files of a run.
    pub position: usize,
}

/// How the operator reads an input whose partitions are runs.
#[derive(Clone, Debug)]
pub struct Runs {
    /// The key by which they are sorted.
    pub key: usize,
    /// The input's partitions for each bucket.
    pub buckets: Vec<Range<usize>>,
}

impl Runs {
    /// `plan` with a partition for each run, if it is a scan of sorted files.
    pub fn open(plan: &PlanRef, key: usize) -> Option<(PlanRef, Self)> {
        let scan = file_scan(plan)?;
        let (files, mut groups, mut buckets) = (placed_files(scan)?, Vec::new(), Vec::new());
        for bucket in files.chunk_by(|a, b| a.0.bucket == b.0.bucket) {
            let start = groups.len();
            for run in bucket.chunk_by(|a, b| a.0.run == b.0.run || !is_read_here(scan)) {
                groups.push(FileGroup::from_iter(run.iter().map(|&(_, file)| file.clone())));
            }
            buckets.push(start..groups.len());
        }
        Some((with_groups(scan, groups), Self { key, buckets }))
    }

    pub fn count(&self) -> usize {
        self.buckets.last().map_or(0, |last| last.end)
    }
}

/// A cluster's scheduler only shares out whole buckets, and its executors open their runs.
fn is_read_here(scan: &FileScanConfig) -> bool {
    scan.file_source.file_type() == "parquet"
}

/// A scan in which DataFusion neither splits the files nor moves them between partitions.
fn with_groups(scan: &FileScanConfig, groups: Vec<FileGroup>) -> PlanRef {
    let mut scan = scan.clone();
    scan.output_partitioning =
        is_read_here(&scan).then_some(Partitioning::UnknownPartitioning(groups.len()));
    scan.preserve_order = true;
    scan.file_groups = groups;
    DataSourceExec::from_data_source(scan)
}

fn file_scan(plan: &PlanRef) -> Option<&FileScanConfig> {
    plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

/// All files in the order of their places; `None` unless each is whole and sorted.
fn placed_files(scan: &FileScanConfig) -> Option<Vec<(RunPlace, &PartitionedFile)>> {
    let mut files = Vec::new();
    for file in scan.file_groups.iter().flat_map(FileGroup::iter) {
        let SortedFile { place, .. } = file.extension()?;
        if file.range.is_some() || place.run >= MOST_RUNS {
            return None;
        }
        files.push((*place, file));
    }
    files.sort_by_key(|&(place, _)| place);
    scan.limit.is_none().then_some(files)
}

/// The position among `keys` of the column by which the files under `plan` are sorted, if each
/// group of those keys lies in one bucket.
pub fn sorted_key(keys: &[PhysicalExprRef], plan: &PlanRef) -> Option<usize> {
    let index = |expr: &PhysicalExprRef| expr.downcast_ref().map(Column::index);
    let (mut plan, mut columns) = (plan, Vec::from_iter(keys.iter().map(index)));
    let mut follow = |source: &dyn Fn(usize) -> Option<usize>| {
        columns.iter_mut().for_each(|column| *column = column.and_then(source));
    };
    let scan = loop {
        if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            follow(&|output| index(&projection.expr()[output].expr));
        } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            follow(&|output| Some(filter.projection().as_ref().map_or(output, |all| all[output])));
        } else {
            break file_scan(plan)?;
        }
        plan = plan.children()[0];
    };
    if let Some(projection) = scan.file_source.projection() {
        follow(&|output| index(&projection.as_ref()[output].expr));
    }
    let table = scan.file_source.table_schema().table_schema();
    let key_of = |name: &String| {
        let (column, field) = table.column_with_name(name)?;
        columns.iter().position(|&key| key == Some(column) && is_exact(field.data_type()))
    };
    let user = &placed_files(scan)?.first()?.1.extension::<SortedFile>()?.columns;
    key_of(&user.sort).filter(|_| user.distribution.iter().all(|name| key_of(name).is_some()))
}
