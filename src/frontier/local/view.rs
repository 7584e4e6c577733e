//! Reading a state folder, which may be in use. It takes no lock and changes nothing.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use foldhash::HashMap;

use super::folder::{self, JOURNAL, Kind, SNAPSHOT};
use super::frame::{Event, Frame};
use super::index;
use super::journal::{FrameUrls, has_mark};
use super::ledger::Ledger;
use super::reader::{RawFrame, Reader};
use super::snapshots::{Opening, read_filter, read_opening, read_pieces};
use crate::Error;
use crate::error::{IoContext, Result};
use crate::filter::{Bloom, Layout};
use crate::frontier::HostFacts;
use crate::normalize::{Fingerprint, Parts};
use crate::policy::SeedHosts;

/// Each with the journal position that it reflects.
type SavedHosts = HashMap<Box<str>, (HostFacts, u64)>;

/// A crawl as it stood at one point of its journal.
pub(crate) struct View {
    pub state: PathBuf,
    pub ledger: Ledger,
    path: PathBuf,
    journal: File,
    end: u64,
}

impl View {
    pub fn open(state: &Path) -> Result<Self> {
        Self::of(state, Kind::Crawl)
    }

    /// A worker's folder, whose journal has pages and nothing else.
    pub fn of_worker(state: &Path) -> Result<Self> {
        Self::of(state, Kind::Worker)
    }

    fn of(state: &Path, kind: Kind) -> Result<Self> {
        let path = state.join(JOURNAL);
        if !folder::holds(state, kind)? || !path.exists() {
            return Err(Error::NoCrawl(state.to_owned()));
        }
        let journal = File::open(&path).or_cannot("open", &path)?;
        let opening = read_opening(state).ok().map(|(opening, _)| opening);
        let Opening { start, mut ledger, .. } =
            opening.filter(|opening| has_mark(&journal, opening.start)).unwrap_or_default();
        let mut reader = Reader::open(&path, start.end)?;
        while let Some(raw) = reader.next()? {
            ledger.apply(raw.position, &raw.decode()?);
        }
        let end = reader.position();
        reader.check_tail(0)?;
        Ok(Self { state: state.to_owned(), ledger, path, journal, end })
    }

    pub fn reader(&self) -> Result<Reader> {
        Reader::open(&self.path, 0)
    }

    /// The URL that the frame at `position` is about.
    pub fn url_at<'a>(&self, position: u64, urls: &'a mut FrameUrls) -> Result<&'a str> {
        urls.read(&self.journal, &self.path, position)
    }

    fn scan_within<E: From<Error>>(
        &self,
        stretch: Range<u64>,
        visit: &mut impl FnMut(RawFrame) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut reader = Reader::open(&self.path, stretch.start)?;
        while reader.position() < stretch.end {
            visit(reader.frame_at(reader.position())?)?;
        }
        Ok(())
    }

    /// Visits every frame.
    pub fn scan<E: From<Error>>(&self, mut visit: impl FnMut(RawFrame) -> Result<(), E>) -> Result<(), E> {
        self.scan_within(0..self.end, &mut visit)
    }

    /// Visits the frames that admit `key` or are about it, and some others.
    pub fn scan_around(&self, key: Fingerprint, mut visit: impl FnMut(u64, Frame)) -> Result<()> {
        let mut visit = |raw: RawFrame| raw.decode().map(|frame| visit(raw.position, frame));
        index::stretches(&self.state, &self.journal, self.end, key)
            .into_iter()
            .try_for_each(|stretch| self.scan_within(stretch, &mut visit))
    }

    pub fn seed_hosts(&self) -> Result<SeedHosts> {
        let (mut hosts, mut reader) = (SeedHosts::new(self.ledger.rules.scope), self.reader()?);
        for &position in &self.ledger.seed_frames {
            reader.frame_at(position)?.decode::<Frame>()?.add_seeds(&mut hosts);
        }
        Ok(hosts)
    }

    /// Whether the seen filter claims `key`.
    pub fn filter_claims(&self, key: Fingerprint) -> Result<bool> {
        let snapshot = read_filter(&self.state.join(SNAPSHOT), (self.ledger.spec, self.ledger.dedup)).ok().flatten();
        let (from, mut filter) = match snapshot.filter(|(.., end)| has_mark(&self.journal, *end)) {
            Some((opening, filter, _)) if opening.held == self.ledger.counters.admitted() => (self.end, filter),
            Some((opening, filter, _)) => (opening.start.end, filter),
            None => {
                (0, Bloom::new(Layout::of(self.ledger.spec)).or_cannot("find memory for the filter of", &self.state)?)
            }
        };
        let layout = filter.layout();
        self.scan_within(from..self.end, &mut |raw| {
            for other in raw.decode::<Frame>()?.marks().filter(|&other| layout.are_neighbours(key, other)) {
                filter.make_room(&[other])?;
                filter.insert(other);
            }
            Ok::<_, Error>(())
        })?;
        Ok(filter.contains(key))
    }

    /// Where the checkpoint began, and its hosts.
    fn saved_hosts(&self) -> Option<(u64, SavedHosts)> {
        let ((opening, mut blocks), mut hosts) = (read_opening(&self.state).ok()?, HashMap::default());
        blocks.skip().ok()?;
        let (_, end) = read_pieces(&mut blocks, |piece| hosts.extend(piece.facts())).ok()?;
        has_mark(&self.journal, end).then_some((opening.start.end, hosts))
    }

    /// Every host that has had a URL.
    pub fn hosts(&self) -> Result<Vec<(Box<str>, HostFacts)>> {
        let (from, mut hosts) = self.saved_hosts().unwrap_or_default();
        self.scan_within(from..self.end, &mut |raw| {
            let Frame { head, admitted } = raw.decode()?;
            let mut change = |url, change: &dyn Fn(&mut HostFacts, Parts)| {
                let url = Parts::of(url);
                let (facts, saved_at) = hosts.entry(url.host.into()).or_default();
                if *saved_at <= raw.position {
                    change(facts, url);
                }
            };
            match &head.event {
                Event::Page { .. } | Event::Refused { .. } => {
                    change(head.url, &|facts, _| facts.conclude(&head.counts))
                }
                Event::Requeue { ticket, .. } => change(head.url, &|facts, url| {
                    facts.admit(url, ticket.depth);
                    facts.count(&head.counts);
                }),
                _ => {}
            }
            admitted.iter().for_each(|new| change(new.url, &|facts, url| facts.admit(url, new.depth)));
            Ok::<_, Error>(())
        })?;
        Ok(hosts.into_iter().map(|(name, (facts, _))| (name, facts)).filter(|(_, facts)| facts.admitted > 0).collect())
    }
}
