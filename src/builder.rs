//! Adds this crate's parts to a host's DataFusion session: the functions, the optimizer and the lake.

use datafusion::common::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionContext;

use crate::functions::{apply_memory_limit, register_all};

/// Extends DataFusion's `SessionStateBuilder`. Each part works without the others, and adding one
/// twice changes nothing. Call these after `with_default_features`, `with_config` and
/// `with_runtime_env`.
///
/// ```
/// use datafusion::execution::SessionStateBuilder;
/// use datafusion::prelude::SessionContext;
/// use datafusion_behavior::BehaviorBuilder;
///
/// let state = SessionStateBuilder::new_with_default_features()
///     .with_behavior_functions()?
///     .with_behavior_optimizer()?
///     .build();
/// let ctx = SessionContext::new_with_state(state);
/// # Ok::<(), datafusion::error::DataFusionError>(())
/// ```
pub trait BehaviorBuilder: Sized {
    /// Adds the functions, as [`register_all`] does, and holds them to the builder's memory limit.
    fn with_behavior_functions(self) -> Result<Self>;

    /// Adds the rules that plan the functions faster, and their settings. The answers stay the same.
    ///
    /// Fails if the builder's own rules lack a step of DataFusion's that ours must come before.
    fn with_behavior_optimizer(self) -> Result<Self>;

    /// Adds object stores that are created on first use, JSON functions, writes that fail without a
    /// trace, and this crate's tables over Parquet, Arrow, CSV, JSON and Hive text.
    ///
    /// These tables take the place of DataFusion's in CREATE EXTERNAL TABLE. They trust no declared
    /// constraint, and use WITH ORDER only for writing.
    #[cfg(feature = "lake")]
    fn with_lake(self) -> Result<Self>;

    /// Builds a state with all parts that are compiled in.
    fn build_with_behavior(self) -> Result<SessionState>;
}

impl BehaviorBuilder for SessionStateBuilder {
    fn with_behavior_functions(self) -> Result<Self> {
        let mut state = self.build();
        register_all(&mut state)?;
        apply_memory_limit(&mut state)?;
        Ok(reopen(state))
    }

    fn with_behavior_optimizer(mut self) -> Result<Self> {
        crate::exec::install(&mut self)?;
        Ok(self)
    }

    #[cfg(feature = "lake")]
    fn with_lake(self) -> Result<Self> {
        let state = self.build();
        let id = state.session_id().to_owned();
        Ok(crate::lake::install(state)?.with_session_id(id))
    }

    fn build_with_behavior(self) -> Result<SessionState> {
        let builder = self.with_behavior_functions()?.with_behavior_optimizer()?;
        #[cfg(feature = "lake")]
        let builder = builder.with_lake()?;
        Ok(builder.build())
    }
}

/// [`BehaviorBuilder::with_behavior_optimizer`] for a context that exists already.
///
/// DataFusion adds rules only by rebuilding a context's state, which keeps its tables, functions and
/// settings, but forgets what PREPARE has stored.
pub fn register_optimizer(context: &SessionContext) -> Result<()> {
    rebuild(context, BehaviorBuilder::with_behavior_optimizer)
}

/// [`BehaviorBuilder::with_lake`] for a context that exists already. It rebuilds the state as
/// [`register_optimizer`] does.
#[cfg(feature = "lake")]
pub fn register_lake(context: &SessionContext) -> Result<()> {
    rebuild(context, BehaviorBuilder::with_lake)
}

fn rebuild(
    context: &SessionContext,
    add: fn(SessionStateBuilder) -> Result<SessionStateBuilder>,
) -> Result<()> {
    let state = context.state_ref();
    let mut state = state.write();
    *state = add(reopen(state.clone()))?.build();
    Ok(())
}

fn reopen(state: SessionState) -> SessionStateBuilder {
    let id = state.session_id().to_owned();
    SessionStateBuilder::from(state).with_session_id(id)
}
