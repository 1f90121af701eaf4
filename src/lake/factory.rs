//! Makes a table from CREATE EXTERNAL TABLE, or from a bare path.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, Fields, Schema};
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::{DFSchema, Result, plan_datafusion_err, plan_err};
use datafusion::datasource::stream::StreamTableFactory;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::logical_expr::CreateExternalTable;

use super::any_case::merged_schema;
use super::kind::FormatKind;
use super::store::{StoreLocation, is_store_option};
use super::table::{LakeTable, list_all};
use super::text::{self, TextFormat};
use super::{Options, listing, managed, partition};

pub const AUTO_CREATE: &str = "auto.create.location";

#[derive(Debug)]
pub struct LakeTableFactory(pub FormatKind);

#[async_trait]
impl TableProviderFactory for LakeTableFactory {
    async fn create(
        &self,
        session: &dyn Session,
        table: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        if table.unbounded {
            return StreamTableFactory::default().create(session, table).await;
        }
        create(session, table, Some(self.0)).await
    }
}

/// The table that `FROM 'path'` stands for.
pub async fn open_path(session: &dyn Session, path: &str) -> Result<Arc<dyn TableProvider>> {
    open_with_columns(session, path, Schema::empty()).await
}

pub async fn open_with_columns(
    session: &dyn Session,
    path: &str,
    columns: Schema,
) -> Result<Arc<dyn TableProvider>> {
    let table =
        CreateExternalTable::builder("path", path, "", Arc::new(DFSchema::try_from(columns)?));
    create(session, &table.build(), None).await
}

async fn create(
    session: &dyn Session,
    table: &CreateExternalTable,
    kind: Option<FormatKind>,
) -> Result<Arc<dyn TableProvider>> {
    let runtime = session.runtime_env();
    let (store_options, mut options): (Options, Options) =
        table.options.clone().into_iter().partition(|(key, _)| is_store_option(key));
    let may_be_missing =
        options.remove(AUTO_CREATE).map_or(Ok(false), |value| text::flag(AUTO_CREATE, &value))?;
    let open = |name: &String| StoreLocation::open(name, &store_options, runtime);
    let locations = table.locations.iter().map(open).collect::<Result<Vec<_>>>()?;
    let in_one_store = |first: &&StoreLocation| {
        locations.iter().all(|other| other.url.object_store() == first.url.object_store())
    };
    let Some(first) = locations.first().filter(in_one_store) else {
        return plan_err!("the locations of a table must be in one bucket");
    };
    let store = runtime.object_store(&first.url)?;

    let declared = table.schema.fields();
    let is_partition = |field: &Field| {
        table.table_partition_cols.iter().any(|name| name.eq_ignore_ascii_case(field.name()))
    };
    let inferred = declared.iter().all(|field| is_partition(field));
    let mut files = list_all(&locations, may_be_missing || !inferred, session).await?;
    if files.is_empty() && !inferred && !may_be_missing {
        list_all(&locations, false, session).await.map_err(|error| {
            plan_datafusion_err!(
                "{}; for a new table, set '{AUTO_CREATE}' to 'true'",
                error.message()
            )
        })?;
    }
    for location in &locations {
        managed::refuse_part(location, &files, &store).await?;
    }
    let kind = match kind {
        Some(kind) => kind,
        None => FormatKind::detect(&files, &store).await?,
    };
    listing::keep_format(&mut files, kind);
    let mut format = kind.format(&options, inferred, session)?;

    let found = partition::infer(&files);
    let named = |name: &str, fields: &[Field]| {
        fields.iter().find(|field| field.name().eq_ignore_ascii_case(name)).cloned()
    };
    let declared: Vec<_> = declared.iter().map(|field| field.as_ref().clone()).collect();
    let partitions: Vec<_> = match &table.table_partition_cols[..] {
        [] if inferred => found,
        // Where columns go by position, one that is not declared as a partition is in the files,
        // unless Hive would pad it with NULL.
        [] if kind == FormatKind::Csv => Vec::new(),
        [] if kind == FormatKind::Hive => {
            let in_files = declared.iter().rposition(|field| named(field.name(), &found).is_none());
            declared[in_files.unwrap_or_default() + 1..].to_vec()
        }
        [] => found.iter().filter_map(|field| named(field.name(), &declared)).collect(),
        names => (names.iter())
            .map(|name| {
                named(name, &declared).or_else(|| named(name, &found)).ok_or_else(|| {
                    plan_datafusion_err!(
                        "the partition column {name} is neither declared nor in every file's path"
                    )
                })
            })
            .collect::<Result<_>>()?,
    };

    let mut columns = declared;
    if inferred {
        let objects: Vec<_> = files.into_iter().map(|file| file.object).collect();
        let schema = match format.downcast_ref::<TextFormat>() {
            Some(text) => {
                let (informed, schema) =
                    text.study(&store, &objects, first.url.scheme() == "file").await?;
                format = Arc::new(informed);
                schema
            }
            None => merged_schema(format.as_ref(), session, &store, &objects).await?,
        };

        columns = schema.fields().iter().map(|field| field.as_ref().clone()).collect();
        if columns.is_empty() {
            return plan_err!("{} holds no data to take columns from", first.name);
        }
    }
    columns.retain(|column| named(column.name(), &partitions).is_none());
    if let Some(text) = format.downcast_ref::<TextFormat>() {
        text.check_types(&columns)?;
    }
    first.share_store(runtime)?;
    let partitions: Fields =
        partitions.into_iter().map(|field| field.with_nullable(true)).collect();
    Ok(Arc::new(LakeTable {
        locations,
        kind,
        format,
        #[cfg(feature = "ballista")]
        options,
        inferred,
        schema: TableSchema::builder(Arc::new(Schema::new(columns)))
            .with_table_partition_cols(partitions)
            .build(),
        may_be_missing,
        write_order: table.order_exprs.clone(),
        defaults: table.column_defaults.clone(),
        definition: table.definition.clone(),
    }))
}
