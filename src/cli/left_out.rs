//! The warnings of a run that leaves out something that the last run had.
//!
//! They cover what is easy to forget and costly to do without: pages that are fetched meanwhile must be fetched
//! again for their field or their archive. The run then becomes the last run, so a warning spells out the command that makes it good.

use std::collections::BTreeSet;

use super::last_run::LastRun;
use crate::inspect::figures::shell_word;
use crate::settings::field_name;

/// The flags that can be repeated. Giving one replaces the whole list.
const LIST_FLAGS: [&str; 5] = ["extract", "include", "exclude", "prefer", "defer"];
const OUTPUT_SWITCHES: [&str; 5] = ["warc", "links", "assets", "sitemaps", "text"];

/// Flags as they would be typed, but for a header's value.
#[derive(Default)]
struct LeftOut {
    /// What the last run had, and this one has not.
    flags: Vec<String>,
    /// What `crawler resume` needs to have it again: `flags`, and the rest of each list that they belong to.
    restoring_flags: Vec<String>,
}

/// The warnings for `crawler run`.
pub(super) fn warnings_for_run(last_run: &LastRun, this_run: &LastRun, resume_command: &str) -> Vec<String> {
    let mut left_out = LeftOut::default();
    for name in left_out_headers(&last_run.secrets.headers, Some(&this_run.secrets.headers)) {
        left_out.add(with_value("header", &format!("{name}: VALUE")));
    }
    if last_run.secrets.cookies && !this_run.secrets.cookies {
        left_out.add(with_value("cookies", "FILE"));
    }
    for id in OUTPUT_SWITCHES {
        if last_run.texts(id) == ["true"] && this_run.texts(id) != ["true"] {
            left_out.add(format!("--{id}"));
        }
    }
    if let ([mode], []) = (&last_run.texts("render")[..], &this_run.texts("render")[..])
        && mode != "off"
    {
        left_out.add(with_value("render", mode));
    }
    left_out.compare_lists(last_run, this_run);
    for id in ["link_selector", "content"] {
        for selector in last_run.texts(id) {
            if !this_run.texts(id).contains(&selector) {
                left_out.add(with_value(&id.replace('_', "-"), &selector));
            }
        }
    }

    let mut warnings = Vec::from_iter(left_out.warning(resume_command));
    for (host, names) in &last_run.secrets.host_headers {
        for name in left_out_headers(names, this_run.secrets.host_headers.get(host)) {
            warnings.push(format!(
                "this run leaves out the header {name} that the last run had in [hosts.\"{host}\"]. If that is a \
                 mistake, stop it and run again with that table; `crawler resume` then refuses to go on without it"
            ));
        }
    }
    warnings
}

/// The warnings for `crawler resume`, where only a list can lose something by mistake: a flag that was meant to add
/// to the list replaces it.
pub(super) fn warnings_for_resume(last_run: &LastRun, this_run: &LastRun, resume_command: &str) -> Vec<String> {
    let mut left_out = LeftOut::default();
    left_out.compare_lists(last_run, this_run);
    Vec::from_iter(left_out.warning(resume_command))
}

impl LeftOut {
    fn add(&mut self, flag: String) {
        self.flags.push(flag.clone());
        self.restoring_flags.push(flag);
    }

    fn compare_lists(&mut self, last_run: &LastRun, this_run: &LastRun) {
        for id in LIST_FLAGS {
            let items = this_run.texts(id);
            let mut lost_items = last_run.texts(id);
            lost_items.retain(|last_item| !items.iter().any(|item| is_same_item(id, item, last_item)));
            if lost_items.is_empty() {
                continue;
            }
            for item in &lost_items {
                self.add(with_value(id, item));
            }
            self.restoring_flags.extend(items.iter().map(|item| with_value(id, item)));
        }
    }

    fn warning(&self, resume_command: &str) -> Option<String> {
        if self.flags.is_empty() {
            return None;
        }
        Some(format!(
            "this run leaves out what the last run had: {}. If that is a mistake, stop it and run \
             `{resume_command} {}`; `crawler resume` keeps the settings from run to run",
            self.flags.join(" "),
            self.restoring_flags.join(" ")
        ))
    }
}

/// The header names of the `last` run that `this` one does not have, in any letter case.
fn left_out_headers<'a>(last: &'a BTreeSet<String>, this: Option<&BTreeSet<String>>) -> Vec<&'a String> {
    let is_kept = |name: &str| this.into_iter().flatten().any(|kept| kept.eq_ignore_ascii_case(name));
    last.iter().filter(|name| !is_kept(name)).collect()
}

/// Whether two values of the flag `id` stand for the same thing. A field with another selector is still that field.
fn is_same_item(id: &str, one: &str, other: &str) -> bool {
    if id == "extract" { field_name(one) == field_name(other) } else { one == other }
}

fn with_value(flag: &str, value: &str) -> String {
    // After a space, a value that starts with a dash would be taken for a flag.
    let separator = if value.starts_with('-') { '=' } else { ' ' };
    format!("--{flag}{separator}{}", shell_word(value))
}
