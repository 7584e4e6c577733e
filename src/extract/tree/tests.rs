use super::reference::{assert_same_matches, assert_same_tree};
use super::*;
use crate::testing::pick;

const NAMES: &str = "html head body base link meta title style noframes script noscript template section div address \
    dialog p p h1 h2 pre form ul ol li li dd dt button a b i font object table table caption colgroup col tbody thead tr \
    td td th br img hr input textarea iframe select option optgroup ruby rt rp svg math foreignObject desc g mi span \
    span x-y DIV";
const ATTRIBUTES: [&str; 9] =
    ["", "", "", "", " class='y &amp;'", " ID=x id=z", " type=hidden color", " xlink:href='a\r\nb'", "/"];
const OTHERS: [&str; 12] =
    ["x", " ", "\n", "\r\n", " y&lt;", "&#32;", "<!---->", "<!doctype html>", "<![CDATA[&amp;]]>", "< ", "é", "<?x>"];

/// Mostly well nested, as pages are, and made of a few names so that each meets the others.
fn generated_page(rng: &mut fastrand::Rng) -> String {
    let all_names = Vec::from_iter(NAMES.split(' '));
    let names = Vec::from_iter((0..rng.usize(2..12)).map(|_| pick(rng, &all_names)));
    let mut page = String::from(pick(rng, &["", "<!DOCTYPE html>", "<table><td>", "<head>"]));
    let mut open = Vec::new();
    for _ in 0..rng.usize(..24) {
        match rng.u8(..10) {
            0..4 => page += &format!("<{}{}>", open.push_mut(pick(rng, &names)), pick(rng, &ATTRIBUTES)),
            4..7 => page.extend(open.pop().map(|name| format!("</{name}>"))),
            7 => page += &format!("</{}>", pick(rng, &names)),
            _ => page += pick(rng, &OTHERS),
        }
    }
    page
}

#[test]
fn generated_pages_have_the_tree_and_the_matches_that_scraper_gives() {
    const PAGES: usize = 20_000;
    let mut rng = fastrand::Rng::with_seed(1);
    let mut quick_trees = 0;
    for round in 0..PAGES {
        let page = generated_page(&mut rng);
        quick_trees += usize::from(assert_same_tree(&page));
        if round % 20 == 0 {
            assert_same_matches(&page);
        }
    }
    assert!(quick_trees > PAGES / 2, "{quick_trees}");
}

#[test]
fn an_element_is_written_as_scraper_writes_it() {
    let page =
        "<p title='\"<&nbsp;' class=a class=b>1 &amp;&lt;&nbsp;\"<br><!----><style>a>b{}</style><svg><link/></svg>";
    assert_eq!(Tree::parse(page, false).root().html(), scraper::Html::parse_document(page).root_element().html());
}

#[test]
fn markup_that_a_browser_rearranges_has_the_browsers_tree() {
    for (page, expected) in [
        ("<p><b>1<p>2", "<p><b>1</b></p><p><b>2</b></p>"),
        ("<table>1<td>2</table>", "1<table><tbody><tr><td>2</td></tr></tbody></table>"),
        ("<a>1<div>2</a>3</div>", "<a>1</a><div><a>2</a>3</div>"),
    ] {
        assert_eq!(
            Tree::parse(page, false).root().html(),
            format!("<html><head></head><body>{expected}</body></html>")
        );
    }
}

#[test]
fn a_page_past_a_limit_has_only_its_start() {
    let long_link = format!("<p><a href={}>", "x".repeat(100_000));
    for page in ["<div>".repeat(2000), "<br>".repeat(110_000), long_link + &"<p>x".repeat(1000)] {
        assert!(Tree::parse(&page, true).limit_passed.is_some(), "{}", &page[..20]);
    }
}
