//! Seeded crawls of a site that puts up walls of every kind, on a simulated clock and with kills.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;

use super::*;
use crate::crawl::outcome::Outcome;
use crate::extract::Visible;
use crate::fetch::{ErrorKind, Failure};
use crate::frontier::schedule::FlightId;
use crate::normalize::Fingerprint;
use crate::output::PAGES_FILE;
use crate::policy::Robots;
use crate::stats::RefreshStats;
use crate::testing::pick;
use crate::{Page, Refresh};

const ORIGIN: &str = "http://a.test";
/// The shortest wall lasts for this many requests, beyond those that can be in flight.
const FEW_REQUESTS: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Wall {
    Refused,
    Status(u16),
    /// A proxy takes turns between failures.
    MixedFailures,
    LoginRedirect,
    /// With status 200 and a reference number, and in the site's layout or bare.
    Notice {
        has_layout: bool,
    },
    Blank,
    BotCheck,
}

const WALLS: [Wall; 14] = [
    Wall::Refused,
    Wall::Status(401),
    Wall::Status(403),
    Wall::Status(404),
    Wall::Status(429),
    Wall::Status(500),
    Wall::Status(502),
    Wall::Status(503),
    Wall::MixedFailures,
    Wall::LoginRedirect,
    Wall::Notice { has_layout: true },
    Wall::Notice { has_layout: false },
    Wall::Blank,
    Wall::BotCheck,
];

/// What a page is when no wall stands.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Article,
    /// One of many equal pages.
    Copy,
    Gone,
    Moved,
}

struct Site {
    kinds: Vec<Kind>,
    /// Page `n` links to this many pages from `n × branches + 1` on.
    branches: usize,
    /// The wall that stands, and the requests that it is still to answer.
    wall: Option<(Wall, u32)>,
    requests_before_wall: u32,
    walls_left: u32,
    shortest_wall: u32,
    rng: Rng,
}

fn path(number: usize) -> String {
    if number == 0 { "/".into() } else { format!("/item?id={number}") }
}

fn html(url: &str, title: &str, text: &str, links: &[String]) -> Outcome {
    let anchors: String = links.iter().map(|link| format!("<a href={link}>more</a> ")).collect();
    let body = format!("<title>{title}</title><p>{text}</p>{anchors}");
    let mut outcome = with_status(url, 200);
    let (visible, hash) =
        (Visible::of_html(&body, false, crate::settings::Hashing::Version3), Fingerprint::of(body.as_bytes()));
    (outcome.visible, outcome.text, outcome.content) = (Some(visible), Some(visible.text), Some(hash));
    outcome.words = Some(visible.words);
    outcome.page.title = Some(title.to_owned());
    outcome.page.content_type = Some("text/html".into());
    outcome.page.bytes = body.len() as u64;
    outcome.page.content_hash = Some(format!("{:032x}", hash.bits()));
    for link in links {
        outcome.links.push(&format!("{ORIGIN}{link}"), &Default::default(), 1, Role::Page);
    }
    outcome
}

fn with_status(url: &str, status: u16) -> Outcome {
    Outcome::of(Page { status: Some(status), ..Page::new(url.to_owned(), 0, None, 1) })
}

fn with_error(url: &str, kind: ErrorKind) -> Outcome {
    Outcome::failed(Page::new(url.to_owned(), 0, None, 1), Failure::new(kind, "simulated"))
}

fn redirect(url: &str, target: &str) -> Outcome {
    let mut outcome = with_status(url, 302);
    outcome.links.via = Via::Redirect;
    outcome.links.push(&format!("{ORIGIN}{target}"), &Default::default(), 1, Role::Page);
    outcome.page.redirect_to = Some(format!("{ORIGIN}{target}"));
    outcome
}

impl Site {
    fn new(per_host: u32, mut rng: Rng) -> Self {
        let (pages, branches) = (rng.usize(5..120), pick(&mut rng, &[1, 2, 5, 200]));
        let mut kinds = vec![Kind::Article; pages];
        // Only pages that link to no other can be something else, and they come in runs.
        let mut kind = Kind::Article;
        for number in (2..pages).filter(|number| number * branches + 1 >= pages) {
            if rng.u8(..8) == 0 {
                kind = pick(&mut rng, &[Kind::Article, Kind::Article, Kind::Copy, Kind::Gone, Kind::Moved]);
            }
            kinds[number] = kind;
        }
        Self {
            kinds,
            branches,
            wall: None,
            requests_before_wall: 0,
            walls_left: 0,
            shortest_wall: FEW_REQUESTS + per_host,
            rng,
        }
    }

    fn plan_walls(&mut self, earliest: u32) {
        self.wall = None;
        self.walls_left = 3;
        self.requests_before_wall = earliest + self.rng.u32(..self.kinds.len() as u32);
    }

    /// The wall that the next request meets.
    fn next_wall(&mut self) -> Option<Wall> {
        if self.wall.is_none() && self.walls_left > 0 {
            if self.requests_before_wall == 0 {
                let most = pick(&mut self.rng, &[1, 10, 100]);
                self.wall = Some((pick(&mut self.rng, &WALLS), self.shortest_wall + self.rng.u32(..most)));
                self.walls_left -= 1;
                self.requests_before_wall = self.rng.u32(self.shortest_wall..40);
            } else {
                self.requests_before_wall -= 1;
            }
        }
        let (wall, left) = self.wall?;
        self.wall = (left > 1).then_some((wall, left - 1));
        Some(wall)
    }

    /// Time passes between runs. A wall that outlasts it meets more than a few requests of the next run too.
    fn note_new_run(&mut self) {
        let still_stands = self.rng.bool();
        self.wall = self.wall.filter(|_| still_stands).map(|(wall, left)| (wall, self.shortest_wall.max(left)));
    }

    fn true_answer(&self, url: &str) -> Outcome {
        let number = url.rsplit_once("id=").map_or(0, |(_, number)| number.parse().unwrap());
        let children = (number * self.branches + 1..self.kinds.len()).take(self.branches);
        let links: Vec<_> = [0].into_iter().chain(children).map(path).collect();
        match self.kinds[number] {
            Kind::Article => html(url, &format!("Item {number}"), "A kettle of steel", &links),
            Kind::Copy => html(url, "Copy", "Nothing has been written here yet", &links),
            Kind::Gone => with_status(url, 410),
            Kind::Moved => redirect(url, "/"),
        }
    }

    fn answer(&mut self, url: &str) -> Outcome {
        let (reference, wall) = (self.rng.u32(..), self.next_wall());
        println!("{url} meets {wall:?}");
        match wall {
            _ if url.contains("/login") => html(url, "Log in", "Name and password", &[]),
            None => self.true_answer(url),
            Some(Wall::Refused) => with_error(url, ErrorKind::Connect),
            Some(Wall::Status(status)) => with_status(url, status),
            Some(Wall::MixedFailures) if self.rng.bool() => with_error(url, ErrorKind::Timeout),
            Some(Wall::MixedFailures) => with_status(url, pick(&mut self.rng, &[500, 502, 504])),
            Some(Wall::LoginRedirect) => redirect(url, &format!("/login?token={reference}")),
            Some(Wall::Notice { has_layout }) => {
                let links = Vec::from_iter(has_layout.then(|| path(0)));
                html(url, "Back soon", &format!("We are moving the shelves. Reference {reference}"), &links)
            }
            Some(Wall::Blank) => html(url, "", "", &[]),
            Some(Wall::BotCheck) => with_error(url, ErrorKind::BotCheck),
        }
    }

    fn robots_txt(&mut self) -> RobotsAnswer {
        if self.wall.is_some_and(|(wall, _)| wall == Wall::Refused) {
            self.next_wall();
            let problem = "refused".into();
            return RobotsAnswer::Unavailable { problem, is_transient: true, has_status: false, retry_after: None };
        }
        RobotsAnswer::Rules { robots: Robots::default(), sitemaps: Vec::new() }
    }
}

enum Reply {
    Page(Entry, Outcome),
    Probe(Entry, Outcome),
    Robots(RobotsRequest, RobotsAnswer),
}

struct Simulation {
    settings: Settings,
    site: Site,
    now: Time,
    rng: Rng,
}

impl Simulation {
    fn send(&mut self, kind: TaskKind) -> Reply {
        match kind {
            TaskKind::Page { entry, referrer, .. } => {
                let mut outcome = self.site.answer(&entry.url);
                outcome.page.referrer = referrer;
                outcome.page.text_hash = outcome.text.map(|hash| format!("{:032x}", hash.bits()));
                Reply::Page(entry, outcome)
            }
            TaskKind::Probe(entry) => {
                print!("probe: ");
                let outcome = self.site.answer(&entry.url);
                Reply::Probe(entry, outcome)
            }
            TaskKind::Robots(request) => Reply::Robots(request, self.site.robots_txt()),
            TaskKind::Resource { .. } => panic!("no page is rendered"),
            TaskKind::TrapProbe(_) => panic!("no page looks like a trap"),
            TaskKind::Check { .. } | TaskKind::Resolve(_) => panic!("no rules are costly, and no address is paced"),
        }
    }

    /// The stats, if the run has ended with nothing left out. It may also be killed, or run out of patience.
    fn run(&mut self, kills_per_thousand: u32) -> Option<Stats> {
        let opening = Opening { concurrency: 64, may_begin: true, stop: Arc::default() };
        let mut crawl =
            Dispatcher::open(&self.settings, opening, Receiver::Nobody, None, Box::new(|_, _| false), None).unwrap();
        crawl.put_seeds(&[ORIGIN.parse().unwrap()]).unwrap();
        println!("a new run");
        self.site.note_new_run();
        let mut in_flight = Vec::<(FlightId, Reply)>::new();
        for _ in 0..1_000_000 {
            self.now = self.now + Duration::from_millis(self.rng.u64(1..20));
            crawl.commit().unwrap();
            let next_probe = crawl.watch_parked_hosts(self.now);
            while let Some(Assignment { id, host, kind, .. }) = crawl.assign(self.now).unwrap() {
                crawl.arrived(host, self.now);
                in_flight.push((id, self.send(kind)));
            }
            crawl.commit().unwrap();
            if self.rng.u32(..1000) < kills_per_thousand {
                return None;
            } else if crawl.is_drained() {
                let was_turned_away = crawl.end(self.now).unwrap().turning_away().next().is_some();
                return Some(crawl.close().unwrap()).filter(|_| !was_turned_away);
            } else if in_flight.is_empty() {
                let due = crawl.next_due().unwrap_or(Time::NEVER).min(next_probe);
                self.now = if due == Time::NEVER { self.now } else { self.now.max(due) };
                continue;
            }
            self.now = self.now + Duration::from_millis(1);
            match in_flight.swap_remove(self.rng.usize(..in_flight.len())) {
                (id, Reply::Page(entry, outcome)) => crawl.complete(id, entry, outcome.into(), self.now),
                (id, Reply::Probe(entry, outcome)) => crawl.probed(id, entry, outcome.into(), self.now),
                (id, Reply::Robots(request, answer)) => crawl.answer(id, request, answer, self.now),
            }
            .unwrap();
        }
        panic!("the run does not end");
    }

    fn run_to_the_end(&mut self) -> Stats {
        let kills_per_thousand = pick(&mut self.rng, &[0, 10]);
        (0..200).find_map(|_| self.run(kills_per_thousand)).expect("no run ends well")
    }

    fn expect_records(&self, expected: &BTreeSet<Record>, seed: u64) {
        let lines = std::fs::read_to_string(self.settings.state.join(PAGES_FILE)).unwrap();
        let records: Vec<_> = lines.lines().map(|line| record_of(serde_json::from_str(line).unwrap())).collect();
        let wrong: Vec<_> = records.iter().filter(|record| !expected.contains(record)).collect();
        assert!(wrong.is_empty(), "seed {seed}: {wrong:?}");
        assert_eq!(records.len(), expected.len(), "seed {seed}");
    }
}

/// A page's URL, its status and its title.
type Record = (String, Option<u16>, Option<String>);

fn record_of(page: Page) -> Record {
    (page.url, page.status, page.title)
}

fn simulate(seed: u64) {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), Rng::with_seed(seed));
    let settings = Settings {
        state: folder.path().join("crawl"),
        delay: pick(&mut rng, &[Duration::ZERO, Duration::from_secs(1)]),
        address_delay: Some(Duration::ZERO),
        per_host: pick(&mut rng, &[1, 2, 8]),
        retries: pick(&mut rng, &[0, 3]),
        patience: Duration::from_secs(60),
        capacity: Some(1000),
        ..Settings::default()
    };
    println!("seed {seed}: {:?}, {} per host, {} retries", settings.delay, settings.per_host, settings.retries);
    let site = Site::new(settings.per_host, rng.fork());
    let mut simulation = Simulation { settings, site, now: Time::now(), rng };
    let urls = (0..simulation.site.kinds.len()).map(|number| format!("{ORIGIN}{}", path(number)));
    let expected: BTreeSet<_> = urls.map(|url| record_of(simulation.site.true_answer(&url).page)).collect();

    // A site that has never given a page cannot be told from its wall.
    simulation.site.plan_walls(1);
    simulation.run_to_the_end();
    simulation.expect_records(&expected, seed);

    simulation.settings.refresh = Refresh::After(Duration::ZERO);
    simulation.site.plan_walls(0);
    let found = simulation.run_to_the_end().refresh;
    simulation.expect_records(&expected, seed);
    // A run that follows a kill refreshes every page again.
    let is_all_unchanged = found == RefreshStats { unchanged: found.unchanged, ..RefreshStats::default() };
    assert!(is_all_unchanged && found.unchanged >= expected.len() as u64, "seed {seed}: {found:?}");
}

#[test]
fn no_wall_costs_a_page() {
    (0..40).for_each(simulate);
}

#[test]
#[ignore = "takes a minute"]
fn no_wall_costs_a_page_with_many_more_seeds() {
    (40..300).for_each(simulate);
}
