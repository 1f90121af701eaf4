//! The versions that one statement reads, so that a table which it names twice has the same rows.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::config::SessionConfig;
use tokio::sync::Mutex;

use super::storage::{Storage, Version};

/// By the address of each table's storage.
#[derive(Default)]
pub struct PinnedVersions(Mutex<HashMap<usize, Arc<dyn Any + Send + Sync>>>);

fn address<S>(storage: &S) -> usize {
    std::ptr::from_ref(storage).addr()
}

impl PinnedVersions {
    pub(super) fn of(config: &SessionConfig) -> Arc<Self> {
        config.get_extension().unwrap_or_default()
    }

    pub(super) fn only<S: Storage>(storage: &S, version: Arc<Version<S>>) -> Arc<Self> {
        Arc::new(Self(Mutex::new([(address(storage), version as _)].into())))
    }

    /// `None` if the statement has not read this table.
    pub(super) async fn get<S: Storage>(&self, storage: &S) -> Option<Arc<Version<S>>> {
        self.0.lock().await.get(&address(storage))?.clone().downcast().ok()
    }

    pub(super) async fn get_or_latest<S: Storage>(&self, storage: &S) -> Result<Arc<Version<S>>> {
        if let Some(version) = self.get(storage).await {
            return Ok(version);
        }
        let latest = storage.latest().await?;
        let first = self.0.lock().await.entry(address(storage)).or_insert(latest.clone()).clone();
        Ok(first.downcast().unwrap_or(latest))
    }
}
