//! What every front end needs beside a session: scripts cut into statements, errors in a user's
//! words, sizes such as `500m`, and plots.

#[cfg(feature = "plot")]
pub mod plot;
mod script;
mod text;

pub use script::{ScriptItem, split_script};
pub use text::{error_text, escape_controls, missing_feature, parse_size};
