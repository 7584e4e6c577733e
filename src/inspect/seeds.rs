//! What has become of each seed.

use foldhash::{HashMap, HashSet};
use serde::Serialize;

use super::troubles::{MAX_HOPS, outage_in_words, status_in_words};
use crate::frontier::view::{Turn, Urls, View, VisitResult};
use crate::normalize::{Fingerprint, KeyRules, Parts};
use crate::output::REDIRECTS_TO;
use crate::policy::{Role, SeedHosts};
use crate::stats::Counter;
use crate::{ErrorKind, Page};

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
    by_key: HashMap<Fingerprint, Step>,
    keys: KeyRules,
    scope: SeedHosts,
    outages: HashMap<String, String>,
}

impl Steps {
    fn read(view: &mut dyn View) -> VisitResult<Self> {
        let keys = view.keys().clone();
        let mut by_key = HashMap::default();
        let knows_every_url = view.knows_every_url();
        view.visit_seeds(&mut |seed| {
            // Redis keeps nothing of a good page.
            by_key.insert(keys.fingerprint(seed), if knows_every_url { Step::Pending } else { Step::Fetched });
            Ok(())
        })?;
        view.visit_turns(&mut |url, role, turn| {
            let key = keys.fingerprint(url);
            // The target of a seed's redirect is a seed in its place, unless the crawl had it already.
            if role != Role::Seed && !by_key.contains_key(&key) {
                return;
            }
            match Step::of(turn) {
                Step::Redirect(target) if keys.fingerprint(&target) == key => {}
                step => _ = by_key.insert(key, step),
            }
        })?;
        let target_of = |step: &Step| if let Step::Redirect(to) = step { Some(keys.fingerprint(to)) } else { None };
        let open_targets: HashSet<_> =
            by_key.values().filter_map(target_of).filter(|key| !by_key.contains_key(key)).collect();
        if knows_every_url && !open_targets.is_empty() && view.stats()?.pages.pending > 0 {
            view.visit_urls(Urls::Pending, &mut |pending| {
                by_key.extend(open_targets.get(&keys.fingerprint(pending.url)).map(|&key| (key, Step::Pending)));
                Ok(())
            })?;
        }
        let outages =
            view.unreachable_origins()?.into_iter().map(|(origin, problem)| (origin, outage_in_words(&problem)));
        Ok(Self { by_key, keys, outages: outages.collect(), scope: view.seeds()? })
    }

    /// The last URL on the way from `seed`, with its fate and the cause of that.
    fn follow<'a>(&'a self, seed: &'a str) -> (&'a str, Fate, Option<String>) {
        let mut url = seed;
        for _ in 0..MAX_HOPS {
            let outage = self.outages.get(&Parts::of(url).sibling("/"));
            let (fate, cause) = match (self.by_key.get(&self.keys.fingerprint(url)).unwrap_or(&Step::Fetched), outage) {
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
    let steps = Steps::read(view)?;
    let hosts: HashMap<_, _> = view.queues()?.into_iter().collect();
    view.visit_seeds(&mut |seed| {
        let (last_url, fate, cause) = steps.follow(seed);
        let host_pages =
            hosts.get(Parts::of(last_url).host).map_or(0, |facts| facts.finished.saturating_sub(facts.dead));
        visit(SeedRow { url: seed.to_owned(), fate, cause, host_pages })
    })
}
