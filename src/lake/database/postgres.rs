//! Connections to PostgreSQL.

use std::collections::HashMap;

use async_trait::async_trait;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_table_providers_common::sql::db_connection_pool::dbconnection::AsyncDbConnection;
use datafusion_table_providers_common::util::secrets::to_secret_map;
use datafusion_table_providers_postgres::conn::PostgresConnection;
use datafusion_table_providers_postgres::pool::PostgresConnectionPool;
use futures::TryStreamExt;
use postgres_native_tls::MakeTlsConnector;
use tokio::runtime::Handle;

use super::driver::{Driver, DriverResult, postgres_literal, texts};
use super::jdbc::{Address, Tls};

pub struct Postgres {
    /// As datafusion-table-providers spells them.
    parameters: HashMap<String, String>,
    /// Only for questions about the catalog.
    pool: PostgresConnectionPool,
}

impl Postgres {
    pub async fn connect(address: &Address) -> DriverResult<Self> {
        // The library pastes these into a connection string.
        let quoted =
            |text: &String| format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'"));
        let tls = match address.tls {
            Tls::Disable => "disable",
            Tls::Prefer => "prefer",
            Tls::Require => "require",
            Tls::VerifyCa => "verify-ca",
            Tls::VerifyFull => "verify-full",
        };
        let parameters = [
            ("host", Some(quoted(&address.host))),
            ("port", Some(address.port.to_string())),
            ("db", address.database.as_ref().map(quoted)),
            ("user", address.user.as_ref().map(quoted)),
            ("pass", address.password.clone()),
            ("sslmode", Some(tls.into())),
            ("sslrootcert", address.authority.clone()),
        ];
        let parameters =
            parameters.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect();
        Ok(Self { pool: new_pool(&parameters).await?, parameters })
    }
}

async fn new_pool(parameters: &HashMap<String, String>) -> DriverResult<PostgresConnectionPool> {
    Ok(PostgresConnectionPool::new(to_secret_map(parameters.clone())).await?)
}

#[async_trait]
impl Driver for Postgres {
    async fn databases(&self) -> DriverResult<Vec<String>> {
        Ok(self.pool.connect_direct().await?.schemas().await?)
    }

    /// The library's own list leaves the views out.
    async fn tables(&self, database: &str) -> DriverResult<Vec<String>> {
        let sql = format!(
            "SELECT relname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
             WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname = {}",
            postgres_literal(database)
        );
        Ok(texts(self.ask(sql).await?).await?.into_iter().map(|[name]| name).collect())
    }

    async fn ask(&self, sql: String) -> DriverResult<SendableRecordBatchStream> {
        self.pool.connect_direct().await?.query_arrow(&sql, &[], None).await
    }

    /// A pool would hand out a connection whose rows are still coming, and has no way to discard one.
    /// So each scan has a pool to itself.
    async fn scan(&self, sql: String) -> DriverResult<SendableRecordBatchStream> {
        let connection = new_pool(&self.parameters).await?.connect_direct().await?;
        let scan = CancelOnDrop { connection, runtime: Handle::current(), has_ended: false };
        let rows = scan.connection.query_arrow(&sql, &[], None).await?;
        let schema = rows.schema();
        let rows = futures::stream::try_unfold((scan, rows), |(mut scan, mut rows)| async move {
            let batch = rows.try_next().await?;
            scan.has_ended = batch.is_none();
            Ok(batch.map(|batch| (batch, (scan, rows))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows)))
    }
}

/// The driver would read an abandoned result to its end.
struct CancelOnDrop {
    connection: PostgresConnection,
    runtime: Handle,
    has_ended: bool,
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if self.has_ended {
            return;
        }
        let token = self.connection.conn.cancel_token();
        self.runtime.spawn(async move {
            // The request holds only a key that can cancel this scan, so the server need not prove
            // who it is.
            let tls = native_tls::TlsConnector::builder().danger_accept_invalid_certs(true).build();
            token.cancel_query(MakeTlsConnector::new(tls.ok()?)).await.ok()
        });
    }
}
