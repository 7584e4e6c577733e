//! The state folder of a worker whose frontier is in Redis: a journal of its own pages, and what follows from that.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::contents::Contents;
use super::folder::{self, JOURNAL, Kind, MEMBERSHIP};
use super::frame::{Event, Frame, Head, RunRules};
use super::journal::Journal;
use super::outputs::{Written, archived, open_volumes};
use super::reader::Reader;
use super::steps::SEEDS_PER_FRAME;
use super::survey::Survey;
use crate::error::{IoContext, Result};
use crate::frontier::store::OnPage;
use crate::frontier::{Entry, Outcome, Time};
use crate::normalize::Fingerprint;
use crate::output::PagesFile;
use crate::output::volumes::Volumes;
use crate::policy::{SeedHosts, Selection};
use crate::stats::Counts;
use crate::{Scope, Seed, Settings, disk};

/// A page that was recorded and never acknowledged is known again among this many of the last.
const RECENT: usize = 50_000;

/// The job that a folder belongs to.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Membership {
    pub name: String,
    pub id: String,
    /// The folder's last worker. Whoever holds the folder's lock knows that it is dead.
    pub worker: u64,
}

impl Membership {
    /// It takes no lock.
    pub fn read(state: &Path) -> Result<Option<Self>> {
        let path = state.join(MEMBERSHIP);
        if !folder::holds(state, Kind::Worker)? || !path.exists() {
            return Ok(None);
        }
        serde_json::from_slice(&fs::read(&path).or_cannot("read", &path)?).or_cannot("read", &path)
    }
}

pub(crate) struct Records {
    state: PathBuf,
    journal: Journal,
    pages: PagesFile,
    volumes: [Volumes; 2],
    contents: Contents,
    recent: (VecDeque<Fingerprint>, HashSet<Fingerprint>),
    _lock: File,
}

fn identity(url: &str, id: u64) -> Fingerprint {
    Fingerprint::of(&[url.as_bytes(), &id.to_le_bytes()].concat())
}

impl Records {
    /// Also returns the hosts of the seeds that this folder's runs were given, `seeds` among them.
    pub fn open(settings: &Settings, selection: &Selection, seeds: &[Seed]) -> Result<(Self, SeedHosts)> {
        let (state, now) = (&settings.state, Time::now());
        let lock = folder::claim(state, Kind::Worker)?;
        let mut own_seeds = SeedHosts::new(Scope::Host);
        let survey = Survey::take(settings, selection, &mut own_seeds)?;
        survey.require_journal(state)?;
        folder::prepare(state, Kind::Worker)?;
        folder::make_room(state, JOURNAL)?;
        let mut records = Self {
            state: state.clone(),
            journal: Journal::open(state.join(JOURNAL), survey.end)?,
            pages: PagesFile::open(state)?,
            volumes: open_volumes(settings, survey.volume_ends)?,
            contents: Contents::default(),
            recent: Default::default(),
            _lock: lock,
        };
        records.pages.expect(survey.expected_of_pages());
        let mut reader = Reader::open(records.journal.path(), 0)?;
        while let Some(raw) = reader.next()? {
            records.apply(&raw.decode()?)?;
            records.pages.write_some()?;
        }
        records.pages.cut()?;
        let begin = survey.keys.is_none().then(|| Event::Begin(settings.keys.clone()));
        for event in begin.into_iter().chain([Event::Start(RunRules::of(settings))]) {
            records.journal.append(&Frame::new("", now, event, Counts::default()));
        }
        let new_seeds: Vec<_> = seeds.iter().map(Seed::as_str).filter(|seed| own_seeds.add(seed)).collect();
        for seeds in new_seeds.chunks(SEEDS_PER_FRAME) {
            records.journal.append(&Frame::new("", now, Event::Seeds { known: seeds.to_vec() }, Counts::default()));
        }
        records.sync()?;
        [disk::folder_of(records.journal.path()), state].into_iter().try_for_each(disk::sync)?;
        Ok((records, own_seeds))
    }

    pub fn set_membership(&self, membership: &Membership) -> Result<()> {
        let path = self.state.join(MEMBERSHIP);
        fs::write(disk::draft_of(&path), crate::remote::json(membership)).or_cannot("write", &path)?;
        disk::publish(&path)
    }

    fn apply(&mut self, head: &Head) -> Result<()> {
        let Event::Page { ticket, line, content, .. } = &head.event else { return Ok(()) };
        content.iter().for_each(|&hash| self.contents.insert(hash));
        let ((order, known), page) = (&mut self.recent, identity(head.url, ticket.id));
        order.extend(known.insert(page).then_some(page));
        if let Some(oldest) = (order.len() > RECENT).then(|| order.pop_front()).flatten() {
            known.remove(&oldest);
        }
        self.pages.push(line)
    }

    /// Records a page that has `admitted` so many URLs, unless this folder has it from an earlier lease.
    /// Adds how it ended to `counts`, and returns its new record.
    pub fn add(
        &mut self,
        entry: &Entry,
        mut outcome: Outcome,
        admitted: usize,
        counts: &mut Counts,
        on_page: OnPage,
    ) -> Result<Option<Vec<u8>>> {
        let is_recorded = self.recent.1.contains(&identity(&entry.url, entry.ticket.id));
        let is_copy = !is_recorded && outcome.short_content().is_some_and(|hash| self.contents.contains(hash));
        outcome.conclude(entry.ticket.class.role, admitted, is_copy, counts);
        if is_recorded {
            return Ok(None);
        }
        let written = Written::new(outcome, &mut self.volumes, on_page)?;
        let frame = Frame::new(&entry.url, Time::now(), written.event(entry.ticket.clone()), counts.clone());
        self.journal.append(&frame);
        self.apply(&frame.head)?;
        Ok(Some(written.line))
    }

    pub fn archive(&mut self, url: &str, records: &[u8], now: Time) -> Result<()> {
        self.journal.append(&archived(url, records, &mut self.volumes, now)?);
        Ok(())
    }

    /// Puts the records on the disk. Only then may their pages be acknowledged, since nobody will fetch them again.
    pub fn sync(&mut self) -> Result<()> {
        if self.journal.is_synced() {
            return Ok(());
        }
        self.volumes.iter().try_for_each(|volumes| volumes.sync()())?;
        self.journal.write()?;
        disk::sync(self.journal.path())?;
        self.journal.set_synced(self.journal.end().end);
        self.pages.write()
    }
}
