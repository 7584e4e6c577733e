//! The files that a crawl writes for its users: `pages.jsonl`, and a series of files for each kind of attachment.
//!
//! The frontier sees them only as one [`Sink`]. To add an output, add a [`Series`] and make its bytes in [`Attacher`].

mod attachments;
mod check_notes;
pub(crate) mod graph;
mod page;
mod pages_file;
mod recovered;
mod volumes;
mod warc;

use std::path::PathBuf;

pub(crate) use attachments::{Attacher, Attachments, Exchange};
pub(crate) use check_notes::{CheckNotes, NotedLink, Traits};
pub use page::Page;
pub(crate) use page::REDIRECTS_TO;
pub(crate) use pages_file::PAGES_FILE;
pub(crate) use volumes::Series;
#[cfg(feature = "cli")]
pub(crate) use warc::archived_body;
pub(crate) use warc::{Archived, Sameness, payload_digest};

use self::pages_file::PagesFile;
use self::volumes::Volumes;
use crate::Settings;
use crate::error::Result;
use crate::frontier::sink::{Attachment, AttachmentEnds, Record, RecordHistory, Sink, SyncJob};
use crate::storage::durable;

pub(crate) struct Outputs {
    state: PathBuf,
    warc_size: u64,
    /// Both are empty until the frontier has resumed them. The volumes are in the order of [`Series::ALL`].
    pages: Option<PagesFile>,
    volumes: Vec<Volumes>,
}

impl Outputs {
    /// It touches no file yet.
    pub fn new(settings: &Settings) -> Self {
        Self { state: settings.state.clone(), warc_size: settings.warc_size, pages: None, volumes: Vec::new() }
    }

    fn pages(&mut self) -> &mut PagesFile {
        self.pages.as_mut().expect("the records have been resumed")
    }

    /// Writes `attachments`, and gives a record that only says where they lie.
    pub fn attach(&mut self, attachments: Attachments) -> Result<Record> {
        let mut record = Record::default();
        for (series, bytes) in attachments.into_series() {
            record.attachments.push(self.volumes[series as usize].append(&bytes)?);
        }
        Ok(record)
    }

    /// As [`Self::attach`], and tells `page` where its attachments lie.
    pub fn attach_to(&mut self, page: &mut Page, attachments: Attachments) -> Result<Record> {
        let record = self.attach(attachments)?;
        if let Some(warc) = Series::Warc.find_in(&record.attachments) {
            page.warc_file = Some(Series::Warc.file_name(warc.start.file));
            page.warc_offset = Some(warc.start.offset);
        }
        Ok(record)
    }

    /// Gives the line of `page`, which is written once the journal has it.
    pub fn add_page(&mut self, page: &Page) -> Vec<u8> {
        let line = page.line();
        self.pages().push(&line);
        line
    }
}

impl Sink for Outputs {
    fn is_empty(&self) -> bool {
        let has_pages = std::fs::metadata(self.state.join(PAGES_FILE)).is_ok_and(|about| about.len() > 0);
        !has_pages && Series::ALL.iter().all(|series| series.files(&self.state).is_empty())
    }

    fn has_lost(&self, attachment: Attachment) -> bool {
        Series::ALL.get(usize::from(attachment.series)).is_some_and(|series| series.has_lost(&self.state, attachment))
    }

    fn resume_attachments(&mut self, ends: &AttachmentEnds) -> Result<()> {
        for series in Series::ALL {
            let roll_at = if series == Series::Warc { self.warc_size } else { u64::MAX };
            self.volumes.push(Volumes::open(&self.state, series, ends.of(series as u8), roll_at)?);
        }
        Ok(())
    }

    fn resume_records(&mut self, history: &dyn RecordHistory) -> Result<()> {
        self.pages = Some(PagesFile::resume(&self.state, history)?);
        Ok(())
    }

    fn write_records(&mut self, at_once: bool) -> Result<()> {
        if at_once { self.pages().write() } else { self.pages().write_some() }
    }

    fn sync_attachments(&self) -> SyncJob {
        let jobs: Vec<_> = self.volumes.iter().map(Volumes::sync).collect();
        Box::new(move || jobs.into_iter().try_for_each(|sync| sync()))
    }

    fn sync_records(&self) -> SyncJob {
        let path = self.state.join(PAGES_FILE);
        Box::new(move || durable::sync(&path))
    }

    fn bookmark(&self) -> Vec<u8> {
        self.pages.as_ref().map(PagesFile::bookmark).unwrap_or_default()
    }
}
