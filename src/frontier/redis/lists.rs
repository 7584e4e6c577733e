//! A job's waiting lists, of which each partition has its part. `partition.lua` has their keys.

use std::ops::Range;

use redis::cmd;
use serde::{Deserialize, Serialize};

use super::entry;
use super::job::Job;
use super::wire::{DUE, FactsRow, HostChange, Row, WAKE, band_number, millis, named};
use crate::error::Result;
use crate::frontier::entry::{Entry, Group, Ticket, queue_name};
use crate::frontier::facts::FactsChange;
use crate::frontier::time::Time;
use crate::frontier::waiting::{Ending, List, Stretch, Waiting};
use crate::policy::Role;
use crate::remote::json;
use crate::stats::{Counter, Counts};

/// What a list has of an ended URL, as JSON.
#[derive(Serialize, Deserialize)]
struct EndedItem {
    entry: String,
    /// What counted its end.
    counts: Counts,
    #[serde(default)]
    problem: String,
}

pub(super) struct Listed {
    pub url: Waiting,
    /// Why it has no good page, in words. Version 1 did not keep that.
    pub problem: String,
}

#[derive(Serialize)]
struct UrlsRequest<'a, Url> {
    job: &'a str,
    urls: Vec<Url>,
}

#[derive(Serialize)]
struct WokenUrl<'a> {
    row: Row,
    host: &'a str,
    band: usize,
    entry: String,
    counts: Vec<(String, i64)>,
    facts: FactsRow,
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
    first: String,
    last: String,
}

/// The end of the key of its list.
fn name_of(ending: Ending) -> &'static str {
    match ending {
        Ending::SetAside => "aside",
        Ending::DeadSeed => "dead-seeds",
        Ending::Failed => "failed",
        Ending::Blocked => "blocked",
        Ending::Missing => "missing",
        Ending::Repeat => "repeats",
    }
}

/// The row of an ended URL, without its item. A known page keeps the name that it had at first.
pub(super) fn ended_row(ending: Ending, Entry { url, ticket }: &Entry, item: String) -> Row {
    let id = ticket.known.as_ref().map_or(ticket.id, |known| known.first_id);
    Row::Ended { ending: name_of(ending), name: format!("{id} {}", queue_name(url)), item }
}

/// `None` if `page` is not known.
pub(super) fn known_row(Entry { url, ticket }: &Entry) -> Option<Row> {
    let known = ticket.known.as_ref()?;
    Some(Row::Known {
        group: known.group.0.to_string(),
        time: millis(known.visited_at.since(Time::ZERO)).to_string(),
        name: format!("{} {}", queue_name(url), entry::encode_pending(url, &ticket.clone().between_visits())),
    })
}

/// Adds to `change` the lists that `entry` joins and leaves, now that its lease has ended with `counts`.
pub(super) fn list_ended_lease(change: &mut HostChange, entry: &Entry, counts: &Counts, problem: &str) {
    let ending = match entry.ticket.known {
        None => Ending::of(entry.ticket.class.role, counts),
        // A known page is woken from its group, so this list only tells that it is dead.
        Some(_) => Some(Ending::Missing).filter(|_| counts.is_of_dead_page()),
    };
    let is_seed_with = |statuses: Range<u16>| {
        let is_added =
            |(counter, change)| change > 0 && matches!(counter, Counter::Status(it) if statuses.contains(&it));
        entry.ticket.class.role == Role::Seed && counts.iter().any(is_added)
    };
    // Only a list can tell `export seeds` where a seed has led.
    if let Some(ending) = ending.or(is_seed_with(300..400).then_some(Ending::Missing)) {
        let Waiting { entry: Entry { url, ticket }, outcome, .. } = Waiting::ended(ending, 0, entry.clone(), counts);
        let text = entry::encode_pending(&url, &Ticket { known: None, ..ticket });
        let item = EndedItem { entry: text, counts: outcome, problem: problem.to_owned() };
        change.listed.push(ended_row(ending, entry, json(&item)));
    } else if counts.takes_back_dead_page() || is_seed_with(200..300) {
        change.unlisted.push(ended_row(Ending::Missing, entry, String::new()));
    }
    change.listed.extend(known_row(entry));
}

impl Job {
    fn decode_known(&self, name: &str) -> Result<Waiting> {
        let entry = name.split_once(' ').and_then(|(host, text)| entry::decode(host, 0, text));
        entry.and_then(Waiting::known).ok_or_else(|| self.damaged())
    }

    fn decode_ended(&self, ending: Ending, name: &str, item: &[u8]) -> Result<Listed> {
        let EndedItem { entry, counts, problem } = self.connection.parse(item)?;
        let entry = name.split_once(' ').and_then(|(id, host)| entry::decode(host, id.parse().ok()?, &entry));
        let entry = entry.ok_or_else(|| self.damaged())?;
        Ok(Listed { url: Waiting::ended(ending, entry.ticket.id, entry, &counts), problem })
    }

    pub fn groups_in(&mut self, partition: usize) -> Result<Vec<Group>> {
        let numbers: Vec<u32> = self.connection.ask(cmd("HKEYS").arg(self.name.shard(partition) + ":groups"))?;
        Ok(numbers.into_iter().map(Group).collect())
    }

    /// The next URLs that `partition` has on a list. `cursor` starts at `Some(0)`. The calendar is not read this way.
    pub fn read_list(&mut self, partition: usize, list: List, cursor: &mut Option<u64>) -> Result<Option<Vec<Listed>>> {
        let (command, name) = match list {
            List::Calendar => return Ok(None),
            List::Ended(ending) => ("HSCAN", name_of(ending).to_owned()),
            List::Known(group) => ("ZSCAN", format!("known:{}", group.0)),
        };
        let key = format!("{}:{name}", self.name.shard(partition));
        let Some(rows) = self.connection.scan::<Vec<(String, Vec<u8>)>>(command, &key, cursor)? else {
            return Ok(None);
        };
        let mut listed = Vec::new();
        for (name, item) in rows {
            listed.push(match list {
                List::Ended(ending) => self.decode_ended(ending, &name, &item)?,
                _ => Listed { url: self.decode_known(&name)?, problem: String::new() },
            });
        }
        // A scan has no order of its own.
        listed.sort_by_key(|it| (it.url.time, it.url.id));
        Ok(Some(listed))
    }

    /// Each partition gives its share of `most`. A host is in one partition, so its pages are in order.
    pub fn first_waiting(&mut self, stretches: &[Stretch], most: usize) -> Result<Vec<Waiting>> {
        let score = |time: Time| time.since(Time::ZERO).as_millis().to_string();
        let mut groups = Vec::new();
        for &Stretch { list, first, last } in stretches {
            if let List::Known(group) = list {
                groups.push(DueGroup { group: group.0.to_string(), first: score(first), last: score(last) });
            }
        }
        let request = DueRequest { job: &self.about.id, groups, most: most.div_ceil(self.about.shards) };
        let calls: Vec<_> = (0..self.about.shards).map(|partition| self.call(&DUE, partition, &request)).collect();
        let names = self.connection.ask_all::<Vec<String>>(&calls)?;
        names.iter().flatten().map(|name| self.decode_known(name)).collect()
    }

    pub fn wake(&mut self, urls: &[Waiting]) -> Result<()> {
        let mut woken = Vec::new();
        for waiting @ Waiting { list, entry, .. } in urls {
            let row = match *list {
                List::Ended(ending) => Some(ended_row(ending, entry, String::new())),
                List::Known(_) | List::Calendar => known_row(entry),
            };
            let Some(row) = row else { continue };
            let Entry { url, ticket } = entry;
            let (host, counts) = (queue_name(url), waiting.counts_of_waking());
            let ticket = Ticket { wakings: ticket.wakings.wrapping_add(1), ..ticket.clone() };
            let entry = entry::encode_pending(url, &ticket);
            let facts = FactsRow::of(&FactsChange::woken(&counts));
            woken.push((
                host,
                WokenUrl { row, host, band: band_number(ticket.band), entry, counts: named(&counts), facts },
            ));
        }
        self.send_urls(&WAKE, woken)
    }

    /// Sends each of `urls` to the partition of the host beside it.
    pub fn send_urls(&mut self, script: &'static redis::Script, urls: Vec<(&str, impl Serialize)>) -> Result<()> {
        let mut by_partition: Vec<_> = (0..self.about.shards).map(|_| Vec::new()).collect();
        for (host, url) in urls {
            by_partition[self.partition_of(host)].push(url);
        }
        let mut calls = Vec::new();
        for (partition, urls) in by_partition.into_iter().enumerate().filter(|(_, urls)| !urls.is_empty()) {
            calls.push(self.call(script, partition, &UrlsRequest { job: &self.about.id, urls }));
        }
        if !calls.is_empty() {
            self.connection.ask_all::<()>(&calls)?;
        }
        Ok(())
    }
}
