//! Collects events over HTTP into a table of date-partitioned Parquet files.
//!
//! [`collect`] acknowledges an event once it is in a local spool or in Kafka, and lands it from the
//! spool. `work` lands it from Kafka. [`compact`] merges the small files that either leaves.
//! Progress and trouble are reported through the `log` crate.

mod compact;
mod destination;
mod elasticsearch;
mod entry;
mod folder;
mod ids;
mod intake;
#[cfg(feature = "kafka")]
mod kafka;
mod metrics;
mod names;
mod options;
mod spool;

use std::sync::Arc;

use datafusion::common::{Result, exec_datafusion_err, plan_err};
use futures::FutureExt;
use tokio::net::TcpListener;

pub use compact::compact;
use destination::Destination;
use intake::{Buffer, Intake};
#[cfg(feature = "kafka")]
pub use kafka::work;
use metrics::Metrics;
use names::Names;
pub use options::*;
use spool::Spool;

/// Serves until `stop` completes, then lands all that is in the spool.
///
/// # Errors
///
/// If it cannot start, or if at the end the table cannot be written. The spool then keeps the rest.
pub async fn collect(options: CollectOptions, stop: impl Future<Output = ()>) -> Result<()> {
    let names = Names::watch(options.names.as_deref()).await?;
    let listener = TcpListener::bind(options.listen)
        .await
        .map_err(|error| exec_datafusion_err!("cannot listen on {}: {error}", options.listen))?;
    let metrics = Arc::new(Metrics::default());
    let intake = |buffer| Intake::new(options.access, names, buffer, metrics.clone());
    match (&options.spool, &options.kafka.kafka) {
        (Some(folder), None) => {
            let destination = Destination::open(&options.destination)?;
            if destination.contains(&folder::Folder::open(&folder.display().to_string())?) {
                return plan_err!("the spool must lie outside the table and its rejects");
            }
            let (spool, lander) = Spool::open(folder, options.spool_limit, metrics.clone())?;
            destination.prepare_soon().await;
            let serving = intake(Buffer::Spool(spool)).serve(listener, stop).shared();
            futures::join!(serving.clone(), lander.run(destination, serving)).1
        }
        #[cfg(feature = "kafka")]
        (None, Some(_)) => {
            let topic = kafka::Topic::open(&options.kafka)?;
            intake(Buffer::Kafka(topic)).serve(listener, stop).await;
            Ok(())
        }
        #[cfg(not(feature = "kafka"))]
        (_, Some(_)) => Err(crate::missing_feature("kafka")),
        _ => plan_err!("give either a spool or Kafka brokers"),
    }
}
