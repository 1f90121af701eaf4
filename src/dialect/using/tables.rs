//! The tables of a FROM clause, and the keys that its joins make one column of two.

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, ExceptSelectItem, ExcludeSelectItem, Expr, Ident, JoinConstraint, ObjectName,
    ReplaceSelectElement, ReplaceSelectItem, SelectItem, SelectItemQualifiedWildcardKind, Value,
    WildcardAdditionalOptions,
};

use crate::dialect::column_names::UNKNOWN;
use crate::dialect::tree::{call_of, copy, normalized, replace_names};

#[derive(Clone, Default)]
pub struct JoinedTables(Vec<JoinedTable>);

#[derive(Clone)]
struct JoinedTable {
    /// What qualifies its columns. It may have no parts.
    name: Vec<Ident>,
    columns: Vec<String>,
    /// The keys that `*` shows among this table's columns, and their values.
    shown: Vec<(Ident, Expr)>,
    /// Those that it shows with another table.
    hidden: Vec<Ident>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeptRows {
    Matched,
    Left,
    Right,
    Both,
    /// A semi or anti join, which has only the columns of that side.
    OnlyLeft,
    OnlyRight,
}

impl KeptRows {
    pub fn is_outer(self) -> bool {
        matches!(self, Self::Left | Self::Right | Self::Both)
    }
}

pub fn is_same(a: &Ident, b: &Ident) -> bool {
    normalized(a) == normalized(b)
}

pub fn idents(name: &ObjectName) -> impl Iterator<Item = Ident> {
    name.0.iter().filter_map(|part| part.as_ident().cloned())
}

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: left.into(), op, right: right.into() }
}

impl JoinedTable {
    fn has(&self, name: &str) -> bool {
        let is_it = |column: &str| column.to_lowercase() == name.to_lowercase();
        self.columns.iter().any(|column| is_it(column))
            && !self.hidden.iter().any(|column| is_it(&column.value))
    }

    fn column(&self, name: &Ident) -> Expr {
        Expr::CompoundIdentifier([&self.name[..], std::slice::from_ref(name)].concat())
    }

    fn show(&mut self, key: &Ident, value: Option<Expr>) {
        self.shown.retain(|(shown, _)| !is_same(shown, key));
        match value {
            Some(value) => self.shown.push((key.clone(), value)),
            None => self.hidden.push(normalized(key)),
        }
    }

    fn wildcard(self, options: &WildcardAdditionalOptions) -> Result<SelectItem> {
        if self.name.is_empty() {
            return plan_err!("give each table an alias, where * follows an outer join with USING");
        }
        let replaced = self.shown.iter().filter(|(key, value)| *value != self.column(key));
        let items = Vec::from_iter(replaced.cloned().map(|(column_name, expr)| {
            Box::new(ReplaceSelectElement {
                expr,
                column_name: normalized(&column_name),
                as_keyword: true,
            })
        }));
        let opt_except = self.hidden.split_first().map(|(first, others)| ExceptSelectItem {
            first_element: first.clone(),
            additional_elements: others.into(),
        });
        let opt_replace = (!items.is_empty()).then_some(ReplaceSelectItem { items });
        let options = WildcardAdditionalOptions {
            opt_exclude: None,
            opt_except,
            opt_replace,
            ..options.clone()
        };
        let table = SelectItemQualifiedWildcardKind::ObjectName(self.name.into());
        Ok(SelectItem::QualifiedWildcard(table, options))
    }
}

impl JoinedTables {
    /// One table. `name` qualifies its columns.
    pub fn of(name: Vec<Ident>, columns: Vec<String>) -> Self {
        Self(vec![JoinedTable { name, columns, shown: Vec::new(), hidden: Vec::new() }])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn append(&mut self, right: Self) {
        self.0.extend(right.0);
    }

    fn shown(&self, name: &Ident) -> Option<(usize, &Expr)> {
        self.0.iter().enumerate().find_map(|(at, table)| {
            Some((at, &table.shown.iter().find(|(key, _)| is_same(key, name))?.1))
        })
    }

    /// The table with which `*` shows a column, and the column's value.
    fn find(&self, name: &Ident) -> Result<(usize, Expr)> {
        if let Some((at, value)) = self.shown(name) {
            return Ok((at, copy(value)?));
        }
        let with =
            |column: &str| Vec::from_iter((0..self.0.len()).filter(|&at| self.0[at].has(column)));
        let found = [with(&name.value), with(UNKNOWN), Vec::from_iter(0..self.0.len())];
        match found.iter().find(|tables| !tables.is_empty()).map(Vec::as_slice) {
            Some(&[at]) if !self.0[at].name.is_empty() => Ok((at, self.0[at].column(name))),
            _ => plan_err!("no single table with a name has {name}: join with ON, not with USING"),
        }
    }

    /// Those of a NATURAL join.
    fn common_columns(&self, right: &Self) -> Result<Vec<Ident>> {
        if self.0.iter().chain(&right.0).any(|table| table.has(UNKNOWN)) {
            return plan_err!(
                "the columns of this NATURAL join are not plain: name them with USING"
            );
        }
        let mut common = Vec::new();
        for table in &self.0 {
            let is_common = |name: &&String| table.has(name) && right.0.iter().any(|t| t.has(name));
            common.extend(
                table.columns.iter().filter(is_common).map(|name| Ident::with_quote('"', name)),
            );
        }
        common.sort();
        common.dedup();
        Ok(common)
    }

    /// Makes one column of each key that the two sides share, and gives the join's condition.
    pub fn share_keys(
        &mut self,
        right: &mut Self,
        how: &JoinConstraint,
        kept: KeptRows,
    ) -> Result<Expr> {
        let keys = match how {
            JoinConstraint::Using(keys) => {
                keys.iter().filter_map(|key| idents(key).last()).collect()
            }
            _ => self.common_columns(right)?,
        };
        let mut equal = Vec::new();
        for key in keys {
            let ((left_at, one), (right_at, other)) = (self.find(&key)?, right.find(&key)?);
            equal.push(binary(one.clone(), BinaryOperator::Eq, other.clone()));
            let value = match kept {
                KeptRows::OnlyLeft | KeptRows::OnlyRight => continue,
                KeptRows::Matched | KeptRows::Left => one,
                KeptRows::Right => other,
                KeptRows::Both => call_of("coalesce", [one, other]),
            };
            self.0[left_at].show(&key, Some(value));
            right.0[right_at].show(&key, None);
        }
        let all = equal.into_iter().reduce(|a, b| binary(a, BinaryOperator::And, b));
        Ok(all.unwrap_or(Expr::value(Value::Boolean(true))))
    }

    /// The value of a shared key, if `name` is the bare name of one.
    pub fn value(&self, name: &[Ident]) -> Result<Option<Expr>> {
        let [name] = name else { return Ok(None) };
        self.shown(name).map(|(_, value)| copy(value)).transpose()
    }

    /// Replaces each bare name of a shared key.
    pub fn resolve(&self, expr: &mut Expr) -> Result<()> {
        replace_names(expr, |name| self.value(name))
    }

    /// What `*` stands for: a wildcard for each table.
    pub fn wildcards(&self, options: &WildcardAdditionalOptions) -> Result<Vec<SelectItem>> {
        let mut left_out = match &options.opt_exclude {
            Some(ExcludeSelectItem::Single(name)) => Vec::from_iter(idents(name).last()),
            Some(ExcludeSelectItem::Multiple(names)) => {
                names.iter().filter_map(|name| idents(name).last()).collect()
            }
            None => Vec::new(),
        };
        for except in options.opt_except.iter().cloned() {
            left_out.extend([except.first_element].into_iter().chain(except.additional_elements));
        }
        let mut tables = self.0.clone();
        for name in &left_out {
            tables[self.find(name)?.0].show(name, None);
        }
        for item in options.opt_replace.iter().flat_map(|replace| &replace.items) {
            let mut value = item.expr.clone();
            self.resolve(&mut value)?;
            tables[self.find(&item.column_name)?.0].show(&item.column_name, Some(value));
        }
        tables.into_iter().map(|table| table.wildcard(options)).collect()
    }
}
