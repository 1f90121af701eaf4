//! Makes again what the database keeps, before a statement that names it is planned.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, TableReference, exec_datafusion_err};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::tokenizer::Token;
use futures::future::{BoxFuture, join_all};

use super::{Kept, Key, Stored, Unsettled};
use crate::dialect;
use crate::frontend::error_text;
use crate::session::{AccessPolicy, BehaviorSession, Dialect, redact};
use crate::tables::{TableName, own_table};

/// A statement with one of these words may be about any table.
const ABOUT_ALL: [&str; 5] = ["information_schema", "show", "vacuum", "database", "schema"];

impl BehaviorSession {
    /// Brings all that `sql` may name into the catalog. What cannot be restored gives a notice.
    pub(in crate::session) fn restore<'a>(
        &'a self,
        sql: &'a str,
        notices: &'a mut Vec<String>,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let Some(stored) = &self.stored else { return Ok(()) };
            let _turn =
                if self.restoring.is_none() { Some(stored.turn.lock().await) } else { None };
            let tokens = dialect::tokens(sql, self.sql_mode()).0.into_iter();
            let words: HashSet<_> =
                HashSet::from_iter(tokens.filter_map(|token| match token.token {
                    Token::Word(word) => Some(word.value.to_lowercase()),
                    _ => None,
                }));
            let is_about_all =
                self.restoring.is_none() && ABOUT_ALL.iter().any(|word| words.contains(*word));
            let is_named = |name: &str| is_about_all || words.contains(&name.to_lowercase());

            let kept = stored.kept().await?;
            let is_stale = |key: &Key, text: &mut String| kept.get(key) != Some(text);
            let stale = Vec::from_iter(stored.restored().extract_if(is_stale));
            stale.iter().try_for_each(|(key, _)| self.unregister(key))?;
            let mut keys = Vec::from_iter(kept.keys());
            keys.sort();
            let mut databases = vec![self.catalogs.first_database.clone()];
            for key in keys {
                let (Key::Catalog(name) | Key::Database(name) | Key::Table(_, name)) = key;
                let is_database = matches!(key, Key::Database(_));
                databases.extend(is_database.then(|| name.clone()));
                if (is_database || is_named(name))
                    && let Err(error) = self.make_again(stored, key, &kept[key], sql).await
                {
                    notices.push(format!(
                        "{name} is in the database, but cannot be opened: {}",
                        error_text(&error)
                    ));
                }
            }
            let current = self.context.copied_config().options().catalog.default_schema.clone();
            for database in databases.into_iter().filter(|name| *name == current || is_named(name))
            {
                for table in
                    stored.table_names(&database).await?.into_iter().filter(|name| is_named(name))
                {
                    let name = TableName { database: database.clone(), table };
                    if !kept.contains_key(&Key::Table(database.clone(), name.table.clone()))
                        && let Err(error) = self.restore_table(stored, &name).await
                    {
                        notices.push(format!(
                            "{} cannot be opened: {}",
                            name.table,
                            error_text(&error)
                        ));
                    }
                }
            }
            Ok(())
        })
    }

    async fn make_again(
        &self,
        stored: &Stored,
        key: &Key,
        text: &str,
        occasion: &str,
    ) -> Result<()> {
        stored.named().insert(key.clone(), text.into());
        let kept: Kept =
            serde_json::from_str(text).map_err(|error| exec_datafusion_err!("{error}"))?;
        // The same statement once more brings its secrets back.
        let is_repeated =
            self.restoring.is_none() && kept.sql != occasion && kept.sql == redact(occasion);
        let is_restored = stored.restored().contains_key(key);
        // A view names itself, while it is being made.
        let is_itself = self.restoring.is_some() && !self.is_registered(key);
        if is_repeated || (is_restored && (is_itself || self.reads_current_tables(key).await)) {
            return Ok(());
        }
        stored.restored().insert(key.clone(), text.into());
        let mut start = stored.start.clone();
        let current = &mut start.config_mut().options_mut().catalog;
        (current.default_catalog, current.default_schema) =
            (kept.catalog.clone(), kept.database.clone());
        let dialect = if kept.is_doris { Dialect::Doris } else { Dialect::DataFusion };
        let made = async {
            self.unregister(key)?;
            let maker = BehaviorSession {
                mode: Arc::new(kept.sql_mode.parse::<dialect::SqlMode>()?.into()),
                restoring: Some(Arc::new(kept.clone())),
                ..Self::start(
                    start,
                    dialect,
                    AccessPolicy::allow_all(),
                    self.catalogs.clone(),
                    self.stored.clone(),
                )
            };
            let mut notices = Vec::new();
            maker.run(maker.plan(&kept.sql, &mut notices).await?, &mut notices).await
        };
        let made = Unsettled(Some((stored, key.clone()))).during(made).await.map(drop);
        if made.is_err() {
            stored.restored().remove(key);
        }
        made
    }

    /// A view holds on to the tables that it was made from.
    async fn reads_current_tables(&self, key: &Key) -> bool {
        let Key::Table(database, view) = key else { return true };
        let name =
            TableReference::full(self.catalogs.home.as_str(), database.as_str(), view.as_str());
        let Ok(view) = self.context.table_provider(name).await else { return false };
        let mut tables = Vec::new();
        let _ = view.get_logical_plan().map(|plan| {
            plan.apply_with_subqueries(|plan| {
                if let LogicalPlan::TableScan(scan) = plan {
                    tables.extend(source_as_provider(&scan.source));
                }
                Ok(TreeNodeRecursion::Continue)
            })
        });
        let own = tables.iter().filter_map(|table| own_table(table.as_ref()));
        join_all(Vec::from_iter(own.map(|table| table.is_current()))).await.into_iter().all(|is| is)
    }

    pub(in crate::session) async fn restore_table(
        &self,
        stored: &Stored,
        name: &TableName,
    ) -> Result<()> {
        let TableName { database, table } = name.clone();
        let reference = TableReference::full(self.catalogs.home.as_str(), database, table);
        let known = self.context.table_provider(reference.clone()).await.ok();
        let own = known.as_ref().filter(|table| own_table(table.as_ref()).is_some());
        match (stored.table(name).await?, own) {
            // Another session may be looking it up.
            (Some(table), Some(own))
                if table.get_table_definition() == own.get_table_definition() =>
            {
                Ok(())
            }
            (Some(table), _) => self.register(&reference, table, true),
            (None, Some(_)) => self.context.deregister_table(reference).map(drop),
            (None, None) => Ok(()),
        }
    }

    fn unregister(&self, key: &Key) -> Result<()> {
        let home = self.context.catalog(&self.catalogs.home);
        match key {
            Key::Catalog(name) => self.catalogs.seen_from(&self.context).drop_catalog(name),
            Key::Database(name) => {
                home.iter().try_for_each(|home| home.deregister_schema(name, true).map(drop))
            }
            Key::Table(database, table) => {
                let database = home.and_then(|home| home.schema(database));
                database.iter().try_for_each(|database| database.deregister_table(table).map(drop))
            }
        }
    }
}
