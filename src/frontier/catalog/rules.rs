//! What is known of queues without reading their items, and the rules that hold them back.

use std::ops::Bound;
use std::time::Duration;

use super::Turn;
use super::queues::ListedServer;
use super::rows::{CrawlRow, QueueRow, ServerRow, SettingsRow, crawl_key, encode, server_key};
use super::table::Write;
use super::types::{Keys, QueueCounts, QueueName};
use crate::frontier::Time;

impl Turn<'_> {
    pub fn crawls(&self) -> Vec<String> {
        self.queues.crawls.iter().filter(|(_, crawl)| crawl.counts.queues > 0).map(|(name, _)| name.clone()).collect()
    }

    /// The keys of a crawl's queues, in order.
    pub fn queue_keys(&self, crawl: &str, only_active: bool, start: usize, most: usize) -> Vec<String> {
        let is_active = |row: &QueueRow| row.pending > 0 && row.blocked_until <= self.queues.now.wall;
        let crawl = QueueName::new(crawl, "");
        let rows = self.queues.select(&crawl, Bound::Unbounded).map(|(_, queue)| &queue.row);
        let wanted = rows.filter(|row| row.has_had_urls && (!only_active || is_active(row)));
        wanted.skip(start).take(most).map(|row| row.name.key.clone()).collect()
    }

    pub fn counts(&self, QueueName { crawl, key }: &QueueName) -> QueueCounts {
        let counts = if key.is_empty() {
            self.queues.crawls.get(crawl).map(|crawl| crawl.counts)
        } else {
            self.queues.find(crawl, key).map(|number| self.queues.get(number).counts)
        };
        counts.unwrap_or_default()
    }

    fn change_row(&mut self, name: &QueueName) -> &mut QueueRow {
        let number = self.find_or_add_queue(&name.crawl, &name.key);
        &mut self.change_queue(number).row
    }

    fn change_settings(&mut self) -> &mut SettingsRow {
        self.has_changed_settings = true;
        &mut self.queues.settings
    }

    pub fn set_delay(&mut self, queue: &QueueName, delay: Duration) {
        self.change_row(queue).delay = Some(delay);
    }

    /// For the queues of one crawl, or of all.
    pub fn set_default_delay(&mut self, crawl: Option<&str>, delay: Duration) {
        if let Some(crawl) = crawl {
            self.set_crawl_delay(crawl, Some(delay));
        } else if self.change_settings().delay.replace(delay) != Some(delay) {
            self.queues.line_up_all();
        }
    }

    pub(super) fn set_crawl_delay(&mut self, crawl: &str, delay: Option<Duration>) {
        if self.queues.set_crawl_delay(crawl, delay) {
            let value = delay.map(|delay| encode(&CrawlRow { name: crawl.to_owned(), delay }));
            self.writes.push(Write { key: crawl_key(crawl), value, is_new: false });
        }
    }

    pub(super) fn move_old_crawl_delays(&mut self) {
        for (crawl, delay) in std::mem::take(&mut self.queues.settings.old_crawl_delays) {
            self.set_crawl_delay(&crawl, Some(delay));
            self.has_changed_settings = true;
        }
    }

    pub fn block(&mut self, queue: &QueueName, until: u64) {
        self.change_row(queue).blocked_until = Time::from_seconds(until);
    }

    pub fn set_limit(&mut self, queue: &QueueName, limit: Option<u64>) {
        self.change_row(queue).limit = limit;
    }

    pub fn is_paused(&self) -> bool {
        self.queues.settings.is_paused
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.change_settings().is_paused = is_paused;
    }

    /// False if the catalog has had a queue under the other kind of keys, which then stays.
    pub fn choose_keys(&mut self, keys: Keys) -> bool {
        if self.queues.settings.next_queue == 0 {
            self.change_settings().keys = keys;
        }
        self.queues.settings.keys == keys
    }

    /// Lists `name` among the servers for `time`, and takes those off the list whose time has run out.
    pub fn announce_server(&mut self, name: &str, time: Duration) {
        let now = self.queues.now;
        for (key, _) in self.queues.servers.extract_if(.., |_, server| server.end <= now.monotonic) {
            self.writes.push(Write::delete(key));
        }
        let row = ServerRow { name: name.to_owned(), until: now.wall + time, length: Some(time) };
        self.writes.push(Write::replace(server_key(name), encode(&row)));
        self.queues.servers.insert(server_key(name), ListedServer { name: row.name, end: now.monotonic + time });
    }

    pub fn servers(&self) -> Vec<String> {
        let present = self.queues.servers.values().filter(|server| server.end > self.queues.now.monotonic);
        let mut names: Vec<_> = present.map(|server| server.name.clone()).collect();
        names.sort();
        names
    }
}
