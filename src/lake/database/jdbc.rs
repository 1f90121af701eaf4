//! Reads a server's address from the properties of CREATE CATALOG.

use std::collections::HashMap;
use std::time::Duration;

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::lake::Options;

/// Drivers are built in, so no jar is ever fetched.
const KNOWN: [&str; 8] =
    ["type", "jdbc_url", "user", "password", "driver_url", "driver_class", "checksum", "comment"];
const SUPPORTED: &str = "the supported types are jdbc:mysql, jdbc:mariadb and jdbc:postgresql";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    MySql,
    Postgres,
}

/// How a connection is protected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tls {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub struct Address {
    pub vendor: Vendor,
    /// Host and port, for messages.
    pub name: String,
    /// An IPv6 address has no brackets here.
    pub host: String,
    pub port: u16,
    pub database: Option<String>,
    pub user: Option<String>,
    pub password: Option<String>,
    pub tls: Tls,
    /// A file with the certificate of a private authority.
    pub authority: Option<String>,
    /// How long a scan may wait for its next rows.
    pub patience: Duration,
}

impl Address {
    pub fn parse(properties: &Options) -> Result<Self> {
        let mut given = HashMap::new();
        for (key, value) in properties {
            match key.strip_prefix("jdbc.").unwrap_or(key) {
                name if KNOWN.contains(&name) => given.insert(name.to_owned(), value.clone()),
                _ => return plan_err!("the catalog property {key} is not supported"),
            };
        }
        if !given.get("type").is_some_and(|kind| kind.eq_ignore_ascii_case("jdbc")) {
            return plan_err!(r#"a catalog needs "type" = "jdbc"; {SUPPORTED}"#);
        }
        let url = given
            .get("jdbc_url")
            .ok_or_else(|| plan_datafusion_err!("a catalog needs jdbc.jdbc_url"))?;
        let url = url.strip_prefix("jdbc:").unwrap_or(url);
        let (vendor, usual_port) = match url.split(':').next().unwrap_or_default() {
            "mysql" | "mariadb" => (Vendor::MySql, 3306),
            "postgresql" => (Vendor::Postgres, 5432),
            _ => return plan_err!("jdbc.jdbc_url names another type of database; {SUPPORTED}"),
        };
        let malformed =
            || plan_datafusion_err!("jdbc.jdbc_url must look like jdbc:mysql://host:port/database");
        let url =
            Url::parse(url).ok().filter(|url| url.username().is_empty()).ok_or_else(malformed)?;
        let (host, port) =
            (url.host_str().ok_or_else(malformed)?, url.port().unwrap_or(usual_port));
        for (key, value) in url.query_pairs() {
            given.entry(key.to_lowercase()).or_insert(value.into());
        }

        let bare_host = host.trim_matches(['[', ']']);
        let is_loopback = host == "localhost"
            || bare_host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback());
        let database = percent_decode_str(url.path().trim_start_matches('/')).decode_utf8_lossy();
        let timeout = given.get("sockettimeout").map(|timeout| timeout.parse::<u32>());
        let patience = match (
            timeout
                .transpose()
                .map_err(|_| plan_datafusion_err!("socketTimeout must be a whole number"))?,
            vendor,
        ) {
            (None, _) => Duration::from_secs(300),
            (Some(0), _) => Duration::MAX,
            (Some(milliseconds), Vendor::MySql) => Duration::from_millis(milliseconds.into()),
            (Some(seconds), Vendor::Postgres) => Duration::from_secs(seconds.into()),
        };
        Ok(Self {
            vendor,
            name: format!("{host}:{port}"),
            host: bare_host.into(),
            port,
            database: (!database.is_empty()).then(|| database.into()),
            tls: tls_mode(&given, is_loopback)?,
            user: given.remove("user"),
            password: given.remove("password"),
            authority: given.remove("sslrootcert"),
            patience,
        })
    }
}

/// A password crosses a network only over verified TLS, unless the URL says otherwise.
fn tls_mode(given: &HashMap<String, String>, is_loopback: bool) -> Result<Tls> {
    let asked = ["sslmode", "usessl", "ssl"]
        .iter()
        .find_map(|key| given.get(*key))
        .map(|mode| mode.to_lowercase().replace('_', "-"));
    match asked.as_deref().unwrap_or(if is_loopback { "false" } else { "true" }) {
        "false" | "disable" | "disabled" => Ok(Tls::Disable),
        "prefer" | "preferred" => Ok(Tls::Prefer),
        "require" | "required" => Ok(Tls::Require),
        "verify-ca" => Ok(Tls::VerifyCa),
        "true" | "verify-full" | "verify-identity" => Ok(Tls::VerifyFull),
        other => plan_err!(
            "the TLS mode '{other}' is not one of disable, prefer, require, verify-ca and verify-full"
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_goes_without_verified_tls_unasked() {
        for (url, mode) in [
            ("jdbc:mysql://127.0.0.1/d", Tls::Disable),
            ("jdbc:mysql://db.example.com/d", Tls::VerifyFull),
            ("jdbc:mariadb://db.example.com/d?useSSL=false", Tls::Disable),
            ("jdbc:postgresql://[::1]:1/d", Tls::Disable),
            ("jdbc:postgresql://db.example.com/d", Tls::VerifyFull),
        ] {
            let properties = [("type", "jdbc"), ("jdbc.jdbc_url", url)]
                .map(|(key, value)| (key.into(), value.into()));
            assert_eq!(Address::parse(&properties.into()).unwrap().tls, mode);
        }
    }
}
