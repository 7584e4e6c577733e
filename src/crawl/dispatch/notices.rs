//! Warnings about single pages. A trouble that recurs is told a few times, and then only counted.

use crate::crawl::outcome::Outcome;
use crate::frontier::Ticket;
use crate::policy::{Role, Skip, is_guessed_sitemap};
use crate::stats::{Counter, Via};

const MAX_SITEMAP_WARNINGS: u32 = 10;

#[derive(Default)]
pub(super) struct Notices {
    has_told_of_seed: bool,
    has_told_of_catch_all: bool,
    has_told_of_list: bool,
    has_told_of_action: bool,
    sitemap_warnings: u32,
    /// The first reason in this run that a seed gave no page.
    seed_problem: Option<String>,
}

impl Notices {
    pub fn seed_problem(&self) -> Option<&str> {
        self.seed_problem.as_deref()
    }

    pub fn note_seed_problem(&mut self, problem: String) {
        self.seed_problem.get_or_insert(problem);
    }

    /// `url` is left out because it may end the user's login, or act with it.
    pub fn note_action(&mut self, url: &str) {
        if !std::mem::replace(&mut self.has_told_of_action, true) {
            tracing::warn!(
                "links that may end your login or act on the site are set aside, such as {url}; to fetch them, add --follow-actions"
            );
        }
    }

    /// Looks at a page that is about to get its record.
    pub fn look_at(&mut self, ticket: &Ticket, Outcome { page, links, .. }: &Outcome) {
        let has_skipped = |via, why| links.counts.get(Counter::Skipped(via, why)) > 0;
        let (url, role) = (&page.url, ticket.class.role);
        if role == Role::Seed && page.is_dead() {
            self.note_seed_problem(format!("{url}: {}", page.problem()));
        }
        if role == Role::Seed && has_skipped(Via::Redirect, Skip::Scope) && !self.has_told_of_seed {
            self.has_told_of_seed = true;
            let target = page.redirect_to.as_deref().unwrap_or_default();
            tracing::warn!(
                "the seed {url} redirects out of scope, to {target}; to crawl that, give it as a seed or widen --scope"
            );
        }
        if has_skipped(Via::Link, Skip::CatchAll) && !self.has_told_of_catch_all {
            self.has_told_of_catch_all = true;
            tracing::warn!(
                "{url} is a page that answers every path, even a made-up one, so its links into deeper folders are skipped"
            );
        }
        if has_skipped(Via::Link, Skip::RepeatingList) && !self.has_told_of_list {
            self.has_told_of_list = true;
            tracing::warn!(
                "{url} only repeats the pages before it in its list, so its links to higher numbers are skipped; \
                 if the list does go on, give its next page as a seed"
            );
        }
        let is_sitemap = links.via == Via::Sitemap;
        let was_promised = role == Role::Sitemap && !is_guessed_sitemap(url, ticket.chain.len());
        if page.is_dead() && (is_sitemap || was_promised) {
            self.warn_of_sitemap(format_args!("the sitemap {url} could not be read whole: {}", page.problem()));
        } else if page.truncated && is_sitemap {
            self.warn_of_sitemap(format_args!(
                "the sitemap {url} is cut short or too large; {} URLs were read",
                page.links
            ));
        }
    }

    fn warn_of_sitemap(&mut self, warning: std::fmt::Arguments) {
        self.sitemap_warnings = self.sitemap_warnings.saturating_add(1);
        if self.sitemap_warnings <= MAX_SITEMAP_WARNINGS {
            tracing::warn!("{warning}");
        } else if self.sitemap_warnings == MAX_SITEMAP_WARNINGS + 1 {
            tracing::warn!(
                "more sitemaps cannot be read whole; their records have `error`, `truncated` or a status from 400"
            );
        }
    }
}
