//! The simulation's steps for known pages. Each writes one frame at most.

use std::cell::RefCell;

use super::*;
use crate::frontier::{Adoption, Group, List, Stretch, Waiting};

pub(super) const FIRST_MEMO: &[u8] = b"first memo";

impl Run {
    /// The memos of the pages in groups, by URL.
    fn in_groups(&mut self) -> BTreeMap<String, Vec<u8>> {
        let mut memos = BTreeMap::new();
        let mut add = |page: &mut Waiting| {
            assert!(memos.insert(page.entry.url.clone(), page.entry.ticket.known.clone().unwrap().memo).is_none());
            false
        };
        self.core.wake_known_where(None, &mut add).unwrap();
        memos
    }

    pub(super) fn refresh(&mut self) {
        self.core.commit(&mut self.outputs).unwrap();
        match self.rng.u8(..4) {
            0 | 1 => self.adopt(),
            choice => self.wake(choice == 2),
        }
    }

    fn adopt(&mut self) {
        let memos = RefCell::new(&mut self.model.memos);
        let adoption_of = |record: &crate::frontier::FirstRecord| {
            let url = serde_json::from_slice::<Page>(record.bytes).unwrap().url;
            assert!(memos.borrow_mut().insert(url, FIRST_MEMO.into()).is_none(), "a page is adopted twice");
            Some(Adoption { group: Group(0), memo: FIRST_MEMO.into(), referrer: None })
        };
        self.core.adopt(Time::NEVER, adoption_of).unwrap();
    }

    fn wake(&mut self, is_not_due: bool) {
        let before = self.in_groups();
        let metadata = if is_not_due { vec![7] } else { Vec::new() };
        if is_not_due {
            let chosen = self.rng.choice(before.keys());
            let mut is_chosen = |page: &mut Waiting| {
                page.entry.ticket.metadata = metadata.to_vec();
                chosen == Some(&page.entry.url)
            };
            self.core.wake_known_where(None, &mut is_chosen).unwrap();
        } else {
            let all_of = |group| Stretch { list: List::Known(Group(group)), first: Time::ZERO, last: Time::NEVER };
            self.core.wake_some(&[all_of(0), all_of(1)]).unwrap();
        }
        let after = self.in_groups();
        for url in before.into_keys().filter(|url| !after.contains_key(url)) {
            let options = LinkOptions { metadata: metadata.clone(), ..LinkOptions::default() };
            let referrer = self.model.referrers[&url].clone();
            self.model.pending.insert(url, PendingUrl { referrer, tries: 0, options });
        }
    }

    /// Ends the lease of a known page. One that is passed over comes back just as it has left.
    pub(super) fn revisit(&mut self, mut entry: Entry) {
        let known = entry.ticket.known.as_mut().unwrap();
        if self.rng.u8(..4) > 0 {
            known.memo.truncate(self.rng.usize(..12));
            known.memo.push(self.rng.u8(..));
            known.group = Group(self.rng.u32(..2));
            known.visited_at = Time::now();
        }
        self.model.memos.insert(entry.url.clone(), known.memo.clone());
        if self.rng.u8(..3) == 0 {
            self.finish(entry);
        } else {
            self.model.pending.remove(&entry.url);
            self.core.return_to_group(&entry, Counts::default(), Time::now()).unwrap();
        }
    }

    /// Every page that has a record is among the `pending` ones, or in a group, or yet to be adopted.
    pub(super) fn check_known(&mut self, pending: &[Entry]) {
        self.core.commit(&mut self.outputs).unwrap();
        let mut memos = self.in_groups();
        let in_groups = memos.len();
        for Entry { url, ticket } in pending {
            assert!(ticket.known.iter().all(|known| memos.insert(url.clone(), known.memo.clone()).is_none()));
        }
        assert_eq!(memos, self.model.memos);
        assert_eq!(self.core.counters().get(Counter::Due), (memos.len() - in_groups) as u64);
        while self.core.store.cursor().unwrap().position < self.journal_end() {
            self.adopt();
        }
        assert!(self.model.memos.keys().eq(self.model.referrers.keys()));
    }
}
