//! Columns whose values are in folder names, as in `dt=2024-05-01/`.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use datafusion::catalog::Session;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{DFSchema, Result, ScalarValue, exec_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::listing::helpers::expr_applicable_for_cols;
use datafusion::logical_expr::TableProviderFilterPushDown;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::prelude::Expr;
use percent_encoding::percent_decode_str;

use super::file::FoundFile;
use super::text::{Cell, Guess, Spelling, convert};

/// How Hive writes NULL in a folder's name.
pub const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// Whether the values of the partition `columns` alone decide a `filter`.
pub fn decide(columns: &[FieldRef], filter: &Expr) -> bool {
    let names = Vec::from_iter(columns.iter().map(|column| column.name().as_str()));
    !names.is_empty() && expr_applicable_for_cols(&names, filter)
}

/// What a table with these partition `columns` does with each filter: others only rule files out.
pub fn pushdown(columns: &[FieldRef], filters: &[&Expr]) -> Vec<TableProviderFilterPushDown> {
    let support = |filter: &&Expr| match decide(columns, filter) {
        true => TableProviderFilterPushDown::Exact,
        false => TableProviderFilterPushDown::Inexact,
    };
    filters.iter().map(support).collect()
}

fn pairs(folders: &[String]) -> impl Iterator<Item = (Cow<'_, str>, &str)> {
    let pairs = folders.iter().filter_map(|folder| folder.split_once('='));
    pairs.map(|(key, value)| (percent_decode_str(key).decode_utf8_lossy(), value))
}

/// `None` if no folder names the column.
fn value(folders: &[String], column: &str) -> Option<Option<String>> {
    let (_, value) = pairs(folders).find(|(key, _)| key.eq_ignore_ascii_case(column))?;
    Some((value != NULL).then(|| percent_decode_str(value).decode_utf8_lossy().into()))
}

fn cells(values: &[Option<String>]) -> Vec<Cell<'_>> {
    values.iter().map(|value| value.as_deref().map_or(Cell::Null, Cell::Bare)).collect()
}

/// The columns that the folders of every file name.
pub fn infer(files: &[FoundFile]) -> Vec<Field> {
    let column = |(name, _): (Cow<str>, _)| {
        let values: Vec<_> =
            files.iter().map(|file| value(&file.folders, &name)).collect::<Option<_>>()?;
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
    let mut columns: Vec<_> = files
        .first()
        .into_iter()
        .flat_map(|file| pairs(&file.folders))
        .filter_map(column)
        .collect();
    let mut seen = std::collections::HashSet::new();
    columns.retain(|column| seen.insert(column.name().to_lowercase()));
    columns
}

/// The files whose values of the `columns` pass the `filters`, which read no other column,
/// each with those values.
pub fn prune(
    files: Vec<FoundFile>,
    columns: &Fields,
    filters: Vec<Expr>,
    session: &dyn Session,
) -> Result<Vec<(FoundFile, Vec<ScalarValue>)>> {
    let mut arrays = Vec::new();
    for column in columns {
        let name = column.name();
        let value_of = |file: &FoundFile| {
            value(&file.folders, name).ok_or_else(|| {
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
    let passes = passes(columns.clone(), arrays.clone(), filters, files.len(), session)?;
    let kept = files.into_iter().enumerate().filter(|&(row, _)| passes[row]);
    kept.map(|(row, file)| {
        let values = arrays.iter().map(|array| ScalarValue::try_from_array(array, row));
        Ok((file, values.collect::<Result<_>>()?))
    })
    .collect()
}

pub fn partitioned((file, partition_values): (FoundFile, Vec<ScalarValue>)) -> PartitionedFile {
    PartitionedFile { partition_values, ..file.object.into() }
}

/// For each of the `folders`, whether its files may pass the `filters`. It is given by the names
/// that lead to it, which may not have all the `columns`.
pub fn may_pass(
    folders: &[Vec<String>],
    columns: &Fields,
    filters: &[Expr],
    session: &dyn Session,
) -> Vec<bool> {
    let mut verdicts = vec![true; folders.len()];
    for filter in filters {
        let is_read =
            |field: &&FieldRef| filter.column_refs().iter().any(|c| c.name == *field.name());
        let read: Fields = columns.iter().filter(is_read).cloned().collect();
        let values = |folder: &Vec<String>| {
            read.iter().map(|field| value(folder, field.name())).collect::<Option<Vec<_>>>()
        };
        let (judged, rows): (Vec<_>, Vec<_>) = folders
            .iter()
            .enumerate()
            .filter_map(|(at, folder)| Some((at, values(folder)?)))
            .unzip();
        let array = |(column, field): (usize, &FieldRef)| {
            let values = Vec::from_iter(rows.iter().map(|row| row[column].clone()));
            convert(&cells(&values), field.data_type(), &Spelling::default()).ok()
        };
        // If a folder's name is at fault, its files will say so.
        let passed =
            (read.iter().enumerate().map(array).collect::<Option<_>>()).and_then(|arrays| {
                passes(read.clone(), arrays, vec![filter.clone()], rows.len(), session).ok()
            });
        judged.into_iter().zip(passed.unwrap_or_default()).for_each(|(at, ok)| verdicts[at] &= ok);
    }
    verdicts
}

/// For each of the `rows` of partition values, whether it passes all `filters`.
pub fn passes(
    columns: Fields,
    arrays: Vec<ArrayRef>,
    filters: Vec<Expr>,
    rows: usize,
    session: &dyn Session,
) -> Result<Vec<bool>> {
    let Some(filter) = conjunction(filters) else { return Ok(vec![true; rows]) };
    let schema = Arc::new(Schema::new(columns));
    let filter = session
        .create_physical_expr(unnormalize_col(filter), &DFSchema::try_from(schema.clone())?)?;
    let verdicts = filter.evaluate(&RecordBatch::try_new(schema, arrays)?)?.into_array(rows)?;
    Ok(as_boolean_array(&verdicts)?.iter().map(|verdict| verdict == Some(true)).collect())
}
