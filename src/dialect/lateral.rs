//! Turns `LATERAL VIEW explode(a) v AS e` and a struct's `s.*` into joins with UNNEST, and puts each
//! such join in parentheses with the tables before it, for [`Unnests`](super::unnest::Unnests).

use datafusion::common::{Result, plan_err};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Join, JoinConstraint, JoinOperator, LateralView, ObjectName, Select, SelectItem,
    SelectItemQualifiedWildcardKind, TableAlias, TableAliasColumnDef, TableFactor, TableWithJoins,
    Value,
};

use super::tree::{EachSelect, call, call_of, fill, name_of, tables_of, walk};

/// Each generator, its number of arguments, and the array whose elements it gives.
const GENERATORS: [(&str, usize, &str); 10] = [
    ("explode", 1, "$1"),
    ("posexplode", 1, "array_zip(range(size($1)), $1)"),
    // Empty text has no pieces, and still gives a row.
    (
        "explode_split",
        2,
        "CASE WHEN CAST($1 AS VARCHAR) = '' THEN [''] ELSE split_by_string($1, $2) END",
    ),
    ("explode_bitmap", 1, "bitmap_to_array($1)"),
    ("explode_map", 1, "map_entries($1)"),
    ("explode_numbers", 1, "range($1)"),
    ("explode_json_array_json", 1, "json_elements(json_extract($1, '$'))"),
    (
        "explode_json_array_string",
        1,
        "array_map(x -> json_unquote(x), json_elements(json_extract($1, '$')))",
    ),
    (
        "explode_json_array_int",
        1,
        "array_map(x -> TRY_CAST(x AS BIGINT), json_elements(json_extract($1, '$')))",
    ),
    (
        "explode_json_array_double",
        1,
        "array_map(x -> TRY_CAST(x AS DOUBLE), json_elements(json_extract($1, '$')))",
    ),
];

pub fn views_as_joins(statement: &mut Statement) -> Result<()> {
    walk(
        statement,
        &mut EachSelect(|select| {
            for view in std::mem::take(&mut select.lateral_views) {
                append(select, view_join(view)?)?;
            }
            Ok(())
        }),
    )
}

pub fn enclose_joins(statement: &mut Statement) -> Result<()> {
    walk(
        statement,
        &mut EachSelect(|select| {
            spread_structs(select)?;
            for next in std::mem::take(&mut select.from) {
                match is_unnest(&next.relation) && !select.from.is_empty() {
                    true => append(select, cross_join(next.relation))?,
                    false => select
                        .from
                        .push(TableWithJoins { relation: next.relation, joins: Vec::new() }),
                }
                select
                    .from
                    .last_mut()
                    .into_iter()
                    .for_each(|last| last.joins.extend_from_slice(&next.joins));
            }
            select.from.iter_mut().for_each(enclose);
            Ok(())
        }),
    )
}

pub fn is_unnest(table: &TableFactor) -> bool {
    matches!(table, TableFactor::UNNEST { .. })
}

pub fn in_parentheses(tables: TableWithJoins) -> TableFactor {
    match tables.joins.is_empty() {
        true => tables.relation,
        false => TableFactor::NestedJoin { table_with_joins: Box::new(tables), alias: None },
    }
}

fn cross_join(relation: TableFactor) -> Join {
    Join { relation, global: false, join_operator: JoinOperator::CrossJoin(JoinConstraint::None) }
}

fn unnest(array: Expr, name: Ident, columns: Vec<Ident>) -> TableFactor {
    let columns = columns.into_iter().map(|name| TableAliasColumnDef { name, data_type: None });
    TableFactor::UNNEST {
        alias: Some(TableAlias { explicit: true, name, columns: columns.collect(), at: None }),
        array_exprs: vec![array],
        with_offset: false,
        with_offset_alias: None,
        with_ordinality: false,
    }
}

/// Joins to all the tables so far, also those before a comma.
fn append(select: &mut Select, join: Join) -> Result<()> {
    let mut tables = std::mem::take(&mut select.from).into_iter();
    let Some(mut all) = tables.next() else { return plan_err!("a FROM clause is missing") };
    for mut next in tables {
        enclose(&mut next);
        all.joins.push(cross_join(in_parentheses(next)));
    }
    all.joins.push(join);
    select.from.push(all);
    Ok(())
}

fn enclose(tables: &mut TableWithJoins) {
    while let Some(last) = tables.joins.iter().position(|join| is_unnest(&join.relation)) {
        let joins = tables.joins.drain(..=last).collect();
        tables.relation =
            in_parentheses(TableWithJoins { relation: tables.relation.clone(), joins });
    }
}

fn view_join(view: LateralView) -> Result<Join> {
    let called =
        if let Expr::Function(function) = &view.lateral_view { call(function) } else { None };
    let (name, arguments) = called.unwrap_or_default();
    let base = name.strip_suffix("_outer").unwrap_or(&name);
    let generator =
        GENERATORS.iter().find(|&&(known, arity, _)| known == base && arity == arguments.len());
    let Some((.., array)) = generator else {
        let names = GENERATORS.map(|generator| generator.0).join(", ");
        return plan_err!("LATERAL VIEW takes one of {names}, each also with _outer");
    };
    let view_name = view.lateral_view_name.0.last().and_then(|part| part.as_ident());
    let Some(view_name) = view_name.filter(|_| !view.lateral_col_alias.is_empty()) else {
        return plan_err!("write FROM table LATERAL VIEW explode(array) name AS column");
    };
    let mut join =
        cross_join(unnest(fill(array, &arguments)?, view_name.clone(), view.lateral_col_alias));
    if view.outer || base != name {
        join.join_operator =
            JoinOperator::Left(JoinConstraint::On(Expr::value(Value::Boolean(true))));
    }
    Ok(join)
}

/// `s.*`, where `s` is no table, reads the table `UNNEST([s]) AS s`.
fn spread_structs(select: &mut Select) -> Result<()> {
    let tables = Vec::from_iter(tables_of(select).into_iter().filter_map(name_of).cloned());
    let has_star = select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_)));
    let mut joins = Vec::new();
    select.projection.retain_mut(|item| {
        let SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(path), _) =
            item
        else {
            return true;
        };
        let parts = Vec::from_iter(path.0.iter().filter_map(|part| part.as_ident().cloned()));
        let is_table = |name: &&Ident| {
            tables.iter().any(|table| table.value.eq_ignore_ascii_case(&name.value))
        };
        let Some(name) = parts.last().filter(|name| !is_table(name)).cloned() else { return true };
        let value = match parts.len() {
            1 => Expr::Identifier(name.clone()),
            _ => Expr::CompoundIdentifier(parts),
        };
        *path = ObjectName::from(vec![name.clone()]);
        joins.push(cross_join(unnest(call_of("make_array", [value]), name, Vec::new())));
        // A bare star shows the new table's columns too.
        !has_star
    });
    joins.into_iter().try_for_each(|join| append(select, join))
}
