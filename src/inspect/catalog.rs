//! `explain` and `export` for a frontier that is a catalog.

use std::io::Write;

use serde_json::{Value, json};

use super::Table;
use super::explanation::{Explanation, Fate};
use crate::error::Result;
use crate::frontier::Time;
use crate::frontier::catalog::{CatalogReader, Found, Item, Keys};
use crate::frontier::view::{Urls, VisitResult};

const COLUMNS: &[&str] = &["url", "crawl", "queue", "state", "date", "created", "metadata"];

fn row_of(item: &Item) -> Value {
    json!({
        "url": item.url,
        "crawl": Some(&item.queue.crawl).filter(|crawl| !crawl.is_empty()),
        "queue": item.queue.key,
        "state": if item.date.is_some() { "pending" } else { "completed" },
        "date": item.date.map(|date| Time::from_seconds(date).to_string()),
        "created": Time::from_seconds(item.created).to_string(),
        "metadata": serde_json::from_slice::<Value>(&item.metadata).ok(),
    })
}

pub(super) fn export(catalog: &mut CatalogReader, urls: Urls, table: &mut Table<impl Write>) -> VisitResult {
    table.begin(COLUMNS, 1)?;
    catalog.visit(|item| {
        if urls == Urls::Seen || item.date.is_some() {
            table.row(&row_of(&item))?;
        }
        Ok(())
    })
}

/// Adds to `it`, which has the URL and its key, what the catalog has of the URL that was `typed`.
pub(super) fn explain(catalog: &mut CatalogReader, typed: &str, mut it: Explanation) -> Result<Explanation> {
    let mut found = catalog.find(typed)?;
    if found.is_empty() && it.url != typed {
        found = catalog.find(&it.url)?;
    }
    if catalog.keys() == Keys::Raw || found.first().is_some_and(|found| found.item.is_exact) {
        it.key = found.first().map_or(typed, |found| &found.item.url).to_owned();
        it.rules.clear();
    }
    it.items = Some(found.iter().map(|found| row_of(&found.item)).collect());
    let Some(Found { item, blocked_until, is_at_limit }) = found.into_iter().next() else { return Ok(it) };

    it.fate = if item.date.is_some() { Fate::Pending } else { Fate::Fetched };
    if !item.missed_spellings.is_empty() {
        let spellings = item.missed_spellings.join(" and ");
        it.reason = Some(format!("a client found {spellings} forbidden, or redirected to another spelling"));
    }
    if let Some(date) = item.date {
        let now = Time::now();
        it.due = Some(Time::from_seconds(date)).filter(|&due| due > now).map(|due| due.to_string());
        if is_at_limit {
            it.reason = Some("its queue has reached its limit".into());
        } else if blocked_until > now {
            it.reason = Some(format!("its queue is blocked until {blocked_until}"));
        }
    }
    if item.url != typed && item.url != it.url {
        it.original_fate = Some(it.fate);
        it.fate = Fate::Duplicate;
        it.duplicate_of = Some(item.url);
    }
    Ok(it)
}
