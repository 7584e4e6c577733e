//! Going once through a band of a host without fetching: each URL is leased, checked and put back.
//!
//! After `--rekey` that merges the pending URLs. After a rule is withdrawn, it takes its URLs out of the last band.
//! A review that a kill cuts short is not taken up again, since every URL is checked at its turn anyway.

use foldhash::{HashMap, HashSet};

use super::Dispatcher;
use crate::error::Result;
use crate::frontier::{Entry, QueueId};
use crate::policy::Band;

#[derive(Default)]
pub(super) struct Reviews {
    planned: HashMap<QueueId, Vec<Review>>,
    /// The hosts whose bands have been planned for because of `--rekey`.
    rekeyed: HashSet<QueueId>,
}

struct Review {
    band: Band,
    /// The URLs that are still to be leased. They are counted when the review begins.
    left: Option<u64>,
}

pub(super) enum Reviewed {
    Leased(Entry),
    /// In a job, the next URLs have yet to be read. The host is woken when they are.
    Waiting,
    Done,
}

impl Reviews {
    pub fn plan(&mut self, host: QueueId, band: Band) {
        let reviews = self.planned.entry(host).or_default();
        reviews.retain(|review| review.band != band);
        reviews.push(Review { band, left: None });
    }
}

impl Dispatcher {
    pub(super) fn next_in_review(&mut self, host: QueueId) -> Result<Reviewed> {
        if self.core.has_rekeyed && self.reviews.rekeyed.insert(host) {
            Band::ALL.into_iter().for_each(|band| self.reviews.plan(host, band));
        }
        let Some(reviews) = self.reviews.planned.get_mut(&host) else { return Ok(Reviewed::Done) };
        while let Some(Review { band, left }) = reviews.first_mut() {
            if *left == Some(0) || self.core.is_band_empty(host, *band) {
                reviews.remove(0);
                continue;
            }
            let count = match *left {
                Some(count) => count,
                None => self.core.band_length(host, *band)?,
            };
            let Some(entry) = self.core.lease_from(host, *band)? else { return Ok(Reviewed::Waiting) };
            *left = Some(count.saturating_sub(1));
            return Ok(Reviewed::Leased(entry));
        }
        self.reviews.planned.remove(&host);
        Ok(Reviewed::Done)
    }
}
