//! A remote table's columns, and how to ask for each.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::{Result, TableReference, plan_err};

use super::jdbc::Engine;
use super::server::{Server, postgres_literal};

#[derive(Debug)]
pub struct Column {
    pub field: Field,
    /// In the server's SQL. Its values cast to the field's type.
    pub expression: String,
}

pub fn quote(engine: Engine, name: &str) -> Result<String> {
    match engine {
        Engine::Postgres => Ok(format!("\"{}\"", name.replace('"', "\"\""))),
        Engine::MySql if name.contains(['"', '`']) => {
            plan_err!("the MySQL name {name} holds a quote: read it through a view")
        }
        Engine::MySql => Ok(format!("`{name}`")),
    }
}

pub async fn of_mysql(server: &Server, table: &TableReference) -> Result<Vec<Column>> {
    let column = |field: &Arc<Field>| {
        Ok(Column {
            field: field.as_ref().clone(),
            expression: quote(Engine::MySql, field.name())?,
        })
    };
    server.columns(table).await?.fields().iter().map(column).collect()
}

/// The library drops timestamps before 1970, misreads those after 2262, and refuses a whole table for
/// one column of a type that it does not know. So it is asked only for numbers, dates, bytes and text.
pub async fn of_postgres(server: &Server, quoted_table: &str) -> Result<Vec<Column>> {
    let table = postgres_literal(quoted_table);
    let sql = format!(
        "SELECT attname::text, CASE typtype WHEN 'd' THEN format_type(typbasetype, typtypmod)
                                            ELSE format_type(atttypid, atttypmod) END
         FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
         WHERE attrelid = {table}::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
    );
    let column = |[name, declared]: [String; 2]| {
        let (data_type, expression) = postgres_column(&quote(Engine::Postgres, &name)?, &declared);
        Ok(Column { field: Field::new(name, data_type, true), expression })
    };
    server.texts(sql).await?.into_iter().map(column).collect()
}

fn postgres_column(name: &str, declared: &str) -> (DataType, String) {
    let (as_text, native) = (format!("{name}::text"), |data_type| (data_type, name.to_owned()));
    let (base, modifiers) = declared.split_once('(').unwrap_or((declared, "38,18)"));
    match base {
        _ if declared.ends_with("[]") => (DataType::Utf8, format!("to_json({name})::text")),
        "boolean" => native(DataType::Boolean),
        "smallint" => native(DataType::Int16),
        "integer" => native(DataType::Int32),
        "bigint" => native(DataType::Int64),
        "real" => native(DataType::Float32),
        "double precision" => native(DataType::Float64),
        "date" => native(DataType::Date32),
        "bytea" => native(DataType::Binary),
        "numeric" => (decimal(modifiers).unwrap_or(DataType::Utf8), as_text),
        _ if matches!(
            base,
            "timestamp" | "timestamp with time zone" | "timestamp without time zone"
        ) =>
        {
            let zone = declared.ends_with("with time zone").then(|| "UTC".into());
            let microseconds = format!("(extract(epoch FROM {name}) * 1000000)::bigint");
            (DataType::Timestamp(TimeUnit::Microsecond, zone), microseconds)
        }
        _ => (DataType::Utf8, as_text),
    }
}

/// From `precision,scale)`.
fn decimal(modifiers: &str) -> Option<DataType> {
    let (precision, scale) = modifiers.trim_end_matches(')').split_once(',')?;
    let (precision, scale) = (precision.parse::<u8>().ok()?, scale.parse::<u8>().ok()?);
    match precision {
        _ if scale > precision => None,
        ..=38 => Some(DataType::Decimal128(precision, scale as i8)),
        ..=76 => Some(DataType::Decimal256(precision, scale as i8)),
        _ => None,
    }
}
