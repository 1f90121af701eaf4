//! Which partition a row belongs to, and which rows a partition has, as expressions.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, RecordBatch, new_empty_array};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{
    DataFusionError, Result, ScalarValue, exec_err, plan_datafusion_err, plan_err,
};
use datafusion::functions::expr_fn::{concat_ws, date_trunc, replace, to_char};
use datafusion::logical_expr::{
    Case, ColumnarValue, Expr, Operator, Volatility, binary_expr, cast, create_udf, when,
};
use datafusion::prelude::{DataFrame, ident, lit};

use super::design::{Bounds, MOST_PARTITIONS, Partition, Partitioning, Scope};

/// Joins the conditions as a balanced tree, since planning recurses over its depth.
fn any(conditions: &[Expr]) -> Expr {
    match conditions.split_at(conditions.len() / 2) {
        (_, []) => lit(false),
        ([], [only]) => only.clone(),
        (first, second) => any(first).or(any(second)),
    }
}

fn equals(column: Expr, value: ScalarValue) -> Expr {
    if value.is_null() { column.is_null() } else { column.eq(lit(value)) }
}

pub fn no_partition(name: &str) -> DataFusionError {
    plan_datafusion_err!("there is no partition {name}; SHOW PARTITIONS lists them")
}

impl Partitioning {
    /// Gives each range both its ends, and checks the values against the columns' types.
    pub(super) fn settle(&mut self, schema: &Schema) -> Result<()> {
        if self.listed.len() > MOST_PARTITIONS {
            return plan_err!("a table can list {MOST_PARTITIONS} partitions: use AUTO PARTITION");
        }
        self.start_ranges(schema)?;
        let mut ranges = Vec::new();
        for (at, partition @ Partition { name, bounds }) in self.listed.iter().enumerate() {
            if self.listed[..at].iter().any(|earlier| earlier.name.eq_ignore_ascii_case(name)) {
                return plan_err!("the partition {name} is listed twice");
            }
            if self.is_range == matches!(bounds, Bounds::List(_)) {
                return plan_err!("the partition {name} does not fit PARTITION BY");
            }
            self.listed_rows(partition, schema)?;
            if let Bounds::Range { from, to } = bounds {
                ranges.push((self.bound(from, schema)?, self.bound(to, schema)?, name));
            }
        }
        ranges.sort_by(|a, b| a.0.partial_cmp(&b.0).unwrap_or(std::cmp::Ordering::Equal));
        for (at, (from, to, name)) in ranges.iter().enumerate() {
            let overlaps = ranges.get(at + 1).is_some_and(|next| to.is_empty() || *to > next.0);
            if overlaps || (!to.is_empty() && from >= to) {
                return plan_err!(
                    "the range of the partition {name} is empty, or overlaps another"
                );
            }
        }
        Ok(())
    }

    pub(super) fn check_lists_are_apart(&self, schema: &Schema) -> Result<()> {
        let mut owners = HashMap::new();
        for Partition { name, bounds } in &self.listed {
            let Bounds::List(rows) = bounds else { continue };
            // The partition for all other rows owns the row without values.
            for row in rows.iter().chain(rows.is_empty().then_some(&Vec::new())) {
                let values = self.typed(row.iter().map(Option::as_deref), schema)?;
                if let Some(other) = owners.insert(values, name).filter(|other| *other != name) {
                    return plan_err!("the partition {name} overlaps {other}");
                }
            }
        }
        Ok(())
    }

    /// A range of LESS THAN starts at the nearest end below its own, of those listed before it.
    fn start_ranges(&mut self, schema: &Schema) -> Result<()> {
        let mut ends = Vec::<(Vec<ScalarValue>, Vec<String>)>::new();
        for at in 0..self.listed.len() {
            let (Bounds::Below(to) | Bounds::Range { to, .. }) = self.listed[at].bounds.clone()
            else {
                continue;
            };
            let end = self.bound(&to, schema)?;
            let place = ends.partition_point(|(other, _)| end.is_empty() || *other < end);
            if matches!(self.listed[at].bounds, Bounds::Below(_)) {
                let from = ends[..place].last().map(|(_, text)| text.clone()).unwrap_or_default();
                self.listed[at].bounds = Bounds::Range { from, to: to.clone() };
            }
            if !end.is_empty() {
                ends.insert(place, (end, to));
            }
        }
        Ok(())
    }

    fn typed<'a>(
        &self,
        values: impl ExactSizeIterator<Item = Option<&'a str>>,
        schema: &Schema,
    ) -> Result<Vec<ScalarValue>> {
        if values.len() > self.columns.len() {
            return plan_err!("a partition has more values than PARTITION BY has columns");
        }
        let typed = |(value, column): (Option<&str>, &String)| {
            ScalarValue::from(value).cast_to(schema.field_with_name(column)?.data_type())
        };
        values.zip(&self.columns).map(typed).collect()
    }

    fn bound(&self, values: &[String], schema: &Schema) -> Result<Vec<ScalarValue>> {
        self.typed(values.iter().map(|value| Some(value.as_str())), schema)
    }

    /// Values to compare with the columns. For a zoned one it is text, and so in the session's zone,
    /// as the rows are.
    fn operands(&self, values: &[Option<&str>], schema: &Schema) -> Result<Vec<ScalarValue>> {
        let typed = self.typed(values.iter().copied(), schema)?.into_iter().zip(values);
        let operand = |(typed, &text): (ScalarValue, _)| match typed.data_type() {
            DataType::Timestamp(_, Some(_)) => ScalarValue::from(text),
            _ => typed,
        };
        Ok(typed.map(operand).collect())
    }

    /// Compares column by column. NULL is lowest.
    fn compared(&self, bound: &[String], is_below: bool, schema: &Schema) -> Result<Expr> {
        let bound = Vec::from_iter(bound.iter().map(|value| Some(value.as_str())));
        let pairs = self.columns.iter().zip(self.operands(&bound, schema)?).rev();
        let compare = |later: Option<Expr>, (name, value): (&String, ScalarValue)| {
            let (column, value) = (ident(name), lit(value));
            let decides = match is_below {
                true => column.clone().lt(value.clone()).or(column.clone().is_null()),
                false if later.is_none() => column.clone().gt_eq(value.clone()),
                false => column.clone().gt(value.clone()),
            };
            Some(later.into_iter().fold(decides, |decides, later| {
                decides.or(column.clone().eq(value.clone()).and(later))
            }))
        };
        Ok(pairs.fold(None, compare).unwrap_or(lit(true)))
    }

    fn listed_rows(&self, partition: &Partition, schema: &Schema) -> Result<Expr> {
        match &partition.bounds {
            Bounds::Below(to) => self.compared(to, true, schema),
            Bounds::Range { from, to } => {
                Ok(self.compared(from, false, schema)?.and(self.compared(to, true, schema)?))
            }
            Bounds::List(rows) if rows.is_empty() => {
                let others = self.listed.iter().filter(|other| other.bounds != partition.bounds);
                let others = others.map(|other| self.listed_rows(other, schema));
                Ok(any(&others.collect::<Result<Vec<_>>>()?).is_not_true())
            }
            Bounds::List(rows) => {
                let row = |values: &Vec<Option<String>>| {
                    let values = self
                        .operands(&Vec::from_iter(values.iter().map(Option::as_deref)), schema)?;
                    let equal = self.columns.iter().map(ident).zip(values);
                    Ok(equal.fold(lit(true), |all, (column, value)| all.and(equals(column, value))))
                };
                Ok(any(&rows.iter().map(row).collect::<Result<Vec<_>>>()?))
            }
        }
    }

    /// What the rows of an automatic partition share.
    fn values(&self) -> Vec<Expr> {
        let value =
            |name| self.unit.iter().fold(ident(name), |time, unit| date_trunc(lit(unit), time));
        self.columns.iter().map(value).collect()
    }

    /// The values of a row, each as `escape` spells its text.
    fn as_text(&self, escape: impl Fn(Expr) -> Expr) -> Expr {
        let text = |value: Expr| match self.unit {
            Some(_) => to_char(value, lit("%Y%m%d%H%M%S")),
            None => escape(cast(value, DataType::Utf8)),
        };
        let shown = |value: Expr| {
            let cases = vec![(Box::new(value.clone().is_null()), Box::new(lit("NULL")))];
            Expr::Case(Case::new(None, cases, Some(Box::new(text(value)))))
        };
        concat_ws(lit("_"), self.values().into_iter().map(shown).collect())
    }

    /// Different values get different names.
    fn automatic_name(&self, schema: &Schema) -> Expr {
        let is_text = |name: &String| {
            schema.field_with_name(name).is_ok_and(|field| field.data_type().is_string())
        };
        let separator = (self.columns.len() > 1).then_some(("_", "%5F"));
        let escapes = [("%", "%25"), ("NULL", "%4EULL")].into_iter().chain(separator);
        let escapes = Vec::from_iter(escapes.filter(|_| self.columns.iter().any(is_text)));
        let escape =
            |text| escapes.iter().fold(text, |text, &(from, to)| replace(text, lit(from), lit(to)));
        binary_expr(lit("p"), Operator::StringConcat, self.as_text(escape))
    }

    fn listed_name(&self, otherwise: Expr, schema: &Schema) -> Result<Expr> {
        let case = |partition: &Partition| {
            Ok((Box::new(self.listed_rows(partition, schema)?), Box::new(lit(&partition.name))))
        };
        let cases = self.listed.iter().map(case).collect::<Result<Vec<_>>>()?;
        Ok(match cases.is_empty() {
            true => otherwise,
            false => Expr::Case(Case::new(None, cases, Some(Box::new(otherwise)))),
        })
    }

    /// The name of a row's partition. It fails for a row that belongs to none of the `scope`.
    pub(super) fn name_of_row(&self, scope: &Scope, schema: &Schema) -> Result<Expr> {
        let otherwise = match self.is_automatic {
            true => self.automatic_name(schema),
            false if self.listed.is_empty() => {
                self.refusal("without AUTO, no partition of the table")
            }
            false => self.refusal("no partition of the table"),
        };
        let name = cast(self.listed_name(otherwise, schema)?, DataType::Utf8);
        let Scope::Named(names) = scope else { return Ok(name) };
        when(self.rows_of(names, schema)?, name)
            .otherwise(self.refusal("none of the named partitions"))
    }

    fn refusal(&self, place: &str) -> Expr {
        let start = format!("{place} takes a row whose {} is", self.columns.join(", "));
        let refuse = move |values: &[ColumnarValue]| {
            let values = ColumnarValue::values_to_arrays(values)?;
            match values.first().filter(|values| !values.is_empty()) {
                Some(values) => exec_err!("{start} {}", ScalarValue::try_from_array(values, 0)?),
                None => Ok(new_empty_array(&DataType::Utf8).into()),
            }
        };
        let (text, refuse) = (DataType::Utf8, Arc::new(refuse));
        let function =
            create_udf("no_partition", vec![text.clone()], text, Volatility::Volatile, refuse);
        function.call(vec![self.as_text(|text| text)])
    }

    pub(super) fn find(&self, name: &str) -> Option<usize> {
        self.listed.iter().position(|partition| partition.name.eq_ignore_ascii_case(name))
    }

    /// Whether an automatic range could have this name.
    pub(super) fn may_be_period(&self, name: &str) -> bool {
        let start = name.strip_prefix('p').filter(|digits| digits.len() == "20240501000000".len());
        self.unit.is_some() && start.is_some_and(|digits| digits.parse::<u64>().is_ok())
    }

    pub(super) fn rows_of(&self, names: &[String], schema: &Schema) -> Result<Expr> {
        let rows = |name: &String| match self.find(name) {
            Some(at) => self.listed_rows(&self.listed[at], schema),
            None if self.is_automatic => Ok(self.name_of_row(&Scope::Table, schema)?.eq(lit(name))),
            None => Err(no_partition(name)),
        };
        Ok(any(&names.iter().map(rows).collect::<Result<Vec<_>>>()?))
    }

    /// Holds for the rows that share a partition with one of `rows`.
    pub(super) async fn neighbours_of(&self, rows: DataFrame, schema: &Schema) -> Result<Expr> {
        let name = self.listed_name(lit(ScalarValue::Utf8(None)), schema)?;
        let values = if self.is_automatic { self.values() } else { Vec::new() };
        let columns = [name.clone()].into_iter().chain(values.clone()).enumerate();
        let columns = Vec::from_iter(columns.map(|(at, column)| column.alias(at.to_string())));
        let mut partitions = Vec::new();
        for batch in rows.select(columns)?.distinct()?.collect().await? {
            for row in 0..batch.num_rows() {
                let (listed, own) = (cell(&batch, 0, row)?, values.iter().enumerate());
                partitions.push(match listed.try_as_str().flatten() {
                    Some(listed) => self.rows_of(&[listed.into()], schema)?,
                    None => {
                        own.into_iter().try_fold(name.clone().is_null(), |all, (at, value)| {
                            cell(&batch, at + 1, row).map(|own| all.and(equals(value.clone(), own)))
                        })?
                    }
                });
            }
        }
        Ok(any(&partitions))
    }
}

fn cell(batch: &RecordBatch, column: usize, row: usize) -> Result<ScalarValue> {
    ScalarValue::try_from_array(batch.column(column), row)
}
