//! A job's known pages. Until a worker refreshes, they are only in the journals of those who fetched them.

use std::collections::BTreeSet;

use redis::cmd;
use serde::Serialize;

use super::job::Job;
use super::wire::{ADOPT, DUE, GroupMember, RELEASE, band_number, millis, named};
use super::{RedisStore, ended, entry};
use crate::error::Result;
use crate::frontier::entry::{Entry, Group, Wait, queue_name};
use crate::frontier::known::{AdoptedPage, Cursor, release_counts};
use crate::frontier::time::Time;
use crate::remote::json;

const BITS_PER_FIELD: u64 = 48;
/// The endings of keys of the job's head.
const CURSORS: &str = "cursors";
const BEGAN: &str = "began";

#[derive(Serialize)]
struct PagesRequest<'a, Page> {
    job: &'a str,
    pages: Vec<Page>,
}

#[derive(Serialize)]
struct Adopted {
    known: GroupMember,
    /// Where its bit is.
    field: String,
    bit: u64,
    /// The list that it has ended on, and its name there.
    #[serde(skip_serializing_if = "Option::is_none")]
    list: Option<&'static str>,
    name: String,
}

#[derive(Serialize)]
struct Released {
    known: GroupMember,
    host: String,
    band: usize,
    entry: String,
    counts: Vec<(String, i64)>,
}

#[derive(Serialize)]
struct DueRequest<'a> {
    job: &'a str,
    groups: Vec<DueGroup>,
    most: usize,
}

#[derive(Serialize)]
struct DueGroup {
    group: String,
    visited_by: String,
}

/// `None` if `page` is not known.
pub(super) fn member_of(Entry { url, ticket }: &Entry) -> Option<GroupMember> {
    let known = ticket.known.as_ref()?;
    Some(GroupMember {
        group: known.group.0.to_string(),
        visited_at: millis(known.visited_at.since(Time::ZERO)).to_string(),
        member: format!("{} {}", queue_name(url), entry::encode_pending(url, &ticket.clone().between_visits())),
    })
}

impl Job {
    fn decode_member(&self, member: &str) -> Result<Entry> {
        member.split_once(' ').and_then(|(host, text)| entry::decode(host, 0, text)).ok_or_else(|| self.damaged())
    }

    pub fn groups_in(&mut self, partition: usize) -> Result<Vec<Group>> {
        let numbers: Vec<u32> = self.connection.ask(cmd("HKEYS").arg(self.name.shard(partition) + ":groups"))?;
        Ok(numbers.into_iter().map(Group).collect())
    }

    /// The next pages of a group, in no order. `cursor` starts at `Some(0)`.
    pub fn read_group(
        &mut self,
        partition: usize,
        group: Group,
        cursor: &mut Option<u64>,
    ) -> Result<Option<Vec<Entry>>> {
        let key = format!("{}:known:{}", self.name.shard(partition), group.0);
        let Some(page) = self.connection.scan::<Vec<(String, f64)>>("ZSCAN", &key, cursor)? else { return Ok(None) };
        page.iter().map(|(member, _)| self.decode_member(member)).collect::<Result<_>>().map(Some)
    }

    /// Sends each of `pages` to the partition beside it.
    fn send_pages(&mut self, script: &'static redis::Script, pages: Vec<(usize, impl Serialize)>) -> Result<()> {
        let mut by_partition: Vec<_> = (0..self.about.shards).map(|_| Vec::new()).collect();
        for (partition, page) in pages {
            by_partition[partition].push(page);
        }
        let mut calls = Vec::new();
        for (partition, pages) in by_partition.into_iter().enumerate().filter(|(_, pages)| !pages.is_empty()) {
            calls.push(self.call(script, partition, &PagesRequest { job: &self.about.id, pages }));
        }
        if !calls.is_empty() {
            self.connection.ask_all::<()>(&calls)?;
        }
        Ok(())
    }
}

impl RedisStore {
    pub(super) fn first_join(&mut self, is_continuous: bool) -> Result<Time> {
        if is_continuous {
            self.job.connection.ask::<()>(cmd("DEL").arg(self.job.key(BEGAN)))?;
            return Ok(Time::now());
        }
        let stored = if self.partitions.workers() > 1 { self.job.read_json(BEGAN)? } else { None };
        if let Some(began) = stored {
            return Ok(began);
        }
        let now = Time::now();
        self.job.connection.ask::<()>(cmd("SET").arg(self.job.key(BEGAN)).arg(json(&now)))?;
        Ok(now)
    }

    /// It is in Redis and not in the folder, so a server that goes back in time takes it along.
    pub(super) fn read_cursor(&mut self) -> Result<Cursor> {
        let stored: Option<Vec<u8>> =
            self.job.connection.ask(cmd("HGET").arg(self.job.key(CURSORS)).arg(self.journal.name()))?;
        let cursor: Cursor = stored.map(|text| self.job.connection.parse(&text)).transpose()?.unwrap_or_default();
        // The folder may be an older copy.
        Ok(if cursor.position <= self.journal.journal.file.end().end { cursor } else { Cursor::default() })
    }

    pub(super) fn send_adoption(&mut self, pages: Vec<AdoptedPage>, cursor: Cursor) -> Result<()> {
        let mut adopted = Vec::new();
        for AdoptedPage { entry, listed } in pages {
            let Some(known) = member_of(&entry) else { continue };
            let (host, id) = (queue_name(&entry.url), entry.ticket.id);
            let page = Adopted {
                known,
                field: format!("{} {host}", id / BITS_PER_FIELD),
                bit: id % BITS_PER_FIELD,
                list: listed.map(|(list, _)| ended::name_of(list)),
                name: ended::name_in_list(&entry),
            };
            adopted.push((self.job.partition_of(host), page));
        }
        self.job.send_pages(&ADOPT, adopted)?;
        self.job.connection.ask(cmd("HSET").arg(self.job.key(CURSORS)).arg(self.journal.name()).arg(json(&cursor)))
    }

    pub(super) fn read_groups(&mut self) -> Result<Vec<Group>> {
        let mut groups = BTreeSet::new();
        for partition in 0..self.job.about.shards {
            groups.extend(self.job.groups_in(partition)?);
        }
        Ok(groups.into_iter().collect())
    }

    /// A host is in one partition, so it is enough that each partition's pages are in order.
    pub(super) fn read_due(&mut self, until: &[(Group, Time)], most: usize) -> Result<Vec<Entry>> {
        let most = most.div_ceil(self.job.about.shards);
        let on_wire = |&(group, time): &(Group, Time)| DueGroup {
            group: group.0.to_string(),
            visited_by: time.since(Time::ZERO).as_millis().to_string(),
        };
        let request = DueRequest { job: &self.job.about.id, groups: until.iter().map(on_wire).collect(), most };
        let calls: Vec<_> =
            (0..self.job.about.shards).map(|partition| self.job.call(&DUE, partition, &request)).collect();
        let overdue = |page: &Entry| {
            let known = page.ticket.known.as_ref()?;
            until.iter().find(|(group, _)| *group == known.group).map(|(_, time)| time.since(known.visited_at))
        };
        let mut all = Vec::new();
        for members in self.job.connection.ask_all::<Vec<String>>(&calls)? {
            let mut pages = members.iter().map(|member| self.job.decode_member(member)).collect::<Result<Vec<_>>>()?;
            pages.sort_by_key(|page| std::cmp::Reverse(overdue(page)));
            all.extend(pages.into_iter().take(most));
        }
        Ok(all)
    }

    pub(super) fn send_release(&mut self, pages: &[Entry]) -> Result<()> {
        let mut released = Vec::new();
        for page in pages {
            let Some(known) = member_of(page) else { continue };
            let host = queue_name(&page.url);
            let on_wire = Released {
                known,
                host: host.to_owned(),
                band: band_number(page.ticket.band),
                entry: entry::encode_pending(&page.url, &page.ticket),
                counts: named(&release_counts(std::slice::from_ref(page))),
            };
            released.push((self.job.partition_of(host), on_wire));
            self.expect_url(host, page.ticket.band, Wait::InBand);
            self.queues.count_admitted(host);
        }
        self.job.send_pages(&RELEASE, released)?;
        self.renew_if_due()
    }

    pub(super) fn read_known(&mut self, visit: &mut dyn FnMut(Entry)) -> Result<()> {
        for partition in 0..self.job.about.shards {
            for group in self.job.groups_in(partition)? {
                let mut cursor = Some(0);
                while let Some(pages) = self.job.read_group(partition, group, &mut cursor)? {
                    pages.into_iter().for_each(&mut *visit);
                    self.renew_if_due()?;
                }
            }
        }
        Ok(())
    }
}
