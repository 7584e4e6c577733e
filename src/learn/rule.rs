//! What a rule can claim about the URLs of one host.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A rule with more text is not kept.
const MAX_BYTES: usize = 400;

/// A difference between two URLs that is *idle*: it does not change the page. A *place* is the first two segments of a path.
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

/// `?a=`, `?a= and ?b=`, `?a=, ?b= and ?c=`.
fn parameters(names: &[String]) -> String {
    let names: Vec<_> = names.iter().map(|name| format!("?{name}=")).collect();
    match &names[..] {
        [] => "no other parameter".into(),
        [only] => only.clone(),
        [first @ .., last] => format!("{} and {last}", first.join(", ")),
    }
}

/// `?a= does not change the page`, `?a= and ?b= do not change the page`.
fn change_nothing(names: &[String]) -> String {
    format!("{} {} not change the page", parameters(names), if names.len() == 1 { "does" } else { "do" })
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Parameter { name, place, when } => {
                let claim = format!("?{name}= does not change the page");
                match when {
                    Condition::Always => write!(f, "on {place}, {claim}"),
                    Condition::Beside(names) => write!(f, "on {place} with {}, {claim}", parameters(names)),
                    Condition::With(other) => write!(f, "on {place} with ?{other}, {claim}"),
                    Condition::File(extension, names) => {
                        write!(f, "on {place}, for *.{extension} with {}, {claim}", parameters(names))
                    }
                    Condition::Is(parameter) => write!(f, "on {place}, ?{parameter} does not change the page"),
                }
            }
            Self::ParameterInFolder { name, folder } => write!(f, "under {folder}, ?{name}= does not change the page"),
            Self::Absent { name, prefix } => write!(f, "under {prefix}, leaving out ?{name}= does not change the page"),
            Self::Carried { names, place, same_subject } => {
                let page = if *same_subject { "the view of it that links there" } else { "the page that links there" };
                write!(f, "on {place}, {}, if that was so for {page}", change_nothing(names))
            }
            Self::Parameters { names, prefix, source } => match source {
                Source::Pair => write!(f, "under {prefix}, {}", change_nothing(names)),
                Source::CleanParam => write!(f, "under {prefix}, {}, says Clean-param", change_nothing(names)),
                Source::NoVarySearch => write!(f, "{}, says No-Vary-Search", change_nothing(names)),
            },
            Self::ParametersExcept { names } if names.is_empty() => {
                write!(f, "no parameter changes the page, says No-Vary-Search")
            }
            Self::ParametersExcept { names } => {
                write!(f, "no parameter but {} changes the page, says No-Vary-Search", parameters(names))
            }
            Self::Alias { from, to } => write!(f, "{} is an alias of {}", shown_piece(from), shown_piece(to)),
            Self::Segment { prefix, index, count } => {
                write!(f, "under {prefix}, part {} of a path of {count} does not change the page", index + 1)
            }
        }
    }
}

/// A piece of an alias, with a `*` where the URL goes on.
fn shown_piece(piece: &str) -> String {
    let start = piece.strip_prefix('^').map_or_else(|| format!("*{piece}"), String::from);
    start.strip_suffix('$').map_or_else(|| format!("{start}*"), String::from)
}
