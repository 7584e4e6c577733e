//! The state folder of a worker: a journal of its own pages, and what follows from that.

use std::collections::VecDeque;
use std::fs;
use std::path::Path;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::error::{IoContext, Result};
use crate::frontier::entry::{Entry, Ticket};
use crate::frontier::journal::Journal;
use crate::frontier::journal::checkpoint::Checkpoint;
use crate::frontier::journal::folder::{self, FolderKind, MEMBERSHIP};
use crate::frontier::journal::frame::{Event, Frame};
use crate::frontier::journal::scan::JournalScan;
use crate::frontier::sink::{Record, Sink};
use crate::frontier::time::Time;
use crate::normalize::{Fingerprint, KeyRules};
use crate::policy::SeedHosts;
use crate::stats::Counts;
use crate::storage::background::Background;
use crate::storage::block_file::push_block;
use crate::storage::durable;
use crate::{Scope, Settings};

/// A page that was recorded and never acknowledged is known again among this many of the last.
const RECENT: usize = 50_000;
/// A checkpoint is written each time the journal has grown by this much, and at the end of a run.
const CHECKPOINT_BYTES: u64 = 256 << 20;

/// The job that a folder belongs to.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Membership {
    pub name: String,
    pub id: String,
    /// The folder's last worker. Whoever holds the folder's lock knows that it is dead.
    pub worker: u64,
}

impl Membership {
    /// It takes no lock.
    pub fn read(state: &Path) -> Result<Option<Self>> {
        let path = state.join(MEMBERSHIP);
        if !folder::holds(state, FolderKind::Worker)? || !path.exists() {
            return Ok(None);
        }
        serde_json::from_slice(&fs::read(&path).or_cannot("read", &path)?).or_cannot("read", &path)
    }
}

/// The last pages that have been recorded, each with the position of its frame.
#[derive(Default)]
struct RecentPages {
    order: VecDeque<Fingerprint>,
    positions: HashMap<Fingerprint, u64>,
}

/// What tells a record from any other. It has no ticket id, since that changes when a URL moves to another band.
fn identity(url: &str, ticket: &Ticket, counts: &Counts, digest: Option<u64>) -> Fingerprint {
    // A server that has gone back in time counts a known page's wakings again.
    let version = ticket.known.as_ref().map(|_| digest);
    let parts = (url, &ticket.chain, ticket.wakings, counts.is_of_dead_page(), version);
    Fingerprint::of(&postcard::to_stdvec(&parts).expect("writing to memory cannot fail"))
}

impl RecentPages {
    fn insert(&mut self, page: Fingerprint, position: u64) {
        if self.positions.insert(page, position).is_none() {
            self.order.push_back(page);
        }
        if self.order.len() > RECENT
            && let Some(oldest) = self.order.pop_front()
        {
            self.positions.remove(&oldest);
        }
    }

    fn oldest_first(&self) -> Vec<(Fingerprint, u64)> {
        self.order.iter().map(|&page| (page, self.positions[&page])).collect()
    }
}

pub(super) struct WorkerJournal {
    /// The time of its first frame.
    begun_at: Time,
    recent: RecentPages,
    /// Where the journal ended at the last checkpoint.
    checkpoint_position: u64,
    checkpoint_writer: Background<Result<()>>,
    pub journal: Journal,
}

impl Drop for WorkerJournal {
    /// No thread may write to the folder once the lock is gone.
    fn drop(&mut self) {
        self.checkpoint_writer.finish();
    }
}

impl WorkerJournal {
    /// Also returns the hosts of the seeds that this folder's runs were given. `keys` are the job's.
    pub fn open(settings: &Settings, keys: &KeyRules, sink: &mut dyn Sink) -> Result<(Self, SeedHosts)> {
        let lock = folder::claim(&settings.state, FolderKind::Worker)?;
        let own_seeds = SeedHosts::new(Scope::Host);
        let (scan, checkpoint) = JournalScan::take(&settings.state, FolderKind::Worker, &own_seeds, sink)?;
        let (saved_pages, checkpoint_position) = match checkpoint.and_then(|mut blocks| blocks.next()) {
            Ok(pages) => (pages, scan.checkpoint.start.end),
            Err(_) => (Vec::new(), 0),
        };
        let mut recent = RecentPages::default();
        for (page, position) in saved_pages {
            recent.insert(page, position);
        }
        let mut journal = Journal::open(settings, FolderKind::Worker, lock, scan, keys, sink)?;
        journal.replay(checkpoint_position, sink, |position, Frame { head, .. }, _| {
            if let Event::Completed { ticket, digest, .. } = &head.event {
                recent.insert(identity(head.url, ticket, &head.counts, *digest), position);
            }
            Ok(())
        })?;
        let begun_at = journal.reader()?.frame_at(0)?.head()?.time;
        Ok((Self { begun_at, recent, checkpoint_position, checkpoint_writer: Background::Idle, journal }, own_seeds))
    }

    /// What tells it from the journals of the job's other workers.
    pub fn name(&self) -> String {
        self.begun_at.since(Time::ZERO).as_micros().to_string()
    }

    pub fn resume_records(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.journal.resume_records(sink)
    }

    pub fn set_membership(&self, membership: &Membership) -> Result<()> {
        let path = self.journal.state().join(MEMBERSHIP);
        fs::write(durable::draft_of(&path), crate::remote::json(membership)).or_cannot("write", &path)?;
        durable::publish(&path)
    }

    pub fn counts_of_record(&mut self, entry: &Entry, counts: &Counts, digest: Option<u64>) -> Result<Option<Counts>> {
        let page = identity(&entry.url, &entry.ticket, counts, digest);
        let Some(&position) = self.recent.positions.get(&page) else { return Ok(None) };
        Ok(Some(self.journal.reader()?.frame_at(position)?.head()?.counts))
    }

    pub fn add_seeds(&mut self, seeds: &[&str]) {
        if !seeds.is_empty() {
            self.journal.append(&Frame::new(
                "",
                Time::now(),
                Event::Seeds { known: seeds.to_vec() },
                Counts::default(),
            ));
        }
    }

    pub fn add_record(&mut self, entry: &Entry, record: &Record, counts: Counts, now: Time) {
        let page = identity(&entry.url, &entry.ticket, &counts, record.digest);
        let position =
            self.journal.append(&Frame::new(&entry.url, now, Event::completed(&entry.ticket, record), counts));
        self.recent.insert(page, position);
    }

    pub fn attach(&mut self, url: &str, record: &Record, now: Time) {
        self.journal.append(&Frame::new(url, now, Event::Attached(record.attachments.clone()), Counts::default()));
    }

    /// Puts the records on the disk. Only then may their pages be acknowledged, since nobody will fetch them again.
    pub fn sync(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.journal.sync(sink)?;
        sink.write_records(true)
    }

    fn unsaved_bytes(&self) -> u64 {
        self.journal.file.end().end - self.checkpoint_position
    }

    pub fn maintain(&mut self, sink: &mut dyn Sink) -> Result<()> {
        if self.unsaved_bytes() >= CHECKPOINT_BYTES {
            self.begin_checkpoint(sink)?;
        }
        self.journal.compress_full_segments()
    }

    fn begin_checkpoint(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.checkpoint_writer.finish().transpose()?;
        self.sync(sink)?;
        let mut blocks = Vec::new();
        self.journal.push_checkpoint(sink, &mut blocks);
        push_block(&mut blocks, &self.recent.oldest_first());
        self.checkpoint_position = self.journal.file.end().end;
        let mut draft = Checkpoint::create_draft(self.journal.state())?;
        let sync_records = sink.sync_records();
        self.checkpoint_writer = Background::start(move || {
            draft.write(&blocks)?;
            sync_records()?;
            draft.publish()
        });
        Ok(())
    }

    pub fn close(&mut self, sink: &mut dyn Sink) -> Result<()> {
        if self.unsaved_bytes() > 0 {
            self.begin_checkpoint(sink)?;
        }
        self.checkpoint_writer.finish().transpose()?;
        self.journal.finish_compressing()
    }
}
