//! The optimizer's settings.

use datafusion::common::config::{ConfigExtension, ConfigOptions};
use datafusion::common::extensions_options;

extensions_options! {
    /// The settings that SQL changes with `SET behavior.NAME = value`. A program passes them to
    /// `SessionConfig::with_option_extension`.
    pub struct BehaviorSettings {
        /// Plan the bucketed aggregate, and the faster scans under it, for behaviour functions.
        pub optimize: bool, default = true
        /// Megabytes of rows above which a bucketed aggregate spills even without a memory limit.
        pub spill_above_mb: usize, default = 4_096
    }
}

impl ConfigExtension for BehaviorSettings {
    const PREFIX: &'static str = "behavior";
}

impl BehaviorSettings {
    pub(super) fn of(config: &ConfigOptions) -> Self {
        config.extensions.get::<Self>().cloned().unwrap_or_default()
    }
}
