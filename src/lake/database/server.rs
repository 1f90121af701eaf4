//! A server's connections, with a bound on every wait.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::SendableRecordBatchStream;
use futures::{Stream, TryFutureExt, TryStreamExt};

use super::jdbc::{Address, Engine};

/// For connecting, and for questions about the catalog.
const PATIENCE: Duration = Duration::from_secs(15);

pub type Reply<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// What differs between the engines' clients.
#[async_trait]
pub trait Driver: Send + Sync {
    async fn databases(&self) -> Reply<Vec<String>>;
    /// With the views.
    async fn tables(&self, database: &str) -> Reply<Vec<String>>;
    /// For a short question about the catalog.
    async fn ask(&self, sql: String) -> Reply<SendableRecordBatchStream>;
    /// Nothing else uses the scan's connection until the rows are read or dropped.
    async fn scan(&self, sql: String) -> Reply<SendableRecordBatchStream>;
}

/// The rows of an answer, as text.
pub async fn texts<const N: usize>(
    mut batches: SendableRecordBatchStream,
) -> Reply<Vec<[String; N]>> {
    let mut rows = Vec::new();
    while let Some(batch) = batches.try_next().await? {
        for row in 0..batch.num_rows() {
            let cells = batch.columns().iter().map(|column| array_value_to_string(column, row));
            rows.extend(<[String; N]>::try_from(cells.collect::<Result<Vec<_>, _>>()?));
        }
    }
    Ok(rows)
}

pub fn postgres_literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}

pub struct Server {
    pub engine: Engine,
    name: String,
    patience: Duration,
    driver: Box<dyn Driver>,
}

impl fmt::Debug for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.name)
    }
}

async fn within<T>(
    server: &str,
    patience: Duration,
    work: impl Future<Output = Reply<T>>,
) -> Result<T> {
    match tokio::time::timeout(patience, work).await {
        Ok(reply) => {
            reply.map_err(|error| {
                // The server's own words are often only in the last cause.
                let causes = std::iter::successors(error.source(), |cause| cause.source());
                let cause = causes
                    .last()
                    .map(ToString::to_string)
                    .filter(|cause| !error.to_string().contains(cause));
                exec_datafusion_err!(
                    "the database at {server}: {error}{}",
                    cause.map(|cause| format!(": {cause}")).unwrap_or_default()
                )
            })
        }
        Err(_) => {
            Err(exec_datafusion_err!("the database at {server} did not answer within {patience:?}"))
        }
    }
}

impl Server {
    pub async fn connect(address: Address) -> Result<Self> {
        let driver = async {
            match address.engine {
                #[cfg(feature = "mysql")]
                Engine::MySql => {
                    Ok(Box::new(super::mysql::MySql::new(&address)) as Box<dyn Driver>)
                }
                #[cfg(feature = "postgres")]
                Engine::Postgres => {
                    Ok(Box::new(super::postgres::Postgres::connect(&address).await?)
                        as Box<dyn Driver>)
                }
                #[cfg(not(feature = "mysql"))]
                Engine::MySql => Err(crate::missing_feature("mysql").into()),
                #[cfg(not(feature = "postgres"))]
                Engine::Postgres => Err(crate::missing_feature("postgres").into()),
            }
        };
        let driver = within(&address.name, PATIENCE, driver).await?;
        Ok(Self { engine: address.engine, name: address.name, patience: address.patience, driver })
    }

    pub async fn databases(&self) -> Result<Vec<String>> {
        within(&self.name, PATIENCE, self.driver.databases()).await
    }

    pub async fn tables(&self, database: &str) -> Result<Vec<String>> {
        within(&self.name, PATIENCE, self.driver.tables(database)).await
    }

    /// The rows of a question about the catalog.
    pub async fn texts<const N: usize>(&self, sql: String) -> Result<Vec<[String; N]>> {
        within(&self.name, PATIENCE, self.driver.ask(sql).and_then(texts)).await
    }

    pub fn query(self: Arc<Self>, sql: String) -> impl Stream<Item = Result<RecordBatch>> {
        let start = async move {
            let rows = within(&self.name, self.patience, self.driver.scan(sql)).await?;
            Ok(futures::stream::try_unfold((self, rows), |(server, mut rows)| async move {
                let batch =
                    within(&server.name, server.patience, rows.try_next().err_into()).await?;
                Ok(batch.map(|batch| (batch, (server, rows))))
            }))
        };
        start.try_flatten_stream()
    }
}
