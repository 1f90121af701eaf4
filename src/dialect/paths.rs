//! Paths in statements: `FROM 'path'` and `COPY ... TO 'path'`.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{DynamicFileCatalog, TableProvider, UrlTableFactory};
use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::parser::{CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::{ObjectName, ObjectNamePart, Value, VisitorMut};

use super::tree::{Flow, explained, walk};
use crate::lake::store::{Location, is_store_option};
use crate::lake::{Options, copy_format, open_path, refuse_null};

/// A state for planning the `statement`, in which its paths are tables. Each is opened once.
pub async fn open(state: SessionState, statement: &mut Statement) -> Result<SessionState> {
    if let Statement::CopyTo(copy) = explained(statement) {
        open_target(copy, &state)?;
    }
    let mut quoted = Quoted::default();
    walk(statement, &mut quoted)?;
    let mut tables = HashMap::new();
    for reference in state.resolve_table_references(statement)? {
        let name = reference.table().to_owned();
        let is_path = reference.schema().is_none() && quoted.0.contains(&name);
        if is_path && !state.schema_for_ref(reference).is_ok_and(|schema| schema.table_exist(&name))
        {
            tables.insert(name.clone(), open_path(&state, &name).await?);
        }
    }
    if tables.is_empty() {
        return Ok(state);
    }
    let catalogs = DynamicFileCatalog::new(state.catalog_list().clone(), Arc::new(Opened(tables)));
    Ok(SessionStateBuilder::from(state).with_catalog_list(Arc::new(catalogs)).build())
}

/// The names of tables that are written like paths.
#[derive(Default)]
struct Quoted(Vec<String>);

impl VisitorMut for Quoted {
    type Break = DataFusionError;

    fn pre_visit_relation(&mut self, table: &mut ObjectName) -> Flow {
        if let [ObjectNamePart::Identifier(name)] = &table.0[..]
            && (name.quote_style == Some('\'') || name.value.contains(['/', '.']))
        {
            self.0.push(name.value.clone());
        }
        Flow::Continue(())
    }
}

#[derive(Debug)]
struct Opened(HashMap<String, Arc<dyn TableProvider>>);

#[async_trait]
impl UrlTableFactory for Opened {
    async fn try_new(&self, path: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        Ok(self.0.get(path).cloned())
    }
}

/// Takes the store's options out of the statement, so that no plan holds or shows them.
fn open_target(copy: &mut CopyToStatement, state: &SessionState) -> Result<()> {
    let for_store = copy.options.extract_if(.., |(key, _)| is_store_option(&key.to_lowercase()));
    let options: Options = for_store
        .map(|(key, value)| {
            (key.to_lowercase(), value.clone().into_string().unwrap_or_else(|| value.to_string()))
        })
        .collect();
    let location = Location::open(&copy.target, &options, state.runtime_env())?;
    if copy.target.contains("://") {
        copy.target = location.url.to_string();
    }
    let (format, compression) = copy_format(location.url.prefix());
    copy.stored_as = copy.stored_as.take().or(format.map(String::from));
    if copy.stored_as.as_deref() == Some("TEXTFILE") {
        return plan_err!(
            "COPY cannot write Hive text: declare a table STORED AS TEXTFILE, and INSERT"
        );
    }
    // Of two options with one name, the later wins.
    let mut imply = |key: &str, value: String| {
        copy.options.insert(0, (key.into(), Value::SingleQuotedString(value)))
    };
    if compression.is_compressed() && matches!(format, Some("CSV" | "JSON")) {
        imply("format.compression", compression.get_variant().to_string());
    }
    if location.url.prefix().as_ref().ends_with(".tsv") {
        imply("format.delimiter", "\t".into());
    }
    Ok(())
}

/// Makes COPY refuse NULL in a partition column, as INSERT does.
pub fn check_partitions(mut plan: LogicalPlan) -> Result<LogicalPlan> {
    if let LogicalPlan::Copy(copy) = &mut plan
        && !copy.partition_by.is_empty()
    {
        let columns =
            copy.input.schema().columns().into_iter().map(|column| match column.name.clone() {
                name if copy.partition_by.contains(&name) => refuse_null(column.into()).alias(name),
                _ => Expr::from(column),
            });
        copy.input =
            Arc::new(LogicalPlanBuilder::from(copy.input.clone()).project(columns)?.build()?);
    }
    Ok(plan)
}
