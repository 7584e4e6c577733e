//! When a request has reached its server, which is when the host's delay starts.
//!
//! Counting from the lease would let a request that waited for DNS and a handshake arrive together
//! with the next one. The response's head proves arrival, but waiting for it would add the server's
//! latency to every delay. So a request counts as arrived when its response's head comes, or when a
//! grace period has passed since it got its connection, whichever is first.

use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::sync::watch;
use tower::Service;

tokio::task_local! {
    /// Whether this task's request waits for a new connection.
    static CONNECTING: watch::Sender<bool>;
}

/// Drives `request`, and calls `arrived` once it has reached the server or failed.
pub(super) async fn watch<F: Future>(request: F, grace: Duration, arrived: impl FnOnce()) -> F::Output {
    let (connecting, mut connection) = watch::channel(false);
    let mut request = pin!(CONNECTING.scope(connecting, request));
    let sent = async {
        let _ = connection.wait_for(|connecting| !connecting).await;
        tokio::time::sleep(grace).await;
    };
    // The request goes first, so that it has asked for its connection before `sent` looks.
    let early = tokio::select! {
        biased;
        output = &mut request => Some(output),
        () = sent => None,
    };
    arrived();
    match early {
        Some(output) => output,
        None => request.await,
    }
}

/// A layer for reqwest's connector that tells the waiting request about its connection.
#[derive(Clone)]
pub(super) struct Connector<S>(pub S);

impl<S: Service<R, Future: Send + 'static>, R> Service<R> for Connector<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<S::Response, S::Error>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, target: R) -> Self::Future {
        let connecting = CONNECTING.try_with(Clone::clone).ok();
        if let Some(flag) = &connecting {
            flag.send_replace(true);
        }
        let connection = self.0.call(target);
        Box::pin(async move {
            let connection = connection.await;
            if let Some(flag) = connecting {
                flag.send_replace(false);
            }
            connection
        })
    }
}
