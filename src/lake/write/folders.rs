//! Partition folders, named as Hive names them.
//!
//! DataFusion's writers escape other characters, and file NULL under 0 or ''. So they get one column
//! to partition by, which holds each row's folders, and [`hive_path`] unwraps the names they make.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StringBuilder};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::datasource::physical_plan::FileSinkConfig;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexRequirement, PhysicalSortRequirement};
use object_store::path::Path;
use percent_encoding::percent_decode_str;

use crate::lake::partition::NULL;
use crate::lake::text::{Texts, hive_format};

const FOLDERS: &str = "__behavior_partition_folders";

#[derive(Debug)]
pub struct Folders {
    /// The columns that name folders, and those that go into the files.
    keys: Vec<usize>,
    stored: Vec<usize>,
    pub schema: SchemaRef,
}

impl Folders {
    /// Changes the `config` to that for the writer. `None` if it has no partitions.
    pub fn take_over(config: &mut FileSinkConfig) -> Result<Option<Self>> {
        let (input, mut keys) = (config.output_schema.clone(), Vec::new());
        for (name, _) in &config.table_partition_cols {
            let key = input.index_of(name)?;
            let data_type = input.field(key).data_type();
            if data_type.is_nested() || data_type.is_binary() {
                return plan_err!("the column {name} is a {data_type}, which cannot name a folder");
            }
            keys.push(key);
        }
        if keys.is_empty() {
            return Ok(None);
        }
        let is_stored = |column: &usize| config.keep_partition_by_columns || !keys.contains(column);
        let stored: Vec<_> = (0..input.fields().len()).filter(is_stored).collect();
        if stored.is_empty() {
            return plan_err!(
                "every column is a partition column, which leaves none for the files"
            );
        }
        let mut fields = input.project(&stored)?.fields().to_vec();
        fields.push(Arc::new(Field::new(FOLDERS, DataType::Utf8, false)));
        let schema = Arc::new(Schema::new_with_metadata(fields, input.metadata().clone()));
        config.output_schema = schema.clone();
        config.table_partition_cols = vec![(FOLDERS.into(), DataType::Utf8)];
        config.keep_partition_by_columns = false;
        Ok(Some(Self { keys, stored, schema }))
    }

    /// The order within each file, when the input has this `order`.
    pub fn order(&self, order: &LexRequirement) -> Option<LexRequirement> {
        let columns = order.iter().map_while(|key| Some((key.expr.downcast_ref::<Column>()?, key)));
        LexRequirement::new(columns.filter_map(|(column, key)| {
            let index = self.stored.iter().position(|&stored| stored == column.index())?;
            Some(PhysicalSortRequirement::new(
                Arc::new(Column::new(column.name(), index)),
                key.options,
            ))
        }))
    }

    pub fn add_to(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (keys, format) = (batch.project(&self.keys)?, hive_format());
        let (mut texts, mut paths) = (Texts::new(&keys, &format)?, StringBuilder::new());
        let mut path = String::new();
        for row in 0..keys.num_rows() {
            path.clear();
            for (column, field) in keys.schema_ref().fields().iter().enumerate() {
                let name = field.name();
                escape(name, &mut path);
                path.push('=');
                match texts.get(row, column)? {
                    Some(value @ ("" | NULL)) => {
                        return exec_err!(
                            "the partition column {name} cannot hold '{value}', which Hive's folders do not tell from NULL: write nullif({name}, '{value}')"
                        );
                    }
                    value => escape(value.unwrap_or(NULL), &mut path),
                }
                path.push('/');
            }
            paths.append_value(&path);
        }
        let mut columns = batch.project(&self.stored)?.columns().to_vec();
        columns.push(Arc::new(paths.finish()));
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}

fn escape(text: &str, path: &mut String) {
    for character in text.chars() {
        if character.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(character) {
            *path += &format!("%{:02X}", u32::from(character));
        } else {
            path.push(character);
        }
    }
}

/// The place of the file that DataFusion calls `path`.
pub fn hive_path(path: &Path) -> object_store::Result<Path> {
    let Some((table, rest)) = path.as_ref().rsplit_once(&format!("{FOLDERS}=")) else {
        return Ok(path.clone());
    };
    let (folders, file) = rest.split_once('/').unwrap_or_default();
    Ok(Path::parse(format!("{table}{}{file}", percent_decode_str(folders).decode_utf8_lossy()))?)
}
