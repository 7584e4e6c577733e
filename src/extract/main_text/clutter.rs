//! What an element is, by its tag, its role, and the words of its classes and its id.

use foldhash::{HashMap, HashSet};

use crate::extract::text::{is_folded, is_hidden, is_never_shown};
use crate::extract::tree::Element;

/// If an element has several, the last here counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Other,
    /// Comments and reviews. They are an extra below an article or a product, and the content of a forum.
    Comments,
    /// Its name says that it is no content. That may also describe what it holds, as `has-sidebar` does.
    NamedClutter,
    /// Its tag or its role says so.
    Clutter,
    /// It is about cookies, and can have more text than its page.
    Notice,
    Main,
}

/// Whether no reader sees it. `unfolded` has the ids that buttons unfold.
pub(super) fn is_unseen(element: Element, unfolded: &HashSet<&str>) -> bool {
    let is_own_text = |texts: &[&str]| {
        let mut words = element.texts().map(str::trim).filter(|text| !text.is_empty()).take(2);
        words.next().is_some_and(|word| texts.contains(&word)) && words.next().is_none()
    };
    match element.name() {
        name if is_never_shown(name.as_bytes()) => true,
        "svg" | "select" | "input" | "textarea" | "canvas" | "object" => true,
        // A page may hide all of itself until its script has run.
        "body" | "main" => false,
        // The link to a heading's own place.
        "a" if element.attribute("href").is_some_and(|href| href.contains('#'))
            && is_own_text(&["¶", "§", "#", "🔗"]) =>
        {
            true
        }
        _ => {
            let is_unfolded = || element.attribute("id").is_some_and(|id| unfolded.contains(id));
            let follows_folded =
                || element.previous_element().is_some_and(|before| !is_hidden(before) && says_folded(before));
            is_hidden(element) && !is_unfolded() && !says_folded(element) && !follows_folded()
        }
    }
}

/// Whether it is, or belongs to, something that a click unfolds.
pub(super) fn says_folded(element: Element) -> bool {
    let says_so =
        |name: &str| element.attribute(name).is_some_and(|value| is_folded(name.as_bytes(), value.as_bytes()));
    ["hidden", "id", "role", "class"].into_iter().any(says_so)
}

/// `known` has the kinds of the classes so far, most of which a page has many times.
pub(super) fn kind_of<'a>(element: Element<'a>, known: &mut HashMap<&'a str, Kind>) -> Kind {
    let name = element.name();
    match name {
        "main" => return Kind::Main,
        "aside" if is_note(element) => return Kind::Other,
        "nav" | "aside" | "footer" | "dialog" => return Kind::Clutter,
        "html" | "body" => return Kind::Other,
        _ => {}
    }
    let by_role = element.attribute("role").map(kind_of_role);
    let by_classes = element.classes().map(|class| *known.entry(class).or_insert_with(|| kind_of_name(class)));
    // The id of a section or a heading is made from its title, which can be about anything.
    let has_telling_id = || {
        matches!(name, "div" | "ul" | "form" | "header" | "table")
            && !element.classes().any(|class| class.starts_with("sect"))
    };
    let by_id = element.attribute("id").filter(|_| has_telling_id()).map(kind_of_name);
    by_classes.chain(by_role).chain(by_id).max().unwrap_or(Kind::Other)
}

/// Manuals put their notes and footnotes in an `aside`.
fn is_note(aside: Element) -> bool {
    let names = ["note", "tip", "warning", "caution", "callout", "admonition", "topic", "starlight-aside"];
    aside.classes().chain(aside.attribute("role")).any(|class| names.iter().any(|name| class.contains(name)))
}

fn kind_of_role(role: &str) -> Kind {
    match role {
        "main" => Kind::Main,
        "navigation" | "banner" | "contentinfo" | "complementary" | "search" | "dialog" | "alertdialog" | "menu"
        | "menubar" | "toolbar" | "tooltip" => Kind::Clutter,
        _ => Kind::Other,
    }
}

/// The words of `cookie-notice`, `cookie_notice` or `cookieNotice`, in lower case and with single hyphens.
fn hyphenated(name: &str) -> String {
    let mut words = String::with_capacity(name.len() + 4);
    let mut last = b'-';
    for byte in name.bytes().map(|byte| if byte.is_ascii_alphabetic() { byte } else { b'-' }) {
        if byte.is_ascii_uppercase() && last.is_ascii_lowercase() {
            words.push('-');
        }
        if byte != b'-' || last != b'-' {
            words.push(byte.to_ascii_lowercase().into());
        }
        last = byte;
    }
    words
}

fn kind_of_name(name: &str) -> Kind {
    // Such a name is one of Tailwind's, and only has styles in it.
    if name.contains([':', '[']) {
        return Kind::Other;
    }
    let name = hyphenated(name);
    let mut all_words = Vec::with_capacity(8);
    all_words.extend(name.split(['-']));
    let words = || all_words.iter().copied();
    let pairs = || words().zip(words().skip(1));
    if words().any(|word| matches!(word, "has" | "with" | "no" | "is" | "not" | "accordion" | "faq"))
        || matches!(words().next(), Some("tag" | "category"))
    {
        Kind::Other
    } else if words()
        .any(|word| matches!(word, "cookie" | "cookies" | "consent" | "gdpr" | "onetrust" | "cookiebot" | "cky"))
    {
        Kind::Notice
    } else if words().any(is_clutter) || pairs().any(is_clutter_pair) {
        Kind::NamedClutter
    } else if words().any(|word| matches!(word, "comments" | "commentlist" | "disqus" | "reviews"))
        || pairs().any(|pair| pair == ("comment", "list"))
    {
        Kind::Comments
    } else {
        Kind::Other
    }
}

#[rustfmt::skip]
fn is_clutter(word: &str) -> bool {
    matches!(
        word,
        "nav" | "navbar" | "navigation" | "menu" | "megamenu" | "submenu" | "breadcrumb" | "breadcrumbs" | "pagination" | "pager"
            | "sidebar" | "footer" | "masthead" | "toolbar" | "topbar" | "drawer" | "offcanvas" | "dropdown"
            | "modal" | "tooltip"
            | "newsletter" | "subscribe" | "signup" | "login" | "share" | "sharing" | "social"
            | "related" | "recommended" | "recommendations" | "advertisement" | "ad" | "ads" | "promo"
            | "disclaimer" | "dialog" | "lightbox" | "trending" | "buttons" | "actions" | "controls" | "filters" | "facets"
    )
}

#[rustfmt::skip]
fn is_clutter_pair(words: (&str, &str)) -> bool {
    matches!(
        words,
        ("skip", "link" | "links" | "to") | ("message" | "user" | "post", "signature") | ("sr", "only") | ("visually", "hidden") | ("screen", "reader") | ("katex", "html")
            | ("site" | "global" | "main", "header") | ("comment", "respond" | "form") | ("author", "bio" | "box") | ("user", "extras")
    )
}
