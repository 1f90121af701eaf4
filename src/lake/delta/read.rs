//! A snapshot as a table to scan.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::DateTime;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Result, ScalarValue, Statistics, plan_err};
use datafusion::datasource::file_format::parquet::transform_schema_to_view;
use datafusion::execution::object_store::ObjectStoreUrl;
use deltalake_core::kernel::LogicalFileView;
use object_store::ObjectMeta;
use object_store::path::Path;
use serde_json::{Value, json};
use url::Position;

use super::Snapshot;
use crate::lake::listed::{DataFile, ListedTable, StoredColumn, outer_bounds, outside_the_folder};
use crate::lake::sorted::Layout;

const READER_FEATURES: [&str; 9] = [
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
];

impl Snapshot {
    /// The rows of this version.
    pub async fn table(&self) -> Result<ListedTable> {
        self.check_protocol()?;
        let definition = self.definition();
        let fields = definition.schema.fields();
        let schema = Schema::new(Vec::from_iter(fields.iter().map(without_log_metadata)));
        let store = ObjectStoreUrl::parse(&self.place.url[..Position::BeforePath])?;
        let mut table = ListedTable::new(store, Arc::new(transform_schema_to_view(&schema)));
        table.layout = Layout::from_properties(&definition.properties);
        let mode = &*self.mapping_mode();
        if !["none", "name", "id"].contains(&mode) {
            return plan_err!("the column mapping mode {mode} is not supported");
        }
        let columns: Arc<[_]> = fields.iter().map(|field| stored_column(field, mode)).collect();
        // Only a mapping can give a new field to the structs inside a map.
        let is_map = |field: &Field| matches!(field.data_type(), DataType::Map(..));
        if mode != "none" || schema.flattened_fields().into_iter().any(is_map) {
            table.mapping = Some(columns.clone());
        }
        for name in &definition.partition_columns {
            table.partition_columns.push(schema.index_of(name)?);
        }
        let logged_names = Vec::from_iter(columns.iter().flat_map(|column| &column.stored_names));
        let files = self.files().map(|file| self.data_file(&file, &table, &logged_names));
        Ok(table.with_files(files.collect::<Result<_>>()?))
    }

    /// How files name the columns: `none` if as the table does.
    pub fn mapping_mode(&self) -> String {
        let mode = self.definition().properties.get("delta.columnMapping.mode");
        mode.map_or("none".into(), |mode| mode.to_lowercase())
    }

    fn check_protocol(&self) -> Result<()> {
        let (name, protocol) = (self.place.name(), json!(self.state.protocol()));
        if let Some(version @ 4..) = protocol["minReaderVersion"].as_u64() {
            return plan_err!("{name} needs version {version} of the Delta Lake reader");
        }
        let mut features = protocol["readerFeatures"].as_array().into_iter().flatten();
        match features.find(|feature| !READER_FEATURES.iter().any(|known| feature == known)) {
            Some(feature) => plan_err!("{name} needs the Delta Lake feature {feature} to be read"),
            None => Ok(()),
        }
    }

    pub(super) fn inside(&self, path: Path) -> Result<Path> {
        match path.prefix_matches(&self.place.root) {
            true => Ok(path),
            false => Err(outside_the_folder(path.as_ref())),
        }
    }

    fn data_file(
        &self,
        file: &LogicalFileView,
        table: &ListedTable,
        logged_names: &[&String],
    ) -> Result<DataFile> {
        let location = self.inside(self.location(file)?)?;
        let (fields, mut values) = (table.schema.fields(), file.partition_values_map());
        let partition = table.partition_columns.iter().map(|&column| {
            let text =
                values.remove(logged_names[column]).flatten().filter(|text| !text.is_empty());
            ScalarValue::Utf8(text).cast_to(fields[column].data_type())
        });
        let logged = file.stats().and_then(|text| serde_json::from_str::<Value>(&text).ok());
        let statistics = logged.map(|logged| {
            let columns = fields.iter().zip(logged_names);
            Arc::new(Statistics {
                num_rows: count(&logged["numRecords"]).map_or(Precision::Absent, Precision::Exact),
                total_byte_size: Precision::Absent,
                column_statistics: Vec::from_iter(
                    columns
                        .map(|(field, name)| column_statistics(&logged, name, field.data_type())),
                ),
            })
        });
        let vector = file.deletion_vector_descriptor();
        let deleted = vector.map(|vector| self.deleted_rows(&vector, &table.store)).transpose()?;
        Ok(DataFile {
            partition: partition.collect::<Result<_>>()?,
            statistics,
            bucket: table.layout.as_ref().and_then(|layout| layout.bucket_of(location.as_ref())),
            deleted: Vec::from_iter(deleted),
            object: ObjectMeta {
                location,
                last_modified: DateTime::from_timestamp_millis(file.modification_time())
                    .unwrap_or_default(),
                size: file.size().unsigned_abs(),
                e_tag: None,
                version: None,
            },
        })
    }
}

fn stored_column(field: &Field, mode: &str) -> StoredColumn {
    let id = field.metadata().get("delta.columnMapping.id").filter(|_| mode == "id");
    let name = field.metadata().get("delta.columnMapping.physicalName").filter(|_| mode != "none");
    StoredColumn {
        name: field.name().clone(),
        id: id.and_then(|id| id.parse().ok()),
        stored_names: vec![name.unwrap_or(field.name()).clone()],
        must_be_stored: false,
        children: children(field).iter().map(|child| stored_column(child, mode)).collect(),
    }
}

fn children(field: &Field) -> &[FieldRef] {
    match field.data_type() {
        DataType::Struct(fields) => fields,
        DataType::List(element) => std::slice::from_ref(element),
        DataType::Map(entry, _) => children(entry),
        _ => &[],
    }
}

/// What the log notes about a field is no part of a query's result.
fn without_log_metadata(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(without_log_metadata).collect())
        }
        DataType::List(element) => DataType::List(without_log_metadata(element)),
        DataType::Map(entry, is_sorted) => DataType::Map(without_log_metadata(entry), *is_sorted),
        other => other.clone(),
    };
    field.as_ref().clone().with_data_type(data_type).with_metadata(HashMap::new()).into()
}

fn count(number: &Value) -> Option<usize> {
    number.as_u64()?.try_into().ok()
}

fn column_statistics(logged: &Value, name: &str, data_type: &DataType) -> ColumnStatistics {
    let bound = |side: &str, is_upper| outer_bound(&logged[side][name], data_type, is_upper);
    let nulls = count(&logged["nullCount"][name]).filter(|_| !data_type.is_nested());
    outer_bounds(bound("minValues", false), bound("maxValues", true), nulls)
}

/// Writers cut text short and times to milliseconds, so those bounds are moved outwards. Floats
/// have none, as theirs ignore NaN, and decimals have none, as theirs may have been through a float.
fn outer_bound(logged: &Value, data_type: &DataType, is_upper: bool) -> Option<ScalarValue> {
    let parsed = || ScalarValue::from(logged.as_str()?).cast_to(data_type).ok();
    match data_type {
        _ if data_type.is_integer() => ScalarValue::from(logged.as_i64()?).cast_to(data_type).ok(),
        DataType::Date32 => parsed(),
        DataType::Utf8View => {
            let mut text = logged.as_str()?.to_owned();
            // Half of a surrogate pair comes out as the replacement character.
            if text.ends_with(['?', char::REPLACEMENT_CHARACTER]) {
                text.pop();
            }
            text.extend(is_upper.then_some(char::MAX));
            Some(ScalarValue::Utf8View(Some(text)))
        }
        DataType::Timestamp(..) => match parsed()? {
            ScalarValue::TimestampMicrosecond(micros, zone) => {
                let moved = micros?.checked_add(if is_upper { 999 } else { -999 })?;
                Some(ScalarValue::TimestampMicrosecond(Some(moved), zone))
            }
            exact @ ScalarValue::TimestampMillisecond(..) => Some(exact),
            _ => None,
        },
        _ => None,
    }
}
