//! Settings and secrets of object stores. Nothing here sends a request.

use datafusion_behavior::redact;

use crate::support::shell;

const SECRET: &str = "wJalrXUtnFEMI";
const KEYS: &str = "'aws.access_key_id' 'id', 'aws.secret_access_key' 'wJalrXUtnFEMI', 'aws.endpoint' 'http://127.0.0.1:1'";

/// All that the shell prints.
fn printed(sql: &str) -> String {
    let output = shell()
        .env("AWS_METADATA_ENDPOINT", "http://127.0.0.1:1")
        .args(["-c", sql])
        .output()
        .unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn missing_settings_are_listed() {
    // EXPLAIN builds the store, and never uses it.
    let copy = |rest: &str| printed(&format!("EXPLAIN COPY (SELECT 1) TO {rest}"));
    for (target, words) in [
        (
            "'s3://b/x.csv'",
            &[
                "no credentials",
                "AWS_ACCESS_KEY_ID",
                "'aws.secret_access_key'",
                "skip_signature",
                "instance_role",
            ][..],
        ),
        ("'oss://b/x.csv'", &["no credentials", "OSS_ACCESS_KEY_SECRET"]),
        ("'gs://b/x.csv'", &["no credentials", "GOOGLE_SERVICE_ACCOUNT"]),
        ("'az://b/x.csv'", &["no credentials", "AZURE_STORAGE_ACCOUNT_KEY"]),
        ("'s3://b/x.csv' OPTIONS ('aws.skip_signature' 'false')", &["no credentials"]),
        ("'oss://b/x.csv' OPTIONS ('aws.skip_signature' 'true')", &["OSS_REGION"]),
        ("'s3://b/x.csv' OPTIONS ('aws.regoin' 'x')", &["aws.regoin is not an option"]),
        (
            "'s3://b/x.csv' OPTIONS ('aws.skip_signature' 'true', 'aws.region' 'a b')",
            &["a region is named"],
        ),
        (&format!("'s3://b/x.csv' OPTIONS ({KEYS})"), &["aws.allow_http"]),
        ("'hdfs://b/x.csv'", &["hdfs:// is not one of"]),
    ] {
        let printed = copy(target);
        assert!(words.iter().all(|word| printed.contains(word)), "{target}: {printed}");
    }
}

#[test]
fn an_endpoint_never_stands_for_another_bucket() {
    for (scheme, endpoint, more, word) in [
        ("oss", "prod.oss-cn-beijing.aliyuncs.com", "", "the bucket prod, not for staging"),
        ("oss", "prod.s3.oss-cn-beijing.aliyuncs.com", "", "the bucket prod"),
        ("oss", "oss-prod.oss-cn-beijing.aliyuncs.com", "", "the bucket oss-prod"),
        ("oss", "files.localhost", "", "which bucket"),
        ("oss", "files.localhost", ", 'aws.bucket' 'prod'", "the bucket prod"),
        ("oss", "files.localhost", ", 'aws.bucket' 'staging'", "CopyTo"),
        ("oss", "files.localhost", ", 'aws.virtual_hosted_style_request' 'false'", "CopyTo"),
        ("s3", "prod.localhost", ", 'aws.virtual_hosted_style_request' 'true'", "which bucket"),
    ] {
        let printed = printed(&format!(
            "EXPLAIN VERBOSE COPY (SELECT 1) TO '{scheme}://staging/x.csv' \
             OPTIONS ('aws.skip_signature' 'true', 'aws.endpoint' '{endpoint}'{more})"
        ));
        assert!(printed.contains(word), "{endpoint}{more}: {printed}");
    }
}

#[test]
fn secrets_are_never_printed() {
    let keys = format!("{KEYS}, 'aws.allow_http' 'true'");
    for (sql, word) in [
        (format!("EXPLAIN VERBOSE COPY (SELECT 1) TO 's3://b/x.csv' OPTIONS ({keys})"), "CopyTo"),
        (
            format!(
                "EXPLAIN VERBOSE CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 's3://b/' OPTIONS ({keys})"
            ),
            "CreateExternalTable",
        ),
        (
            format!("CREATE DATABASE d PROPERTIES ('aws.secret_access_key' '{SECRET}')"),
            "Expected: =",
        ),
        (
            format!(
                "CREATE EXTERNAL TABLE t STORED AS CSV OPTIONS ('aws.secret_access_key' 'a' '{SECRET}')"
            ),
            "Expected",
        ),
        (
            format!("SELECT * FROM 'https://me:{SECRET}@127.0.0.1:1/x.csv'"),
            "cannot hold a password",
        ),
    ] {
        let printed = printed(&sql);
        assert!(printed.contains(word) && !printed.contains(SECRET), "{sql}: {printed}");
    }
}

#[test]
fn the_history_keeps_all_but_secrets() {
    for (typed, kept) in [
        (
            "COPY t TO 'x' OPTIONS (aws.session_token 'it''s', aws.region 'r')",
            "COPY t TO 'x' OPTIONS (aws.session_token '***', aws.region 'r')",
        ),
        (
            r#"CREATE CATALOG c PROPERTIES ("jdbc.password"="1")"#,
            r#"CREATE CATALOG c PROPERTIES ("jdbc.password"='***')"#,
        ),
        (
            "OPTIONS (-- 'aws.secret_access_key' 'a'\n'aws.token', 'b')",
            "OPTIONS (/* *** */'aws.token', '***')",
        ),
        ("SELECT * FROM a, 's3://id:a/b@lake/x'", "SELECT * FROM a, '***'"),
        ("SET aws.secret_access_key = 'abc", "SET aws.secret_access_key = "),
        ("SELECT * FROM 'https://h/x.csv?signature=1'", "SELECT * FROM '***'"),
        (
            "SELECT key FROM t WHERE e = 'password' AND u = 'https://h/?q=1'",
            "SELECT key FROM t WHERE e = 'password' AND u = 'https://h/?q=1'",
        ),
    ] {
        assert_eq!(redact(typed), kept);
    }
}
