//! The rules that would explain why two URLs have given the same page.

use super::rule::{Rule, Source};
use super::split_key::{SplitKey, first_folder, name_of};

const SEPARATORS: [char; 6] = ['^', '$', '/', '?', '&', '='];

pub(super) fn guesses(repeat: &SplitKey, original: &SplitKey) -> Vec<Rule> {
    let mut rules = Vec::new();
    if repeat.origin != original.origin {
        return rules;
    }
    if let Some((from, to)) = differing_pieces(&anchored(repeat), &anchored(original)) {
        rules.push(Rule::Alias { from: to.clone(), to: from.clone() });
        rules.push(Rule::Alias { from, to });
    }
    rules.extend(several_parameters(repeat, original));
    rules.extend(one_segment(repeat, original));
    rules
}

/// The path and the query, between `^` and `$`.
pub(super) fn anchored(key: &SplitKey) -> String {
    ["^", &key.target(), "$"].concat()
}

/// The separators of `text`, and the words between them.
fn tokens(text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    for piece in text.split_inclusive(SEPARATORS) {
        let (word, separator) = piece.split_at(piece.trim_end_matches(SEPARATORS).len());
        tokens.extend([word, separator].into_iter().filter(|token| !token.is_empty()));
    }
    tokens
}

/// What is left of two anchored texts without their common start and end, with the separators around it.
fn differing_pieces(one: &str, other: &str) -> Option<(String, String)> {
    let (one, other) = (tokens(one), tokens(other));
    let start = one.iter().zip(&other).take_while(|(a, b)| a == b).count();
    let end = one[start..].iter().rev().zip(other[start..].iter().rev()).take_while(|(a, b)| a == b).count();
    if end == 0 {
        return None;
    }
    let is_separator = |token: &str| token.starts_with(SEPARATORS);
    let is_insertion_in_the_middle = start + end == one.len().min(other.len()) && end > 1;
    let from = if start <= 2 || is_insertion_in_the_middle {
        0
    } else if one[start - 1] == "=" {
        // A value goes with its name, and the separator before that.
        start - 3
    } else {
        start - usize::from(is_separator(one[start - 1]))
    };
    let left_out = end - usize::from(is_separator(one[one.len() - end]));
    Some((one[from..one.len() - left_out].concat(), other[from..other.len() - left_out].concat()))
}

/// Parameters that always change together, such as a session and a time, never give a pair that differs in one.
fn several_parameters(one: &SplitKey, other: &SplitKey) -> Option<Rule> {
    let differing = [one.parameters_not_in(other), other.parameters_not_in(one)].concat();
    let mut names: Vec<_> = differing.iter().map(|parameter| name_of(parameter).to_owned()).collect();
    names.sort();
    names.dedup();
    if one.path != other.path || names.len() < 2 {
        return None;
    }
    let prefix = first_folder(&one.path).unwrap_or(&one.path).to_owned();
    Some(Rule::Parameters { names, prefix, source: Source::Pair })
}

/// A title after an id, or a session in the path.
fn one_segment(one: &SplitKey, other: &SplitKey) -> Option<Rule> {
    let segments: Vec<_> = one.path.split('/').skip(1).collect();
    let others: Vec<_> = other.path.split('/').skip(1).collect();
    if one.parameters != other.parameters || segments.len() != others.len() {
        return None;
    }
    let differing: Vec<_> = (0..segments.len()).filter(|&index| segments[index] != others[index]).collect();
    let [index] = differing[..] else { return None };
    let prefix = if index == 0 { "/" } else { first_folder(&one.path)? };
    Some(Rule::Segment { prefix: prefix.to_owned(), index, count: segments.len() })
}
