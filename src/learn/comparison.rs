//! The ways in which a URL can have a twin, each with the rules that it tests.

use percent_encoding::percent_decode_str;

use super::guess::anchored;
use super::rule::{Condition, Rule, Source};
use super::split_key::{SplitKey, first_folder, hash, name_of, place_of};
use super::{Label, Memory, PageId};
use crate::error::Result;
use crate::normalize::KeyRules;

pub(super) struct Comparison {
    /// Those that call the difference idle, in the order in which they are asked for a verdict.
    pub rules: Vec<Rule>,
    /// The key that is left without the difference. A page that has it is a twin.
    pub reduced: SplitKey,
    /// The label of all pages whose keys are reduced to the same, if those are twins too.
    pub shared_label: Option<Label>,
    /// The name of the parameter, if the difference is any value of one.
    pub parameter: Option<String>,
    /// A hash of what has been left out of the key, if that can have many values.
    pub value: Option<u64>,
}

impl Comparison {
    fn with_one_page(rule: Rule, reduced: SplitKey) -> Self {
        Self { rules: vec![rule], reduced, shared_label: None, parameter: None, value: None }
    }

    /// The originals of the twins that have been fetched.
    pub fn twins(&self, memory: &dyn Memory) -> Vec<PageId> {
        // The header speaks only for the page that has it, and only such pages leave the shared label.
        let reduced_label = Some(self.reduced.label()).filter(|_| self.rules[0].source() != Source::NoVarySearch);
        reduced_label.into_iter().chain(self.shared_label).filter_map(|label| memory.find(label)).collect()
    }

    /// A hash of what makes this case differ from others of the same rules.
    pub fn case(&self) -> u64 {
        if self.parameter.is_some() { hash(place_of(&self.reduced.path)) } else { self.reduced.label() }
    }
}

/// Leaves out each parameter of `key` in turn.
pub(super) fn by_parameter(key: &SplitKey) -> Vec<Comparison> {
    let mut comparisons = Vec::new();
    for name in key.names() {
        let reduced = key.without(|parameter| name_of(parameter) == name);
        let at_place = |when| Rule::Parameter { name: name.clone(), place: place_of(&key.path).to_owned(), when };
        let in_folder = |folder: &str| Rule::ParameterInFolder { name: name.clone(), folder: folder.to_owned() };

        let mut rules = vec![at_place(Condition::Always), at_place(Condition::Beside(reduced.names()))];
        rules.extend(reduced.parameters.iter().map(|other| at_place(Condition::With(other.clone()))));
        rules.extend(key.extension().map(|it| at_place(Condition::File(it.to_owned(), reduced.names()))));
        rules.extend(first_folder(&key.path).into_iter().chain(["/"]).map(in_folder));
        let parameter = key.parameters_not_in(&reduced).join("&");
        let value = Some(hash(&parameter));
        let of_value = at_place(Condition::Is(parameter));

        let shared_label = Some(reduced.label_without_parameter(&name));
        comparisons.push(Comparison { rules, reduced: reduced.clone(), shared_label, parameter: Some(name), value });
        comparisons.push(Comparison::with_one_page(of_value, reduced));
    }
    comparisons
}

/// Looks for twins that have a parameter which `key` lacks, and which one of the `used` rules calls idle.
pub(super) fn by_absent_parameter(key: &SplitKey, used: &[Rule]) -> Vec<Comparison> {
    let mut comparisons = Vec::new();
    for rule in used {
        let (name, prefix) = match rule {
            Rule::Parameter { name, place, when: Condition::Always } if place == place_of(&key.path) => (name, place),
            Rule::ParameterInFolder { name, folder } if key.path.starts_with(folder) => (name, folder),
            _ => continue,
        };
        if key.parameters.iter().all(|parameter| name_of(parameter) != name) {
            let rule = Rule::Absent { name: name.clone(), prefix: prefix.clone() };
            let shared_label = Some(key.label_without_parameter(name));
            comparisons.push(Comparison { shared_label, ..Comparison::with_one_page(rule, key.clone()) });
        }
    }
    comparisons
}

/// Applies each of the `guesses` that fits `key`. Other rules among them are passed over.
pub(super) fn by_guess(key: &SplitKey, guesses: &[Rule]) -> Vec<Comparison> {
    let has_alias = guesses.iter().any(|rule| matches!(rule, Rule::Alias { .. }));
    let text = if has_alias { anchored(key) } else { String::new() };
    guesses.iter().filter_map(|rule| apply(rule, key, &text)).collect()
}

fn apply(rule: &Rule, key: &SplitKey, anchored: &str) -> Option<Comparison> {
    let reduced = match rule {
        Rule::Alias { from, to } if anchored.contains(from) => {
            let exchanged = anchored.replacen(from, to, 1);
            let reduced = SplitKey::new(&key.origin, exchanged.strip_prefix('^')?.strip_suffix('$')?)?;
            return Some(Comparison::with_one_page(rule.clone(), reduced));
        }
        Rule::Parameters { names, prefix, source } if starts_with_pattern(&key.path, prefix) => {
            // Otherwise pairs that differ in one of them would speak for the others.
            if *source == Source::Pair && !names.iter().all(|name| key.names().contains(name)) {
                return None;
            }
            key.without(|parameter| is_among(parameter, names))
        }
        Rule::ParametersExcept { names } => key.without(|parameter| !is_among(parameter, names)),
        Rule::Segment { prefix, index, count } if key.path.starts_with(prefix) => {
            let mut segments: Vec<_> = key.path.split('/').collect();
            if segments.len() != count + 1 {
                return None;
            }
            *segments.get_mut(index + 1)? = " ";
            SplitKey { path: segments.join("/"), ..key.clone() }
        }
        _ => return None,
    };
    let shared_label = Some(reduced.label_without(&serde_json::to_string(rule).ok()?));
    Some(Comparison {
        rules: vec![rule.clone()],
        value: Some(hash(&key.parameters_not_in(&reduced).join("&"))),
        reduced,
        shared_label,
        parameter: None,
    })
}

/// Sites name their parameters with or without escapes.
fn is_among(parameter: &str, names: &[String]) -> bool {
    let decoded = |name| percent_decode_str(name).map(|byte| if byte == b'+' { b' ' } else { byte });
    names.iter().any(|name| decoded(name.as_str()).eq(decoded(name_of(parameter))))
}

/// Whether `path` starts with `pattern`, in which a `*` matches anything.
fn starts_with_pattern(path: &str, pattern: &str) -> bool {
    let mut pieces = pattern.split('*');
    let Some(rest) = path.strip_prefix(pieces.next().unwrap_or_default()) else { return false };
    pieces.try_fold(rest, |rest, piece| rest.split_once(piece).map(|(_, after)| after)).is_some()
}

/// If the page at `referrer` has repeated one with other parameters, and `key` carries on the referrer's, its twin
/// is the URL that has the other ones.
pub(super) fn by_referrer(
    key: &SplitKey,
    referrer: Option<&str>,
    keys: &KeyRules,
    memory: &mut dyn Memory,
) -> Result<Option<Comparison>> {
    let may_carry = |referrer: &&str| !key.parameters.is_empty() && referrer.contains('?');
    let Some(referrer) = referrer.filter(may_carry).and_then(|url| SplitKey::of(url, keys)) else { return Ok(None) };
    let Some(original) = memory.find(referrer.label()) else { return Ok(None) };
    let Some(original) = SplitKey::of(&memory.url(original)?, keys) else { return Ok(None) };

    let idle = referrer.without(|parameter| original.parameters.iter().any(|kept| kept == parameter));
    let is_carried = !idle.parameters.is_empty() && idle.parameters_not_in(key).is_empty();
    if !is_carried || original.origin != referrer.origin || original.path != referrer.path {
        return Ok(None);
    }
    let rest = key.without(|parameter| idle.parameters.iter().any(|carried| carried == parameter));
    let same_subject = key.last_segment() == referrer.last_segment();
    let rule = Rule::Carried { names: idle.names(), place: place_of(&key.path).to_owned(), same_subject };
    Ok(Some(Comparison::with_one_page(rule, rest.with(&original.parameters_not_in(&referrer)))))
}
