//! What the outcome of a known page means: its finding, how that is counted, and its next memo.

use super::catching_up::CatchingUp;
use crate::crawl::outcome::Outcome;
use crate::frontier::{Ticket, Time};
use crate::output::{Archived, Series, payload_digest};
use crate::refresh::{Judgement, Memo, Visited};
use crate::stats::{Counter, Counts, Finding, Via};

/// Compares `outcome` with the memo in `ticket`, and brings that and the outcome's counts up to date. `None` if the page
/// is not known. The counts must say how the page has ended.
pub(super) fn compare(ticket: &mut Ticket, outcome: &mut Outcome, run: &CatchingUp, now: Time) -> Option<Judgement> {
    let mut memo = Memo::in_ticket(ticket)?;
    let version = outcome.version(run.intake.content.as_deref());
    let judgement = memo.judge(&version, &outcome.validators, outcome.owed);
    let Judgement { finding, gets_record, .. } = judgement;
    let has_revisit_record = finding == Finding::Unchanged && !gets_record && memo.archived.is_some();
    let warc = Some(outcome.attachments.get(Series::Warc)).filter(|warc| !warc.is_empty() && !has_revisit_record);
    let visit = Visited {
        version,
        validators: outcome.validators.clone(),
        counts: outcome.links.counts.clone(),
        is_list: outcome.links.via == Via::Sitemap,
        gaps: run.gaps_of(outcome),
        archived: warc.map(|warc| Archived { date: outcome.page.fetched_at, digest: payload_digest(warc) }),
    };

    let has_changed = finding.change().is_some();
    let may_have_more_links = outcome.owed.links || outcome.owed.more_body;
    let knows_skips = memo.gaps.is_some() || !memo.skipped.is_empty();
    // Some of the links that it skipped are followed now, so the skipped ones are counted anew.
    let counts_skips = may_have_more_links && finding != Finding::Failed && knows_skips;
    // What an unchanged page has counted of its links at first still stands.
    let is_counted = |counter: Counter| match counter {
        Counter::BytesReceived | Counter::New(_) | Counter::OtherMarks => true,
        Counter::Skipped(..) => has_changed || counts_skips,
        _ => has_changed || (gets_record && counter.is_outcome()),
    };
    let mut counts: Counts = visit.counts.iter().filter(|&(counter, _)| is_counted(counter)).collect();
    if gets_record {
        counts.add_all(&memo.outcome.negated());
    }
    if counts_skips {
        counts.add_all(&std::mem::replace(&mut memo.skipped, visit.counts.skipped()).negated());
    }
    if outcome.page.status == Some(304) {
        counts.add(Counter::NotModified, 1);
        counts.add(Counter::BytesSaved, memo.bytes as i64);
    }
    outcome.links.counts = counts;

    let role = ticket.class.role;
    let known = ticket.known.as_mut()?;
    let old_gaps = memo.gaps(role, run.earlier());
    let memo = memo.after(visit, judgement, old_gaps, now.since(known.visited_at));
    known.group = memo.group(role);
    known.visited_at = now;
    known.memo = memo.to_bytes();
    Some(judgement)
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
        Finding::Failed if outcome.page.rendered() => Some("it could be rendered only in part".into()),
        Finding::Failed if outcome.broke_off => Some("its body broke off".into()),
        Finding::Failed => Some("the page was blank".into()),
        _ => None,
    }
}
