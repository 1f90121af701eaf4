//! Rows in the Parquet files of a Delta Lake table.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaBuilder, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result, Statistics, exec_datafusion_err, exec_err, plan_err};
use datafusion::config::ConfigField;
use datafusion::datasource::file_format::parquet::transform_schema_to_view;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::DataFrame;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::sync::Mutex;
use url::Url;

use super::change::{changed_meanwhile, frame};
use super::definition::Definition;
use super::design::Design;
use super::storage::{Edit, PART, Purpose, Storage, Version};
use super::{compaction, types};
use crate::lake::delta::{self, Change, Log, NewFile, Operation, Outcome, Snapshot};
use crate::lake::listed::{DataFile, ListedTable};
use crate::lake::sorted::{Layout, Load, WrittenFile};

/// The property with the [`Design`]. A table of another engine has none.
const DESIGN: &str = "behavior.design.v1";
/// Marks the last version of a table. Its log stays, so that a racing writer meets a conflict.
const DROPPED: &str = "behavior.dropped";
const DEFAULT_BUCKETS: usize = 8;
/// Under a key that merges rows, changing one row writes its file again.
const KEYED_FILE_ROWS: usize = 65_536;
const FILE_ROWS: usize = 1 << 25;

pub struct Delta {
    name: String,
    store: Arc<dyn ObjectStore>,
    root: Path,
    log: Log,
    /// Reads the defaults of columns.
    state: Arc<SessionState>,
    latest: Mutex<Option<Arc<Version<Self>>>>,
}

impl fmt::Debug for Delta {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "the Delta table {}", self.name)
    }
}

#[derive(Clone)]
pub struct File {
    listed: DataFile,
    /// Until it is committed.
    new: Option<WrittenFile>,
}

impl PartialEq for File {
    fn eq(&self, other: &Self) -> bool {
        self.listed.object.location == other.listed.object.location
    }
}

fn layout(design: &Design) -> Layout {
    let buckets = design.buckets.unwrap_or(DEFAULT_BUCKETS);
    Layout {
        sort: design.key.clone(),
        distribution: design.distribution.clone(),
        buckets: if design.distribution.is_empty() { 1 } else { buckets },
    }
}

fn file_rows(design: &Design) -> usize {
    if design.merges_rows() { KEYED_FILE_ROWS } else { FILE_ROWS }
}

/// VACUUM leaves any other file that the log does not name.
fn is_ours(file: &Path) -> bool {
    file.filename().is_some_and(|name| name.starts_with("bucket-"))
}

fn is_dropped(snapshot: &Snapshot) -> bool {
    snapshot.definition().properties.contains_key(DROPPED)
}

fn new_files(files: Vec<File>) -> Vec<NewFile> {
    let new = files.into_iter().filter_map(|file| file.new);
    new.map(|file| NewFile { file, partition: Vec::new() }).collect()
}

fn locations<'a>(files: impl IntoIterator<Item = &'a DataFile>) -> Vec<Path> {
    files.into_iter().map(|file| file.object.location.clone()).collect()
}

impl Delta {
    pub fn at(
        name: &str,
        store: Arc<dyn ObjectStore>,
        url: &Url,
        state: Arc<SessionState>,
    ) -> Result<Self> {
        let (log, root) = (Log::at(store.clone(), url)?, Path::from_url_path(url.path())?);
        Ok(Self { name: name.into(), store, root, log, state, latest: Mutex::default() })
    }

    /// `None` if there is no table here.
    pub async fn version(&self) -> Result<Option<Arc<Version<Self>>>> {
        let mut latest = self.latest.lock().await;
        let snapshot = self.log.snapshot().await?.filter(|snapshot| !is_dropped(snapshot));
        let Some(snapshot) = snapshot else { return Ok(None) };
        if latest.as_ref().is_none_or(|known| !Arc::ptr_eq(&known.base.0, &snapshot)) {
            let table = snapshot.table().await?;
            let design = match snapshot.definition().properties.get(DESIGN) {
                Some(json) => serde_json::from_str(json).map_err(|error| {
                    exec_datafusion_err!("the definition of {} cannot be read: {error}", self.name)
                })?,
                None => Design::default(),
            };
            let defaults = self.defaults(&design)?;
            let definition = Arc::new(Definition::stored(table.schema.clone(), design, defaults)?);
            let parts = table.files().iter().map(|file| File { listed: file.clone(), new: None });
            *latest = Some(Arc::new(Version {
                definition,
                parts: parts.collect(),
                base: (snapshot, table),
            }));
        }
        Ok(latest.clone())
    }

    fn defaults(&self, design: &Design) -> Result<HashMap<String, Expr>> {
        let defaults = design.columns.iter().filter_map(|column| {
            let default =
                self.state.create_logical_expr(column.default.as_ref()?, &DFSchema::empty());
            let unknown = |error| {
                let name = &column.name;
                exec_datafusion_err!(
                    "the DEFAULT of {name} must be in DataFusion's own SQL: {error}"
                )
            };
            Some(default.map(|default| (column.name.clone(), default)).map_err(unknown))
        });
        defaults.collect()
    }

    /// Keeps the properties of `old` that are not ours.
    fn logged(&self, definition: &Definition, old: Option<&Snapshot>) -> Result<delta::Definition> {
        self.defaults(&definition.design)?;
        let json = serde_json::to_string(&definition.design);
        let mut properties = old.map(|old| old.definition().properties.clone()).unwrap_or_default();
        properties.insert(DESIGN.into(), json.map_err(|error| exec_datafusion_err!("{error}"))?);
        properties.extend(layout(&definition.design).to_properties());
        let schema = Arc::new(Schema::new(types::storable_fields(definition.schema.fields())?));
        Ok(delta::Definition { schema, partition_columns: Vec::new(), properties })
    }

    /// A log would hide the files that are in the folder from all who read it.
    pub async fn check_vacant(&self) -> Result<()> {
        if self.log.snapshot().await?.is_some() {
            return Ok(());
        }
        let found = self.store.list_with_delimiter(Some(&self.root)).await?;
        let mut paths =
            found.objects.into_iter().map(|file| file.location).chain(found.common_prefixes);
        let is_hidden =
            |path: &Path| path.filename().is_some_and(|name| name.starts_with(['_', '.']));
        match paths.find(|path| !is_ours(path) && !is_hidden(path)) {
            Some(path) => {
                plan_err!("the folder of {} holds {path}: give the table another name", self.name)
            }
            None => Ok(()),
        }
    }

    /// Makes the table in one commit. `false` if there is one already, and it is to stay. `read` is
    /// the version that the `files` were made from, if any.
    pub async fn create(
        &self,
        definition: &Definition,
        files: &[File],
        replaces: bool,
        read: Option<&Version<Self>>,
    ) -> Result<bool> {
        loop {
            let old = self.log.snapshot().await?;
            let remove = match &old {
                Some(old) if !is_dropped(old) && !replaces => return Ok(false),
                Some(old) if read.is_some_and(|read| !Arc::ptr_eq(&read.base.0, old)) => {
                    self.discard(files).await;
                    return Err(changed_meanwhile(&self.name));
                }
                Some(old) => locations(old.table().await?.files()),
                None => Vec::new(),
            };
            let change = Change {
                operation: Operation::Overwrite,
                definition: Some(self.logged(definition, None)?),
                add: new_files(files.to_vec()),
                remove,
                depends_on_all_rows: true,
                ..Change::default()
            };
            if self.log.commit(old.as_deref(), change).await? == Outcome::Committed {
                return Ok(true);
            }
        }
    }

    pub async fn drop_table(&self) -> Result<()> {
        while let Some(old) = self.log.snapshot().await?.filter(|old| !is_dropped(old)) {
            let mut definition = old.definition().clone();
            definition.properties.insert(DROPPED.into(), "true".into());
            let change = Change {
                operation: Operation::Delete,
                definition: Some(definition),
                remove: locations(old.table().await?.files()),
                depends_on_all_rows: true,
                ..Change::default()
            };
            if self.log.commit(Some(&old), change).await? == Outcome::Committed {
                return self.vacuum(Duration::ZERO).await;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Storage for Delta {
    type Part = File;
    type Base = (Arc<Snapshot>, ListedTable);

    const KEEPS_ORDER: bool = false;

    fn storable(schema: &Schema, design: &Design) -> Result<SchemaRef> {
        let fields = schema.fields().iter().map(|field| types::as_declared(field, design));
        let schema = Schema::new(types::storable_fields(&fields.collect())?);
        Ok(Arc::new(transform_schema_to_view(&schema)))
    }

    async fn latest(&self) -> Result<Arc<Version<Self>>> {
        self.version().await?.map_or_else(|| exec_err!("the table {} was dropped", self.name), Ok)
    }

    async fn mark(version: &Version<Self>, id: &str) -> Result<Option<i64>> {
        version.base.0.transaction(id).await
    }

    fn read(
        version: &Version<Self>,
        definition: &Definition,
        parts: &[File],
    ) -> Result<Arc<dyn TableProvider>> {
        let files = parts.iter().map(|part| part.listed.clone()).collect();
        Ok(Arc::new(version.base.1.with_files(files).with_columns(&definition.schema)?))
    }

    fn numbered(version: &Version<Self>, parts: &[File]) -> Result<Arc<dyn TableProvider>> {
        let mut table = version.base.1.clone();
        let mut schema = SchemaBuilder::from(table.schema.fields());
        schema.push(Field::new(PART, DataType::UInt64, false));
        table.partition_columns.push(table.schema.fields().len());
        (table.schema, table.layout) = (Arc::new(schema.finish()), None);
        let files = (0_u64..).zip(parts).map(|(number, part)| {
            let mut file = part.listed.clone();
            file.partition.push(number.into());
            file.statistics = file.stored_rows().map(|rows| counted(&table.schema, rows));
            file
        });
        Ok(Arc::new(table.with_files(files.collect())))
    }

    fn candidates(
        version: &Version<Self>,
        condition: &Expr,
        state: &SessionState,
    ) -> Result<Vec<File>> {
        let (table, mut filters) = (&version.base.1, Vec::new());
        let has_subquery = |part: &Expr| {
            Ok(matches!(
                part,
                Expr::InSubquery(_)
                    | Expr::Exists(_)
                    | Expr::ScalarSubquery(_)
                    | Expr::SetComparison(_)
            ))
        };
        if !condition.exists(has_subquery)? {
            // The optimizer puts the condition into the form that statistics can answer.
            let rows = frame::<Self>(Arc::new(table.clone()), state)?.into_unoptimized_plan();
            let rows = LogicalPlanBuilder::from(rows).filter(unnormalize_col(condition.clone()))?;
            state.optimize(&rows.build()?)?.exists(|plan| {
                if let LogicalPlan::TableScan(scan) = plan {
                    filters.extend(scan.filters.iter().cloned().map(unnormalize_col));
                }
                Ok(false)
            })?;
        }
        let files = table.matching(state, &filters)?.into_iter();
        Ok(files.map(|listed| File { listed, new: None }).collect())
    }

    async fn write(&self, definition: &Definition, rows: DataFrame) -> Result<Vec<File>> {
        self.log.check_writable().await?;
        if let Some(latest) = self.version().await?
            && (!latest.base.1.partition_columns.is_empty()
                || latest.base.0.mapping_mode() != "none")
        {
            return plan_err!(
                "{} has another engine's partitions or column mapping, and is only read",
                self.name
            );
        }
        let (design, (mut state, plan)) = (&definition.design, rows.into_parts());
        let limit = &mut state.config_mut().options_mut().execution.soft_max_rows_per_output_file;
        limit.set("", &file_rows(design).to_string())?;
        let (store, root, layout) = (self.store.clone(), self.root.clone(), layout(design));
        let load = Load { layout, store, root };
        let rows = state.create_physical_plan(&plan).await?;
        let written = load.write(rows, design.partitioning.is_some(), state.task_ctx()).await?;
        let file = |new: WrittenFile| {
            let location = self.root.clone().join(new.path.as_str());
            let (size, last_modified) = (new.size, Default::default());
            let object = ObjectMeta { location, last_modified, size, e_tag: None, version: None };
            let rows = new.metadata.file_metadata().num_rows() as usize;
            let listed = DataFile {
                bucket: load.layout.bucket_of(&new.path),
                statistics: Some(counted(&definition.schema, rows)),
                ..object.into()
            };
            File { listed, new: Some(new) }
        };
        Ok(written.into_iter().map(file).collect())
    }

    async fn discard(&self, parts: &[File]) {
        for location in locations(parts.iter().map(|part| &part.listed)) {
            // VACUUM removes what is left.
            self.store.delete(&location).await.ok();
        }
    }

    async fn commit(&self, base: &Version<Self>, edit: Edit<Self>) -> Result<bool> {
        let snapshot = base.base.0.as_ref();
        let change = Change {
            operation: match edit.purpose {
                Purpose::Append => Operation::Append,
                Purpose::Overwrite => Operation::Overwrite,
                Purpose::Delete => Operation::Delete,
                Purpose::Update => Operation::Update,
                Purpose::Compact => Operation::Compact,
                Purpose::Alter => Operation::Alter,
            },
            definition: edit.definition.map(|new| self.logged(&new, Some(snapshot))).transpose()?,
            add: new_files(edit.add),
            remove: locations(edit.remove.iter().map(|part| &part.listed)),
            depends_on_all_rows: !matches!(edit.purpose, Purpose::Append | Purpose::Compact),
            transactions: edit.marks.into_iter().map(|mark| (mark.id, mark.to)).collect(),
        };
        Ok(self.log.commit(Some(snapshot), change).await? == Outcome::Committed)
    }

    fn to_compact(version: &Version<Self>, is_thorough: bool) -> Vec<File> {
        let file_rows = file_rows(&version.definition.design);
        let chosen = compaction::choose(&version.base.1, file_rows, is_thorough);
        chosen.into_iter().map(|at| version.parts[at].clone()).collect()
    }

    async fn vacuum(&self, retain: Duration) -> Result<()> {
        self.log.vacuum(retain, is_ours).await.map(drop)
    }
}

fn counted(schema: &Schema, rows: usize) -> Arc<Statistics> {
    Arc::new(Statistics::new_unknown(schema).with_num_rows(Precision::Exact(rows)))
}
