//! Turns records into a table's rows, and sets the bad ones aside.

use std::ops::{AddAssign, Range};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, new_null_array};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::catalog::TableProvider;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, exec_err, plan_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::Stream;

use super::cut::{Record, RecordPlace};
use super::decode::{BadRow, decode};
use super::mapping::Mapping;
use super::settings::{Format, Settings};
use crate::dialect::loads;
use crate::frontend::error_text;
use crate::lake::{Spelling, convert};
use crate::session::BehaviorSession;
use crate::tables::{Mark, OwnTable, Scope, own_table};

/// What became of the rows of an input.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub loaded: u64,
    pub bad: u64,
    pub unselected: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, more: Self) {
        self.loaded += more.loaded;
        self.bad += more.bad;
        self.unselected += more.unselected;
    }
}

impl Tally {
    pub fn total(&self) -> u64 {
        self.loaded + self.bad + self.unselected
    }

    /// As in Doris, the rows that a filter leaves out do not count.
    pub fn exceeds(&self, ratio: f64) -> bool {
        self.bad > 0 && self.bad as f64 / (self.bad + self.loaded) as f64 > ratio
    }
}

pub struct Imported {
    pub rows: RecordBatch,
    /// In the order of the input.
    pub bad: Vec<BadRow>,
    pub tally: Tally,
}

pub struct Importer {
    pub settings: Settings,
    table: Arc<dyn TableProvider>,
    mapping: Mapping,
    state: SessionState,
}

pub fn own(table: &dyn TableProvider) -> Result<&dyn OwnTable> {
    own_table(table).ok_or_else(|| plan_datafusion_err!("only a table of CREATE TABLE is loaded"))
}

/// Runs `work` off the threads that answer queries.
pub async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let ended = SpawnedTask::spawn_blocking(work).join_unwind().await;
    ended.map_err(|error| DataFusionError::ExecutionJoin(error.into()))?
}

impl Importer {
    /// `file` has the columns of a typed file. The `session` is the load's alone.
    pub async fn new(
        session: &BehaviorSession,
        mut table: Arc<dyn TableProvider>,
        settings: Settings,
        file: Option<&Schema>,
    ) -> Result<Self> {
        for text in [&settings.columns, &settings.preceding_filter, &settings.filter] {
            text.iter().try_for_each(|text| session.check_length(text))?;
        }
        if let Some(zone) = &settings.time_zone {
            // It was parsed as a zone, so it has no quote.
            session.sql(&format!("SET time_zone = '{zone}'")).await?;
        }
        if let Some(names) = &settings.partitions {
            session.check_length(names)?;
            let names = loads::columns(names)?.into_iter().map(|partition| partition.name);
            table = own(table.as_ref())?.within(Scope::Named(names.collect()));
        }
        let (state, has_partition) =
            (session.context().state(), own(table.as_ref())?.has_partition()?);
        let mapping = Mapping::new(&settings, table.as_ref(), has_partition, file, &state).await?;
        let importer = Self { settings, table, mapping, state };
        // A type that text cannot become fails now, and not in each row.
        if file.is_none() {
            importer.text(&[])?;
        }
        Ok(importer)
    }

    /// The names of the fields, in their order.
    pub fn fields(&self) -> Vec<&str> {
        let fields = &self.mapping.input.fields()[..self.mapping.fields];
        fields.iter().map(|field| field.name().as_str()).collect()
    }

    pub fn text(&self, records: &[Record]) -> Result<Imported> {
        let names = self.fields();
        if let Format::Json(style) = &self.settings.format
            && ![0, names.len()].contains(&style.paths.len())
        {
            let (paths, names) = (style.paths.len(), names.join(", "));
            return Err(plan_datafusion_err!("jsonpaths has {paths} paths for the fields {names}"));
        }
        let decoded = decode(records, &self.settings.format, &names)?;
        let zone = self.state.config_options().execution.time_zone.as_deref();
        let spelling = Spelling { zone, is_piecemeal: true, ..Spelling::default() };
        let input = |rows: Range<usize>| {
            let mut columns = Vec::new();
            for (cells, field) in decoded.cells.iter().zip(self.mapping.input.fields()) {
                columns.push(match convert(&cells[rows.clone()], field.data_type(), &spelling) {
                    Ok(values) => values,
                    Err(_) if rows.len() == 1 && !self.settings.is_strict => {
                        new_null_array(field.data_type(), 1)
                    }
                    Err(bad) => return exec_err!("{}: {}", field.name(), bad.problem),
                });
            }
            let absent = self.mapping.defaulted.iter().map(|&at| &decoded.absent[at][rows.clone()]);
            columns.extend(absent.map(|absent| Arc::new(BooleanArray::from(absent.to_vec())) as _));
            Ok(columns)
        };
        let source = |row: usize| (decoded.sources[row].0, decoded.sources[row].1.to_owned());
        let mut imported = self.sift(decoded.sources.len(), &input, &source)?;
        imported.tally.bad += decoded.bad.len() as u64;
        imported.bad.extend(decoded.bad);
        imported.bad.sort_by_key(|bad| bad.place);
        Ok(imported)
    }

    /// `rows` are the [`fields`](Self::fields) of a typed file, after `earlier` rows.
    pub fn typed(&self, rows: &RecordBatch, earlier: u64) -> Result<Imported> {
        let input =
            |range: Range<usize>| Ok(rows.slice(range.start, range.len()).columns().to_vec());
        let source = |row: usize| {
            let values = rows.columns().iter().map(|column| array_value_to_string(column, row));
            let text = Vec::from_iter(values.map(Result::unwrap_or_default)).join(", ");
            (RecordPlace::Row(earlier + row as u64 + 1), text)
        };
        self.sift(rows.num_rows(), &input, &source)
    }

    /// Halves rows that fail together, until each bad one stands alone.
    fn sift(
        &self,
        count: usize,
        input: &dyn Fn(Range<usize>) -> Result<Vec<ArrayRef>>,
        source: &dyn Fn(usize) -> (RecordPlace, String),
    ) -> Result<Imported> {
        let (mut good, mut bad, mut waiting) =
            (Vec::new(), Vec::new(), Vec::from_iter(Some(0..count)));
        while let Some(rows) = waiting.pop() {
            match (input(rows.clone()).and_then(|input| self.mapping.apply(input)), rows.len()) {
                (Ok(mapped), _) => good.push(mapped),
                (Err(error), 0) => return Err(error),
                (Err(error), 1) => {
                    let (place, text) = source(rows.start);
                    bad.push(BadRow { place, reason: error_text(&error), text });
                }
                (Err(_), length) => {
                    let middle = rows.start + length / 2;
                    waiting.extend([middle..rows.end, rows.start..middle]);
                }
            }
        }
        let rows = concat_batches(&self.mapping.table, &good)?;
        let (loaded, left_out) = (rows.num_rows() as u64, bad.len() as u64);
        let tally = Tally { loaded, bad: left_out, unselected: count as u64 - loaded - left_out };
        Ok(Imported { rows, bad, tally })
    }

    /// Commits the `rows` and the `marks` together. `false` if another load moved a mark first.
    pub async fn land(
        &self,
        rows: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
        marks: &[Mark],
    ) -> Result<bool> {
        let rows = Box::pin(RecordBatchStreamAdapter::new(self.mapping.table.clone(), rows));
        own(self.table.as_ref())?.load(rows, marks, &self.state).await
    }
}
