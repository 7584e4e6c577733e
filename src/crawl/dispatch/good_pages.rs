//! The pages that a host has given well, one of which a probe asks for again.

use super::answer::Answer;
use crate::Page;
use crate::crawl::likeness::{Likeness, hash};
use crate::crawl::outcome::Outcome;
use crate::error::Result;
use crate::frontier::Core;
use crate::learn::Label;
use crate::normalize::Parts;
use crate::policy::Role;
use crate::refresh::Memo;
use crate::stats::{Finding, Via};

/// A host keeps the latest page of this many folders.
const MAX_FOLDERS: usize = 8;
const MAX_BYTES: u64 = 2 << 20;

#[derive(Clone)]
pub(super) struct GoodPage {
    pub url: String,
    sign: Sign,
    is_file: bool,
}

/// What a page can be told by.
#[derive(Clone)]
enum Sign {
    /// It was given in this run.
    Likeness(Likeness),
    /// It was unchanged in this run, and came without a body. The selector is that of `--content`.
    Memo { memo: Box<Memo>, selector: Option<String> },
    /// It has this in its record.
    Record { title: Option<String>, bytes: u64 },
    /// It has led to this URL.
    LinkTo(String),
}

impl GoodPage {
    /// Caches keep the home page, and proxies serve files, while the rest of a site is away.
    pub fn is_inner_page(&self) -> bool {
        !self.is_file && Parts::of(&self.url).target != "/"
    }

    /// Whether all that is known of it is that it has led to another.
    pub fn is_referrer(&self) -> bool {
        matches!(self.sign, Sign::LinkTo(_))
    }

    /// Whether `answer` may be this page. That may be rendered now, and not have been then.
    pub fn may_be(&self, Answer { outcome, likeness, .. }: &Answer) -> bool {
        self.may_have(outcome, likeness)
            || outcome.as_sent.as_ref().is_some_and(|it| self.may_have(it, &Likeness::of(it)))
    }

    fn may_have(&self, outcome: &Outcome, its_likeness: &Likeness) -> bool {
        let Outcome { page, links, .. } = outcome;
        its_likeness.is_success()
            && match &self.sign {
                Sign::Likeness(Likeness::Unread) => true,
                Sign::Likeness(likeness) => likeness.is_like(its_likeness),
                Sign::Memo { memo, selector } => {
                    let version = outcome.version(selector.as_deref());
                    matches!(memo.compare(&version, &outcome.validators), Finding::Unchanged | Finding::NotCompared)
                }
                Sign::Record { title, bytes } => {
                    *title == page.title && (page.truncated || bytes.abs_diff(page.bytes) <= bytes / 4)
                }
                Sign::LinkTo(url) => links.links.iter().any(|link| links.url(link) == url),
            }
    }
}

/// Whether `answer` is of a page that is there, and is cheap to ask for again.
pub(super) fn may_serve_as_probe(answer: &Answer) -> bool {
    let page = &answer.outcome.page;
    let is_whole = page.error.is_none() && !page.truncated;
    answer.likeness.is_success() && is_whole && page.bytes <= MAX_BYTES && answer.outcome.links.via != Via::Sitemap
}

/// The first folder of the path. Another folder may be another application, or need no login.
pub(super) fn folder_of(url: &str) -> &str {
    let path = Parts::of(url).path();
    path.match_indices('/').nth(1).map_or("/", |(slash, _)| &path[..slash])
}

/// The label by which later runs find a good page of the host.
pub(super) fn label_of_good_page(host: &str) -> Label {
    hash(&format!("good page {host}"))
}

/// The latest last.
#[derive(Default)]
pub(super) struct GoodPages(Vec<GoodPage>);

impl GoodPages {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_inner_page(&self) -> bool {
        self.0.iter().any(GoodPage::is_inner_page)
    }

    /// `answer` is a success, and true. `selector` is that of `--content`.
    pub fn add(&mut self, answer: &Answer, selector: Option<&str>) {
        let memo = if answer.is_not_modified() { Memo::in_ticket(&answer.entry.ticket) } else { None };
        let sign = match memo {
            Some(memo) => Sign::Memo { memo: memo.into(), selector: selector.map(String::from) },
            None => Sign::Likeness(answer.likeness),
        };
        let (url, is_file) = (&answer.entry.url, answer.is_file());
        let is_home = |url: &str| Parts::of(url).target == "/";
        let is_of_same_kind = |page: &GoodPage| page.is_file == is_file && is_home(&page.url) == is_home(url);
        let replaced = self.0.iter().position(|page| is_of_same_kind(page) && folder_of(&page.url) == folder_of(url));
        let oldest = || self.0.iter().position(|page| page.is_file).unwrap_or(0);
        if let Some(place) = replaced.or_else(|| (self.0.len() == MAX_FOLDERS).then(oldest)) {
            self.0.remove(place);
        }
        self.0.reserve_exact(1);
        self.0.push(GoodPage { url: url.clone(), sign, is_file });
    }

    pub fn remove(&mut self, url: &str) {
        self.0.retain(|page| page.url != url);
    }

    /// The latest that is unlike `suspect`. Inner pages go first, and of those one in the same folder.
    pub fn best_for(&self, suspect: &Answer) -> Option<&GoodPage> {
        let rank = |page: &&GoodPage| {
            (page.is_inner_page(), !page.is_file, folder_of(&page.url) == folder_of(&suspect.entry.url))
        };
        self.0.iter().filter(|page| !page.may_be(suspect)).max_by_key(rank)
    }
}

/// The page of the host of `suspect` that this folder has recorded for later runs.
pub(super) fn recorded(core: &mut Core, suspect: &Answer) -> Result<Option<GoodPage>> {
    let Some(record) = core.record_with_label(label_of_good_page(suspect.url().host))? else { return Ok(None) };
    let Ok(Page { url, title, bytes, .. }) = serde_json::from_slice(&record) else { return Ok(None) };
    Ok(Some(GoodPage { url, sign: Sign::Record { title, bytes }, is_file: false }))
}

/// The page that has linked to that of `suspect`. It serves where another worker or an earlier release has the records.
pub(super) fn referrer(suspect: &Answer) -> Option<GoodPage> {
    let ticket = &suspect.entry.ticket;
    let was_linked = ticket.chain.is_empty() && ticket.class.role != Role::Seed;
    // A sitemap is looked for whether or not there is a robots.txt to name it.
    let is_page = |url: &String| Parts::of(url).target != "/robots.txt";
    let url = suspect.outcome.page.referrer.clone().filter(|url| was_linked && is_page(url))?;
    Some(GoodPage { url, sign: Sign::LinkTo(suspect.entry.url.clone()), is_file: false })
}
