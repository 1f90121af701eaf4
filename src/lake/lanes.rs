//! Hides the latency of a distant store: each partition of a scan opens several files at once.
//!
//! A lane is one more of DataFusion's own streams over the scan's shared queue of files. So it
//! requests just what the scan would, after all pruning, and waits with its first batch.

use std::collections::VecDeque;
use std::task::Poll;

use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;
use futures::stream::{self, FuturesUnordered};

use super::download::REQUESTS_AT_ONCE;

/// What any open file takes: buffers, decoders and a batch.
const READER_BYTES: u64 = 512 << 10;

/// What reading a file takes. A [`PartitionedFile`] carries it as an extension.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// Of memory, at any one time.
    pub bytes: u64,
    /// How many parts of it can be read without each other.
    pub parts: u64,
}

impl Footprint {
    fn of(file: &PartitionedFile) -> Self {
        file.extension().copied().unwrap_or(Self { bytes: file.object_meta.size, parts: 1 })
    }
}

/// The room that a scan has for lanes.
#[derive(Clone, Copy, Debug)]
pub struct Lanes {
    /// For each partition, beside its own stream.
    most: usize,
    bytes_each: usize,
    partitions: usize,
}

impl Lanes {
    /// `None` if the `scan` does not wait for a network, or must read its files in turn.
    /// Otherwise its large files are cut up, so that every lane finds work.
    pub fn plan(scan: &mut FileScanConfig) -> Option<Self> {
        let is_in_turn = scan.limit.is_some() || scan.preserve_order;
        if is_in_turn || scan.object_store_url.as_str().starts_with("file:") {
            return None;
        }
        let partitions = scan.file_groups.len();
        // One partition gives the rows of a file in their order.
        if partitions > 1 {
            scan.file_groups.iter_mut().for_each(cut_up);
        }
        let files = || scan.file_groups.iter().flat_map(FileGroup::iter);
        let largest = files().map(|file| Footprint::of(file).bytes).max()?;
        Some(Self {
            most: files().count().min(REQUESTS_AT_ONCE).div_ceil(partitions) - 1,
            bytes_each: largest.saturating_add(READER_BYTES).try_into().ok()?,
            partitions,
        })
    }

    /// Reserves `memory` for one partition's lanes, within a scan's `allowance`. Says how many.
    pub fn reserve(&self, memory: &MemoryReservation, allowance: usize) -> usize {
        let most = self.most.min(allowance / self.partitions / self.bytes_each);
        (0..most).take_while(|_| memory.try_grow(self.bytes_each).is_ok()).count()
    }
}

fn cut_up(group: &mut FileGroup) {
    let parts = |file: &PartitionedFile| {
        let ((start, end), parts) = (file.range(), Footprint::of(file).parts);
        let step = file.object_meta.size.div_ceil(parts.clamp(1, REQUESTS_AT_ONCE as u64)).max(1);
        let part = |from: u64| file.clone().with_range(from as i64, end.min(from + step) as i64);
        match end - start > step {
            true => (start..end).step_by(step as usize).map(part).collect(),
            false => vec![file.clone()],
        }
    };
    let statistics = group.file_statistics(None).cloned();
    *group = group.iter().flat_map(parts).collect();
    if let Some(statistics) = statistics {
        *group = std::mem::take(group).with_statistics(statistics.into());
    }
}

/// The batches of all streams. It stays with one while that has batches, since those of one file
/// share their dictionaries.
pub fn merge(
    own: SendableRecordBatchStream,
    lanes: Vec<SendableRecordBatchStream>,
    memory: MemoryReservation,
) -> SendableRecordBatchStream {
    let schema = own.schema();
    let mut waiting: FuturesUnordered<_> =
        [own].into_iter().chain(lanes).map(StreamExt::into_future).collect();
    let (mut ready, mut current) = (VecDeque::new(), None::<SendableRecordBatchStream>);
    let batches = stream::poll_fn(move |context| {
        if let Some(mut lane) = current.take() {
            match lane.poll_next_unpin(context) {
                Poll::Ready(Some(batch)) => ready.push_front((batch, lane)),
                Poll::Ready(None) => {}
                Poll::Pending => waiting.push(lane.into_future()),
            }
        }
        while let Poll::Ready(Some((batch, lane))) = waiting.poll_next_unpin(context) {
            ready.extend(batch.map(|batch| (batch, lane)));
        }
        match ready.pop_front() {
            Some((batch, lane)) => {
                current = Some(lane);
                Poll::Ready(Some(batch))
            }
            None if waiting.is_empty() => {
                memory.free();
                Poll::Ready(None)
            }
            None => Poll::Pending,
        }
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, batches))
}
