//! A copy of the events in Elasticsearch or OpenSearch, through the bulk API.

use std::time::Duration;

use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err, plan_err};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use url::Url;

use super::IndexOptions;
use super::entry::{Reject, TrackedEvent};
use crate::lake::span::FlushSpan;

/// The most events in one request.
const BULK_EVENTS: usize = 2_000;

pub struct Index {
    client: Client,
    server: Url,
    name: String,
    prepared: OnceCell<()>,
}

struct HttpReply {
    status: StatusCode,
    body: bytes::Bytes,
}

impl HttpReply {
    fn error(&self) -> DataFusionError {
        let body = String::from_utf8_lossy(&self.body);
        exec_datafusion_err!("Elasticsearch answered {}: {body:.300}", self.status)
    }

    /// Whether the request was carried out. An error means that it may be later.
    fn is_granted(&self) -> Result<bool> {
        match self.status.as_u16() {
            200..300 => Ok(true),
            401 | 408 | 429 | 500.. => Err(self.error()),
            _ => Ok(false),
        }
    }
}

#[derive(Deserialize)]
struct BulkReply {
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    create: DocumentOutcome,
}

/// What became of one document.
#[derive(Deserialize)]
struct DocumentOutcome {
    status: u16,
    #[serde(default)]
    error: Value,
}

impl DocumentOutcome {
    fn reason(&self) -> &str {
        self.error["reason"].as_str().unwrap_or("no reason given")
    }

    fn is_over_field_limit(&self) -> bool {
        self.status == 400 && self.error.to_string().contains("Limit of total fields")
    }

    /// A 400 is also the answer of a closed index, of an alias without a write index and of a cluster
    /// that is out of shards. Some of those share their type with faults of the document.
    fn blames_the_document(&self) -> bool {
        let is_about_a_field =
            ["mapper", "mapping", "field"].iter().any(|word| self.reason().contains(word));
        let is_about_content = match self.error["type"].as_str().unwrap_or_default() {
            "mapper_parsing_exception"
            | "document_parsing_exception"
            | "strict_dynamic_mapping_exception" => true,
            "illegal_argument_exception" => is_about_a_field,
            _ => false,
        };
        self.status == 400 && is_about_content && !self.is_over_field_limit()
    }
}

/// The URL may hold a password.
fn failed(error: reqwest::Error) -> DataFusionError {
    let error = error.without_url();
    let causes =
        std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    exec_datafusion_err!("Elasticsearch: {}", causes.last().unwrap_or(&error))
}

impl Index {
    pub fn new(IndexOptions { server, name, api_key }: &IndexOptions) -> Result<Self> {
        let server = Url::parse(&format!("{}/", server.trim_end_matches('/'))).ok();
        let Some(server) = server.filter(|url| matches!(url.scheme(), "http" | "https")) else {
            return plan_err!("the address of Elasticsearch must look like http://host:9200");
        };
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_.".contains(c);
        if !name.starts_with(char::is_alphanumeric) || !name.chars().all(is_plain) {
            return plan_err!("an index is named with small letters, digits, '-', '_' and '.'");
        }
        let mut headers = HeaderMap::new();
        if let Some(key) = api_key {
            let Ok(mut value) = HeaderValue::try_from(format!("ApiKey {}", key.trim())) else {
                return plan_err!("the API key of Elasticsearch must be in its encoded form");
            };
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        let client = Client::builder().default_headers(headers).timeout(Duration::from_secs(60));
        let client = client.build().map_err(failed)?;
        Ok(Self { client, server, name: name.into(), prepared: OnceCell::new() })
    }

    /// Returns the events that the server will never take, such as one whose attribute is an object
    /// where others had text.
    pub async fn write(&self, span: FlushSpan, events: &[TrackedEvent]) -> Result<Vec<Reject>> {
        if events.is_empty() {
            return Ok(Vec::new());
        }
        self.prepared.get_or_try_init(|| self.prepare()).await?;
        let action = |row: usize| {
            let key = events[row].key();
            let id = key.map_or_else(|| format!("{span}-{row}"), |key| format!("{key:032x}"));
            json!({"create": {"_id": id}})
        };
        let whole = |row: usize| format!("{}\n{}\n", action(row), document(&events[row]));
        let mut outcomes = self.create(&Vec::from_iter(0..events.len()), whole).await?;

        // Clients choose the names of attributes, and so can use up the fields that an index may have.
        let crowded =
            Vec::from_iter((0..events.len()).filter(|&row| outcomes[row].is_over_field_limit()));
        let plain =
            |row: usize| format!("{}\n{}\n", action(row), with_unindexed_attrs(&events[row]));
        for (&row, outcome) in crowded.iter().zip(self.create(&crowded, plain).await?) {
            outcomes[row] = outcome;
        }

        let mut refused = Vec::new();
        for (outcome, event) in outcomes.iter().zip(events) {
            match outcome.status {
                // A conflict means that an earlier attempt wrote it.
                200..300 | 409 => {}
                _ if outcome.blames_the_document() => refused.push(Reject {
                    reason: format!("Elasticsearch: {}", outcome.reason()),
                    body: document(event).to_string(),
                    receipt: event.receipt.clone(),
                }),
                _ => return exec_err!("Elasticsearch: {}", outcome.reason()),
            }
        }
        Ok(refused)
    }

    /// Sends the `lines` of each row, in requests as small as the server wants them.
    async fn create(
        &self,
        rows: &[usize],
        lines: impl Fn(usize) -> String,
    ) -> Result<Vec<DocumentOutcome>> {
        let path = format!("{}/_bulk?filter_path=items.*.status,items.*.error", self.name);
        let (mut outcomes, mut at_once) = (Vec::new(), BULK_EVENTS);
        while let Some(bulk) = rows[outcomes.len()..].chunks(at_once).next() {
            let body = bulk.iter().map(|&row| lines(row)).collect();
            let reply = self.send(Method::POST, &path, body).await?;
            if reply.status == StatusCode::PAYLOAD_TOO_LARGE && bulk.len() > 1 {
                at_once = bulk.len() / 2;
                continue;
            }
            if !reply.status.is_success() {
                return Err(reply.error());
            }
            match serde_json::from_slice(&reply.body) {
                Ok(BulkReply { items }) if items.len() == bulk.len() => {
                    outcomes.extend(items.into_iter().map(|item| item.create));
                }
                _ => return exec_err!("Elasticsearch did not answer for each event"),
            }
        }
        Ok(outcomes)
    }

    /// Gives the index its mappings, by a template or else directly, as far as this user may.
    async fn prepare(&self) -> Result<()> {
        // Clients choose the attributes, so each is a keyword: `7` today and `"seven"` tomorrow both fit.
        let keyword = json!({"type": "keyword", "ignore_above": 1024});
        let templates = ["string", "long", "double", "boolean"]
            .map(|kind| json!({kind: {"match_mapping_type": kind, "mapping": keyword}}));
        let time = json!({"type": "date", "format": "strict_date_optional_time||epoch_millis"});
        let mappings = json!({
            "date_detection": false,
            "dynamic_templates": templates,
            "properties": {
                "event_time": time, "raw_event_time": time, "sent_at": time, "received_at": time,
                "ip": {"type": "ip"}, "extra": {"type": "object", "enabled": false},
            },
        });
        let index = json!({"mappings": mappings});
        let template = json!({"index_patterns": [self.name], "template": index});
        let path = format!("_index_template/{}", self.name);
        let reply = self.send(Method::PUT, &path, template.to_string()).await?;
        if !reply.is_granted()?
            && !self.send(Method::PUT, &self.name, index.to_string()).await?.is_granted()?
        {
            let cause = reply.error();
            log::warn!("{} keeps the mappings that it has: {}", self.name, cause.message());
        }
        Ok(())
    }

    async fn send(&self, method: Method, path: &str, body: String) -> Result<HttpReply> {
        let request = self.client.request(method, format!("{}{path}", self.server));
        let reply = request
            .header(CONTENT_TYPE, "application/json")
            .body(body)
            .send()
            .await
            .map_err(failed)?;
        Ok(HttpReply { status: reply.status(), body: reply.bytes().await.map_err(failed)? })
    }
}

/// The index stores `extra`, but makes no fields of it.
fn with_unindexed_attrs(event: &TrackedEvent) -> Value {
    let mut document = document(event);
    if document["extra"].is_null() || document["extra"].is_object() {
        document["extra"]["attrs"] = document["attrs"].take();
    }
    document
}

/// The table's columns, side by side.
fn document(event: &TrackedEvent) -> Value {
    let mut document = serde_json::to_value(event).unwrap_or_default();
    if let Some(fields) = document.as_object_mut()
        && let Some(Value::Object(receipt)) = fields.remove("receipt")
    {
        fields.extend(receipt);
    }
    document
}
