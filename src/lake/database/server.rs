//! A server's connections, by datafusion-table-providers, with a bound on every wait.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion_table_providers_common::sql::db_connection_pool::{DbConnectionPool, dbconnection};
use datafusion_table_providers_common::util::secrets::to_secret_map;
use futures::{Stream, TryFutureExt, TryStreamExt};

use super::jdbc::{Address, Engine};

/// For connecting, and for questions about the catalog.
const PATIENCE: Duration = Duration::from_secs(15);

type Reply<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The library's pools without their drivers' types.
#[async_trait]
trait Pool: Send + Sync {
    async fn databases(&self) -> Reply<Vec<String>>;
    async fn tables(&self, database: &str) -> Reply<Vec<String>>;
    async fn query(&self, sql: String) -> Reply<SendableRecordBatchStream>;
}

#[async_trait]
impl<T: 'static, P: 'static> Pool for Box<dyn DbConnectionPool<T, P> + Send + Sync> {
    async fn databases(&self) -> Reply<Vec<String>> {
        Ok(dbconnection::get_schemas(self.connect().await?).await?)
    }

    async fn tables(&self, database: &str) -> Reply<Vec<String>> {
        Ok(dbconnection::get_tables(self.connect().await?, database).await?)
    }

    async fn query(&self, sql: String) -> Reply<SendableRecordBatchStream> {
        Ok(dbconnection::query_arrow(self.connect().await?, sql, None).await?)
    }
}

fn erased<T: 'static, P: 'static>(
    pool: impl DbConnectionPool<T, P> + Send + Sync + 'static,
) -> Box<dyn Pool> {
    Box::new(Box::new(pool) as Box<dyn DbConnectionPool<T, P> + Send + Sync>)
}

pub fn postgres_literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}

pub struct Server {
    pub engine: Engine,
    name: String,
    patience: Duration,
    pool: Box<dyn Pool>,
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
    pub async fn connect(Address { engine, name, parameters, patience }: Address) -> Result<Self> {
        let parameters = to_secret_map(parameters);
        let pool = async {
            match engine {
                #[cfg(feature = "mysql")]
                Engine::MySql => Ok(erased(
                    datafusion_table_providers_mysql::pool::MySQLConnectionPool::new(parameters)
                        .await?,
                )),
                #[cfg(feature = "postgres")]
                Engine::Postgres => Ok(erased(
                    datafusion_table_providers_postgres::pool::PostgresConnectionPool::new(
                        parameters,
                    )
                    .await?,
                )),
                #[cfg(not(all(feature = "mysql", feature = "postgres")))]
                _ => Err(crate::missing_feature(if engine == Engine::MySql {
                    "mysql"
                } else {
                    "postgres"
                })
                .into()),
            }
        };
        Ok(Self { pool: within(&name, PATIENCE, pool).await?, engine, name, patience })
    }

    pub async fn databases(&self) -> Result<Vec<String>> {
        within(&self.name, PATIENCE, self.pool.databases()).await
    }

    pub async fn tables(&self, database: &str) -> Result<Vec<String>> {
        if self.engine == Engine::MySql {
            return within(&self.name, PATIENCE, self.pool.tables(database)).await;
        }
        // The library leaves PostgreSQL's views out.
        let sql = format!(
            "SELECT relname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
             WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname = {}",
            postgres_literal(database)
        );
        Ok(self.texts(sql).await?.into_iter().map(|[name]| name).collect())
    }

    /// The rows of a question about the catalog.
    pub async fn texts<const N: usize>(&self, sql: String) -> Result<Vec<[String; N]>> {
        let rows = async {
            let (mut batches, mut rows) = (self.pool.query(sql).await?, Vec::new());
            while let Some(batch) = batches.try_next().await? {
                for row in 0..batch.num_rows() {
                    let cells =
                        batch.columns().iter().map(|column| array_value_to_string(column, row));
                    rows.extend(<[String; N]>::try_from(cells.collect::<Result<Vec<_>, _>>()?));
                }
            }
            Ok(rows)
        };
        within(&self.name, PATIENCE, rows).await
    }

    pub fn query(self: Arc<Self>, sql: String) -> impl Stream<Item = Result<RecordBatch>> {
        let start = async move {
            let rows = within(&self.name, self.patience, self.pool.query(sql)).await?;
            Ok(futures::stream::try_unfold((self, rows), |(server, mut rows)| async move {
                let batch =
                    within(&server.name, server.patience, rows.try_next().err_into()).await?;
                Ok(batch.map(|batch| (batch, (server, rows))))
            }))
        };
        start.try_flatten_stream()
    }
}
