//! Lists the objects under a prefix. A long listing is split by folder, so that its pages need not
//! wait for each other, and a folder that nobody asks for is never listed.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, Result};

use super::download::REQUESTS_AT_ONCE;

/// What S3 and Google list in one request.
const PAGE: usize = 1_000;
/// If one page spans more folders, they are too small for a request each.
const MOST_FOLDERS_ON_A_PAGE: usize = 50;

#[derive(Clone, Debug, Default)]
pub struct Walk {
    pub found: Vec<ObjectMeta>,
    /// Folders that are yet to be listed.
    pub unlisted: Vec<Path>,
}

impl Walk {
    /// Lists everything, if that is quick.
    pub async fn begin(store: &dyn ObjectStore, prefix: &Path, is_local: bool) -> Result<Self> {
        let mut objects = store.list(Some(prefix)).fuse();
        let mut found: Vec<_> = objects.by_ref().take(PAGE).try_collect().await?;
        let folders = found.iter().filter_map(|object| {
            let mut parts = object.location.prefix_match(prefix)?;
            parts.next().filter(|_| parts.next().is_some())
        });
        let folders = folders.collect::<HashSet<_>>().len();
        if !is_local && found.len() == PAGE && (1..=MOST_FOLDERS_ON_A_PAGE).contains(&folders) {
            let top = store.list_with_delimiter(Some(prefix)).await?;
            return Ok(Self { found: top.objects, unlisted: top.common_prefixes });
        }
        found.extend(objects.try_collect::<Vec<_>>().await?);
        Ok(Self { found, unlisted: Vec::new() })
    }

    /// Lists the folders that `choose` marks among the unlisted ones, until it marks none.
    pub async fn extend(
        &mut self,
        store: &dyn ObjectStore,
        mut choose: impl FnMut(&[Path]) -> Vec<bool>,
    ) -> Result<()> {
        loop {
            self.unlisted.sort();
            let mut marks = choose(&self.unlisted).into_iter();
            let chosen =
                Vec::from_iter(self.unlisted.extract_if(.., |_| marks.next() == Some(true)));
            if chosen.is_empty() {
                return Ok(());
            }
            let walks =
                Vec::from_iter(chosen.iter().map(|folder| Self::begin(store, folder, false)));
            let mut walks = stream::iter(walks).buffer_unordered(REQUESTS_AT_ONCE);
            while let Some(Self { found, unlisted }) = walks.try_next().await? {
                self.found.extend(found);
                self.unlisted.extend(unlisted);
            }
        }
    }
}
