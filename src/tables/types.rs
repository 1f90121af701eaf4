//! Delta Lake has fewer types than Arrow.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use datafusion::common::{Result, plan_err};

use super::design::{Column, Design};

/// In a session without a zone, DataFusion makes TIMESTAMPTZ a wall clock. A table outlives the session.
pub fn as_declared(field: &Field, design: &Design) -> Field {
    let has_zone = |column: &Column| {
        let declared = column.data_type.to_uppercase();
        column.name.eq_ignore_ascii_case(field.name())
            && (declared.starts_with("TIMESTAMPTZ") || declared.ends_with("WITH TIME ZONE"))
    };
    match field.data_type() {
        DataType::Timestamp(unit, None) if design.columns.iter().any(has_zone) => {
            field.clone().with_data_type(DataType::Timestamp(*unit, Some("UTC".into())))
        }
        _ => field.clone(),
    }
}

/// The fields with the nearest types that Delta Lake has.
pub fn storable_fields(fields: &Fields) -> Result<Fields> {
    for (at, field) in fields.iter().enumerate() {
        if fields[..at].iter().any(|earlier| earlier.name().eq_ignore_ascii_case(field.name())) {
            return plan_err!("a stored table cannot have two columns named {}", field.name());
        }
    }
    fields.iter().map(|field| storable(field, field.name(), field.name())).collect()
}

fn storable(field: &Field, name: &str, column: &str) -> Result<Field> {
    use DataType::*;
    let data_type = match field.data_type() {
        same @ (Boolean | Int8 | Int16 | Int32 | Int64 | Float32 | Float64) => same.clone(),
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 | UInt64 => Int64,
        Float16 => Float32,
        &(Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale))
            if scale >= 0 =>
        {
            Decimal128(precision, scale)
        }
        Null | Utf8 | LargeUtf8 | Utf8View => Utf8,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Date32 | Date64 => Date32,
        Timestamp(_, zone) => Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| "UTC".into())),
        Dictionary(_, values) => {
            return storable(&field.clone().with_data_type(values.as_ref().clone()), name, column);
        }
        List(item) | LargeList(item) | FixedSizeList(item, _) => {
            List(Arc::new(storable(item, "element", column)?))
        }
        Struct(fields) => Struct(storable_fields(fields)?),
        Map(entries, _) => Map(Arc::new(storable(entries, entries.name(), column)?), false),
        other => return plan_err!("a stored table cannot hold {column}, of type {other}: cast it"),
    };
    Ok(Field::new(name, data_type, field.is_nullable()))
}
