//! Many tiny Parquet files. Whatever is set up for each of them costs more than decoding it whole.

use std::sync::Arc;

use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, ParquetSource};
use datafusion::physical_expr::expressions::lit;

/// With fewer files, the setup is not noticed.
const LEAST_FILES: u64 = 64;
const MOST_MEAN_BYTES: u64 = 32 << 10;

pub fn are_tiny(scan: &FileScanConfig) -> bool {
    let files = scan.file_groups.iter().flat_map(FileGroup::iter);
    let (count, bytes) =
        files.fold((0, 0), |(count, bytes), file| (count + 1, bytes + file.object_meta.size));
    count >= LEAST_FILES && bytes <= count * MOST_MEAN_BYTES
}

/// Drops a predicate that serves only to test statistics. The plan above the scan filters the rows.
pub fn skip_pruning(scan: &mut FileScanConfig) {
    if let Some(source) = scan.file_source.downcast_ref::<ParquetSource>()
        && scan.file_source.filter().is_some()
        && !source.table_parquet_options().global.pushdown_filters
        && are_tiny(scan)
    {
        scan.file_source = Arc::new(source.with_predicate(lit(true)));
    }
}
