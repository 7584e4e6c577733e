//! What scraper makes of a page, to test the scanner and the quick tree against.

use super::{Limits, Selector, Tree, by_scraper, quick};

#[rustfmt::skip]
const SELECTORS: [&str; 16] = [
    "title", "H1", "p, li", "a[href]", "[*|href]", "div > a", "b p", "p + *", "td ~ td", "[class~=y]", ".y, #x", ":root",
    "p:last-child", "li:nth-of-type(2n)", "div:has(> a)", ":empty",
];

pub(crate) fn tree(page: &str) -> Tree<'static> {
    by_scraper::build(page, Limits::FULL)
}

/// Checks that the quick tree of `page` is scraper's, and tells whether it has one.
pub(crate) fn assert_same_tree(page: &str) -> bool {
    let Ok(quick) = quick::build(page, Limits::FULL) else { return false };
    let reference = tree(page);
    assert_eq!(quick.root().html(), reference.root().html(), "{page:?}");
    let shape = |tree: &Tree| Vec::from_iter(tree.nodes.iter().map(|node| (node.kind, node.parent, node.end)));
    assert!(shape(&quick) == shape(&reference), "{page:?}");
    true
}

/// Checks that selectors match the same elements of our tree as of scraper's.
pub(crate) fn assert_same_matches(page: &str) {
    let ours = Tree::parse(page, false);
    let (theirs, None) = by_scraper::parse(page, Limits::FULL) else { return };
    let pairs = Vec::from_iter(ours.root().elements().zip(theirs.root_element().descendent_elements()));
    for css in SELECTORS {
        let selector = scraper::Selector::parse(css).expect("it is a selector");
        let expected = pairs.iter().filter(|(_, theirs)| selector.matches(theirs)).map(|(ours, _)| ours.id());
        let selector = Selector::parse(css).expect("it is a selector");
        assert!(selector.matches_in(ours.root()).map(|found| found.id()).eq(expected), "{css} in {page:?}");
    }
}
