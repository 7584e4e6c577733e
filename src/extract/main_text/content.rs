//! Which parts of a page are its content.
//!
//! It starts from the page's `main`, or from all of it, and drops what is plainly something else. Only a page that says it
//! is an article is narrowed to its prose.

use foldhash::HashSet;

use super::clutter::{Kind, says_folded};
use super::outline::{Amount, Outline, Part};
use crate::extract::tree::{Element, ElementId};

/// With more than this share of the text, a part is no clutter, whatever it is called.
const MOST_CLUTTER_SHARE: f64 = 0.7;
/// Nor is one that only has the name of clutter, and is mostly prose of this many letters.
const MOST_CLUTTER_PROSE: u32 = 1500;
/// A `main` with less of the text is passed over.
const LEAST_MAIN_SHARE: f64 = 0.5;
/// Comments are the content of a page that has fewer letters besides.
const LEAST_LETTERS_BESIDE_COMMENTS: u32 = 500;
/// An article's body has at least these shares of the prose, and of all the text.
const BODY_PROSE_SHARE: f64 = 0.7;
const BODY_TEXT_SHARE: f64 = 0.5;
/// A shorter button is a control, and a longer one may be a question that unfolds.
const MOST_CONTROL_LETTERS: u32 = 20;
/// A shorter form is only its labels, and a shorter `noscript` only asks for scripts.
const MOST_NOTICE_LETTERS: u32 = 200;

pub(super) struct Content<'a> {
    pub parts: Vec<Element<'a>>,
    /// The elements within them that are not content.
    pub left_out: HashSet<ElementId>,
}

/// What a page says that it is, for search engines. If it says several, the one that is first here counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Genre {
    Thread,
    Article,
    Product,
    Unknown,
}

/// The places of a page's `main` and of its first heading.
#[derive(Clone, Copy)]
struct Landmarks {
    main: Option<usize>,
    title: Option<usize>,
}

fn share(part: u32, whole: u32) -> f64 {
    f64::from(part) / f64::from(whole.max(1))
}

impl<'a> Content<'a> {
    pub fn of_chosen(page: Element<'a>, chosen: &[Element<'a>]) -> Self {
        Self { parts: chosen.to_vec(), left_out: Outline::of(page).unseen }
    }

    pub fn of(page: Element<'a>) -> Self {
        let mut outline = Outline::of(page);
        let genre = Genre::of(page);
        let landmarks = Landmarks::of(&outline);
        drop_clutter(&mut outline, landmarks);
        let text_of = |place: usize| outline.parts[place].amount.outside_links();
        let main = landmarks.main.filter(|&main| share(text_of(main), text_of(0)) >= LEAST_MAIN_SHARE);
        let mut root = main.unwrap_or(0);
        let amount = outline.parts[root].amount;
        outline.drop_within(root, |outline, place| {
            let part = &outline.parts[place];
            is_control(part, &outline.parts[part.parent]) || (main.is_none() && is_header_of_site(part, amount))
        });
        if matches!(genre, Genre::Article | Genre::Product) {
            drop_comments(&mut outline, root, landmarks.title);
        }
        if genre == Genre::Article {
            root = body_of_article(&outline, root);
        }

        let lost_title = landmarks.title.filter(|&title| !outline.within(root).any(|place| place == title));
        let parts = lost_title.into_iter().chain([root]).map(|place| outline.parts[place].element).collect();
        let mut left_out = outline.unseen;
        left_out.extend(outline.parts.iter().filter(|part| part.is_dropped).map(|part| part.element.id()));
        Self { parts, left_out }
    }
}

impl Genre {
    fn of(page: Element) -> Self {
        page.elements().map(Self::said_by).min().unwrap_or(Self::Unknown)
    }

    /// Open Graph and JSON-LD say it.
    fn said_by(element: Element) -> Self {
        let value = |name| element.attribute(name);
        let mentions = |types: &[&str]| element.texts().any(|json| types.iter().any(|name| json.contains(name)));
        match element.name() {
            "meta" if value("property") == Some("og:type") => match value("content") {
                Some("article") => Self::Article,
                Some("product") => Self::Product,
                _ => Self::Unknown,
            },
            "script" if value("type") != Some("application/ld+json") => Self::Unknown,
            "script" if mentions(&["DiscussionForumPosting", "QAPage"]) => Self::Thread,
            "script" if mentions(&["Article\"", "BlogPosting\""]) => Self::Article,
            "script" if mentions(&["\"Product\""]) => Self::Product,
            _ => Self::Unknown,
        }
    }
}

impl Landmarks {
    fn of(outline: &Outline) -> Self {
        let with_text = || (0..outline.parts.len()).filter(|&place| outline.parts[place].amount.letters > 0);
        let mains = with_text().filter(|&place| outline.parts[place].kind == Kind::Main);
        let main = mains.max_by_key(|&place| outline.parts[place].amount.letters);
        let titles = || with_text().filter(|&place| outline.parts[place].name() == "h1");
        let title_in_main = main.and_then(|main| titles().find(|&title| outline.holds(main, Some(title))));
        Self { main, title: title_in_main.or_else(|| titles().next()) }
    }
}

fn drop_clutter(outline: &mut Outline, Landmarks { main, title }: Landmarks) {
    let scope = main.unwrap_or(0);
    let text_of_scope = outline.parts[scope].amount.outside_links();
    outline.drop_within(0, |outline, place| {
        let Part { kind, amount, .. } = outline.parts[place];
        let share_of_text = share(amount.outside_links(), text_of_scope);
        let is_most = share_of_text > MOST_CLUTTER_SHARE && outline.holds(scope, Some(place));
        let is_prose =
            amount.in_prose > MOST_CLUTTER_PROSE && share(amount.in_prose, amount.letters) > BODY_PROSE_SHARE;
        let has_title = outline.holds(place, title);
        match kind {
            _ if outline.holds(place, main) => false,
            Kind::Notice => !has_title,
            Kind::Clutter => !is_most,
            // In a manual, any word can be the name of what a part explains.
            Kind::NamedClutter => !(is_most || is_prose || amount.in_code > 0 || (has_title && share_of_text > 0.1)),
            Kind::Other | Kind::Comments | Kind::Main => false,
        }
    });
}

/// Some forums call a thread an article, so they stay if they are nearly all that `root` has.
fn drop_comments(outline: &mut Outline, root: usize, title: Option<usize>) {
    let are_comments =
        |outline: &Outline, place: usize| outline.parts[place].kind == Kind::Comments && !outline.holds(place, title);
    let mut letters_besides = outline.parts[root].amount.outside_links();
    let mut counted_until = 0;
    for place in outline.within(root).filter(|&place| are_comments(outline, place)) {
        if place >= counted_until {
            letters_besides -= outline.parts[place].amount.outside_links();
            counted_until = outline.parts[place].end;
        }
    }
    if letters_besides > LEAST_LETTERS_BESIDE_COMMENTS {
        outline.drop_within(root, are_comments);
    }
}

fn is_control(part: &Part, parent: &Part) -> bool {
    let Amount { letters, in_prose, .. } = part.amount;
    match part.name() {
        "button" => {
            let button = part.element;
            let is_title =
                matches!(parent.name(), "h2" | "h3" | "h4" | "h5" | "h6" | "dt" | "th") || says_folded(button);
            // One that cannot be pressed tells a state, such as "Sold out".
            letters < MOST_CONTROL_LETTERS && !is_title && button.attribute("disabled").is_none()
        }
        // A shop often has the price in the form for ordering.
        "form" => {
            letters < MOST_NOTICE_LETTERS
                && in_prose == 0
                && !part.element.texts().any(|text| text.contains(char::is_numeric))
        }
        "noscript" => {
            letters < MOST_NOTICE_LETTERS && part.element.texts().any(|text| text.to_lowercase().contains("script"))
        }
        _ => false,
    }
}

/// It is told from an article's by its links. `page` is the amount of the whole.
fn is_header_of_site(part: &Part, page: Amount) -> bool {
    let is_small = share(part.amount.outside_links(), page.outside_links()) < 0.3;
    part.name() == "header" && is_small && share(part.amount.in_links, part.amount.letters) > 0.3
}

/// The deepest part that has most of the prose in `root`, and is not just one stretch of it.
fn body_of_article(outline: &Outline, mut root: usize) -> usize {
    let whole = outline.parts[root].amount;
    let has_most = |&place: &usize| {
        let Amount { letters, in_prose, in_code, .. } = outline.parts[place].amount;
        share(in_prose, whole.in_prose) >= BODY_PROSE_SHARE
            && share(letters, whole.letters) >= BODY_TEXT_SHARE
            && in_code == whole.in_code
    };
    while let Some(child) = outline.children(root).find(has_most) {
        let inner = &outline.parts[child];
        let is_more_of_it = |sibling: &Part| {
            let is_alike = sibling.name() == inner.name() && sibling.element.classes().eq(inner.element.classes());
            sibling.amount.in_prose > 0 && (is_alike || matches!(sibling.name(), "p" | "ul" | "ol" | "dl" | "table"))
        };
        let is_container = matches!(inner.name(), "body" | "div" | "section" | "article" | "main" | "form")
            || inner.name().contains('-');
        if !is_container
            || outline.children(root).any(|sibling| sibling != child && is_more_of_it(&outline.parts[sibling]))
        {
            break;
        }
        root = child;
    }
    root
}
