//! What the footers of a scan's files say about its columns.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::{ColumnStatistics, Result, Statistics};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::parquet::file::metadata::ParquetMetaData;
use futures::StreamExt;

use super::any_case::is_wall_clock;
use super::damage::contain_async;
use super::parquet::{Footers, footprint, forget_float_bounds};

/// The `files` with statistics for the columns in the `projection`.
pub async fn attach(
    format: &dyn FileFormat,
    schema: &SchemaRef,
    inferred: bool,
    files: Vec<PartitionedFile>,
    projection: Option<&Vec<usize>>,
    footers: &Footers,
    session: &dyn Session,
) -> Result<Vec<PartitionedFile>> {
    let store = &footers.store;
    let is_read = |column: &usize| projection.is_none_or(|read| read.contains(column));
    let columns = Vec::from_iter((0..schema.fields().len()).filter(is_read));
    let wanted: SchemaRef = Arc::new(schema.project(&columns)?);
    let digest = {
        let wanted = wanted.clone();
        move |footer: Arc<ParquetMetaData>| {
            let found = DFParquetMetadata::statistics_from_parquet_metadata(&footer, &wanted)?;
            Ok((found, footprint(&footer, &wanted)))
        }
    };
    let mut digests =
        footers.each(files.iter().map(|file| file.object_meta.clone()).collect(), digest);
    let mut informed = Vec::with_capacity(files.len());
    for mut file in files {
        let found = match digests.next().await.flatten() {
            Some((found, footprint)) => {
                file = file.with_extension(footprint);
                found
            }
            None => {
                let object = &file.object_meta;
                contain_async(format.infer_stats(session, store, wanted.clone(), object))
                    .await
                    .map_err(|error| error.context(format!("reading {}", object.location)))?
            }
        };
        let mut all = Statistics::unknown_column(schema);
        for (&column, statistics) in columns.iter().zip(found.column_statistics) {
            // A declared wall clock may stand for a file's instants, whose bounds are in UTC.
            let may_shift = !inferred && is_wall_clock(schema.field(column).data_type());
            // A column that seems to be missing may be there in another letter case.
            let seems_missing = statistics.null_count == found.num_rows;
            if !may_shift && !seems_missing && !has_null_bound(&statistics) {
                all[column] = statistics;
                forget_float_bounds(&mut all[column]);
            }
        }
        informed
            .push(file.with_statistics(Arc::new(Statistics { column_statistics: all, ..found })));
    }
    Ok(informed)
}

/// A column of another type gets NULL as its exact bounds, and then MAX would go by the other files alone.
fn has_null_bound(column: &ColumnStatistics) -> bool {
    let bounds = [&column.min_value, &column.max_value];
    bounds.iter().any(|bound| bound.get_value().is_some_and(|value| value.is_null()))
}
