//! Ending a list that repeats its last page for ever, each time with a link to the next number.
//!
//! A page that links to its own URL with a higher number leaves a label: its URL, a hash of what it shows, and how many
//! pages before it have shown the same. The next page finds that count through its referrer, even after a kill.

use std::ops::RangeInclusive;

use super::likeness::hash;
use super::outcome::Outcome;
use crate::extract::{Source, Visible};
use crate::learn::{Label, Memory};
use crate::normalize::Parts;
use crate::policy::Skip;
use crate::stats::Counter;

/// A list ends when this many pages in a row have shown the same as the one before.
const MAX_REPEATS: u32 = 50;
/// A pager shows the numbers of this many pages on either side.
const PAGER_REACH: u64 = 10;
/// A page that has fewer other links is no list of things, so its number may be what it is about.
const MIN_OTHER_LINKS: usize = 3;
/// With fewer words, a page says too little to be called the same as another.
const MIN_WORDS: usize = 3;

/// The number of `page` and that of `link`, if the two URLs differ only in that number.
fn numbers_of(page: &str, link: &str) -> Option<(u64, u64)> {
    let is_digit = |letter: char| letter.is_ascii_digit();
    let common = page.bytes().zip(link.bytes()).take_while(|(one, other)| one == other).count();
    let start = page.get(..common)?.trim_end_matches(is_digit).len();
    let (page, link) = (&page[start..], &link[start..]);
    let (page_rest, link_rest) = (page.trim_start_matches(is_digit), link.trim_start_matches(is_digit));
    if page_rest != link_rest {
        return None;
    }
    Some((page.strip_suffix(page_rest)?.parse().ok()?, link.strip_suffix(link_rest)?.parse().ok()?))
}

pub(super) fn is_numbered_like(page: &str, link: &str) -> bool {
    numbers_of(page, link).is_some()
}

fn leads_on(page: &str, link: &str) -> bool {
    numbers_of(page, link).is_some_and(|(own, other)| other > own)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty())
}

fn is_among(word: &str, numbers: &RangeInclusive<u64>) -> bool {
    word.parse().is_ok_and(|number| numbers.contains(&number))
}

/// For a page that links to a higher number: the hash of what it shows and links to, in any order and without its number.
pub(super) fn hash_of_list_page(outcome: &Outcome, source: &Source) -> Option<u64> {
    let (url, batch) = (&outcome.page.url, &outcome.links);
    let links = || batch.links.iter().map(|link| batch.url(link));
    let (number, _) = links().filter_map(|link| numbers_of(url, link)).find(|(own, other)| other > own)?;

    let has_own_number = |link: &str| words(Parts::of(link).target).any(|word| is_among(word, &(number..=number)));
    let others: Vec<_> = links().filter(|link| numbers_of(url, link).is_none() && !has_own_number(link)).collect();
    let pager = number.saturating_sub(PAGER_REACH)..=number.saturating_add(PAGER_REACH);
    let shown = Visible::text_and_media(source);
    let words: Vec<_> =
        words(&shown).filter(|word| others.len() < MIN_OTHER_LINKS || !is_among(word, &pager)).collect();
    if words.len() < MIN_WORDS {
        return None;
    }
    Some(words.into_iter().chain(others).map(hash).fold(0, u64::wrapping_add))
}

fn label(url: &str, shown: u64, repeats: u32) -> Label {
    hash(&format!("list page {url} {shown} {repeats}"))
}

/// Gives a list's page its label, and takes out its links to higher numbers if the list has repeated itself for long.
pub(super) fn end_if_repeating(outcome: &mut Outcome, memory: &dyn Memory) {
    let Some(shown) = outcome.list_page else { return };
    let (page, batch) = (&outcome.page, &mut outcome.links);
    let referrer = page.referrer.as_deref().unwrap_or_default();
    let earlier_repeats = (0..=MAX_REPEATS).find(|&repeats| memory.find(label(referrer, shown, repeats)).is_some());
    let repeats = earlier_repeats.map_or(0, |repeats| MAX_REPEATS.min(repeats + 1));
    outcome.labels.push(label(&page.url, shown, repeats));
    if repeats == MAX_REPEATS {
        for link in batch.links.extract_if(.., |link| leads_on(&page.url, &batch.text[link.url.clone()])) {
            batch.counts.add(Counter::Skipped(batch.via, Skip::RepeatingList), link.occurrences.into());
        }
    }
}

#[test]
fn a_link_leads_on_if_it_differs_in_one_higher_number() {
    for (page, link, expected) in [
        ("/jobs?page=9&sort=a", "/jobs?page=10&sort=a", true),
        ("/2026/page/19/", "/2026/page/191/", true),
        ("/list-p1.html", "/list-p2.html", true),
        ("/jobs?page=9", "/jobs?page=8", false),
        ("/jobs?page=9", "/jobs?page=9", false),
        ("/jobs?page=9", "/jobs?page=10&sort=a", false),
        ("/jobs/", "/jobs/2", false),
        ("/é1", "/è2", false),
    ] {
        assert_eq!(leads_on(page, link), expected, "{page} {link}");
    }
}
