//! Connections. `axum::serve` would wait for a silent client forever.

use std::pin::pin;
use std::time::Duration;

use axum::serve::Listener;
use axum::{Extension, Router};
use futures::future::{Either, select};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tower_layer::Layer;

/// For a request's headers, for its body, and between requests.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// Ends after `stop`, when the requests under way have their replies. The router is dropped by then.
pub async fn serve(mut listener: TcpListener, router: Router, stop: impl Future<Output = ()>) {
    let (mut stop, mut connections, closing) = (pin!(stop), JoinSet::new(), watch::Sender::new(()));
    loop {
        let accepted = pin!(Listener::accept(&mut listener));
        let Either::Right(((stream, peer), _)) = select(&mut stop, accepted).await else { break };
        let _ = stream.set_nodelay(true);
        let service = TowerToHyperService::new(Extension(peer).layer(router.clone()));
        let connection = (http1::Builder::new().timer(TokioTimer::new()))
            .header_read_timeout(PATIENCE)
            .max_buf_size(32 << 10)
            .serve_connection(TokioIo::new(stream), service);
        let mut closing = closing.subscribe();
        connections.spawn(async move {
            let mut connection = pin!(connection);
            if let Either::Right(_) = select(connection.as_mut(), pin!(closing.changed())).await {
                connection.as_mut().graceful_shutdown();
                let _ = tokio::time::timeout(PATIENCE, connection).await;
            }
        });
        while connections.try_join_next().is_some() {}
    }
    drop((listener, closing));
    connections.join_all().await;
}
