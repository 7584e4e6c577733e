//! What the dispatcher hands to a task, and what a request for robots.txt, a trap's probe or a resource comes to.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;

use super::origins::{RobotsRequest, Rules};
use crate::fetch::{Resource, ResourceRequest};
use crate::frontier::schedule::FlightId;
use crate::frontier::{Entry, Fence, QueueId};
use crate::output::Attachments;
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
    Resource {
        wanted: Arc<WantedResource>,
        /// Those of robots.txt, if they are too costly to have been matched yet.
        rules: Option<Rules>,
    },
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

/// A request that a page makes while it is rendered.
pub(in crate::crawl) struct WantedResource {
    pub request: ResourceRequest,
    /// The flight of that page.
    pub page: FlightId,
    pub is_of_own_site: bool,
    pub progress: UnboundedSender<ResourceProgress>,
}

pub(in crate::crawl) enum ResourceProgress {
    /// It has got its host's turn.
    Started,
    /// With the bytes that were received.
    Ended(Result<(Resource, usize), Missing>),
}

/// Why a page has not got a resource.
pub(in crate::crawl) struct Missing {
    /// As a sentence about the resource.
    pub why: String,
    pub may_pass: bool,
}

/// What the dispatcher learns from the request for a resource.
#[derive(Default)]
pub(in crate::crawl) struct ResourceAnswer {
    pub status: Option<u16>,
    pub retry_after: Option<Duration>,
    pub attachments: Attachments,
}

impl WantedResource {
    pub fn is_abandoned(&self) -> bool {
        self.progress.is_closed()
    }

    pub fn end(&self, result: Result<(Resource, usize), Missing>) {
        _ = self.progress.send(ResourceProgress::Ended(result));
    }
}

impl Missing {
    pub fn refused(why: String) -> Self {
        Self { why, may_pass: false }
    }
}
