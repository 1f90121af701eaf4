//! How a load reads its input: Stream Load's headers, and a job's clauses and properties.

use std::str::FromStr;

use datafusion::arrow::array::timezone::Tz;
use datafusion::common::{Result, plan_datafusion_err, plan_err};

use crate::lake::Options;
use crate::lake::json_path::JsonPath;

/// Doris's settings that only tune it.
const WITHOUT_EFFECT: [&str; 11] = [
    "comment",
    "desired_concurrent_number",
    "enable_profile",
    "exec_mem_limit",
    "fuzzy_parse",
    "group_commit",
    "load_to_single_tablet",
    "memtable_on_sink_node",
    "num_as_string",
    "send_batch_parallelism",
    "load_stream_per_node",
];

/// Settings that are taken only with the value that changes nothing.
const AT_DEFAULT: [(&str, &str); 5] = [
    ("empty_field_as_null", "false"),
    ("merge_type", "append"),
    ("partial_columns", "false"),
    ("two_phase_commit", "false"),
    ("unique_key_update_mode", "upsert"),
];

#[derive(Clone)]
pub enum Format {
    Csv(CsvStyle),
    Json(JsonStyle),
    /// A file that names and types its columns, by its extension.
    Typed(String),
}

#[derive(Clone)]
pub struct CsvStyle {
    pub separator: String,
    pub line_end: String,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    pub trims_double_quotes: bool,
    pub skipped_lines: u64,
}

#[derive(Clone)]
pub struct JsonStyle {
    pub paths: Vec<String>,
    pub root: Option<String>,
    /// Whether the elements of an array are rows.
    pub strips_array: bool,
    /// What ends a document. `None` lets the input's first line decide.
    pub by_line: Option<bool>,
    pub line_end: String,
}

#[derive(Clone)]
pub struct Settings {
    pub format: Format,
    pub columns: Option<String>,
    pub preceding_filter: Option<String>,
    pub filter: Option<String>,
    pub partitions: Option<String>,
    /// Otherwise a value that does not fit its column becomes NULL.
    pub is_strict: bool,
    pub time_zone: Option<String>,
}

/// Settings that are yet to be read.
pub struct Given(pub Options);

impl Given {
    pub fn text(&mut self, name: &str) -> Option<String> {
        self.0.remove(name).filter(|value| !value.is_empty())
    }

    fn parsed<T>(
        &mut self,
        name: &str,
        wanted: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(text) = self.text(name) else { return Ok(None) };
        let wrong = || plan_datafusion_err!("{name} must be {wanted}, not '{text}'");
        parse(&text).map(Some).ok_or_else(wrong)
    }

    pub fn number<T: FromStr>(&mut self, name: &str) -> Result<Option<T>> {
        self.parsed(name, "a whole number in its range", |text| text.parse().ok())
    }

    pub fn ratio(&mut self, name: &str) -> Result<Option<f64>> {
        let parse = |text: &str| text.parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
        self.parsed(name, "from 0 to 1", parse)
    }

    fn flag(&mut self, name: &str) -> Result<Option<bool>> {
        self.parsed(name, "true or false", |text| text.to_lowercase().parse().ok())
    }

    fn byte(&mut self, name: &str) -> Result<Option<u8>> {
        self.parsed(name, "one ASCII character", |text| match unescaped(text)?.as_bytes() {
            &[byte] => Some(byte),
            _ => None,
        })
    }

    fn delimiter(&mut self, name: &str, default: &str) -> Result<String> {
        Ok(self
            .parsed(name, r"text, or UTF-8 in the form \x01", unescaped)?
            .unwrap_or(default.into()))
    }
}

/// Reads `\t`, `\n`, `\r` and hexadecimal bytes such as `\x01` or `\x0102`.
fn unescaped(text: &str) -> Option<String> {
    if !text.starts_with(r"\x") && !text.starts_with(r"\X") {
        return Some(text.replace(r"\t", "\t").replace(r"\n", "\n").replace(r"\r", "\r"));
    }
    let digits = text.to_lowercase().replace(r"\x", "");
    let byte = |at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
    let bytes = (0..digits.len()).step_by(2).map(byte).collect::<Option<_>>()?;
    String::from_utf8(bytes).ok().filter(|text| !text.is_empty())
}

impl Settings {
    /// Refuses what is left of the `given` settings, so the caller takes its own out first.
    pub fn read(mut given: Given) -> Result<Self> {
        let is_zone = |text: &str| text.parse::<Tz>().is_ok().then(|| text.to_owned());
        let settings = Self {
            format: Format::read(&mut given)?,
            columns: given.text("columns"),
            preceding_filter: given.text("preceding_filter"),
            filter: given.text("where"),
            partitions: given.text("partitions").or_else(|| given.text("partition")),
            is_strict: given.flag("strict_mode")?.unwrap_or(true),
            time_zone: given.parsed("timezone", "like Asia/Shanghai or +08:00", is_zone)?,
        };
        let is_harmless = |(name, value): &(&String, &String)| {
            WITHOUT_EFFECT.contains(&name.as_str())
                || AT_DEFAULT.contains(&(name.as_str(), value.to_lowercase().as_str()))
        };
        match given.0.iter().find(|setting| !is_harmless(setting)) {
            Some((name, _)) => plan_err!("{name} is not supported, and could change the result"),
            None => Ok(settings),
        }
    }
}

impl Format {
    fn read(given: &mut Given) -> Result<Self> {
        let name = given.text("format").map_or("csv".into(), |name| name.to_lowercase());
        let quote = given.byte("enclose")?;
        let mut csv = CsvStyle {
            separator: given.delimiter("column_separator", "\t")?,
            line_end: given.delimiter("line_delimiter", "\n")?,
            quote,
            // A doubled quote needs no escape, and one outside quotes is a letter.
            escape: given.byte("escape")?.filter(|&escape| Some(escape) != quote),
            trims_double_quotes: given.flag("trim_double_quotes")?.unwrap_or(false),
            skipped_lines: 0,
        };
        let is_path = |text: &str| JsonPath::parse(text).is_ok();
        let paths = |text: &str| {
            let paths: Vec<String> = serde_json::from_str(text).ok()?;
            paths.iter().all(|path| is_path(path)).then_some(paths)
        };
        let strips_array = given.flag("strip_outer_array")?;
        let by_line = given.flag("read_json_by_line")?;
        csv.skipped_lines = match name.as_str() {
            "csv" => given.number("skip_lines")?.unwrap_or(0),
            "csv_with_names" | "csv_with_names_and_types" => {
                given.text("skip_lines");
                1 + u64::from(name.ends_with("types"))
            }
            "json" => {
                let paths = given.parsed("jsonpaths", r#"like ["$.a", "$.b[0]"]"#, paths)?;
                let root = |text: &str| is_path(text).then(|| text.to_owned());
                return Ok(Self::Json(JsonStyle {
                    strips_array: paths.is_none() || strips_array == Some(true),
                    paths: paths.unwrap_or_default(),
                    root: given.parsed("json_root", "like $.rows", root)?,
                    by_line,
                    line_end: csv.line_end,
                }));
            }
            "parquet" | "orc" => return Ok(Self::Typed(name)),
            _ => {
                return plan_err!(
                    "the format {name} is not supported: use csv, json, parquet or orc"
                );
            }
        };
        Ok(Self::Csv(csv))
    }
}
