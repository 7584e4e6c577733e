//! What the answers of a check mean for a link, and for a seed.

use super::answer::Answer;
use super::not_found::{NotFound, is_index};
use super::problems::{Level, Problem};
use super::targets::{Target, Targets, Way};
use crate::normalize::Parts;
use crate::output::NotedLink;
use crate::policy::{Role, Skip, is_private_host};

/// The most pages in a row that only send their readers on.
const MAX_FORWARDS: usize = 5;
const ASKS_FOR_LOGIN: &str = "that asks for a login; give a valid one with --cookies or --header";

pub(super) struct Judge<'a> {
    targets: &'a Targets<'a>,
    not_found: NotFound<'a>,
}

/// Whether `way` has been turned aside to a login form, which is its `answer`. A first page often has one besides.
fn ends_at_login(way: &Way, answer: &Answer) -> bool {
    let path = |url| Parts::of(url).path().trim_end_matches('/');
    answer.traits.asks_for_password
        && path(way.url) != path(way.start)
        && way.moved_to != Some(way.url)
        && !is_index(way.url)
}

/// `words` about the end of `way`, as words about its start.
fn by_way_of(way: &Way, words: String) -> String {
    if way.url == way.start || way.is_loop { words } else { format!("it redirects to {}: {words}", way.url) }
}

impl<'a> Judge<'a> {
    pub fn new(targets: &'a Targets) -> Self {
        Self { targets, not_found: NotFound::new(targets) }
    }

    /// The answer for `url`, if its links are to be checked.
    pub fn source(&self, url: &str) -> Option<&Answer> {
        let way = self.targets.follow(url);
        let answer = self.targets.answer_of(url).filter(|_| way.url == url && !self.targets.check.is_made_up(url))?;
        let is_missing = self.not_found.problem(&way, answer, false).is_some_and(|it| it.level == Level::Error);
        (!is_missing).then_some(answer)
    }

    pub fn problem_of_link(&self, link: &NotedLink) -> Option<Problem> {
        let way = self.targets.follow(link.url);
        match self.problem_at_end(&way, way.fragment.unwrap_or(link.fragment), link.is_asset) {
            Some(Problem { level, words }) => Some(Problem { level, words: by_way_of(&way, words) }),
            None => way.moved_to.map(|target| Problem::notice(format!("it has moved for good to {target}"))),
        }
    }

    fn problem_at_end(&self, way: &Way, fragment: &str, is_asset: bool) -> Option<Problem> {
        match self.targets.target_at_end(way) {
            Some(Target::Found(answer)) if ends_at_login(way, answer) => Some(Problem::notice(ASKS_FOR_LOGIN)),
            Some(Target::Found(answer)) => {
                self.not_found.problem(way, answer, is_asset).or_else(|| self.problem_of_anchor(answer, fragment))
            }
            Some(Target::Redirect { .. }) => Some(Problem::error("it redirects in a loop")),
            Some(Target::Problem(problem)) => Some(problem.clone()),
            Some(Target::Unchecked) => None,
            None => {
                let url = Parts::of(way.url);
                let is_guarded =
                    !self.targets.check.is_offline && !self.targets.scope.has_site_of(url) && is_private_host(url);
                is_guarded.then(|| Problem::notice(format!("it was not asked for: {}", Skip::PrivateAddress.rule())))
            }
        }
    }

    fn problem_of_anchor<'b>(&'b self, mut page: &'b Answer, fragment: &str) -> Option<Problem> {
        let name = fragment.strip_prefix('#')?;
        for _ in 0..MAX_FORWARDS {
            if !page.traits.anchors.as_ref()?.lacks(name) {
                return None;
            }
            let Some(next) = &page.traits.forwards_to else { break };
            page = self.targets.answer_of(next)?;
        }
        Some(match page.is_shell {
            true => Problem::notice(format!("the page has no anchor {fragment} before its scripts run")),
            false => Problem::error(format!("the page has no anchor {fragment}")),
        })
    }

    /// Why no links could be read at `seed`, if none could.
    pub fn why_unchecked(&self, seed: &str) -> Option<String> {
        let way = self.targets.follow(seed);
        let why = match self.targets.target_at_end(&way) {
            Some(Target::Unchecked) => return None,
            _ if !self.targets.scope.in_scope(Parts::of(way.url), Role::Page) => {
                "that is outside --scope; check it instead".into()
            }
            None => "it is left out by the settings".into(),
            Some(Target::Found(answer)) if ends_at_login(&way, answer) => ASKS_FOR_LOGIN.into(),
            Some(Target::Found(answer)) if answer.is_shell && !answer.traits.has_page_links => {
                "it is an empty shell, which only scripts fill; use --render auto".into()
            }
            Some(Target::Found(answer)) => self.not_found.problem(&way, answer, false)?.words,
            Some(Target::Problem(Problem { words, .. })) if words.contains("robots.txt forbids") => {
                format!("{words} (on a site of your own, use --ignore-robots)")
            }
            Some(Target::Problem(_) | Target::Redirect { .. }) => self.problem_at_end(&way, "", false)?.words,
        };
        Some(by_way_of(&way, why))
    }
}
