//! The query of a key: uniform escapes, no dropped or empty parameters, and the rest sorted by name.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::escapes::uniform;
use super::{Rewrite, Rewrites};

struct Param<'a> {
    name: &'a str,
    /// With its value.
    text: &'a str,
}

/// Appends `query`, which has no `?` before it, as a key has it.
pub(super) fn push_query(query: &str, drops_name: impl Fn(&str) -> bool, key: &mut String, rewrites: &mut Rewrites) {
    let uniform = uniform(query);
    rewrites.note(Rewrite::Escapes, matches!(&uniform, Cow::Owned(rewritten) if rewritten != query));
    let mut params = SmallVec::<[Param; 8]>::new();
    let mut rest = Some(uniform.as_ref());
    while let Some(unread) = rest {
        let text = before(unread, b'&');
        rest = unread.get(text.len() + 1..);
        let name = param_name(text);
        if text.is_empty() {
            rewrites.note(Rewrite::EmptyQuery, true);
        } else if drops_name(name) {
            rewrites.note(Rewrite::DroppedParams, true);
        } else {
            params.push(Param { name, text });
        }
    }
    if !params.is_sorted_by(|first, second| first.name.bytes().le(second.name.bytes())) {
        rewrites.note(Rewrite::SortedParams, true);
        params.sort_by(|first, second| first.name.bytes().cmp(second.name.bytes()));
    }
    for (at, param) in params.iter().enumerate() {
        key.push(if at == 0 { '?' } else { '&' });
        key.push_str(param.text);
    }
}

pub(super) fn param_name(param: &str) -> &str {
    before(param, b'=')
}

/// `text` up to its first `separator`. Parameters are too short for a search by `memchr` to pay.
fn before(text: &str, separator: u8) -> &str {
    text.bytes().position(|byte| byte == separator).map_or(text, |end| &text[..end])
}
