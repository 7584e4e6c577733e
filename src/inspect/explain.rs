//! Why a URL was or was not fetched.

use std::path::Path;

use encoding_rs::UTF_8;

use super::explanation::{Explanation, Fate, HistoryEntry};
use crate::crawl::blocklist::Blocklist;
use crate::error::Result;
use crate::frontier::view::{Admission, Outage, UrlState, View};
use crate::frontier::{Refusal, Time};
use crate::learn::Verdict;
use crate::normalize::{Fingerprint, Parts, Resolver, Routes};
use crate::policy::{Policy, Role, Selection, Skip};
use crate::refresh::{Gap, Memo, next_due};
use crate::{Dedup, Page, Seed};

/// Adds to `it` the visits to a page that has been fetched, and its next one.
fn describe_visits(view: &mut dyn View, admission: &Admission, it: &mut Explanation) -> Result<()> {
    let latest = if let UrlState::Completed { record } = &admission.state { Some(record) } else { None };
    it.history = admission.earlier_records.iter().chain(latest).enumerate().filter_map(HistoryEntry::of).collect();
    let run = view.last_run()?;
    let intervals = run.intervals;
    let due = match &admission.known {
        Some(known) => {
            if let Some(memo) = Memo::of(known).filter(|memo| memo.visits > 0) {
                it.revisits = memo.visits;
                it.changes = memo.changes;
                it.last_visit = Some(known.visited_at.to_string());
            }
            let seeds = view.seeds()?;
            let gaps = Memo::of(known).and_then(|memo| memo.gaps).unwrap_or_default();
            let mode = run.intake.render_modes().of(Parts::of(&admission.url).host);
            let is_filled = |gap: &&Gap| gap.is_filled_by(&run.intake, &seeds) || gap.is_filled_by_rendering(mode);
            it.asked_again_for = gaps.iter().filter(is_filled).map(Gap::cause).collect();
            let due = intervals.map(|intervals| next_due(known.group, known.visited_at, intervals));
            it.left_out = due == Some(None);
            due.flatten()
        }
        None => {
            let page = latest.and_then(|record| serde_json::from_slice::<Page>(record).ok());
            page.zip(intervals).map(|(page, intervals)| Time::from_system(page.fetched_at) + intervals.shortest)
        }
    };
    it.next_due = due.map(|due| due.to_string());
    Ok(())
}

fn describe(view: &mut dyn View, admission: Admission) -> Result<Explanation> {
    let mut it = Explanation { depth: Some(admission.depth), ..Explanation::default() };
    describe_visits(view, &admission, &mut it)?;
    it.referrers = admission.referrers;
    if matches!(admission.state, UrlState::Pending { .. }) || admission.known.is_some() {
        let in_words = |Outage { time, problem }| format!("was last found down at {time}: {problem}");
        it.host_problem = view.last_outage(&Parts::of(&admission.url).sibling("/"))?.map(in_words);
    }
    if matches!(admission.state, UrlState::Pending { .. } | UrlState::Refused { .. })
        && let Some(verdict) = Verdict::from_metadata(&admission.metadata)
    {
        it.learned_rule = Some(verdict.rules_in_words());
        it.repeats = Some(verdict.original);
    }
    match admission.state {
        UrlState::Pending { band, due, tries } => {
            it.fate = Fate::Pending;
            it.band = Some(band);
            it.failed_tries = tries;
            if due > Time::now() {
                it.due = Some(due.to_string());
            }
            it.reason = it.host_problem.as_ref().map(|problem| format!("its host {problem}"));
        }
        UrlState::Completed { record } => {
            it.fate = Fate::Fetched;
            it.record = serde_json::from_slice(&record).ok();
            it.repeats = it.record.as_ref().and_then(|record| record["duplicate_of"].as_str()).map(String::from);
            // A worker's journal has referrers only in its records.
            if it.referrers.is_empty() {
                it.referrers
                    .extend(it.record.as_ref().and_then(|record| record["referrer"].as_str()).map(String::from));
            }
        }
        UrlState::CompletedElsewhere { problem } => {
            it.fate = Fate::Fetched;
            it.reason = Some(problem).filter(|problem| !problem.is_empty());
        }
        UrlState::Refused { why, rule } => {
            it.fate = Fate::Refused;
            it.refused_by = Some(if why == Refusal::Blocked { "robots" } else { "set_aside" });
            it.reason = Some(rule);
        }
    }
    Ok(it)
}

/// The rule of the last run that a link to `url` would break, with its detail. Skipped links leave no trace but a count.
fn broken_rule(view: &mut dyn View, url: &str) -> Result<Option<(Skip, String)>> {
    let rules = view.last_run()?.intake;
    let policy = Policy {
        keys: view.keys().clone(),
        seeds: view.seeds()?.into(),
        own_seeds: None,
        selection: Selection::new(&rules.include, &rules.exclude, None)?,
        allow_private: rules.allow_private,
        check: None,
    };
    if let Err(why) = policy.check(url, 0, Role::Page) {
        let detail = match why {
            Skip::Scope => rules.scope.name(),
            Skip::Excluded => policy.selection.excluded_by(url).unwrap_or_default(),
            _ => "",
        };
        return Ok(Some((why, detail.to_owned())));
    }
    let Some(path) = rules.blocklist else { return Ok(None) };
    match Blocklist::open(Path::new(&path)).and_then(|mut list| list.blocks(url, Role::Page, &policy.keys)) {
        Ok(true) => return Ok(Some((Skip::Blocklist, path))),
        Ok(false) => {}
        Err(error) => tracing::warn!("the blocklist was not asked: {error}"),
    }
    Ok(None)
}

/// For a URL whose `key` has no admission that the view knows.
fn describe_unknown(view: &mut dyn View, url: &str, key: Fingerprint) -> Result<Explanation> {
    let mut it = Explanation::default();
    if !view.knows_every_url() && view.filter_claims(url, key)? {
        it.fate = Fate::Seen;
    } else if let Some((why, detail)) = broken_rule(view, url)? {
        it.fate = Fate::Refused;
        it.refused_by = Some(why.name());
        it.reason = Some(format!("{} {detail}", why.rule()).trim_end().to_owned());
    } else if view.stats()?.filter.dedup == Dedup::Bloom && view.filter_claims(url, key)? {
        it.fate = Fate::FalsePositive;
    }
    Ok(it)
}

/// `url` with the route that was `typed`, if the crawl has taken that for a page.
fn with_route(view: &mut dyn View, typed: &str, url: &str) -> Result<String> {
    let Some((_, fragment)) = typed.split_once('#') else { return Ok(url.to_owned()) };
    let routes = Routes { unmarked: [fragment.to_owned()].into_iter().collect(), ..Routes::all_marked() };
    let resolver = url::Url::parse(url).map(|url| Resolver::new(url, UTF_8).with_routes(Some(routes)));
    if let Some(routed) = resolver.ok().and_then(|resolver| resolver.resolve(&format!("#{fragment}")).ok())
        && routed != url
        && view.catalog()?.is_none()
    {
        let key = view.keys().fingerprint(&routed);
        if view.filter_claims(&routed, key)? {
            return Ok(routed);
        }
    }
    Ok(url.to_owned())
}

/// `url` is `typed` in WHATWG form.
pub(crate) fn explain(view: &mut dyn View, typed: &str, url: &str) -> Result<Explanation> {
    let url = &with_route(view, typed, url)?;
    let (key, rewrites) = view.keys().explain(url);
    let fingerprint = Fingerprint::of(key.as_bytes());
    let without_login = Parts::of(url).sibling(Parts::of(url).target);
    let rewrites = if typed == url { rewrites } else { rewrites.with_parsing(typed, url) };
    let rules = rewrites.iter().map(|rule| rule.name()).collect();
    if let Some(mut catalog) = view.catalog()? {
        let it = Explanation { url: without_login, key, rules, ..Explanation::default() };
        return super::catalog::explain(&mut catalog, typed, it);
    }
    let is_typed = |admission: &Admission| admission.url == *url || admission.url == without_login;
    let stands_for_key =
        |admission: &Admission| !admission.is_provisional || matches!(admission.state, UrlState::Pending { .. });

    let mut all = view.admissions(url, fingerprint)?;
    let it = if let Some(place) = all.iter().rposition(is_typed) {
        describe(view, all.swap_remove(place))?
    } else if let Some(place) = all.iter().rposition(stands_for_key) {
        let duplicate_of = Some(all[place].url.clone());
        let original = describe(view, all.swap_remove(place))?;
        Explanation { fate: Fate::Duplicate, duplicate_of, original_fate: Some(original.fate), ..original }
    } else {
        describe_unknown(view, url, fingerprint)?
    };
    Ok(Explanation { url: without_login, key, rules, ..it })
}

/// As a seed is parsed, but a URL that is too long is explained and not refused.
pub(crate) fn parse(typed: &str) -> Result<String, crate::SeedError> {
    let too_long = |error| {
        url::Url::parse(typed)
            .ok()
            .filter(|url| url.scheme().starts_with("http"))
            .map(|url| url[..url::Position::AfterQuery].to_owned())
            .ok_or(error)
    };
    match typed.parse::<Seed>() {
        Err(error @ crate::SeedError::TooLong) => too_long(error),
        seed => seed.map(|seed| seed.as_str().to_owned()),
    }
}
