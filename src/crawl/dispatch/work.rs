//! What the dispatcher hands to a task, and what a request for robots.txt or a trap's probe comes to.

use std::time::Duration;

use super::origins::{RobotsRequest, Rules};
use crate::frontier::schedule::FlightId;
use crate::frontier::{Entry, Fence, QueueId};
use crate::policy::Robots;
use crate::refresh::Owed;

/// The right to do one task.
pub(in crate::crawl) struct Assignment {
    pub id: FlightId,
    pub host: QueueId,
    /// If the host has a delay: how long after its connection the request is taken to have arrived.
    pub grace: Option<Duration>,
    pub kind: TaskKind,
    pub fence: Option<Fence>,
}

pub(in crate::crawl) enum TaskKind {
    Page {
        entry: Entry,
        referrer: Option<String>,
        /// It lies in a folder that is known to answer every path.
        is_in_trap: bool,
        owed: Owed,
    },
    /// Asking for this URL only to see whether its host has a wall. The answer gets no record.
    Probe(Entry),
    Robots(RobotsRequest),
    TrapProbe(TrapProbe),
    /// Matching the URL against rules that would hold up the frontier's thread.
    Check {
        entry: Entry,
        rules: Rules,
    },
    /// Looking up the address of the host whose root this is.
    Resolve(String),
}

pub(in crate::crawl) enum RobotsAnswer {
    Rules {
        robots: Robots,
        sitemaps: Vec<String>,
    },
    Redirect(String),
    /// The address guard refused the request. Each page of that host will say so in its record.
    Private,
    Unavailable {
        problem: String,
        is_transient: bool,
        /// Whether a response came at all.
        has_status: bool,
        retry_after: Option<Duration>,
    },
}

/// A request for a made-up path, to see whether a folder answers every path.
#[derive(Clone)]
pub(in crate::crawl) struct TrapProbe {
    pub url: String,
    /// The URL of the folder that is suspected.
    pub(super) folder: String,
}

pub(in crate::crawl) enum TrapAnswer {
    /// The made-up path has given a page with links to deeper folders.
    Trap,
    NoTrap,
    /// The request has failed in a way that may pass.
    TryAgain,
}
