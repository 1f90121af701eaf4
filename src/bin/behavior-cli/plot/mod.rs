//! Draws a query's result, in the terminal or as SVG.

mod chart;
mod sankey;
mod svg;
mod terminal;

use std::io::Write;
use std::path::PathBuf;

use clap::ValueEnum;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;

use crate::shell::Stop;
use chart::Chart;

/// More would be no picture.
pub const MOST_ROWS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    /// Labels, then a number
    Bar,
    /// x and numbers; or x, series and a number
    Line,
    /// Row, column and a number; or a label and a number for each column
    Heatmap,
    /// A path and a number; or source, target and a number. Only with --plot-file
    Sankey,
}

#[derive(Clone, Debug)]
pub struct Plot {
    kind: Kind,
    file: Option<PathBuf>,
}

impl Plot {
    pub fn new(kind: Kind, file: Option<PathBuf>) -> Result<Self, Stop> {
        match &file {
            None if kind == Kind::Sankey => {
                Err(Stop::Failed("a sankey needs a file, such as paths.svg".into()))
            }
            Some(file)
                if !file
                    .extension()
                    .is_some_and(|extension| extension.eq_ignore_ascii_case("svg")) =>
            {
                Err(Stop::Failed(format!(
                    "a picture is SVG, so {} must end in .svg",
                    file.display()
                )))
            }
            _ => Ok(Self { kind, file }),
        }
    }

    pub fn draw(&self, batches: &[RecordBatch], out: &mut impl Write) -> Result<(), Stop> {
        let Some(first) = batches.first() else {
            return Err(Stop::Failed("there are no rows to plot".into()));
        };
        let chart = Chart::new(self.kind, &concat_batches(first.schema_ref(), batches)?)
            .map_err(Stop::Failed)?;
        match &self.file {
            Some(file) => {
                let picture = svg::draw(&chart).map_err(|error| Stop::Failed(error.to_string()))?;
                std::fs::write(file, picture)
                    .map_err(|error| Stop::Failed(format!("{}: {error}", file.display())))
            }
            None => {
                Ok(out.write_all(terminal::draw(&chart).as_bytes()).and_then(|()| out.flush())?)
            }
        }
    }
}

/// A number with as many decimals as matter at its size.
fn brief(number: f64) -> String {
    match number.abs() {
        size if size != 0.0 && !(1e-3..1e15).contains(&size) => format!("{number:.2e}"),
        size if number.fract() == 0.0 || size >= 1_000.0 => format!("{number:.0}"),
        size if size >= 10.0 => format!("{number:.1}"),
        _ => format!("{number:.3}").trim_end_matches('0').trim_end_matches('.').into(),
    }
}
