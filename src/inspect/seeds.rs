//! What has become of each seed.

use foldhash::HashMap;
use serde::Serialize;

use super::troubles::status_in_words;
use crate::frontier::view::{Turn, Urls, View, VisitResult};
use crate::normalize::{Fingerprint, Parts};
use crate::output::REDIRECTS_TO;
use crate::policy::{Role, SeedHosts};
use crate::stats::Counter;
use crate::{ErrorKind, Page};

const MAX_HOPS: usize = 20;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fate {
    Fetched,
    /// By robots.txt, by the settings, or by its site's 401, 403 or check for bots.
    Blocked,
    /// Out of the scope.
    Redirected,
    Unreachable,
    Pending,
}

#[derive(Serialize)]
pub(crate) struct SeedRow {
    pub url: String,
    pub fate: Fate,
    pub cause: Option<String>,
    /// The good pages of the host at which it has ended.
    pub host_pages: u64,
}

/// What has become of one URL on a seed's way.
enum Step {
    Pending,
    Fetched,
    Redirect(Box<str>),
    Refused(Box<str>),
    Failed(Fate, Box<str>),
}

impl Step {
    fn of(turn: Turn) -> Self {
        match turn {
            Turn::Pending => Self::Pending,
            Turn::Refused { rule } => Self::Refused(rule.into()),
            Turn::Listed { problem, .. } if let Some(target) = problem.strip_prefix(REDIRECTS_TO) => {
                Self::Redirect(target.into())
            }
            Turn::Listed { counts, problem } => Self::dead(counts.cause_of_death(), problem.to_owned()),
            Turn::Recorded(record) => match serde_json::from_slice::<Page>(record) {
                Ok(page) if page.is_dead() => {
                    Self::dead(page.error_kind.map(Counter::Error).or(page.status.map(Counter::Status)), page.problem())
                }
                Ok(Page { redirect_to: Some(target), .. }) => Self::Redirect(target.into()),
                Ok(_) | Err(_) => Self::Fetched,
            },
        }
    }

    fn dead(cause: Option<Counter>, problem: String) -> Self {
        let is_refusal = matches!(cause, Some(Counter::Status(401 | 403) | Counter::Error(ErrorKind::BotCheck)));
        let problem = match cause {
            Some(Counter::Status(status)) => format!("the server answered {}", status_in_words(status)),
            _ => problem,
        };
        Self::Failed(if is_refusal { Fate::Blocked } else { Fate::Unreachable }, problem.into())
    }
}

struct Steps {
    by_url: HashMap<Fingerprint, Step>,
    scope: SeedHosts,
    outages: HashMap<String, String>,
}

fn hash(url: &str) -> Fingerprint {
    Fingerprint::of(url.as_bytes())
}

impl Steps {
    /// The last URL on the way from `seed`, with its fate and the cause of that.
    fn follow<'a>(&'a self, seed: &'a str) -> (&'a str, Fate, Option<String>) {
        let mut url = seed;
        for _ in 0..MAX_HOPS {
            let outage = self.outages.get(&Parts::of(url).sibling("/"));
            let (fate, cause) = match (self.by_url.get(&hash(url)).unwrap_or(&Step::Fetched), outage) {
                (Step::Redirect(target), _) if self.scope.in_scope(Parts::of(target), Role::Seed) => {
                    url = target;
                    continue;
                }
                (Step::Redirect(target), _) => {
                    return (url, Fate::Redirected, Some(format!("{REDIRECTS_TO}{target}, which is outside --scope")));
                }
                (Step::Pending | Step::Refused(_), Some(outage)) => (Fate::Unreachable, Some(outage.as_str())),
                (Step::Pending, None) => (Fate::Pending, None),
                (Step::Refused(rule), None) => (Fate::Blocked, Some(&**rule)),
                (Step::Failed(fate, problem), _) => (*fate, Some(&**problem)),
                (Step::Fetched, _) => (Fate::Fetched, None),
            };
            let redirect = (url != seed).then(|| format!("{REDIRECTS_TO}{url}"));
            let causes = Vec::from_iter(redirect.as_deref().into_iter().chain(cause));
            return (url, fate, (!causes.is_empty()).then(|| causes.join(": ")));
        }
        (seed, Fate::Unreachable, Some("it redirects in a loop".into()))
    }
}

pub(super) fn visit(view: &mut dyn View, mut visit: impl FnMut(SeedRow) -> VisitResult) -> VisitResult {
    let mut by_url = HashMap::default();
    let knows_every_url = view.knows_every_url();
    // Redis keeps nothing of a good page.
    let first_step = || if knows_every_url { Step::Pending } else { Step::Fetched };
    view.visit_seeds(&mut |seed| Ok(_ = by_url.insert(hash(seed), first_step())))?;
    // The target of a seed's redirect is a seed in its place, unless the crawl had it already.
    view.visit_turns(&mut |url, role, turn| {
        if role == Role::Seed || by_url.contains_key(&hash(url)) {
            by_url.insert(hash(url), Step::of(turn));
        }
    })?;
    let has_pending_urls = view.stats()?.pages.pending > 0;
    if knows_every_url && has_pending_urls {
        let targets =
            by_url.values().filter_map(|step| if let Step::Redirect(to) = step { Some(hash(to)) } else { None });
        let targets: foldhash::HashSet<_> = targets.filter(|target| !by_url.contains_key(target)).collect();
        if !targets.is_empty() {
            view.visit_urls(Urls::Pending, &mut |pending| {
                by_url.extend(targets.get(&hash(pending.url)).map(|&target| (target, Step::Pending)));
                Ok(())
            })?;
        }
    }
    let steps = Steps { by_url, scope: view.seeds()?, outages: view.unreachable_origins()? };
    let hosts: HashMap<_, _> = view.queues()?.into_iter().collect();
    view.visit_seeds(&mut |seed| {
        let (last_url, fate, cause) = steps.follow(seed);
        let host_pages =
            hosts.get(Parts::of(last_url).host).map_or(0, |facts| facts.finished.saturating_sub(facts.dead));
        visit(SeedRow { url: seed.to_owned(), fate, cause, host_pages })
    })
}
