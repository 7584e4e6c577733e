//! What every store must do behind a crawl. A case that takes a rig runs on a folder, on Redis and on a cluster.

use std::collections::BTreeSet;
use std::time::Duration;

use super::*;
use crate::Refresh;
use crate::crawl::outcome::Outcome;
use crate::frontier::QueueId;
use crate::frontier::schedule::FlightId;
use crate::output::PAGES_FILE;
use crate::policy::{Robots, Role};
use crate::stats::Via;
use crate::testing::on_every_store;
use crate::testing::redis_server::Redis;
use crate::{Dedup, Merge, Page, Scope};

const SEED: &str = "http://a.test/";

struct Rig {
    settings: Settings,
    dispatcher: Option<Dispatcher>,
    servers: Vec<Redis>,
    /// The rules in every host's robots.txt, or `None` while that and all probes fail.
    robots: Option<String>,
    _folder: tempfile::TempDir,
}

struct Taken {
    lease: FlightId,
    host: QueueId,
    entry: Entry,
    referrer: Option<String>,
}

/// A path is on the seed's host.
fn whole(url: &str) -> String {
    if url.starts_with('/') { format!("http://a.test{url}") } else { url.to_owned() }
}

impl Rig {
    fn new(servers: Vec<Redis>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let settings = Settings {
            state: folder.path().join("crawl"),
            delay: Duration::ZERO,
            per_host: 4,
            scope: Scope::Any,
            ignore_robots: true,
            capacity: Some(1000),
            redis: servers.first().map(|server| server.url().into()),
            job: servers.first().map(|_| "job".into()),
            ..Settings::default()
        };
        Self { settings, dispatcher: None, servers, robots: Some(String::new()), _folder: folder }
    }

    /// Kills the run that is going on, and starts the next.
    fn try_start(&mut self) -> Result<()> {
        self.dispatcher = None;
        let opening = Opening { concurrency: 64, may_begin: true, stop: Arc::default() };
        self.dispatcher =
            Some(Dispatcher::open(&self.settings, opening, Receiver::Nobody, None, Box::new(|_, _| false), None)?);
        self.dispatcher().put_seeds(&[SEED.parse().unwrap()])
    }

    fn start(&mut self) {
        self.try_start().unwrap();
    }

    fn dispatcher(&mut self) -> &mut Dispatcher {
        self.dispatcher.as_mut().unwrap()
    }

    fn try_take(&mut self) -> Option<Taken> {
        self.dispatcher().commit().unwrap();
        self.dispatcher().watch_parked_hosts(Time::now());
        self.dispatcher().claim_addresses().unwrap();
        let Assignment { id: lease, host, kind, grace, .. } = self.dispatcher().assign(Time::now()).unwrap()?;
        if grace.is_some() {
            self.dispatcher().arrived(host, Time::now());
        }
        let request = match kind {
            TaskKind::Page { entry, referrer, .. } => return Some(Taken { lease, host, entry, referrer }),
            TaskKind::Robots(request) => request,
            TaskKind::Probe(entry) => {
                let status = if self.robots.is_some() { 200 } else { 503 };
                let outcome = Outcome::of(Page { status: Some(status), ..Page::new(entry.url.clone(), 0, None, 1) });
                self.dispatcher().probed(lease, entry, outcome.into(), Time::now()).unwrap();
                return None;
            }
            TaskKind::Resource { .. } => panic!("no page is rendered"),
            TaskKind::TrapProbe(_) => panic!("no page looks like a trap"),
            TaskKind::Check { .. } => panic!("the rules are not costly"),
            TaskKind::Resolve(_) => {
                self.dispatcher().resolved(lease, Some([10, 0, 0, 1].into()), Time::now());
                return None;
            }
        };
        let answer = match &self.robots {
            Some(rules) => {
                let (robots, sitemaps) = Robots::parse(format!("User-agent: *\n{rules}").as_bytes(), "crawler");
                RobotsAnswer::Rules { robots, sitemaps }
            }
            None => RobotsAnswer::Unavailable {
                problem: "down".into(),
                is_transient: true,
                has_status: false,
                retry_after: None,
            },
        };
        self.dispatcher().answer(lease, request, answer, Time::now()).unwrap();
        None
    }

    /// The next lease, or `None` when the crawl is drained.
    fn take(&mut self) -> Option<Taken> {
        for _ in 0..30_000 {
            match self.try_take() {
                None if !self.dispatcher().is_drained() => std::thread::sleep(Duration::from_millis(1)),
                taken => return taken,
            }
        }
        panic!("no lease came, and the crawl is not drained");
    }

    #[track_caller]
    fn expect(&mut self, url: &str) -> Taken {
        let taken = self.take().unwrap();
        assert_eq!(taken.entry.url, whole(url));
        taken
    }

    fn answer_with(
        &mut self,
        Taken { lease, entry, .. }: Taken,
        status: u16,
        links: &str,
        retry_after: Option<Duration>,
    ) {
        let mut outcome = Outcome::of(Page::new(entry.url.clone(), entry.ticket.depth, None, entry.ticket.tries + 1));
        (outcome.page.status, outcome.retry_after) = (Some(status), retry_after);
        outcome.page.content_type = Some("text/html".into());
        outcome.links.via = if status == 302 { Via::Redirect } else { Via::Link };
        for url in links.split_whitespace().map(whole) {
            outcome.page.redirect_to = (status == 302).then(|| url.clone());
            let depth = entry.ticket.depth + u32::from(status != 302);
            outcome.links.push(&url, &self.settings.keys, depth, Role::Page);
        }
        self.dispatcher().complete(lease, entry, outcome.into(), Time::now()).unwrap();
        self.dispatcher().commit().unwrap();
    }

    #[track_caller]
    fn visit(&mut self, url: &str, status: u16, links: &str) {
        let taken = self.expect(url);
        self.answer_with(taken, status, links, None);
    }

    /// Answers whatever is left with empty pages, and returns their URLs.
    fn drain(&mut self) -> Vec<String> {
        let mut urls = Vec::new();
        while let Some(taken) = self.take() {
            urls.push(taken.entry.url.clone());
            self.answer_with(taken, 200, "", None);
        }
        urls
    }

    #[track_caller]
    fn end(&mut self) -> Stats {
        assert_eq!(self.drain(), [""; 0]);
        self.dispatcher.take().unwrap().close().unwrap()
    }

    /// Lets the probes that settle a failure go.
    fn settle(&mut self) {
        while self.dispatcher().watches.all_held() > 0 {
            assert!(self.try_take().is_none());
        }
        self.dispatcher().commit().unwrap();
    }

    fn records(&self) -> usize {
        std::fs::read_to_string(self.settings.state.join(PAGES_FILE)).unwrap().lines().count()
    }
}

fn each_key_is_leased_once_and_in_order(mut rig: Rig) {
    rig.settings.keys.merge = vec![Merge::Www];
    rig.start();
    rig.visit("/", 200, "/b?y=1&x=2 /a /b?x=2&y=1 / http://www.a.test/a");
    let first = rig.expect("/b?y=1&x=2");
    assert_eq!((first.referrer.as_deref(), first.entry.ticket.depth), (Some(SEED), 1));
    rig.answer_with(first, 200, "/c /a", None);
    assert_eq!(rig.drain(), ["/a", "/c"].map(whole));
    let Stats { links, pages, filter, seeds, .. } = rig.end();
    assert_eq!([links.checked, links.new, links.duplicate, seeds.new, filter.urls], [7, 3, 4, 1, 4]);
    assert_eq!((pages.fetched, pages.pending, rig.records()), (4, 0, 4));
}

fn a_kill_returns_just_what_was_in_flight(mut rig: Rig) {
    rig.start();
    rig.visit("/", 200, "/1 /2 /3 /4");
    let [_, second, _] = ["/1", "/2", "/3"].map(|url| rig.expect(url));
    rig.answer_with(second, 200, "/5", None);
    rig.start();
    assert_eq!(rig.drain(), ["/1", "/3", "/4", "/5"].map(whole));
    assert_eq!((rig.end().pages.fetched, rig.records()), (6, 6));
}

fn a_retry_outlives_a_kill_and_a_failure_can_be_brought_back(mut rig: Rig) {
    rig.settings.retries = 1;
    rig.start();
    rig.visit("/", 200, "/flaky");
    let before = Time::now();
    rig.visit("/flaky", 503, "");
    rig.settle();
    rig.start();
    let again = rig.expect("/flaky");
    assert!(again.entry.ticket.tries == 1 && Time::now().since(before) >= Duration::from_millis(750));
    rig.answer_with(again, 503, "", None);
    let pages = rig.end().pages;
    assert_eq!([pages.fetched, pages.failed, pages.retries], [1, 1, 1]);
    rig.settings.retry_failed = true;
    rig.start();
    rig.visit("/flaky", 200, "");
    let stats = rig.end();
    assert_eq!((stats.pages.failed, stats.pages.pending, stats.statuses), (0, 0, [(200, 2)].into()));
}

fn a_hop_goes_before_waiting_urls_and_may_come_back_to_its_chain(mut rig: Rig) {
    rig.start();
    rig.visit("/", 200, "/gate /1 /2 /later");
    rig.visit("/gate", 302, "/cookie");
    // A redirect may be a wall's until the host has given something else.
    rig.visit("/1", 200, "");
    rig.visit("/cookie", 302, "/gate");
    rig.visit("/2", 200, "");
    rig.visit("/gate", 200, "");
    rig.visit("/later", 302, "/cookie");
    let Stats { pages, redirects, .. } = rig.end();
    assert_eq!([pages.fetched, pages.revisits, redirects.new, redirects.duplicate], [7, 1, 1, 1]);
}

fn the_delay_and_a_pause_outlive_a_kill(mut rig: Rig) {
    let (delay, pause) = (Duration::from_millis(300), Duration::from_secs(2));
    (rig.settings.delay, rig.settings.retries) = (delay, 0);
    rig.start();
    rig.visit("/", 200, "/1 /2");
    rig.expect("/1");
    let asked = Time::now();
    rig.start();
    let again = rig.expect("/1");
    assert!(Time::now().since(asked) >= delay);
    let paused = Time::now();
    rig.answer_with(again, 429, "", Some(pause));
    rig.start();
    rig.expect("/1");
    assert!(Time::now().since(paused) >= pause);
}

fn a_host_at_its_budget_keeps_its_urls_for_a_later_run(mut rig: Rig) {
    rig.settings.max_pages_per_host = Some(2);
    rig.start();
    rig.visit("/", 200, "/1 /2 /3");
    rig.visit("/1", 200, "");
    assert!(rig.take().is_none());
    assert_eq!(rig.dispatcher().leftovers().over_budget[0].facts.pending, 2);
    assert_eq!(rig.end().pages.pending, 2);
    rig.settings.max_pages_per_host = None;
    rig.start();
    assert_eq!(rig.drain(), ["/2", "/3"].map(whole));
}

fn a_dead_seed_returns_in_the_next_run(mut rig: Rig) {
    for status in [404, 200] {
        rig.start();
        rig.visit("/", status, "");
        assert!(rig.take().is_none());
        assert_eq!(rig.dispatcher().seed_problem().is_some(), status == 404);
        assert_eq!(rig.end().statuses, [(status, 1)].into());
    }
}

fn a_forbidden_spelling_marks_no_key_and_an_allowed_one_is_fetched_once(mut rig: Rig) {
    rig.settings.ignore_robots = false;
    rig.settings.keys.merge = vec![Merge::TrailingSlash];
    rig.robots = Some("Disallow: /*?utm\nDisallow: /docs$".into());
    let spellings = "/p?utm_source=x /p /q?gclid=1 /q?gclid=2 /docs /docs/ /never?utm_source=x";
    let elsewhere: Vec<_> = spellings.split(' ').map(|path| format!("http://b.test{path}")).collect();
    rig.start();
    rig.visit("/", 200, &format!("{spellings} {}", elsewhere.join(" ")));
    rig.start();
    let mut fetched = rig.drain();
    fetched.sort();
    let expected =
        ["a", "b"].map(|host| ["/docs/", "/p", "/q?gclid=1"].map(|path| format!("http://{host}.test{path}")));
    assert_eq!(fetched, expected.concat());
    let Stats { pages, links, .. } = rig.end();
    assert_eq!([pages.fetched, pages.blocked, pages.pending, links.checked, links.duplicate], [7, 6, 0, 14, 2]);

    rig.settings.ignore_robots = true;
    rig.start();
    let mut fetched = rig.drain();
    fetched.sort();
    assert_eq!(fetched, ["http://a.test/never?utm_source=x", "http://b.test/never?utm_source=x"]);
    let Stats { pages, links, .. } = rig.end();
    assert_eq!([pages.fetched, pages.blocked, links.checked, links.duplicate], [9, 0, 14, 6]);
}

fn the_tries_of_an_outage_do_not_count(mut rig: Rig) {
    rig.settings.retries = 0;
    rig.settings.ignore_robots = false;
    rig.start();
    rig.visit("/", 200, "/1 /2 /3 /4");
    rig.robots = None;
    for url in ["/1", "/2", "/3"] {
        rig.visit(url, 503, "");
    }
    rig.settle();
    assert_eq!(rig.dispatcher().leftovers().parked[0].facts.pending, 4);
    rig.robots = Some(String::new());
    rig.visit("/4", 200, "");
    let again = rig.expect("/1");
    assert_eq!(again.entry.ticket.tries, 0);
    rig.answer_with(again, 200, "", None);
    assert_eq!(rig.drain(), ["/2", "/3"].map(whole));
    let pages = rig.end().pages;
    assert_eq!([pages.fetched, pages.failed, pages.retries, pages.outages], [5, 0, 0, 1]);
}

fn a_page_that_brings_its_host_down_ends_with_a_record(mut rig: Rig) {
    rig.settings.retries = 0;
    rig.settings.ignore_robots = false;
    rig.start();
    rig.visit("/", 200, "/poison");
    rig.visit("/poison", 502, "");
    for _ in 0..4 {
        rig.robots = None;
        rig.settle();
        // While its host is parked it meets the wall for free, and the probe for the good page then finds the host back.
        rig.visit("/poison", 502, "");
        rig.robots = Some(String::new());
        rig.visit("/poison", 502, "");
    }
    rig.robots = None;
    rig.settle();
    let pages = rig.end().pages;
    assert_eq!([pages.failed, pages.pending, pages.outages], [1, 0, 5]);
}

fn links_in_portions_count_as_one_page_and_outlive_a_kill(mut rig: Rig) {
    fn admit(rig: &mut Rig, page: &Taken, paths: &str) {
        let mut portion = Batch::new(Via::Link);
        paths.split(' ').for_each(|path| _ = portion.push(&whole(path), &rig.settings.keys, 1, Role::Page));
        rig.dispatcher().admit_portion(page.host, &page.entry, portion, Time::now()).unwrap();
        rig.dispatcher().commit().unwrap();
    }
    rig.start();
    let page = rig.expect("/");
    admit(&mut rig, &page, "/1 /2 /");
    admit(&mut rig, &page, "/2 /3");
    rig.answer_with(page, 200, "/3 /4", None);
    let page = rig.expect("/1");
    assert_eq!(page.referrer.as_deref(), Some(SEED));
    admit(&mut rig, &page, "/5");
    rig.start();
    assert_eq!(rig.drain(), ["/1", "/2", "/3", "/4", "/5"].map(whole));
    let Stats { links, filter, .. } = rig.end();
    assert_eq!([links.checked, links.new, filter.urls], [7, 4, 6]);
}

fn a_lapsed_login_can_be_made_good(mut rig: Rig) {
    rig.start();
    rig.visit("/", 200, "/401 /403 /404");
    for status in [401, 403, 404] {
        rig.visit(&format!("/{status}"), status, "");
    }
    rig.end();
    rig.settings.retry_failed = true;
    rig.start();
    assert_eq!(BTreeSet::from_iter(rig.drain()), ["/401", "/403"].map(whole).into());
    assert_eq!(rig.end().statuses, [(200, 3), (404, 1)].into());
}

fn other_key_rules_are_refused_by_name(mut rig: Rig) {
    rig.start();
    rig.settings.keys.drop_params.push("sort".into());
    assert!(rig.try_start().unwrap_err().to_string().contains("`drop-params sort` was added"));
}

fn the_filter_grows_within_its_rate_and_an_exact_one_loses_nothing(mut rig: Rig) {
    let links: String = (0..40_000).map(|number| format!("http://h{}.test/{number} ", number % 7)).collect();
    rig.settings.error_rate = Some(0.02);
    for (dedup, losses) in [(Dedup::Bloom, 20..800), (Dedup::Exact, 0..1)] {
        let name = format!("{dedup:?}");
        rig.settings.state.set_file_name(&name);
        (rig.settings.dedup, rig.settings.job) = (Some(dedup), rig.settings.job.take().map(|_| name));
        rig.start();
        rig.visit("/", 200, &links);
        let Stats { links, filter, .. } = rig.dispatcher.take().unwrap().close().unwrap();
        assert!(losses.contains(&links.duplicate) && links.checked == 40_000, "{links:?}");
        let expected = filter.expected_wrongly_skipped;
        assert!(links.duplicate as f64 <= expected + 5.0 * expected.sqrt() && expected < 800.0, "{links:?} {filter:?}");
    }
}

fn a_seeded_crawl_with_kills_ends_as_the_model_says(mut rig: Rig) {
    let (mut rng, mut leases) = (fastrand::Rng::with_seed(5), Vec::<Taken>::new());
    let (mut seen, mut done) = (BTreeSet::from([whole("/")]), BTreeSet::new());
    rig.start();
    while done.len() < seen.len() {
        match rng.u8(..100) {
            0 => {
                leases.clear();
                rig.start();
            }
            1..50 if !leases.is_empty() => {
                let taken = leases.swap_remove(rng.usize(..leases.len()));
                let links =
                    [(); 5].map(|()| rng.u32(..400)).map(|number| format!("https://h{}.test/{number}", number % 9));
                seen.extend(links.clone());
                assert!(done.insert(taken.entry.url.clone()));
                rig.answer_with(taken, 200, &links.join(" "), None);
            }
            _ => {
                let Some(taken) = (if leases.is_empty() { Some(rig.take().unwrap()) } else { rig.try_take() }) else {
                    continue;
                };
                let url = &taken.entry.url;
                assert!(
                    seen.contains(url) && !done.contains(url) && leases.iter().all(|it| it.entry.url != *url),
                    "{url}"
                );
                leases.push(taken);
            }
        }
    }
    let (Stats { pages, links, .. }, count) = (rig.end(), seen.len() as u64);
    assert!(count > 300);
    assert_eq!([pages.fetched, links.new, links.checked, rig.records() as u64], [count, count - 1, 5 * count, count]);
}

fn patterns_order_a_host_even_when_they_come_later(mut rig: Rig) {
    let links = |kind: &str| Vec::from_iter((0..300).map(|number| whole(&format!("/{kind}/{number}"))));
    let mixed: Vec<_> = (0..300).flat_map(|number| ["a", "b", "c"].map(|kind| format!("/{kind}/{number}"))).collect();
    rig.settings.per_host = 1;
    rig.settings.prefer = vec!["/c/".into()];
    rig.start();
    rig.visit("/", 200, &mixed.join(" "));
    rig.visit("/c/0", 200, "");
    let pages = rig.dispatcher.take().unwrap().close().unwrap().pages;
    assert_eq!([pages.pending, pages.preferred, pages.deferred], [899, 299, 0]);

    rig.settings.prefer = vec!["/b/".into()];
    rig.settings.defer = vec!["/a/".into()];
    rig.start();
    rig.start();
    assert_eq!(rig.drain(), [&links("b"), &links("c")[1..], &links("a")].concat());
    let pages = rig.end().pages;
    assert_eq!([pages.fetched, pages.preferred, pages.deferred], [901, 0, 0]);
}

fn a_preferred_link_goes_before_urls_that_were_found_earlier(mut rig: Rig) {
    rig.settings.prefer = vec!["first".into()];
    rig.start();
    rig.visit("/", 200, "/1 /2 /3");
    rig.visit("/1", 200, "/4 /first");
    assert_eq!(rig.drain(), ["/first", "/2", "/3", "/4"].map(whole));
}

fn what_was_set_aside_returns_when_the_settings_allow_it(mut rig: Rig) {
    rig.start();
    rig.visit("/", 200, "/x1 /x2 /y");
    rig.settings.exclude = vec!["/x".into()];
    rig.start();
    rig.visit("/y", 200, "");
    assert_eq!(rig.end().pages.set_aside, 2);
    for (exclude, returning) in [("/x1", "/x2"), ("/none", "/x1")] {
        rig.settings.exclude = vec![exclude.into()];
        rig.start();
        rig.start();
        assert_eq!(rig.drain(), [whole(returning)]);
    }
    let pages = rig.end().pages;
    assert_eq!([pages.fetched, pages.set_aside, pages.pending], [4, 0, 0]);
}

fn a_table_gives_its_host_a_budget(mut rig: Rig) {
    rig.settings.max_pages_per_host = Some(1);
    rig.settings.hosts.insert("a.test".into(), crate::HostSettings { max_pages: Some(2), ..Default::default() });
    rig.start();
    rig.visit("/", 200, "/1 /2 http://b.test/1 http://b.test/2");
    assert_eq!(BTreeSet::from_iter(rig.drain()), ["/1", "http://b.test/1"].map(whole).into());
}

fn hosts_on_one_address_share_its_delay(mut rig: Rig) {
    let delay = Duration::from_millis(100);
    rig.settings.address_delay = Some(delay);
    rig.start();
    let before = Time::now();
    rig.visit("/", 200, "http://b.test/ http://c.test/ http://d.test/ /1");
    assert_eq!(rig.drain().len(), 4);
    assert!(Time::now().since(before) >= 4 * delay);
}

fn a_record_that_is_dated_in_the_future_holds_no_refresh_up(mut rig: Rig) {
    rig.start();
    let Taken { host, entry, .. } = rig.expect("/");
    let mut outcome = Outcome::of(Page { status: Some(200), ..Page::new(entry.url.clone(), 0, None, 1) });
    outcome.links.push(&whole("/a"), &rig.settings.keys, 1, Role::Page);
    let next_year = Time::now() + Duration::from_secs(365 * 24 * 3600);
    let Dispatcher { recorder, core, learning, catching_up, .. } = rig.dispatcher();
    recorder.add_page(host, entry, outcome.into(), catching_up, next_year);
    recorder.record_waiting(core, &mut learning.learner, next_year).unwrap();
    rig.dispatcher().commit().unwrap();
    rig.start();
    assert_eq!(rig.drain(), [whole("/a")]);
    rig.end();

    // The age of the first page is not known, and the second is young.
    rig.settings.refresh = Refresh::After(Duration::from_secs(3600));
    rig.start();
    assert_eq!(rig.drain(), [whole("/")]);
    rig.end();
    rig.settings.refresh = Refresh::After(Duration::ZERO);
    rig.start();
    assert_eq!(rig.drain().len(), 2);
}

on_every_store! {
    a_record_that_is_dated_in_the_future_holds_no_refresh_up
    patterns_order_a_host_even_when_they_come_later
    a_preferred_link_goes_before_urls_that_were_found_earlier
    what_was_set_aside_returns_when_the_settings_allow_it
    a_table_gives_its_host_a_budget
    hosts_on_one_address_share_its_delay
    each_key_is_leased_once_and_in_order
    a_kill_returns_just_what_was_in_flight
    a_retry_outlives_a_kill_and_a_failure_can_be_brought_back
    a_hop_goes_before_waiting_urls_and_may_come_back_to_its_chain
    the_delay_and_a_pause_outlive_a_kill
    a_host_at_its_budget_keeps_its_urls_for_a_later_run
    a_dead_seed_returns_in_the_next_run
    a_forbidden_spelling_marks_no_key_and_an_allowed_one_is_fetched_once
    the_tries_of_an_outage_do_not_count
    a_page_that_brings_its_host_down_ends_with_a_record
    links_in_portions_count_as_one_page_and_outlive_a_kill
    a_lapsed_login_can_be_made_good
    other_key_rules_are_refused_by_name
    the_filter_grows_within_its_rate_and_an_exact_one_loses_nothing
    a_seeded_crawl_with_kills_ends_as_the_model_says
}

/// In tests a segment is small, so this journal has several.
#[test]
fn a_resume_reads_only_what_follows_the_checkpoint() {
    let mut rig = Rig::new(Vec::new());
    rig.start();
    rig.visit("/", 200, &(0..20).map(|number| format!("/{number} /aside{number} ")).collect::<String>());
    rig.settings.exclude = vec!["aside".into()];
    rig.start();
    assert_eq!(rig.drain().len(), 20);
    assert_eq!(rig.end().pages.set_aside, 20);

    let journal = std::fs::read_dir(rig.settings.state.join("journal")).unwrap().map(|file| file.unwrap().path());
    for segment in journal.filter(|path| path.to_string_lossy().contains("frames.000002")) {
        std::fs::write(&segment, vec![7; segment.metadata().unwrap().len() as usize]).unwrap();
    }
    rig.settings.exclude.clear();
    rig.start();
    assert_eq!(rig.drain().len(), 20);
    assert_eq!((rig.end().pages.fetched, rig.records()), (41, 41));
    std::fs::remove_file(rig.settings.state.join(PAGES_FILE)).unwrap();
    assert!(matches!(rig.try_start(), Err(crate::Error::JournalDamaged { .. })));
}

/// The worker's own clock gives no warning here, so it is the server that refuses.
#[test]
#[ignore = "needs redis-server"]
fn redis_takes_no_acknowledgement_after_the_lease() {
    let mut rig = Rig::new(vec![Redis::new("")]);
    rig.start();
    let late = rig.expect("/");
    let workers = "crawler:job:{job/0}:workers";
    let worker: Vec<String> = rig.servers[0].run(&format!("ZRANGE {workers} 0 -1"));
    rig.servers[0].run::<()>(&format!("ZADD {workers} 1 {}", worker[0]));
    rig.answer_with(late, 200, "/a", None);
    rig.visit("/", 200, "/a");
    rig.visit("/a", 200, "");
    let Stats { pages, links, .. } = rig.end();
    assert_eq!([pages.fetched, links.new, links.duplicate, rig.records() as u64], [2, 1, 0, 2]);
}

#[test]
#[ignore = "needs redis-server"]
fn a_duplicate_that_was_recorded_and_not_acknowledged_is_counted() {
    fn answer_with_copy(rig: &mut Rig, Taken { lease, entry, .. }: Taken) {
        let mut outcome = Outcome::of(Page { status: Some(200), ..Page::new(entry.url.clone(), 1, None, 1) });
        outcome.content = Some(crate::normalize::Fingerprint::of(b"one body"));
        rig.dispatcher().complete(lease, entry, outcome.into(), Time::now()).unwrap();
        rig.dispatcher().commit().unwrap();
    }
    let mut rig = Rig::new(vec![Redis::new("")]);
    rig.start();
    rig.visit("/", 200, "/a /b");
    let original = rig.expect("/a");
    answer_with_copy(&mut rig, original);
    let late = rig.expect("/b");
    let workers = "crawler:job:{job/0}:workers";
    let worker: Vec<String> = rig.servers[0].run(&format!("ZRANGE {workers} 0 -1"));
    rig.servers[0].run::<()>(&format!("ZADD {workers} 1 {}", worker[0]));
    answer_with_copy(&mut rig, late);
    assert_eq!(rig.records(), 3);
    let again = rig.expect("/b");
    answer_with_copy(&mut rig, again);
    assert_eq!([rig.end().pages.duplicates, rig.records() as u64], [1, 3]);
}

/// Each command that admitting needs is refused in turn, as an ACL or an old server may do.
#[test]
#[ignore = "needs redis-server"]
fn redis_marks_no_key_that_it_has_not_queued() {
    for (dedup, command) in
        [(Dedup::Bloom, "bitfield"), (Dedup::Bloom, "rpush"), (Dedup::Bloom, "zadd"), (Dedup::Exact, "sadd")]
    {
        let mut rig = Rig::new(vec![Redis::new("")]);
        rig.settings.dedup = Some(dedup);
        rig.start();
        let page = rig.expect("/");
        let links = ["http://a.test/1", "http://b.test/2", "http://c.test/3"];
        let mut portion = Batch::new(Via::Link);
        links.iter().for_each(|url| _ = portion.push(url, &rig.settings.keys, 1, Role::Page));
        rig.servers[0].run::<()>(&format!("ACL SETUSER default -{command}"));
        assert!(rig.dispatcher().admit_portion(page.host, &page.entry, portion, Time::now()).is_err(), "{command}");
        rig.servers[0].run::<()>("ACL SETUSER default +@all");
        rig.start();
        let mut fetched = BTreeSet::new();
        while let Some(taken) = rig.take() {
            fetched.insert(taken.entry.url.clone());
            rig.answer_with(taken, 200, &links.join(" "), None);
        }
        assert!(links.iter().all(|url| fetched.contains(*url)), "{command}: {fetched:?}");
    }
}

/// Redis 7.2.4 writes this number as 1e+8.
#[test]
#[ignore = "needs redis-server"]
fn redis_takes_round_numbers() {
    let mut rig = Rig::new(vec![Redis::new("")]);
    rig.settings.capacity = Some(16_000_000);
    rig.start();
    let Taken { lease, entry, .. } = rig.expect("/");
    let mut outcome = Outcome::of(Page::new(entry.url.clone(), 0, None, 1));
    outcome.links.counts.add(Counter::BytesReceived, 100_000_000);
    outcome.links.push("http://a.test/round", &rig.settings.keys, 1, Role::Page);
    // The first 48 bits of a fingerprint choose its first bit.
    outcome.links.links[0].mark = crate::normalize::Fingerprint::from_bytes(100_000_000u128.to_le_bytes());
    rig.dispatcher().complete(lease, entry, outcome.into(), Time::now()).unwrap();
    assert_eq!(rig.drain(), ["http://a.test/round"]);
    assert_eq!(rig.end().pages.bytes_received, 100_000_000);
}
