//! How a request for a page ended.

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;

use super::lanes::Share;
use crate::extract::{Kind, Visible, Words};
use crate::fetch::{Failure, Validators};
use crate::frontier::{Batch, Link, Time};
use crate::learn::{Content, Label, Rule, Sighting, Visit};
use crate::normalize::Fingerprint;
use crate::output::{Attachments, Page};
use crate::policy::{OutsideHost, SeedCount};
use crate::refresh::{Claim, Owed, PageFacts, Scripts, TextHash, Version};
use crate::settings::Hashing;
use crate::stats::Via;

pub(super) struct Outcome {
    pub page: Page,
    /// Decompressed. It and the headers are empty unless the caller receives pages.
    pub body: Bytes,
    pub headers: Vec<(String, String)>,
    /// The hash of a successful page's body.
    pub content: Option<Fingerprint>,
    /// What a reader sees of it, if that was read.
    pub visible: Option<Visible>,
    /// The words of that, or of a short answer in plain text or JSON.
    pub words: Option<Words>,
    /// Whether it has so many links that most have gone ahead of it, in portions.
    pub has_portions: bool,
    /// The hash of that text, or of a feed.
    pub text: Option<Fingerprint>,
    /// These two are for comparing it with its last visit.
    pub text_by_version_2: Option<TextHash>,
    pub fields: Option<TextHash>,
    /// What its `No-Vary-Search` header says.
    pub declared: Option<Rule>,
    /// Those by which later pages and runs can find it, besides the labels of learning.
    pub labels: Vec<Label>,
    pub validators: Validators,
    pub sets_cookie: bool,
    /// For a sitemap that is read again, the pages that it says have changed lately.
    pub claims: Vec<Claim>,
    /// Those that have passed the policy. The batch's counts have the others, and the bytes received.
    pub links: Batch,
    pub left_out: LeftOut,
    /// What the visit was to get, if the page is known.
    pub owed: Owed,
    pub attachments: Attachments,
    pub retry_after: Option<Duration>,
    /// The page is what came of a body before its connection failed.
    pub broke_off: bool,
    /// The path of a folder that, by the look of this page, may answer every path.
    pub suspected_trap: Option<String>,
    /// If it links to its own URL with a higher number, the hash of what it shows besides.
    pub list_page: Option<u64>,
    /// If it has not been rendered, and its host's pages may be.
    pub candidate: Option<Candidate>,
    /// If it has been rendered for `--render auto`.
    pub rendered_kind: Option<Kind>,
    /// For a probe that has been rendered, the page as it was sent.
    pub as_sent: Option<Box<Outcome>>,
    /// When the response had come, which may be long before it was read.
    pub received_at: Time,
    pub server_address: Option<IpAddr>,
}

/// What its HTML tells of a page that may need a browser.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    /// `None` unless it has a script, and `--render auto` is to choose.
    pub kind: Option<Kind>,
    pub is_shell: bool,
}

/// What is known of a page's links that were not taken, besides their counts.
#[derive(Default)]
pub(super) struct LeftOut {
    /// The seeds when its links were read. `None` if it has none.
    pub seeds: Option<SeedCount>,
    /// Of the links outside the scope. `None` if they are too many.
    pub outside_hosts: Option<Vec<OutsideHost>>,
    pub is_html: bool,
    pub has_unselected_links: bool,
    pub may_have_assets: bool,
    pub may_lead_to_sitemaps: bool,
    pub scripts: Scripts,
}

/// Roughly the memory of a field, which is a text, or a list of texts or of items.
fn bytes_of(field: &Value) -> usize {
    match field {
        Value::Array(texts) => texts.iter().map(bytes_of).sum(),
        Value::Object(item) => item.iter().map(|(name, cell)| size_of::<Value>() + name.len() + bytes_of(cell)).sum(),
        _ => size_of::<Value>() + field.as_str().map_or(0, str::len),
    }
}

impl Outcome {
    pub fn of(page: Page) -> Self {
        Self {
            page,
            body: Bytes::new(),
            headers: Vec::new(),
            content: None,
            visible: None,
            words: None,
            has_portions: false,
            text: None,
            text_by_version_2: None,
            fields: None,
            declared: None,
            labels: Vec::new(),
            validators: Validators::default(),
            sets_cookie: false,
            claims: Vec::new(),
            links: Batch::new(Via::Link),
            left_out: LeftOut::default(),
            owed: Owed::default(),
            attachments: Attachments::default(),
            retry_after: None,
            broke_off: false,
            suspected_trap: None,
            list_page: None,
            candidate: None,
            rendered_kind: None,
            as_sent: None,
            received_at: Time::ZERO,
            server_address: None,
        }
    }

    pub fn failed(mut page: Page, failure: Failure) -> Self {
        page.fail(failure);
        Self::of(page)
    }

    /// What can be learned from, which is a successful page that has come whole.
    pub fn sighting(&self) -> Option<Sighting<'_>> {
        let Page { url, referrer, canonical, truncated, error, .. } = &self.page;
        let body = self.content.filter(|_| !truncated && error.is_none())?.short();
        let content = Content {
            body,
            visible: self.visible.and_then(|visible| visible.whole).map(Fingerprint::short),
            // A server may answer every path with one static file, whose text was not read.
            may_be_shell: self.visible.is_none_or(|visible| visible.may_be_shell),
        };
        let visit = Visit { url, referrer: referrer.as_deref() };
        Some(Sighting { visit, content, canonical: canonical.as_deref(), declared: self.declared.as_ref() })
    }

    /// What it shows of its page. `selector` is that of `--content`.
    pub fn version(&self, selector: Option<&str>) -> Version {
        if self.broke_off {
            return Version::FAILED;
        }
        let is_blank = self.page.bytes == 0 || self.visible.is_some_and(|visible| visible.is_blank);
        let mut version =
            Version::of(&self.page, self.text.map(|text| TextHash::new(text, selector, Hashing::Version3)));
        version.text_by_version_2 = self.text_by_version_2;
        version.fields = self.fields;
        version.blank_if(is_blank)
    }

    /// `None` if the visit has failed, and so has taken nothing.
    pub fn facts(&self) -> Option<PageFacts> {
        let LeftOut { is_html, has_unselected_links, may_have_assets, may_lead_to_sitemaps, .. } = self.left_out;
        let page = Some(&self.page).filter(|page| !page.failed())?;
        Some(PageFacts {
            skips: PageFacts::skips_in(&self.links.counts),
            outside_hosts: self.left_out.outside_hosts.clone(),
            has_unselected_links,
            may_have_assets,
            may_lead_to_sitemaps,
            has_content: is_html && !page.is_dead(),
            has_links: !page.is_dead() && (page.links > 0 || page.redirect_to.is_some()),
            is_truncated: page.truncated && !page.is_dead(),
            scripts: self.left_out.scripts,
        })
    }

    /// Roughly the memory that it holds.
    pub fn bytes(&self) -> usize {
        let fields = self.page.fields.values().map(bytes_of).sum::<usize>();
        let links = self.links.text.len() + self.links.links.len() * size_of::<Link>();
        let claims = self.claims.iter().map(|claim| size_of::<Claim>() + claim.url.len()).sum::<usize>();
        self.body.len() + self.attachments.bytes() + fields + links + claims
    }
}

/// An outcome on its way to the coordinator.
pub(super) struct Visited {
    pub outcome: Box<Outcome>,
    /// The outcome counts against the budget until it is recorded.
    _share: Option<Share>,
}

impl Visited {
    pub fn new(outcome: Outcome, share: Share) -> Self {
        Self { outcome: outcome.into(), _share: Some(share) }
    }

    pub fn failed(page: Page, failure: Failure) -> Self {
        Self { outcome: Outcome::failed(page, failure).into(), _share: None }
    }
}
