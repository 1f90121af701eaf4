//! The layout of one CSV file. csv-nose proposes the delimiter, the preamble and the header; a
//! proposal that would drop a row of data is turned down here.

use csv_nose::{Header, Quote, Sniffer};
use datafusion::arrow::datatypes::{DataType, Fields};

use super::cell::{Cell, Columns, Fault};
use super::csv::Records;
use super::hive::check_delimiter;
use super::{Guess, Spelling, TextOptions, convert};

const DELIMITERS: [u8; 4] = *b",;\t|";
const SAMPLE_LINES: usize = 200;

type Row<'a> = Vec<&'a str>;

#[derive(Debug)]
pub struct Layout {
    pub delimiter: u8,
    /// The file sets its fields off with blanks, as in `a, b, c`.
    pub is_padded: bool,
    /// The header as it is written; empty without one.
    pub header: String,
    /// For each field of a row, where it is kept.
    pub slots: Vec<Option<usize>>,
}

/// The layout, and where the data starts. `None` until there is a complete row.
pub fn sniff(
    text: &str,
    last: bool,
    options: &TextOptions,
    columns: &mut Columns,
) -> Result<Option<(Layout, usize)>, Fault> {
    let lines = text.split(['\n', '\r']).filter(|line| line.contains(char::is_alphanumeric));
    let lines: Vec<_> = lines.take(SAMPLE_LINES).collect();
    let delimiter = options.delimiter.unwrap_or_else(|| delimiter(&lines));
    let is_padded =
        lines.iter().filter(|line| is_padded(line, delimiter)).count() * 2 > lines.len();
    let records = Records::read(text, 0, last, delimiter, is_padded, options)?;
    let sample = &records.all[..records.all.len().min(SAMPLE_LINES)];
    let rows: Vec<Row> = sample.iter().map(|record| records.fields(record).collect()).collect();
    if rows.is_empty() {
        return Ok(None);
    }
    if options.delimiter.is_some() {
        check_delimiter(
            text,
            delimiter,
            columns.declared.as_ref().map_or(2, |fields| fields.len()),
        )?;
    }

    let proposal = propose(&rows);
    let is_header = |at: usize| match (options.has_header, &columns.declared) {
        (Some(stated), _) => stated,
        (_, Some(fields)) => is_declared_header(&rows[at], fields, columns, &proposal),
        (_, None) => is_header(&rows[at..], &proposal),
    };
    let filled = |row: &Row| row.iter().rposition(|field| !field.is_empty());
    let is_preamble = |&rows_above: &usize| {
        rows.get(rows_above).is_some_and(|header| {
            rows[..rows_above].iter().all(|title| filled(title) < filled(header))
        }) && is_header(rows_above)
    };
    let header = [proposal.num_preamble_rows, 0].into_iter().find(is_preamble);

    let first = header.unwrap_or_default();
    let slots = bind(&rows[first], header.is_some(), columns);
    let slots = slots.map_err(|problem| Fault::new(sample[first].source.start, problem))?;
    let source = header.map_or(0..0, |header| sample[header].source.clone());
    Ok(Some((
        Layout { delimiter, is_padded, header: text[source.clone()].into(), slots },
        source.end,
    )))
}

fn delimiter(lines: &[&str]) -> u8 {
    let proposal = Sniffer::new()
        .sniff_bytes(lines.join("\n").as_bytes())
        .ok()
        .map(|found| found.dialect.delimiter);
    // The library also tries blanks and colons, of which timestamps are full.
    let lines_with =
        |delimiter: u8| lines.iter().filter(|line| line.as_bytes().contains(&delimiter)).count();
    let candidates =
        DELIMITERS.into_iter().rev().filter(|&delimiter| lines_with(delimiter) * 2 > lines.len());
    candidates
        .max_by_key(|&delimiter| (lines_with(delimiter), Some(delimiter) == proposal))
        .unwrap_or(b',')
}

fn is_padded(line: &str, delimiter: u8) -> bool {
    let mut rest =
        line.split(char::from(delimiter)).skip(1).filter(|field| !field.is_empty()).peekable();
    rest.peek().is_some() && rest.all(|field| field.starts_with(' '))
}

fn propose(rows: &[Row]) -> Header {
    // A spreadsheet pads a title to the width of the table, which hides it from the library.
    let titles = rows.iter().position(|row| row.last() != Some(&"")).unwrap_or_default();
    let line = |(index, row): (usize, &Row)| {
        let fields = row.iter().filter(|field| index >= titles || !field.is_empty());
        fields.map(|field| format!("\"{}\"", field.replace('"', ""))).collect::<Vec<_>>().join(",")
    };
    let sample = rows.iter().enumerate().map(line).collect::<Vec<_>>().join("\n");
    let found =
        Sniffer::new().delimiter(b',').quote(Quote::Some(b'"')).sniff_bytes(sample.as_bytes());
    found.map(|found| found.dialect.header).unwrap_or_default()
}

fn is_typed<'a>(values: impl IntoIterator<Item = &'a str>) -> bool {
    let mut guess = Guess::default();
    guess.observe(&Vec::from_iter(values.into_iter().map(Cell::Bare)), &Spelling::default());
    guess.data_type() != DataType::Utf8View
}

fn is_header(rows: &[Row], proposal: &Header) -> bool {
    let (first, rest) = (&rows[0], &rows[1..]);
    let below = |column: usize| {
        rest.iter().filter(|row| *row != first).filter_map(move |row| row.get(column).copied())
    };
    let labels = || (0..first.len()).filter(|&column| Cell::Bare(first[column]).value().is_some());
    let labels_a_type =
        labels().any(|column| !is_typed([first[column]]) && is_typed(below(column)));
    if first.iter().any(|&field| is_typed([field])) {
        return proposal.has_header_row && labels_a_type;
    }
    labels_a_type || !labels().any(|column| below(column).any(|value| value == first[column]))
}

fn is_declared_header(row: &Row, fields: &Fields, columns: &Columns, proposal: &Header) -> bool {
    let misfits =
        |(value, field): (&&str, &std::sync::Arc<datafusion::arrow::datatypes::Field>)| {
            (!field.data_type().is_string()).then(|| {
                convert(&[Cell::Bare(value)], field.data_type(), &Spelling::default()).is_err()
            })
        };
    let misfits: Vec<_> = row.iter().zip(fields).filter_map(misfits).collect();
    let named = row.iter().filter(|name| columns.find(name.trim()).is_some()).count();
    let has_values = row.iter().any(|&field| is_typed([field]));
    named >= row.len().min(fields.len())
        || (!has_values && (named > 0 || (proposal.has_header_row && !misfits.contains(&false))))
}

/// By name where the names match, else by position.
fn bind(first: &Row, is_header: bool, columns: &mut Columns) -> Result<Vec<Option<usize>>, String> {
    let names = names(first, is_header);
    let found: Vec<_> = names.iter().map(|name| columns.find(name)).collect();
    let (matched, width) = (found.iter().flatten().count(), columns.names.len());
    let by_name = match columns.declared {
        Some(_) => is_header && matched >= width,
        None => matched > 0 || (columns.discovers && (is_header || width == 0)),
    };
    if by_name {
        return names.iter().map(|name| columns.slot(name)).collect();
    }
    if found.iter().enumerate().any(|(at, column)| column.is_some_and(|column| column != at))
        || (is_header && names.len() != width)
    {
        let missing = (0..width).filter(|&column| !found.contains(&Some(column)));
        let missing: Vec<_> = missing.map(|column| columns.names[column].as_str()).collect();
        return Err(format!(
            "the header lacks {}; it has {}",
            missing.join(", "),
            names.join(", ")
        ));
    }
    Ok(columns.slots.clone())
}

/// A different name for each field.
fn names(first: &Row, is_header: bool) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    let name = |(position, field): (usize, &&str)| {
        let mut name = match field.trim() {
            name if is_header && !name.is_empty() => name.to_owned(),
            _ => format!("column_{position}"),
        };
        while !seen.insert(name.to_lowercase()) {
            name = format!("{name}_{position}");
        }
        name
    };
    (1..).zip(first).map(name).collect()
}
