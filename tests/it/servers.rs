//! Real servers on loopback. Their programs must be on the PATH, so tests that use them are ignored
//! unless asked for, as `.ci/run` does.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Output, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use tempfile::TempDir;

use crate::support::shell;

/// A process that is killed when it is dropped.
pub struct Process(pub Child);

impl Process {
    pub fn start(command: &mut Command) -> Self {
        Self(
            command
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .spawn()
                .unwrap_or_else(|error| panic!("{command:?}: {error}")),
        )
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A server's program, run in `folder` by someone other than root, whom some servers refuse.
#[cfg(any(all(feature = "mysql", feature = "postgres"), feature = "collector"))]
pub fn unprivileged(name: &str, folder: &TempDir) -> Command {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    use std::os::unix::process::CommandExt;
    fs::set_permissions(folder, PermissionsExt::from_mode(0o777)).unwrap();
    let mut program = Command::new(name);
    if folder.path().metadata().unwrap().uid() == 0 {
        program.uid(65_534).gid(65_534);
    }
    program.current_dir(folder).stdout(Stdio::null());
    program
}

/// A port that is free, as is the next. It lies below those that the system hands to clients.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(21_000);
    let is_free = |port| TcpListener::bind(("127.0.0.1", port)).is_ok();
    std::iter::repeat_with(|| NEXT.fetch_add(2, Ordering::Relaxed))
        .find(|&port| is_free(port) && is_free(port + 1))
        .unwrap()
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(240), "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(100));
    }
}

/// The status and the whole reply. `request` is a method and a path, and perhaps more lines of headers.
pub fn http(port: u16, request: &str, body: &str) -> io::Result<(u16, String)> {
    let (mut stream, mut reply) = (TcpStream::connect(("127.0.0.1", port))?, String::new());
    let (line, headers) =
        request.split_once('\n').unwrap_or((request, "Content-Type: application/json"));
    let (headers, length) = (headers.replace('\n', "\r\n"), body.len());
    stream.write_all(format!("{line} HTTP/1.0\r\nHost: localhost\r\n{headers}\r\nContent-Length: {length}\r\n\r\n{body}").as_bytes())?;
    stream.read_to_string(&mut reply)?;
    Ok((
        reply
            .split(' ')
            .nth(1)
            .and_then(|status| status.parse().ok())
            .ok_or(io::ErrorKind::InvalidData)?,
        reply,
    ))
}

/// What a failed run printed.
pub fn error(output: Output) -> String {
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

pub struct Minio {
    pub process: Option<Process>,
    pub port: u16,
    pub secret: &'static str,
    data: TempDir,
}

impl Minio {
    pub fn start(bucket: &str, secret: &'static str) -> Self {
        let mut minio =
            Self { process: None, port: free_port(), secret, data: tempfile::tempdir().unwrap() };
        fs::create_dir_all(minio.data.path().join("disk").join(bucket)).unwrap();
        minio.restart();
        minio
    }

    pub fn restart(&mut self) {
        self.process = Some(Process::start(
            Command::new("minio")
                .args([
                    "server",
                    "disk",
                    "--certs-dir",
                    "certs",
                    "--address",
                    &format!("127.0.0.1:{}", self.port),
                ])
                .envs([
                    ("MINIO_ROOT_USER", "tester"),
                    ("MINIO_ROOT_PASSWORD", self.secret),
                    ("MINIO_DOMAIN", "localhost"),
                ])
                .envs(
                    ["MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"]
                        .map(|name| (name, "off")),
                )
                .current_dir(&self.data)
                .stderr(Stdio::null()),
        ));
        wait_until("MinIO is up", || {
            matches!(http(self.port, "GET /minio/health/cluster", ""), Ok((200, _)))
        });
    }

    /// The shell, with the keys in its environment and no arguments.
    pub fn program(&self) -> Command {
        let mut shell = shell();
        shell.env("AWS_ENDPOINT", format!("http://127.0.0.1:{}", self.port));
        shell.envs([
            ("AWS_ACCESS_KEY_ID", "tester"),
            ("AWS_SECRET_ACCESS_KEY", self.secret),
            ("AWS_ALLOW_HTTP", "true"),
        ]);
        shell
    }

    pub fn shell(&self) -> Command {
        let mut shell = self.program();
        shell.args(["-q", "--format", "csv"]);
        shell
    }

    pub fn run(&self, sql: &str) -> Output {
        self.shell().args(["-c", sql]).output().unwrap()
    }

    pub fn options(&self, separator: &str) -> String {
        let endpoint = format!("http://127.0.0.1:{}", self.port);
        let options = [
            ("access_key_id", "tester"),
            ("secret_access_key", self.secret),
            ("endpoint", &endpoint),
            ("allow_http", "true"),
        ];
        options.map(|(key, value)| format!("'aws.{key}' {separator} '{value}'")).join(", ")
    }

    /// A proxy in front of the server: its port, and all that clients have sent through it.
    pub fn proxy(&self) -> (u16, Arc<Mutex<Vec<u8>>>) {
        let (listener, sent) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(Vec::new())));
        let (port, server_port, log) =
            (listener.local_addr().unwrap().port(), self.port, sent.clone());
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let (mut server, log) =
                    (TcpStream::connect(("127.0.0.1", server_port)).unwrap(), log.clone());
                let (mut from, mut to) = (server.try_clone().unwrap(), client.try_clone().unwrap());
                thread::spawn(move || io::copy(&mut from, &mut to));
                thread::spawn(move || {
                    let mut buffer = [0; 8_192];
                    while let Ok(length @ 1..) = client.read(&mut buffer) {
                        log.lock().unwrap().extend(&buffer[..length]);
                        server.write_all(&buffer[..length]).unwrap();
                    }
                });
            }
        });
        (port, sent)
    }
}
