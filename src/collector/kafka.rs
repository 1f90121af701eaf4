//! Kafka in the spool's place: a producer for the collector, and the worker that lands the topic.

use std::pin::pin;
use std::time::Duration;

use datafusion::common::{DataFusionError, Result, exec_datafusion_err, plan_datafusion_err};
use futures::future::{Either, Shared, select, try_join_all};
use futures::{FutureExt, TryFutureExt};
use rdkafka::consumer::{CommitMode, Consumer, StreamConsumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use tokio::time::{Instant, timeout_at};

use super::destination::{Destination, FLUSH_AFTER, FLUSH_BYTES, Flush, first_span, persist};
use super::entry::Entry;
use super::ids::RecentIds;
use super::names::Names;
use super::{KafkaOptions, WorkerOptions};

/// A setting's value may be a password.
fn failed(error: KafkaError) -> DataFusionError {
    match error {
        KafkaError::ClientConfig(_, _, key, _) => {
            plan_datafusion_err!("Kafka refuses the setting {key}")
        }
        error => exec_datafusion_err!("Kafka: {error}"),
    }
}

/// The user's settings override the `defaults`, but not what the guarantees rest on.
fn config(
    options: &KafkaOptions,
    defaults: &[(&str, &str)],
    fixed: &[(&str, &str)],
) -> Result<ClientConfig> {
    let brokers = options.kafka.as_deref().ok_or_else(|| plan_datafusion_err!("give --kafka"))?;
    let given = options.kafka_option.iter().map(|option| option.split_once('='));
    let given: Vec<_> = given
        .collect::<Option<_>>()
        .ok_or_else(|| plan_datafusion_err!("a Kafka option is KEY=VALUE"))?;
    let mut config = ClientConfig::new();
    for &(key, value) in
        [&[("bootstrap.servers", brokers)], defaults, &given, fixed].concat().iter()
    {
        config.set(key, value);
    }
    Ok(config)
}

pub struct Topic {
    producer: FutureProducer,
    name: String,
}

impl Topic {
    pub fn open(options: &KafkaOptions) -> Result<Self> {
        let defaults = [("message.timeout.ms", "8000"), ("compression.type", "lz4")];
        let fixed = [("acks", "all"), ("enable.idempotence", "true")];
        let producer = config(options, &defaults, &fixed)?.create().map_err(failed)?;
        Ok(Self { producer, name: options.topic.clone() })
    }

    /// Returns once the brokers have the entries. Only a worker can tell a retry.
    pub async fn append(&self, entries: &mut [Entry]) -> Result<Vec<bool>, String> {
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
            self.producer.send(record, Duration::ZERO).await.map(|_| true)
        };
        let sends = Vec::from_iter(entries.iter_mut().map(send));
        try_join_all(sends).map_err(|(error, _)| format!("Kafka cannot take events: {error}")).await
    }
}

/// Lands a topic's events until `stop` completes. Offsets are committed only after their rows have
/// landed, so a worker that dies leaves them to the next.
pub async fn work(options: WorkerOptions, stop: impl Future<Output = ()>) -> Result<()> {
    let names = Names::watch(options.names.as_deref()).await?;
    let destination = Destination::open(&options.destination)?;
    let defaults =
        [("session.timeout.ms", "10000"), ("topic.metadata.refresh.interval.ms", "10000")];
    let fixed = [
        ("group.id", &*options.group),
        ("enable.auto.commit", "false"),
        ("auto.offset.reset", "earliest"),
    ];
    let consumer: StreamConsumer =
        config(&options.kafka, &defaults, &fixed)?.create().map_err(failed)?;
    consumer.subscribe(&[&options.kafka.topic]).map_err(failed)?;
    destination.prepare_soon().await;
    log::info!("reading {} in the group {}", options.kafka.topic, options.group);

    let (stop, mut span, mut ids) = (stop.shared(), first_span(), RecentIds::default());
    while stop.peek().is_none() {
        let (mut entries, offsets) = read(&consumer, &stop).await?;
        if entries.is_empty() {
            continue;
        }
        entries.retain(|entry| entry.key().is_none_or(|key| ids.insert(key)));
        let mut flush = Flush::new(span, entries);
        flush.events.iter_mut().for_each(|event| names.apply(event));
        persist(&stop, || destination.land(&flush)).await?;
        span = span.next();
        if let Err(error) = consumer.commit(&offsets, CommitMode::Sync) {
            log::warn!("{} events may land again: {error}", flush.events.len());
        }
    }
    Ok(())
}

/// The entries of one flush, and the offsets after them.
async fn read(
    consumer: &StreamConsumer,
    stop: &Shared<impl Future<Output = ()>>,
) -> Result<(Vec<Entry>, TopicPartitionList)> {
    let (deadline, mut stop) = (Instant::now() + FLUSH_AFTER, stop.clone());
    let (mut entries, mut bytes, mut offsets) = (Vec::new(), 0, TopicPartitionList::new());
    while bytes < FLUSH_BYTES {
        let message = match select(&mut stop, pin!(timeout_at(deadline, consumer.recv()))).await {
            Either::Right((Ok(Ok(message)), _)) => message,
            Either::Right((Ok(Err(error @ KafkaError::MessageConsumptionFatal(_))), _)) => {
                return Err(failed(error));
            }
            Either::Right((Ok(Err(error)), _)) => {
                log::warn!("Kafka: {error}");
                continue;
            }
            _ => break,
        };
        let (json, topic, partition) =
            (message.payload().unwrap_or_default(), message.topic(), message.partition());
        let unreadable =
            |_| Entry::unreadable("Kafka", json, chrono::Utc::now().timestamp_millis());
        entries.push(serde_json::from_slice(json).unwrap_or_else(unreadable));
        bytes += json.len();
        if offsets.find_partition(topic, partition).is_none() {
            offsets.add_partition(topic, partition);
        }
        offsets
            .set_partition_offset(topic, partition, Offset::Offset(message.offset() + 1))
            .map_err(failed)?;
    }
    Ok((entries, offsets))
}
