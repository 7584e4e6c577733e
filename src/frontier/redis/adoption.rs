//! A job's known pages. Until a worker adopts them, they are only in the journals of those who fetched them.
//!
//! What says how far that has come is in Redis and not in the worker's folder, so a server that goes back in time takes
//! it along.

use redis::cmd;
use serde::Serialize;

use super::job::Job;
use super::lists::{ended_row, known_row};
use super::wire::{ADOPT, Row};
use crate::error::Result;
use crate::frontier::adoption::{AdoptedPage, Cursor};
use crate::frontier::entry::{Entry, queue_name};
use crate::frontier::waiting::List;
use crate::normalize::Fingerprint;
use crate::remote::json;

/// The endings of keys of the job's head. Both are hashes by the name of a worker's journal.
const CURSORS: &str = "cursors";
const NOTES: &str = "notes";

#[derive(Serialize)]
struct Adopted {
    row: Row,
    fingerprint: String,
    /// Its row on the list of ended URLs that it leaves.
    #[serde(skip_serializing_if = "Option::is_none")]
    ended: Option<Row>,
}

/// What tells `page` from all others. One URL can be two pages: a redirect, and what that has come back to.
fn fingerprint_of(page: &Entry, job: &Job) -> String {
    let has_come_back = page.ticket.chain.contains(&job.about.rules.keys.current.fingerprint(&page.url));
    let fingerprint = Fingerprint::of(&[page.url.as_bytes(), &[has_come_back.into()]].concat());
    data_encoding::BASE64_NOPAD.encode(&fingerprint.bits().to_le_bytes())
}

impl Job {
    pub fn read_cursor(&mut self, journal: &str) -> Result<Cursor> {
        let stored: Option<Vec<u8>> = self.connection.ask(cmd("HGET").arg(self.key(CURSORS)).arg(journal))?;
        Ok(stored.map(|text| self.connection.parse(&text)).transpose()?.unwrap_or_default())
    }

    pub fn read_note(&mut self, journal: &str) -> Result<Option<Vec<u8>>> {
        self.connection.ask(cmd("HGET").arg(self.key(NOTES)).arg(journal))
    }

    pub fn write_note(&mut self, journal: &str, note: &[u8]) -> Result<()> {
        self.connection.ask(cmd("HSET").arg(self.key(NOTES)).arg(journal).arg(note))
    }

    pub fn adopt(&mut self, journal: &str, pages: &[AdoptedPage], cursor: Cursor) -> Result<()> {
        let mut adopted = Vec::new();
        for AdoptedPage { entry, listed } in pages {
            let Some(row) = known_row(entry) else { continue };
            let ended = listed.map(|(ending, _)| ended_row(ending, entry, String::new()));
            adopted.push((queue_name(&entry.url), Adopted { row, fingerprint: fingerprint_of(entry, self), ended }));
        }
        self.send_urls(&ADOPT, adopted)?;
        self.connection.ask(cmd("HSET").arg(self.key(CURSORS)).arg(journal).arg(json(&cursor)))
    }

    /// Version 2 told adopted pages by a bit for each id. This gives those of `partition` their fingerprints, and can be
    /// repeated until it has removed the bits.
    pub fn upgrade_adopted_pages(&mut self, partition: usize) -> Result<()> {
        let shard = self.name.shard(partition);
        if !self.connection.ask::<bool>(cmd("EXISTS").arg(format!("{shard}:adopted")))? {
            return Ok(());
        }
        let mut pending = Vec::new();
        let hosts = self.hosts_in(partition)?.into_iter().filter(|(_, facts)| facts.pending > 0);
        self.visit_queued(partition, hosts.map(|(name, _)| name).collect(), &mut |entry| {
            pending.extend(entry.ticket.known.is_some().then_some(entry));
            Ok::<_, crate::Error>(())
        })?;
        for some in pending.chunks(1000) {
            self.add_fingerprints(&shard, some.iter())?;
        }
        for group in self.groups_in(partition)? {
            let mut cursor = Some(0);
            while let Some(pages) = self.read_list(partition, List::Known(group), &mut cursor)? {
                self.add_fingerprints(&shard, pages.iter().map(|page| &page.url.entry))?;
            }
        }
        self.connection.ask(cmd("DEL").arg(format!("{shard}:adopted")))
    }

    fn add_fingerprints<'a>(&mut self, shard: &str, pages: impl Iterator<Item = &'a Entry>) -> Result<()> {
        let fingerprints: Vec<_> = pages.map(|page| fingerprint_of(page, self)).collect();
        if fingerprints.is_empty() {
            return Ok(());
        }
        self.connection.ask(cmd("SADD").arg(format!("{shard}:pages")).arg(fingerprints))
    }
}
