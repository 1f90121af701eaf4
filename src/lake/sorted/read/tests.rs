//! What the `parquet` crate writes comes back as it was, and damage is refused.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{
    ArrayRef, AsArray, Date32Array, Float64Array, Int64Array, RecordBatch, StringArray, UInt32Array,
};
use datafusion::arrow::compute::{cast, concat_batches, take};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::Result;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::basic::{Compression, Encoding};
use datafusion::parquet::column::page::Page;
use datafusion::parquet::file::metadata::PageIndexPolicy;
use datafusion::parquet::file::properties::{
    WriterProperties, WriterPropertiesBuilder, WriterVersion,
};
use datafusion::parquet::file::reader::{FileReader, SerializedFileReader};
use object_store::ObjectMeta;
use object_store::path::Path;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::codes::{Codes, known_rows};
use super::column::PageDecoder;
use super::deltas::Deltas;
use super::file::OpenFile;
use super::stored::StoredBytes;
use super::texts::Texts;
use crate::lake::parquet::DiskFile;
use crate::vectors::levels;

fn properties() -> WriterPropertiesBuilder {
    let all = WriterProperties::builder().set_writer_version(WriterVersion::PARQUET_2_0);
    ["number", "day"].into_iter().fold(all, |all, column| {
        all.set_column_dictionary_enabled(column.into(), false)
            .set_column_encoding(column.into(), Encoding::DELTA_BINARY_PACKED)
    })
}

fn write(rows: &RecordBatch, properties: WriterPropertiesBuilder) -> Bytes {
    let mut writer =
        ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties.build())).unwrap();
    writer.write(rows).unwrap();
    writer.into_inner().unwrap().into()
}

fn one_column(name: &str, values: ArrayRef) -> RecordBatch {
    RecordBatch::try_from_iter([(name, values)]).unwrap()
}

/// The file as a scan under our operator opens it, with its texts as dictionaries.
fn open(file: &Bytes, has_index: bool) -> OpenFile {
    let options =
        ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::from(has_index));
    let mut schema =
        ArrowReaderMetadata::load(file, options.clone()).unwrap().schema().as_ref().clone();
    let dictionary = DataType::Dictionary(DataType::UInt32.into(), DataType::Utf8.into());
    schema.fields = (schema.fields.iter())
        .map(|field| match field.data_type() {
            DataType::Utf8 => field.as_ref().clone().with_data_type(dictionary.clone()),
            _ => field.as_ref().clone(),
        })
        .collect();
    OpenFile::new(ArrowReaderMetadata::load(file, options.with_schema(schema.into())).unwrap())
}

fn read(open: &OpenFile, bytes: &StoredBytes, batch_rows: usize) -> Result<Vec<RecordBatch>> {
    let (columns, mut batches) = (Vec::from_iter(0..open.schema.fields().len()), Vec::new());
    for group in 0..open.footer.metadata().num_row_groups() {
        for batch in open.batches(group, &columns, bytes, batch_rows)? {
            batches.push(batch?);
        }
    }
    Ok(batches)
}

fn in_memory(file: &Bytes) -> StoredBytes {
    StoredBytes::Fetched([(0, file.clone())].into())
}

/// Places below `distinct`, in runs of many lengths.
fn places(random: &mut StdRng, rows: usize, distinct: u32, nulls: f64) -> UInt32Array {
    let (mut places, longest) = (Vec::new(), *[1, 12, 80, 2_000].choose(random).unwrap());
    while places.len() < rows {
        let place = (!random.random_bool(nulls)).then(|| random.random_range(0..distinct));
        places.extend(std::iter::repeat_n(place, random.random_range(1..=longest)));
    }
    UInt32Array::from_iter(&places[..rows])
}

fn random_rows(random: &mut StdRng) -> RecordBatch {
    let (rows, distinct) = (random.random_range(1..3_000), 1 << random.random_range(0..10));
    let (shift, stem) =
        (random.random_range(0..64), *["", "u", "a longer text ", "é"].choose(random).unwrap());
    let numbers = Vec::from_iter((0..distinct).map(|_| random.random::<i64>() >> shift));
    let texts = numbers.iter().map(|number| format!("{stem}{number}").replace('0', ""));
    let days = numbers.iter().map(|&number| number as i32);
    let amounts = numbers.iter().map(|&number| number as f64);
    let columns: [(_, ArrayRef); _] = [
        ("text", Arc::new(StringArray::from_iter_values(texts))),
        ("amount", Arc::new(Float64Array::from_iter_values(amounts))),
        ("day", Arc::new(Date32Array::from_iter_values(days))),
        ("number", Arc::new(Int64Array::from(numbers))),
    ];
    let columns = columns.map(|(name, values)| {
        let nulls = *[0.0, 0.0, 0.05, 0.5, 1.0].choose(random).unwrap();
        let values = take(&values, &places(random, rows, distinct, nulls), None).unwrap();
        (name, values, nulls > 0.0 || random.random())
    });
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

#[test]
fn rows_come_back_from_any_pages_in_any_batches() {
    let (random, folder) = (&mut StdRng::seed_from_u64(1), tempfile::tempdir().unwrap());
    for case in 0..300 {
        let rows = random_rows(random);
        let properties = properties()
            .set_writer_version([WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0][case % 2])
            .set_compression([Compression::LZ4_RAW, Compression::UNCOMPRESSED][case / 2 % 2])
            .set_max_row_group_row_count(Some(random.random_range(200..4_000)))
            .set_write_batch_size(random.random_range(10..300))
            .set_data_page_row_count_limit(random.random_range(10..2_000));
        let file = write(&rows, properties);
        let (open, mut bytes) = (open(&file, case % 3 > 0), in_memory(&file));
        if case % 3 == 1 {
            let path = folder.path().join("file.parquet");
            std::fs::write(&path, &file).unwrap();
            let object = ObjectMeta {
                location: Path::from_filesystem_path(path).unwrap(),
                last_modified: Default::default(),
                size: file.len() as u64,
                e_tag: None,
                version: None,
            };
            let file = DiskFile::new(&object).unwrap().into();
            bytes = StoredBytes::OnDisk { file, scanned: Default::default() };
        }
        let own = Vec::from_iter(open.decodings.iter().map(Option::is_some));
        assert_eq!(own, [true, false, true, true], "case {case}");
        assert_eq!(open.schema.field(0).data_type(), &Texts::data_type());

        let batches = read(&open, &bytes, *[7, 100, 1_024, 5_000].choose(random).unwrap()).unwrap();
        let plain = |batch: &RecordBatch| {
            let mut columns = batch.columns().to_vec();
            columns[0].to_data().validate_full().unwrap();
            columns[0] = cast(&columns[0], &DataType::Utf8).unwrap();
            RecordBatch::try_new(rows.schema(), columns).unwrap()
        };
        let batches = Vec::from_iter(batches.iter().map(plain));
        assert_eq!(concat_batches(&rows.schema(), &batches).unwrap(), rows, "case {case}");
    }
}

/// The values of the one page of a column without NULLs.
fn page(name: &str, values: ArrayRef) -> Bytes {
    let properties = properties().set_data_page_row_count_limit(usize::MAX);
    let file = SerializedFileReader::new(write(&one_column(name, values), properties)).unwrap();
    let mut pages = file.get_row_group(0).unwrap().get_column_page_reader(0).unwrap();
    pages
        .find(|page| page.as_ref().is_ok_and(Page::is_data_page))
        .unwrap()
        .unwrap()
        .buffer()
        .clone()
}

/// What the `page` decodes to, which must be the same with every set of instructions.
fn decoded<D: PageDecoder>(page: &Bytes, count: usize) -> Option<Vec<D::Value>> {
    let mut all = Vec::from_iter(levels().into_iter().map(|level| {
        let mut values = Vec::new();
        D::new(page.clone())?.decode(level, &mut values, count)?;
        Some(values[..count].to_vec())
    }));
    all.dedup();
    assert_eq!(all.len(), 1);
    all.remove(0)
}

#[test]
fn numbers_of_every_width_are_unpacked() {
    let mut random = StdRng::seed_from_u64(2);
    for width in 0..=64 {
        let numbers = (0..700).scan(0_i64, |sum, _| {
            *sum = sum.wrapping_add_unsigned(random.random::<u64>().unbounded_shr(64 - width));
            Some(*sum)
        });
        let numbers = Int64Array::from_iter_values(numbers);
        let expected = Vec::from_iter(numbers.values().iter().map(|&number| number as u64));
        let days: Date32Array = numbers.unary(|number| number as i32);
        let low = Vec::from_iter(expected.iter().map(|&number| number as u32));
        assert_eq!(decoded::<Deltas<u64>>(&page("number", Arc::new(numbers)), 700), Some(expected));
        assert_eq!(decoded::<Deltas<u32>>(&page("day", Arc::new(days)), 700), Some(low));
    }
    // A dictionary numbers its entries as they come.
    for width in 0..=16 {
        let again = places(&mut random, 500, 1 << width, 0.0);
        let codes = Vec::from_iter((0..1 << width).chain(again.values().iter().copied()));
        let page = page("code", Arc::new(UInt32Array::from(codes.clone())));
        assert_eq!(
            (u32::from(page[0]), decoded::<Codes>(&page, codes.len())),
            (width, Some(codes))
        );
    }
}

#[test]
fn a_damaged_page_is_no_panic_and_a_short_one_no_result() {
    let random = &mut StdRng::seed_from_u64(3);
    let numbers = cast(&places(random, 600, 100_000, 0.0), &DataType::Int64).unwrap();
    let days = numbers.as_primitive::<Int64Type>().unary(|number| number as i32) as Date32Array;
    let pages =
        [page("code", numbers.clone()), page("number", numbers), page("day", Arc::new(days))];
    for case in 0..3_000 {
        let mut page = pages[case % 3].to_vec();
        let is_short = case % 2 == 0;
        if is_short {
            page.truncate(random.random_range(0..page.len()));
        } else {
            let place = random.random_range(0..page.len().min(12));
            page[place..]
                .iter_mut()
                .take(random.random_range(1..9))
                .for_each(|byte| *byte = random.random());
        }
        let page = Bytes::from(page);
        let is_read = match case % 3 {
            0 => decoded::<Codes>(&page, 600).is_some(),
            1 => decoded::<Deltas<u64>>(&page, 600).is_some(),
            _ => decoded::<Deltas<u32>>(&page, 600).is_some(),
        };
        assert!(!(is_short && is_read), "case {case}");
        assert!(known_rows(&page, 600).is_none_or(|known| known.len() == 600));
    }
}

#[test]
fn a_code_without_an_entry_and_a_text_that_is_none_are_refused() {
    let texts = StringArray::from_iter_values(["first", "second", "third"].repeat(8));
    let sound = write(&one_column("text", Arc::new(texts)), properties());
    let open = open(&sound, false);
    let with = |place: usize| {
        let mut file = sound.to_vec();
        file[place] = 0xff;
        read(&open, &in_memory(&file.into()), 100).unwrap_err().to_string()
    };
    let last_codes = open.ranges(0, &[0])[0].end as usize - 1;
    assert!(with(last_codes).contains("damaged"));
    let letter = sound.windows(6).position(|bytes| bytes == b"second").unwrap();
    assert!(with(letter).contains("UTF-8"));
    assert!(with(letter - 1).contains("damaged"));
}
