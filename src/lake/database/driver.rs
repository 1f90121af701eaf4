//! What the clients of MySQL and PostgreSQL have in common.

use async_trait::async_trait;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;

pub type DriverResult<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// What differs between the vendors' clients.
#[async_trait]
pub trait Driver: Send + Sync {
    async fn databases(&self) -> DriverResult<Vec<String>>;
    /// With the views.
    async fn tables(&self, database: &str) -> DriverResult<Vec<String>>;
    /// For a short question about the catalog.
    async fn ask(&self, sql: String) -> DriverResult<SendableRecordBatchStream>;
    /// Nothing else uses the scan's connection until the rows are read or dropped.
    async fn scan(&self, sql: String) -> DriverResult<SendableRecordBatchStream>;
}

/// The rows of an answer, as text.
pub async fn texts<const N: usize>(
    mut batches: SendableRecordBatchStream,
) -> DriverResult<Vec<[String; N]>> {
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
