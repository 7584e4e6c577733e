//! How often keys have been duplicates, in bounded memory.
//!
//! A key in this table has been seen, so the table is also a cache in front of the filter: most
//! links are a site's navigation, and are answered here. When it is full the rarer half is
//! forgotten, so counts are lower bounds. Only the leaders keep their URL.

use foldhash::HashMap;

use crate::normalize::Fingerprint;

const MAX_KEYS: usize = 56_000;
pub(super) const LEADERS: usize = 500;

struct Count {
    duplicates: u64,
    is_leader: bool,
}

struct Leader {
    url: String,
    /// Its count when it was last journaled.
    recorded: u64,
}

#[derive(Default)]
pub(super) struct Repeats {
    counts: HashMap<Fingerprint, Count>,
    leaders: HashMap<Fingerprint, Leader>,
    /// A key with a higher count becomes a leader.
    floor: u64,
}

impl Repeats {
    /// The leaders of earlier runs. They enter the table only when the filter confirms them, since it may have been rebuilt.
    pub fn resume(leaders: impl Iterator<Item = (Fingerprint, String, u64)>) -> Self {
        Self {
            leaders: leaders.map(|(key, url, recorded)| (key, Leader { url, recorded })).collect(),
            ..Self::default()
        }
    }

    pub fn contains(&self, key: Fingerprint) -> bool {
        self.counts.contains_key(&key)
    }

    /// Counts `duplicates` more of `key` if it is in the table, and tells whether it is.
    #[inline]
    pub fn count_known<'a>(&mut self, key: Fingerprint, duplicates: u32, url: impl FnOnce() -> &'a str) -> bool {
        let Some(count) = self.counts.get_mut(&key) else { return false };
        count.duplicates += u64::from(duplicates);
        if !count.is_leader && count.duplicates > self.floor {
            count.is_leader = true;
            self.promote(key, url());
        }
        true
    }

    /// Counts `duplicates` more of a key that has been seen.
    pub fn count(&mut self, key: Fingerprint, duplicates: u32, url: &str) {
        if duplicates == 0 || self.count_known(key, duplicates, || url) {
            return;
        }
        if self.counts.len() >= MAX_KEYS {
            self.forget_rarer_half();
        }
        let earlier = self.leaders.get(&key).map(|leader| leader.recorded);
        self.counts.insert(key, Count { duplicates: earlier.unwrap_or(0), is_leader: earlier.is_some() });
        self.count_known(key, duplicates, || url);
    }

    fn forget_rarer_half(&mut self) {
        let mut counts: Vec<_> = self.counts.values().map(|count| count.duplicates).collect();
        let (_, &mut median, _) = counts.select_nth_unstable(MAX_KEYS / 2);
        // Putting the rest back clears the marks that removing leaves, which would make the table grow.
        let kept: Vec<_> =
            self.counts.drain().filter(|(_, count)| count.duplicates > median || count.is_leader).collect();
        self.counts.extend(kept);
    }

    /// The leaders with their counts, the most first.
    fn ranking(&self) -> Vec<(u64, Fingerprint)> {
        let count = |key, leader: &Leader| self.counts.get(key).map_or(leader.recorded, |count| count.duplicates);
        let mut ranking: Vec<_> = self.leaders.iter().map(|(key, leader)| (count(key, leader), *key)).collect();
        ranking.sort_unstable_by_key(|&(count, key)| (std::cmp::Reverse(count), key.bits()));
        ranking
    }

    fn promote(&mut self, key: Fingerprint, url: &str) {
        self.leaders.insert(key, Leader { url: url.to_owned(), recorded: 0 });
        if self.leaders.len() >= 2 * LEADERS {
            let ranking = self.ranking();
            self.floor = ranking[LEADERS - 1].0;
            for (_, key) in &ranking[LEADERS..] {
                self.leaders.remove(key);
                self.counts.entry(*key).and_modify(|count| count.is_leader = false);
            }
        }
    }

    /// The first `most` leaders, with their counts.
    pub fn leaders(&self, most: usize) -> impl Iterator<Item = (String, u64)> {
        self.ranking().into_iter().take(most).map(|(count, key)| (self.leaders[&key].url.clone(), count))
    }

    /// Empties the table, because the filter may no longer have its keys. The leaders keep their counts.
    pub fn forget(&mut self) {
        self.take_changed(usize::MAX);
        self.counts.clear();
    }

    /// Those of the first `most` leaders whose counts have changed since they were last taken.
    pub fn take_changed(&mut self, most: usize) -> Vec<(String, u64)> {
        let mut changed = Vec::new();
        for (count, key) in self.ranking().into_iter().take(most) {
            if let Some(leader) = self.leaders.get_mut(&key)
                && leader.recorded < count
            {
                leader.recorded = count;
                changed.push((leader.url.clone(), count));
            }
        }
        changed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frequent_keys_are_counted_exactly_among_any_number_of_rare_ones() {
        let key = |url: &str| Fingerprint::of(url.as_bytes());
        let mut repeats = Repeats::resume([(key("hot0"), "hot0".to_owned(), 7)].into_iter());
        for url in (0..200_000).flat_map(|number| [format!("rare{number}"), format!("hot{}", number % 2)]) {
            repeats.count(key(&url), 1, &url);
        }
        assert!(repeats.counts.capacity() < 2 * MAX_KEYS && repeats.leaders.len() < 2 * LEADERS);
        assert_eq!(repeats.take_changed(2), [("hot0".to_owned(), 100_007), ("hot1".to_owned(), 100_000)]);
        assert_eq!(repeats.take_changed(2), []);
    }
}
