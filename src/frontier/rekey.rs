//! Changing the key rules of a crawl that has begun.
//!
//! The filter cannot forget, so the old marks stay. A URL's mark is *outdated* if its key has changed, or if a rule has
//! been taken away since, which voids all marks (see `KeyHistory`). A fetched page whose mark is outdated marks its new
//! key. A waiting one becomes provisional when it is leased, so it is confirmed like any other such URL: it marks its
//! new key if robots.txt allows it, and is merged away if that key has been seen.
//!
//! A redirect has a key and no page. Where the new rules give its key to a redirect's target, that target would be
//! merged away, so it is admitted once more, as a redirect back into its own chain is.
//!
//! The new rules are stored first, and that the pages have been marked is stored last. A run that is killed between
//! the two leaves the marking to the next.

use foldhash::{HashMap, HashSet};
use serde::Deserialize;

use super::Core;
use super::batch::Batch;
use super::entry::Entry;
use super::journal::frame::{Event, Frame, Head};
use super::put::Offer;
use super::step::{Action, Cause, Step};
use super::time::Time;
use super::waiting::Ending;
use crate::error::Result;
use crate::normalize::{Fingerprint, KeyHistory};
use crate::policy::Role;
use crate::stats::{Counter, Counts, Via};

const MARKS_PER_STEP: usize = 4096;

/// What a journal's redirects have left behind.
#[derive(Default)]
struct Redirects {
    /// Their present keys.
    keys: HashSet<Fingerprint>,
    /// The targets that were duplicates, by their present key, each with the redirect that led to it.
    duplicate_targets: HashMap<Fingerprint, (String, Entry)>,
}

fn is_redirect(head: &Head) -> bool {
    match &head.event {
        // A later record with the same status counts none.
        Event::Completed { ticket, record, .. } if ticket.known.is_some() => target_in(record).is_some(),
        _ => head.counts.iter().any(|(counter, change)| change > 0 && matches!(counter, Counter::Status(300..400))),
    }
}

fn target_in(record: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Redirect {
        redirect_to: Option<String>,
    }
    serde_json::from_slice::<Redirect>(record).ok()?.redirect_to
}

impl Redirects {
    fn add(&mut self, redirect: Entry, record: &[u8], counts: &Counts, keys: &KeyHistory) {
        self.keys.insert(keys.current.fingerprint(&redirect.url));
        if counts.get(Counter::Duplicate(Via::Redirect)) > 0
            && let Some(target) = target_in(record)
        {
            self.duplicate_targets.insert(keys.current.fingerprint(&target), (target, redirect));
        }
    }
}

impl Core {
    /// In a job, each worker does this for the pages in its own folder.
    pub(super) fn mark_new_keys(&mut self) -> Result<()> {
        let keys = self.store.keys().clone();
        if self.store.journal().totals.marked_generation == keys.generation() {
            return Ok(());
        }
        let mut reader = self.store.journal().reader()?;
        let mut urls = Vec::new();
        let mut redirects = Redirects::default();
        while let Some(raw) = reader.next()? {
            let head = raw.head()?;
            let Event::Completed { ticket, record, .. } = &head.event else { continue };
            // A page that can be queued again would find its own mark, and be merged away.
            let may_return = Ending::wakeable(ticket.class.role, &head.counts).is_some();
            let mut keeps_mark = !may_return || ticket.known.is_some();
            if is_redirect(&head) {
                redirects.add(Entry { url: head.url.to_owned(), ticket: ticket.clone() }, record, &head.counts, &keys);
                // The page is at the end of the redirect, perhaps under the same new key.
                keeps_mark &= !keys.has_changed_key(head.url, ticket.generation);
            }
            if keeps_mark && keys.is_mark_outdated(head.url, ticket.generation) {
                urls.push(head.url.to_owned());
            }
            if urls.len() == MARKS_PER_STEP {
                self.mark_fetched(&std::mem::take(&mut urls))?;
            }
        }
        self.mark_fetched(&urls)?;
        self.admit_hidden_targets(redirects, &keys)?;
        let all_marked = Event::AllMarked { generation: keys.generation() };
        self.store.journal().append(&Frame::new("", Time::now(), all_marked, Counts::default()));
        Ok(())
    }

    fn mark_fetched(&mut self, urls: &[String]) -> Result<()> {
        self.store.apply(Step::new(Action::MarkFetched(urls), Counts::default(), Time::now()))
    }

    /// Admits each target that has the key of a redirect, unless the journal has a page for that key.
    fn admit_hidden_targets(&mut self, redirects: Redirects, keys: &KeyHistory) -> Result<()> {
        let mut hidden = redirects.duplicate_targets;
        hidden.retain(|key, _| redirects.keys.contains(key));
        let mut reader = self.store.journal().reader()?;
        while !hidden.is_empty()
            && let Some(raw) = reader.next()?
        {
            let head = raw.head()?;
            if matches!(head.event, Event::Completed { .. }) {
                let key = keys.current.fingerprint(head.url);
                if !is_redirect(&head) || hidden.get(&key).is_some_and(|(target, _)| target == head.url) {
                    hidden.remove(&key);
                }
            }
        }
        for (key, (target, Entry { url, ticket })) in hidden {
            let mut batch = Batch::new(Via::Redirect);
            batch.push(&target, &keys.current, ticket.depth, ticket.class.role);
            let offer = Offer { batch: &batch, referrer: &url, chain: vec![key], cause: Cause::Return };
            self.put_offer(offer, None, Counts::default(), Time::now())?;
        }
        Ok(())
    }

    /// A URL that has been leased must be confirmed first, if the mark that it made is outdated.
    /// The target of a redirect is not, since its new key may be that of the URL that led to it. Nor is a known
    /// page, which has marked its new key itself.
    pub(super) fn make_provisional_if_rekeyed(&self, Entry { url, ticket }: &mut Entry) {
        let may_be_merged = ticket.class.provisional.is_none() && ticket.chain.is_empty() && ticket.known.is_none();
        if may_be_merged && self.store.keys().is_mark_outdated(url, ticket.generation) {
            ticket.class.provisional = Some(if ticket.class.role == Role::Seed { Via::Seed } else { Via::Link });
        }
    }
}
