//! A key, taken apart so that pieces of it can be left out or exchanged.

use super::Label;
use crate::normalize::{Fingerprint, KeyRules, Parts};

/// Nothing is learned from a longer path and query, or from more parameters. That bounds the time for a URL.
const MAX_TARGET_BYTES: usize = 2048;
const MAX_PARAMETERS: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct SplitKey {
    /// The scheme and the host.
    pub origin: String,
    pub path: String,
    /// Each as `name=value`, sorted by name. Both `&` and `;` separate them.
    pub parameters: Vec<String>,
}

pub(super) fn name_of(parameter: &str) -> &str {
    parameter.split_once('=').map_or(parameter, |(name, _)| name)
}

/// The first two segments of `path`. A parameter mostly means the same on all pages that share those.
pub(super) fn place_of(path: &str) -> &str {
    path.match_indices('/').nth(2).map_or(path, |(slash, _)| &path[..slash])
}

/// The first folder of `path` with its slashes, if it lies in one.
pub(super) fn first_folder(path: &str) -> Option<&str> {
    path.match_indices('/').nth(1).map(|(slash, _)| &path[..=slash])
}

pub(super) fn hash(text: &str) -> u64 {
    Fingerprint::of(text.as_bytes()).short()
}

impl SplitKey {
    pub fn of(url: &str, keys: &KeyRules) -> Option<Self> {
        let (key, _) = keys.explain(url);
        let target = Parts::of(&key).target;
        Self::new(&key[..key.len() - target.len()], target)
    }

    /// `target` is a path, with or without a query.
    pub fn new(origin: &str, target: &str) -> Option<Self> {
        if target.len() > MAX_TARGET_BYTES {
            return None;
        }
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let parameters = query.split(['&', ';']).filter(|piece| !piece.is_empty()).map(String::from).collect();
        let key = Self { origin: origin.to_owned(), path: path.to_owned(), parameters }.sorted();
        if key.parameters.len() <= MAX_PARAMETERS { Some(key) } else { None }
    }

    fn sorted(mut self) -> Self {
        self.parameters.sort_by(|one, other| name_of(one).cmp(name_of(other)));
        self
    }

    /// The names of the parameters, each once.
    pub fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.parameters.iter().map(|parameter| name_of(parameter).to_owned()).collect();
        names.dedup();
        names
    }

    pub fn without(&self, is_left_out: impl Fn(&str) -> bool) -> Self {
        let parameters = self.parameters.iter().filter(|parameter| !is_left_out(parameter)).cloned().collect();
        Self { origin: self.origin.clone(), path: self.path.clone(), parameters }
    }

    pub fn with(mut self, parameters: &[String]) -> Self {
        self.parameters.extend_from_slice(parameters);
        self.sorted()
    }

    /// The parameters that `other` does not have, or has with another value.
    pub fn parameters_not_in(&self, other: &Self) -> Vec<String> {
        self.without(|parameter| other.parameters.iter().any(|others| others == parameter)).parameters
    }

    pub fn last_segment(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// That of the file name, if the path goes beyond its place.
    pub fn extension(&self) -> Option<&str> {
        let (_, extension) = self.last_segment().rsplit_once('.')?;
        if place_of(&self.path) == self.path { None } else { Some(extension) }
    }

    pub fn target(&self) -> String {
        if self.parameters.is_empty() {
            return self.path.clone();
        }
        [&self.path, "?", &self.parameters.join("&")].concat()
    }

    /// The label of the page that has this key.
    pub fn label(&self) -> Label {
        self.label_without("")
    }

    pub fn label_without_parameter(&self, name: &str) -> Label {
        self.label_without(&format!("?{name}"))
    }

    /// The label of the pages whose keys become this one when `what` is left out. Labels are a stored format.
    pub fn label_without(&self, what: &str) -> Label {
        let question_mark = if self.parameters.is_empty() { "" } else { "?" };
        hash(&[what, " ", &self.origin, &self.path, question_mark, &self.parameters.join("&")].concat())
    }
}
