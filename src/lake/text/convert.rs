//! Turns a column's cells into an array, or says which cell does not fit.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::sync::Arc;

use chrono::{DateTime, NaiveTime, Timelike, Utc};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{
    Array, ArrayRef, Float64Array, Int64Array, ListArray, StringViewArray, StringViewBuilder,
    StructArray,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, TimeUnit};
use datafusion::arrow::error::ArrowError;

use super::cell::{Block, Cell, Columns, excerpt};
use super::guess::{fits_double, is_plain_number, proves_decimal_comma};
use super::json::{read_array, read_object};
use super::moment::{Moment, is_instant};
use super::spelling::Spelling;
use crate::kernel::calendar::{Clock, Days};

#[derive(Debug)]
pub struct Bad {
    pub row: usize,
    pub problem: String,
}

impl From<ArrowError> for Bad {
    fn from(error: ArrowError) -> Self {
        Self { row: 0, problem: error.to_string() }
    }
}

/// Continues a sentence that starts with the value; `None` for "is not of this type".
type Why = Option<&'static str>;

pub fn convert(cells: &[Cell], data_type: &DataType, spelling: &Spelling) -> Result<ArrayRef, Bad> {
    let column = CellColumn { cells, data_type, spelling };
    let parsed: ArrayRef = match data_type {
        DataType::List(element) => return column.lists(element),
        DataType::Struct(fields) => return column.structs(fields),
        _ if data_type.is_string() => Arc::new(column.texts()),
        DataType::Timestamp(..) | DataType::Date32 => Arc::new(column.times()?),
        DataType::Int64 | DataType::Int32 | DataType::Int16 | DataType::Int8 => {
            Arc::new(column.integers()?)
        }
        _ if data_type.is_floating() => Arc::new(column.floats()?),
        _ => Arc::new(column.others()?),
    };
    let array = cast(&parsed, data_type)?;
    if array.null_count() == parsed.null_count() {
        return Ok(array);
    }
    let row = (0..cells.len()).find(|&row| array.is_null(row) && parsed.is_valid(row));
    Err(column.bad(row.unwrap_or_default(), None))
}

struct CellColumn<'a> {
    cells: &'a [Cell<'a>],
    data_type: &'a DataType,
    spelling: &'a Spelling<'a>,
}

impl CellColumn<'_> {
    fn bad(&self, row: usize, why: Why) -> Bad {
        let text = excerpt(self.cells[row].text().unwrap_or_default());
        let why = why.map_or_else(|| format!("is not of type {}", self.data_type), String::from);
        Bad { row, problem: format!("'{text}' {why}") }
    }

    #[inline]
    fn parse<T: Default>(
        &self,
        mut parse: impl FnMut(&str) -> Result<T, Why>,
    ) -> Result<(Vec<T>, Option<NullBuffer>), Bad> {
        let (mut values, mut complete) = (Vec::with_capacity(self.cells.len()), true);
        for (row, cell) in self.cells.iter().enumerate() {
            values.push(match cell.value() {
                Some(text) => parse(text).map_err(|why| self.bad(row, why))?,
                None => {
                    complete = false;
                    T::default()
                }
            });
        }
        Ok((values, (!complete).then(|| self.nulls())))
    }

    fn nulls(&self) -> NullBuffer {
        self.cells.iter().map(|cell| cell.value().is_some()).collect()
    }

    fn values(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().filter_map(Cell::value)
    }

    fn texts(&self) -> StringViewArray {
        let mut texts = StringViewBuilder::with_capacity(self.cells.len());
        self.cells.iter().for_each(|cell| texts.append_option(cell.text()));
        texts.finish()
    }

    fn integers(&self) -> Result<Int64Array, Bad> {
        let (values, nulls) = self.parse(|text| match text.parse() {
            _ if self.spelling.inferred && !is_plain_number(text) => Err(None),
            Ok(integer) => Ok(integer),
            Err(_) if let Ok(flag) = text.parse::<bool>() => Ok(flag.into()),
            // pandas writes a column of integers so once it holds a NULL.
            Err(_) => text.strip_suffix(".0").and_then(|whole| whole.parse().ok()).ok_or(None),
        })?;
        Ok(Int64Array::new(values.into(), nulls))
    }

    /// Gives a reader that puts a point for a decimal comma, if some value shows that it is one.
    fn with_point(&self) -> impl Fn(&str) -> Cow<'_, str> {
        let Spelling { decimal_comma, inferred, .. } = *self.spelling;
        let proves = |text: &str| proves_decimal_comma(text) || (inferred && text.contains(','));
        let has_commas = decimal_comma && self.values().any(proves);
        // Beside decimal commas a point would set off thousands, so it is made to fail.
        move |text| {
            if has_commas { text.replace('.', "'").replace(',', ".").into() } else { text.into() }
        }
    }

    fn floats(&self) -> Result<Float64Array, Bad> {
        let with_point = self.with_point();
        let (values, nulls) = self.parse(|text| {
            let text = with_point(text);
            let fits = |number: &f64| match self.data_type {
                DataType::Float32 => number.is_finite() == (*number as f32).is_finite(),
                _ => !self.spelling.inferred || fits_double(&text),
            };
            text.parse().ok().filter(fits).ok_or(None)
        })?;
        Ok(Float64Array::new(values.into(), nulls))
    }

    /// Text for Arrow to cast.
    fn others(&self) -> Result<StringViewArray, Bad> {
        if self.spelling.inferred {
            let is_boolean =
                |text: &str| ["true", "false"].iter().any(|word| text.eq_ignore_ascii_case(word));
            let fits = if self.data_type.is_numeric() { is_plain_number } else { is_boolean };
            self.parse(|text| fits(text).then_some(()).ok_or(None))?;
        }
        let with_point = self.with_point();
        // Arrow reads no exponent in a decimal, and Python writes 0.00005 with one.
        let has_exponent = |text: &&str| self.data_type.is_decimal() && text.contains(['e', 'E']);
        let spelled = |text| match Some(text).filter(has_exponent).map(str::parse::<f64>) {
            Some(Ok(number)) => number.to_string().into(),
            _ => with_point(text),
        };
        Ok(self.cells.iter().map(|cell| cell.value().map(spelled)).collect())
    }

    /// Ticks of the type's unit.
    fn times(&self) -> Result<Int64Array, Bad> {
        let format = self.spelling.timestamp_format;
        let own_zone = match self.data_type {
            DataType::Timestamp(_, zone) => zone.as_deref(),
            _ => None,
        };
        let zone = self.spelling.zone.or(own_zone).filter(|zone| *zone != "UTC");
        let zone = zone.map(str::parse::<Tz>).transpose()?;
        let mut days = zone.map(|zone| Days::new(Clock { zone, ticks_per_second: 1 }));
        let mut place = |text: &str, moment: DateTime<Utc>| {
            let Some(days) = &mut days else { return Some(moment) };
            let seconds = match (is_instant(text, format), own_zone) {
                (true, None) => days.wall_clock(moment.timestamp())?,
                (false, Some(_)) => days.instant(moment.timestamp())?,
                _ => return Some(moment),
            };
            DateTime::from_timestamp(seconds, moment.nanosecond())
        };
        let read = |text: &str| Moment::read(text, format, &Utc).or_else(|| self.read_digits(text));
        let order = LazyCell::new(|| {
            self.spelling.date_order.or_else(|| self.values().find_map(|text| read(text)?.proves()))
        });
        let (ticks, nulls) = self.parse(|text| {
            let order = || if self.spelling.is_piecemeal { read(text)?.proves() } else { *order };
            let moment = read(text).ok_or(None)?.resolve(order).ok_or_else(|| match order() {
                Some(_) => "has its day and month in another order than the rest of the column",
                None if self.spelling.is_piecemeal => {
                    "may have the day or the month first: read it with str_to_date in columns"
                }
                None => {
                    "may have the day or the month first: set 'format.date_order' to 'dmy' or 'mdy'"
                }
            })?;
            let (ticks, is_exact) = self.ticks(&place(text, moment).ok_or(None)?);
            ticks.filter(|_| is_exact || !self.spelling.inferred).ok_or(None)
        })?;
        Ok(Int64Array::new(ticks.into(), nulls))
    }

    /// 20240501 and 20240501103000 are times only in a column that was declared so.
    #[cold]
    fn read_digits(&self, text: &str) -> Option<Moment<Utc>> {
        let format = match text.len() {
            _ if self.spelling.inferred => return None,
            8 => "%Y%m%d",
            14 => "%Y%m%d%H%M%S",
            _ => return None,
        };
        Moment::read(text, Some(format), &Utc)
    }

    #[inline]
    fn ticks(&self, moment: &DateTime<Utc>) -> (Option<i64>, bool) {
        let DataType::Timestamp(unit, _) = self.data_type else {
            return (
                Some(moment.date_naive().to_epoch_days().into()),
                moment.time() == NaiveTime::MIN,
            );
        };
        let (ticks, nanoseconds) = match unit {
            TimeUnit::Second => (Some(moment.timestamp()), 1_000_000_000),
            TimeUnit::Millisecond => (Some(moment.timestamp_millis()), 1_000_000),
            TimeUnit::Microsecond => (Some(moment.timestamp_micros()), 1_000),
            TimeUnit::Nanosecond => (moment.timestamp_nanos_opt(), 1),
        };
        (ticks, moment.naive_utc().nanosecond().is_multiple_of(nanoseconds))
    }

    fn lists(&self, element: &FieldRef) -> Result<ArrayRef, Bad> {
        let (mut elements, mut ends) = (Vec::new(), vec![0]);
        for (row, cell) in self.cells.iter().enumerate() {
            if let Some(text) = cell.value() {
                read_array(text, &mut elements).map_err(|_| self.bad(row, None))?;
            }
            ends.push(elements.len() as i32);
        }
        let in_row =
            |bad: Bad| Bad { row: ends.partition_point(|&end| end as usize <= bad.row) - 1, ..bad };
        let values = convert(&elements, element.data_type(), self.spelling).map_err(in_row)?;
        Ok(Arc::new(ListArray::try_new(
            element.clone(),
            OffsetBuffer::new(ends.into()),
            values,
            Some(self.nulls()),
        )?))
    }

    fn structs(&self, fields: &Fields) -> Result<ArrayRef, Bad> {
        let mut keys =
            Columns::new(fields, &Vec::from_iter(0..fields.len()), self.spelling.inferred);
        let mut members = Block::new(fields.len());
        for (row, cell) in self.cells.iter().enumerate() {
            if let Some(text) = cell.value() {
                read_object(text, &mut members, &mut keys)
                    .map_err(|stop| Bad { row, problem: stop.problem() })?;
            }
            members.end_row(0);
        }
        let member = |(field, cells): (&FieldRef, &Vec<Cell>)| {
            convert(cells, field.data_type(), self.spelling)
        };
        let arrays = fields.iter().zip(&members.columns).map(member).collect::<Result<_, _>>()?;
        Ok(Arc::new(StructArray::try_new_with_length(
            fields.clone(),
            arrays,
            Some(self.nulls()),
            self.cells.len(),
        )?))
    }
}
