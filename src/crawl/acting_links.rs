//! Which of a page's links may end a login or act on the site, by what the page says of them.

use foldhash::{HashMap, HashSet};

use crate::extract::{Source, each_anchor};
use crate::policy::{Action, is_log_out_label};

/// The action of each `href` that has one.
///
/// One link that logs out speaks for all with its `href`. Other actions often share theirs with a page, as deleting
/// does with showing, so there a plain link wins.
pub(super) fn acting_links(source: &Source) -> HashMap<String, Action> {
    let mut actions = HashMap::default();
    let mut plain = HashSet::default();
    each_anchor(source, |anchor| {
        if anchor.labels.iter().any(|label| is_log_out_label(label)) {
            actions.insert(anchor.href, Action::LogOut);
        } else if anchor.has_method {
            actions.entry(anchor.href).or_insert(Action::Method);
        } else if anchor.is_nofollow {
            actions.entry(anchor.href).or_insert(Action::Nofollow);
        } else {
            plain.insert(anchor.href);
        }
    });
    // A bare fragment is the page itself, and a script does the work.
    actions.retain(|href, action| !href.starts_with('#') && (*action == Action::LogOut || !plain.contains(href)));
    actions
}
