//! Matches columns across files that give them different types or, as Hive allows, letter case.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, exec_err, plan_datafusion_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::functions::datetime::to_local_time;
use datafusion::logical_expr::binary::comparison_coercion;
use datafusion::physical_expr::expressions::{Column, cast};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapterFactory, PhysicalExprAdapter, PhysicalExprAdapterFactory,
};
use futures::StreamExt;
use object_store::{ObjectMeta, ObjectStore};

use super::damage::contain_async;
use super::download::SmallFiles;
use super::parquet::{Footers, have_same_columns};

#[derive(Clone, Debug)]
pub struct AnyCase {
    /// The table's types are those of its first files, so nobody asked for a later one to be rounded.
    pub inferred: bool,
    /// The session's, in which a file's instants become a table's wall clocks.
    pub zone: Option<String>,
}

impl PhysicalExprAdapterFactory for AnyCase {
    fn create(&self, table: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let respell = |field: &FieldRef| {
            let is_meant = |wanted: &&FieldRef| {
                wanted.name().eq_ignore_ascii_case(field.name())
                    && file.index_of(wanted.name()).is_err()
            };
            let wanted = table
                .fields()
                .iter()
                .find(is_meant)
                .filter(|_| table.index_of(field.name()).is_err());
            field.as_ref().clone().with_name(wanted.unwrap_or(field).name())
        };
        let respelled = Schema::new(file.fields().iter().map(respell).collect::<Vec<_>>());
        let stock =
            DefaultPhysicalExprAdapterFactory.create(table.clone(), Arc::new(respelled.clone()))?;
        Ok(Arc::new(Adapter { stock, respelled, file, table, rules: self.clone() }))
    }
}

#[derive(Debug)]
struct Adapter {
    /// Adapts to the file as if it spelled its columns like the table.
    stock: Arc<dyn PhysicalExprAdapter>,
    respelled: Schema,
    file: SchemaRef,
    table: SchemaRef,
    rules: AnyCase,
}

impl PhysicalExprAdapter for Adapter {
    fn rewrite(&self, expr: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
        let restore = |expr: Arc<dyn PhysicalExpr>| {
            let index =
                expr.downcast_ref::<Column>().and_then(|c| self.respelled.index_of(c.name()).ok());
            index
                .map_or(Ok(Transformed::no(expr)), |index| self.column(index).map(Transformed::yes))
        };
        self.stock.rewrite(expr)?.transform(restore).data()
    }
}

impl Adapter {
    /// A column of the file, ready for its cast to the table's type.
    fn column(&self, index: usize) -> Result<Arc<dyn PhysicalExpr>> {
        let column = Arc::new(Column::new(self.file.field(index).name(), index));
        let (name, found) =
            (self.respelled.field(index).name(), self.file.field(index).data_type());
        let Ok(wanted) = self.table.field_with_name(name).map(Field::data_type) else {
            return Ok(column);
        };
        match found {
            _ if self.rules.inferred && loses(found, wanted) => exec_err!(
                "{name} is {found} in a new file, but {wanted} in the table: create the table again, or declare its columns"
            ),
            DataType::Timestamp(unit, Some(own)) if is_wall_clock(wanted) => {
                let zone = self.rules.zone.as_deref().unwrap_or(own);
                if zone == "UTC" {
                    return Ok(column);
                }
                let instant =
                    cast(column, &self.file, DataType::Timestamp(*unit, Some(zone.into())))?;
                Ok(Arc::new(ScalarFunctionExpr::try_new(
                    to_local_time(),
                    vec![instant],
                    &self.file,
                    Arc::default(),
                )?))
            }
            _ => Ok(column),
        }
    }
}

pub fn is_wall_clock(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(_, None) | DataType::Date32)
}

/// The columns of all `objects`, each once and in a type that holds every file's values.
pub async fn merged_schema(
    format: &dyn FileFormat,
    session: &dyn Session,
    store: &Arc<dyn ObjectStore>,
    objects: &[ObjectMeta],
    small_files: &Arc<SmallFiles>,
) -> Result<SchemaRef> {
    // Most files have the columns of the one before them, which their footers show at a glance.
    let footers = Footers::new(format, store.clone(), small_files.clone(), session);
    let (mut footers, mut before) = (footers.each(objects.to_vec(), Ok), None);
    let mut distinct = Vec::new();
    for file in objects.chunks(1) {
        let footer = footers.next().await.flatten();
        if !footer.as_deref().zip(before.as_deref()).is_some_and(|(a, b)| have_same_columns(a, b)) {
            distinct.push(file);
        }
        before = footer;
    }
    let reads: Vec<_> = distinct
        .iter()
        .map(|file| contain_async(format.infer_schema(session, store, file)))
        .collect();
    let mut schemas = futures::stream::iter(reads).buffered(small_files.at_once).enumerate();
    let mut columns = Vec::<Field>::new();
    while let Some((index, schema)) = schemas.next().await {
        let path = &distinct[index][0].location;
        let schema = schema
            .map_err(|error| plan_datafusion_err!("cannot read {path}: {}", error.message()))?;
        for field in schema.fields() {
            let is_same = |known: &&mut Field| {
                known.name() == field.name()
                    || (known.name().eq_ignore_ascii_case(field.name())
                        && schema.index_of(known.name()).is_err())
            };
            match columns.iter_mut().find(is_same) {
                Some(known) => widen(known, field).ok_or_else(|| {
                    let (name, found, before) = (field.name(), field.data_type(), known.data_type());
                    plan_datafusion_err!("{name} is {found} in {path}, but {before} in other files: declare the columns")
                })?,
                // It may be missing from other files.
                None => columns.push(field.as_ref().clone().with_nullable(true)),
            }
        }
    }
    Ok(Arc::new(Schema::new(columns)))
}

fn widen(known: &mut Field, other: &Field) -> Option<()> {
    let common = common_type(known.data_type(), other.data_type())?;
    known.set_data_type(common);
    known.set_nullable(known.is_nullable() || other.is_nullable());
    Some(())
}

fn common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    let is_exact = |t: &DataType| t.is_integer() || t.is_decimal();
    let is_date = |t: &DataType| matches!(t, Date32 | Date64);
    let kinds =
        [is_exact, is_date, DataType::is_floating, DataType::is_string, DataType::is_binary];
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Dictionary(_, values), other) | (other, Dictionary(_, values)) => {
            common_type(values, other)?
        }
        // An instant and a wall clock have nothing in common.
        (Timestamp(unit, zone), Timestamp(other, other_zone))
            if zone.is_some() == other_zone.is_some() =>
        {
            Timestamp(*unit.max(other), zone.clone())
        }
        (Duration(unit), Duration(other)) => Duration(*unit.max(other)),
        (List(element) | LargeList(element), List(other) | LargeList(other)) => {
            let mut element = element.as_ref().clone();
            widen(&mut element, other)?;
            List(element.into())
        }
        (Struct(fields), Struct(others)) => {
            let mut all = Vec::<Field>::new();
            for field in fields.iter().chain(others) {
                match all.iter_mut().find(|known| known.name() == field.name()) {
                    Some(known) => widen(known, field)?,
                    None => all.push(field.as_ref().clone().with_nullable(true)),
                }
            }
            Struct(all.into())
        }
        _ if kinds.iter().any(|is_kind| is_kind(a) && is_kind(b)) => comparison_coercion(a, b)?,
        _ => return None,
    })
}

/// Whether a cast would round or shift values without an error.
fn loses(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (List(from) | LargeList(from), List(to) | LargeList(to)) => {
            loses(from.data_type(), to.data_type())
        }
        (Struct(from), Struct(to)) => from.iter().any(|field| {
            to.find(field.name()).is_some_and(|(_, to)| loses(field.data_type(), to.data_type()))
        }),
        (Decimal128(_, scale), Decimal128(_, kept)) => scale > kept,
        (Int8 | Int16 | Int32, Float64) | (Date32, Timestamp(_, None)) => false,
        // A number that is too large is an error.
        _ if from.is_integer() && (to.is_integer() || to.is_decimal()) => false,
        _ if to.is_numeric() || to.is_temporal() => common_type(to, from).as_ref() != Some(to),
        _ => false,
    }
}
