//! Text to and from users.

use datafusion::common::{DataFusionError, plan_datafusion_err};
use datafusion::prelude::SessionContext;

/// The message of an error, as a user should see it.
pub fn error_text(error: &DataFusionError) -> String {
    match error.find_root() {
        // The layers around these name only the planner pass or the operator that met the error.
        DataFusionError::Plan(message) | DataFusionError::Execution(message) => message.clone(),
        _ => error.strip_backtrace(),
    }
}

/// `text` with escapes for its control characters, so that stored text cannot steer a terminal.
/// Line breaks stay.
pub fn escape_controls(text: String) -> String {
    let steers = |character: char| character.is_control() && character != '\n';
    if !text.contains(steers) {
        return text;
    }
    let escape = |c: char| if steers(c) { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(escape).collect()
}

/// The error for a part of the crate that was not compiled in.
pub fn missing_feature(feature: &str) -> DataFusionError {
    plan_datafusion_err!("this build lacks the feature {feature}: build with --features {feature}")
}

/// Bytes from a size such as `500m` or `8GB`.
pub fn parse_size(text: &str) -> Result<usize, &'static str> {
    let size = text.to_uppercase();
    let size = size.strip_suffix('B').unwrap_or(&size);
    let bytes = SessionContext::parse_capacity_limit("size", size);
    bytes.ok().filter(|&bytes| bytes > 0).ok_or("expected a number and k, m or g, such as 500m")
}
