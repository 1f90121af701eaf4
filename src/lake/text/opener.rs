//! Turns a text file into batches.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileOpenFuture, FileOpener};
use futures::StreamExt;
use object_store::ObjectStore;

use super::cell::{Cell, Columns, HOW_TO_DECLARE, Splitter};
use super::{Input, TextOptions, convert, splitter};
use crate::lake::source::Wanted;

#[derive(Clone)]
pub struct TextOpener {
    store: Arc<dyn ObjectStore>,
    is_local: bool,
    options: Arc<TextOptions>,
    columns: Columns,
    output: SchemaRef,
}

impl FileOpener for TextOpener {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let opener = self.clone();
        Ok(Box::pin(async move {
            let Self { store, is_local, options, .. } = &opener;
            let range = file.range.map(|range| range.start as u64..range.end as u64);
            let input = Input::open(store, &file.object_meta, range, options, *is_local).await?;
            let reading = (input, splitter(options), opener);
            let batches = futures::stream::try_unfold(
                reading,
                async |(mut input, mut splitter, mut opener)| {
                    while input.fill().await? {
                        let batch = opener.read(&mut input, splitter.as_mut())?;
                        if batch.num_rows() > 0 {
                            return Ok(Some((batch, (input, splitter, opener))));
                        }
                    }
                    Ok(None)
                },
            );
            Ok(batches.boxed())
        }))
    }
}

impl TextOpener {
    pub fn new(wanted: Wanted, options: Arc<TextOptions>) -> Self {
        let Wanted { store, is_local, table, columns, output, .. } = wanted;
        let mut columns = Columns::new(table.file_schema().fields(), &columns, options.inferred);
        columns.partitions = table.table_partition_cols().clone();
        Self { store, is_local, options, columns, output }
    }

    fn read(&mut self, input: &mut Input, splitter: &mut dyn Splitter) -> Result<RecordBatch> {
        let block = splitter.split(input.text(), input.at_end(), &mut self.columns);
        let block = block.map_err(|fault| input.error(fault.at, &fault.problem))?;
        let spelling = self.options.spelling(&block);
        let mut arrays = Vec::new();
        for (field, cells) in self.output.fields().iter().zip(&block.columns) {
            let refuse = |row: usize, problem: &str| {
                let advice =
                    if spelling.inferred { format!(" ({HOW_TO_DECLARE})") } else { String::new() };
                input.error(
                    block.starts[row],
                    &format!("column {}: {problem}{advice}", field.name()),
                )
            };
            let array = convert(cells, field.data_type(), &spelling)
                .map_err(|bad| refuse(bad.row, &bad.problem))?;
            if !field.is_nullable() && array.null_count() > 0 {
                let row = cells.iter().map(Cell::value).position(|value| value.is_none());
                return Err(refuse(row.unwrap_or_default(), "is NOT NULL, but has no value"));
            }
            arrays.push(array);
        }
        let rows = RecordBatchOptions::new().with_row_count(Some(block.starts.len()));
        input.consume(block.consumed, block.is_full);
        Ok(RecordBatch::try_new_with_options(self.output.clone(), arrays, &rows)?)
    }
}
