//! What a reader must know to give text a type.

use super::moment::DateOrder;

/// How a table writes its values.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spelling<'a> {
    /// The type is our guess, so a value must fit it exactly: nobody asked for `007` to become 7.
    pub inferred: bool,
    pub date_order: Option<DateOrder>,
    /// Nothing has seen the whole column, so one value must not decide how others are read.
    pub is_piecemeal: bool,
    pub timestamp_format: Option<&'a str>,
    /// The session's: where a wall clock becomes an instant, and an instant a wall clock.
    pub zone: Option<&'a str>,
    pub decimal_comma: bool,
}
