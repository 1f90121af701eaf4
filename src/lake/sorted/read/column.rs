//! The pages of one column of a row group, as arrays of any length.

use bytes::{Buf, Bytes};
use datafusion::arrow::array::{ArrayData, ArrayRef, NullBufferBuilder, make_array};
use datafusion::arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use datafusion::arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::column::page::{Page, PageReader};
use fearless_simd::Level;

use super::codes::known_rows;

/// About the most values that a decoder adds beyond those that were asked for.
const EXCESS: usize = 512;

pub fn damaged() -> DataFusionError {
    exec_datafusion_err!("one of its pages is damaged")
}

/// Decodes the values of one page, without its NULLs. `None` means that the page is damaged.
pub trait PageDecoder: Sized {
    type Value: ArrowNativeType;
    const ENCODING: Encoding;

    fn new(bytes: Bytes) -> Option<Self>;

    /// Appends to `values` until there are `end` of them, or a few more.
    fn decode(&mut self, level: Level, values: &mut Vec<Self::Value>, end: usize) -> Option<()>;
}

/// A column that is not nested, and whose pages all have the encoding of `D`.
pub struct Column<D: PageDecoder> {
    pages: Box<dyn PageReader>,
    is_nullable: bool,
    /// The rows of the pages that are still to be opened.
    rows_ahead: usize,
    page: OpenPage<D>,
    /// The page's next values, which its decoder gave too early.
    excess: Vec<D::Value>,
}

/// What is left of a page.
struct OpenPage<D> {
    rows: usize,
    /// `None` if all rows have a value.
    known: Option<BooleanBuffer>,
    /// A page of NULLs need not have one.
    decoder: Option<D>,
}

impl<D: PageDecoder> OpenPage<D> {
    fn new(page: Page, is_nullable: bool) -> Option<Self> {
        let (rows, mut bytes) = (page.num_values() as usize, page.buffer().clone());
        let (length, may_have_nulls) = match page {
            _ if page.encoding() != D::ENCODING => return None,
            Page::DataPageV2 { def_levels_byte_len, rep_levels_byte_len: 0, num_nulls, .. } => {
                (def_levels_byte_len, num_nulls > 0)
            }
            Page::DataPage { .. } if !is_nullable => (0, false),
            Page::DataPage { def_level_encoding: Encoding::RLE, .. } => {
                (bytes.try_get_u32_le().ok()?, true)
            }
            _ => return None,
        };
        let (levels, values) = bytes.split_at_checked(length as usize)?;
        let known = if may_have_nulls { Some(known_rows(levels, rows)?) } else { None };
        Some(Self { rows, known, decoder: D::new(bytes.slice_ref(values)) })
    }

    /// Passes over so many `rows`, and says how many of them have a value.
    fn advance(&mut self, rows: usize, nulls: &mut NullBufferBuilder) -> usize {
        self.rows -= rows;
        let Some(known) = &mut self.known else {
            nulls.append_n_non_nulls(rows);
            return rows;
        };
        let passed = NullBuffer::new(known.slice(0, rows));
        *known = known.slice(rows, self.rows);
        nulls.append_buffer(&passed);
        rows - passed.null_count()
    }
}

impl<D: PageDecoder> Column<D> {
    pub fn new(pages: Box<dyn PageReader>, is_nullable: bool, rows: usize) -> Self {
        let page = OpenPage { rows: 0, known: None, decoder: None };
        Self { pages, is_nullable, rows_ahead: rows, page, excess: Vec::new() }
    }

    /// The next `rows`, as an array of a type whose values are like the decoder's. NULLs hold 0.
    pub fn read(&mut self, rows: usize, data_type: &DataType) -> Result<ArrayRef> {
        let (mut values, mut nulls) =
            (Vec::with_capacity(rows + EXCESS), NullBufferBuilder::new(rows));
        values.append(&mut self.excess);
        let mut end = 0;
        while nulls.len() < rows {
            if self.page.rows == 0 {
                // What a page has beyond its rows is padding.
                values.truncate(end);
                self.open_page()?;
            }
            end += self.page.advance(self.page.rows.min(rows - nulls.len()), &mut nulls);
            if values.len() < end {
                let decoder = self.page.decoder.as_mut();
                decoder
                    .and_then(|decoder| decoder.decode(Level::new(), &mut values, end))
                    .ok_or_else(damaged)?;
            }
        }
        self.excess.extend(values.drain(end..));
        let nulls = nulls.finish().filter(|nulls| nulls.null_count() > 0);
        if let Some(nulls) = &nulls {
            let dense = std::mem::replace(&mut values, vec![D::Value::default(); rows]);
            nulls.valid_indices().zip(dense).for_each(|(row, value)| values[row] = value);
        }
        let array = ArrayData::builder(data_type.clone()).len(rows).nulls(nulls);
        Ok(make_array(array.add_buffer(Buffer::from_vec(values)).build()?))
    }

    fn open_page(&mut self) -> Result<()> {
        // The next page can then take the memory of this one, which is in the cache.
        self.page.decoder = None;
        let page = self.pages.get_next_page()?.ok_or_else(damaged)?;
        self.rows_ahead =
            self.rows_ahead.checked_sub(page.num_values() as usize).ok_or_else(damaged)?;
        self.page = OpenPage::new(page, self.is_nullable).ok_or_else(damaged)?;
        Ok(())
    }
}
