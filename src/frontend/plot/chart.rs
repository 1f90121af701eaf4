//! What a result's columns mean in each kind of picture.

use std::collections::HashMap;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::{cast, sort_to_indices};
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

use super::label::{brief, shown, too_many};
use super::sankey::Sankey;

const MOST_LABELS: usize = 200;
pub const MOST_SERIES: usize = 8;

/// The kinds of picture, and the columns that each takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlotKind {
    /// Labels, then a number.
    Bar,
    /// x and numbers; or x, a series and a number.
    Line,
    /// Row, column and a number; or a label and a number for each column.
    Heatmap,
    /// A path and a number; or source, target and a number. Only as SVG.
    Sankey,
}

impl std::str::FromStr for PlotKind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let kinds = [
            ("bar", Self::Bar),
            ("line", Self::Line),
            ("heatmap", Self::Heatmap),
            ("sankey", Self::Sankey),
        ];
        crate::kernel::choose(name, &kinds)
    }
}

pub enum Chart {
    Bars(Vec<Bar>),
    /// A column for each series, and a row for each x, which stands at this position.
    Lines(Grid, Vec<f64>),
    Heatmap(Grid),
    Sankey(Sankey),
}

pub struct Bar {
    pub label: String,
    pub value: f64,
    /// The value, and a funnel's conversion.
    pub caption: String,
}

pub struct Grid {
    pub rows: Vec<String>,
    pub columns: Vec<String>,
    /// By row, then by column.
    pub cells: Vec<Vec<Option<f64>>>,
    /// For each row, where it first occurs in the result.
    sources: Vec<usize>,
}

impl Grid {
    /// The smallest and the largest value, or 0 if that lies beyond them; never equal.
    pub fn range(&self) -> (f64, f64) {
        range(self.cells.iter().flatten().flatten().copied())
    }
}

pub fn range(values: impl Iterator<Item = f64>) -> (f64, f64) {
    match values.fold((0.0_f64, 0.0_f64), |(low, high), value| (low.min(value), high.max(value))) {
        (low, high) if low == high => (0.0, 1.0),
        range => range,
    }
}

fn problem(error: ArrowError) -> String {
    error.to_string()
}

fn texts(column: &dyn Array) -> Result<Vec<String>, String> {
    let formatter = ArrayFormatter::try_new(column, &FormatOptions::new().with_null("NULL"))
        .map_err(problem)?;
    Ok((0..column.len()).map(|row| formatter.value(row).to_string()).collect())
}

/// Values that no axis can hold are gaps, like NULL.
fn numbers(column: &ArrayRef) -> Result<Vec<Option<f64>>, String> {
    let numbers = cast(column, &DataType::Float64).map_err(problem)?;
    Ok(numbers
        .as_primitive::<Float64Type>()
        .iter()
        .map(|number| number.filter(|number| number.abs() < 1e30))
        .collect())
}

fn is_number(column: &ArrayRef) -> bool {
    column.data_type().is_numeric()
}

fn has_repeats(columns: &[ArrayRef]) -> Result<bool, String> {
    let columns = columns.iter().map(|column| texts(column)).collect::<Result<Vec<_>, _>>()?;
    let mut seen = std::collections::HashSet::new();
    Ok(!(0..columns[0].len())
        .all(|row| seen.insert(Vec::from_iter(columns.iter().map(|column| &column[row])))))
}

impl Chart {
    pub fn new(kind: PlotKind, result: &RecordBatch) -> Result<Self, String> {
        let columns = result.columns();
        let chart = match (kind, columns) {
            (PlotKind::Bar, [_, rest @ ..]) if rest.iter().any(is_number) => bars(columns)?,
            (PlotKind::Line, [_, series, value])
                if is_number(value) && (!is_number(series) || has_repeats(&columns[..1])?) =>
            {
                lines(long_grid(columns)?, &columns[0])?
            }
            (PlotKind::Line, [_, _, ..]) if columns[1..].iter().all(is_number) => {
                lines(wide_grid(result)?, &columns[0])?
            }
            (PlotKind::Heatmap, [_, _, value]) if is_number(value) => {
                Self::Heatmap(long_grid(columns)?)
            }
            (PlotKind::Heatmap, [_, _, ..]) if columns[1..].iter().all(is_number) => {
                Self::Heatmap(wide_grid(result)?)
            }
            (PlotKind::Sankey, [paths, value])
                if is_number(value) && matches!(paths.data_type(), DataType::List(_)) =>
            {
                let paths = paths
                    .as_list::<i32>()
                    .iter()
                    .map(|path| path.map_or(Ok(Vec::new()), |path| texts(&path)));
                Self::Sankey(Sankey::new(paths.collect::<Result<_, _>>()?, numbers(value)?)?)
            }
            (PlotKind::Sankey, [source, target, value]) if is_number(value) => {
                let paths = texts(source)?
                    .into_iter()
                    .zip(texts(target)?)
                    .map(|(source, target)| vec![source, target]);
                Self::Sankey(Sankey::new(paths.collect(), numbers(value)?)?)
            }
            _ => {
                let columns = match kind {
                    PlotKind::Bar => "Labels, then a number",
                    PlotKind::Line => "x and numbers; or x, series and a number",
                    PlotKind::Heatmap => {
                        "Row, column and a number; or a label and a number for each column"
                    }
                    PlotKind::Sankey => "A path and a number; or source, target and a number",
                };
                return Err(format!("this plot takes these columns: {columns}"));
            }
        };
        match &chart {
            Self::Bars(bars) if bars.len() > MOST_LABELS => Err(too_many("bars", MOST_LABELS)),
            Self::Heatmap(grid) if grid.rows.len() > MOST_LABELS => {
                Err(too_many("rows", MOST_LABELS))
            }
            Self::Lines(grid, _) if grid.columns.len() > MOST_SERIES => {
                Err(too_many("series", MOST_SERIES))
            }
            _ => Ok(chart),
        }
    }
}

fn bars(columns: &[ArrayRef]) -> Result<Chart, String> {
    let mut numeric = (1..columns.len()).filter(|&column| is_number(&columns[column]));
    let mut first_number = numeric.next().unwrap_or_default();
    // A number that it takes to tell the rows apart is a label.
    while has_repeats(&columns[..first_number])?
        && let Some(next) = numeric.next()
    {
        first_number = next;
    }
    let labels = columns[..first_number]
        .iter()
        .map(|column| texts(column))
        .collect::<Result<Vec<_>, _>>()?;
    let values = numbers(&columns[first_number])?;
    let is_funnel = values.len() > 1
        && values[0] > Some(0.0)
        && values.is_sorted_by(|a, b| a >= b && *b >= Some(0.0));
    let bar = |(row, value): (usize, &Option<f64>)| {
        let mut caption = value.map_or("NULL".into(), brief);
        let share = |of: usize| {
            value
                .zip(values[of])
                .filter(|&(_, of)| of > 0.0)
                .map_or(0.0, |(value, of)| 100.0 * value / of)
        };
        if is_funnel && row > 0 {
            caption += &format!(" ({:.1}% of first, {:.1}% of previous)", share(0), share(row - 1));
        }
        let label =
            shown(&Vec::from_iter(labels.iter().map(|column| column[row].as_str())).join(" "));
        Bar { label, value: value.unwrap_or_default(), caption }
    };
    Ok(Chart::Bars(values.iter().enumerate().map(bar).collect()))
}

fn wide_grid(result: &RecordBatch) -> Result<Grid, String> {
    let values = result.columns()[1..].iter().map(numbers).collect::<Result<Vec<_>, _>>()?;
    Ok(Grid {
        rows: texts(result.column(0))?.iter().map(|label| shown(label)).collect(),
        columns: result.schema_ref().fields()[1..]
            .iter()
            .map(|field| shown(field.name()))
            .collect(),
        cells: (0..result.num_rows())
            .map(|row| values.iter().map(|column| column[row]).collect())
            .collect(),
        sources: (0..result.num_rows()).collect(),
    })
}

/// The different values of a column: where each first occurs, and each row's place among them.
/// Numbers and times are sorted; other labels keep the query's order.
fn axis(column: &ArrayRef, labels: &[String]) -> Result<(Vec<usize>, Vec<usize>), String> {
    let order = match is_number(column) || column.data_type().is_temporal() {
        true => sort_to_indices(column, None, None)
            .map_err(problem)?
            .values()
            .iter()
            .map(|&row| row as usize)
            .collect(),
        false => Vec::from_iter(0..column.len()),
    };
    let (mut sources, mut places) = (Vec::new(), HashMap::new());
    for row in order {
        places.entry(&labels[row]).or_insert_with(|| {
            sources.push(row);
            sources.len() - 1
        });
    }
    Ok((sources, labels.iter().map(|label| places[label]).collect()))
}

fn long_grid(columns: &[ArrayRef]) -> Result<Grid, String> {
    let (down, across) = (texts(&columns[0])?, texts(&columns[1])?);
    let ((sources, rows), (column_sources, places)) =
        (axis(&columns[0], &down)?, axis(&columns[1], &across)?);
    if column_sources.len() > MOST_LABELS {
        return Err(too_many("columns", MOST_LABELS));
    }
    let mut cells = vec![vec![None; column_sources.len()]; sources.len()];
    for (index, value) in numbers(&columns[2])?.into_iter().enumerate() {
        if std::mem::replace(&mut cells[rows[index]][places[index]], value).is_some() {
            return Err(format!(
                "({}, {}) has several values: use GROUP BY",
                down[index], across[index]
            ));
        }
    }
    let labels = |labels: &[String], sources: &[usize]| {
        sources.iter().map(|&row| shown(&labels[row])).collect()
    };
    Ok(Grid {
        rows: labels(&down, &sources),
        columns: labels(&across, &column_sources),
        cells,
        sources,
    })
}

/// Numbers and times stand at their value, so that a missing day is not squeezed out.
fn lines(grid: Grid, x: &ArrayRef) -> Result<Chart, String> {
    let values = match x.data_type() {
        DataType::Date32 | DataType::Date64 | DataType::Timestamp(..) => cast(x, &DataType::Int64)
            .map_err(problem)?
            .as_primitive::<Int64Type>()
            .iter()
            .map(|x| x.map(|x| x as f64))
            .collect(),
        _ if is_number(x) => numbers(x)?,
        _ => vec![None; x.len()],
    };
    let given: Option<Vec<_>> = grid.sources.iter().map(|&row| values[row]).collect();
    let mut rows: Vec<_> = given
        .unwrap_or_else(|| (0..grid.rows.len()).map(|row| row as f64).collect())
        .into_iter()
        .zip(grid.rows)
        .zip(grid.cells)
        .collect();
    rows.sort_by(|a, b| a.0.0.total_cmp(&b.0.0));
    let (first, last) = (rows[0].0.0, rows[rows.len() - 1].0.0);
    let ((positions, rows), cells): ((Vec<_>, _), _) = rows.into_iter().unzip();
    let positions = positions
        .into_iter()
        .map(|x| if last > first { (x - first) / (last - first) } else { 0.5 })
        .collect();
    Ok(Chart::Lines(Grid { rows, cells, ..grid }, positions))
}
