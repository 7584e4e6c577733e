//! What a response adds to each series of files. It is made beside the request, off the frontier's thread.

use std::time::SystemTime;

use reqwest::header::HeaderMap;

use super::{Archived, Sameness, Series, warc};
use crate::Settings;
use crate::fetch::{Failure, Payload, Response};

/// Bytes for each series. Most are empty.
#[derive(Default)]
pub(crate) struct Attachments([Vec<u8>; Series::ALL.len()]);

impl Attachments {
    pub fn get(&self, series: Series) -> &[u8] {
        &self.0[series as usize]
    }

    pub fn set(&mut self, series: Series, mut bytes: Vec<u8>) {
        bytes.shrink_to_fit();
        self.0[series as usize] = bytes;
    }

    pub fn take(&mut self, series: Series) -> Vec<u8> {
        std::mem::take(&mut self.0[series as usize])
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(Vec::len).sum()
    }

    /// Those that are not empty.
    pub(super) fn into_series(self) -> impl Iterator<Item = (Series, Vec<u8>)> {
        Series::ALL.into_iter().zip(self.0).filter(|(_, bytes)| !bytes.is_empty())
    }
}

/// A request and its response.
pub(crate) struct Exchange<'a> {
    pub started_at: SystemTime,
    /// The request's headers, without any that may be secret.
    pub request_headers: &'a HeaderMap,
    pub response: &'a Response,
    /// As it was received, and why it ended early, if it did.
    pub body: &'a Payload,
    pub failure: Option<&'a Failure>,
}

/// Makes the attachments that a run's settings ask for. The link graph is gathered while the links are resolved.
#[derive(Clone, Copy)]
pub(crate) struct Attacher {
    keeps_warc: bool,
}

impl Attacher {
    pub fn new(settings: &Settings) -> Self {
        Self { keeps_warc: settings.warc }
    }

    /// Whether every body must be received, whatever its type and status.
    pub fn needs_every_body(&self) -> bool {
        self.keeps_warc
    }

    pub fn attach(&self, exchange: &Exchange, attachments: &mut Attachments) {
        let &Exchange { started_at, request_headers, response, body, failure } = exchange;
        if self.keeps_warc {
            attachments.set(Series::Warc, warc::exchange(started_at, request_headers, response, body, failure));
        }
    }

    /// In place of [`Self::attach`], for a page that is as in the record `original`.
    pub fn attach_revisit(&self, exchange: &Exchange, original: Archived, sameness: Sameness) -> Attachments {
        let &Exchange { started_at, request_headers, response, .. } = exchange;
        let mut attachments = Attachments::default();
        if self.keeps_warc {
            attachments.set(Series::Warc, warc::revisit(started_at, request_headers, response, original, sameness));
        }
        attachments
    }
}
