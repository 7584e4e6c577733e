//! What a rule can claim about the URLs of one host.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A rule with more text is not kept.
const MAX_BYTES: usize = 400;

/// A difference between two URLs that does not change the page. A *place* is the first two segments of a path.
// The names and the order of the variants and their fields are a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Rule {
    /// The parameter is idle at a place.
    Parameter { name: String, place: String, when: Condition },
    /// The parameter is idle at all places in a folder.
    ParameterInFolder { name: String, folder: String },
    /// A URL without the parameter repeats one with it, at a place or in a folder where the parameter is idle.
    Absent { name: String, prefix: String },
    /// If these parameters were idle on a page, they are on its links that carry them on to a place. With
    /// `same_subject` that is claimed only of the links whose path ends as the page's does: its other views.
    Carried { names: Vec<String>, place: String, same_subject: bool },
    /// The parameters are idle together, on the paths that start with `prefix`. A `*` in that matches anything.
    Parameters { names: Vec<String>, prefix: String, source: Source },
    /// `No-Vary-Search` says that only these parameters count.
    ParametersExcept { names: Vec<String> },
    /// A piece of the path and query can be exchanged for another. `^` and `$` stand for their start and end.
    Alias { from: String, to: String },
    /// Segment number `index` is idle, in the paths that start with `prefix` and have `count` segments.
    Segment { prefix: String, index: usize, count: usize },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Condition {
    Always,
    /// The URL's other parameters have just these names.
    Beside(Vec<String>),
    /// The URL has this `name=value` too.
    With(String),
    /// The parameter is this `name=value`, and the twin lacks it.
    Is(String),
    /// The path ends in a file name with this extension, and the other parameters have these names.
    File(String, Vec<String>),
}

/// Who has proposed a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Source {
    Pair,
    CleanParam,
    NoVarySearch,
}

impl Rule {
    pub(super) fn source(&self) -> Source {
        match self {
            Self::Parameters { source, .. } => *source,
            Self::ParametersExcept { .. } => Source::NoVarySearch,
            _ => Source::Pair,
        }
    }

    /// Whether it is tried only once somebody has proposed it. The others follow from each URL's parameters.
    pub(super) fn is_guess(&self) -> bool {
        matches!(
            self,
            Self::Parameters { .. } | Self::ParametersExcept { .. } | Self::Alias { .. } | Self::Segment { .. }
        )
    }

    /// How many pairs have to agree before it holds.
    pub(super) fn pairs_needed(&self) -> u64 {
        match self {
            _ if self.source() != Source::Pair => 1,
            // Two sort orders, two revisions or two files of one revision often agree by chance, many times in a row.
            Self::Segment { .. } => 30,
            Self::Alias { from, .. } if from.contains('=') => 30,
            Self::Alias { from, to } if is_inner_folder(from) && is_inner_folder(to) => 30,
            _ => 12,
        }
    }

    /// How many different cases those pairs have to cover, so that one odd page does not speak for many.
    pub(super) fn cases_needed(&self) -> u32 {
        match self {
            Self::ParameterInFolder { .. } => 8,
            Self::Segment { .. } => 4,
            _ => 1,
        }
    }

    pub(super) fn is_too_long(&self) -> bool {
        postcard::experimental::serialized_size(self).is_ok_and(|bytes| bytes > MAX_BYTES)
    }
}

/// Whether a `piece` of an alias is a folder in the middle of a path, as a revision or a language often is.
fn is_inner_folder(piece: &str) -> bool {
    piece.len() > 1 && piece.starts_with('/') && piece.ends_with('/')
}

/// `a`, `a and b`, `a, b and c`.
fn listed(names: &[String]) -> String {
    match names {
        [] => "no other parameter".into(),
        [only] => only.clone(),
        [first @ .., last] => format!("{} and {last}", first.join(", ")),
    }
}

fn are_idle(names: &[String]) -> String {
    format!("{} {} idle", listed(names), if names.len() == 1 { "is" } else { "are" })
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Parameter { name, place, when } => match when {
                Condition::Always => write!(f, "{name} is idle on {place}"),
                Condition::Beside(names) => write!(f, "{name} is idle on {place}, beside {}", listed(names)),
                Condition::With(other) => write!(f, "{name} is idle on {place}, with {other}"),
                Condition::File(extension, names) => {
                    write!(f, "{name} is idle on {place}, for *.{extension} beside {}", listed(names))
                }
                Condition::Is(parameter) => write!(f, "{parameter} is idle on {place}"),
            },
            Self::ParameterInFolder { name, folder } => write!(f, "{name} is idle under {folder}"),
            Self::Absent { name, prefix } => write!(f, "leaving out {name} is idle under {prefix}"),
            Self::Carried { names, place, same_subject } => {
                let page = if *same_subject { "another view that links there" } else { "the page that links there" };
                write!(f, "{} on {place}, if so on {page}", are_idle(names))
            }
            Self::Parameters { names, prefix, source } => match source {
                Source::Pair => write!(f, "{} under {prefix}", are_idle(names)),
                Source::CleanParam => write!(f, "{} under {prefix}, says Clean-param", are_idle(names)),
                Source::NoVarySearch => write!(f, "{}, says No-Vary-Search", are_idle(names)),
            },
            Self::ParametersExcept { names } if names.is_empty() => {
                write!(f, "all parameters are idle, says No-Vary-Search")
            }
            Self::ParametersExcept { names } => {
                write!(f, "all parameters but {} are idle, says No-Vary-Search", listed(names))
            }
            Self::Alias { from, to } => write!(f, "{} is an alias of {}", shown_piece(from), shown_piece(to)),
            Self::Segment { prefix, index, count } => {
                write!(f, "segment {} of {count} is idle under {prefix}", index + 1)
            }
        }
    }
}

/// A piece of an alias, with a `*` where the URL goes on.
fn shown_piece(piece: &str) -> String {
    let start = piece.strip_prefix('^').map_or_else(|| format!("*{piece}"), String::from);
    start.strip_suffix('$').map_or_else(|| format!("{start}*"), String::from)
}
