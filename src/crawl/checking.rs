//! What reading a response adds when the crawl is a check of links.

use super::outcome::Outcome;
use crate::Page;
use crate::extract::{LinkKind, Markup};
use crate::normalize::{Anchors, Parts, Resolver};
use crate::output::{CheckNotes, Series, Traits};
use crate::policy::catch_all::folder_of;
use crate::settings::Check;

/// `markup` has the links that are to be checked, and `refresh` is where the page sends its readers.
pub(super) fn notes_of_page(page: &Page, markup: &Markup, refresh: Option<&str>, resolver: &Resolver) -> CheckNotes {
    let traits = Traits {
        anchors: (!page.truncated).then(|| Anchors::new(markup.anchors.iter().map(AsRef::as_ref))),
        asks_for_password: markup.asks_for_password,
        has_page_links: markup.has_page_links(),
        forwards_to: refresh.and_then(|href| resolver.resolve(href).ok()).map(Into::into),
        ..Traits::default()
    };
    CheckNotes::new(traits, &page.url, markup.links.iter().map(|(href, kind)| (href.as_ref(), *kind)), resolver)
}

/// For a sitemap, a style sheet or an SVG image.
pub(super) fn notes_of_list(page: &Page, urls: &[String], kind: LinkKind, resolver: &Resolver) -> CheckNotes {
    CheckNotes::new(Traits::default(), &page.url, urls.iter().map(|url| (url.as_str(), kind)), resolver)
}

pub(super) fn notes_of_redirect(location: &str) -> CheckNotes {
    let fragment = location.find('#').map(|hash| location[hash..].into());
    CheckNotes::of_traits(Traits { fragment, ..Traits::default() })
}

/// Call it once the text of `outcome` has been read.
pub(super) fn keep(mut notes: CheckNotes, outcome: &mut Outcome) {
    notes.traits.words = outcome.words;
    outcome.attachments.set(Series::Links, notes.to_bytes());
}

pub(super) fn made_up_url_beside(seed: Parts, check: &Check) -> String {
    seed.sibling(folder_of(seed.path())) + &check.made_up_name
}
