//! The everyday functions of Doris and Presto, a file for each family.
//!
//! Most are a row in a table of [`Rewrite`]s, and become calls of DataFusion's own functions before
//! there is a plan. So the optimizer knows them, and can prune by them. The rest are *native*.

mod aggregate;
mod array;
mod clock;
mod expand;
mod hll;
mod json;
mod names;
mod number;
mod reduce;
mod repeats;
mod rounding;
mod rows;
mod text;
mod time;
mod time_format;
mod typed;
mod url;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::common::Result;
use datafusion::logical_expr::{AggregateUDF, Expr, ScalarUDF};
use datafusion::sql::sqlparser::ast;

pub use array::{LAMBDA_TAKERS, size};
pub use expand::expand;
pub use json::to_json;
pub use names::member;
pub use time::{TIME_TEXT, add_time, scale_interval};
pub use time_format::tidy;
pub use typed::{TypedCall, plan_typed_call, type_of, typed_call};

use crate::functions::scalar::ScalarSpec;

static FAMILIES: [(&[Rewrite], &[ScalarSpec]); 12] = [
    (aggregate::REWRITES, aggregate::NATIVE),
    (array::REWRITES, array::NATIVE),
    (clock::REWRITES, clock::NATIVE),
    (&[], hll::NATIVE),
    (json::REWRITES, json::NATIVE),
    (number::REWRITES, &[]),
    (reduce::REWRITES, &[]),
    (repeats::REWRITES, repeats::NATIVE),
    (rounding::REWRITES, &[]),
    (text::REWRITES, text::NATIVE),
    (time::REWRITES, time::NATIVE),
    (url::REWRITES, url::NATIVE),
];

/// As a number of arguments: one or more.
const ANY: usize = usize::MAX;

/// What a call of one of the `names`, with so many arguments, stands for.
///
/// `{unit}` in a name and its SQL stands for each unit of time, and `{name}` for the name that
/// was called. A name that starts with `_` only serves other rewrites, and `_f_over` is `f` with OVER.
struct Rewrite {
    names: &'static str,
    arity: usize,
    rule: Rule,
}

#[derive(Clone, Copy)]
enum Rule {
    /// An expression over `$1`, `$2` and so on. It may use other rewrites, and its own name means
    /// the registered function. Its aggregates get the call's DISTINCT, ORDER BY, FILTER and OVER.
    Sql(&'static str),
    Alias(&'static str),
    /// Makes that SQL from the arguments as they are written.
    Written(fn(&[ast::Expr]) -> Option<String>),
    /// Gets its lambdas as they are written, and makes an expression that needs no other rewrite.
    Lambdas(fn(&[ast::Expr]) -> Result<ast::Expr>),
    /// Needs the arguments' types.
    Typed(fn(TypedCall) -> Result<Expr>),
}

const fn sql(names: &'static str, arity: usize, sql: &'static str) -> Rewrite {
    Rewrite { names, arity, rule: Rule::Sql(sql) }
}

const fn alias(names: &'static str, of: &'static str) -> Rewrite {
    Rewrite { names, arity: ANY, rule: Rule::Alias(of) }
}

const fn written(
    names: &'static str,
    arity: usize,
    sql: fn(&[ast::Expr]) -> Option<String>,
) -> Rewrite {
    Rewrite { names, arity, rule: Rule::Written(sql) }
}

const fn typed(names: &'static str, arity: usize, plan: fn(TypedCall) -> Result<Expr>) -> Rewrite {
    Rewrite { names, arity, rule: Rule::Typed(plan) }
}

/// A rewrite, and the unit that its name spells.
type Form = (&'static Rewrite, &'static str);

static BY_NAME: LazyLock<HashMap<String, Vec<Form>>> = LazyLock::new(|| {
    let mut all = HashMap::<_, Vec<_>>::new();
    for rewrite in FAMILIES.iter().flat_map(|family| family.0).chain(names::REWRITES) {
        for name in rewrite.names.split(' ') {
            let units = if name.contains("{unit}") { time::UNITS.len() } else { 1 };
            for (unit, _) in &time::UNITS[..units] {
                all.entry(name.replace("{unit}", unit)).or_default().push((rewrite, *unit));
            }
        }
    }
    all
});

fn forms(name: &str) -> &'static [Form] {
    BY_NAME.get(name).map_or(&[], Vec::as_slice)
}

fn form(name: &str, arity: usize) -> Option<Form> {
    let fits = |wanted: usize| wanted == arity || (wanted == ANY && arity > 0);
    forms(name).iter().copied().find(|(rewrite, _)| fits(rewrite.arity))
}

/// The functions that no registry lists.
pub fn rewritten_names() -> impl Iterator<Item = &'static str> {
    BY_NAME.keys().map(String::as_str).filter(|name| !name.starts_with('_'))
}

pub fn scalars() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let helpers = [
        &TIME_TEXT,
        &time::SCALE_INTERVAL,
        &array::SIZE,
        &json::TO_JSON,
        &json::JSON_AT,
        &time::TIDY_TIME,
        &clock::TIME_OF_DAY,
        &clock::READ_CLOCK,
        &repeats::SERIES_END,
        &rounding::ROUND_TIME,
        &rounding::START_OF,
    ];
    FAMILIES.iter().flat_map(|family| family.1).chain(helpers).map(ScalarSpec::udf)
}

pub fn aggregates() -> [Arc<AggregateUDF>; 1] {
    [hll::union()]
}

/// Declares a scalar function of one form.
macro_rules! native {
    ($name:ident($($parameter:ident: $role:ident),*) -> $returns:expr, $invoke:expr) => {
        native!($name($($parameter: $role),*) => |_| $returns, $invoke)
    };
    ($name:ident($($parameter:ident: $role:ident),*) => $returns:expr, $invoke:expr) => {
        $crate::functions::scalar::ScalarSpec {
            syntax: $crate::call::Syntax {
                name: stringify!($name),
                forms: &[&[$($crate::call::Parameter::new(
                    stringify!($parameter),
                    $crate::call::Role::$role,
                )),*]],
            },
            returns: $returns,
            invoke: $invoke,
        }
    };
}
use native;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_every_name() {
        let page = include_str!("../../../docs/everyday.md");
        let words = Vec::from_iter(page.split(|c: char| !c.is_alphanumeric() && c != '_'));
        let names = FAMILIES.iter().flat_map(|family| family.0).flat_map(|r| r.names.split(' '));
        let is_missing = |name: &String| !name.starts_with('_') && !words.contains(&name.as_str());
        let missing = names.map(|name| name.replace("{unit}", "day")).filter(is_missing);
        assert_eq!(Vec::from_iter(missing), Vec::<String>::new());
    }
}
