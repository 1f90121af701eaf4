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
pub enum Engine {
    MySql,
    Postgres,
}

pub struct Address {
    pub engine: Engine,
    /// Host and port, for messages.
    pub name: String,
    /// As datafusion-table-providers spells them.
    pub parameters: HashMap<String, String>,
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
        let (engine, usual_port) = match url.split(':').next().unwrap_or_default() {
            "mysql" | "mariadb" => (Engine::MySql, 3306),
            "postgresql" => (Engine::Postgres, 5432),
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
        // PostgreSQL's parameters are pasted into a connection string.
        let quoted = |text: &str| match engine {
            Engine::MySql => text.to_owned(),
            Engine::Postgres => format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'")),
        };
        let parameters = [
            ("host", Some(quoted(bare_host))),
            (if engine == Engine::MySql { "tcp_port" } else { "port" }, Some(port.to_string())),
            ("db", Some(&*database).filter(|name| !name.is_empty()).map(quoted)),
            ("user", given.get("user").map(|user| quoted(user))),
            ("pass", given.get("password").cloned()),
            ("sslmode", Some(tls_mode(engine, &given, is_loopback)?.into())),
            ("sslrootcert", given.get("sslrootcert").cloned()),
            ("pool_min", Some("0".into())),
        ];
        let timeout = given.get("sockettimeout").map(|timeout| timeout.parse::<u32>());
        let patience = match (
            timeout
                .transpose()
                .map_err(|_| plan_datafusion_err!("socketTimeout must be a whole number"))?,
            engine,
        ) {
            (None, _) => Duration::from_secs(300),
            (Some(0), _) => Duration::MAX,
            (Some(milliseconds), Engine::MySql) => Duration::from_millis(milliseconds.into()),
            (Some(seconds), Engine::Postgres) => Duration::from_secs(seconds.into()),
        };
        let parameters =
            parameters.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect();
        Ok(Self { engine, name: format!("{host}:{port}"), parameters, patience })
    }
}

/// A password crosses a network only over verified TLS, unless the URL says otherwise.
fn tls_mode(
    engine: Engine,
    given: &HashMap<String, String>,
    is_loopback: bool,
) -> Result<&'static str> {
    let asked = ["sslmode", "usessl", "ssl"]
        .iter()
        .find_map(|key| given.get(*key))
        .map(|mode| mode.to_lowercase().replace('_', "-"));
    let modes = match asked.as_deref().unwrap_or(if is_loopback { "false" } else { "true" }) {
        "false" | "disable" | "disabled" => ["disabled", "disable"],
        "prefer" | "preferred" => ["preferred", "prefer"],
        "require" | "required" => ["preferred", "require"],
        "verify-ca" => ["required", "verify-ca"],
        "true" | "verify-full" | "verify-identity" => ["required", "verify-full"],
        other => {
            return plan_err!(
                "the TLS mode '{other}' is not one of disable, prefer, require, verify-ca and verify-full"
            );
        }
    };
    Ok(modes[engine as usize])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_goes_without_verified_tls_unasked() {
        for (url, mode) in [
            ("jdbc:mysql://127.0.0.1/d", "disabled"),
            ("jdbc:mysql://db.example.com/d", "required"),
            ("jdbc:mariadb://db.example.com/d?useSSL=false", "disabled"),
            ("jdbc:postgresql://[::1]:1/d", "disable"),
            ("jdbc:postgresql://db.example.com/d", "verify-full"),
        ] {
            let properties = [("type", "jdbc"), ("jdbc.jdbc_url", url)]
                .map(|(key, value)| (key.into(), value.into()));
            assert_eq!(Address::parse(&properties.into()).unwrap().parameters["sslmode"], mode);
        }
    }
}
