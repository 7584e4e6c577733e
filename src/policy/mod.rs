//! Which URLs a crawl may fetch: scope, patterns, depth, traps, private addresses and robots.txt.

mod actions;
mod address;
pub(crate) mod catch_all;
mod nesting;
mod order;
mod robots;
mod scope;
mod traps;

use std::sync::Arc;

use regex::RegexSet;
use serde::{Deserialize, Serialize};

pub(crate) use actions::{Action, is_log_out_label};
pub(crate) use address::{is_loopback_host, is_private, is_private_host};
pub use order::Band;
pub(crate) use order::{Order, OrderPatterns};
pub(crate) use robots::{MAX_ROBOTS_BYTES, Robots, product_token};
pub(crate) use scope::{OutsideHost, SeedCount, SeedHosts};

use crate::Error;
use crate::normalize::{KeyRules, MAX_URL_BYTES, Parts, Unresolved};
use crate::settings::Check;

/// The path at which a sitemap is looked for, whether or not robots.txt names it.
pub(crate) const GUESSED_SITEMAP: &str = "/sitemap.xml";

/// Whether it is no fault if `url`, reached after `hops` redirects, is not a sitemap.
pub(crate) fn is_guessed_sitemap(url: &str, hops: usize) -> bool {
    hops > 0 || Parts::of(url).target == GUESSED_SITEMAP
}

/// Why a URL was not offered to the seen filter. The order of the variants is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Skip {
    Invalid,
    Scheme,
    Scope,
    Excluded,
    NotIncluded,
    Depth,
    Nofollow,
    TooLong,
    RepeatingPath,
    PrivateAddress,
    TooManyHops,
    TooManyLinks,
    Blocklist,
    CatchAll,
    NestedAddresses,
    CdnCgi,
    LinkFilter,
    RepeatingList,
}

impl Skip {
    /// Why, as a sentence about the URL.
    pub fn rule(self) -> &'static str {
        match self {
            Self::Invalid => "it is not a URL",
            Self::Scheme => "it is not http or https",
            Self::Scope => "it is outside --scope",
            Self::Excluded => "it matches --exclude",
            Self::NotIncluded => "it matches no --include",
            Self::Depth => "it is beyond --max-depth",
            Self::Nofollow => "its page says nofollow",
            Self::TooLong => "it is longer than 4,096 bytes, which is taken for a trap",
            Self::RepeatingPath => "its path repeats itself more than 3 times, which is taken for a trap",
            Self::PrivateAddress => "it has a private address, and there was no --allow-private",
            Self::TooManyHops => "it is the eleventh redirect in a row",
            Self::TooManyLinks => "its page has too many links",
            Self::Blocklist => "it is in the --blocklist",
            Self::CatchAll => "it leads deeper into a page that answers every path, which is taken for a trap",
            Self::NestedAddresses => "it wraps more than 2 addresses in each other, which is taken for a trap",
            Self::CdnCgi => "it is under Cloudflare's /cdn-cgi/, which holds no pages",
            Self::LinkFilter => "the program's link filter has left it out",
            Self::RepeatingList => "its list only repeats its last page, which is taken for a trap",
        }
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    /// Every reason, in order, with its name in the stats.
    pub const NAMES: &[(Self, &str)] = &[
        (Self::Invalid, "invalid"),
        (Self::Scheme, "scheme"),
        (Self::Scope, "scope"),
        (Self::Excluded, "excluded"),
        (Self::NotIncluded, "not_included"),
        (Self::Depth, "depth"),
        (Self::Nofollow, "nofollow"),
        (Self::TooLong, "too_long"),
        (Self::RepeatingPath, "repeating_path"),
        (Self::PrivateAddress, "private_address"),
        (Self::TooManyHops, "too_many_hops"),
        (Self::TooManyLinks, "too_many_links"),
        (Self::Blocklist, "blocklist"),
        (Self::CatchAll, "catch_all"),
        (Self::NestedAddresses, "nested_addresses"),
        (Self::CdnCgi, "cdn_cgi"),
        (Self::LinkFilter, "link_filter"),
        (Self::RepeatingList, "repeating_list"),
    ];
}

impl From<Unresolved> for Skip {
    fn from(why: Unresolved) -> Self {
        match why {
            Unresolved::Invalid => Self::Invalid,
            Unresolved::Scheme => Self::Scheme,
        }
    }
}

/// What a URL is to the crawl. A redirect's target keeps the role of its source.
/// The order of the variants is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Role {
    Seed,
    Page,
    Asset,
    Sitemap,
}

/// The user's `--include`, `--exclude` and `--max-depth`. They may change between runs, so they
/// are asked again when a URL's turn comes.
#[derive(Clone)]
pub(crate) struct Selection {
    include: Option<RegexSet>,
    exclude: Option<RegexSet>,
    max_depth: u32,
}

/// The regular expressions of the setting `name`, if it has any.
pub(crate) fn compile_patterns(name: &'static str, patterns: &[String]) -> Result<Option<RegexSet>, Error> {
    if patterns.is_empty() {
        return Ok(None);
    }
    RegexSet::new(patterns).map(Some).map_err(|error| {
        // The message draws the pattern over several lines, and gives the cause in the last.
        let cause = error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
        let bad = patterns.iter().find(|pattern| regex::Regex::new(pattern).is_err()).unwrap_or(&patterns[0]);
        let problem = format!("`{bad}` is not a regular expression ({cause}); write one such as `/blog/|\\.pdf$`");
        Error::setting(name, problem)
    })
}

impl Selection {
    pub fn new(include: &[String], exclude: &[String], max_depth: Option<u32>) -> Result<Self, Error> {
        Ok(Self {
            include: compile_patterns("include", include)?,
            exclude: compile_patterns("exclude", exclude)?,
            max_depth: max_depth.unwrap_or(u32::MAX),
        })
    }

    /// The first pattern of `--exclude` that `url` matches.
    pub fn excluded_by(&self, url: &str) -> Option<&str> {
        self.exclude.as_ref().and_then(|set| Some(set.patterns()[set.matches(url).iter().next()?].as_str()))
    }

    pub fn check(&self, url: &str, depth: u32, role: Role) -> Result<(), Skip> {
        // Seeds and sitemaps are how the included pages are found, so they need not match.
        let leads_the_way = matches!(role, Role::Seed | Role::Sitemap);
        if self.exclude.as_ref().is_some_and(|set| set.is_match(url)) {
            Err(Skip::Excluded)
        } else if !leads_the_way && self.include.as_ref().is_some_and(|set| !set.is_match(url)) {
            Err(Skip::NotIncluded)
        } else if depth.saturating_sub(u32::from(role == Role::Asset)) > self.max_depth {
            Err(Skip::Depth)
        } else {
            Ok(())
        }
    }
}

/// Everything that is decided about a URL from its text alone.
pub(crate) struct Policy {
    pub keys: KeyRules,
    pub seeds: Arc<SeedHosts>,
    /// In a job, the seeds that this worker was given. `seeds` has those of all workers.
    pub own_seeds: Option<Arc<SeedHosts>>,
    pub selection: Selection,
    pub allow_private: bool,
    pub check: Option<Check>,
}

impl Policy {
    /// Whether `url` may be admitted.
    pub fn check(&self, url: &str, depth: u32, role: Role) -> Result<(), Skip> {
        let parts = Parts::of(url);
        let is_in_scope = self.seeds.in_scope(parts, role);
        if !is_in_scope && !self.may_leave_scope(parts, role) {
            Err(Skip::Scope)
        } else if url.len() > MAX_URL_BYTES {
            Err(Skip::TooLong)
        } else if traps::repeats_itself(parts.path()) {
            Err(Skip::RepeatingPath)
        } else if role != Role::Asset && nesting::wraps_too_many(parts.target) {
            Err(Skip::NestedAddresses)
        } else if role != Role::Asset && parts.target.starts_with("/cdn-cgi/") {
            Err(Skip::CdnCgi)
        } else if (self.seeds.is_open_ended() || !is_in_scope) && self.forbids_host(parts) {
            Err(Skip::PrivateAddress)
        } else {
            self.selection.check(url, depth, role)
        }
    }

    fn may_leave_scope(&self, url: Parts, role: Role) -> bool {
        match self.check {
            Some(_) => !self.is_offline_for(url),
            // A site's assets and sitemaps are its own, wherever they lie.
            None => matches!(role, Role::Asset | Role::Sitemap),
        }
    }

    /// Whether this is a check, and `url` is on another site, of which only the status of an answer counts.
    pub fn is_stranger(&self, url: Parts) -> bool {
        self.check.is_some() && !self.seeds.has_site_of(url)
    }

    pub fn is_offline_for(&self, url: Parts) -> bool {
        self.check.as_ref().is_some_and(|check| check.is_offline) && self.is_stranger(url)
    }

    /// Whether the user's own headers may go to `url`.
    pub fn gets_headers(&self, url: Parts) -> bool {
        self.own_seeds.as_ref().unwrap_or(&self.seeds).gets_headers(url)
    }

    pub fn may_be_private(&self, url: Parts) -> bool {
        self.allow_private || self.seeds.has_host(url)
    }

    /// Whether `url` names a private address outright, and may not.
    pub fn forbids_host(&self, url: Parts) -> bool {
        !self.may_be_private(url) && is_private_host(url)
    }
}
