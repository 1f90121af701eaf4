//! A Parquet table whose files come from a log, and not from a listing.

mod file;
mod mapping;
#[cfg(feature = "ballista")]
mod portable;
mod prune;
mod scan;
mod vector;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{FieldRef, Fields, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{ColumnStatistics, Result, Statistics, plan_datafusion_err};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::partition;
use super::sorted::Layout;
pub use file::{DataFile, DeletedRows, outer_bounds, outside_the_folder};
pub use mapping::{StoredColumn, adapter, always_adapting};
#[cfg(feature = "ballista")]
pub use portable::{PortableColumns, PortableEntry};
pub use vector::{StoredVector, decode_vector};

/// One version of a table. A column that a file lacks is NULL there.
#[derive(Clone, Debug)]
pub struct ListedTable {
    pub store: ObjectStoreUrl,
    pub schema: SchemaRef,
    /// The columns whose values are in the log, by their places in the schema.
    pub partition_columns: Vec<usize>,
    /// How files name the columns. `None` if they do as the schema does.
    pub mapping: Option<Arc<[StoredColumn]>>,
    pub layout: Option<Layout>,
    files: Arc<[DataFile]>,
}

impl ListedTable {
    /// A table without files.
    pub fn new(store: ObjectStoreUrl, schema: SchemaRef) -> Self {
        let (partition_columns, files) = Default::default();
        Self { store, schema, partition_columns, mapping: None, layout: None, files }
    }

    pub fn files(&self) -> &[DataFile] {
        &self.files
    }

    pub fn with_files(&self, files: Vec<DataFile>) -> Self {
        Self { files: files.into(), ..self.clone() }
    }

    /// The same rows with the columns of `schema`, which are found by name and cast.
    pub fn with_columns(&self, schema: &SchemaRef) -> Result<Self> {
        if *schema == self.schema {
            return Ok(self.clone());
        }
        let own = self.schema.fields();
        let source = |field: &FieldRef| {
            let in_any_case =
                || own.iter().position(|f| f.name().eq_ignore_ascii_case(field.name()));
            let found = self.schema.index_of(field.name()).ok().or_else(in_any_case);
            found.ok_or_else(|| plan_datafusion_err!("its log has no column {}", field.name()))
        };
        let sources = schema.fields().iter().map(source).collect::<Result<Vec<_>>>()?;
        let columns = || sources.iter().copied().zip(schema.fields());
        let value_of = |source| self.partition_columns.iter().position(|&column| column == source);
        let convert = |file: &DataFile| {
            let values = columns().filter_map(|(source, field)| {
                Some(file.partition[value_of(source)?].cast_to(field.data_type()))
            });
            let statistics = file.statistics.as_deref().map(|all| {
                let kept = columns().map(|(source, field)| {
                    match own[source].data_type() == field.data_type() {
                        true => all.column_statistics[source].clone(),
                        false => ColumnStatistics::new_unknown(),
                    }
                });
                Arc::new(Statistics { column_statistics: kept.collect(), ..*all })
            });
            Ok(DataFile { partition: values.collect::<Result<_>>()?, statistics, ..file.clone() })
        };
        let renamed = |stored: &[StoredColumn]| {
            let rename = |(source, field): (usize, &FieldRef)| StoredColumn {
                name: field.name().clone(),
                ..stored[source].clone()
            };
            columns().map(rename).collect()
        };
        let is_kept = |name: &String| {
            let type_in = |all: &SchemaRef| Some(all.fields().find(name)?.1.data_type().clone());
            type_in(schema) == type_in(&self.schema)
        };
        let still_holds =
            |layout: &Layout| layout.sort.iter().chain(&layout.distribution).all(is_kept);
        Ok(Self {
            store: self.store.clone(),
            schema: schema.clone(),
            partition_columns: Vec::from_iter(
                (0..sources.len()).filter(|&column| value_of(sources[column]).is_some()),
            ),
            mapping: self.mapping.as_deref().map(renamed),
            layout: self.layout.clone().filter(still_holds),
            files: self.files.iter().map(convert).collect::<Result<_>>()?,
        })
    }

    fn partition_fields(&self) -> Fields {
        self.partition_columns.iter().map(|&column| self.schema.fields()[column].clone()).collect()
    }
}

#[async_trait]
impl TableProvider for ListedTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(partition::pushdown(&self.partition_fields(), filters))
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let files = self.matching(session, filters)?;
        self.scan_files(session, &files, projection, limit).await
    }
}
