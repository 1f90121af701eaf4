//! Draws a query's result, as text for a terminal or as SVG.

mod chart;
mod label;
mod sankey;
mod svg;
mod terminal;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::common::{DataFusionError, Result, exec_err};

use chart::Chart;
pub use chart::PlotKind;

/// A result, laid out as a picture.
pub struct Plot(Chart);

impl Plot {
    /// More rows than these would be no picture.
    pub const MOST_ROWS: usize = 10_000;

    /// Fails if there are no rows or too many, or if their columns do not suit the `kind`.
    pub fn new(kind: PlotKind, rows: &[RecordBatch]) -> Result<Self> {
        match rows.iter().map(RecordBatch::num_rows).sum() {
            0 => exec_err!("there are no rows to plot"),
            1..=Self::MOST_ROWS => Chart::new(kind, &concat_batches(rows[0].schema_ref(), rows)?)
                .map(Self)
                .map_err(DataFusionError::Execution),
            _ => exec_err!("a plot takes up to {} rows: use GROUP BY or LIMIT", Self::MOST_ROWS),
        }
    }

    /// The picture as an SVG document.
    pub fn to_svg(&self) -> Result<String> {
        svg::draw(&self.0).map_err(|error| DataFusionError::Execution(error.to_string()))
    }

    /// The picture as lines of text. A Sankey diagram has none.
    pub fn to_text(&self) -> String {
        terminal::draw(&self.0)
    }
}

impl std::fmt::Debug for Plot {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("Plot").finish_non_exhaustive()
    }
}
