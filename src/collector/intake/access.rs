//! Who may send, and who did.

use std::net::{IpAddr, SocketAddr};

use axum::http::header::ORIGIN;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use ipnet::IpNet;

use super::Refusal;
use crate::collector::{AccessOptions, KeepIp};

impl AccessOptions {
    pub(super) fn allows_origin(&self, origin: &[u8]) -> bool {
        self.allowed_origins.is_empty()
            || self.allowed_origins.iter().any(|allowed| allowed.as_bytes() == origin)
    }

    /// A POST of plain text has no preflight, so CORS alone would keep no page out.
    pub(super) fn admit(&self, request: &Parts) -> Result<(), Refusal> {
        if request.headers.get(ORIGIN).is_some_and(|origin| !self.allows_origin(origin.as_bytes()))
        {
            return Err(Refusal(StatusCode::FORBIDDEN, "this origin is not allowed".into()));
        }
        let Some(key) = &self.write_key else { return Ok(()) };
        let mut query =
            url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
        let in_header = request.headers.get("x-write-key").is_some_and(|given| given == key);
        match in_header || query.any(|(name, given)| name == "key" && given == *key) {
            true => Ok(()),
            false => {
                Err(Refusal(StatusCode::UNAUTHORIZED, "the write key is missing or wrong".into()))
            }
        }
    }

    /// The nearest hop that is not a trusted proxy. A client can write anything to the left of that.
    pub(super) fn client_ip(&self, peer: IpAddr, headers: &HeaderMap) -> Option<IpAddr> {
        let lists = headers.get_all("x-forwarded-for").iter().rev();
        let hops = lists.flat_map(|list| list.to_str().unwrap_or_default().rsplit(','));
        let mut ip = peer.to_canonical();
        for hop in hops.map(str::trim) {
            if !self.trusted_proxies.iter().any(|proxy| proxy.contains(&ip)) {
                break;
            }
            let hop = hop
                .parse::<IpAddr>()
                .or_else(|_| hop.parse().map(|with_port: SocketAddr| with_port.ip()));
            ip = hop.ok()?.to_canonical();
        }
        match self.ip {
            KeepIp::Truncated => {
                Some(IpNet::new(ip, if ip.is_ipv4() { 24 } else { 48 }).ok()?.network())
            }
            KeepIp::Full => Some(ip),
            KeepIp::None => None,
        }
    }
}
