//! Keeps the engine's catalog in step with its database, which other processes may change too.
//!
//! Databases, views, external tables and catalogs are kept as the statements that made them, without
//! their secrets. Each is made again when a statement first names it.

mod keep;
mod restore;

use std::collections::HashMap;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::{MutexGuard, PoisonError};

use datafusion::common::{Result, TableReference, exec_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use serde::{Deserialize, Serialize};

use super::BehaviorSession;
use crate::dialect::{CatalogCommand, Command};
use crate::lake::store::is_secret;
use crate::tables::{Database, TableName};

pub struct Stored {
    database: Box<dyn Database>,
    /// What a session starts from.
    start: SessionState,
    /// The definitions that the catalog has now.
    restored: std::sync::Mutex<HashMap<Key, String>>,
    /// The definitions that a statement has named, whether or not they could be made again.
    named: std::sync::Mutex<HashMap<Key, String>>,
    /// One session restores at a time, so that another finds nothing half done.
    turn: tokio::sync::Mutex<()>,
}

impl Deref for Stored {
    type Target = dyn Database;

    fn deref(&self) -> &Self::Target {
        self.database.as_ref()
    }
}

/// As JSON, this and [`Kept`] are a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
enum Key {
    Catalog(String),
    Database(String),
    Table(String, String),
}

/// A statement, and what its meaning depends on.
#[derive(Clone, Serialize, Deserialize)]
pub struct Kept {
    sql: String,
    is_doris: bool,
    sql_mode: String,
    catalog: String,
    database: String,
    folder: PathBuf,
}

fn json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| exec_datafusion_err!("{error}"))
}

impl Kept {
    /// Drops the options that held secrets, and reads a relative location as it was meant.
    pub fn complete(&self, command: &mut Command) {
        let absolute = |location: &mut String| {
            if !location.contains("://") {
                *location = self.folder.join(&location).to_string_lossy().into();
            }
        };
        match command {
            Command::CreateExternalTable(table)
            | Command::Other(Statement::CreateExternalTable(table), _) => {
                table.options.retain(|(key, _)| !is_secret(key));
                table.locations.iter_mut().for_each(absolute);
            }
            Command::Catalog(
                CatalogCommand::CreateDatabase { properties, .. }
                | CatalogCommand::CreateCatalog { properties, .. },
            ) => {
                properties.retain(|key, _| !is_secret(key));
                properties.get_mut("location").into_iter().for_each(absolute);
            }
            _ => {}
        }
    }
}

impl Stored {
    #[cfg(feature = "delta")]
    pub fn new(database: impl Database + 'static, start: SessionState) -> Self {
        Self {
            database: Box::new(database),
            start,
            restored: Default::default(),
            named: Default::default(),
            turn: Default::default(),
        }
    }

    fn restored(&self) -> MutexGuard<'_, HashMap<Key, String>> {
        self.restored.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn named(&self) -> MutexGuard<'_, HashMap<Key, String>> {
        self.named.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn kept(&self) -> Result<HashMap<Key, String>> {
        let key = |(key, text): (String, _)| Some((serde_json::from_str(&key).ok()?, text));
        Ok(self.definitions().await?.into_iter().filter_map(key).collect())
    }

    async fn forget(&self, is_gone: impl Fn(&Key) -> bool) -> Result<()> {
        let kept = self.kept().await?.into_keys().filter(&is_gone);
        self.define(&kept.map(|key| Ok((json(&key)?, None))).collect::<Result<Vec<_>>>()?, true)
            .await?;
        self.restored().retain(|key, _| !is_gone(key));
        Ok(())
    }
}

/// Work on a definition. If it is cancelled halfway, the catalog and the database may differ, so the
/// next statement takes that definition from the database again.
struct Unsettled<'a>(Option<(&'a Stored, Key)>);

impl Unsettled<'_> {
    async fn during<T>(mut self, work: impl Future<Output = T>) -> T {
        let outcome = work.await;
        self.0 = None;
        outcome
    }
}

impl Drop for Unsettled<'_> {
    fn drop(&mut self) {
        let Some((stored, key)) = self.0.take() else { return };
        let mut restored = stored.restored();
        restored.retain(|inner, _| !key.holds(inner));
        restored.insert(key, String::new());
    }
}

impl Key {
    fn holds(&self, inner: &Self) -> bool {
        matches!((self, inner), (Self::Database(a), Self::Table(b, _)) if a == b)
    }
}

impl BehaviorSession {
    /// `None` for a table of another catalog.
    pub(super) fn home_name(&self, name: &TableReference) -> Option<TableName> {
        let config = self.context.copied_config();
        let current = &config.options().catalog;
        let name = name.clone().resolve(&current.default_catalog, &current.default_schema);
        let (database, table) = (name.schema.to_string(), name.table.to_string());
        (*name.catalog == self.catalogs.home).then_some(TableName { database, table })
    }

    fn is_registered(&self, key: &Key) -> bool {
        let database = |name| self.context.catalog(&self.catalogs.home)?.schema(name);
        match key {
            Key::Catalog(name) => self.context.catalog(name).is_some(),
            Key::Database(name) => database(name).is_some(),
            Key::Table(name, table) => database(name).is_some_and(|all| all.table_exist(table)),
        }
    }
}
