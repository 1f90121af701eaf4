//! Merges small files. Nothing is deleted that a merged file does not cover, so it may be killed at any
//! moment, and may run beside writers, queries and itself.

use std::collections::{BTreeMap, HashMap};

use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use futures::{StreamExt, TryStreamExt};
use object_store::Error::NotFound;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};

use super::CompactOptions;
use super::folder::{AT_ONCE, Folder, parquet_writer};
use crate::lake::span::{FlushSpan, LEVELS, take_covered};

/// The most that is merged into one file.
const MERGED_BYTES: u64 = 128 << 20;

type File = (FlushSpan, ObjectMeta);

/// Merges the files of a collected table, waits for the queries that may still read the small ones, and
/// deletes those.
pub async fn compact(options: CompactOptions) -> Result<()> {
    let table = Folder::open(&options.table)?;
    // A listing may miss a file that lands meanwhile and yet see the next. So one listing says how far
    // each writer has come, and a second is complete up to there.
    let earlier = table.list().await?;
    if earlier.is_empty() && !table.is_declared().await? {
        return plan_err!("there is no collected table at {}", options.table);
    }
    let mut begun = HashMap::new();
    for (span, _) in &earlier {
        let latest = begun.entry(span.writer).or_insert(span.last);
        *latest = span.last.max(*latest);
    }
    let mut files = table.list().await?;
    let mut spent = take_covered(&mut files, |(_, file)| &file.location);
    files.sort_by_key(|&(span, _)| span);
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    for (span, file) in files {
        runs.entry((file.location.parent().unwrap_or_default(), span.writer))
            .or_default()
            .push((span, file));
    }

    let mut written = 0;
    for ((folder, writer), files) in &runs {
        let Some(&begun) = begun.get(writer) else { continue };
        // The latest flush may have landed in some partitions only.
        let has_latest = files.iter().any(|(span, _)| span.last == begun);
        for (block, parts) in blocks(files, LEVELS, begun + u64::from(has_latest)) {
            match merge(&table, parts, &folder.clone().join(format!("{block}.parquet"))).await {
                // Another compaction has merged and deleted a part since the listing.
                Err(DataFusionError::ObjectStore(error)) if matches!(*error, NotFound { .. }) => {
                    continue;
                }
                merged => merged?,
            }
            spent.extend_from_slice(parts);
            written += 1;
        }
    }
    log::info!("wrote {written} merged files; {} files are covered", spent.len());
    if !spent.is_empty() {
        log::info!("deleting those in {:?}", options.grace);
        tokio::time::sleep(options.grace).await;
    }
    let spent = futures::stream::iter(spent).map(|(_, file)| Ok(file.location));
    let mut deletions = table.store.delete_stream(spent.boxed());
    while let Some(deleted) = deletions.next().await {
        match deleted {
            Ok(_) | Err(NotFound { .. }) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// The widest blocks that are worth a merge and end before `open`, the first flush that may yet land.
/// The `files` are sorted, and lie in one block of this `level`.
fn blocks(files: &[File], level: u32, open: u64) -> Vec<(FlushSpan, &[File])> {
    let [(first, _), _, ..] = files else { return Vec::new() };
    let (block, bytes) = (first.block(level), files.iter().map(|(_, file)| file.size).sum::<u64>());
    if block.last < open && bytes <= MERGED_BYTES {
        return vec![(block, files)];
    }
    let Some(level) = level.checked_sub(1) else { return Vec::new() };
    let halves = files.chunk_by(|(a, _), (b, _)| a.block(level) == b.block(level));
    halves.flat_map(|half| blocks(half, level, open)).collect()
}

async fn merge(table: &Folder, parts: &[File], merged: &Path) -> Result<()> {
    let reads: Vec<_> = (parts.iter())
        .map(|(_, file)| async { table.store.get(&file.location).await?.bytes().await })
        .collect();
    let (mut contents, mut writer) = (futures::stream::iter(reads).buffered(AT_ONCE), None);
    while let Some(bytes) = contents.try_next().await? {
        let part = ParquetRecordBatchReaderBuilder::try_new(bytes)?;
        let writer = match &mut writer {
            Some(writer) => writer,
            None => writer.insert(parquet_writer(part.schema().clone())?),
        };
        part.build()?.try_for_each(|batch| writer.write(&batch?))?;
    }
    match writer {
        Some(writer) => table.put(merged, writer.into_inner()?).await,
        None => Ok(()),
    }
}
