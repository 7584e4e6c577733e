//! What a finished page leaves in the state folder, whoever keeps the frontier.

use std::path::Path;

use super::frame::{Event, Frame};
use crate::Settings;
use crate::error::Result;
use crate::frontier::store::OnPage;
use crate::frontier::{Outcome, Ticket, Time};
use crate::output::volumes::{Extent, Place, Series, Volumes};
use crate::stats::Counts;

/// The WARC records, and the link graph.
pub(super) fn open_volumes(settings: &Settings, ends: [Place; 2]) -> Result<[Volumes; 2]> {
    let state: &Path = &settings.state;
    Ok([
        Volumes::open(state, Series::Warc, ends[0], settings.warc_size)?,
        Volumes::open(state, Series::Links, ends[1], u64::MAX)?,
    ])
}

/// Appends the WARC records of a response that is no page, and makes the frame that vouches for them.
pub(super) fn archived<'a>(url: &'a str, records: &[u8], [warc, _]: &mut [Volumes; 2], now: Time) -> Result<Frame<'a>> {
    Ok(Frame::new(url, now, Event::Archived(warc.append(records)?), Counts::default()))
}

/// What a page's frame holds of it.
pub(super) struct Written {
    pub line: Vec<u8>,
    content: Option<u64>,
    extents: [Option<Extent>; 2],
}

impl Written {
    /// Appends the page to `volumes`, and shows it to `on_page`.
    pub fn new(outcome: Outcome, volumes: &mut [Volumes; 2], on_page: OnPage) -> Result<Self> {
        let (content, mut extents) = (outcome.short_content(), [None; 2]);
        let Outcome { mut page, body, warc, graph, .. } = outcome;
        for ((extent, volumes), records) in extents.iter_mut().zip(volumes).zip([warc, graph]) {
            *extent = records.map(|records| volumes.append(&records)).transpose()?;
        }
        (page.warc_file, page.warc_offset) =
            extents[0].map(|extent| (Series::Warc.file_name(extent.start), extent.start.offset)).unzip();
        on_page(&page, &body);
        Ok(Self { line: page.line(), content, extents })
    }

    pub fn event(&self, ticket: Ticket) -> Event<'_> {
        Event::Page { ticket, line: &self.line, content: self.content, extents: self.extents }
    }
}
