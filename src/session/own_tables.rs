//! Statements that make and change the tables of `crate::tables`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use datafusion::arrow::datatypes::{FieldRef, Fields, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::{Constraints, Result, TableReference, plan_datafusion_err, plan_err};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{CreateMemoryTable, DmlStatement, Expr, LogicalPlan, WriteOp};
use datafusion::prelude::{DataFrame, lit};
use datafusion::sql::parser::Statement;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{self, CreateTable, CreateTableLikeKind};

use super::{BehaviorSession, Dialect};
use crate::dialect::{self, Command, SqlMode, TableClauses, TableCommand, TableVerb};
use crate::tables::{
    Alteration, Definition, Design, OwnTable, Scope, Selection, create_in_memory, own_table,
};

fn own<'a>(table: &'a Arc<dyn TableProvider>, name: &TableReference) -> Result<&'a dyn OwnTable> {
    own_table(table.as_ref()).ok_or_else(|| {
        plan_datafusion_err!("this is for tables of CREATE TABLE, and {name} is none")
    })
}

fn table_to_create(command: &mut Command) -> Option<&mut CreateTable> {
    let Command::Other(Statement::Statement(sql), _) = command else { return None };
    let ast::Statement::CreateTable(table) = sql.as_mut() else { return None };
    Some(table)
}

pub fn changes_own_table(change: &DmlStatement) -> bool {
    source_as_provider(&change.target).is_ok_and(|table| own_table(table.as_ref()).is_some())
}

/// The statement, about these partitions only.
pub fn within(plan: LogicalPlan, scope: Scope) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::Dml(mut change) if scope != Scope::Table => {
            let table = source_as_provider(&change.target)?;
            change.target = provider_as_source(own(&table, &change.table_name)?.within(scope));
            Ok(LogicalPlan::Dml(change))
        }
        plan => Ok(plan),
    }
}

impl BehaviorSession {
    /// Unlike DataFusion, keeps the table that it replaces until the new one is whole. Gives a notice.
    pub(super) async fn create_table(
        &self,
        table: CreateMemoryTable,
        design: Design,
        state: SessionState,
    ) -> Result<Option<String>> {
        let CreateMemoryTable { name, input, or_replace, if_not_exists, .. } = table;
        let query = state.optimize(&input)?;
        let defaults = table.column_defaults.into_iter().collect();
        // A column of a query takes NULL later, also if the query gives none.
        let column = |field: &FieldRef| {
            field.as_ref().clone().with_nullable(field.is_nullable() || design.columns.is_empty())
        };
        let schema =
            Arc::new(Schema::new(Fields::from_iter(query.schema().fields().iter().map(column))));
        let mut definition = Definition::new(schema, design, defaults)?;
        if if_not_exists && self.context.table_exist(name.clone())? {
            return Ok(None);
        }
        self.check_new(&name, &input, or_replace, table.temporary)?;
        // DataFusion trusts a constraint without enforcing it, and then DISTINCT keeps duplicates.
        let is_trusted = self.dialect == Dialect::DataFusion;
        definition.constraints =
            if is_trusted { table.constraints } else { Constraints::default() };
        let rows = DataFrame::new(state, Arc::unwrap_or_clone(input));
        let Some((stored, full_name)) = self.stored.as_ref().zip(self.home_name(&name)) else {
            self.register(
                &name,
                create_in_memory(name.table(), definition, rows).await?,
                or_replace,
            )?;
            return Ok(Some(format!(
                "{name} lives in memory until the program ends; a database (--database) keeps tables."
            )));
        };
        if !stored.create_table(&full_name, definition, rows, or_replace).await? && !if_not_exists {
            return plan_err!("Table '{name}' already exists");
        }
        self.restore_table(stored, &full_name).await.map(|()| None)
    }

    /// `CREATE TABLE new LIKE old` as the statement that would make `old`. Any other stays as it is.
    pub(super) async fn spell_out_like(&self, mut command: Command) -> Result<Command> {
        let has_design = matches!(&command, Command::Other(_, clauses)
            if !matches!(&**clauses, TableClauses::Design(design) if *design == Design::default()));
        let Some(new) = table_to_create(&mut command).filter(|_| !has_design) else {
            return Ok(command);
        };
        let Some(CreateTableLikeKind::Plain(like)) =
            new.like.take_if(|like| matches!(like, CreateTableLikeKind::Plain(_)))
        else {
            return Ok(command);
        };
        let name = object_name_to_table_reference(like.name, true)?;
        let old = self.context.table_provider(name.clone()).await?;
        let sql = own(&old, &name).map(|_| old.get_table_definition().unwrap_or_default())?;
        let depth = self.context.copied_config().options().sql_parser.recursion_limit.get();
        let mut copy = dialect::parse(sql, SqlMode::default(), &self.catalogs.home, depth)?;
        if let Some(table) = table_to_create(&mut copy) {
            *table = CreateTable { columns: std::mem::take(&mut table.columns), ..new.clone() };
        }
        Ok(copy)
    }

    pub(super) async fn add_columns(&self, new: CreateMemoryTable, design: Design) -> Result<()> {
        let (schema, defaults) = (new.input.schema().inner().clone(), new.column_defaults);
        let columns =
            Alteration::AddColumns { schema, design, defaults: defaults.into_iter().collect() };
        self.alter(&new.name, &columns).await
    }

    async fn alter(&self, name: &TableReference, how: &Alteration) -> Result<()> {
        let table = self.context.table_provider(name.clone()).await?;
        let altered = own(&table, name)?.alter(how, &self.context.state()).await?;
        self.register(name, altered, true)
    }

    /// Carries out DELETE, UPDATE or TRUNCATE, and gives the count.
    pub(super) async fn change_rows(
        &self,
        change: DmlStatement,
        state: &SessionState,
    ) -> Result<DataFrame> {
        let (mut rows, mut values, mut condition) = (change.input.as_ref(), None, lit(true));
        if let (WriteOp::Update, LogicalPlan::Projection(new)) = (&change.op, rows) {
            let changed = new.expr.iter().zip(new.schema.fields()).filter_map(|(value, field)| {
                let (name, value) = (field.name(), value.clone().unalias());
                let is_same = matches!(&value, Expr::Column(column) if column.name == *name);
                (!is_same).then(|| (name.clone(), value))
            });
            (values, rows) = (Some(Vec::from_iter(changed)), &new.input);
        }
        if let LogicalPlan::Filter(filter) = rows {
            (condition, rows) = (filter.predicate.clone(), &filter.input);
        }
        let alias = match (rows, &change.op) {
            (_, WriteOp::Truncate) => change.table_name.clone(),
            (LogicalPlan::TableScan(scan), WriteOp::Delete | WriteOp::Update) => {
                scan.table_name.clone()
            }
            (LogicalPlan::SubqueryAlias(named), WriteOp::Update)
                if matches!(*named.input, LogicalPlan::TableScan(_)) =>
            {
                named.alias.clone()
            }
            _ => {
                return plan_err!(
                    "rows are changed by INSERT, and by DELETE or UPDATE without a join or LIMIT"
                );
            }
        };
        let (table, selection) =
            (source_as_provider(&change.target)?, Selection { alias, condition });
        let count =
            own(&table, &change.table_name)?.change(selection, values.as_deref(), state).await?;
        let count: ArrayRef = Arc::new(UInt64Array::from(vec![count]));
        self.context.read_batch(RecordBatch::try_from_iter([("count", count)])?)
    }

    pub(super) async fn run_table_command(&self, command: TableCommand) -> Result<DataFrame> {
        let state = self.context.state();
        let names = match command.table {
            Some(name) => vec![object_name_to_table_reference(name, true)?],
            None => self.home_tables().await?,
        };
        for name in names {
            let table = self.context.table_provider(name.clone()).await?;
            match &command.verb {
                TableVerb::Optimize => own(&table, &name)?.optimize(&state).await?,
                TableVerb::Vacuum(retain) => own(&table, &name)?.vacuum(*retain).await?,
                TableVerb::Alter(how) => self.alter(&name, how).await?,
                TableVerb::ShowPartitions => return own(&table, &name)?.partitions(&state).await,
                TableVerb::ShowCreate => {
                    let sql = table.get_table_definition().map(super::redact);
                    let text =
                        |text: Option<&str>| Arc::new(StringArray::from(vec![text])) as ArrayRef;
                    let columns = [
                        ("Table", text(Some(name.table()))),
                        ("Create Table", text(sql.as_deref())),
                    ];
                    return self.context.read_batch(RecordBatch::try_from_iter(columns)?);
                }
            }
        }
        self.nothing()
    }

    /// Our tables in all databases of the session's own catalog.
    async fn home_tables(&self) -> Result<Vec<TableReference>> {
        let (home, mut names) = (self.catalogs.home.as_str(), Vec::new());
        let Some(catalog) = self.context.catalog(home) else { return Ok(names) };
        for database in catalog.schema_names() {
            for table in catalog
                .schema(&database)
                .iter()
                .flat_map(|all| all.table_names())
                .collect::<Vec<_>>()
            {
                let name = TableReference::full(home, database.as_str(), table);
                if own_table(self.context.table_provider(name.clone()).await?.as_ref()).is_some() {
                    names.push(name);
                }
            }
        }
        Ok(names)
    }
}
