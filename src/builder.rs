//! The second layer: the functions, plus all that makes them fast and feeds them.

use datafusion::common::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};

/// Extends DataFusion's `SessionStateBuilder`.
pub trait BehaviorBuilder {
    /// Builds a state with every function, the rule that plans them with a faster aggregate and, under the feature `lake`, with object stores that are
    /// created on first use, this crate's CSV, JSON, Parquet and Hive text tables, and JSON functions.
    ///
    /// ```
    /// use datafusion::execution::SessionStateBuilder;
    /// use datafusion::prelude::SessionContext;
    /// use datafusion_behavior::BehaviorBuilder;
    ///
    /// let state = SessionStateBuilder::new_with_default_features().build_with_behavior()?;
    /// let ctx = SessionContext::new_with_state(state);
    /// # Ok::<(), datafusion::error::DataFusionError>(())
    /// ```
    fn build_with_behavior(self) -> Result<SessionState>;
}

impl BehaviorBuilder for SessionStateBuilder {
    fn build_with_behavior(self) -> Result<SessionState> {
        let mut state = self.build();
        crate::register_all(&mut state)?;
        crate::functions::apply_memory_limit(&mut state)?;
        let session_id = state.session_id().to_owned();
        #[cfg(feature = "lake")]
        let mut builder = crate::lake::install(state)?;
        #[cfg(not(feature = "lake"))]
        let mut builder = Self::from(state);
        crate::exec::install(&mut builder);
        Ok(builder.with_session_id(session_id).build())
    }
}
