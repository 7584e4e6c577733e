//! Whether a page has changed between two visits.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::fetch::Validators;
use crate::normalize::Fingerprint;
use crate::settings::{Hashing, Intake};
use crate::stats::Finding;
use crate::{KeyRules, Page};

/// The hash of a page's text or of its fields, and of the selectors and rules by which that was made.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TextHash {
    selector: u32,
    text: u64,
}

/// What one visit has shown of a page. The order of the fields is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Version {
    /// `None` if the visit has failed.
    status: Option<u16>,
    is_html: bool,
    /// Hashes.
    redirect: Option<u64>,
    text: Option<TextHash>,
    body: Option<u64>,
    /// It is a success that shows nothing. That is known only of the visit at hand.
    #[serde(skip)]
    is_blank: bool,
    /// Its text as version 2 would have hashed it, if the last visit has such a hash. That too is known only of the
    /// visit at hand.
    #[serde(skip)]
    pub text_by_version_2: Option<TextHash>,
    /// Of the user's fields. A memo stores it apart, since earlier ones lack it.
    #[serde(skip)]
    pub fields: Option<TextHash>,
}

fn hash(text: &str) -> u64 {
    Fingerprint::of(text.as_bytes()).short()
}

/// A redirect may add a session or a tracking parameter. The crawl's own key rules are not used, since they can change.
fn hash_of_target(url: &str) -> u64 {
    static KEYS: LazyLock<KeyRules> = LazyLock::new(KeyRules::default);
    KEYS.fingerprint_text(url).map_or_else(|| hash(url), |key| key.short())
}

fn from_hexadecimal(digits: &str) -> Option<u64> {
    u128::from_str_radix(digits, 16).ok().map(|bits| bits as u64)
}

impl TextHash {
    pub fn new(text: Fingerprint, selector: Option<&str>, hashing: Hashing) -> Self {
        Self { selector: Self::tag(selector, hashing), text: text.short() }
    }

    pub(super) fn parse(digits: &str, selector: Option<&str>, hashing: Hashing) -> Option<Self> {
        Some(Self { selector: Self::tag(selector, hashing), text: from_hexadecimal(digits)? })
    }

    /// `None` if `intake` asks for no fields.
    pub fn of_fields(page: &Page, intake: &Intake) -> Option<Self> {
        let values: Vec<_> = intake.field_names().map(|name| page.fields.get(name)).collect();
        let json = serde_json::to_vec(&values).ok().filter(|_| !values.is_empty())?;
        Some(Self::new(Fingerprint::of(&json), Some(&intake.fields.join("\n")), intake.hashing))
    }

    fn tag(selector: Option<&str>, hashing: Hashing) -> u32 {
        selector.map_or(0, hash) as u32 ^ hashing as u32
    }

    /// `None` if they were made in different ways.
    fn differs_from(self, other: Option<Self>) -> Option<bool> {
        other.filter(|other| other.selector == self.selector).map(|other| other.text != self.text)
    }
}

impl Version {
    pub const FAILED: Self = Self {
        status: None,
        is_html: false,
        redirect: None,
        text: None,
        body: None,
        is_blank: false,
        text_by_version_2: None,
        fields: None,
    };

    pub fn of(page: &Page, text: Option<TextHash>) -> Self {
        let content_type = page.content_type.as_deref().unwrap_or_default().to_ascii_lowercase();
        Self {
            status: page.status.filter(|_| !page.failed()),
            is_html: content_type.contains("html") || (text.is_some() && !content_type.contains("xml")),
            redirect: page.redirect_to.as_deref().map(hash_of_target),
            text,
            // The start of a file does not speak for the rest.
            body: page.content_hash.as_deref().filter(|_| !page.truncated).and_then(from_hexadecimal),
            ..Self::FAILED
        }
    }

    pub fn blank_if(self, shows_nothing: bool) -> Self {
        Self { is_blank: shows_nothing && self.is_success(), ..self }
    }

    pub(super) fn has_text_by_version_2(&self, selector: Option<&str>) -> bool {
        self.text.is_some_and(|hash| hash.selector == TextHash::tag(selector, Hashing::Version2))
    }

    pub(super) fn is_blank(&self) -> bool {
        self.is_blank
    }

    pub(super) fn has_failed(&self) -> bool {
        self.status.is_none()
    }

    pub(super) fn is_success(&self) -> bool {
        matches!(self.status, Some(200..300))
    }

    pub(super) fn is_html(&self) -> bool {
        self.is_html
    }

    pub(super) fn is_redirect(&self) -> bool {
        self.redirect.is_some()
    }

    /// Whether it has the same status as `other`, and leads to the same place.
    pub(super) fn answers_like(&self, other: &Self) -> bool {
        self.status == other.status && self.redirect == other.redirect
    }

    pub(super) fn is_dead(&self) -> bool {
        self.status.is_none_or(|status| status >= 400)
    }

    pub(super) fn is_not_modified(&self) -> bool {
        self.status == Some(304)
    }

    fn is_gone(&self) -> bool {
        matches!(self.status, Some(404 | 410))
    }

    pub(super) fn has_bytes_of(&self, other: &Self) -> bool {
        self.body.is_some() && self.body == other.body
    }

    /// Whether `later` may have other fields, and that cannot be told, since they were taken in another way.
    pub(super) fn may_have_other_fields(&self, later: &Self) -> bool {
        later.fields.is_some_and(|fields| fields.differs_from(self.fields).is_none()) && !self.has_bytes_of(later)
    }

    /// Whether `later` can be compared with future versions in a way that this one cannot.
    pub(super) fn tells_less_than(&self, later: &Self) -> bool {
        let selector = |version: &Self| [version.text, version.fields].map(|hash| hash.map(|hash| hash.selector));
        later.is_success() && (selector(self) != selector(later) || self.body.is_none()) && later.status == self.status
    }

    /// What has happened to the page, if a `later` visit shows this. Each comes with its validators.
    pub(super) fn compare(&self, validators: &Validators, later: &Self, later_validators: &Validators) -> Finding {
        let differs = match later.status {
            None => return Finding::Failed,
            Some(304) => false,
            _ if later.is_gone() => return if self.is_gone() { Finding::Unchanged } else { Finding::Gone },
            _ if later.is_success() && (self.is_gone() || self.has_failed()) => return Finding::New,
            _ if !later.answers_like(self) => true,
            _ if !later.is_success() => false,
            _ => match self.content_differs(validators, later, later_validators) {
                Some(differs) => differs,
                None => return Finding::NotCompared,
            },
        };
        if differs { Finding::Changed } else { Finding::Unchanged }
    }

    /// `None` if that cannot be told.
    fn content_differs(&self, validators: &Validators, later: &Self, later_validators: &Validators) -> Option<bool> {
        if self.has_bytes_of(later) {
            return Some(false);
        }
        if self.fields.and_then(|before| before.differs_from(later.fields)) == Some(true) {
            return Some(true);
        }
        if let (Some(before), Some(_)) = (self.text, later.text) {
            return before.differs_from(later.text).or(before.differs_from(later.text_by_version_2));
        }
        // The bytes of a page that a program makes may differ each time.
        let is_static_file = validators.has_both();
        if self.is_html && later.is_html && !is_static_file {
            return None;
        }
        if self.body.is_some() && later.body.is_some() {
            return Some(true);
        }
        // A large file is not downloaded unless the run refreshes.
        let differ = |before: &Option<String>, now: &Option<String>| Some(before.as_ref()? != now.as_ref()?);
        differ(&validators.etag, &later_validators.etag)
            .or_else(|| differ(&validators.last_modified, &later_validators.last_modified))
    }
}

#[test]
fn each_kind_of_change_is_told() {
    let page = Version { status: Some(200), is_html: true, body: Some(1), ..Version::FAILED };
    let html =
        |body, selector, text| Version { body: Some(body), text: Some(TextHash { selector, text }), ..page.clone() };
    let file = |body| Version { is_html: false, body, ..page.clone() };
    let status = |status| Version { status, body: Some(9), ..page.clone() };
    let redirect = |target| Version { redirect: Some(target), ..status(Some(301)) };
    let upgraded =
        |old_text| Version { text_by_version_2: Some(TextHash { selector: 0, text: old_text }), ..html(2, 1, 8) };
    let with_fields = |body, selector, text| Version { fields: Some(TextHash { selector, text }), ..html(body, 0, 7) };
    let none = Validators::default();
    for (before, now, expected) in [
        (html(1, 0, 7), html(2, 0, 7), Finding::Unchanged),
        (html(1, 0, 7), html(2, 0, 8), Finding::Changed),
        (html(1, 0, 7), html(2, 5, 8), Finding::NotCompared),
        (html(1, 0, 7), html(1, 5, 8), Finding::Unchanged),
        (html(1, 0, 7), upgraded(7), Finding::Unchanged),
        (html(1, 0, 7), upgraded(6), Finding::Changed),
        (with_fields(1, 3, 1), with_fields(2, 3, 2), Finding::Changed),
        (with_fields(1, 3, 1), with_fields(2, 4, 2), Finding::Unchanged),
        (page.clone(), html(2, 0, 7), Finding::NotCompared),
        (file(Some(1)), file(Some(2)), Finding::Changed),
        (file(None), file(Some(2)), Finding::NotCompared),
        (page.clone(), status(Some(304)), Finding::Unchanged),
        (page.clone(), status(None), Finding::Failed),
        (page.clone(), status(Some(403)), Finding::Changed),
        (page.clone(), status(Some(410)), Finding::Gone),
        (status(Some(404)), status(Some(410)), Finding::Unchanged),
        (status(Some(404)), page.clone(), Finding::New),
        (status(None), page.clone(), Finding::New),
        (redirect(1), redirect(1), Finding::Unchanged),
        (redirect(1), redirect(2), Finding::Changed),
    ] {
        assert_eq!(before.compare(&none, &now, &none), expected, "{before:?} {now:?}");
    }
    let tagged = |etag: &str| Validators { etag: Some(etag.into()), last_modified: Some("then".into()) };
    assert_eq!(page.compare(&tagged("1"), &html(2, 0, 7), &tagged("2")), Finding::Changed);
    assert_eq!(file(None).compare(&tagged("1"), &file(Some(2)), &tagged("2")), Finding::Changed);
    assert_eq!(file(None).compare(&tagged("1"), &file(Some(2)), &tagged("1")), Finding::Unchanged);
}
