//! Paths in statements: `FROM 'path'` and `COPY ... TO 'path'`.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{DynamicFileCatalog, TableProvider, UrlTableFactory};
use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::sql::parser::{CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::{ObjectName, ObjectNamePart, Value, VisitorMut};

use super::policy::AccessPolicy;
use crate::dialect::tree::{Flow, explained, walk};
use crate::lake::store::{StoreLocation, is_store_option};
use crate::lake::{Options, copy_defaults, open_path};

/// A state for planning the `statement`, in which its paths are tables. Each is opened once.
pub async fn open(
    state: SessionState,
    statement: &mut Statement,
    policy: &AccessPolicy,
) -> Result<SessionState> {
    if let Statement::CopyTo(copy) = explained(statement) {
        open_target(copy, &state, policy)?;
    }
    let mut quoted = Quoted::default();
    walk(statement, &mut quoted)?;
    let mut tables = HashMap::new();
    for reference in state.resolve_table_references(statement)? {
        let name = reference.table().to_owned();
        let is_path = reference.schema().is_none() && quoted.0.contains(&name);
        if is_path && !state.schema_for_ref(reference).is_ok_and(|schema| schema.table_exist(&name))
        {
            policy.check_location(&name, [])?;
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
fn open_target(
    copy: &mut CopyToStatement,
    state: &SessionState,
    policy: &AccessPolicy,
) -> Result<()> {
    let for_store = copy.options.extract_if(.., |(key, _)| is_store_option(&key.to_lowercase()));
    let options: Options = for_store
        .map(|(key, value)| {
            (key.to_lowercase(), value.clone().into_string().unwrap_or_else(|| value.to_string()))
        })
        .collect();
    policy.check_location(&copy.target, &options)?;
    let location = StoreLocation::open(&copy.target, &options, state.runtime_env())?;
    if copy.target.contains("://") {
        copy.target = location.url.to_string();
    }
    let (format, implied) = copy_defaults(location.url.prefix(), copy.stored_as.as_deref())?;
    // DataFusion would go by the target's extension instead.
    if let Some(name) = format.as_ref().filter(|name| state.get_file_format_factory(name).is_none())
    {
        return plan_err!("COPY cannot write {name}: use PARQUET, ARROW, CSV or JSON");
    }
    copy.stored_as = format;
    // DataFusion would look for a column with the quotes in its name.
    for name in &mut copy.partitioned_by {
        *name = name.trim_matches(['`', '"']).into();
    }
    // Of two options with one name, the later wins.
    let implied = implied.into_iter().map(|(key, value)| (key, Value::SingleQuotedString(value)));
    copy.options.splice(0..0, implied);
    Ok(())
}
