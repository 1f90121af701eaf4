//! The text in a picture.

use unicode_truncate::UnicodeTruncateStr;

use crate::frontend::text::escape_controls;

const LABEL_WIDTH: usize = 32;

/// A label as it is drawn: one short line that cannot steer a terminal or break XML.
pub fn shown(label: &str) -> String {
    let label = escape_controls(label.replace(['\n', '\u{fffe}', '\u{ffff}'], " "));
    match label.unicode_truncate(LABEL_WIDTH).0 {
        start if start.len() < label.len() => format!("{start}…"),
        _ => label,
    }
}

pub fn too_many(what: &str, most: usize) -> String {
    format!("this plot shows up to {most} {what}: use LIMIT or WHERE")
}

/// A number with as many decimals as matter at its size.
pub fn brief(number: f64) -> String {
    match number.abs() {
        size if size != 0.0 && !(1e-3..1e15).contains(&size) => format!("{number:.2e}"),
        size if number.fract() == 0.0 || size >= 1_000.0 => format!("{number:.0}"),
        size if size >= 10.0 => format!("{number:.1}"),
        _ => format!("{number:.3}").trim_end_matches('0').trim_end_matches('.').into(),
    }
}
