//! HTTP connections. `axum::serve` would wait for a silent client forever, and let such clients use up the
//! process's files.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, Request};
use axum::serve::Listener;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use futures::FutureExt;
use futures::future::{Either, ok, select};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};

/// For the headers of a connection's first request, and for each body.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// Between requests. A balancer must be the one to close an idle connection, or it may send into one
/// that is closing. They keep theirs for up to ten minutes.
const KEEP_ALIVE: Duration = Duration::from_secs(11 * 60);
const CONNECTIONS: u64 = 4_096;
/// Of the files that the process may open, these are left for the spool, the table and the index.
const OTHER_FILES: u64 = 128;

/// The other end of a connection.
pub struct Client {
    pub address: SocketAddr,
    has_asked: AtomicBool,
    /// When it last connected, asked or got a reply, by [`tick`]. `HELD` while it waits for us.
    active_at: AtomicU64,
}

const HELD: u64 = u64::MAX;

/// A number that is larger at each call.
fn tick() -> u64 {
    static TICKS: AtomicU64 = AtomicU64::new(0);
    TICKS.fetch_add(1, Relaxed)
}

impl Client {
    /// Its request is complete, so its connection is not closed to make room for another.
    pub fn hold_until_reply(&self) {
        self.active_at.store(HELD, Relaxed);
    }

    fn touch(&self) {
        self.active_at.store(tick(), Relaxed);
    }
}

/// With a long queue, since a client that finds the queue full waits a second or more.
#[cfg(feature = "collector")]
pub fn listen(address: SocketAddr) -> datafusion::common::Result<TcpListener> {
    use datafusion::common::exec_datafusion_err;
    use tokio::net::TcpSocket;

    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(CONNECTIONS as u32)
    };
    listen().map_err(|error| exec_datafusion_err!("cannot listen on {address}: {error}"))
}

/// Ends after `stop`, when the requests under way have their replies. The router is dropped by then.
pub async fn serve(listener: TcpListener, router: Router, stop: impl Future<Output = ()>) {
    serve_over(listener, ok, router, stop).await
}

/// As [`serve`], through the stream that `open` makes of each connection, such as TLS.
pub async fn serve_over<S, F>(
    mut listener: TcpListener,
    open: impl Fn(TcpStream) -> F,
    router: Router,
    stop: impl Future<Output = ()>,
) where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    F: Future<Output = io::Result<S>> + Send + 'static,
{
    let files = rlimit::Resource::NOFILE.get_soft().unwrap_or(u64::MAX);
    let room = CONNECTIONS.min(files - OTHER_FILES.min(files / 2)) as usize;
    let (mut stop, closing) = (pin!(stop), watch::Sender::new(()));
    let (mut tasks, mut clients) =
        (JoinSet::new(), HashMap::<_, (Arc<Client>, AbortHandle)>::new());
    loop {
        let accepted = pin!(Listener::accept(&mut listener));
        let Either::Right(((stream, address), _)) = select(&mut stop, accepted).await else {
            break;
        };
        let mut ended = tasks.try_join_next_with_id();
        if ended.is_none() && tasks.len() >= room {
            let active_at = |(client, _): &&(Arc<Client>, _)| client.active_at.load(Relaxed);
            let quietest = clients.values().min_by_key(active_at);
            if let Some((_, task)) = quietest.filter(|quietest| active_at(quietest) != HELD) {
                task.abort();
            } else {
                // All are busy, and this one's client will try again.
                continue;
            }
            ended = tasks.join_next_with_id().await;
        }
        while let Some(task) = ended {
            clients.remove(&task.map_or_else(|error| error.id(), |(id, ())| id));
            ended = tasks.try_join_next_with_id();
        }
        let client =
            Arc::new(Client { address, has_asked: false.into(), active_at: tick().into() });
        let _ = stream.set_nodelay(true);
        let task = tasks.spawn(converse(
            open(stream),
            client.clone(),
            router.clone(),
            closing.subscribe(),
        ));
        clients.insert(task.id(), (client, task));
    }
    drop((listener, closing));
    while tasks.join_next().await.is_some() {}
}

async fn converse<S: AsyncRead + AsyncWrite + Unpin + 'static>(
    opened: impl Future<Output = io::Result<S>>,
    client: Arc<Client>,
    router: Router,
    mut closing: watch::Receiver<()>,
) {
    let Ok(Ok(stream)) = tokio::time::timeout(PATIENCE, opened).await else { return };
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: Request<Incoming>| {
        client.has_asked.store(true, Relaxed);
        client.touch();
        request.extensions_mut().insert(client.clone());
        let client = client.clone();
        router.call(request).inspect(move |_| client.touch())
    });
    let connection = (http1::Builder::new().timer(TokioTimer::new()))
        .header_read_timeout(KEEP_ALIVE)
        .max_buf_size(32 << 10)
        .serve_connection(TokioIo::new(stream), service);
    let never_asked = pin!(async {
        tokio::time::sleep(PATIENCE).await;
        if client.has_asked.load(Relaxed) {
            std::future::pending::<()>().await;
        }
    });
    let mut connection = pin!(connection);
    let (ended, closing) = (select(connection.as_mut(), never_asked), pin!(closing.changed()));
    if matches!(select(ended, closing).await, Either::Right(_)) {
        connection.as_mut().graceful_shutdown();
        let _ = tokio::time::timeout(PATIENCE, connection).await;
    }
}

/// The user and the password of Basic authentication.
pub fn basic_login(headers: &HeaderMap) -> Option<[Vec<u8>; 2]> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let login = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    let colon = memchr::memchr(b':', &login).filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some([login[..colon].into(), login[colon + 1..].into()])
}
