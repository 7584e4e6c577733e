//! The stats in Prometheus's text format. No label comes from a site.
//!
//! Prometheus takes any fall in a counter for a restart. How a URL has ended is taken back when it is queued again or
//! changes in a refresh, and a new link can turn out to be a duplicate, so those figures are gauges.

use std::fmt::Display;

use crate::stats::{Counter, Counters, Via};
use crate::{FilterStats, RefreshStats, Stats};

/// The text of the metrics, as it is being written.
#[derive(Default)]
struct Exposition {
    text: String,
}

impl Exposition {
    /// Starts a metric. A name that ends in `_total` is a counter, and any other a gauge.
    fn header(&mut self, name: &str, help: &str) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.text += &format!("# HELP crawler_{name} {help}\n# TYPE crawler_{name} {kind}\n");
    }

    fn labelled(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        samples: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) {
        self.header(name, help);
        for (label_value, value) in samples {
            self.text += &format!("crawler_{name}{{{label}=\"{label_value}\"}} {value}\n");
        }
    }

    fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.header(name, help);
        self.text += &format!("crawler_{name} {value}\n");
    }
}

/// `own_counts` are those of a job's worker.
pub(super) fn metrics(stats: &Stats, own_counts: Option<&Counters>) -> String {
    let mut out = Exposition::default();
    page_metrics(&mut out, stats);
    refresh_metrics(&mut out, &stats.refresh);
    link_metrics(&mut out, stats);
    filter_metrics(&mut out, &stats.filter);
    if let Some(catalog) = &stats.catalog {
        out.labelled("catalog_urls_total", "What clients have done with URLs.", "event", catalog.events());
    }
    if let Some(counts) = own_counts {
        worker_metrics(&mut out, counts);
    }
    out.text
}

/// What this process has done. Unlike the other series, these add up over a job's workers.
fn worker_metrics(out: &mut Exposition, counts: &Counters) {
    let outcomes = [("fetched", Counter::Fetched), ("failed", Counter::Failed), ("blocked", Counter::Blocked)];
    let results = [("new", Counter::New(Via::Link)), ("duplicate", Counter::Duplicate(Via::Link))];
    let counted = |(label, counter)| (label, counts.get(counter));
    let mut statuses = Vec::new();
    let mut errors = Vec::new();
    for (counter, count) in counts.iter() {
        match counter {
            Counter::Status(status) => statuses.push((status, count)),
            Counter::Error(kind) => errors.push((kind.name(), count)),
            _ => {}
        }
    }
    out.labelled("worker_pages", "URLs that this worker has ended.", "outcome", outcomes.map(counted));
    out.labelled("worker_responses", "This worker's pages by HTTP status.", "code", statuses);
    out.labelled("worker_errors", "This worker's pages by kind of error.", "kind", errors);
    out.single(
        "worker_retries_total",
        "This worker's requests that were to be tried again.",
        counts.get(Counter::Retries),
    );
    out.single("worker_received_bytes_total", "Bytes of this worker's bodies.", counts.get(Counter::BytesReceived));
    out.labelled("worker_links_checked", "Links on this worker's pages.", "result", results.map(counted));
}

fn page_metrics(out: &mut Exposition, stats: &Stats) {
    let pages = &stats.pages;
    let outcomes = [("fetched", pages.fetched), ("failed", pages.failed), ("blocked", pages.blocked)];
    out.labelled("pages", "URLs that have ended, by outcome.", "outcome", outcomes);
    out.single("pending_urls", "URLs that wait or are in flight.", pages.pending);
    out.single("set_aside_urls", "Queued URLs that the settings leave out.", pages.set_aside);
    out.labelled("responses", "Pages by HTTP status.", "code", &stats.statuses);
    out.labelled(
        "errors",
        "Pages by kind of error.",
        "kind",
        stats.errors.iter().map(|(kind, count)| (kind.name(), count)),
    );
    out.single("retries_total", "Requests that failed and were to be tried again.", pages.retries);
    out.single("outages_total", "Times that a host was found to be down.", pages.outages);
    out.single("truncated_pages", "Pages of which only the start could be used.", pages.truncated);
    out.labelled(
        "rendered_pages",
        "Pages whose scripts a browser has run, by reason.",
        "reason",
        &stats.rendering.reasons,
    );
    out.single(
        "partly_rendered_pages",
        "Rendered pages that were stopped, or lack an answer.",
        stats.rendering.in_part,
    );
    out.single("empty_shells", "Pages that seem to need a browser, and have had none.", stats.rendering.empty_shells);
    out.single("received_bytes_total", "Bytes of bodies, as they were received.", pages.bytes_received);
    out.single("duplicate_bodies_total", "Pages whose body was seen before under another URL.", pages.duplicate_bodies);
    out.single("duplicate_pages_total", "Pages that repeat another, by their text or their bytes.", pages.duplicates);
    out.single("new_page_ratio", "The share of requests that gave a new page.", pages.new_page_rate);
    let saved: u64 = stats.rules.iter().map(|rule| rule.requests_saved).sum();
    out.single("likely_duplicate_urls", "URLs that learned rules have sent to the back or set aside.", saved);
}

fn refresh_metrics(out: &mut Exposition, refresh: &RefreshStats) {
    out.single("due_pages", "Pages that have come due to be fetched again, and wait.", refresh.due);
    out.labelled(
        "refreshed_pages_total",
        "Visits by runs that refresh, by what they found.",
        "result",
        refresh.outcomes(),
    );
    out.single("not_modified_total", "Answers with 304.", refresh.not_modified);
    out.single("saved_bytes_total", "Bytes of bodies that a 304 has spared.", refresh.bytes_saved);
}

fn link_metrics(out: &mut Exposition, stats: &Stats) {
    let links = &stats.links;
    out.labelled(
        "links_checked",
        "Links put to the seen filter, by its answer.",
        "result",
        [("new", links.new), ("duplicate", links.duplicate)],
    );
    out.labelled("links_skipped_total", "Links that did not pass the policy, by reason.", "reason", &links.skipped);
    out.labelled(
        "links_rewritten_total",
        "Checked links whose key differs from their spelling, by rule.",
        "rule",
        &stats.rewrites,
    );
    out.single("links_hit_ratio", "The share of checked links that were duplicates.", links.hit_rate);
}

fn filter_metrics(out: &mut Exposition, filter: &FilterStats) {
    out.single("filter_urls", "URLs in the seen filter.", filter.urls);
    out.single("filter_size_bytes", "The size of the seen filter.", filter.bytes);
    out.single(
        "filter_false_positive_ratio",
        "The chance that the next new URL is taken for a duplicate.",
        filter.false_positive_rate,
    );
    out.single("filter_false_positive_bound_ratio", "The bound on that chance.", filter.error_rate);
    out.single(
        "filter_expected_lost_urls",
        "The expected number of new URLs taken for duplicates so far.",
        filter.expected_wrongly_skipped,
    );
    out.single(
        "filter_false_positives_caught_total",
        "False positives that the exact set let in.",
        filter.false_positives_caught,
    );
}
