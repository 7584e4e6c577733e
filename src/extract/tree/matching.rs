//! CSS selectors on our tree. scraper reads them, and Servo's `selectors`, which scraper also uses, matches them.

use html5ever::{Namespace, ns};
use scraper::selector::{CssLocalName, CssString, NonTSPseudoClass, Parser, PseudoElement, Simple};
use selectors::attr::{AttrSelectorOperation, CaseSensitivity, NamespaceConstraint};
use selectors::bloom::BloomFilter;
use selectors::matching::{
    ElementSelectorFlags, MatchingContext, MatchingForInvalidation, MatchingMode, NeedsSelectorFlags, QuirksMode,
    SelectorCaches, matches_selector_list,
};
use selectors::parser::ParseRelative;
use selectors::{Element as _, OpaqueElement, SelectorList};

use super::{Child, Element};

pub(crate) struct Selector(SelectorList<Simple>);

impl Selector {
    pub fn parse(css: &str) -> Option<Self> {
        SelectorList::parse(&Parser, &mut cssparser::Parser::new(css), ParseRelative::No).ok().map(Self)
    }

    /// The elements that match, among `scope` and those within it, in the order of the page.
    pub fn matches_in<'a>(&self, scope: Element<'a>) -> impl Iterator<Item = Element<'a>> {
        // With them, `:nth-child` does not count an element's siblings anew for each.
        let mut caches = SelectorCaches::default();
        let mut elements = scope.elements();
        std::iter::from_fn(move || {
            let mut context = MatchingContext::new(
                MatchingMode::Normal,
                None,
                &mut caches,
                QuirksMode::NoQuirks,
                NeedsSelectorFlags::No,
                MatchingForInvalidation::No,
            );
            context.scope_element = Some(scope.opaque());
            elements.find(|element| matches_selector_list(&self.0, element, &mut context))
        })
    }

    /// As [`Self::matches_in`], without the matches that lie in others.
    pub fn outermost_matches_in<'a>(&self, scope: Element<'a>) -> Vec<Element<'a>> {
        let mut matches: Vec<Element> = Vec::new();
        for element in self.matches_in(scope) {
            if !matches.last().is_some_and(|outer| outer.holds(element)) {
                matches.push(element);
            }
        }
        matches
    }
}

/// For a selector, what stands in it is no part of the page.
fn is_template(element: Element) -> bool {
    element.name() == "template" && element.is_html()
}

impl std::fmt::Debug for Element<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "<{}>", self.name())
    }
}

impl selectors::Element for Element<'_> {
    type Impl = Simple;

    fn opaque(&self) -> OpaqueElement {
        OpaqueElement::new(self.node())
    }

    fn parent_element(&self) -> Option<Self> {
        self.parent().filter(|&parent| !is_template(parent))
    }

    fn prev_sibling_element(&self) -> Option<Self> {
        self.previous_element()
    }

    fn next_sibling_element(&self) -> Option<Self> {
        self.later_siblings().find_map(Child::element)
    }

    fn first_element_child(&self) -> Option<Self> {
        self.child_elements().next().filter(|_| !is_template(*self))
    }

    fn is_empty(&self) -> bool {
        is_template(*self) || self.children().all(|child| matches!(child, Child::Comment))
    }

    fn is_root(&self) -> bool {
        self.parent().is_none()
    }

    /// It has the selector's names given in lower case, which those of SVG also are in this tree.
    fn is_html_element_in_html_document(&self) -> bool {
        true
    }

    fn has_local_name(&self, name: &CssLocalName) -> bool {
        self.name() == &*name.0
    }

    /// No prefix can be declared, so a selector can only ask for no namespace, and each element has one.
    fn has_namespace(&self, _: &Namespace) -> bool {
        false
    }

    fn is_same_type(&self, other: &Self) -> bool {
        self.name() == other.name() && self.is_html() == other.is_html()
    }

    fn attr_matches(
        &self,
        namespace: &NamespaceConstraint<&Namespace>,
        name: &CssLocalName,
        operation: &AttrSelectorOperation<&CssString>,
    ) -> bool {
        let value = match namespace {
            NamespaceConstraint::Any => self.attribute_in_any_namespace(&name.0),
            NamespaceConstraint::Specific(namespace) => self.attribute(&name.0).filter(|_| **namespace == ns!()),
        };
        value.is_some_and(|value| operation.eval_str(value))
    }

    fn has_id(&self, id: &CssLocalName, case: CaseSensitivity) -> bool {
        self.attribute("id").is_some_and(|own| case.eq(own.as_bytes(), id.0.as_bytes()))
    }

    fn has_class(&self, class: &CssLocalName, case: CaseSensitivity) -> bool {
        self.classes().any(|own| case.eq(own.as_bytes(), class.0.as_bytes()))
    }

    // The rest is about shadow trees, states and styles, for which scraper reads no selectors.

    fn parent_node_is_shadow_root(&self) -> bool {
        false
    }

    fn containing_shadow_host(&self) -> Option<Self> {
        None
    }

    fn is_pseudo_element(&self) -> bool {
        false
    }

    fn is_part(&self, _: &CssLocalName) -> bool {
        false
    }

    fn imported_part(&self, _: &CssLocalName) -> Option<CssLocalName> {
        None
    }

    fn match_non_ts_pseudo_class(&self, _: &NonTSPseudoClass, _: &mut MatchingContext<Simple>) -> bool {
        false
    }

    fn match_pseudo_element(&self, _: &PseudoElement, _: &mut MatchingContext<Simple>) -> bool {
        false
    }

    fn is_link(&self) -> bool {
        false
    }

    fn is_html_slot_element(&self) -> bool {
        false
    }

    fn has_custom_state(&self, _: &CssLocalName) -> bool {
        false
    }

    fn apply_selector_flags(&self, _: ElementSelectorFlags) {}

    fn add_element_unique_hashes(&self, _: &mut BloomFilter) -> bool {
        false
    }
}
