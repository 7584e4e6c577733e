//! The elements of a page in their order, each with what it holds. Choosing the content needs no more than this.

use foldhash::{HashMap, HashSet};

use super::clutter::{Kind, is_unseen, kind_of};
use crate::extract::text::is_block;
use crate::extract::tree::{Element, ElementId, Step};

/// A block with this many letters outside links is taken for prose.
const PROSE_LETTERS: u32 = 80;

/// Counts of letters, which here are the bytes that are not white space.
#[derive(Clone, Copy, Default)]
pub(super) struct Amount {
    pub letters: u32,
    pub in_links: u32,
    pub in_prose: u32,
    pub in_code: u32,
}

pub(super) struct Part<'a> {
    pub element: Element<'a>,
    pub kind: Kind,
    /// The root is its own parent.
    pub parent: usize,
    /// The place after its last descendant.
    pub end: usize,
    /// What is in it, and in no element within it.
    own: Amount,
    /// What is in it, and has not been dropped.
    pub amount: Amount,
    pub is_dropped: bool,
}

pub(super) struct Outline<'a> {
    pub parts: Vec<Part<'a>>,
    /// The elements that no reader sees, which are no parts.
    pub unseen: HashSet<ElementId>,
}

impl Amount {
    pub fn outside_links(self) -> u32 {
        self.letters - self.in_links
    }

    fn add(&mut self, other: Self) {
        self.letters += other.letters;
        self.in_links += other.in_links;
        self.in_prose += other.in_prose;
        self.in_code += other.in_code;
    }
}

impl<'a> Part<'a> {
    fn new(element: Element<'a>, kind: Kind, parent: usize) -> Self {
        Self { element, kind, parent, end: 0, own: Amount::default(), amount: Amount::default(), is_dropped: false }
    }

    pub fn name(&self) -> &str {
        self.element.name()
    }
}

impl<'a> Outline<'a> {
    pub fn of(page: Element<'a>) -> Self {
        let mut parts = Vec::with_capacity(page.elements().count());
        parts.push(Part::new(page, Kind::Other, 0));
        let mut unseen = HashSet::default();
        // The ids that buttons so far have said they unfold.
        let mut unfolded = HashSet::default();
        let mut kinds_of_classes = HashMap::default();
        let mut current = 0;
        let mut open_links = 0;
        let is_link = |element: Element| element.name() == "a" && element.attribute("href").is_some();
        let mut walk = page.walk();
        while let Some(step) = walk.next() {
            match step {
                Step::Enter(element) if is_unseen(element, &unfolded) => {
                    unseen.insert(element.id());
                    walk.skip_element();
                }
                Step::Enter(element) => {
                    unfolded.extend(element.attribute("aria-controls"));
                    open_links += u32::from(is_link(element));
                    parts.push(Part::new(element, kind_of(element, &mut kinds_of_classes), current));
                    current = parts.len() - 1;
                }
                Step::Leave(element) => {
                    open_links -= u32::from(is_link(element));
                    parts[current].end = parts.len();
                    current = parts[current].parent;
                }
                Step::Text(text) => {
                    let letters = text.bytes().map(|byte| u32::from(byte > b' ')).sum();
                    let in_links = if open_links > 0 { letters } else { 0 };
                    parts[current].own.add(Amount { letters, in_links, ..Amount::default() });
                }
                Step::Comment => {}
            }
        }
        parts[0].end = parts.len();
        let mut outline = Self { parts, unseen };
        outline.measure();
        outline
    }

    /// Brings each part's amount up to date, after parts have been dropped.
    pub fn measure(&mut self) {
        // By part, the letters outside links that lie in no block within it.
        let mut loose_letters = vec![0; self.parts.len()];
        self.parts.iter_mut().for_each(|part| part.amount = part.own);
        for place in (1..self.parts.len()).rev() {
            let part = &mut self.parts[place];
            if part.is_dropped {
                continue;
            }
            let letters = loose_letters[place] + part.own.outside_links();
            if !is_block(part.name().as_bytes()) {
                loose_letters[part.parent] += letters;
            } else if letters >= PROSE_LETTERS {
                part.amount.in_prose += letters;
            }
            if matches!(part.name(), "pre" | "code") {
                part.amount.in_code = part.amount.letters;
            }
            let (parent, amount) = (part.parent, part.amount);
            self.parts[parent].amount.add(amount);
        }
    }

    /// Whether `inner` is the part `outer`, or lies in it.
    pub fn holds(&self, outer: usize, inner: Option<usize>) -> bool {
        inner.is_some_and(|inner| (outer..self.parts[outer].end).contains(&inner))
    }

    /// The places of `root` and all within it, in order, but for those that are dropped.
    pub fn within(&self, root: usize) -> impl Iterator<Item = usize> {
        let end = self.parts[root].end;
        std::iter::successors(Some(root), move |&last| {
            let mut next = last + 1;
            while next < end && self.parts[next].is_dropped {
                next = self.parts[next].end;
            }
            (next < end).then_some(next)
        })
    }

    pub fn children(&self, parent: usize) -> impl Iterator<Item = usize> {
        let end = self.parts[parent].end;
        let all = std::iter::successors(Some(parent + 1), move |&last| self.parts.get(last).map(|part| part.end));
        all.take_while(move |&child| child < end).filter(|&child| !self.parts[child].is_dropped)
    }

    /// Drops the parts within `root` that are `unwanted`. It is not asked about those within a dropped one.
    pub fn drop_within(&mut self, root: usize, unwanted: impl Fn(&Self, usize) -> bool) {
        let mut place = root + 1;
        while place < self.parts[root].end {
            let is_dropped = self.parts[place].is_dropped || unwanted(self, place);
            self.parts[place].is_dropped = is_dropped;
            place = if is_dropped { self.parts[place].end } else { place + 1 };
        }
        self.measure();
    }
}
