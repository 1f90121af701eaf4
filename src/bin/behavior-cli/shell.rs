//! Runs statements: timing, progress and cancellation.

use std::fmt;
use std::io::{self, BufWriter};
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::error::ArrowError;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::DataFusionError;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionConfig;
use datafusion_behavior::BehaviorSession;
use futures::TryStreamExt;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::runtime::Runtime;

use crate::args::Args;
use crate::output::{Format, Printer, escape_controls};
use crate::plot::Plot;
use crate::script::{self, Item};
use crate::{command, report};

/// A query that takes longer than this shows a progress indicator.
const PATIENCE: Duration = Duration::from_millis(500);
/// Planning recurses over the query, with large frames in a debug build.
const STACK_BYTES: usize = 32 << 20;

/// Why a script ends early.
#[derive(Debug)]
pub enum Stop {
    /// `\q`, or nobody reads standard output any more.
    Quit,
    Cancelled,
    Failed(String),
}

impl fmt::Display for Stop {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Quit => Ok(()),
            Self::Cancelled => write!(formatter, "Cancelled."),
            Self::Failed(message) => {
                write!(formatter, "Error: {}", escape_controls(message.clone()))
            }
        }
    }
}

impl From<DataFusionError> for Stop {
    fn from(error: DataFusionError) -> Self {
        Self::Failed(match error.find_root() {
            // The layers around these name only the planner pass or the operator that met the error.
            DataFusionError::Plan(message) | DataFusionError::Execution(message) => message.clone(),
            _ => error.strip_backtrace(),
        })
    }
}

impl From<ArrowError> for Stop {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::Quit,
            _ => Self::Failed(error.to_string()),
        }
    }
}

pub fn runtime() -> io::Result<Runtime> {
    tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()
}

pub struct Shell {
    pub session: BehaviorSession,
    pub format: Format,
    pub plot: Option<Plot>,
    pub quiet: bool,
    max_rows: usize,
    runtime: Runtime,
}

impl Shell {
    pub fn new(args: &Args, interactive: bool) -> Result<Self, Stop> {
        let mut environment = RuntimeEnvBuilder::new();
        if let Some(bytes) = args.memory_limit {
            environment = environment.with_memory_pool(Arc::new(FairSpillPool::new(bytes)));
        }
        let mut config = SessionConfig::from_env()?.with_information_schema(true);
        if args.cluster.is_some()
            && std::env::var_os("DATAFUSION_EXECUTION_TARGET_PARTITIONS").is_none()
        {
            // This machine's cores say nothing about the cluster's.
            config = config.with_target_partitions(16);
        }
        let builder = SessionStateBuilder::new_with_default_features()
            .with_config(config)
            .with_runtime_env(environment.build_arc()?);
        let builder = match &args.cluster {
            #[cfg(feature = "ballista")]
            Some(scheduler) => datafusion_behavior::cluster::connect(builder, scheduler),
            #[cfg(not(feature = "ballista"))]
            Some(_) => return Err(datafusion_behavior::missing_feature("ballista").into()),
            None => builder,
        };
        let mut session = BehaviorSession::new(builder, args.dialect)?;
        if !args.quiet {
            session =
                session.on_notice(|notice| report(escape_controls(format!("Note: {notice}"))));
        }

        Ok(Self {
            session,
            format: args.format,
            plot: args.plot.map(|kind| Plot::new(kind, args.plot_file.clone())).transpose()?,
            quiet: args.quiet,
            max_rows: args.maxrows.unwrap_or(if interactive { 100 } else { usize::MAX }),
            runtime: runtime()?,
        })
    }

    /// Gives a cancelled query a moment to remove its spill files, but does not wait for one that is
    /// deep in a computation. A cancelled write is undone first, unless Ctrl-C comes again.
    pub fn close(self) {
        self.runtime.block_on(async {
            tokio::select! {
                () = self.session.writes_ended() => {}
                _ = tokio::signal::ctrl_c() => {}
            }
        });
        self.runtime.shutdown_timeout(PATIENCE);
    }

    /// Runs a script up to its first error, which is located if the script has a `name`.
    pub fn run(&mut self, script: &str, name: Option<&str>) -> Result<(), Stop> {
        let mut lines = script.split_inclusive('\n');
        self.run_lines(name, |_| Ok(lines.next().unwrap_or_default().into()))
    }

    /// Runs standard input, each statement as soon as it has arrived.
    pub fn run_input(&mut self) -> Result<(), Stop> {
        let read_line = || {
            let mut line = String::new();
            io::stdin().read_line(&mut line).map(|_| line)
        };
        self.run_lines(Some("standard input"), |runtime| {
            runtime.block_on(async {
                tokio::select! {
                    line = tokio::task::spawn_blocking(read_line) => Ok(line.map_err(io::Error::from)??),
                    _ = tokio::signal::ctrl_c() => Err(Stop::Cancelled),
                }
            })
        })
    }

    /// `next_line` gives empty text at the end.
    fn run_lines(
        &mut self,
        name: Option<&str>,
        mut next_line: impl FnMut(&Runtime) -> Result<String, Stop>,
    ) -> Result<(), Stop> {
        let (mut pending, mut first_line) = (String::new(), 1);
        loop {
            let line = next_line(&self.runtime)?;
            pending += if pending.is_empty() { line.trim_start_matches('\u{feff}') } else { &line };
            // Looking at only these lines keeps a long statement from being tokenized again and again.
            let may_end = line.trim_end().ends_with(';') || line.trim_start().starts_with('\\');
            if !may_end && !line.is_empty() {
                continue;
            }
            let (items, complete) = script::split(&pending);
            if !complete && !line.is_empty() {
                continue;
            }
            for item in items {
                let (outcome, text) = match item {
                    Item::Sql(sql) => (self.execute(sql), sql),
                    Item::Command(line) => (command::run(self, line), line),
                };
                outcome.map_err(|stop| match (stop, name) {
                    (Stop::Failed(message), Some(name)) => {
                        let before = &pending[..text.as_ptr().addr() - pending.as_ptr().addr()];
                        let line = first_line + before.matches('\n').count();
                        Stop::Failed(format!(
                            "{message}\nin the statement at line {line} of {name}"
                        ))
                    }
                    (stop, _) => stop,
                })?;
            }
            if line.is_empty() {
                return Ok(());
            }
            first_line += std::mem::take(&mut pending).matches('\n').count();
        }
    }

    /// Runs one statement and prints its result.
    pub fn execute(&self, sql: &str) -> Result<(), Stop> {
        let started = Instant::now();
        let summary = self.runtime.block_on(async {
            let progress = ProgressBar::hidden();
            let outcome = tokio::select! {
                summary = self.print_result(sql, &progress) => summary,
                _ = tokio::signal::ctrl_c() => Err(Stop::Cancelled),
                never = animate(&progress), if !self.quiet => never,
            };
            progress.finish_and_clear();
            outcome
        })?;
        if !self.quiet {
            report(format_args!("{summary} in {:.3} s", started.elapsed().as_secs_f64()));
        }
        Ok(())
    }

    async fn print_result(&self, sql: &str, progress: &ProgressBar) -> Result<String, Stop> {
        let (session, sql) = (self.session.clone(), sql.to_owned());
        let (mut stream, is_query) = in_background(start(session, sql)).await?;
        let mut printer =
            Printer::new(self.format, self.plot.clone(), stream.schema(), self.max_rows);
        let mut out = BufWriter::new(io::stdout().lock());
        let mut rows = 0;
        loop {
            let batch;
            (stream, batch) = in_background(next(stream)).await?;
            let Some(batch) = batch else { break };
            if is_query {
                rows += batch.num_rows();
                progress.suspend(|| printer.write(&batch, &mut out))?;
            } else {
                rows += rows_written(&batch);
            }
        }
        let noun = if rows == 1 { "row" } else { "rows" };
        if !is_query {
            let wrote = !stream.schema().fields().is_empty();
            return Ok(if wrote { format!("{rows} {noun} written") } else { "Done".into() });
        }
        progress.finish_and_clear();
        printer.finish(&mut out)?;
        Ok(format!("{rows} {noun}"))
    }
}

/// Keeps the shell's own thread free to see Ctrl-C. Dropping the future aborts the work.
async fn in_background<T: Send + 'static>(
    work: impl Future<Output = datafusion::error::Result<T>> + Send + 'static,
) -> Result<T, Stop> {
    Ok(SpawnedTask::spawn(work).await.map_err(|error| Stop::Failed(error.to_string()))??)
}

/// A statement's output, and whether that is a query's result rather than a count of rows written.
async fn start(
    session: BehaviorSession,
    sql: String,
) -> datafusion::error::Result<(SendableRecordBatchStream, bool)> {
    let frame = session.sql(&sql).await?;
    let writes = matches!(frame.logical_plan(), LogicalPlan::Dml(_) | LogicalPlan::Copy(_));
    let is_query = !writes && !frame.schema().fields().is_empty();
    Ok((frame.execute_stream().await?, is_query))
}

async fn next(
    mut stream: SendableRecordBatchStream,
) -> datafusion::error::Result<(SendableRecordBatchStream, Option<RecordBatch>)> {
    let batch = stream.try_next().await?;
    Ok((stream, batch))
}

fn rows_written(batch: &RecordBatch) -> usize {
    use datafusion::arrow::array::AsArray;
    use datafusion::arrow::datatypes::UInt64Type;
    let counts = batch.columns().first().and_then(|column| column.as_primitive_opt::<UInt64Type>());
    counts.map_or(0, |counts| counts.values().iter().sum::<u64>() as usize)
}

/// Indicatif draws nothing unless standard error is a terminal.
async fn animate<T>(progress: &ProgressBar) -> T {
    tokio::time::sleep(PATIENCE).await;
    if let Ok(style) =
        ProgressStyle::with_template("{spinner} Running for {elapsed}; Ctrl-C cancels")
    {
        progress.set_style(style);
    }
    progress.set_draw_target(indicatif::ProgressDrawTarget::stderr());
    loop {
        progress.tick();
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
