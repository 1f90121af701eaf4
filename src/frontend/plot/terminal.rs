//! Pictures made of characters. They need no colour, so they survive a pipe.

use textplots::{Chart as Canvas, LabelBuilder, LabelFormat, Plot, Shape};
use unicode_truncate::{Alignment, UnicodeTruncateStr};

use super::chart::{Bar, Chart, Grid, range};
use super::label::brief;

const BAR_WIDTH: f64 = 36.0;
/// In Braille dots, of which a character has 2 by 4.
const CANVAS: (u32, u32) = (128, 40);

pub fn draw(chart: &Chart) -> String {
    match chart {
        Chart::Bars(bars) => self::bars(bars),
        Chart::Lines(grid, positions) => {
            (0..grid.columns.len()).map(|series| line(grid, positions, series)).collect()
        }
        Chart::Heatmap(grid) => heatmap(grid),
        Chart::Sankey(_) => String::new(),
    }
}

pub fn width(text: &str) -> usize {
    text.unicode_truncate(usize::MAX).1
}

fn padded(text: &str, width: usize, alignment: Alignment) -> String {
    text.unicode_pad(width, alignment, false).into()
}

fn bars(bars: &[Bar]) -> String {
    let label_width = bars.iter().map(|bar| width(&bar.label)).max().unwrap_or_default();
    let (_, longest) = range(bars.iter().map(|bar| bar.value.abs()));
    let line = |bar: &Bar| {
        let eighths = (bar.value.abs() / longest * BAR_WIDTH * 8.0).round() as usize;
        let drawn = match bar.value < 0.0 {
            true => "░".repeat(eighths.div_ceil(8)),
            false => "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8],
        };
        format!("{} {drawn} {}\n", padded(&bar.label, label_width, Alignment::Right), bar.caption)
    };
    bars.iter().map(line).collect()
}

/// Each series has a canvas of its own, on one scale.
fn line(grid: &Grid, positions: &[f64], series: usize) -> String {
    let points: Vec<_> = positions
        .iter()
        .zip(&grid.cells)
        .filter_map(|(&x, row)| Some((x as f32, row[series]? as f32)))
        .collect();
    let ((low, high), ends) =
        (grid.range(), [0, grid.rows.len() - 1].map(|row| grid.rows[row].clone()));
    let shape = if points.len() == 1 { Shape::Points(&points) } else { Shape::Lines(&points) };
    let mut canvas = Canvas::new_with_y_range(
        CANVAS.0,
        CANVAS.1,
        0.0,
        1.0,
        low as f32,
        (high as f32).max(low as f32 + f32::MIN_POSITIVE),
    );
    let canvas = canvas
        .lineplot(&shape)
        .x_label_format(LabelFormat::None)
        .y_label_format(LabelFormat::Custom(Box::new(|y| brief(y.into()))));
    canvas.figures();
    let last =
        padded(&ends[1], (CANVAS.0 as usize / 2).saturating_sub(width(&ends[0])), Alignment::Right);
    format!("{}\n{}\n{} {last}\n", grid.columns[series], canvas.to_string().trim_end(), ends[0])
}

fn heatmap(grid: &Grid) -> String {
    let (low, high) = grid.range();
    let cell = |value: &Option<f64>| match value {
        Some(value) => format!(
            "{} {}",
            [' ', '░', '▒', '▓', '█']
                [((value - low) / (high - low) * 4.0).ceil().min(4.0) as usize],
            brief(*value)
        ),
        None => String::new(),
    };
    let header = [String::new()].into_iter().chain(grid.columns.iter().cloned()).collect();
    let rows =
        grid.rows.iter().zip(&grid.cells).map(|(label, cells)| {
            [label.clone()].into_iter().chain(cells.iter().map(cell)).collect()
        });
    let table: Vec<Vec<_>> = [header].into_iter().chain(rows).collect();
    let widths: Vec<_> = (0..table[0].len())
        .map(|column| table.iter().map(|row| width(&row[column])).max().unwrap_or_default())
        .collect();
    let line = |row: &Vec<String>| {
        let cells: Vec<_> = row
            .iter()
            .zip(&widths)
            .map(|(cell, &width)| padded(cell, width, Alignment::Left))
            .collect();
        format!("{}\n", cells.join("  ").trim_end())
    };
    table.iter().map(line).collect()
}
