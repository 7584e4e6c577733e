//! A pending URL, and where it can wait.

use super::time::Time;
use crate::normalize::{Fingerprint, KeyRules, Parts};
use crate::policy::{Band, Role};
use crate::stats::Via;

/// The longest metadata that a URL can have.
pub(crate) const MAX_METADATA_BYTES: usize = 64 << 10;

/// A queue's number in this run.
pub(crate) type QueueId = usize;

/// The name of the queue that `url` waits in.
pub(crate) fn queue_name(url: &str) -> &str {
    Parts::of(url).host
}

/// A pending URL.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Entry {
    pub url: String,
    pub ticket: Ticket,
}

/// Everything about a pending URL but the URL.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ticket {
    /// No other pending URL of its queue has this number.
    pub id: u64,
    pub referrer: Referrer,
    pub depth: u32,
    pub class: Class,
    pub band: Band,
    /// The keys that redirected here, first to last.
    pub chain: Vec<Fingerprint>,
    /// The requests that have failed so far.
    pub tries: u32,
    /// It is not leased before this.
    pub due: Time,
    /// The frontier hands it back as it was given.
    pub metadata: Vec<u8>,
    /// The generation of the key rules under which it was admitted.
    pub generation: u32,
    /// For a page that has a record already, and is to be fetched again.
    pub known: Option<Box<Known>>,
    /// In Redis, how often it has been woken from a list.
    pub wakings: u32,
    /// What the caller says of its first visit. It is kept with the record, and shown when the page is adopted.
    pub visit_note: Vec<u8>,
}

/// Known pages wait in groups, each of which is a list. The caller chooses a page's group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub(crate) struct Group(pub u32);

/// What a known page has besides its ticket. The order of the fields is a stored format.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Known {
    pub group: Group,
    pub visited_at: Time,
    /// The id of the ticket with which it was first completed.
    pub first_id: u64,
    /// The frontier hands it back as it was given.
    #[serde(with = "serde_bytes")]
    pub memo: Vec<u8>,
}

/// The URL that led to a pending one.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Referrer {
    /// On disk: the journal's frame at this position names it.
    Frame(u64),
    /// In Redis. It is empty for a seed.
    Url(String),
}

/// What a pending URL is to the crawl.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Class {
    pub role: Role,
    /// How it was found, for as long as it has marked only its spelling and not its key.
    pub provisional: Option<Via>,
}

/// Where a URL waits for its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Wait {
    /// Before all bands of its queue. Such URLs are in memory, so this is for the few that are due now or soon.
    AtFront,
    /// At the back of its band.
    InBand,
    /// Outside its queue until it is due, and then at the back of its band.
    InCalendar,
}

/// Why a URL's turn passed without a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Refusal {
    /// Its site forbids it.
    Blocked,
    /// This run's settings leave it out, or its scheme is out of reach on a host that has both.
    SetAside,
    /// It was provisional. Its key has been tested, and if that was new, the URL has been admitted again under it.
    Superseded,
    /// It is set aside because it is taken to repeat a page.
    Repeat,
}

impl From<Role> for Class {
    fn from(role: Role) -> Self {
        Self { role, provisional: None }
    }
}

impl Referrer {
    pub fn frame(&self) -> Option<u64> {
        match self {
            Self::Frame(position) => Some(*position),
            Self::Url(_) => None,
        }
    }
}

impl Ticket {
    /// The ticket of a seed. The store gives it its id.
    pub fn new(class: Class) -> Self {
        Self {
            id: 0,
            referrer: Referrer::Url(String::new()),
            depth: 0,
            class,
            band: Band::Normal,
            chain: Vec::new(),
            tries: 0,
            due: Time::ZERO,
            metadata: Vec::new(),
            generation: 0,
            known: None,
            wakings: 0,
            visit_note: Vec::new(),
        }
    }

    /// As a known page has it between visits, without what belongs to one turn in a queue.
    pub fn between_visits(self) -> Self {
        let Self { id, referrer, depth, class, generation, known, wakings, .. } = self;
        Self { id, referrer, depth, generation, known, wakings, ..Self::new(class) }
    }
}

impl Entry {
    /// The chain of the URL that this one redirects to.
    pub fn next_chain(&self, keys: &KeyRules) -> Vec<Fingerprint> {
        [&self.ticket.chain[..], &[keys.fingerprint(&self.url)]].concat()
    }
}

/// What a provisional URL marks in the filter. No key starts with a space, so it is no key's fingerprint.
pub(crate) fn spelling_mark(url: &str) -> Fingerprint {
    Fingerprint::of(format!(" {url}").as_bytes())
}
