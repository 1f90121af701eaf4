//! What sessions share.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionContext;

use super::catalog::Catalogs;
use super::lambdas::RenumberLambdas;
use super::policy::AccessPolicy;
use super::stored::Stored;
use super::{BehaviorSession, Dialect, leaves};
use crate::builder::BehaviorBuilder;
use crate::lake::store::with_private_keys;
use crate::tables::Progress;
use crate::{calendar, dialect};

/// The catalog, the object stores and the memory pool that several sessions share.
///
/// Each session starts with the engine's settings, and then has its own: its USE, its SET, its
/// prepared statements, and the keys that its bare URLs use. Clones are the same engine.
///
/// ```
/// use datafusion::execution::SessionStateBuilder;
/// use datafusion_behavior::{AccessPolicy, Dialect, Engine, Outcome};
///
/// # #[tokio::main] async fn main() -> datafusion::error::Result<()> {
/// let engine = Engine::new(SessionStateBuilder::new_with_default_features())?;
/// let owner = engine.session(Dialect::Doris, AccessPolicy::allow_all());
/// let guest = engine.session(Dialect::Doris, AccessPolicy::allow_none());
///
/// owner.execute("CREATE TABLE log (user_id BIGINT)", Vec::new()).await?;
/// let reply = guest.execute("INSERT INTO log VALUES ($1)", vec![7_i64.into()]).await?;
/// assert!(matches!(reply.outcome, Outcome::Count(1)));
/// assert!(guest.execute("COPY log TO 'log.csv'", Vec::new()).await.is_err());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Engine {
    /// The state that each session starts from.
    state: SessionState,
    catalogs: Arc<Catalogs>,
    stored: Option<Arc<Stored>>,
}

impl fmt::Debug for Engine {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Engine").finish_non_exhaustive()
    }
}

impl Engine {
    /// Builds the engine with [`BehaviorBuilder::build_with_behavior`].
    pub fn new(builder: SessionStateBuilder) -> Result<Self> {
        let state = builder.build_with_behavior()?;
        Ok(Self { catalogs: Arc::new(Catalogs::new(&state)), state, stored: None })
    }

    /// An engine whose databases, tables, views, external tables and catalogs last in `location`, a
    /// folder or a URL. Several engines may use one location at the same time.
    ///
    /// Each of these enters the catalog when a statement first names it, or on SHOW TABLES.
    #[cfg(feature = "delta")]
    pub async fn open(builder: SessionStateBuilder, location: &str) -> Result<Self> {
        let engine = Self::new(builder)?;
        let defaults = engine.session(Dialect::Doris, AccessPolicy::allow_all()).context.state();
        let folder = crate::tables::Folder::open(location, defaults).await?;
        Ok(Self { stored: Some(Arc::new(Stored::new(folder, engine.state.clone()))), ..engine })
    }

    /// The same engine, for a session that has these `bytes` of memory to itself.
    #[cfg(feature = "server")]
    pub(crate) fn with_own_memory(&self, bytes: usize) -> Result<Self> {
        use datafusion::execution::memory_pool::FairSpillPool;
        let mut runtime = self.state.runtime_env().as_ref().clone();
        runtime.memory_pool = Arc::new(FairSpillPool::new(bytes));
        let builder = SessionStateBuilder::from(self.state.clone());
        let mut state = builder.with_runtime_env(Arc::new(runtime)).build();
        crate::functions::apply_memory_limit(&mut state)?;
        Ok(Self { state, catalogs: self.catalogs.clone(), stored: self.stored.clone() })
    }

    /// A new session, whose SQL may reach the files and servers that `policy` allows.
    pub fn session(&self, dialect: Dialect, policy: AccessPolicy) -> BehaviorSession {
        let Self { state, catalogs, stored } = self.clone();
        BehaviorSession::start(state, dialect, policy, catalogs, stored)
    }
}

impl BehaviorSession {
    pub(super) fn start(
        mut state: SessionState,
        dialect: Dialect,
        policy: AccessPolicy,
        catalogs: Arc<Catalogs>,
        stored: Option<Arc<Stored>>,
    ) -> Self {
        state.config_mut().set_extension(Arc::new(Progress::default()));
        // The check fails on `b IS TRUE`, which only the logical plan knows never to be NULL.
        state.config_mut().options_mut().execution.skip_physical_aggregate_schema_check = true;
        let runtime = with_private_keys(state.runtime_env());
        let mut builder = SessionStateBuilder::from(state).with_runtime_env(runtime);
        if dialect == Dialect::Doris {
            dialect::install(&mut builder);
        }
        // The calendar's last rule must see the casts that the dialect leaves.
        calendar::install(&mut builder);
        leaves::guard(&mut builder.optimizer().get_or_insert_default().rules);
        let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
        rules.insert(0, Arc::new(RenumberLambdas));
        Self {
            context: SessionContext::new_with_state(builder.build()),
            dialect,
            mode: Arc::default(),
            policy: Arc::new(policy),
            catalogs,
            stored,
            restoring: None,
            prepared: Arc::default(),
            notify: Arc::new(|_| {}),
        }
    }
}
