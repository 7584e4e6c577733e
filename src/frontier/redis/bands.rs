//! Reading and moving the pending URLs of hosts that this worker does not own.

use std::time::Duration;

use foldhash::HashMap;
use redis::cmd;
use serde::Serialize;

use super::entry;
use super::job::Job;
use super::wire::{Answer, BANDS, Clock, HostPart, HostRecord, MOVE, PEEK, Wanted, band_number, named, slot};
use crate::Error;
use crate::error::Result;
use crate::frontier::entry::{Entry, Ticket};
use crate::frontier::facts::QueueFacts;
use crate::frontier::step::Move;
use crate::frontier::store::BandPage;
use crate::frontier::time::Time;
use crate::policy::Band;

const HOSTS_PER_PEEK: usize = 32;
const ENTRIES_PER_PEEK: usize = 256;

#[derive(Serialize)]
struct PeekRequest<'a> {
    job: &'a str,
    hosts: &'a [Peeked],
}

#[derive(Serialize)]
struct Peeked {
    name: String,
    wanted: Wanted,
}

#[derive(Serialize)]
struct MoveRequest<'a> {
    job: &'a str,
    host: &'a str,
    moves: Vec<MoveOnWire>,
    counts: Vec<(String, i64)>,
}

#[derive(Serialize)]
struct MoveOnWire {
    id: u64,
    from: usize,
    to: usize,
    entry: String,
}

impl Job {
    /// A look at no hosts checks that each partition is whole.
    pub fn check_partitions(&mut self) -> Result<()> {
        let request = PeekRequest { job: &self.about.id, hosts: &[] };
        let checks: Vec<_> = (0..self.about.shards).map(|partition| self.call(&PEEK, partition, &request)).collect();
        self.connection.ask_all::<()>(&checks)?;
        Ok(())
    }

    fn peek(&mut self, partition: usize, hosts: &[Peeked]) -> Result<(Vec<HostPart>, Clock)> {
        let call = self.call(&PEEK, partition, &PeekRequest { job: &self.about.id, hosts });
        let answer: Vec<u8> = self.connection.ask(call)?;
        let Answer { read, now, .. } = self.connection.parse(&answer)?;
        Ok((read, Clock { server_now: now, our_now: Time::now() }))
    }

    fn peek_one(&mut self, host: &str, wanted: Wanted) -> Result<HostPart> {
        let (mut parts, _) = self.peek(self.partition_of(host), &[Peeked { name: host.to_owned(), wanted }])?;
        parts.pop().ok_or_else(|| self.damaged())
    }

    pub fn facts_of(&mut self, host: &str) -> Result<QueueFacts> {
        Ok(self.peek_one(host, Wanted::default())?.record.facts())
    }

    pub fn hosts_in(&mut self, partition: usize) -> Result<HashMap<String, QueueFacts>> {
        let key = self.name.shard(partition) + ":hosts";
        let mut hosts = HashMap::default();
        let mut cursor = Some(0);
        while let Some(page) = self.connection.scan::<Vec<(String, Vec<u8>)>>("HSCAN", &key, &mut cursor)? {
            for (name, record) in page {
                hosts.insert(name, HostRecord::unpack(&record).ok_or_else(|| self.damaged())?.facts());
            }
        }
        Ok(hosts)
    }

    pub fn read_band(&mut self, host: &str, band: Band, cursor: u64) -> Result<BandPage> {
        let mut wanted = Wanted::default();
        wanted.from[slot(band)] = cursor;
        wanted.most[slot(band)] = ENTRIES_PER_PEEK;
        let part = self.peek_one(host, wanted)?;
        let Some(read) = part.band_entries().ok_or_else(|| self.damaged())?.pop() else {
            return Ok(BandPage::default());
        };
        let ends = part.record.ends(band);
        let next = if read.next < ends.pushed { Some(read.next) } else { None };
        Ok(BandPage { entries: read.entries, length: ends.pushed - ends.popped, next })
    }

    pub fn move_urls(&mut self, host: &str, moves: Vec<Move>) -> Result<bool> {
        let counts = named(&Move::counts(&moves));
        let on_wire = |Move { entry: Entry { url, ticket }, to }| MoveOnWire {
            id: ticket.id,
            from: band_number(ticket.band),
            to: band_number(to),
            entry: entry::encode_pending(&url, &Ticket { band: to, ..ticket }),
        };
        let request =
            MoveRequest { job: &self.about.id, host, moves: moves.into_iter().map(on_wire).collect(), counts };
        let call = self.call(&MOVE, self.partition_of(host), &request);
        self.connection.ask(call)
    }

    /// Visits the URLs at the front and in the bands of `hosts`, which are in `partition`.
    pub fn visit_queued<E: From<Error>>(
        &mut self,
        partition: usize,
        mut hosts: Vec<String>,
        visit: &mut impl FnMut(Entry) -> Result<(), E>,
    ) -> Result<(), E> {
        hosts.sort_by(|one, other| other.cmp(one));
        let from_start = Wanted { from: [0; BANDS.len()], most: [ENTRIES_PER_PEEK; BANDS.len()], all_front: true };
        let mut left: Vec<_> = hosts.into_iter().map(|name| Peeked { name, wanted: from_start }).collect();
        while !left.is_empty() {
            let asked = left.split_off(left.len().saturating_sub(HOSTS_PER_PEEK));
            let (parts, clock) = self.peek(partition, &asked)?;
            for (part, Peeked { name, mut wanted }) in parts.into_iter().zip(asked) {
                part.front_entries(clock).ok_or_else(|| self.damaged())?.into_iter().try_for_each(&mut *visit)?;
                let mut has_more = false;
                for read in part.band_entries().ok_or_else(|| self.damaged())? {
                    wanted.from[slot(read.band)] = read.next;
                    has_more |= read.next < part.record.ends(read.band).pushed;
                    read.entries.into_iter().try_for_each(&mut *visit)?;
                }
                if has_more {
                    left.push(Peeked { name, wanted: Wanted { all_front: false, ..wanted } });
                }
            }
        }
        Ok(())
    }

    /// Visits the URLs in the calendar of `partition`, the earliest first.
    pub fn visit_calendar<E: From<Error>>(
        &mut self,
        partition: usize,
        visit: &mut impl FnMut(Entry) -> Result<(), E>,
    ) -> Result<(), E> {
        let key = self.name.shard(partition) + ":calendar";
        for start in (0..).step_by(ENTRIES_PER_PEEK) {
            let mut range = cmd("ZRANGE");
            range.arg(&key).arg(start).arg(start + ENTRIES_PER_PEEK - 1).arg("WITHSCORES");
            let page: Vec<(String, f64)> = self.connection.ask(&mut range)?;
            if page.is_empty() {
                break;
            }
            for (member, due) in page {
                let mut entry = decode_member(&member).ok_or_else(|| self.damaged())?;
                entry.ticket.due = Time::ZERO + Duration::from_millis(due as u64);
                visit(entry)?;
            }
        }
        Ok(())
    }
}

/// A member of the calendar is a serial number, a band, a host and an entry.
fn decode_member(member: &str) -> Option<Entry> {
    let [_, _, host, text] = member.splitn(4, ' ').collect::<Vec<_>>().try_into().ok()?;
    entry::decode(host, 0, text)
}
