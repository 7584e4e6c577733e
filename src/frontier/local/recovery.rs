//! Opening a state folder. A new crawl, a clean resume and a crash all take this one path.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use super::Local;
use super::background::Background;
use super::contents::Contents;
use super::exact::Exact;
use super::folder::{self, JOURNAL, Kind, PREVIOUS_SNAPSHOT, SNAPSHOT, SNAPSHOTS};
use super::frame::{Event, Frame, Head, RunRules};
use super::index::Index;
use super::journal::Journal;
use super::outputs::open_volumes;
use super::queue::Queue;
use super::reader::Reader;
use super::seen::Seen;
use super::shelf::Shelf;
use super::snapshots::{FilterOpening, Opening, Saver, load_checkpoint, load_snapshot};
use super::survey::Survey;
use crate::error::{IoContext, Result};
use crate::filter::{Bloom, Layout, Spec};
use crate::frontier::Time;
use crate::frontier::repeats::Repeats;
use crate::output::PagesFile;
use crate::policy::{SeedHosts, Selection};
use crate::stats::{Counter, Counts};
use crate::{Dedup, Error, Settings, disk};

/// The filter's settings for this run: those given, and for the rest those `stored`.
fn choose_spec(settings: &Settings, stored: Option<(Spec, Dedup)>) -> Result<(Spec, Dedup)> {
    let (kept, dedup) = stored.unwrap_or_default();
    let spec = settings.filter_spec(kept);
    spec.check_memory().map(|()| (spec, settings.dedup.unwrap_or(dedup)))
}

fn nothing_seen(state: &Path, (spec, dedup): (Spec, Dedup)) -> io::Result<Seen> {
    let exact = (dedup == Dedup::Exact).then(|| Exact::open(&state.join(SNAPSHOTS), &[])).transpose()?;
    Ok(Seen { filter: Bloom::new(Layout::of(spec))?, exact })
}

fn reason(error: &io::Error) -> String {
    if error.kind() == ErrorKind::NotFound { "it is missing".into() } else { error.to_string() }
}

/// The newest snapshot that can be used. Those that cannot are removed.
fn newest_snapshot(
    state: &Path,
    journal: &Journal,
    spec: (Spec, Dedup),
    expected: bool,
) -> Result<Option<(FilterOpening, Seen)>> {
    let (mut found, mut problem) = (None, None);
    for path in [SNAPSHOT, PREVIOUS_SNAPSHOT].map(|name| state.join(name)) {
        match load_snapshot(&path, journal, spec) {
            Ok(Some(loaded)) => {
                found = Some(loaded);
                break;
            }
            Ok(None) => {}
            Err(error) if error.kind() == ErrorKind::OutOfMemory => return Err(error).or_cannot("load", &path),
            Err(error) => _ = problem.get_or_insert(reason(&error)),
        }
        _ = fs::remove_file(path);
    }
    if let Some(problem) = problem.filter(|_| expected) {
        tracing::warn!("the filter snapshot cannot be used ({problem}); rebuilding it from the journal");
    }
    Ok(found)
}

/// Appends the frames that bring back the URLs of `survey.to_requeue`.
fn requeue(journal: &mut Journal, survey: &mut Survey) -> Result<()> {
    let mut reader = Reader::open(journal.path(), 0)?;
    for undoes in std::mem::take(&mut survey.to_requeue) {
        let head: Head = reader.frame_at(undoes)?.decode()?;
        let had_record = matches!(head.event, Event::Page { .. });
        let (Event::Page { ticket, .. } | Event::Refused { ticket, .. }) = head.event else { continue };
        let mut counts = Counts::default();
        head.counts
            .iter()
            .filter(|(counter, _)| counter.is_outcome())
            .for_each(|(counter, change)| counts.add(counter, -change));
        counts.add(Counter::Pending, 1);
        let position =
            journal.append(&Frame::new(head.url, Time::now(), Event::Requeue { ticket, undoes, had_record }, counts));
        survey.undo(position, undoes, had_record);
    }
    Ok(())
}

impl Local {
    /// Also adds the seeds of earlier runs to `seed_hosts`.
    pub fn open(
        settings: &Settings,
        selection: &Selection,
        seed_hosts: &mut SeedHosts,
        has_new_seeds: bool,
    ) -> Result<Self> {
        let state = &settings.state;
        if !folder::holds(state, Kind::Crawl)? {
            choose_spec(settings, None)?;
            has_new_seeds.then_some(()).ok_or(Error::NoSeeds)?;
        }
        let lock = folder::claim(state, Kind::Crawl)?;
        let mut survey = Survey::take(settings, selection, seed_hosts)?;
        survey.require_journal(state)?;
        let changes = survey.keys.as_ref().map(|stored| settings.keys.conflicts(stored));
        match changes {
            Some(changes) if !changes.is_empty() => return Err(Error::KeyRulesChanged(changes)),
            _ if !survey.has_seeds && !has_new_seeds => return Err(Error::NoSeeds),
            _ => {}
        }
        let spec = choose_spec(settings, survey.spec)?;
        let keys = survey.keys.clone().unwrap_or_else(|| settings.keys.clone());

        // From here on the folder is changed.
        folder::prepare(state, Kind::Crawl)?;
        [JOURNAL, SNAPSHOT].into_iter().try_for_each(|file| folder::make_room(state, file))?;
        let mut journal = Journal::open(state.join(JOURNAL), survey.end)?;
        let volumes = open_volumes(settings, survey.volume_ends)?;
        if survey.keys.is_none() {
            journal.append(&Frame::new("", Time::now(), Event::Begin(settings.keys.clone()), Counts::default()));
        }
        if survey.spec != Some(spec) {
            journal.append(&Frame::new("", Time::now(), Event::Filter(spec.0, spec.1), Counts::default()));
        }
        requeue(&mut journal, &mut survey)?;
        journal.write()?;
        volumes.iter().try_for_each(|volumes| volumes.sync()())?;
        [journal.path(), disk::folder_of(journal.path()), state].into_iter().try_for_each(disk::sync)?;
        journal.set_synced(journal.end().end);

        let snapshot = newest_snapshot(state, &journal, spec, survey.has_seeds && survey.spec == Some(spec))?;
        let (opening, contents, queue) = match load_checkpoint(state, &journal) {
            Ok(loaded) => loaded,
            Err(error) => {
                if survey.has_seeds {
                    tracing::warn!("the queue cannot be used ({}); rebuilding it from the journal", reason(&error));
                }
                (Opening::default(), Contents::default(), Queue::new(Shelf::create(state)?))
            }
        };
        let held = snapshot.as_ref().map(|(filter, _)| filter.held);
        let runs = snapshot.as_ref().map(|(filter, _)| filter.runs.clone()).unwrap_or_default();
        let (filter_from, seen) = match snapshot {
            // No snapshot is written while nothing is admitted.
            Some((filter, keys)) if held == Some(opening.ledger.counters.admitted()) => {
                (filter.start.end.max(opening.start.end), keys)
            }
            Some((filter, keys)) => (filter.start.end, keys),
            None => (0, nothing_seen(state, spec).or_cannot("find memory for the filter of", state)?),
        };
        let mut pages = PagesFile::open(state)?;
        let has_undone_lines = survey.last_undoing.is_some_and(|position| position >= opening.start.end);
        let may_skip_lines = survey.is_partial && !has_undone_lines;
        let pages_from = if may_skip_lines && pages.skip_to(opening.pages) { opening.start.end } else { 0 };
        if pages_from == 0 && survey.is_partial {
            survey = Survey::of_whole_journal(settings, selection)?;
        }
        pages.expect(survey.expected_of_pages());
        let now = Time::now();
        let mut local = Self {
            state: state.clone(),
            keys: keys.clone(),
            ledger: opening.ledger,
            contents,
            queue,
            seen,
            pages,
            volumes,
            index: Index::open(state, journal.end())?,
            repeats: Repeats::default(),
            start: Some(RunRules::of(settings)),
            syncer: Background::Idle,
            next_sync: now,
            saver: Saver::new(opening.start.end, held, runs),
            snapshot_every: settings.snapshot_every,
            next_snapshot: now + settings.snapshot_every,
            journal,
            _lock: lock,
        };
        local.replay(&survey, opening.start.end, filter_from, pages_from)?;
        local.repeats = Repeats::resume(
            local.ledger.repeated.iter().map(|(url, count)| (keys.fingerprint(url), url.clone(), *count)),
        );
        Ok(local)
    }

    /// Brings each derived part from its own position to the journal's end.
    fn replay(&mut self, survey: &Survey, queue_from: u64, filter_from: u64, pages_from: u64) -> Result<()> {
        let mut reader = Reader::open(self.journal.path(), queue_from.min(filter_from).min(pages_from))?;
        let mut queue_is_good = true;
        while let Some(raw) = reader.next()? {
            let position = raw.position;
            let needs_urls = position >= filter_from.min(queue_from);
            let frame = if needs_urls { raw.decode()? } else { Frame { head: raw.decode()?, admitted: Vec::new() } };
            if position >= filter_from {
                self.seen.replay(&frame.marks().collect::<Vec<_>>())?;
            }
            if position >= queue_from {
                self.tally(position, &frame);
                match queue_is_good.then(|| self.queue.apply(position, &frame)) {
                    Some(Err(Error::QueueDamaged(_))) => queue_is_good = false,
                    result => _ = result.transpose()?,
                }
            }
            if let (Event::Page { line, .. }, true) =
                (frame.head.event, position >= pages_from && !survey.undone.contains(&position))
            {
                self.pages.push(line)?;
                self.pages.write_some()?;
            }
        }
        self.require_end(&reader)?;
        self.pages.cut()?;
        self.pages.write()?;
        if queue_is_good { Ok(()) } else { self.rebuild_queue() }
    }

    /// For damage in a part of the journal that the survey did not read.
    fn require_end(&self, reader: &Reader) -> Result<()> {
        if reader.position() < self.journal.end().end {
            return Err(Error::journal_damaged(self.journal.path(), reader.position()));
        }
        Ok(())
    }

    /// For damage that shows only when a chunk is read.
    pub(super) fn rebuild_queue(&mut self) -> Result<()> {
        tracing::warn!("the queue cannot be used (a chunk is missing); rebuilding it from the journal");
        self.saver.cancel();
        self.saver.position = 0;
        self.write()?;
        let out = self.queue.clear(Shelf::create(&self.state)?);
        let mut reader = Reader::open(self.journal.path(), 0)?;
        while let Some(raw) = reader.next()? {
            self.queue.apply(raw.position, &raw.decode()?)?;
        }
        self.require_end(&reader)?;
        out.iter().try_for_each(|(host, ticket)| self.queue.lease_again(*host, ticket))
    }
}
