//! What the outcome of a known page means: its finding, how that is counted, and its next memo.

use crate::crawl::outcome::Outcome;
use crate::frontier::{RunRules, Ticket, Time};
use crate::output::{Archived, Series, payload_digest};
use crate::refresh::{Memo, Reach, Visited};
use crate::stats::{Counter, Counts, Finding, Via};

/// Compares `outcome` with the memo in `ticket`, and brings that and `counts` up to date. `None` if the page is not known.
///
/// `counts` must say how the page has ended. `run` has the present settings.
pub(super) fn compare(
    ticket: &mut Ticket,
    outcome: &Outcome,
    counts: &mut Counts,
    run: &RunRules,
    now: Time,
) -> Option<Finding> {
    let memo = Memo::in_ticket(ticket)?;
    let version = outcome.version(run.content.as_deref());
    let finding = memo.compare(&version, &outcome.validators);
    let has_revisit_record = finding == Finding::Unchanged && memo.archived.is_some();
    let warc = Some(outcome.attachments.get(Series::Warc)).filter(|warc| !warc.is_empty() && !has_revisit_record);
    let visit = Visited {
        version,
        validators: outcome.validators.clone(),
        counts: counts.clone(),
        is_list: outcome.links.via == Via::Sitemap,
        reach: Reach::of(run),
        archived: warc.map(|warc| Archived { date: outcome.page.fetched_at, digest: payload_digest(warc) }),
    };

    if finding.change().is_some() {
        counts.add_all(&memo.outcome.negated());
    } else {
        // Its last record still counts, and so do the links that it had then.
        let lasts = |counter| matches!(counter, Counter::BytesReceived | Counter::New(_) | Counter::OtherMarks);
        *counts = counts.iter().filter(|&(counter, _)| lasts(counter)).collect();
    }
    if outcome.page.status == Some(304) {
        counts.add(Counter::NotModified, 1);
        counts.add(Counter::BytesSaved, memo.bytes as i64);
    }

    let known = ticket.known.as_mut()?;
    let memo = memo.after(visit, finding, now.since(known.visited_at));
    known.group = memo.group(ticket.class.role);
    known.visited_at = now;
    known.memo = memo.to_bytes();
    Some(finding)
}

/// Cookies last for one run. So a known page may first redirect to set one, and be there when it is asked again.
pub(super) fn may_need_cookie(ticket: &Ticket, outcome: &Outcome) -> bool {
    let has_redirected_with_cookie = outcome.sets_cookie && outcome.page.redirect_to.is_some();
    has_redirected_with_cookie && ticket.tries == 0 && Memo::in_ticket(ticket).is_some_and(|memo| memo.is_success())
}

/// Whether the page is known, and `outcome` shows it as it was. `selector` is that of `--content`.
pub(super) fn is_unchanged(ticket: &Ticket, outcome: &Outcome, selector: Option<&str>) -> bool {
    let compare = |memo: Memo| memo.compare(&outcome.version(selector), &outcome.validators);
    Memo::in_ticket(ticket).map(compare) == Some(Finding::Unchanged)
}

/// What went wrong, if the visit has failed and the page's record is of a success.
pub(super) fn failure(ticket: &Ticket, outcome: &Outcome, selector: Option<&str>) -> Option<String> {
    ticket.known.as_ref()?;
    let version = outcome.version(selector);
    let memo = Memo::in_ticket(ticket).filter(Memo::is_success)?;
    match memo.compare(&version, &outcome.validators) {
        Finding::Failed if outcome.page.is_dead() => Some(outcome.page.problem()),
        Finding::Failed if outcome.broke_off => Some("its body broke off".into()),
        Finding::Failed => Some("the page was blank".into()),
        _ => None,
    }
}
