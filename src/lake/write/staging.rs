//! A store that holds back all that is written to it, until it is published or discarded.
//!
//! A small file waits in memory, where its writer's buffer had it anyway. A large one is uploaded in
//! parts, which no reader sees before the upload is completed.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, UploadPart,
};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::folders::hive_path;

const REQUESTS_AT_ONCE: usize = 16;
const HELD_BACK: PutResult = PutResult { e_tag: None, version: None };

#[derive(Debug)]
enum StagedContent {
    Whole(PutPayload),
    Parts(Box<dyn MultipartUpload>),
}

#[derive(Debug)]
enum Staged {
    File(Path, StagedContent),
    /// A local folder that did not exist before this write.
    Folder(PathBuf),
}

/// What the writers see.
#[derive(Debug)]
pub struct Staging {
    store: Arc<dyn ObjectStore>,
    is_local: bool,
    staged: UnboundedSender<Staged>,
}

/// What decides the fate of their files.
pub struct Transaction {
    store: Arc<dyn ObjectStore>,
    staged: UnboundedReceiver<Staged>,
}

pub fn begin(store: Arc<dyn ObjectStore>, is_local: bool) -> (Staging, Transaction) {
    let (sender, staged) = unbounded_channel();
    (Staging { store: store.clone(), is_local, staged: sender }, Transaction { store, staged })
}

impl Transaction {
    /// Waits until every writer is gone. Then publishes all files, if they stay `wanted`, or none.
    ///
    /// `can_undo` says that their names are new. Otherwise there is one, which appears in one step.
    pub async fn end(mut self, can_undo: bool, wanted: impl Fn() -> bool) -> Result<()> {
        let (mut files, mut folders) = (Vec::new(), BTreeSet::new());
        while let Some(staged) = self.staged.recv().await {
            match staged {
                Staged::File(path, content) => files.push((path, content)),
                Staged::Folder(folder) => drop(folders.insert(folder)),
            }
        }
        let (store, mut outcome) = (&self.store, Ok(()));
        let mut sent = Vec::new();
        for some in files.chunks_mut(REQUESTS_AT_ONCE) {
            if outcome.is_ok() && wanted() {
                sent.extend(some.iter().map(|(path, _)| path.clone()));
                let all = some.iter_mut().map(|(path, content)| content.publish(store, path));
                outcome = future::join_all(all).await.into_iter().collect();
            }
        }
        if outcome.is_ok() && sent.len() == files.len() && (wanted() || !can_undo) {
            return outcome;
        }
        // Failures from here on would only hide the one that ended the write.
        for some in files.chunks_mut(REQUESTS_AT_ONCE) {
            future::join_all(some.iter_mut().map(|(_, content)| content.abort())).await;
        }
        if can_undo {
            store.delete_stream(stream::iter(sent).map(Ok).boxed()).count().await;
        }
        // The deepest first. One that somebody else has filled meanwhile stays.
        folders.iter().rev().for_each(|folder| drop(std::fs::remove_dir(folder)));
        outcome
    }
}

impl StagedContent {
    async fn publish(&mut self, store: &Arc<dyn ObjectStore>, path: &Path) -> Result<()> {
        match self {
            Self::Whole(bytes) => store.put(path, std::mem::take(bytes)).await.map(drop),
            Self::Parts(upload) => upload.complete().await.map(drop),
        }
    }

    async fn abort(&mut self) {
        if let Self::Parts(upload) = self {
            let _ = upload.abort().await;
        }
    }
}

impl Staging {
    /// Where the file goes that a writer calls `path`.
    fn place(&self, path: &Path) -> Result<Path> {
        let path = hive_path(path)?;
        if self.is_local {
            let file = LocalFileSystem::new().path_to_filesystem(&path)?;
            if file.is_dir() {
                let source = format!("{} is a folder: end its name with /", file.display()).into();
                return Err(object_store::Error::Generic { store: "file", source });
            }
            for folder in file.ancestors().skip(1).take_while(|folder| !folder.exists()) {
                let _ = self.staged.send(Staged::Folder(folder.into()));
            }
        }
        Ok(path)
    }
}

impl fmt::Display for Staging {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.store.fmt(formatter)
    }
}

#[async_trait]
impl ObjectStore for Staging {
    async fn put_opts(&self, path: &Path, bytes: PutPayload, _: PutOptions) -> Result<PutResult> {
        let _ = self.staged.send(Staged::File(self.place(path)?, StagedContent::Whole(bytes)));
        Ok(HELD_BACK)
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let (store, path, staged) = (self.store.clone(), self.place(path)?, self.staged.clone());
        // In a task of its own: a request that is dropped halfway leaves an upload that nobody knows.
        let start = tokio::spawn(async move {
            let upload = Some(store.put_multipart_opts(&path, options).await?);
            Ok(Box::new(Upload { path, upload, staged }) as _)
        });
        start.await?
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.store.get_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.store.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.store.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.store.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.store.copy_opts(from, to, options).await
    }
}

/// Goes to the transaction when its writer lets go of it, finished or not.
#[derive(Debug)]
struct Upload {
    path: Path,
    upload: Option<Box<dyn MultipartUpload>>,
    staged: UnboundedSender<Staged>,
}

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, bytes: PutPayload) -> UploadPart {
        self.upload.as_mut().expect("only drop takes the upload").put_part(bytes)
    }

    async fn complete(&mut self) -> Result<PutResult> {
        Ok(HELD_BACK)
    }

    async fn abort(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(upload) = self.upload.take() {
            let _ = self.staged.send(Staged::File(self.path.clone(), StagedContent::Parts(upload)));
        }
    }
}
