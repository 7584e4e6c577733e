//! Getting a page's memo and its gaps from what is stored of it, whichever release has stored that.

use std::path::Path;

use super::earlier::{EarlierCrawl, decode_first_memo};
use super::gaps::Gap;
use super::memo::{FORMAT, Memo, Visited};
use super::version::{TextHash, Version};
use crate::Page;
use crate::fetch::Validators;
use crate::frontier::{FirstRecord, Known, Ticket};
use crate::output::{Archived, Series, payload_digest};
use crate::policy::Role;
use crate::stats::{Counter, Via};

impl Memo {
    /// The memo of a page that has only been fetched once, in the folder `state`. `page` is its `record`, parsed.
    pub fn of_first_record(page: &Page, record: &FirstRecord, state: &Path, earlier: &EarlierCrawl) -> Self {
        // In a record of version 2, a field of the user's may have taken the place of ours.
        let ours = |name: &str, value: Option<&str>| {
            value.filter(|_| record.run.intake.field_names().all(|field| field != name)).map(String::from)
        };
        let intake = &record.run.intake;
        let text = ours("text_hash", page.text_hash())
            .and_then(|digits| TextHash::parse(&digits, intake.content.as_deref(), intake.hashing));
        let mut version = Version::of(page, text);
        version.fields = TextHash::of_fields(page, intake);
        let digest_of = |attachment| payload_digest(Series::Warc.open_at(state, attachment).ok()?);
        let listed = [Counter::New(Via::Sitemap), Counter::Duplicate(Via::Sitemap)];
        Self::new(Visited {
            version,
            validators: Validators {
                etag: ours("etag", page.etag()),
                last_modified: ours("last_modified", page.last_modified()),
            },
            counts: record.counts.clone(),
            is_list: listed.iter().any(|&counter| record.counts.get(counter) > 0),
            gaps: postcard::from_bytes(&record.ticket.visit_note)
                .unwrap_or_else(|_| earlier.gaps_of_record(page, record)),
            archived: Series::Warc
                .find_in(record.attachments)
                .map(|attachment| Archived { date: page.fetched_at, digest: digest_of(attachment) }),
        })
    }

    pub fn of(known: &Known) -> Option<Self> {
        match known.memo.split_first()? {
            (&FORMAT, bytes) => {
                let (fields, mut memo): (_, Self) = postcard::from_bytes(bytes).ok()?;
                memo.version.fields = fields;
                Some(memo)
            }
            (2, bytes) => postcard::from_bytes(bytes).ok(),
            (1, bytes) => decode_first_memo(bytes),
            _ => None,
        }
    }

    /// `None` unless the ticket is a known page's.
    pub fn in_ticket(ticket: &Ticket) -> Option<Self> {
        Self::of(ticket.known.as_ref()?)
    }

    /// `role` is the page's.
    pub fn gaps(&self, role: Role, earlier: &EarlierCrawl) -> Vec<Gap> {
        self.gaps.clone().unwrap_or_else(|| earlier.gaps_of_memo(self, role))
    }
}
