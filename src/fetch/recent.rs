//! A map that forgets what has not been used for longest, to stay within a size.

use foldhash::HashMap;

/// An approximate LRU cache with two generations.
///
/// Entries that are inserted or used go into the young generation. When that weighs `limit`, it becomes the old
/// one, and the former old one is dropped.
pub(crate) struct Recent<V> {
    young: HashMap<String, V>,
    old: HashMap<String, V>,
    /// The total weight of `young`.
    weight: usize,
    limit: usize,
    weigh: fn(&V) -> usize,
}

impl<V> Recent<V> {
    pub fn new(limit: usize, weigh: fn(&V) -> usize) -> Self {
        Self { young: HashMap::default(), old: HashMap::default(), weight: 0, limit, weigh }
    }

    pub fn is_empty(&self) -> bool {
        self.young.is_empty() && self.old.is_empty()
    }

    pub fn get(&mut self, key: &str) -> Option<&V> {
        if let Some(value) = self.old.remove(key) {
            self.insert(key, value);
        }
        self.young.get(key)
    }

    pub fn take(&mut self, key: &str) -> Option<V> {
        let Some(value) = self.young.remove(key) else { return self.old.remove(key) };
        self.weight = self.weight.saturating_sub((self.weigh)(&value));
        Some(value)
    }

    pub fn insert(&mut self, key: &str, value: V) {
        self.take(key);
        if self.weight >= self.limit {
            self.old = std::mem::take(&mut self.young);
            self.weight = 0;
        }
        self.weight += (self.weigh)(&value);
        self.young.insert(key.to_owned(), value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stays_bounded_and_keeps_what_is_used() {
        let mut recent = Recent::new(10, |_| 1);
        recent.insert("used", 0);
        for number in 1..1000 {
            recent.insert(&number.to_string(), number);
            assert_eq!(recent.get("used"), Some(&0));
            assert!(recent.young.len() + recent.old.len() <= 20);
        }
    }
}
