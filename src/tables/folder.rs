//! A database in a folder. The names in it are a stored format.
//!
//! ```text
//! events/          a Delta table of the first database
//! shop.db/users/   one of the database shop
//! _catalog/        a Delta table without rows, whose properties are the other definitions
//! ```

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::prelude::DataFrame;
use object_store::ObjectStore;
use object_store::path::Path;
use percent_encoding::percent_decode_str;
use url::Url;

use super::change::write_first_rows;
use super::database::{Database, TableName};
use super::definition::Definition;
use super::delta::Delta;
use super::pinned::PinnedVersions;
use super::storage::Storage;
use super::table::Table;
use crate::lake::Options;
use crate::lake::delta::{self, Change, Log, Operation, Outcome};
use crate::lake::store::StoreLocation;

pub struct Folder {
    url: Url,
    store: Arc<dyn ObjectStore>,
    state: Arc<SessionState>,
    catalog: Log,
    tables: Mutex<HashMap<TableName, Arc<Delta>>>,
}

/// Each byte of an unusual character is `~` and two hexadecimal digits, so that no name is hidden or
/// leaves the folder.
fn folder_name(name: &str) -> String {
    let spelled = name.char_indices().map(|(at, letter)| {
        match letter.is_alphanumeric() || letter == '-' || (letter == '_' && at > 0) {
            true => letter.to_string(),
            false => letter.to_string().bytes().map(|byte| format!("~{byte:02x}")).collect(),
        }
    });
    spelled.collect()
}

fn name_of(folder: &str) -> Option<String> {
    let name = percent_decode_str(&folder.replace('~', "%")).decode_utf8().ok()?.into_owned();
    (folder_name(&name) == folder).then_some(name)
}

fn below(folder: &Url, path: &str) -> Url {
    let mut url = folder.clone();
    url.set_path(&format!("{}/{path}", folder.path().trim_end_matches('/')));
    url
}

impl Folder {
    /// The folder need not exist.
    pub async fn open(location: &str, state: SessionState) -> Result<Self> {
        if !location.contains("://") {
            std::fs::create_dir_all(location).map_err(|error| {
                exec_datafusion_err!("cannot open the database {location}: {error}")
            })?;
        }
        let location = StoreLocation::open(location, &Options::new(), state.runtime_env())?;
        let (store, url) =
            (state.runtime_env().object_store(&location.url)?, location.url.get_url());
        let catalog = Log::at(store.clone(), &below(url, "_catalog/"))?;
        catalog.snapshot().await?;
        Ok(Self {
            url: url.clone(),
            store,
            state: Arc::new(state),
            catalog,
            tables: Mutex::default(),
        })
    }

    fn url_of(&self, database: &str) -> Url {
        match database == self.state.config_options().catalog.default_schema {
            true => self.url.clone(),
            false => below(&self.url, &format!("{}.db/", folder_name(database))),
        }
    }

    fn storage(&self, name: &TableName) -> Result<Arc<Delta>> {
        let mut tables = self.tables.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(match tables.entry(name.clone()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => {
                let url = below(&self.url_of(&name.database), &folder_name(&name.table));
                let table = Delta::at(&name.table, self.store.clone(), &url, self.state.clone())?;
                place.insert(Arc::new(table)).clone()
            }
        })
    }
}

#[async_trait]
impl Database for Folder {
    async fn table_names(&self, database: &str) -> Result<Vec<String>> {
        let folder = Path::from_url_path(self.url_of(database).path())?;
        let folders = self.store.list_with_delimiter(Some(&folder)).await?.common_prefixes;
        Ok(folders.iter().filter_map(|folder| name_of(folder.filename()?)).collect())
    }

    async fn table(&self, name: &TableName) -> Result<Option<Arc<dyn TableProvider>>> {
        let storage = self.storage(name)?;
        let Some(version) = storage.version().await? else { return Ok(None) };
        Ok(Some(Arc::new(Table::new(&name.table, storage, version.definition.clone()))))
    }

    async fn create_table(
        &self,
        name: &TableName,
        mut definition: Definition,
        rows: DataFrame,
        replaces: bool,
    ) -> Result<bool> {
        let storage = self.storage(name)?;
        storage.check_vacant().await?;
        definition.schema = Delta::storable(&definition.schema, &definition.design)?;
        let pinned = PinnedVersions::of(rows.task_ctx().session_config());
        let files = write_first_rows(storage.as_ref(), &definition, rows).await?;
        let read = pinned.get(storage.as_ref()).await;
        let is_made = storage.create(&definition, &files, replaces, read.as_deref()).await?;
        if !is_made {
            storage.discard(&files).await;
        }
        Ok(is_made)
    }

    async fn drop_table(&self, name: &TableName) -> Result<()> {
        self.storage(name)?.drop_table().await
    }

    async fn definitions(&self) -> Result<HashMap<String, String>> {
        let snapshot = self.catalog.snapshot().await?;
        Ok(snapshot.map(|snapshot| snapshot.definition().properties.clone()).unwrap_or_default())
    }

    async fn define(&self, changes: &[(String, Option<String>)], replaces: bool) -> Result<bool> {
        loop {
            let base = self.catalog.snapshot().await?;
            let old =
                base.as_ref().map(|base| base.definition().properties.clone()).unwrap_or_default();
            if !replaces && changes.iter().any(|(key, _)| old.contains_key(key)) {
                return Ok(false);
            }
            let mut properties = old.clone();
            for (key, text) in changes {
                match text {
                    Some(text) => properties.insert(key.clone(), text.clone()),
                    None => properties.remove(key),
                };
            }
            if properties == old {
                return Ok(true);
            }
            let schema = Arc::new(Schema::new(vec![Field::new("unused", DataType::Boolean, true)]));
            let definition =
                Some(delta::Definition { schema, partition_columns: Vec::new(), properties });
            let change = Change { operation: Operation::Alter, definition, ..Change::default() };
            if self.catalog.commit(base.as_deref(), change).await? == Outcome::Committed {
                return Ok(true);
            }
        }
    }
}
