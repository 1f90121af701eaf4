//! A copy of the events in Elasticsearch or OpenSearch, through the bulk API.

use std::time::Duration;

use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err, plan_err};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Method};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use url::Url;

use super::entry::{Event, Reject};
use crate::lake::span::Span;

pub struct Index {
    client: Client,
    server: Url,
    name: String,
    has_template: OnceCell<()>,
}

#[derive(Deserialize)]
struct BulkReply {
    items: Vec<Item>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Item {
    Create {
        status: u16,
        #[serde(default)]
        error: Value,
    },
}

/// The URL may hold a password.
fn failed(error: reqwest::Error) -> DataFusionError {
    let error = error.without_url();
    let causes =
        std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    exec_datafusion_err!("Elasticsearch: {}", causes.last().unwrap_or(&error))
}

impl Index {
    pub fn new(server: &str, name: &str) -> Result<Self> {
        let server = Url::parse(&format!("{}/", server.trim_end_matches('/'))).ok();
        let Some(server) = server.filter(|url| matches!(url.scheme(), "http" | "https")) else {
            return plan_err!("the address of Elasticsearch must look like http://host:9200");
        };
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_.".contains(c);
        if !name.starts_with(char::is_alphanumeric) || !name.chars().all(is_plain) {
            return plan_err!("an index is named with small letters, digits, '-', '_' and '.'");
        }
        let client = Client::builder().timeout(Duration::from_secs(60)).build().map_err(failed)?;
        Ok(Self { client, server, name: name.into(), has_template: OnceCell::new() })
    }

    /// Returns the events that the server will never take, such as one whose attribute is an object
    /// where others had text.
    pub async fn write(&self, span: Span, events: &[Event]) -> Result<Vec<Reject>> {
        if events.is_empty() {
            return Ok(Vec::new());
        }
        self.has_template.get_or_try_init(|| self.put_template()).await?;
        let mut body = String::new();
        for (row, event) in events.iter().enumerate() {
            let id =
                event.key().map_or_else(|| format!("{span}-{row}"), |key| format!("{key:032x}"));
            body += &format!("{}\n{}\n", json!({"create": {"_id": id}}), document(event));
        }
        let path = format!("{}/_bulk?filter_path=items.*.status,items.*.error", self.name);
        let reply = serde_json::from_slice(&self.send(Method::POST, &path, body).await?).ok();
        let Some(BulkReply { items }) =
            reply.filter(|reply: &BulkReply| reply.items.len() == events.len())
        else {
            return exec_err!("Elasticsearch did not answer for each event");
        };
        let mut refused = Vec::new();
        for (Item::Create { status, error }, event) in items.into_iter().zip(events) {
            let reason = || {
                format!("Elasticsearch: {}", error["reason"].as_str().unwrap_or("no reason given"))
            };
            match status {
                // A conflict means that an earlier attempt wrote it.
                200..300 | 409 => {}
                400 if error["type"] != "index_closed_exception" => refused.push(Reject {
                    reason: reason(),
                    body: document(event).to_string(),
                    receipt: event.receipt.clone(),
                }),
                _ => return exec_err!("{}", reason()),
            }
        }
        Ok(refused)
    }

    /// Clients choose the attributes, so each is a keyword: `7` today and `"seven"` tomorrow both fit.
    async fn put_template(&self) -> Result<()> {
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
        let template = json!({"index_patterns": [self.name], "template": {"mappings": mappings}});
        let path = format!("_index_template/{}", self.name);
        self.send(Method::PUT, &path, template.to_string()).await.map(drop)
    }

    async fn send(&self, method: Method, path: &str, body: String) -> Result<bytes::Bytes> {
        let request = self.client.request(method, format!("{}{path}", self.server));
        let reply = request
            .header(CONTENT_TYPE, "application/json")
            .body(body)
            .send()
            .await
            .map_err(failed)?;
        let (status, body) = (reply.status(), reply.bytes().await.map_err(failed)?);
        match status.is_success() {
            true => Ok(body),
            false => exec_err!(
                "Elasticsearch answered {status}: {:.300}",
                String::from_utf8_lossy(&body)
            ),
        }
    }
}

/// The table's columns, side by side.
fn document(event: &Event) -> Value {
    let mut document = serde_json::to_value(event).unwrap_or_default();
    if let Some(fields) = document.as_object_mut()
        && let Some(Value::Object(receipt)) = fields.remove("receipt")
    {
        fields.extend(receipt);
    }
    document
}
