//! Matches columns across Parquet files that spell them in different letter case, as Hive does.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::logical_expr::binary::comparison_coercion;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapterFactory, PhysicalExprAdapter, PhysicalExprAdapterFactory,
};
use futures::StreamExt;
use object_store::{ObjectMeta, ObjectStore};

use super::format::file_schema;

#[derive(Debug)]
pub struct AnyCase;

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
        let stock = DefaultPhysicalExprAdapterFactory.create(table, Arc::new(respelled.clone()))?;
        Ok(Arc::new(Adapter { stock, respelled, file }))
    }
}

#[derive(Debug)]
struct Adapter {
    /// Adapts to the file as if it spelled its columns like the table.
    stock: Arc<dyn PhysicalExprAdapter>,
    respelled: Schema,
    file: SchemaRef,
}

impl PhysicalExprAdapter for Adapter {
    fn rewrite(&self, expr: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
        let restore = |expr: Arc<dyn PhysicalExpr>| {
            let index =
                expr.downcast_ref::<Column>().and_then(|c| self.respelled.index_of(c.name()).ok());
            Ok(match index {
                Some(index) => Transformed::yes(Arc::new(Column::new(
                    self.file.field(index).name(),
                    index,
                )) as _),
                None => Transformed::no(expr),
            })
        };
        self.stock.rewrite(expr)?.transform(restore).data()
    }
}

/// The columns of all `objects`, each once and in a type that holds every file's values.
pub async fn merged_schema(
    format: &dyn FileFormat,
    session: &dyn Session,
    store: &Arc<dyn ObjectStore>,
    objects: &[ObjectMeta],
) -> Result<SchemaRef> {
    let reads: Vec<_> =
        objects.iter().map(|object| file_schema(format, session, store, object)).collect();
    let mut schemas = futures::stream::iter(reads)
        .buffered(session.config_options().execution.meta_fetch_concurrency.get())
        .enumerate();
    let mut columns = Vec::<Field>::new();
    while let Some((index, schema)) = schemas.next().await {
        let path = &objects[index].location;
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
    let (a, b) = (known.data_type(), other.data_type());
    let kinds = [DataType::is_integer, DataType::is_floating, DataType::is_string];
    if kinds.iter().any(|is_kind| is_kind(a) && is_kind(b)) {
        known.set_data_type(comparison_coercion(a, b)?);
        return Some(());
    }
    known.try_merge(other).ok()
}
