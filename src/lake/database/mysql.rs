//! Connections to MySQL and MariaDB.

use std::path::PathBuf;

use async_trait::async_trait;
use datafusion::execution::SendableRecordBatchStream;
use datafusion_table_providers_common::sql::db_connection_pool::dbconnection::AsyncDbConnection;
use datafusion_table_providers_mysql::conn::MySQLConnection;
use mysql_async::{OptsBuilder, Pool, PoolConstraints, PoolOpts, SslOpts};

use super::driver::{Driver, DriverResult};
use super::jdbc::{Address, Tls};

const CONNECTIONS: PoolConstraints = PoolConstraints::new(0, 100).unwrap();

/// The pool of datafusion-table-providers is not used, because it leaves `prefer_socket` on.
pub struct MySql(Pool);

impl MySql {
    pub fn new(address: &Address) -> Self {
        let is_unverified = matches!(address.tls, Tls::Prefer | Tls::Require);
        let authorities = address.authority.iter().map(|file| PathBuf::from(file).into());
        let tls = SslOpts::default()
            .with_root_certs(authorities.collect())
            .with_danger_accept_invalid_certs(is_unverified)
            .with_danger_skip_domain_validation(is_unverified);
        let options = OptsBuilder::default()
            .ip_or_hostname(&address.host)
            .tcp_port(address.port)
            // Otherwise the driver asks the server for its socket's path, and logs in to whatever
            // listens at that path on this machine.
            .prefer_socket(false)
            .db_name(address.database.as_ref())
            .user(address.user.as_ref())
            .pass(address.password.as_ref())
            .ssl_opts((address.tls != Tls::Disable).then_some(tls))
            .setup(vec!["SET time_zone = '+00:00'", "SET NAMES utf8mb4"])
            .pool_opts(PoolOpts::default().with_constraints(CONNECTIONS));
        Self(Pool::new(options))
    }

    async fn connection(&self) -> DriverResult<MySQLConnection> {
        Ok(MySQLConnection::new(self.0.get_conn().await?))
    }
}

#[async_trait]
impl Driver for MySql {
    async fn databases(&self) -> DriverResult<Vec<String>> {
        Ok(self.connection().await?.schemas().await?)
    }

    async fn tables(&self, database: &str) -> DriverResult<Vec<String>> {
        Ok(self.connection().await?.tables(database).await?)
    }

    async fn ask(&self, sql: String) -> DriverResult<SendableRecordBatchStream> {
        self.scan(sql).await
    }

    async fn scan(&self, sql: String) -> DriverResult<SendableRecordBatchStream> {
        self.connection().await?.query_arrow(&sql, &[], None).await
    }
}
