//! The thread that has the catalog, and the way to give it work.

use std::sync::Once;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tonic::Status;

use crate::catalog::Catalog;
use crate::error::Result;
use crate::{Error, Stats};

/// A server that has been killed is listed for this long.
const LISTED_FOR: Duration = Duration::from_secs(15);

static FIRST_FULL: Once = Once::new();

/// An error that a piece of work returns ends the server.
type Work = Box<dyn FnOnce(&mut Catalog) -> Result<()> + Send>;

enum Message {
    Work(Work),
    Stop,
}

/// Each call has one piece of work with it at a time, so the channel needs no bound of its own.
#[derive(Clone)]
pub(crate) struct Keeper(Sender<Message>);

impl Keeper {
    /// Also returns what the keeper's thread is to run. `name` is this server's, for `ListNodes`.
    pub fn new(catalog: Catalog, name: String) -> (Self, impl FnOnce() -> Result<Stats> + Send) {
        let (sender, inbox) = mpsc::channel();
        (Self(sender), move || keep(catalog, &name, &inbox))
    }

    /// The work that has been given so far is still done.
    pub fn stop(&self) {
        _ = self.0.send(Message::Stop);
    }

    /// `work` takes its place in line at once, and not when the future is first polled.
    pub fn call<T: Send + 'static, F: FnOnce(&mut Catalog) -> Result<T> + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<T, Status>> + Send + use<T, F> {
        let (reply, answer) = oneshot::channel();
        _ = self.0.send(Message::Work(Box::new(move |catalog| {
            // While Redis is away, calls that their clients have given up gather here.
            if reply.is_closed() {
                return Ok(());
            }
            match work(catalog) {
                Ok(value) => _ = reply.send(Ok(value)),
                Err(error @ Error::Setting { .. }) => _ = reply.send(Err(Status::invalid_argument(error.to_string()))),
                Err(error @ Error::CatalogFull) => {
                    FIRST_FULL.call_once(|| tracing::warn!("{error}"));
                    _ = reply.send(Err(Status::resource_exhausted(error.to_string())));
                }
                Err(error) => return Err(error),
            }
            Ok(())
        })));
        async move {
            let message = "the server is stopping; when it is back, send again what was not acknowledged";
            answer.await.unwrap_or_else(|_| Err(Status::unavailable(message)))
        }
    }
}

fn keep(mut catalog: Catalog, name: &str, inbox: &Receiver<Message>) -> Result<Stats> {
    let mut next_announcement = Instant::now();
    let mut next_maintenance = Instant::now();
    loop {
        if Instant::now() >= next_announcement {
            catalog.announce_server(name, LISTED_FOR)?;
            next_announcement = Instant::now() + LISTED_FOR / 3;
        }
        match inbox.recv_timeout(next_maintenance.saturating_duration_since(Instant::now())) {
            Ok(Message::Work(work)) => work(&mut catalog)?,
            Err(RecvTimeoutError::Timeout) => next_maintenance = Instant::now() + catalog.maintain()?,
            Ok(Message::Stop) | Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    catalog.announce_server(name, Duration::ZERO)?;
    catalog.close()
}
