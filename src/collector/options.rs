//! The settings of the collector's programs. They are also the shell's flags.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Parser, ValueEnum};
use ipnet::IpNet;
use url::Url;

/// For [`collect`](super::collect). `CollectOptions::parse_from` fills in the defaults.
#[derive(Clone, Parser)]
pub struct CollectOptions {
    /// Where to serve HTTP
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8080")]
    pub listen: SocketAddr,
    /// A local folder that keeps events until they have landed
    #[arg(long, value_name = "DIR", required_unless_present = "kafka", requires = "table")]
    #[arg(conflicts_with = "kafka")]
    pub spool: Option<PathBuf>,
    /// Answer 503 while the spool holds this much
    #[arg(long, value_name = "SIZE", default_value = "10g", value_parser = crate::parse_size)]
    pub spool_limit: usize,
    /// A CSV file with the columns page, element, event_id and event_name; reloaded on change
    #[arg(long, value_name = "FILE")]
    pub names: Option<PathBuf>,
    /// Where events land. With Kafka that is the workers' setting
    #[command(flatten)]
    pub destination: DestinationOptions,
    /// Who may send, and what is kept of them
    #[command(flatten)]
    pub access: AccessOptions,
    /// Kafka, in the spool's place
    #[command(flatten)]
    pub kafka: KafkaOptions,
}

/// For `work`.
#[cfg(feature = "kafka")]
#[derive(Clone, Parser)]
pub struct WorkerOptions {
    /// Where events come from
    #[command(flatten)]
    pub kafka: KafkaOptions,
    /// The consumer group that workers share
    #[arg(long, value_name = "NAME", default_value = "behavior-workers")]
    pub group: String,
    /// A CSV file with the columns page, element, event_id and event_name; reloaded on change
    #[arg(long, value_name = "FILE")]
    pub names: Option<PathBuf>,
    /// Where events land
    #[command(flatten)]
    pub destination: DestinationOptions,
}

/// For [`compact`](super::compact()).
#[derive(Clone, Debug, Parser)]
pub struct CompactOptions {
    /// A collected table, or its rejects
    #[arg(long, value_name = "DIR_OR_URL")]
    pub table: String,
    /// How long the small files stay after a merge, for the queries that are reading them
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    pub grace: u64,
}

/// Where events land. A store's credentials come from the environment.
#[derive(Clone, Args)]
pub struct DestinationOptions {
    /// The folder for the Parquet files
    #[arg(long, value_name = "DIR_OR_URL")]
    pub table: Option<String>,
    /// The folder for rejected events [default: the table's, with _rejects appended]
    #[arg(long, value_name = "DIR_OR_URL")]
    pub rejects: Option<String>,
    /// Also write to Elasticsearch or OpenSearch; the URL may hold a user and a password
    #[arg(long, value_name = "URL", env = "BEHAVIOR_ELASTICSEARCH", hide_env_values = true)]
    pub elasticsearch: Option<String>,
    /// The index there
    #[arg(long, value_name = "NAME", default_value = "behavior-events")]
    pub index: String,
}

/// Who may send events, and what is kept of their address.
#[derive(Clone, Args)]
pub struct AccessOptions {
    /// Refuse pages of other origins than this, such as https://example.com; may be repeated
    #[arg(long, value_name = "ORIGIN", value_parser = origin)]
    #[allow(rustdoc::bare_urls, reason = "this is also the flag's help")]
    pub allow_origin: Vec<String>,
    /// Refuse events without this key, as ?key= or in the header X-Write-Key
    #[arg(long, value_name = "KEY", env = "BEHAVIOR_WRITE_KEY", hide_env_values = true)]
    pub write_key: Option<String>,
    /// Believe X-Forwarded-For from this address or network; may be repeated
    #[arg(long, value_name = "CIDR", value_parser = network)]
    pub trusted_proxy: Vec<IpNet>,
    /// What to keep of a client's address
    #[arg(long, value_enum, default_value_t = KeepIp::Truncated)]
    pub ip: KeepIp,
}

/// What to keep of a client's address.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum KeepIp {
    /// The first 24 bits of IPv4, or 48 of IPv6
    Truncated,
    /// All of it
    Full,
    /// Nothing
    None,
}

/// A topic in Kafka.
#[derive(Clone, Args)]
pub struct KafkaOptions {
    /// The brokers, as HOST:PORT,HOST:PORT
    #[arg(long, value_name = "BROKERS")]
    pub kafka: Option<String>,
    /// The topic, which must exist or be created by the brokers
    #[arg(long, value_name = "NAME", default_value = "behavior-events")]
    pub topic: String,
    /// A setting of librdkafka; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub kafka_option: Vec<String>,
}

fn origin(text: &str) -> Result<String, &'static str> {
    let origin = Url::parse(text).ok().map(|url| url.origin()).filter(url::Origin::is_tuple);
    Ok(origin
        .ok_or("expected a scheme and a host, as in https://example.com")?
        .ascii_serialization())
}

fn network(text: &str) -> Result<IpNet, ipnet::AddrParseError> {
    text.parse::<std::net::IpAddr>().map(IpNet::from).or_else(|_| text.parse())
}
