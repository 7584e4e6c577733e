//! What releases before version 3 have stored of pages, and what each means today. They kept no gaps.

use serde::{Deserialize, Serialize};

use super::gaps::{Gap, PageFacts, Scripts};
use super::memo::{LastVisit, Memo};
use super::version::Version;
use crate::Page;
use crate::fetch::Validators;
use crate::frontier::FirstRecord;
use crate::learn::ChangeHistory;
use crate::output::{Archived, Series};
use crate::policy::{Role, SeedCount, Skip};
use crate::settings::{Intake, field_name};
use crate::stats::{Counter, Counts};

/// The settings and the seeds that the crawl is taken to have had. It is stored as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct EarlierCrawl {
    pub intake: Intake,
    pub seeds: SeedCount,
}

impl EarlierCrawl {
    /// The settings of one of its runs, of which only some were `stored`.
    pub fn fill_in(&self, stored: &Intake) -> Intake {
        let with_selector =
            |name: &String| self.intake.fields.iter().find(|field| field_name(field) == name).unwrap_or(name).clone();
        let Intake { link_selector, ignore_robots, obey_nofollow, text, warc, max_body, .. } = self.intake.clone();
        Intake {
            link_selector,
            ignore_robots,
            obey_nofollow,
            text,
            warc,
            max_body,
            fields: stored.fields.iter().map(with_selector).collect(),
            // Version 1 did not store these two.
            assets: stored.assets || self.intake.assets,
            sitemaps: stored.sitemaps || self.intake.sitemaps,
            ..stored.clone()
        }
    }

    /// `page` is the `record`, parsed.
    pub fn gaps_of_record(&self, page: &Page, record: &FirstRecord) -> Vec<Gap> {
        let mut intake = self.fill_in(&record.run.intake);
        intake.text = page.fields.contains_key(Page::TEXT) && intake.field_names().all(|name| name != Page::TEXT);
        intake.warc = Series::Warc.find_in(record.attachments).is_some();
        let facts = PageFacts {
            skips: PageFacts::skips_in(record.counts),
            ..facts_of(&Version::of(page, None), record.counts)
        };
        let is_seed = record.ticket.class.role == Role::Seed;
        let facts = PageFacts { may_lead_to_sitemaps: is_seed, ..facts };
        if page.failed() { Vec::new() } else { facts.gaps(&intake, self.seeds) }
    }

    /// For a memo of the first format.
    pub(super) fn gaps_of_memo(&self, memo: &Memo, role: Role) -> Vec<Gap> {
        let intake = Intake { warc: memo.archived.is_some(), ..self.intake.clone() };
        let mut facts =
            PageFacts { may_lead_to_sitemaps: role == Role::Seed, ..facts_of(&memo.version, &memo.outcome) };
        if facts.has_links || memo.is_list {
            facts.skips = vec![Skip::Scope, Skip::Excluded, Skip::NotIncluded, Skip::Depth];
        }
        if memo.version.has_failed() { Vec::new() } else { facts.gaps(&intake, self.seeds) }
    }
}

/// What a page may have been like.
fn facts_of(version: &Version, counts: &Counts) -> PageFacts {
    let has_content = version.is_html() && version.is_success();
    PageFacts {
        has_unselected_links: has_content,
        may_have_assets: has_content,
        has_content,
        has_links: has_content || version.is_redirect(),
        is_truncated: counts.get(Counter::Truncated) > 0,
        scripts: if has_content { Scripts::NotRun(None) } else { Scripts::Run },
        ..PageFacts::default()
    }
}

/// The first format of a memo. Nothing here may change.
#[derive(Deserialize)]
struct FirstMemo {
    version: Version,
    outcome: Counts,
    bytes: u64,
    is_list: bool,
    _reach: (u32, bool, bool),
    _has_skipped_links: bool,
    archived: Option<Archived>,
    changes: u32,
    validators: Validators,
    last_visit: LastVisit,
    visits: u32,
    history: ChangeHistory,
    unobserved: u64,
}

pub(super) fn decode_first_memo(bytes: &[u8]) -> Option<Memo> {
    let old: FirstMemo = postcard::from_bytes(bytes).ok()?;
    Some(Memo {
        version: old.version,
        outcome: old.outcome,
        bytes: old.bytes,
        is_list: old.is_list,
        gaps: None,
        skipped: Counts::default(),
        archived: old.archived,
        changes: old.changes,
        validators: old.validators,
        last_visit: old.last_visit,
        visits: old.visits,
        history: old.history,
        unobserved: old.unobserved,
    })
}

#[test]
fn a_memo_of_the_first_format_is_read() {
    let bytes = [1, 200, 1, 1, 0, 1, 0, 8, 1, 7, 1, 5, 2, 9, 0, 0, 0, 0, 0, 0, 0, 1, 1, b'e', 0, 0, 3, 0, 0, 0, 0];
    let memo = decode_first_memo(&bytes).unwrap();
    assert_eq!((memo.bytes, memo.validators.etag.as_deref(), memo.visits), (9, Some("e"), 3));
    let gaps = EarlierCrawl::default().gaps_of_memo(&memo, Role::Page);
    assert!(gaps.contains(&Gap::Fields(Vec::new())) && !gaps.contains(&Gap::Sitemaps), "{gaps:?}");
}
