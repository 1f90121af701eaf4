//! The file formats of the lake, and how to tell them apart.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::catalog::Session;
use datafusion::common::config::ConfigFileType;
use datafusion::common::{Result, plan_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::arrow::ArrowFormat;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

use super::Options;
use super::listing::DataFile;
use super::text::{TextFormat, TextOptions};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "ballista", derive(serde::Serialize, serde::Deserialize))]
pub enum FormatKind {
    Parquet,
    Arrow,
    Csv,
    Json,
    Hive,
}

impl FormatKind {
    /// The names that follow STORED AS.
    pub const NAMED: [(&str, Self); 7] = [
        ("PARQUET", Self::Parquet),
        ("ARROW", Self::Arrow),
        ("CSV", Self::Csv),
        ("JSON", Self::Json),
        ("NDJSON", Self::Json),
        ("JSONFILE", Self::Json),
        ("TEXTFILE", Self::Hive),
    ];

    pub fn of_name(path: &Path) -> Option<Self> {
        let name = path.filename()?.to_lowercase();
        let mut extensions = name.rsplit('.').skip(usize::from(compression(path).is_compressed()));
        match extensions.next()? {
            "parquet" | "parq" | "pq" => Some(Self::Parquet),
            "arrow" | "feather" => Some(Self::Arrow),
            "csv" | "tsv" | "psv" => Some(Self::Csv),
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            _ => None,
        }
    }

    /// The format of `files`, by their names or else by how the first one starts.
    pub async fn detect(files: &[DataFile], store: &dyn ObjectStore) -> Result<Self> {
        let paths = files.iter().map(|file| &file.object.location);
        let mut named = paths.filter_map(|path| Some((Self::of_name(path)?, path)));
        if let Some((kind, path)) = named.next() {
            return match named.find(|&(other, _)| other != kind) {
                Some((_, other)) => plan_err!(
                    "{path} and {other} have different formats: choose with a pattern like 'folder/*.parquet'"
                ),
                None => Ok(kind),
            };
        }
        let Some(DataFile { object, .. }) = files.first() else { return Ok(Self::Csv) };
        Ok(match &store.get_range(&object.location, 0..object.size.min(4)).await?[..] {
            b"PAR1" => Self::Parquet,
            [b'{' | b'[', ..] | [0xef, 0xbb, 0xbf, b'{' | b'['] => Self::Json,
            _ => Self::Csv,
        })
    }

    /// `inferred` says that no columns were declared, so that the types are our guess.
    pub fn format(
        self,
        options: &Options,
        inferred: bool,
        session: &dyn Session,
    ) -> Result<Arc<dyn FileFormat>> {
        Ok(match self {
            Self::Parquet => {
                let mut all = session.default_table_options();
                all.set_config_format(ConfigFileType::PARQUET);
                options.iter().try_for_each(|(key, value)| all.set(key, value))?;
                Arc::new(ParquetFormat::new().with_options(all.parquet))
            }
            Self::Arrow => match options.keys().next() {
                Some(key) => return plan_err!("{key} is not an option of Arrow files"),
                None => Arc::new(ArrowFormat),
            },
            _ => Arc::new(TextFormat::new(TextOptions::parse(self, options, inferred)?)),
        })
    }
}

pub async fn file_schema(
    format: &dyn FileFormat,
    session: &dyn Session,
    store: &Arc<dyn ObjectStore>,
    file: &ObjectMeta,
) -> Result<SchemaRef> {
    if !format.is::<ArrowFormat>() {
        return format.infer_schema(session, store, std::slice::from_ref(file)).await;
    }
    // From a remote store, DataFusion cannot skip the padding that its own writer puts after the magic.
    let start = store.get_range(&file.location, 0..file.size.min(1 << 20)).await?;
    let padding = start
        .chunks(8)
        .take_while(|word| matches!(*word, b"ARROW1\0\0" | [0, 0, 0, 0, 0, 0, 0, 0]));
    Ok(StreamReader::try_new(&start[8 * padding.count()..], None)?.schema())
}

/// Each file has its own, so that compressed and plain files can share a folder.
pub fn compression(path: &Path) -> FileCompressionType {
    match path.extension().map(str::to_lowercase).as_deref() {
        Some("gz" | "gzip") => FileCompressionType::GZIP,
        Some("zst" | "zstd") => FileCompressionType::ZSTD,
        Some("bz2") => FileCompressionType::BZIP2,
        Some("xz") => FileCompressionType::XZ,
        _ => FileCompressionType::UNCOMPRESSED,
    }
}

/// The format and the compression that the name of a COPY's target stands for.
pub fn copy_format(target: &Path) -> (Option<&'static str>, FileCompressionType) {
    let kind = FormatKind::of_name(target);
    (
        FormatKind::NAMED.iter().find(|&&(_, named)| Some(named) == kind).map(|&(name, _)| name),
        compression(target),
    )
}
