//! `--output -`: each record on standard output, as its page comes.

use std::io::{self, Write};

use tokio::sync::oneshot;

use super::terminal::BARS;
use crate::Page;
use crate::inspect::figures::inert_json;

pub(super) struct RecordStream {
    /// It is taken when a write fails.
    on_failure: Option<oneshot::Sender<io::Error>>,
}

impl RecordStream {
    /// The receiver gets the error if a write fails, as when the reader has gone.
    pub fn new() -> (Self, oneshot::Receiver<io::Error>) {
        let (on_failure, failure) = oneshot::channel();
        (Self { on_failure: Some(on_failure) }, failure)
    }

    pub fn write(&mut self, page: &Page) {
        let Some(on_failure) = self.on_failure.take() else { return };
        let line = inert_json(String::from_utf8_lossy(&page.line()).into_owned());
        match BARS.suspend(|| io::stdout().write_all(line.as_bytes())) {
            Ok(()) => self.on_failure = Some(on_failure),
            Err(error) => _ = on_failure.send(error),
        }
    }
}
