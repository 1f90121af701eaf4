//! Keeps out whoever lacks the password, and other sites in the browser of somebody who has it.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::header::{HOST, ORIGIN, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use datafusion::common::{Result, plan_err};
use subtle::ConstantTimeEq;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::connections::basic_login;

/// After a wrong password, no other is checked for this long.
const PAUSE: Duration = Duration::from_millis(250);
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", POLICY),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub struct Guard {
    password: String,
    next_check: Mutex<Instant>,
}

impl Guard {
    pub fn new(password: &str) -> Result<Self> {
        if password.is_empty() {
            return plan_err!("--admin needs a password: set BEHAVIOR_ADMIN_PASSWORD");
        }
        Ok(Self { password: password.into(), next_check: Mutex::new(Instant::now()) })
    }

    async fn admits(&self, headers: &HeaderMap) -> bool {
        // The user's name does not count.
        let Some([_, given]) = basic_login(headers) else { return false };
        let mut next_check = self.next_check.lock().await;
        sleep_until(*next_check).await;
        let is_right = bool::from(given.ct_eq(self.password.as_bytes()));
        if !is_right {
            *next_check = Instant::now() + PAUSE;
        }
        is_right
    }
}

pub async fn protect(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    // Another site may link to the page, which by itself shows and changes nothing.
    let opens_the_page = request.method() == Method::GET && request.uri().path() == "/";
    let response = if !opens_the_page && is_from_another_site(request.headers()) {
        (StatusCode::FORBIDDEN, "Requests from other sites are refused.\n").into_response()
    } else if guard.admits(request.headers()).await {
        next.run(request).await
    } else {
        let challenge = [(WWW_AUTHENTICATE, r#"Basic realm="Event names", charset="UTF-8""#)];
        let advice = "Give any user name, and the collector's admin password.\n";
        (StatusCode::UNAUTHORIZED, challenge, advice).into_response()
    };
    (HEADERS, response).into_response()
}

/// A browser sends the password that it remembers along with any site's request. It says whose request
/// that is in `Sec-Fetch-Site`, or over plain HTTP in `Origin`.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    if let Some(site) = headers.get("sec-fetch-site") {
        return site != "same-origin" && site != "none";
    }
    headers.get(ORIGIN).is_some_and(|origin| {
        let host = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
        host.zip(headers.get(HOST)).is_none_or(|((_, host), own)| own != host)
    })
}
