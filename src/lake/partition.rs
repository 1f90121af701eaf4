//! Columns whose values are in folder names, as in `dt=2024-05-01/`.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, Result, ScalarValue, exec_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::prelude::Expr;
use percent_encoding::percent_decode_str;

use super::file::DataFile;
use super::text::{Cell, Guess, Spelling, convert};

/// How Hive writes NULL in a folder's name.
pub const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

fn pairs(file: &DataFile) -> impl Iterator<Item = (Cow<'_, str>, &str)> {
    let pairs = file.folders.iter().filter_map(|folder| folder.split_once('='));
    pairs.map(|(key, value)| (percent_decode_str(key).decode_utf8_lossy(), value))
}

/// `None` if no folder names the column.
fn value(file: &DataFile, column: &str) -> Option<Option<String>> {
    let (_, value) = pairs(file).find(|(key, _)| key.eq_ignore_ascii_case(column))?;
    Some((value != NULL).then(|| percent_decode_str(value).decode_utf8_lossy().into()))
}

fn cells(values: &[Option<String>]) -> Vec<Cell<'_>> {
    values.iter().map(|value| value.as_deref().map_or(Cell::Null, Cell::Bare)).collect()
}

/// The columns that the folders of every file name.
pub fn infer(files: &[DataFile]) -> Vec<Field> {
    let column = |(name, _): (Cow<str>, _)| {
        let values: Vec<_> = files.iter().map(|file| value(file, &name)).collect::<Option<_>>()?;
        let mut guess = Guess::default();
        guess.observe(&cells(&values), &Spelling::default());
        // `version=1.10` is not the number 1.1.
        let exact = Some(guess.data_type()).filter(|t| t.is_integer() || *t == DataType::Date32);
        // Nor is `region=NA` NULL, which has a name of its own.
        let is_plain = |text: &String| Cell::Bare(text).value() == Some(text);
        let exact =
            exact.filter(|_| values.iter().flatten().all(|text| text.is_empty() || is_plain(text)));
        Some(Field::new(name, exact.unwrap_or(DataType::Utf8View), true))
    };
    let mut columns: Vec<_> =
        files.first().into_iter().flat_map(pairs).filter_map(column).collect();
    let mut seen = std::collections::HashSet::new();
    columns.retain(|column| seen.insert(column.name().to_lowercase()));
    columns
}

/// The files whose values of the `columns` pass the `filters`, which read no other column.
pub fn prune(
    files: Vec<DataFile>,
    columns: &Fields,
    filters: Vec<Expr>,
    session: &dyn Session,
) -> Result<Vec<PartitionedFile>> {
    let mut arrays = Vec::new();
    for column in columns {
        let name = column.name();
        let value_of = |file: &DataFile| {
            value(file, name).ok_or_else(|| {
                exec_datafusion_err!("{} is in no folder named {name}=...", file.object.location)
            })
        };
        let values = files.iter().map(value_of).collect::<Result<Vec<_>>>()?;
        arrays.push(convert(&cells(&values), column.data_type(), &Spelling::default()).map_err(
            |bad| {
                exec_datafusion_err!(
                    "{}, column {name}: {}",
                    files[bad.row].object.location,
                    bad.problem
                )
            },
        )?);
    }
    let schema = Arc::new(Schema::new(columns.clone()));
    let passes = conjunction(filters).map(|filter| {
        let filter = session
            .create_physical_expr(unnormalize_col(filter), &DFSchema::try_from(schema.clone())?)?;
        filter.evaluate(&RecordBatch::try_new(schema, arrays.clone())?)?.into_array(files.len())
    });
    let passes = passes.transpose()?;
    let is_kept =
        |row| passes.as_ref().is_none_or(|all| all.is_valid(row) && all.as_boolean().value(row));
    let kept = files.into_iter().enumerate().filter(|&(row, _)| is_kept(row));
    kept.map(|(row, file)| {
        let values = arrays.iter().map(|array| ScalarValue::try_from_array(array, row));
        let partition_values = values.collect::<Result<_>>()?;
        Ok(PartitionedFile { partition_values, ..file.object.into() })
    })
    .collect()
}
