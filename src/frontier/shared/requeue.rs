//! Bringing back URLs that have ended, when a worker joins with settings that want them.

use serde::Serialize;

use super::Shared;
use super::exchange::Round;
use super::wire::{Ended, REQUEUE, named};
use crate::error::Result;
use crate::frontier::HostFacts;
use crate::policy::Role;
use crate::stats::{Counter, Counts};

const ASIDE: &str = "aside";
const SEEDS: &str = "dead-seeds";
const FAILED: &str = "failed";
const BLOCKED: &str = "blocked";

/// The list that keeps a URL which ended with `counts`.
pub(super) fn list_for(role: Role, counts: &Counts) -> Option<&'static str> {
    let has = |counter| counts.get(counter) > 0;
    let lists = [
        (has(Counter::SetAside), ASIDE),
        (role == Role::Seed && (counts.is_of_dead_page() || has(Counter::Blocked)), SEEDS),
        (counts.is_worth_retrying(), FAILED),
        (has(Counter::Blocked), BLOCKED),
    ];
    lists.into_iter().find_map(|(fits, list)| fits.then_some(list))
}

#[derive(Serialize)]
struct Request<'a> {
    job: &'a str,
    list: &'a str,
    items: Vec<Item>,
}

#[derive(Serialize)]
struct Item {
    name: String,
    host: String,
    entry: String,
    /// What is taken back.
    counts: Vec<(String, i64)>,
    finished: u64,
    dead: u64,
}

impl Shared {
    /// What was set aside is looked at again when its turn comes. Dead seeds return only for a worker that is
    /// alone, since one that joins others is no new run.
    pub(super) fn requeue(&mut self) -> Result<()> {
        let (failed, blocked) = (self.settings.retry_failed, self.settings.ignore_robots);
        let seeds = self.workers() == 1 && self.counters.get(Counter::SeedsReached) == 0;
        let lists = [(ASIDE, true), (SEEDS, seeds || failed || blocked), (FAILED, failed), (BLOCKED, blocked)];
        for (list, _) in lists.into_iter().filter(|&(_, is_wanted)| is_wanted) {
            let is_wanted = |counts: &Counts| {
                let is_blocked = counts.get(Counter::Blocked) > 0;
                list != SEEDS || seeds || (failed && counts.is_worth_retrying()) || (blocked && is_blocked)
            };
            (0..self.partitions.len()).try_for_each(|partition| self.requeue_list(partition, list, is_wanted))?;
        }
        Ok(())
    }

    fn requeue_list(&mut self, partition: usize, list: &str, is_wanted: impl Fn(&Counts) -> bool) -> Result<()> {
        let (key, mut cursor) = (format!("{}:{list}", self.job.name.shard(partition)), Some(0));
        while let Some(page) = self.job.connection.scan::<Vec<(String, Vec<u8>)>>("HSCAN", &key, &mut cursor)? {
            let mut items = Vec::new();
            for (name, ended) in page {
                let Ended { entry, counts } = self.job.connection.parse(&ended)?;
                let (counts, mut facts) = (counts.into_iter().collect::<Counts>(), HostFacts::default());
                facts.count(&counts);
                let host = name.split_once(' ').ok_or_else(|| self.job.damaged())?.1.to_owned();
                let item =
                    || Item { name, host, entry, counts: named(&counts), finished: facts.finished, dead: facts.dead };
                items.extend(is_wanted(&counts).then(item));
            }
            if !items.is_empty() {
                let call = self.job.call(&REQUEUE, partition, &Request { job: &self.job.about.id, list, items });
                self.job.connection.ask::<()>(call)?;
                self.exchange(Round::Poll)?;
                self.keep_lease()?;
            }
        }
        Ok(())
    }
}
