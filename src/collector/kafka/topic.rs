//! The collector's producer.

use std::time::Duration;

use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use futures::TryFutureExt;
use futures::future::try_join_all;
use rdkafka::ClientConfig;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use tokio::sync::watch;

use super::{config, failed};
use crate::collector::KafkaOptions;
use crate::collector::entry::Entry;

const CHECK_EVERY: Duration = Duration::from_secs(1);
/// A new producer that lives this long takes the dead one's place.
const TRIAL: Duration = Duration::from_secs(2);

pub struct Topic {
    producer: watch::Receiver<FutureProducer>,
    name: String,
    _reviver: SpawnedTask<()>,
}

impl Topic {
    pub fn open(options: &KafkaOptions) -> Result<Self> {
        let defaults = [
            ("message.timeout.ms", "8000"),
            ("compression.type", "lz4"),
            ("enable.idempotence", "true"),
        ];
        let config = config(options, &defaults, &[("acks", &["all", "-1"])])?;
        let (sender, producer) = watch::channel(config.create().map_err(failed)?);
        let _reviver = SpawnedTask::spawn(revive(config, sender));
        Ok(Self { producer, name: options.topic.clone(), _reviver })
    }

    /// Why it takes no events now, if its producer is dead.
    pub fn check(&self) -> Result<(), String> {
        check(&self.producer.borrow())
    }

    /// Returns once the brokers have the entries. Only a worker can tell a retry.
    pub async fn append(&self, entries: &mut [Entry]) -> Result<Vec<bool>, String> {
        self.check()?;
        let producer = self.producer.borrow().clone();
        let send = async |entry: &mut Entry| {
            // With an id, a row that lands twice can be told from two events. With the visitor as its
            // key, a retry goes to the same worker.
            let visitor = match entry {
                Entry::Event(event) => {
                    event.id.get_or_insert_with(|| uuid::Uuid::new_v4().to_string());
                    event.uuid.clone()
                }
                Entry::Reject(_) => String::new(),
            };
            let json = entry.to_json();
            let record = FutureRecord::to(&self.name).key(&visitor).payload(&json);
            producer.send(record, Duration::ZERO).await.map(|_| true)
        };
        let sends = Vec::from_iter(entries.iter_mut().map(send));
        try_join_all(sends).map_err(|(error, _)| format!("Kafka cannot take events: {error}")).await
    }
}

fn check(producer: &FutureProducer) -> Result<(), String> {
    match producer.client().fatal_error() {
        Some((_, cause)) => Err(format!("the Kafka producer has failed: {cause}")),
        None => Ok(()),
    }
}

/// After a fatal error a producer never sends again, so it is replaced.
async fn revive(config: ClientConfig, current: watch::Sender<FutureProducer>) {
    loop {
        tokio::time::sleep(CHECK_EVERY).await;
        let Err(error) = check(&current.borrow()) else { continue };
        log::warn!("{error}; starting another");
        match config.create() {
            Ok(producer) => {
                tokio::time::sleep(TRIAL).await;
                if check(&producer).is_ok() {
                    drop(current.send_replace(producer));
                }
            }
            Err(error) => log::warn!("{}", failed(error).message()),
        }
    }
}
