//! Playing one page: loading it, letting its time pass, asking it for more, and stopping it if it never rests.
//!
//! The page's clock is virtual. It jumps to the next timer, and stands still while a request is under way. So the page
//! gets its first seconds in a fraction of one, however slow its server or the crawl's pace is.

use std::sync::Mutex;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use indexmap::IndexSet;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::lock;
use super::protocol::{Event, Session};
use super::requests::{self, Network, Wish};
use crate::fetch::{Resource, ResourceRequest};

/// The page's time passes in slices of so many milliseconds: after it has loaded, and after it was asked for more.
const FIRST_SLICES: &[u32] = &[50, 50, 100, 200, 400, 800, 1600, 3200];
const LATER_SLICES: &[u32] = &[50, 150, 400, 2600];
/// Real time between two slices, for what the browser does on other threads.
const PAUSE: Duration = Duration::from_millis(20);
/// The clock goes on after so many tasks in a row, even if more wait.
const MAX_TASKS_AT_ONE_TIME: u32 = 1000;

const MAX_ROUNDS_OF_MORE: usize = 100;
const MAX_REQUESTS: usize = 2000;
const MAX_DATA_REQUESTS: usize = 300;
/// A *wave* is a request for data that comes while no other is under way. They are counted anew with each round.
const MAX_WAVES: usize = 40;
const MAX_HEAP_BYTES: f64 = (256 << 20) as f64;
/// This limit counts the waits for turns too.
const MAX_TIME_IN_TAB: Duration = Duration::from_secs(30 * 60);
const MAX_NAVIGATIONS: usize = 100;
const CHECK_EVERY: Duration = Duration::from_millis(250);
const TIME_TO_ANSWER: Duration = Duration::from_secs(1);
const TIME_FOR_LAST_STEP: Duration = Duration::from_secs(5);

const SLICE_ENDED: &str = "Emulation.virtualTimeBudgetExpired";
/// A page with this policy can send no form, and open no dialog, window or download.
const SANDBOX: &str = "sandbox allow-scripts allow-same-origin";

/// Why a page was stopped before it had come to rest.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Halt {
    #[error("it was still busy after {} (--timeout)", humantime::format_duration(*.0))]
    Busy(Duration),
    #[error("it took too much memory")]
    Memory,
    #[error("it asked for data without end")]
    EndlessRequests,
    #[error("it still had more after {MAX_ROUNDS_OF_MORE} rounds of scrolling and pressing")]
    EndlessMore,
    #[error("its requests had to wait too long for their hosts' turns")]
    NoTurns,
    #[error("the browser did not take it ({0})")]
    NotTaken(String),
    #[error("it made its tab crash")]
    Crashed,
}

#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// For the page's scripts and the answers to its requests.
    pub time: Duration,
    /// Of its HTML.
    pub letters: u64,
}

/// What `page.js` tells of a page.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Look {
    /// Open shadow roots stand in the place of their hosts' children.
    pub html: String,
    pub is_cut: bool,
    pub base: String,
    /// The links that it has had at an earlier look, and has no longer.
    pub lost_links: Vec<String>,
    /// Whether it shows other content when its fragment changes.
    pub has_router: bool,
    /// Whether `?id=` in a route names a heading.
    pub has_anchor_parameter: bool,
    /// If it listens for changes of its fragment: those of its links to itself that name no element.
    pub unknown_fragments: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Played {
    /// The last. There is none if the page was stopped before it could be looked at.
    pub look: Option<Look>,
    /// Where a script has taken it, or wanted to, before anything was scrolled or pressed.
    pub went_to: Option<String>,
    /// Where it has wanted to go afterwards.
    pub wished_for: IndexSet<String>,
    pub halt: Option<Halt>,
}

#[derive(PartialEq)]
enum Looking {
    IfChanged,
    /// The answer to the last look may not have been waited for.
    Anyway,
}

/// What the page is doing, as far as its events tell.
#[derive(Default)]
struct Activity {
    slices_ended: usize,
    requests_under_way: usize,
}

#[derive(Default)]
struct Tally {
    played: Played,
    has_document: bool,
    was_asked_for_more: bool,
    requests: usize,
    data_requests: usize,
    waves: usize,
}

pub(super) struct Player<'a, N> {
    session: &'a Session,
    url: &'a str,
    document: &'a Resource,
    network: &'a N,
    limits: Limits,
    activity: watch::Sender<Activity>,
    tally: Mutex<Tally>,
}

impl<'a, N: Network> Player<'a, N> {
    pub fn new(session: &'a Session, url: &'a str, document: &'a Resource, network: &'a N, limits: Limits) -> Self {
        Self { session, url, document, network, limits, activity: Default::default(), tally: Mutex::default() }
    }

    pub async fn play(self, events: &mut UnboundedReceiver<Event>) -> Played {
        let halt = tokio::select! {
            result = self.load_all() => result.err(),
            halt = self.serve(events) => Some(halt),
            halt = self.watch() => Some(halt),
        };
        if matches!(halt, Some(Halt::Busy(_))) {
            self.run_held_timers(events).await;
        }
        if halt.as_ref().is_some_and(|halt| *halt != Halt::Crashed) {
            self.take_last_look().await;
        }
        Played { halt, ..std::mem::take(&mut lock(&self.tally).played) }
    }

    /// The value of a call of one of the functions in `page.js`. It is null if that fails.
    async fn ask(&self, call: &str) -> Value {
        let params = json!({"expression": format!("window[Symbol.for('crawler')].{call}"), "returnByValue": true,
            "includeCommandLineAPI": true});
        let answer = self.session.call("Runtime.evaluate", params).await;
        answer.map(|mut answer| answer["result"]["value"].take()).unwrap_or_default()
    }

    async fn look(&self, looking: Looking) {
        let is_forced = looking == Looking::Anyway;
        let look = self.ask(&format!("look({}, {is_forced}, getEventListeners)", self.limits.letters)).await;
        if let Ok(look) = serde_json::from_value(look) {
            lock(&self.tally).played.look = Some(look);
        }
    }

    async fn load_all(&self) -> Result<(), Halt> {
        self.session.tell("Emulation.setVirtualTimePolicy", json!({"policy": "pause"}));
        let loaded = self.session.call("Page.navigate", json!({"url": self.url})).await.ok_or(Halt::Crashed)?;
        if let Some(error) = loaded["errorText"].as_str() {
            return Err(Halt::NotTaken(error.to_owned()));
        }
        self.let_time_pass(FIRST_SLICES).await;
        if let Some(location) = self.ask("moved()").await.as_str() {
            lock(&self.tally).played.went_to.get_or_insert_with(|| location.to_owned());
        }
        for _ in 0..MAX_ROUNDS_OF_MORE {
            {
                let mut tally = lock(&self.tally);
                tally.was_asked_for_more = true;
                tally.waves = 0;
            }
            if self.ask("more(getEventListeners)").await != true {
                return Ok(());
            }
            self.let_time_pass(LATER_SLICES).await;
        }
        Err(Halt::EndlessMore)
    }

    fn start_slice(&self, policy: &str, milliseconds: u32) {
        let params = json!({"policy": policy, "budget": milliseconds, "maxVirtualTimeTaskStarvationCount": MAX_TASKS_AT_ONE_TIME});
        self.session.tell("Emulation.setVirtualTimePolicy", params);
    }

    async fn let_time_pass(&self, slices: &[u32]) {
        let mut activity = self.activity.subscribe();
        for (number, &milliseconds) in slices.iter().enumerate() {
            if number > 0 {
                sleep(PAUSE).await;
            }
            let ended = activity.borrow().slices_ended;
            self.start_slice("pauseIfNetworkFetchesPending", milliseconds);
            _ = activity.wait_for(|now| now.slices_ended > ended && now.requests_under_way == 0).await;
            self.look(Looking::IfChanged).await;
        }
    }

    /// Answers the page's requests, until there is a reason to stop it.
    async fn serve(&self, events: &mut UnboundedReceiver<Event>) -> Halt {
        let mut under_way = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(()) = under_way.next() => {}
                event = events.recv() => {
                    let Some(Event { method, mut params }) = event else { return Halt::Crashed };
                    match method.as_str() {
                        "Inspector.targetCrashed" | "Inspector.detached" => return Halt::Crashed,
                        SLICE_ENDED => self.activity.send_modify(|it| it.slices_ended += 1),
                        "Fetch.requestPaused" => match self.take_request(&params, under_way.is_empty()) {
                            Ok(Some(request)) => under_way.push(self.fetch(params["requestId"].take(), request)),
                            Ok(None) => {}
                            Err(halt) => return halt,
                        },
                        _ => {}
                    }
                }
            }
            self.activity.send_modify(|it| it.requests_under_way = under_way.len());
        }
    }

    /// Deals with the `paused` request, unless it is one for the network. It `is_alone` if no other is under way.
    fn take_request(&self, paused: &Value, is_alone: bool) -> Result<Option<ResourceRequest>, Halt> {
        let id = &paused["requestId"];
        let mut tally = lock(&self.tally);
        tally.requests += 1;
        if tally.requests > MAX_REQUESTS {
            return Err(Halt::EndlessRequests);
        }
        match requests::wish_in(paused, &self.session.target) {
            Wish::Resource(request) => {
                tally.data_requests += usize::from(!request.is_code);
                tally.waves += usize::from(!request.is_code && is_alone);
                if tally.data_requests > MAX_DATA_REQUESTS || tally.waves > MAX_WAVES {
                    return Err(Halt::EndlessRequests);
                }
                return Ok(Some(request));
            }
            Wish::Navigation(_) if !tally.has_document => {
                tally.has_document = true;
                self.session.tell("Fetch.fulfillRequest", requests::answer(id, self.document, Some(SANDBOX)));
                return Ok(None);
            }
            Wish::Navigation(url) if !tally.was_asked_for_more => _ = tally.played.went_to.get_or_insert(url),
            Wish::Navigation(url) if tally.played.wished_for.len() < MAX_NAVIGATIONS => {
                tally.played.wished_for.insert(url);
            }
            Wish::Navigation(_) | Wish::Needless => {}
        }
        // A navigation that ends for this reason leaves the page where it is.
        self.session.tell("Fetch.failRequest", json!({"requestId": id, "errorReason": "Aborted"}));
        Ok(None)
    }

    async fn fetch(&self, id: Value, request: ResourceRequest) {
        if let Some(resource) = self.network.fetch(request).await
            && self.session.call("Fetch.fulfillRequest", requests::answer(&id, &resource, None)).await.is_some()
        {
            return;
        }
        self.session.tell("Fetch.failRequest", json!({"requestId": id, "errorReason": "Failed"}));
    }

    /// Ends when the page has taken too much time or memory, and tells which.
    async fn watch(&self) -> Halt {
        let began = Instant::now();
        let mut used = Duration::ZERO;
        while used < self.limits.time {
            sleep(CHECK_EVERY).await;
            if !self.network.is_waiting() {
                used += CHECK_EVERY;
            }
            if began.elapsed() > MAX_TIME_IN_TAB {
                return Halt::NoTurns;
            }
            // This command is among the few that interrupt a script.
            match timeout(CHECK_EVERY, self.session.call("Performance.getMetrics", json!({}))).await {
                Ok(Some(answer)) if heap_bytes(&answer) > MAX_HEAP_BYTES => return Halt::Memory,
                Ok(_) => {}
                Err(_) => used += CHECK_EVERY,
            }
        }
        Halt::Busy(self.limits.time)
    }

    /// Unless a script spins, requests have taken the page's time, and have kept its timers from running.
    async fn run_held_timers(&self, events: &mut UnboundedReceiver<Event>) {
        if timeout(TIME_TO_ANSWER, self.ask("moved()")).await.is_err() {
            return;
        }
        // The slice that was held up ends first.
        for _ in 0..2 {
            self.start_slice("advance", FIRST_SLICES.iter().sum());
            let ending = async { while events.recv().await.is_some_and(|event| event.method != SLICE_ENDED) {} };
            _ = timeout(TIME_FOR_LAST_STEP, ending).await;
        }
    }

    /// For a page that has been stopped.
    async fn take_last_look(&self) {
        self.session.tell("Emulation.setScriptExecutionDisabled", json!({"value": true}));
        _ = timeout(TIME_FOR_LAST_STEP, self.session.call("Runtime.terminateExecution", json!({}))).await;
        // If no script was running, the next one is ended in its place, so that one must not matter.
        _ = timeout(TIME_FOR_LAST_STEP, self.ask("moved()")).await;
        _ = timeout(TIME_FOR_LAST_STEP, self.look(Looking::Anyway)).await;
    }
}

/// `answer` is that to `Performance.getMetrics`.
fn heap_bytes(answer: &Value) -> f64 {
    let mut metrics = answer["metrics"].as_array().into_iter().flatten();
    metrics.find(|metric| metric["name"] == "JSHeapUsedSize").and_then(|it| it["value"].as_f64()).unwrap_or(0.0)
}
