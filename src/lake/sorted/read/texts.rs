//! A text column whose pages all hold codes of its dictionary.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, DictionaryArray, StringViewArray, make_view,
};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::datatypes::{DataType, UInt32Type};
use datafusion::common::Result;
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::column::page::{Page, PageReader};

use super::codes::Codes;
use super::column::{Column, damaged};
use crate::vectors::extremes;

pub struct Texts {
    entries: ArrayRef,
    codes: Column<Codes>,
}

impl Texts {
    pub fn data_type() -> DataType {
        DataType::Dictionary(DataType::UInt32.into(), DataType::Utf8View.into())
    }

    pub fn new(mut pages: Box<dyn PageReader>, is_nullable: bool, rows: usize) -> Result<Self> {
        let Some(Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, .. }) =
            pages.get_next_page()?
        else {
            return Err(damaged());
        };
        let entries = Arc::new(entries(buf, num_values as usize)?);
        Ok(Self { entries, codes: Column::new(pages, is_nullable, rows) })
    }

    pub fn read(&mut self, rows: usize) -> Result<ArrayRef> {
        let codes = self.codes.read(rows, &DataType::UInt32)?.as_primitive::<UInt32Type>().clone();
        let most = extremes(codes.values()).map_or(0, |(_, most)| most as usize);
        if most >= self.entries.len() && codes.null_count() < rows {
            return Err(damaged());
        }
        // SAFETY: every code is below the number of entries, or every row is NULL.
        // Arrow would check them one by one, which adds a tenth to a funnel.
        #[expect(unsafe_code)]
        Ok(Arc::new(unsafe { DictionaryArray::new_unchecked(codes, self.entries.clone()) }))
    }
}

/// The texts of a dictionary's `page`, which stay where they are.
fn entries(page: Bytes, count: usize) -> Result<StringViewArray> {
    let views = views(&page, count).ok_or_else(damaged)?.into();
    let (is_ascii, buffers) = (page.is_ascii(), vec![Buffer::from(page)]);
    if !is_ascii {
        return Ok(StringViewArray::try_new(views, buffers, None)?);
    }
    // SAFETY: each view was made of the bytes of the page at its offset, and any ASCII is UTF-8.
    // Arrow would check each text on its own, which takes twenty times as long.
    #[expect(unsafe_code)]
    Ok(unsafe { StringViewArray::new_unchecked(views, buffers, None) })
}

/// Each text follows its length.
fn views(page: &[u8], count: usize) -> Option<Vec<u128>> {
    let (size, mut rest) = (u32::try_from(page.len()).ok()?, page);
    let mut views = Vec::with_capacity(count.min(page.len() / 4));
    for _ in 0..count {
        let length = rest.try_get_u32_le().ok()?;
        let offset = size - rest.len() as u32;
        views.push(make_view(rest.split_off(..length as usize)?, 0, offset));
    }
    Some(views)
}
