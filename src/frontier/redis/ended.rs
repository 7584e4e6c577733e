//! The lists of ended URLs. Each is a hash in every partition, in which a URL's name is its id and its host.

use serde::{Deserialize, Serialize};

use super::entry;
use super::job::Job;
use super::wire::{FactsRow, Listing, REQUEUE, band_number, named};
use crate::error::Result;
use crate::frontier::ended::{Ended, EndedList};
use crate::frontier::entry::{Entry, Ticket, queue_name};
use crate::frontier::facts::FactsChange;
use crate::policy::Band;
use crate::remote::json;
use crate::stats::Counts;

/// An item of a list, as JSON.
#[derive(Serialize, Deserialize)]
struct StoredItem {
    entry: String,
    /// What counted its end.
    counts: Counts,
    #[serde(default)]
    problem: String,
}

pub(super) struct ListedEnded {
    name: String,
    pub ended: Ended,
    /// Why it has no good page, in words. Version 1 did not keep that.
    pub problem: String,
}

#[derive(Serialize)]
struct RequeueRequest<'a> {
    job: &'a str,
    list: &'a str,
    items: Vec<RequeuedItem>,
}

#[derive(Serialize)]
struct RequeuedItem {
    name: String,
    host: String,
    band: usize,
    entry: String,
    counts: Vec<(String, i64)>,
    facts: FactsRow,
}

/// The ending of the list's key.
pub(super) fn name_of(list: EndedList) -> &'static str {
    match list {
        EndedList::SetAside => "aside",
        EndedList::DeadSeeds => "dead-seeds",
        EndedList::Failed => "failed",
        EndedList::Blocked => "blocked",
        EndedList::Missing => "missing",
        EndedList::Repeats => "repeats",
    }
}

/// The name of a URL in a list. A known page keeps its first one.
pub(super) fn name_in_list(Entry { url, ticket }: &Entry) -> String {
    format!("{} {}", ticket.known.as_ref().map_or(ticket.id, |known| known.first_id), queue_name(url))
}

/// What is listed of `entry`, which has ended with `counts`.
pub(super) fn listing(entry: &Entry, counts: &Counts, problem: &str) -> Option<Listing> {
    let list = match entry.ticket.known {
        // A known page returns through its group.
        Some(_) if counts.is_of_dead_page() => EndedList::Missing,
        Some(_) if counts.takes_back_dead_page() => {
            return Some(Listing { list: name_of(EndedList::Missing), name: name_in_list(entry), item: None });
        }
        Some(_) => return None,
        None => EndedList::of(entry.ticket.class.role, counts)?,
    };
    let Ended { entry: Entry { url, ticket }, outcome } = Ended::new(entry.clone(), counts);
    let entry_text = entry::encode_pending(&url, &Ticket { known: None, ..ticket });
    let item = StoredItem { entry: entry_text, counts: outcome, problem: problem.to_owned() };
    Some(Listing { list: name_of(list), name: name_in_list(entry), item: Some(json(&item)) })
}

impl Job {
    /// The next page of a list. `cursor` starts at `Some(0)`.
    pub fn read_ended(
        &mut self,
        partition: usize,
        list: EndedList,
        cursor: &mut Option<u64>,
    ) -> Result<Option<Vec<ListedEnded>>> {
        let key = format!("{}:{}", self.name.shard(partition), name_of(list));
        let Some(page) = self.connection.scan::<Vec<(String, Vec<u8>)>>("HSCAN", &key, cursor)? else {
            return Ok(None);
        };
        let mut listed = Vec::new();
        for (name, item) in page {
            let StoredItem { entry, counts, problem } = self.connection.parse(&item)?;
            let entry = name.split_once(' ').and_then(|(id, host)| entry::decode(host, id.parse().ok()?, &entry));
            listed.push(ListedEnded {
                ended: Ended::new(entry.ok_or_else(|| self.damaged())?, &counts),
                name,
                problem,
            });
        }
        // A hash has no order of its own.
        listed.sort_by_key(|it| it.ended.entry.ticket.id);
        Ok(Some(listed))
    }

    /// Queues those URLs of `page` again for which `band_for` gives a band. Tells the host and the band of each.
    pub fn requeue(
        &mut self,
        partition: usize,
        list: EndedList,
        page: Vec<ListedEnded>,
        band_for: &dyn Fn(&Ended) -> Option<Band>,
    ) -> Result<Vec<(String, Band)>> {
        let mut items = Vec::new();
        let mut places = Vec::new();
        for ListedEnded { name, ended, .. } in page {
            let Some(band) = band_for(&ended) else { continue };
            let counts = ended.counts_of_return(band);
            let Entry { url, ticket } = ended.entry;
            places.push((queue_name(&url).to_owned(), band));
            items.push(RequeuedItem {
                name,
                host: queue_name(&url).to_owned(),
                band: band_number(band),
                entry: entry::encode_pending(&url, &Ticket { band, ..ticket }),
                facts: FactsRow::of(&FactsChange::requeued(&counts)),
                counts: named(&counts),
            });
        }
        if items.is_empty() {
            return Ok(places);
        }
        let call = self.call(&REQUEUE, partition, &RequeueRequest { job: &self.about.id, list: name_of(list), items });
        self.connection.ask::<()>(call)?;
        Ok(places)
    }
}
