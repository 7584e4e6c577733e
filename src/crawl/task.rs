//! The task that carries out one assignment, and tells the coordinator how it ended.

use std::pin::pin;
use std::sync::Arc;

use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use super::dispatch::{Assignment, TaskKind};
use super::inbox::{Event, Messenger};
use super::visit::{Errand, Visitor};
use crate::error::Result;
use crate::fetch::Arrival;
use crate::frontier::{Fence, Time};
use crate::policy::Policy;

pub(super) struct Task {
    pub visitor: Arc<Visitor>,
    pub policy: Arc<Policy>,
    pub events: UnboundedSender<Event>,
    pub assignment: Assignment,
    /// The task is withdrawn when the other end is dropped.
    pub is_wanted: oneshot::Receiver<()>,
}

/// Sends exactly one last event for an assignment, whatever becomes of its task.
struct Reply {
    events: UnboundedSender<Event>,
    event: Option<Event>,
}

impl Drop for Reply {
    fn drop(&mut self) {
        if let Some(event) = self.event.take() {
            _ = self.events.send(event);
        }
    }
}

impl Task {
    pub async fn run(mut self) {
        let id = self.assignment.id;
        let mut reply = Reply { events: self.events.clone(), event: Some(Event::Lost(id)) };
        let ended = {
            let work = pin!(work(&self.visitor, &self.policy, &self.events, &self.assignment));
            tokio::select! {
                biased;
                ended = Fence::guard(self.assignment.fence.clone(), work) => ended,
                _ = &mut self.is_wanted => None,
            }
        };
        reply.event = Some(match ended {
            Some(Ok(event)) => event,
            Some(Err(error)) => Event::Failed(error),
            None => Event::Withdrawn(id, self.assignment.kind),
        });
    }
}

async fn work(
    visitor: &Arc<Visitor>,
    policy: &Arc<Policy>,
    events: &UnboundedSender<Event>,
    assignment: &Assignment,
) -> Result<Event> {
    let notify = || _ = events.send(Event::Arrived(assignment.host, Time::now()));
    let arrival = assignment.grace.map(|grace| Arrival { grace, notify });
    match &assignment.kind {
        TaskKind::Page { entry, referrer, is_in_trap, owed } => {
            let messenger = Messenger { events, assignment, page: entry };
            let errand = Errand::Page { referrer: referrer.clone(), is_in_trap: *is_in_trap, owed: *owed };
            let visited = visitor.visit(entry, errand, policy.clone(), arrival, messenger).await?;
            Ok(Event::Page(assignment.id, entry.clone(), Box::new(visited)))
        }
        TaskKind::Probe(entry) => {
            let messenger = Messenger { events, assignment, page: entry };
            let visited = Box::pin(visitor.visit(entry, Errand::Probe, policy.clone(), arrival, messenger)).await?;
            Ok(Event::Probed(assignment.id, entry.clone(), Box::new(visited)))
        }
        TaskKind::Robots(request) => {
            let (answer, attachments) = Box::pin(visitor.ask_robots(request, policy, arrival)).await?;
            Ok(Event::Robots(assignment.id, request.clone(), answer, attachments))
        }
        TaskKind::TrapProbe(probe) => {
            let answer = Box::pin(visitor.probe_trap(probe, policy, arrival)).await?;
            Ok(Event::TrapProbed(assignment.id, probe.clone(), answer))
        }
        TaskKind::Resource { wanted, rules } => {
            let answer = Box::pin(visitor.fetch_resource(wanted, rules.clone(), policy, arrival)).await?;
            Ok(Event::ResourceFetched(assignment.id, wanted.request.url.clone(), answer))
        }
        TaskKind::Resolve(origin) => {
            Ok(Event::Resolved(assignment.id, Box::pin(visitor.fetcher.address_of(origin)).await))
        }
        TaskKind::Check { entry, rules } => {
            let forbidding_rule = Box::pin(visitor.check_rules(rules.clone(), entry.url.clone())).await?;
            Ok(Event::Checked(assignment.id, entry.clone(), forbidding_rule))
        }
    }
}
