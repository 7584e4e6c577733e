//! The URL Frontier API, over gRPC. Each call is translated into calls of the public [`Catalog`](crate::catalog::Catalog),
//! which decides everything.
//!
//! One thread, the *keeper*, has the catalog. It is given only short pieces of work and never waits for a client, so a
//! client that is slow, or asks for much, holds up no other.

mod keeper;
mod messages;
mod puts;
mod service;
mod token;

mod api {
    #![allow(clippy::all, reason = "it is generated")]
    tonic::include_proto!("urlfrontier");
}

use std::time::Duration;

use tokio::net::TcpListener;
use tonic::codec::CompressionEncoding;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::{Server, TcpIncoming};

use self::api::url_frontier_server::UrlFrontierServer;
pub(crate) use self::keeper::Keeper;
use self::service::Service;
pub(crate) use self::token::{Login, TOKEN_VARIABLE};

const MAX_MESSAGE_BYTES: usize = 4 << 20;
const MAX_CALLS_PER_CONNECTION: u32 = 128;
/// How much a client can send ahead on a call. A connection has room for all of its calls, so none waits for another.
const CALL_WINDOW_BYTES: u32 = 1 << 20;
/// A client that has vanished is noticed after this, and its answers are dropped.
const KEEPALIVE: Duration = Duration::from_secs(60);

/// Answers calls for as long as it is polled. `SetLogLevel` goes to `set_log_level`.
pub(crate) async fn serve(
    listener: TcpListener,
    keeper: Keeper,
    login: Login,
    set_log_level: fn(tracing::Level),
) -> Result<(), tonic::transport::Error> {
    // Answers are never compressed. Most clients say that they accept gzip, whether or not it is worth the time.
    let service = UrlFrontierServer::new(Service { keeper, set_log_level })
        .accept_compressed(CompressionEncoding::Gzip)
        .max_decoding_message_size(MAX_MESSAGE_BYTES);
    Server::builder()
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
        .initial_stream_window_size(CALL_WINDOW_BYTES)
        .initial_connection_window_size(CALL_WINDOW_BYTES * MAX_CALLS_PER_CONNECTION)
        .serve_with_incoming(
            InterceptedService::new(service, login),
            TcpIncoming::from(listener).with_nodelay(Some(true)).with_keepalive(Some(KEEPALIVE)),
        )
        .await
}
