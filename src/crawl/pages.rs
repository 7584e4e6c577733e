//! A run as a stream of its pages.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::{Stream, StreamExt};
use tokio::sync::{mpsc, oneshot};

use super::Summary;
use crate::Page;
use crate::error::Result;

/// A finished page, with what its record leaves out.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FetchedPage {
    /// Its record.
    pub page: Page,
    /// The response's headers, with their names in lower case. There are none if no whole response came.
    pub headers: Vec<(String, String)>,
    /// Decompressed. It is empty if it was not downloaded.
    pub body: Vec<u8>,
    /// Its distinct http and https links, resolved, whether or not the crawl follows them.
    pub links: Vec<String>,
}

impl FetchedPage {
    /// The first value of the header `name`, in any letter case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }
}

/// A page, and the way to say that it has been dealt with.
type Delivery = (FetchedPage, oneshot::Sender<()>);

pub(super) struct PageSender(mpsc::UnboundedSender<Delivery>);

impl PageSender {
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    /// Waits until the stream's owner is done with `page`. False if it never was.
    pub fn send(&self, page: FetchedPage) -> bool {
        let (done, is_done) = oneshot::channel();
        self.0.send((page, done)).is_ok() && is_done.blocking_recv().is_ok()
    }
}

/// The pages of a run, from [`Crawl::pages`](crate::Crawl::pages). It is also a `futures` stream.
///
/// A page is recorded only when the next one is asked for, or the stream is [closed](Self::close). So no page is missed,
/// and after a crash one may come twice. Dropping the stream ends the run, and the last page comes again in the next.
#[must_use]
pub struct Pages {
    deliveries: mpsc::UnboundedReceiver<Delivery>,
    /// For the page that was given last.
    done: Option<oneshot::Sender<()>>,
    /// `None` once it has ended. It is dropped after `deliveries`, since it waits for the crawl's thread.
    run: Option<BoxFuture<'static, Result<Summary>>>,
    summary: Option<Summary>,
}

impl Pages {
    /// `run` gives the future of a run that sends its pages to the sender.
    pub(super) fn new(run: impl FnOnce(PageSender) -> BoxFuture<'static, Result<Summary>>) -> Self {
        let (sender, deliveries) = mpsc::unbounded_channel();
        Self { deliveries, done: None, run: Some(run(PageSender(sender))), summary: None }
    }

    /// The next page, or `None` when the run has ended. An error ends it too.
    pub async fn next(&mut self) -> Option<Result<FetchedPage>> {
        StreamExt::next(self).await
    }

    /// How the run ended, once it has ended without an error.
    pub fn summary(&self) -> Option<&Summary> {
        self.summary.as_ref()
    }

    /// Ends the run early. The last page has been dealt with, and the requests in flight are left pending.
    pub fn close(mut self) {
        self.deliveries.close();
        self.confirm_last_page();
    }

    fn confirm_last_page(&mut self) {
        if let Some(done) = self.done.take() {
            _ = done.send(());
        }
    }
}

impl Stream for Pages {
    type Item = Result<FetchedPage>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.confirm_last_page();
        let Some(run) = &mut self.run else { return Poll::Ready(None) };
        if let Poll::Ready(result) = run.as_mut().poll(context) {
            self.run = None;
            return match result {
                Ok(summary) => {
                    self.summary = Some(summary);
                    Poll::Ready(None)
                }
                Err(error) => Poll::Ready(Some(Err(error))),
            };
        }
        // If the channel has closed, the run is about to end, and wakes the task then.
        let Poll::Ready(Some((page, done))) = self.deliveries.poll_recv(context) else { return Poll::Pending };
        self.done = Some(done);
        Poll::Ready(Some(Ok(page)))
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // First, so that the crawl knows why its last page is not confirmed.
        self.deliveries.close();
    }
}
