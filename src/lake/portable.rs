//! A table's format and files as plain data, from which another process can make the same scan.

use std::sync::Arc;

use chrono::DateTime;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, Result, Statistics};
use datafusion::datasource::listing::{FileRange, PartitionedFile};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;
use object_store::ObjectMeta;
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use super::any_case::AnyCase;
use super::file::DataFile;
use super::kind::FormatKind;
use super::table::LakeTable;
use super::text::TextFormat;
use super::{Options, partition};

/// Holds no credentials.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PortableTable {
    pub store: String,
    kind: FormatKind,
    options: Options,
    inferred: bool,
    /// The session's.
    zone: Option<String>,
    /// In Arrow's IPC format. The partition columns come last.
    schema: Vec<u8>,
    partition_columns: usize,
    /// How many folders deep the location lies.
    depth: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PortableFile {
    path: String,
    size: u64,
    modified_nanos: i64,
    e_tag: Option<String>,
    range: Option<(i64, i64)>,
}

impl From<&PartitionedFile> for PortableFile {
    fn from(file: &PartitionedFile) -> Self {
        let ObjectMeta { location, size, last_modified, e_tag, .. } = file.object_meta.clone();
        let range = file.range.as_ref().map(|range| (range.start, range.end));
        Self {
            path: location.into(),
            size,
            modified_nanos: last_modified.timestamp_nanos_opt().unwrap_or_default(),
            e_tag,
            range,
        }
    }
}

impl PortableFile {
    /// Without its partition values.
    pub fn partitioned(&self) -> Result<PartitionedFile> {
        let (location, last_modified) =
            (Path::parse(&self.path)?, DateTime::from_timestamp_nanos(self.modified_nanos));
        let file = PartitionedFile::from(ObjectMeta {
            location,
            last_modified,
            size: self.size,
            e_tag: self.e_tag.clone(),
            version: None,
        });
        Ok(self.cut(file))
    }

    fn cut(&self, file: PartitionedFile) -> PartitionedFile {
        PartitionedFile { range: self.range.map(|(start, end)| FileRange { start, end }), ..file }
    }
}

fn as_portable(table: &dyn TableProvider) -> Option<&LakeTable> {
    // Elsewhere the same bucket's name may stand for another server than a table's own options name.
    table
        .downcast_ref::<LakeTable>()
        .filter(|table| table.locations.len() == 1 && !table.locations[0].has_own_store())
}

impl PortableTable {
    pub fn can_describe(table: &dyn TableProvider) -> bool {
        as_portable(table).is_some()
    }

    /// The table, and those of its files whose partitions pass the `filters`.
    pub async fn describe(
        table: &dyn TableProvider,
        filters: &[Expr],
        session: &dyn Session,
    ) -> Result<Option<(Self, Vec<PortableFile>)>> {
        let Some(table) = as_portable(table) else { return Ok(None) };
        let mut options = table.options.clone();
        if let Some(text) = table.format.downcast_ref::<TextFormat>() {
            options.extend(text.in_zone_of(session).time_options());
        }
        let url = &table.locations[0].url;
        let portable = Self {
            store: url.object_store().to_string(),
            kind: table.kind,
            options,
            inferred: table.inferred,
            zone: session.config_options().execution.time_zone.clone(),
            schema: StreamWriter::try_new(Vec::new(), table.schema.table_schema())?.into_inner()?,
            partition_columns: table.schema.table_partition_cols().len(),
            depth: url.prefix().parts().count(),
        };
        Ok(Some((
            portable,
            table.files(filters, session).await?.0.iter().map(PortableFile::from).collect(),
        )))
    }

    pub fn schema(&self) -> Result<SchemaRef> {
        Ok(StreamReader::try_new(&self.schema[..], None)?.schema())
    }

    pub fn has_splittable_files(&self) -> bool {
        !matches!(self.kind, FormatKind::Csv | FormatKind::Arrow)
    }

    /// A scan with one partition for each group. It may skip rows that fail the `filter`.
    pub async fn scan(
        &self,
        groups: &[Vec<PortableFile>],
        projection: Option<Vec<usize>>,
        filter: Option<Expr>,
        limit: Option<usize>,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let whole = self.schema()?;
        let (in_files, partitions) =
            whole.fields().split_at(whole.fields().len().saturating_sub(self.partition_columns));
        let schema = TableSchema::builder(Arc::new(Schema::new(in_files.to_vec())))
            .with_table_partition_cols(partitions.to_vec())
            .build();
        let listed = |file: &PortableFile| {
            let object = file.partitioned()?.object_meta;
            let parts = object.location.parts().skip(self.depth);
            let mut folders: Vec<_> = parts.map(|part| part.as_ref().to_owned()).collect();
            folders.pop();
            Ok(DataFile { object, folders })
        };
        let with_values = |group: &Vec<PortableFile>| {
            let files = group.iter().map(listed).collect::<Result<_>>()?;
            let files =
                partition::prune(files, schema.table_partition_cols(), Vec::new(), session)?;
            Ok(files
                .into_iter()
                .map(partition::partitioned)
                .zip(group)
                .map(|(file, portable)| portable.cut(file))
                .collect())
        };
        let groups = groups.iter().map(with_values).collect::<Result<Vec<FileGroup>>>()?;

        let format = self.kind.format(&self.options, self.inferred, session)?;
        let mut source = format.file_source(schema.clone());
        if let Some(filter) = filter {
            let filter =
                session.create_physical_expr(filter, &DFSchema::try_from(whole.clone())?)?;
            source = source
                .try_pushdown_filters(vec![filter], session.config_options())?
                .updated_node
                .unwrap_or(source);
        }
        let scan = FileScanConfigBuilder::new(ObjectStoreUrl::parse(&self.store)?, source)
            .with_file_groups(groups)
            .with_statistics(Statistics::new_unknown(&whole))
            .with_projection_indices(projection)?
            .with_limit(limit)
            // A task may run only some partitions, so none may take another's files.
            .with_preserve_order(true)
            .with_expr_adapter(Some(Arc::new(AnyCase {
                inferred: self.inferred,
                zone: self.zone.clone(),
            })));
        format.create_physical_plan(session, scan.build()).await
    }
}
