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
use datafusion::physical_expr_adapter::PhysicalExprAdapterFactory;
use datafusion::physical_plan::ExecutionPlan;
use object_store::ObjectMeta;
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use super::any_case::AnyCase;
use super::file::FoundFile;
use super::kind::FormatKind;
use super::parquet::skip_nothing_by_floats;
use super::table::LakeTable;
use super::text::TextFormat;
use super::{Options, partition};
#[cfg(feature = "delta")]
use super::{
    listed::{PortableColumns, PortableEntry, adapter, always_adapting},
    logged,
};

/// Holds no credentials.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PortableTable {
    pub store: String,
    kind: FormatKind,
    options: Options,
    inferred: bool,
    /// The session's.
    zone: Option<String>,
    /// In Arrow's IPC format. The partition columns of a folder come last.
    schema: Vec<u8>,
    partition_columns: usize,
    /// How many folders deep the location lies.
    depth: usize,
    #[cfg(feature = "delta")]
    listed: Option<PortableColumns>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PortableFile {
    path: String,
    size: u64,
    modified_nanos: i64,
    e_tag: Option<String>,
    range: Option<(i64, i64)>,
    #[cfg(feature = "delta")]
    listed: Option<PortableEntry>,
    #[cfg(feature = "delta")]
    sorted: Option<crate::exec::SortedFile>,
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
            #[cfg(feature = "delta")]
            listed: file.extension().cloned(),
            #[cfg(feature = "delta")]
            sorted: file.extension().cloned(),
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
        #[cfg(feature = "delta")]
        let file = self.listed.iter().cloned().fold(file, PartitionedFile::with_extension);
        #[cfg(feature = "delta")]
        let file = self.sorted.iter().cloned().fold(file, PartitionedFile::with_extension);
        Ok(self.cut(file))
    }

    fn cut(&self, file: PartitionedFile) -> PartitionedFile {
        PartitionedFile { range: self.range.map(|(start, end)| FileRange { start, end }), ..file }
    }
}

struct ScanInput {
    schema: TableSchema,
    /// Where the table's columns are in that schema.
    places: Vec<usize>,
    groups: Vec<FileGroup>,
    adapter: Arc<dyn PhysicalExprAdapterFactory>,
}

fn as_portable(table: &dyn TableProvider) -> Option<&LakeTable> {
    // Elsewhere the same bucket's name may stand for another server than a table's own options name.
    table
        .downcast_ref::<LakeTable>()
        .filter(|table| table.locations.len() == 1 && !table.locations[0].has_own_store())
}

impl PortableTable {
    pub fn can_describe(table: &dyn TableProvider) -> bool {
        #[cfg(feature = "delta")]
        if let Some(store) = logged::store_of(table) {
            return !store.as_str().split(':').next().is_some_and(|scheme| scheme.contains('+'));
        }
        as_portable(table).is_some()
    }

    /// The table, and those of its files whose partitions pass the `filters`.
    pub async fn describe(
        table: &dyn TableProvider,
        filters: &[Expr],
        session: &dyn Session,
    ) -> Result<Option<(Self, Vec<PortableFile>)>> {
        let zone = session.config_options().execution.time_zone.clone();
        #[cfg(feature = "delta")]
        if let Some(table) = logged::as_listed(table).await? {
            let (columns, files) = PortableColumns::describe(&table, filters, session).await?;
            let portable = Self {
                store: table.store.to_string(),
                kind: FormatKind::Parquet,
                options: Options::new(),
                inferred: false,
                zone,
                schema: StreamWriter::try_new(Vec::new(), &table.schema)?.into_inner()?,
                partition_columns: 0,
                depth: 0,
                listed: Some(columns),
            };
            return Ok(Some((portable, files.iter().map(PortableFile::from).collect())));
        }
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
            zone,
            schema: StreamWriter::try_new(Vec::new(), table.schema.table_schema())?.into_inner()?,
            partition_columns: table.schema.table_partition_cols().len(),
            depth: url.prefix().parts().count(),
            #[cfg(feature = "delta")]
            listed: None,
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

    /// The files with the partition values that their folders or their log give them.
    fn files(&self, groups: &[Vec<PortableFile>], session: &dyn Session) -> Result<ScanInput> {
        let whole = self.schema()?;
        let by_name = AnyCase { inferred: self.inferred, zone: self.zone.clone() };
        #[cfg(feature = "delta")]
        if let Some(columns) = &self.listed {
            let table = columns.table(ObjectStoreUrl::parse(&self.store)?, whole);
            let restore = |file: &PortableFile| PortableEntry::restore(file.partitioned()?);
            let groups = groups.iter().map(|group| group.iter().map(restore).collect());
            let ((schema, places), groups) = (table.scan_schema(), groups.collect::<Result<_>>()?);
            return Ok(ScanInput {
                schema,
                places,
                groups,
                adapter: adapter(by_name, table.mapping),
            });
        }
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
            Ok(FoundFile { object, folders })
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
        let groups = groups.iter().map(with_values).collect::<Result<_>>()?;
        let places = (0..whole.fields().len()).collect();
        Ok(ScanInput { schema, places, groups, adapter: Arc::new(by_name) })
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
        let ScanInput { schema, places, groups, adapter } = self.files(groups, session)?;
        let whole = schema.table_schema().clone();
        let projection = match projection {
            Some(columns) => {
                columns.iter().filter_map(|&column| places.get(column).copied()).collect()
            }
            None => places,
        };
        let format = self.kind.format(&self.options, self.inferred, session)?;
        let mut source = format.file_source(schema.clone());
        #[cfg(feature = "delta")]
        if self.listed.as_ref().is_some_and(PortableColumns::are_mapped) {
            source = always_adapting(source);
        }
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
            .with_projection_indices(Some(projection))?
            .with_limit(limit)
            // A task may run only some partitions, so none may take another's files.
            .with_preserve_order(true)
            .with_expr_adapter(Some(adapter));
        let mut scan = scan.build();
        skip_nothing_by_floats(&mut scan);
        format.create_physical_plan(session, scan).await
    }
}
