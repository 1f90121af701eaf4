//! What an engine needs of the place where its tables and definitions last.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use datafusion::prelude::DataFrame;

use super::definition::Definition;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TableName {
    pub database: String,
    pub table: String,
}

/// Other processes may use it at the same time, so each call gives what is there now.
#[async_trait]
pub trait Database: Send + Sync {
    /// It may name more than there are.
    async fn table_names(&self, database: &str) -> Result<Vec<String>>;

    async fn table(&self, name: &TableName) -> Result<Option<Arc<dyn TableProvider>>>;

    /// `false` if the table exists, and is not to be replaced.
    async fn create_table(
        &self,
        name: &TableName,
        definition: Definition,
        rows: DataFrame,
        replaces: bool,
    ) -> Result<bool>;

    /// Deletes its rows too. The table need not exist.
    async fn drop_table(&self, name: &TableName) -> Result<()>;

    /// Texts by their keys, for what has no rows of its own.
    async fn definitions(&self) -> Result<HashMap<String, String>>;

    /// Sets or removes some of them, in one commit. `false` if one is there already, and is
    /// not to be replaced.
    async fn define(&self, changes: &[(String, Option<String>)], replaces: bool) -> Result<bool>;
}
