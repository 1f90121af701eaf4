//! An [`Engine`] holds what users share, and a [`BehaviorSession`] what each has alone.
//!
//! ```text
//! text --plan--> Action --run--> DataFrame --reply--> rows, a count or nothing
//! ```
//!
//! Planning has no effects. It checks the statement against the limits and the policy, opens its
//! paths as tables, and lets the dialect rewrite it.

mod catalog;
mod changes;
mod constants;
mod engine;
mod hints;
mod ignored;
mod lambdas;
mod leaves;
mod limits;
#[cfg(feature = "server")]
mod loads;
mod own_tables;
mod paths;
mod plan;
mod policy;
mod prepared;
mod reply;
mod run;
mod secrets;
#[cfg(feature = "server")]
mod served;
mod servers;
mod stored;
mod time_zone;
mod variables;

use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::common::{Result, ScalarValue};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, SessionContext};

use crate::dialect::SqlMode;
use crate::lake::Writes;
use crate::tables::Progress;
use catalog::Catalogs;
pub use engine::Engine;
pub use policy::AccessPolicy;
use prepared::NamedStatements;
pub use reply::{LateNotices, Outcome, PreparedStatement, Reply};
pub use secrets::redact;
#[cfg(all(feature = "server", feature = "kafka"))]
pub(crate) use secrets::scrub;
#[cfg(feature = "server")]
pub(crate) use {policy::READ_ONLY, variables::bare_name};

/// The SQL that a [`BehaviorSession`] speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// DataFusion's SQL with the statements and meanings of Doris and DLA.
    Doris,
    /// DataFusion's SQL, with DataFusion's meanings of `/`, names and functions.
    DataFusion,
}

/// One user's connection to an [`Engine`]. A quoted path is a table, every function and cast goes by
/// one calendar, and errors show no secrets. Clones are the same session.
///
/// ```
/// use datafusion::execution::SessionStateBuilder;
/// use datafusion_behavior::{BehaviorSession, Dialect};
///
/// # #[tokio::main] async fn main() -> datafusion::error::Result<()> {
/// let session = BehaviorSession::new(SessionStateBuilder::new_with_default_features(), Dialect::Doris)?;
/// assert!(session.sql("SELECT 1 / 4").await?.to_string().await?.contains("0.25"));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct BehaviorSession {
    context: SessionContext,
    dialect: Dialect,
    mode: Arc<Mutex<SqlMode>>,
    policy: Arc<AccessPolicy>,
    catalogs: Arc<Catalogs>,
    stored: Option<Arc<stored::Stored>>,
    /// The statement of the database that this session exists to run again.
    restoring: Option<Arc<stored::Kept>>,
    prepared: Arc<NamedStatements>,
    notify: Arc<dyn Fn(&str) + Send + Sync>,
}

impl fmt::Debug for BehaviorSession {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("BehaviorSession")
            .field("dialect", &self.dialect)
            .field("policy", &self.policy)
            .finish_non_exhaustive()
    }
}

impl BehaviorSession {
    /// The only session of a new engine. It may reach any file and server.
    pub fn new(builder: SessionStateBuilder, dialect: Dialect) -> Result<Self> {
        Ok(Engine::new(builder)?.session(dialect, AccessPolicy::allow_all()))
    }

    /// Makes [`sql`](Self::sql) call `notify` with remarks for the user, such as that a new table
    /// lives only in memory.
    pub fn on_notice(self, notify: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { notify: Arc::new(notify), ..self }
    }

    /// The context underneath, for DataFrames and for registering tables. Neither the dialect's
    /// statements nor the policy apply to what runs through it.
    pub fn context(&self) -> &SessionContext {
        &self.context
    }

    /// The SQL that this session speaks.
    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// How statements are read now, which [`split_script`](crate::frontend::split_script) must know.
    pub fn sql_mode(&self) -> SqlMode {
        *self.mode.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn set_sql_mode(&self, mode: SqlMode) {
        *self.mode.lock().unwrap_or_else(PoisonError::into_inner) = mode;
    }

    /// Plans one statement. Like `SessionContext::sql`, it carries out DDL at once, and also DELETE
    /// and UPDATE of a table that CREATE TABLE made.
    pub async fn sql(&self, sql: &str) -> Result<DataFrame> {
        let mut notices = Vec::new();
        let frame = async {
            self.run_and_keep(self.plan(sql, &mut notices).await?, sql, &mut notices).await
        };
        let frame = frame.await.map_err(|error| self.explain(error, sql, &notices))?;
        notices.iter().for_each(|notice| (self.notify)(notice));
        Ok(frame)
    }

    /// Runs one statement, with `parameters` as the values of `$1`, `$2` and so on.
    ///
    /// A query's rows come as a stream. Any other statement has ended when this returns, and
    /// dropping the future cancels it.
    pub async fn execute(&self, sql: &str, parameters: Vec<ScalarValue>) -> Result<Reply> {
        let mut notices = Vec::new();
        let outcome = async {
            let action = self.plan(sql, &mut notices).await?.with_parameters(parameters)?;
            let changes_rows = matches!(&action, plan::Action::Plan { plan, .. } if matches!(**plan, LogicalPlan::Dml(_)));
            Outcome::of(self.run_and_keep(action, sql, &mut notices).await?, changes_rows).await
        };
        let (outcome, late_notices) =
            outcome.await.map_err(|error| self.explain(error, sql, &notices))?;
        Ok(Reply { outcome, notices, late_notices })
    }

    /// Checks one statement, and finds its columns and parameters. This changes nothing.
    pub async fn prepare(&self, sql: &str) -> Result<PreparedStatement> {
        let mut notices = Vec::new();
        let prepared =
            async { PreparedStatement::new(self, sql, self.plan(sql, &mut notices).await?).await };
        prepared.await.map_err(|error| self.explain(error, sql, &notices))
    }

    /// How many rows this session's statements have handed to tables so far. It grows during a load.
    pub fn rows_loaded(&self) -> u64 {
        let progress = self.context.copied_config().get_extension::<Progress>();
        progress.map_or(0, |progress| progress.0.load(Ordering::Relaxed))
    }

    /// Waits until every COPY and INSERT of the engine has ended, and those that were dropped have
    /// removed what they wrote. Call it before shutting the runtime down.
    pub async fn writes_ended(&self) {
        if let Some(writes) = self.context.copied_config().get_extension::<Writes>() {
            writes.ended().await;
        }
    }
}
