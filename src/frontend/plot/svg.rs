//! Pictures as SVG, by plotters, which escapes all text.

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::chart::{Bar, Chart, Grid, MOST_SERIES, range};
use super::label::brief;
use super::sankey::Sankey;
use super::terminal::width;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn<T = ()> = Result<T, DrawingAreaErrorKind<std::io::Error>>;

const MARGIN: i32 = 16;
const ROW: i32 = 34;
const FONT: (&str, i32) = ("sans-serif", 16);
/// The width of a narrow character, with some to spare: the viewer's font is not known.
const CHARACTER: i32 = 8;
const INK: RGBColor = RGBColor(40, 44, 52);
/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; MOST_SERIES] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(213, 94, 0),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(110, 110, 110),
    RGBColor(200, 190, 40),
];

pub fn draw(chart: &Chart) -> Drawn<String> {
    match chart {
        Chart::Bars(bars) => self::bars(bars),
        Chart::Lines(grid, positions) => picture((860, 440), |area| lines(area, grid, positions)),
        Chart::Heatmap(grid) => heatmap(grid),
        Chart::Sankey(diagram) => sankey(diagram),
    }
}

fn picture((width, height): (i32, i32), draw: impl FnOnce(&Area) -> Drawn) -> Drawn<String> {
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(
            &mut svg,
            ((width + 2 * MARGIN) as u32, (height + 2 * MARGIN) as u32),
        )
        .into_drawing_area();
        area.fill(&WHITE)?;
        draw(&area.margin(MARGIN, MARGIN, MARGIN, MARGIN))?;
        area.present()?;
    }
    Ok(svg)
}

fn widest<'a>(texts: impl IntoIterator<Item = &'a String>) -> i32 {
    texts.into_iter().map(|text| width(text) as i32 + 1).max().unwrap_or_default() * CHARACTER
}

fn write(area: &Area, text: &str, at: (i32, i32), side: HPos, colour: &RGBColor) -> Drawn {
    area.draw_text(text, &FONT.into_font().color(colour).pos(Pos::new(side, VPos::Center)), at)
}

fn bars(bars: &[Bar]) -> Drawn<String> {
    const LENGTH: i32 = 420;
    let (labels, (low, high)) =
        (widest(bars.iter().map(|bar| &bar.label)), range(bars.iter().map(|bar| bar.value)));
    let x = |value: f64| labels + ((value - low) / (high - low) * f64::from(LENGTH)) as i32;
    let width = bars
        .iter()
        .map(|bar| x(bar.value.max(0.0)) + widest([&bar.caption]))
        .max()
        .unwrap_or_default();
    picture((width, ROW * bars.len() as i32), |area| {
        for (middle, bar) in (ROW / 2..).step_by(ROW as usize).zip(bars) {
            let [left, right] = [bar.value.min(0.0), bar.value.max(0.0)].map(x);
            write(area, &bar.label, (labels - CHARACTER, middle), HPos::Right, &INK)?;
            area.draw(&Rectangle::new(
                [(left, middle - 13), (right, middle + 13)],
                COLOURS[0].filled(),
            ))?;
            write(area, &bar.caption, (right + CHARACTER, middle), HPos::Left, &INK)?;
        }
        Ok(())
    })
}

fn lines(area: &Area, grid: &Grid, positions: &[f64]) -> Drawn {
    let ((low, high), overhang) = (grid.range(), widest(&grid.rows) / 2);
    let (plot, legend) = area
        .split_horizontally(area.dim_in_pixel().0 as i32 - widest(&grid.columns) - overhang - 24);
    let mut chart = ChartBuilder::on(&plot)
        .x_label_area_size(ROW)
        .y_label_area_size(overhang.max(70))
        .build_cartesian_2d(0.0..1.0, low..high * 1.05)?;
    chart
        .configure_mesh()
        .disable_x_mesh()
        .x_labels(0)
        .max_light_lines(0)
        .y_label_formatter(&|&y| brief(y))
        .label_style(FONT)
        .draw()?;

    // Only real rows are labelled, and only as many as fit.
    let (corner, mut free) = (area.get_base_pixel(), i32::MIN);
    for (label, &x) in grid.rows.iter().zip(positions) {
        let (x, y) = chart.backend_coord(&(x, low));
        if x >= free {
            write(area, label, (x - corner.0, y - corner.1 + ROW / 2), HPos::Center, &INK)?;
            free = x + 2 * overhang + CHARACTER;
        }
    }
    for ((series, name), colour) in grid.columns.iter().enumerate().zip(COLOURS) {
        let points: Vec<_> = positions
            .iter()
            .zip(&grid.cells)
            .map(|(&x, row)| row[series].map(|y| (x, y)))
            .collect();
        for stretch in points.split(Option::is_none) {
            let line =
                LineSeries::new(stretch.iter().flatten().copied(), colour.filled().stroke_width(2));
            chart.draw_series(line.point_size(if points.len() <= 100 || stretch.len() == 1 {
                3
            } else {
                0
            }))?;
        }
        let y = 10 + 22 * series as i32;
        legend
            .draw(&Rectangle::new([(overhang, y - 5), (overhang + 12, y + 5)], colour.filled()))?;
        write(&legend, name, (overhang + 18, y), HPos::Left, &INK)?;
    }
    Ok(())
}

fn heatmap(grid: &Grid) -> Drawn<String> {
    let numbers: Vec<_> =
        grid.cells.iter().flatten().flatten().map(|&value| brief(value)).collect();
    let (labels, cell, (low, high)) =
        (widest(&grid.rows), widest(numbers.iter().chain(&grid.columns)) + CHARACTER, grid.range());
    let left = |column: usize| labels + cell * column as i32;
    picture((left(grid.columns.len()), ROW * (1 + grid.rows.len() as i32)), |area| {
        for (column, label) in grid.columns.iter().enumerate() {
            write(area, label, (left(column) + cell / 2, ROW / 2), HPos::Center, &INK)?;
        }
        for ((label, values), top) in
            grid.rows.iter().zip(&grid.cells).zip((ROW..).step_by(ROW as usize))
        {
            write(area, label, (labels - CHARACTER, top + ROW / 2), HPos::Right, &INK)?;
            for (column, value) in
                values.iter().enumerate().filter_map(|(column, value)| Some((column, (*value)?)))
            {
                let (heat, corners) = (
                    (value - low) / (high - low),
                    [(left(column), top), (left(column + 1) - 2, top + ROW - 2)],
                );
                area.draw(&Rectangle::new(corners, COLOURS[0].mix(0.05 + 0.95 * heat).filled()))?;
                write(
                    area,
                    &brief(value),
                    (left(column) + cell / 2, top + ROW / 2),
                    HPos::Center,
                    if heat > 0.65 { &WHITE } else { &INK },
                )?;
            }
        }
        Ok(())
    })
}

fn sankey(diagram: &Sankey) -> Drawn<String> {
    const HEIGHT: i32 = 560;
    const NODE: i32 = 14;
    const CURVE_POINTS: i32 = 24;
    let captions: Vec<_> =
        diagram.nodes.iter().map(|node| format!("{} {}", node.label, brief(node.value))).collect();
    let (stride, y) = ((widest(&captions) + 2 * NODE).max(200), |share: f64| {
        (share * f64::from(HEIGHT)).round() as i32
    });
    picture((stride * (diagram.steps as i32 - 1) + NODE + widest(&captions), HEIGHT), |area| {
        for flow in &diagram.flows {
            let from = &diagram.nodes[flow.from];
            let edge = |point: i32, below: f64| {
                let along = f64::from(point) / f64::from(CURVE_POINTS);
                let top = flow.tops[0]
                    + (flow.tops[1] - flow.tops[0]) * along * along * (3.0 - 2.0 * along);
                (
                    stride * from.step as i32 + NODE + (stride - NODE) * point / CURVE_POINTS,
                    y(top + below),
                )
            };
            let (upper, lower) = (
                (0..=CURVE_POINTS).map(|point| edge(point, 0.0)),
                (0..=CURVE_POINTS).rev().map(|point| edge(point, flow.height)),
            );
            area.draw(&Polygon::new(
                Vec::from_iter(upper.chain(lower)),
                COLOURS[from.colour % MOST_SERIES].mix(0.25),
            ))?;
        }
        for (node, caption) in diagram.nodes.iter().zip(&captions) {
            let left = stride * node.step as i32;
            let corners = [
                (left, y(node.top)),
                (left + NODE, y(node.top + node.height).max(y(node.top) + 1)),
            ];
            area.draw(&Rectangle::new(corners, COLOURS[node.colour % MOST_SERIES].filled()))?;
            write(
                area,
                caption,
                (left + NODE + 4, y(node.top + node.height / 2.0)),
                HPos::Left,
                &INK,
            )?;
        }
        Ok(())
    })
}
