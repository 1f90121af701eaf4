//! Stream Load: `PUT /api/{db}/{table}/_stream_load`.

mod body;
mod rejects;
mod request;

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::{Path, RawQuery, State};
use axum::http::header::{CONTENT_TYPE, HOST, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, put};
use axum::{Extension, Router};
use datafusion::common::Result;
use serde::Serialize;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::io::ReaderStream;

use super::Loads;
use crate::connections::{self, Client};
use crate::frontend::error_text;
use crate::server::host::Host;
use crate::server::logins::Role;
use crate::tables::TableName;
use rejects::RejectLogs;
use request::Upload;

struct StreamLoads {
    host: Arc<Host>,
    /// An upload may be slow, so uploads leave half of the server's turns to queries.
    places: Semaphore,
    logs: RejectLogs,
}

/// Answers until it is dropped.
pub async fn serve(listener: TcpListener, Loads { host, .. }: Loads) -> Result<()> {
    let (tls, turns) = (host.tls.clone(), host.limits.memory / host.limits.query_memory);
    let places = Semaphore::new((turns / 2).clamp(1, Semaphore::MAX_PERMITS));
    let router = Router::new()
        .route("/api/{database}/{table}/_stream_load", put(load))
        .route("/api/_load_error_log", get(rejected_rows))
        .with_state(Arc::new(StreamLoads { host, places, logs: RejectLogs::default() }));
    let never = std::future::pending();
    match tls {
        Some(tls) => {
            connections::serve_over(listener, move |tcp| tls.accept(tcp), router, never).await
        }
        None => connections::serve(listener, router, never).await,
    }
    Ok(())
}

/// Doris's names. The times of steps that are not taken here are zero.
#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
struct LoadReply {
    txn_id: i64,
    label: String,
    comment: String,
    two_phase_commit: &'static str,
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    existing_job_status: Option<&'static str>,
    message: String,
    number_total_rows: u64,
    number_loaded_rows: u64,
    number_filtered_rows: u64,
    number_unselected_rows: u64,
    load_bytes: u64,
    load_time_ms: u128,
    begin_txn_time_ms: u64,
    stream_load_put_time_ms: u64,
    read_data_time_ms: u64,
    write_data_time_ms: u64,
    commit_and_publish_time_ms: u64,
    #[serde(rename = "ErrorURL", skip_serializing_if = "Option::is_none")]
    error_url: Option<String>,
}

impl IntoResponse for LoadReply {
    fn into_response(self) -> Response {
        let json = serde_json::to_string_pretty(&Self { two_phase_commit: "false", ..self });
        ([(CONTENT_TYPE, "application/json")], json.unwrap_or_default() + "\n").into_response()
    }
}

async fn load(
    State(loads): State<Arc<StreamLoads>>,
    Extension(client): Extension<Arc<Client>>,
    Path((database, table)): Path<(String, String)>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let refusal =
        |message: &str| LoadReply { status: "Fail", message: message.into(), ..Default::default() };
    let login = connections::basic_login(&headers);
    match login.and_then(|[user, password]| loads.host.logins.check(&user, &password)) {
        Some(Role::Root) => client.hold_until_reply(),
        Some(Role::Reader) => {
            return (StatusCode::FORBIDDEN, refusal("this login is read-only")).into_response();
        }
        None => {
            log::warn!("Stream Load refused the login of {}", client.address);
            let (asks, wrong) =
                ([(WWW_AUTHENTICATE, "Basic realm=\"\"")], "wrong user or password");
            return (StatusCode::UNAUTHORIZED, asks, refusal(wrong)).into_response();
        }
    }
    let (start, upload) = (Instant::now(), Upload::new(&headers, body));
    let landed = upload.run(&loads, &TableName { database, table }).await;
    let load_bytes = upload.body.finish().await;
    let (tally, log) = upload.outcome();
    let header =
        |name: &str| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let scheme = if loads.host.tls.is_some() { "https" } else { "http" };
    let (host, label) = (header(HOST.as_str()).unwrap_or_default(), upload.label);
    let (status, message) = match &landed {
        Ok(true) => ("Success", "OK".into()),
        Ok(false) => ("Label Already Exists", format!("the label {label} has been loaded already")),
        Err(error) => ("Fail", error_text(error)),
    };
    let url = |name| format!("{scheme}://{host}/api/_load_error_log?file={name}");
    LoadReply {
        txn_id: upload.number,
        label,
        comment: header("comment").unwrap_or_default().into(),
        status,
        existing_job_status: matches!(landed, Ok(false)).then_some("FINISHED"),
        message,
        number_total_rows: tally.total(),
        number_loaded_rows: if matches!(landed, Ok(true)) { tally.loaded } else { 0 },
        number_filtered_rows: tally.bad,
        number_unselected_rows: tally.unselected,
        load_bytes,
        load_time_ms: start.elapsed().as_millis(),
        error_url: log.map(|log| url(loads.logs.keep(log))),
        ..Default::default()
    }
    .into_response()
}

/// As in Doris this needs no login: the name cannot be guessed.
async fn rejected_rows(
    State(loads): State<Arc<StreamLoads>>,
    RawQuery(query): RawQuery,
) -> Response {
    let name = query.as_deref().and_then(|query| query.strip_prefix("file="));
    let Some(file) = name.and_then(|name| loads.logs.open(name)) else {
        return (StatusCode::NOT_FOUND, "these rows are no longer kept\n").into_response();
    };
    let text = [(CONTENT_TYPE, "text/plain; charset=utf-8"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    (text, Body::from_stream(ReaderStream::new(tokio::fs::File::from_std(file)))).into_response()
}
