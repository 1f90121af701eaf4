//! Writes to the database what a statement does to the catalog.

use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::prelude::DataFrame;
use datafusion::sql::sqlparser::ast::Ident;

use super::{Kept, Key, Stored, Unsettled, json};
use crate::dialect::CatalogCommand;
use crate::session::plan::Action;
use crate::session::{BehaviorSession, Dialect, redact};
use crate::tables::TableName;

/// What a statement does if its name is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IfTaken {
    Replace,
    Leave,
    Fail,
}

enum Effect {
    Defines { key: Key, if_taken: IfTaken },
    MakesTable(Key),
    Drops(Key),
}

impl Effect {
    fn key(&self) -> &Key {
        let (Self::Defines { key, .. } | Self::MakesTable(key) | Self::Drops(key)) = self;
        key
    }
}

impl BehaviorSession {
    fn effect(&self, action: &Action) -> Option<Effect> {
        use {CatalogCommand as Doris, DdlStatement as Ddl, Effect::*};
        let catalogs = self.catalogs.seen_from(&self.context);
        let table = |name| self.home_name(name).map(|name| Key::Table(name.database, name.table));
        let database = |name| catalogs.home_database(name).map(Key::Database);
        let schema = |name: &str| {
            let parts = name.split('.').map(|part| Ident::with_quote('"', part));
            catalogs.home_database(&Vec::from_iter(parts).into()).map(Key::Database)
        };
        let new = |key: Option<Key>, or_replace, if_not_exists| {
            let if_taken = match (or_replace, if_not_exists) {
                (true, _) => IfTaken::Replace,
                (_, true) => IfTaken::Leave,
                _ => IfTaken::Fail,
            };
            Some(Defines { key: key?, if_taken })
        };
        match action {
            Action::Catalog(Doris::CreateDatabase { name, if_not_exists, .. }) => {
                new(database(name), false, *if_not_exists)
            }
            Action::Catalog(Doris::DropDatabase { name, .. }) => database(name).map(Drops),
            Action::Catalog(Doris::CreateCatalog { name, if_not_exists, .. }) => {
                new(Some(Key::Catalog(catalogs.catalog_name(name))), false, *if_not_exists)
            }
            Action::Catalog(Doris::DropCatalog { name, .. }) => {
                Some(Drops(Key::Catalog(catalogs.catalog_name(name))))
            }
            Action::Plan { plan, .. } => match plan.as_ref() {
                LogicalPlan::Ddl(Ddl::CreateView(view)) => {
                    new(table(&view.name), view.or_replace, false)
                }
                LogicalPlan::Ddl(Ddl::CreateExternalTable(made)) => {
                    new(table(&made.name), made.or_replace, made.if_not_exists)
                }
                LogicalPlan::Ddl(Ddl::CreateMemoryTable(new)) if new.or_replace => {
                    table(&new.name).map(MakesTable)
                }
                LogicalPlan::Ddl(Ddl::DropTable(old)) => table(&old.name).map(Drops),
                LogicalPlan::Ddl(Ddl::DropView(old)) => table(&old.name).map(Drops),
                LogicalPlan::Ddl(Ddl::CreateCatalogSchema(made)) => {
                    new(schema(&made.schema_name), false, made.if_not_exists)
                }
                LogicalPlan::Ddl(Ddl::DropCatalogSchema(old)) => {
                    schema(&old.name.to_string()).map(Drops)
                }
                _ => None,
            },
            _ => None,
        }
    }

    /// Runs the statement `sql`, and keeps what it does to the catalog.
    pub(in crate::session) async fn run_and_keep(
        &self,
        action: Action,
        sql: &str,
        notices: &mut Vec<String>,
    ) -> Result<DataFrame> {
        let Some((stored, effect)) = self.stored.as_ref().zip(self.effect(&action)) else {
            return self.run(action, notices).await;
        };
        let unsettled = Unsettled(Some((stored, effect.key().clone())));
        unsettled.during(Box::pin(self.keep(stored, effect, action, sql, notices))).await
    }

    async fn keep(
        &self,
        stored: &Stored,
        effect: Effect,
        action: Action,
        sql: &str,
        notices: &mut Vec<String>,
    ) -> Result<DataFrame> {
        let key = effect.key();
        let is_view = matches!(&action, Action::Plan { plan, .. } if matches!(**plan, LogicalPlan::Ddl(DdlStatement::CreateView(_))));
        if is_view && redact(sql) != sql {
            return plan_err!(
                "the view seems to hold a password or a key, which a database does not keep"
            );
        }
        if let (true, Key::Table(database, table)) = (is_view, key)
            && stored
                .table(&TableName { database: database.clone(), table: table.clone() })
                .await?
                .is_some()
        {
            return plan_err!(
                "a table named {table} already exists, and a view does not replace it"
            );
        }
        let was_there = self.is_registered(key);
        let unopened = if was_there { None } else { stored.kept().await?.remove(key) };
        // Otherwise another process has made it since this statement was planned.
        let failed_to_open = unopened.is_some() && stored.named().get(key) == unopened.as_ref();
        let is_unopened = unopened.is_some();
        let frame = match effect {
            Effect::Drops(_) if is_unopened => self.nothing()?,
            _ => self.run(action, notices).await?,
        };
        match effect {
            Effect::Defines { if_taken: IfTaken::Leave | IfTaken::Fail, .. } if was_there => {
                return Ok(frame);
            }
            // DROP VIEW IF EXISTS leaves a table of that name.
            Effect::Drops(_) if self.is_registered(key) || !(was_there || is_unopened) => {
                return Ok(frame);
            }
            Effect::MakesTable(_) => {
                return stored.forget(|kept| kept == key).await.map(|()| frame);
            }
            Effect::Defines { if_taken, .. } => {
                let config = self.context.copied_config();
                let kept = json(&Kept {
                    sql: redact(sql).into(),
                    is_doris: self.dialect == Dialect::Doris,
                    sql_mode: self.sql_mode().to_string(),
                    catalog: config.options().catalog.default_catalog.clone(),
                    database: config.options().catalog.default_schema.clone(),
                    folder: std::env::current_dir()?,
                })?;
                let _turn = stored.turn.lock().await;
                stored.restored().insert(key.clone(), kept.clone());
                // One that cannot be opened is replaced, as that is how it gets its secrets back.
                let replaces = if_taken == IfTaken::Replace || failed_to_open;
                if !stored.define(&[(json(key)?, Some(kept))], replaces).await? {
                    // The next statement finds that the catalog differs from the database.
                    let (Key::Catalog(name) | Key::Database(name) | Key::Table(_, name)) = key;
                    return match if_taken {
                        IfTaken::Fail => plan_err!("'{name}' already exists"),
                        _ => Ok(frame),
                    };
                }
            }
            Effect::Drops(_) => {}
        }
        let is_drop = matches!(effect, Effect::Drops(_));
        let (database, tables) = match key {
            Key::Table(database, table) => {
                (database, Vec::from_iter(was_there.then(|| table.clone())))
            }
            Key::Database(name) if is_drop => (name, stored.table_names(name).await?),
            Key::Catalog(name) | Key::Database(name) => (name, Vec::new()),
        };
        for table in tables {
            stored.drop_table(&TableName { database: database.clone(), table }).await?;
        }
        stored.forget(|kept| is_drop && (kept == key || key.holds(kept))).await.map(|()| frame)
    }
}
