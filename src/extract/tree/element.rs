//! Reading a tree: an element's name and attributes, and the ways from it to other nodes.

use super::{Kind, Node, Tree};

#[derive(Clone, Copy)]
pub(crate) struct Element<'a> {
    tree: &'a Tree<'a>,
    place: u32,
}

/// It tells an element from the others of its tree.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ElementId(u32);

#[derive(Clone, Copy)]
pub(crate) enum Child<'a> {
    Element(Element<'a>),
    Text(&'a str),
    Comment,
}

/// What a [`Walk`] comes to next.
#[derive(Clone, Copy)]
pub(crate) enum Step<'a> {
    Enter(Element<'a>),
    Leave(Element<'a>),
    Text(&'a str),
    Comment,
}

/// All that is within an element, in the order of the page.
pub(crate) struct Walk<'a> {
    root: Element<'a>,
    current: Element<'a>,
    next: u32,
}

impl<'a> Child<'a> {
    #[inline]
    fn at(tree: &'a Tree<'a>, place: u32) -> Self {
        let node = &tree.nodes[place as usize];
        match node.kind {
            Kind::Html | Kind::Foreign => Self::Element(Element { tree, place }),
            Kind::Text => Self::Text(tree.text(node.text)),
            Kind::Comment => Self::Comment,
        }
    }

    pub fn element(self) -> Option<Element<'a>> {
        if let Self::Element(element) = self { Some(element) } else { None }
    }

    pub fn text(self) -> Option<&'a str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

impl<'a> Element<'a> {
    pub(super) fn at(tree: &'a Tree<'a>, place: u32) -> Self {
        Self { tree, place }
    }

    #[inline]
    pub(super) fn node(self) -> &'a Node {
        &self.tree.nodes[self.place as usize]
    }

    pub fn id(self) -> ElementId {
        ElementId(self.place)
    }

    /// It is in lower case.
    #[inline]
    pub fn name(self) -> &'a str {
        self.tree.text(self.node().text)
    }

    /// Otherwise it is of SVG or MathML.
    pub fn is_html(self) -> bool {
        self.node().kind == Kind::Html
    }

    /// `name` is in lower case.
    #[inline]
    pub fn attribute(self, name: &str) -> Option<&'a str> {
        let is_named =
            |span: super::Span| (span.end - span.start) as usize == name.len() && self.tree.text(span) == name;
        let found = self.stored_attributes().iter().find(|attribute| is_named(attribute.name))?;
        Some(self.tree.text(found.value))
    }

    /// As [`Self::attribute`], and in SVG `href` also stands for `xlink:href`.
    pub fn attribute_in_any_namespace(self, name: &str) -> Option<&'a str> {
        let has_prefix = |written: &str| written.split_once(':').is_some_and(|(_, local)| local == name);
        let with_prefix = || self.attributes().find(|(written, _)| !self.is_html() && has_prefix(written));
        self.attribute(name).or_else(|| Some(with_prefix()?.1))
    }

    /// Each name with its value. If a name comes twice, only its first value counts.
    pub(super) fn attributes(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.stored_attributes().iter().map(move |it| (self.tree.text(it.name), self.tree.text(it.value)))
    }

    #[inline]
    fn stored_attributes(self) -> &'a [super::Attribute] {
        let places = &self.node().attributes;
        &self.tree.attributes[places.start as usize..places.end as usize]
    }

    pub fn classes(self) -> impl Iterator<Item = &'a str> {
        self.attribute("class").unwrap_or_default().split_ascii_whitespace()
    }

    pub fn parent(self) -> Option<Self> {
        (self.place > 0).then(|| Self::at(self.tree, self.node().parent))
    }

    /// The nearest comes first.
    pub fn ancestors(self) -> impl Iterator<Item = Self> {
        std::iter::successors(self.parent(), |inner| inner.parent())
    }

    /// The nodes from the place `first` on that share a parent, which ends at `end`.
    fn siblings(self, first: u32, end: u32) -> impl Iterator<Item = Child<'a>> {
        let mut next = first;
        std::iter::from_fn(move || {
            let place = Some(next).filter(|&place| place < end)?;
            next = self.tree.nodes[place as usize].end;
            Some(Child::at(self.tree, place))
        })
    }

    pub fn children(self) -> impl Iterator<Item = Child<'a>> {
        self.siblings(self.place + 1, self.node().end)
    }

    pub fn child_elements(self) -> impl Iterator<Item = Self> {
        self.children().filter_map(Child::element)
    }

    pub fn later_siblings(self) -> impl Iterator<Item = Child<'a>> {
        self.siblings(self.node().end, self.parent().map_or(0, |parent| parent.node().end))
    }

    /// The nearest element before it that has the same parent.
    pub fn previous_element(self) -> Option<Self> {
        let parent = self.parent()?.place;
        let mut place = self.place - 1;
        while place != parent {
            // The node before an element is its sibling, or lies in that.
            let outer = self.tree.nodes[place as usize].parent;
            match Child::at(self.tree, place) {
                _ if outer != parent => place = outer,
                Child::Element(sibling) => return Some(sibling),
                Child::Text(_) | Child::Comment => place -= 1,
            }
        }
        None
    }

    /// Itself, and then all elements within it.
    pub fn elements(self) -> impl Iterator<Item = Self> {
        let is_element = move |&place: &u32| matches!(self.tree.nodes[place as usize].kind, Kind::Html | Kind::Foreign);
        (self.place..self.node().end).filter(is_element).map(move |place| Self::at(self.tree, place))
    }

    /// Whether `other` is this element, or lies in it.
    pub fn holds(self, other: Self) -> bool {
        (self.place..self.node().end).contains(&other.place)
    }

    /// All texts within it.
    pub fn texts(self) -> impl Iterator<Item = &'a str> {
        (self.place..self.node().end).filter_map(move |place| Child::at(self.tree, place).text())
    }

    pub fn walk(self) -> Walk<'a> {
        Walk { root: self, current: self, next: self.place + 1 }
    }
}

impl Walk<'_> {
    /// Goes on after the element that it has just entered, with no step for leaving that.
    pub fn skip_element(&mut self) {
        self.next = self.current.node().end;
        self.current.place = self.current.node().parent;
    }
}

impl<'a> Iterator for Walk<'a> {
    type Item = Step<'a>;

    #[inline]
    fn next(&mut self) -> Option<Step<'a>> {
        let current = self.current;
        if self.next == current.node().end {
            if current.place == self.root.place {
                return None;
            }
            self.current.place = current.node().parent;
            return Some(Step::Leave(current));
        }
        self.next += 1;
        Some(match Child::at(current.tree, self.next - 1) {
            Child::Element(element) => {
                self.current = element;
                Step::Enter(element)
            }
            Child::Text(text) => Step::Text(text),
            Child::Comment => Step::Comment,
        })
    }
}
