//! Makes sure that a format can hold the columns as they are.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, Schema, TimeUnit};
use datafusion::common::{Result, plan_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::physical_plan::FileSinkConfig;
use datafusion::physical_expr::expressions::{Column, cast};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;

pub fn prepare(
    format: &dyn FileFormat,
    input: Arc<dyn ExecutionPlan>,
    config: &mut FileSinkConfig,
) -> Result<Arc<dyn ExecutionPlan>> {
    let (schema, mut seen) = (config.output_schema.clone(), HashSet::new());
    // CSV goes by position.
    if let Some(twice) = schema.fields().iter().find(|field| !seen.insert(field.name()))
        && !format.get_ext().starts_with("csv")
    {
        return plan_err!("two columns are named {}: give one an alias", twice.name());
    }
    let stored: Vec<_> = schema.fields().iter().map(for_parquet).collect();
    if !format.is::<ParquetFormat>() || stored[..] == schema.fields()[..] {
        return Ok(input);
    }
    let columns = stored.iter().enumerate().map(|(index, field)| {
        let column = Arc::new(Column::new(input.schema().field(index).name(), index));
        Ok((cast(column, &input.schema(), field.data_type().clone())?, field.name().clone()))
    });
    let projection = ProjectionExec::try_new(columns.collect::<Result<Vec<_>>>()?, input.clone())?;
    config.output_schema = Arc::new(Schema::new_with_metadata(stored, schema.metadata().clone()));
    Ok(Arc::new(projection))
}

/// Parquet has no times in seconds, so other engines would read plain integers.
fn for_parquet(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Timestamp(TimeUnit::Second, zone) => {
            DataType::Timestamp(TimeUnit::Millisecond, zone.clone())
        }
        DataType::Time32(TimeUnit::Second) => DataType::Time32(TimeUnit::Millisecond),
        DataType::List(element) => DataType::List(for_parquet(element)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(for_parquet).collect()),
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}
