//! Finds a table's column in a Parquet file that spells it in another letter case, as Hive does.

use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapterFactory, PhysicalExprAdapter, PhysicalExprAdapterFactory,
};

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
