//! Goes through the joins of a FROM clause.

use datafusion::common::Result;
use datafusion::sql::sqlparser::ast::{
    Ident, JoinConstraint, JoinOperator, TableAlias, TableFactor, TableWithJoins,
};

use super::tables::{JoinedTables, KeptRows, idents};
use crate::dialect::column_names::ColumnNames;
use crate::dialect::tree::alias_of;

pub fn parts(join: &mut JoinOperator) -> (KeptRows, Option<&mut JoinConstraint>) {
    use JoinOperator::*;
    match join {
        Join(on) | Inner(on) => (KeptRows::Matched, Some(on)),
        Left(on) | LeftOuter(on) => (KeptRows::Left, Some(on)),
        Right(on) | RightOuter(on) => (KeptRows::Right, Some(on)),
        FullOuter(on) => (KeptRows::Both, Some(on)),
        LeftSemi(on) | LeftAnti(on) => (KeptRows::OnlyLeft, Some(on)),
        RightSemi(on) | RightAnti(on) => (KeptRows::OnlyRight, Some(on)),
        _ => (KeptRows::Matched, None),
    }
}

/// The kinds of the joins that have USING or NATURAL.
pub fn sharing_joins(from: &mut TableWithJoins) -> Vec<KeptRows> {
    let (mut tables, mut kinds) = (vec![&mut from.relation], Vec::new());
    for join in &mut from.joins {
        tables.push(&mut join.relation);
        if let (kept, Some(JoinConstraint::Using(_) | JoinConstraint::Natural)) =
            parts(&mut join.join_operator)
        {
            kinds.push(kept);
        }
    }
    for table in tables {
        if let TableFactor::NestedJoin { table_with_joins, alias: None } = table {
            kinds.extend(sharing_joins(table_with_joins));
        }
    }
    kinds
}

pub struct FromWalk<'a, 'n> {
    names: &'a mut ColumnNames<'n>,
    /// Whether USING and NATURAL become ON.
    rewrites: bool,
    unnamed: usize,
}

impl<'a, 'n> FromWalk<'a, 'n> {
    pub fn new(names: &'a mut ColumnNames<'n>, rewrites: bool) -> Self {
        Self { names, rewrites, unnamed: 0 }
    }

    pub fn all(mut self, from: &mut [TableWithJoins]) -> Result<JoinedTables> {
        let mut all = JoinedTables::default();
        for tables in from {
            let next = self.joins(tables, &all)?;
            all.append(next);
        }
        Ok(all)
    }

    /// UNNEST may read the tables `before` it.
    fn table(&mut self, table: &mut TableFactor, before: &JoinedTables) -> Result<JoinedTables> {
        let columns = self.names.table(table);
        let alias = match table {
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.joins(table_with_joins, before);
            }
            TableFactor::UNNEST { array_exprs, alias, .. } if self.rewrites => {
                array_exprs.iter_mut().try_for_each(|array| before.resolve(array))?;
                Some(alias)
            }
            TableFactor::Table { args: Some(_), alias, .. } if self.rewrites => Some(alias),
            TableFactor::Derived { alias, .. } => Some(alias),
            _ => None,
        };
        if let Some(alias @ None) = alias {
            self.unnamed += 1;
            let name = Ident::new(format!("_table_{}", self.unnamed));
            *alias = Some(TableAlias { explicit: true, name, columns: Vec::new(), at: None });
        }
        let name = match (alias_of(table), &*table) {
            (Some(alias), _) => vec![alias.name.clone()],
            (None, TableFactor::Table { name, args: None, .. }) => idents(name).collect(),
            _ => Vec::new(),
        };
        Ok(JoinedTables::of(name, columns))
    }

    fn joins(&mut self, from: &mut TableWithJoins, before: &JoinedTables) -> Result<JoinedTables> {
        let mut left = self.table(&mut from.relation, before)?;
        for join in &mut from.joins {
            let mut right = self.table(&mut join.relation, &left)?;
            let (kept, constraint) = parts(&mut join.join_operator);
            match constraint {
                Some(JoinConstraint::On(condition)) if self.rewrites => {
                    [&left, &right].iter().try_for_each(|side| side.resolve(condition))?;
                }
                Some(shared @ (JoinConstraint::Using(_) | JoinConstraint::Natural)) => {
                    match left.share_keys(&mut right, shared, kept) {
                        Ok(condition) if self.rewrites => *shared = JoinConstraint::On(condition),
                        Err(error) if self.rewrites => return Err(error),
                        _ => {}
                    }
                }
                _ => {}
            }
            match kept {
                KeptRows::OnlyLeft => {}
                KeptRows::OnlyRight => left = right,
                _ => left.append(right),
            }
        }
        Ok(left)
    }
}
