//! Sessions, queries and the shell, as the tests use them.

use std::process::{Command, Output};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub type Table = Vec<Vec<String>>;

/// A stock session with `register_all`.
pub fn session() -> SessionContext {
    let mut context = SessionContext::new();
    datafusion_behavior::register_all(&mut context).unwrap();
    context
}

pub fn cells(batches: &[RecordBatch]) -> Table {
    let options = FormatOptions::new().with_null("NULL");
    let mut rows = Vec::new();
    for batch in batches {
        let format = |column| ArrayFormatter::try_new(column, &options).unwrap();
        let columns: Vec<_> =
            batch.columns().iter().map(|column| format(column.as_ref())).collect();
        let row = |row| columns.iter().map(|column| column.value(row).to_string()).collect();
        rows.extend((0..batch.num_rows()).map(row));
    }
    rows
}

pub async fn query(context: &SessionContext, sql: &str) -> Result<Table> {
    Ok(cells(&context.sql(sql).await?.collect().await?))
}

/// A query's rows, and its plan with the metrics of that run.
pub async fn run_plan(
    context: &SessionContext,
    sql: &str,
) -> Result<(Table, Arc<dyn ExecutionPlan>)> {
    let plan = context.sql(sql).await?.create_physical_plan().await?;
    let batches = datafusion::physical_plan::collect(plan.clone(), context.task_ctx()).await?;
    Ok((cells(&batches), plan))
}

/// The sum of a metric over the operators whose name contains `operator`.
pub fn metric(plan: &Arc<dyn ExecutionPlan>, operator: &str, name: &str) -> usize {
    let metrics = plan.metrics().filter(|_| plan.name().contains(operator)).unwrap_or_default();
    let own = metrics.sum(|metric| metric.value().name() == name).map_or(0, |sum| sum.as_usize());
    own + plan.children().into_iter().map(|child| metric(child, operator, name)).sum::<usize>()
}

pub fn shell() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_behavior-cli"));
    command.current_dir(ROOT).env_clear();
    command
}

/// What a successful run printed.
pub fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
