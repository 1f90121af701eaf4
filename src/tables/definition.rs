//! A table's columns and design, checked against each other, and written as SQL.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, SchemaRef, TimeUnit};
use datafusion::common::{Constraints, Result, exec_err};
use datafusion::logical_expr::{ColumnarValue, Expr, Volatility, cast, create_udf};
use datafusion::prelude::{DataFrame, ident};

use super::design::{Bounds, Design, Partition, Partitioning};

#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub schema: SchemaRef,
    pub design: Design,
    pub defaults: HashMap<String, Expr>,
    pub constraints: Constraints,
}

impl Definition {
    pub fn new(schema: SchemaRef, design: Design, defaults: HashMap<String, Expr>) -> Result<Self> {
        let new = Self::stored(schema, design, defaults)?;
        new.design.partitioning.iter().try_for_each(|by| by.check_lists_are_apart(&new.schema))?;
        Ok(new)
    }

    /// A table that exists opens also if its partitions overlap.
    pub(super) fn stored(
        schema: SchemaRef,
        mut design: Design,
        defaults: HashMap<String, Expr>,
    ) -> Result<Self> {
        design.bind(&schema)?;
        design.partitioning.iter_mut().try_for_each(|by| by.settle(&schema))?;
        Ok(Self { schema, design, defaults, constraints: Constraints::default() })
    }

    /// The table's columns of `rows`, with the table's types.
    pub(super) fn columns_of(&self, rows: DataFrame) -> Result<DataFrame> {
        let column = |field: &Field| cast(ident(field.name()), field.data_type().clone());
        let fields = self.schema.fields().iter();
        rows.select(Vec::from_iter(fields.map(|field| column(field).alias(field.name()))))
    }

    /// The `rows`, which fail at a NULL in a column that is NOT NULL.
    pub(super) fn without_stray_nulls(&self, mut rows: DataFrame) -> Result<DataFrame> {
        let given = rows.schema().fields().clone();
        for (field, given) in self.schema.fields().iter().zip(&given) {
            if given.is_nullable() && !field.is_nullable() {
                rows = rows.with_column(field.name(), never_null(field))?;
            }
        }
        Ok(rows)
    }

    /// A statement that makes such a table.
    pub(super) fn sql(&self, name: &str) -> String {
        let design = &self.design;
        let columns = Vec::from_iter(self.schema.fields().iter().map(|field| self.column(field)));
        let mut lines =
            vec![format!("CREATE TABLE {} (\n  {}\n)", quoted(name), columns.join(",\n  "))];
        if !design.key.is_empty() {
            lines.push(format!("{} ({})", design.model.sql(), names(&design.key)));
        }
        lines.extend(design.comment.iter().map(|comment| format!("COMMENT {}", text(comment))));
        lines.extend(design.partitioning.iter().map(partitioning));
        let buckets = design.buckets.map(|count| format!(" BUCKETS {count}")).unwrap_or_default();
        if !design.distribution.is_empty() {
            lines.push(format!("DISTRIBUTED BY HASH ({}){buckets}", names(&design.distribution)));
        }
        lines.join("\n")
    }

    fn column(&self, field: &Field) -> String {
        let column = self.design.column(field.name()).cloned().unwrap_or_default();
        let declared = Some(column.data_type).filter(|declared| !declared.is_empty());
        let words = [
            Some(quoted(field.name())),
            declared.or_else(|| Some(type_name(field.data_type()))),
            column.merge.map(|merge| merge.sql().into()),
            (!field.is_nullable()).then(|| "NOT NULL".into()),
            column.default.map(|value| format!("DEFAULT {value}")),
            column.comment.map(|comment| format!("COMMENT {}", text(&comment))),
        ];
        Vec::from_iter(words.into_iter().flatten()).join(" ")
    }
}

fn never_null(field: &Field) -> Expr {
    let (name, data_type) = (field.name().clone(), field.data_type().clone());
    let check = move |values: &[ColumnarValue]| match values[0].to_array(1)?.logical_null_count() {
        0 => Ok(values[0].clone()),
        _ => exec_err!("{name} is NOT NULL, and a row has NULL there"),
    };
    create_udf(
        "never_null",
        vec![data_type.clone()],
        data_type,
        Volatility::Volatile,
        Arc::new(check),
    )
    .call(vec![ident(field.name())])
}

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn text(value: &str) -> String {
    format!("'{}'", value.replace('\'', "''"))
}

fn joined(items: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(items).join(", ")
}

fn names(columns: &[String]) -> String {
    joined(columns.iter().map(|name| quoted(name)))
}

fn partitioning(by: &Partitioning) -> String {
    let columns = match &by.unit {
        Some(unit) => format!("date_trunc({}, {})", names(&by.columns), text(unit)),
        None => names(&by.columns),
    };
    let auto = if by.is_automatic { "AUTO " } else { "" };
    let kind = if by.is_range { "RANGE" } else { "LIST" };
    let listed = Vec::from_iter(by.listed.iter().map(partition)).join(",");
    format!("{auto}PARTITION BY {kind} ({columns}) ({listed})")
}

fn partition(Partition { name, bounds }: &Partition) -> String {
    let bound = |values: &[String]| match values {
        [] => "(MAXVALUE)".into(),
        _ => format!("({})", joined(values.iter().map(|value| text(value)))),
    };
    let row = |values: &Vec<Option<String>>| {
        let values = values.iter().map(|value| value.as_deref().map_or("NULL".into(), text));
        format!("({})", joined(values))
    };
    let values = match bounds {
        Bounds::Range { from, to } if !from.is_empty() => {
            format!(" VALUES [{}, {})", bound(from), bound(to))
        }
        Bounds::Range { to, .. } | Bounds::Below(to) => format!(" VALUES LESS THAN {}", bound(to)),
        Bounds::List(rows) if rows.is_empty() => String::new(),
        Bounds::List(rows) => format!(" VALUES IN ({})", joined(rows.iter().map(row))),
    };
    format!("\n  PARTITION {}{values}", quoted(name))
}

fn type_name(data_type: &DataType) -> String {
    use DataType::*;
    let member =
        |field: &Field| format!("{} {}", quoted(field.name()), type_name(field.data_type()));
    match data_type {
        Int8 => "TINYINT".into(),
        Int16 => "SMALLINT".into(),
        Int32 => "INT".into(),
        Int64 => "BIGINT".into(),
        UInt8 => "TINYINT UNSIGNED".into(),
        UInt16 => "SMALLINT UNSIGNED".into(),
        UInt32 => "INT UNSIGNED".into(),
        UInt64 => "BIGINT UNSIGNED".into(),
        Float32 => "FLOAT".into(),
        Float64 => "DOUBLE".into(),
        Decimal128(precision, scale) => format!("DECIMAL({precision}, {scale})"),
        Utf8 | LargeUtf8 | Utf8View | Null => "STRING".into(),
        Binary | LargeBinary | BinaryView => "BINARY".into(),
        Date32 | Date64 => "DATE".into(),
        Time32(_) | Time64(_) => "TIME".into(),
        Interval(_) | Duration(_) => "INTERVAL".into(),
        Timestamp(_, Some(_)) => "TIMESTAMPTZ".into(),
        Timestamp(TimeUnit::Nanosecond, None) => "TIMESTAMP".into(),
        Timestamp(..) => "DATETIME".into(),
        List(item) | LargeList(item) => format!("ARRAY<{}>", type_name(item.data_type())),
        Struct(fields) => format!("STRUCT<{}>", joined(fields.iter().map(|field| member(field)))),
        Map(entries, _) if let Struct(pair) = entries.data_type() => {
            format!("MAP<{}>", joined(pair.iter().map(|field| type_name(field.data_type()))))
        }
        Dictionary(_, values) => type_name(values),
        other => other.to_string().to_uppercase(),
    }
}
