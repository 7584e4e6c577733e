//! Trying another spelling of a key, when a client has missed the page under the first.
//!
//! robots.txt may forbid `/a?sid=1` and allow `/a`, and `/a?utm_source=x` may redirect to `/a`. In both cases the spelling
//! that gives the page is a duplicate, so the item has to take it over. Until its page is got, an item therefore keeps a
//! few spare spellings, and those that were missed. The key itself is always a spare one, so most duplicates need no row.

use url::Url;

use super::identity::Identity;
use super::rows::{ItemRow, Spellings};
use super::types::{Keys, Miss};
use crate::normalize::KeyRules;

/// The most spare spellings. A site that redirects to ever new ones is followed twice as far.
const MAX_SPARE: usize = 4;
const MAX_MISSED: usize = 2 * MAX_SPARE;

/// What a put does to an item, by its spelling.
#[derive(PartialEq)]
pub(super) enum Verdict {
    /// Nothing.
    Ignore,
    /// It changes only the item's spellings.
    Note,
    /// The item has another URL now, which is due.
    TryAnother,
    /// It makes its change.
    Change,
}

/// An item's row, and the spelling of a put for it.
pub(super) struct Meeting<'a> {
    row: &'a mut ItemRow,
    rules: &'a KeyRules,
    spelling: &'a str,
    own_spelling: String,
    key: String,
}

/// The WHATWG form of `url`, and its key.
fn spelling_and_key(url: &str, rules: &KeyRules) -> Option<(String, String)> {
    let Identity { web_url, other_key, .. } = Identity::of(url, Keys::Url, rules).ok()?;
    let spelling = web_url?.into_owned();
    Some((spelling.clone(), other_key.unwrap_or(spelling)))
}

impl<'a> Meeting<'a> {
    /// `None` if the item can have no other spelling.
    pub fn new(row: &'a mut ItemRow, put: &'a Identity, rules: &'a KeyRules) -> Option<Self> {
        let (own_spelling, key) = spelling_and_key(&row.url, rules).filter(|_| !row.is_exact)?;
        Some(Self { row, rules, spelling: put.web_url.as_deref()?, own_spelling, key })
    }

    fn was_missed(&self, spelling: &str) -> bool {
        self.row.spellings.as_ref().is_some_and(|spellings| spellings.missed.iter().any(|missed| missed == spelling))
    }

    fn spellings(&mut self) -> &mut Spellings {
        self.row.spellings.get_or_insert_default()
    }

    /// The spelling has been discovered.
    pub fn discover(mut self, is_leased: bool) -> Verdict {
        let spelling = self.spelling.to_owned();
        if spelling == self.own_spelling || self.was_missed(&spelling) {
            Verdict::Ignore
        } else if self.was_missed(&self.own_spelling) {
            self.try_instead(Some(spelling)).unwrap_or(Verdict::Ignore)
        } else if spelling == self.key && is_leased {
            // This is how a redirect looks, from a client that does not report its misses.
            self.spellings().is_doubted = true;
            Verdict::Note
        } else if spelling != self.key && self.row.place.is_some() {
            let spare = &mut self.spellings().spare;
            if spare.len() >= MAX_SPARE || spare.contains(&spelling) {
                return Verdict::Ignore;
            }
            spare.push(spelling);
            Verdict::Note
        } else {
            Verdict::Ignore
        }
    }

    /// A client has scheduled or completed the item under the spelling.
    pub fn report(mut self, miss: Option<&Miss>) -> Verdict {
        if self.spelling != self.own_spelling && self.was_missed(self.spelling) {
            // It has sent that again.
            return Verdict::Ignore;
        }
        let is_doubted = self.row.spellings.as_ref().is_some_and(|spellings| spellings.is_doubted);
        let target = match miss {
            Some(Miss::Redirected(location)) if let Some(target) = self.spelling_of_key(location) => Some(target),
            Some(Miss::Forbidden) => None,
            _ if is_doubted => Some(self.key.clone()),
            _ => {
                self.row.spellings = None;
                return Verdict::Change;
            }
        };
        if !self.was_missed(&self.own_spelling) {
            let own_spelling = self.own_spelling.clone();
            self.spellings().missed.push(own_spelling);
        }
        self.spellings().is_doubted = false;
        let spare = self.spellings().spare.clone();
        let next = target.into_iter().chain(spare).chain([self.key.clone()]).find(|next| !self.was_missed(next));
        self.try_instead(next).unwrap_or(Verdict::Change)
    }

    /// Where a redirect to `location` leads, if that is a spelling of the item's key.
    fn spelling_of_key(&self, location: &str) -> Option<String> {
        let target = Url::parse(self.spelling).ok()?.join(location).ok()?;
        spelling_and_key(target.as_str(), self.rules).filter(|(_, key)| *key == self.key).map(|(spelling, _)| spelling)
    }

    /// `None` if there is nothing more to try.
    fn try_instead(&mut self, spelling: Option<String>) -> Option<Verdict> {
        let spellings = self.spellings();
        let spelling = spelling.filter(|_| spellings.missed.len() < MAX_MISSED)?;
        spellings.spare.retain(|spare| *spare != spelling);
        self.row.url = spelling;
        Some(Verdict::TryAnother)
    }
}
