//! What a visit did not take from its page, and whether other settings would.
//!
//! A *gap* is one thing that was not taken, with as much of the settings as tells why. A page keeps the gaps of its last
//! visit. A run whose settings *fill* one of them owes the page another visit.

use serde::{Deserialize, Serialize};

use super::ways::Ways;
use crate::extract::Kind;
use crate::normalize::Fingerprint;
use crate::policy::{OutsideHost, SeedCount, SeedHosts, Skip};
use crate::settings::Intake;
use crate::stats::{Counter, Counts};
use crate::{Render, Scope};

/// A longer list of patterns is kept as one hash, so any change to it counts as widening.
const MAX_HASHES: usize = 32;

/// A text of the settings is kept as its hash. The order of the variants and of their fields is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Gap {
    // Links that were not followed.
    /// They led out of the scope, to these hosts.
    Hosts(Vec<OutsideHost>),
    /// They led out of the scope, and it is not known where to.
    Scope(Scope, SeedCount),
    Excluded(Vec<u32>),
    NotIncluded(Vec<u32>),
    Depth(u32),
    LinkSelector(u32),
    Assets,
    Sitemaps,
    PrivateAddress {
        private_seeds: u32,
    },
    Blocklist(u32),
    Nofollow {
        of_pages: bool,
        of_links: bool,
    },

    // What its record lacks.
    /// All fields but these.
    Fields(Vec<u32>),
    /// Any text but the one that these settings give, if it has one.
    Text(Option<u32>),
    /// Any `text_hash` but the one of this selector.
    Content(u32),
    LinkGraph,
    Archive,
    /// The body beyond so many bytes.
    Body(u64),
    /// In the link graph, the links of this gap, which were not even resolved.
    InLinkGraph(Box<Gap>),

    /// Its links, which may be shorter ways to pages that were found before. No setting fills it.
    Ways(Ways),

    /// What its scripts would add. Its kind is known only if `--render auto` has passed it over.
    Unrendered(Option<Kind>),
    /// What the browser has not got to.
    RenderedInPart,
    /// No page has it. Among the gaps that any may have, it stands for the `Unrendered` that these settings leave.
    Rendering(u32),
}

/// How much of what its scripts add a page has.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Scripts {
    /// It may also have none.
    #[default]
    Run,
    RunInPart,
    NotRun(Option<Kind>),
    /// Any of those.
    Unknown,
}

/// What it is about a page that decides which gaps it has.
#[derive(Clone, Debug, Default)]
pub(crate) struct PageFacts {
    /// The reasons for which some of its links were skipped.
    pub skips: Vec<Skip>,
    /// Those of the links outside the scope. `None` if they are too many, or not known.
    pub outside_hosts: Option<Vec<OutsideHost>>,
    pub has_unselected_links: bool,
    pub may_have_assets: bool,
    pub may_lead_to_sitemaps: bool,
    /// It is a successful HTML page.
    pub has_content: bool,
    pub has_links: bool,
    pub is_truncated: bool,
    pub scripts: Scripts,
}

fn hash(text: &str) -> u32 {
    Fingerprint::of(text.as_bytes()).bits() as u32
}

fn hash_if_some(text: &Option<String>) -> u32 {
    text.as_deref().map_or(0, hash)
}

/// Of the settings that shape `--text`.
fn hash_of_text(intake: &Intake) -> u32 {
    hash_if_some(&intake.content) ^ u32::from(intake.plain_text)
}

fn hash_of_rendering(intake: &Intake) -> u32 {
    hash(&serde_json::json!([intake.render, intake.render_of_hosts]).to_string())
}

fn hashes(texts: &[String]) -> Vec<u32> {
    texts.iter().map(|text| hash(text)).collect()
}

fn pattern_hashes(patterns: &[String]) -> Vec<u32> {
    if patterns.len() > MAX_HASHES { vec![hash(&patterns.join("\n"))] } else { hashes(patterns) }
}

fn has_more_than(these: &[u32], those: &[u32]) -> bool {
    these.iter().any(|hash| !those.contains(hash))
}

impl PageFacts {
    /// Those of a page that has every gap that a page can have.
    pub fn with_every_gap() -> Self {
        Self {
            skips: Skip::NAMES.iter().map(|&(why, _)| why).collect(),
            outside_hosts: None,
            has_unselected_links: true,
            may_have_assets: true,
            may_lead_to_sitemaps: true,
            has_content: true,
            has_links: true,
            is_truncated: true,
            scripts: Scripts::Unknown,
        }
    }

    /// The reasons for skipping links that `counts` have.
    pub fn skips_in(counts: &Counts) -> Vec<Skip> {
        let skipped = counts.iter().filter(|&(_, links)| links > 0);
        skipped
            .filter_map(|(counter, _)| if let Counter::Skipped(_, why) = counter { Some(why) } else { None })
            .collect()
    }

    /// The gaps of such a page, if it was visited with `intake` and `seeds`.
    pub fn gaps(&self, intake: &Intake, seeds: SeedCount) -> Vec<Gap> {
        let mut gaps: Vec<_> = self.skips.iter().filter_map(|&why| self.gap_of_skip(why, intake, seeds)).collect();
        if let Some(selector) = intake.link_selector.as_ref().filter(|_| self.has_unselected_links) {
            gaps.push(Gap::LinkSelector(hash(selector)));
        }
        if self.has_content {
            let selector = hash_if_some(&intake.content);
            gaps.push(Gap::Fields(hashes(&intake.fields)));
            gaps.push(Gap::Text(intake.text.then_some(hash_of_text(intake))));
            gaps.push(Gap::Content(selector));
        }
        let others = [
            (Gap::Assets, self.may_have_assets && !intake.assets),
            (Gap::Sitemaps, self.may_lead_to_sitemaps && !intake.sitemaps),
            (Gap::LinkGraph, self.has_links && !intake.keeps_links),
            (Gap::Archive, !intake.warc),
            (Gap::Body(intake.max_body), self.is_truncated),
        ];
        gaps.extend(others.into_iter().filter_map(|(gap, has_it)| has_it.then_some(gap)));
        match self.scripts {
            Scripts::Run => {}
            Scripts::RunInPart => gaps.push(Gap::RenderedInPart),
            Scripts::NotRun(kind) => gaps.push(Gap::Unrendered(kind)),
            Scripts::Unknown => gaps.extend([Gap::RenderedInPart, Gap::Rendering(hash_of_rendering(intake))]),
        }
        // A page without links lacks nothing in the graph, until wider settings find some.
        if (intake.keeps_links || !self.has_links) && self.has_content {
            let is_unresolved = |gap: &&Gap| matches!(gap, Gap::LinkSelector(_) | Gap::Assets | Gap::Nofollow { .. });
            let in_graph: Vec<_> =
                gaps.iter().filter(is_unresolved).map(|gap| Gap::InLinkGraph(gap.clone().into())).collect();
            gaps.extend(in_graph);
        }
        gaps
    }

    fn gap_of_skip(&self, why: Skip, intake: &Intake, seeds: SeedCount) -> Option<Gap> {
        match why {
            Skip::Scope if intake.scope != Scope::Any => {
                Some(self.outside_hosts.clone().map_or(Gap::Scope(intake.scope, seeds), Gap::Hosts))
            }
            Skip::Excluded if !intake.exclude.is_empty() => Some(Gap::Excluded(pattern_hashes(&intake.exclude))),
            Skip::NotIncluded if !intake.include.is_empty() => Some(Gap::NotIncluded(pattern_hashes(&intake.include))),
            Skip::Depth => intake.max_depth.map(Gap::Depth),
            Skip::PrivateAddress if !intake.allow_private => {
                Some(Gap::PrivateAddress { private_seeds: seeds.private_hosts })
            }
            Skip::Blocklist => intake.blocklist.is_some().then_some(Gap::Blocklist(intake.blocklist_checksum)),
            Skip::Nofollow => Some(Gap::Nofollow { of_pages: !intake.ignore_robots, of_links: intake.obey_nofollow }),
            _ => None,
        }
    }
}

impl Gap {
    /// Whether a visit with `intake` and `seeds` may get some of what is missing.
    pub fn is_filled_by(&self, intake: &Intake, seeds: &SeedHosts) -> bool {
        match self {
            Self::Hosts(hosts) => hosts.iter().any(|&host| seeds.may_take_in(host)),
            Self::Scope(scope, earlier) => {
                let now = seeds.count();
                let has_new_folder = *scope == Scope::Prefix && now.folders > earlier.folders;
                intake.scope.is_wider_than(*scope) || now.hosts > earlier.hosts || has_new_folder
            }
            Self::Excluded(patterns) => has_more_than(patterns, &pattern_hashes(&intake.exclude)),
            Self::NotIncluded(patterns) => {
                intake.include.is_empty() || has_more_than(&pattern_hashes(&intake.include), patterns)
            }
            Self::Depth(depth) => intake.max_depth.is_none_or(|most| most > *depth),
            Self::LinkSelector(selector) => hash_if_some(&intake.link_selector) != *selector,
            Self::Assets => intake.assets,
            Self::Sitemaps => intake.sitemaps,
            Self::PrivateAddress { private_seeds } => {
                intake.allow_private || seeds.count().private_hosts > *private_seeds
            }
            Self::Blocklist(checksum) => intake.blocklist.is_none() || intake.blocklist_checksum != *checksum,
            Self::Nofollow { of_pages, of_links } => {
                (*of_pages && intake.ignore_robots) || (*of_links && !intake.obey_nofollow)
            }
            Self::Fields(fields) => has_more_than(&hashes(&intake.fields), fields),
            Self::Text(selector) => intake.text && *selector != Some(hash_of_text(intake)),
            Self::Content(selector) => intake.content.as_deref().is_some_and(|chosen| hash(chosen) != *selector),
            Self::LinkGraph => intake.keeps_links,
            Self::InLinkGraph(gap) => intake.keeps_links && gap.is_filled_by(intake, seeds),
            Self::Archive => intake.warc,
            Self::Body(bytes) => intake.max_body > *bytes,
            Self::RenderedInPart => intake.retry_failed && intake.may_render(),
            Self::Rendering(settings) => intake.may_render() && *settings != hash_of_rendering(intake),
            Self::Ways(_) | Self::Unrendered(_) => false,
        }
    }

    /// As [`Self::is_filled_by`], for the `mode` of the page's own host.
    pub fn is_filled_by_rendering(&self, mode: Render) -> bool {
        match self {
            Self::Unrendered(kind) => mode == Render::Always || (mode == Render::Auto && kind.is_none()),
            _ => false,
        }
    }

    /// Whether the links that filling it gives may lead to a page that is known at a greater depth.
    pub fn may_open_shorter_way(&self) -> bool {
        !self.is_in_record() && !matches!(self, Self::Depth(_) | Self::Assets)
    }

    /// Whether filling it takes a new record.
    pub fn is_in_record(&self) -> bool {
        matches!(
            self,
            Self::Fields(_)
                | Self::Text(_)
                | Self::Content(_)
                | Self::LinkGraph
                | Self::Archive
                | Self::Body(_)
                | Self::InLinkGraph(_)
                | Self::RenderedInPart
        )
    }

    /// The setting that fills it, as in "12 for --text".
    pub fn cause(&self) -> &'static str {
        match self {
            Self::Hosts(_) | Self::Scope(..) => "a wider --scope or a new seed",
            Self::Excluded(_) => "fewer --exclude patterns",
            Self::NotIncluded(_) => "a wider --include",
            Self::Depth(_) => "a higher --max-depth",
            Self::LinkSelector(_) => "a wider --link-selector",
            Self::Assets => "--assets",
            Self::Sitemaps => "--sitemaps",
            Self::PrivateAddress { .. } => "private addresses",
            Self::Blocklist(_) => "a changed --blocklist",
            Self::Nofollow { .. } => "nofollow links",
            Self::Fields(_) => "--extract",
            Self::Text(_) => "--text",
            Self::Content(_) => "--content",
            Self::LinkGraph | Self::InLinkGraph(_) => "--links",
            Self::Archive => "--warc",
            Self::Body(_) => "a higher --max-body",
            Self::Ways(_) => Ways::CAUSE,
            Self::Unrendered(_) | Self::Rendering(_) => "--render",
            Self::RenderedInPart => "--retry-failed",
        }
    }
}

/// What a visit to a known page is to get besides news of it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Owed {
    pub links: bool,
    pub record: bool,
    /// More of its body, which its last version cannot be compared with.
    pub more_body: bool,
    /// It is rendered for the first time, which may also show that it is a redirect.
    pub first_rendering: bool,
    /// The run is no refresh, so a change is left for the next one to report.
    pub ignores_changes: bool,
}

impl Owed {
    pub fn of<'a>(filled_gaps: impl Iterator<Item = &'a Gap>, is_refresh: bool) -> Self {
        let mut owed = Self::default();
        for gap in filled_gaps {
            owed.record |= gap.is_in_record();
            owed.links |= !gap.is_in_record();
            owed.more_body |= matches!(gap, Gap::Body(_) | Gap::RenderedInPart);
            owed.ignores_changes = !is_refresh;
        }
        owed
    }

    /// For a visit that has rendered a page whose last record is of its bare HTML.
    pub fn with_first_rendering(self) -> Self {
        Self { record: true, more_body: true, first_rendering: true, ..self }
    }

    pub fn is_anything(self) -> bool {
        self.links || self.record
    }
}

#[test]
fn gaps_keep_their_bytes_and_are_filled_only_by_wider_settings() {
    let seeds = SeedHosts::new(Scope::Host);
    seeds.add("http://a.test/");
    let texts = |texts: &[&str]| texts.iter().map(|&text| text.to_owned()).collect();
    let base = Intake {
        include: texts(&["a", "b"]),
        exclude: texts(&["c", "d"]),
        max_depth: Some(2),
        fields: texts(&["f=h1", "g=h2"]),
        max_body: 100,
        ..Intake::default()
    };
    let gaps = PageFacts::with_every_gap().gaps(&base, seeds.count());
    let causes =
        |intake: Intake| Vec::from_iter(gaps.iter().filter(|it| it.is_filled_by(&intake, &seeds)).map(Gap::cause));
    let narrower = Intake {
        scope: Scope::Prefix,
        include: texts(&["b"]),
        exclude: texts(&["e", "d", "c"]),
        max_depth: Some(1),
        link_selector: Some("main".into()),
        obey_nofollow: true,
        fields: texts(&["g=h2"]),
        max_body: 99,
        ..base.clone()
    };
    assert!(causes(base.clone()).is_empty() && causes(narrower).is_empty());
    for (intake, cause) in [
        (Intake { scope: Scope::Domain, ..base.clone() }, "a wider --scope or a new seed"),
        (Intake { include: Vec::new(), ..base.clone() }, "a wider --include"),
        (Intake { include: texts(&["x"]), ..base.clone() }, "a wider --include"),
        (Intake { exclude: texts(&["c", "x"]), ..base.clone() }, "fewer --exclude patterns"),
        (Intake { max_depth: None, ..base.clone() }, "a higher --max-depth"),
        (Intake { fields: texts(&["f=h3"]), ..base.clone() }, "--extract"),
        (Intake { text: true, ..base.clone() }, "--text"),
        (Intake { content: Some("main".into()), ..base.clone() }, "--content"),
        (Intake { render: Render::Auto, ..base.clone() }, "--render"),
        (Intake { max_body: 101, ..base.clone() }, "a higher --max-body"),
    ] {
        assert_eq!(causes(intake), [cause]);
    }
    let some = [Gap::Scope(Scope::Host, seeds.count()), Gap::Depth(2), Gap::Text(None), Gap::Archive, Gap::Body(9)];
    assert_eq!(postcard::to_stdvec(&some).unwrap(), [1, 0, 1, 0, 0, 4, 2, 12, 0, 15, 16, 9]);
}
