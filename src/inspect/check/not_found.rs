//! Knowing a "not found" page with status 200 by what its host gives for a made-up path.

use foldhash::{HashMap, HashSet};

use super::answer::{Answer, Resemblance};
use super::problems::Problem;
use super::targets::{Targets, Way};
use crate::normalize::Parts;

/// A site has one "not found" page, or one for each of a few parts.
const MAX_ANSWERS_OF_HOST: usize = 8;

struct MadeUp<'a> {
    answer: &'a Answer,
    /// It is a page in its own right: the first one, or a login form.
    is_real_page: bool,
}

pub(super) struct NotFound<'a> {
    by_host: HashMap<&'a str, Vec<MadeUp<'a>>>,
    /// The seeds, and where they lead.
    starts: HashSet<&'a str>,
}

/// Whether `url` is one of the usual names of a first page.
pub(super) fn is_index(url: &str) -> bool {
    let path = Parts::of(url).path();
    path == "/" || path.rsplit('/').next().is_some_and(|name| name.starts_with("index."))
}

impl<'a> NotFound<'a> {
    pub fn new(targets: &'a Targets) -> Self {
        let mut by_host = HashMap::<_, Vec<MadeUp>>::default();
        // Of several seeds, one that shows it may be a page that is gone.
        let only_seed = if let [seed] = &targets.seeds[..] { targets.answer_of(seed) } else { None };
        for url in &targets.made_up_urls {
            let (end, Some(answer)) = (targets.follow(url).url, targets.answer_of(url)) else { continue };
            let is_like = |other: &Answer| answer.resemblance(other) == Resemblance::Same;
            let of_host = by_host.entry(Parts::of(end).host).or_default();
            if of_host.len() < MAX_ANSWERS_OF_HOST && !of_host.iter().any(|known| is_like(known.answer)) {
                let is_login = answer.traits.asks_for_password && end != url;
                let root = targets.answer_of(&Parts::of(end).sibling("/"));
                let is_real_page = is_login || only_seed.is_some_and(is_like) || root.is_some_and(is_like);
                of_host.push(MadeUp { answer, is_real_page });
            }
        }
        let starts = targets.seeds.iter().flat_map(|seed| [seed.as_str(), targets.follow(seed).url]).collect();
        Self { by_host, starts }
    }

    /// What is wrong with the `answer` at the end of `way`, if a made-up path gets the like.
    pub fn problem(&self, way: &Way, answer: &Answer, is_asset: bool) -> Option<Problem> {
        if self.by_host.is_empty() {
            return None;
        }
        self.by_host.get(Parts::of(way.url).host)?.iter().find_map(|made_up| match answer.resemblance(made_up.answer) {
            Resemblance::Same if !made_up.is_real_page => {
                Some(Problem::error("it is the site's \"not found\" page, with status 200"))
            }
            _ if is_index(way.start) || self.starts.contains(way.start) => None,
            _ if is_asset && answer.has_body_of(made_up.answer) && !answer.traits.asks_for_password => {
                Some(Problem::error("a page comes in place of the file, as for a made-up path"))
            }
            Resemblance::None => None,
            Resemblance::Same | Resemblance::Nearly => {
                Some(Problem::notice("it looks like what the site shows for a made-up path"))
            }
        })
    }
}
