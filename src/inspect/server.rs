//! The live report, `/stats.json` and `/metrics`. It only reads, as the other commands do.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures_util::stream;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinHandle;

use super::Overview;
use super::metrics::metrics;
use super::report::live::{self, RunState};
use crate::Stats;
use crate::frontier::Location;
use crate::stats::Counters;

/// The crawl is read at most this often, however many ask.
const FRESH_FOR: Duration = Duration::from_millis(500);
/// Reading a large crawl for the report takes long, so it is then fresh for this many times as long as it took.
const FRESH_FOR_READINGS: u32 = 10;
/// A crawl tells of itself four times a second.
const FROZEN_AFTER: Duration = Duration::from_secs(10);
const UPDATE_EVERY: Duration = Duration::from_secs(1);
/// How long the end of a run waits for open pages to get its last figures.
const LAST_UPDATE_TIME: Duration = Duration::from_secs(5);

/// What a run tells its server.
struct News {
    run: RunState,
    /// In a job, what this run has added to the counters.
    own_counts: Option<Counters>,
    /// When the run counts as frozen, unless there is more news.
    expires_at: Option<Instant>,
}

/// A value that was read from the crawl, or why it could not be.
type Reading<T> = Arc<Result<T, String>>;

struct Cached<T> {
    reading: Reading<T>,
    stale_at: Instant,
    is_from_after_end: bool,
}

struct Shared {
    location: Location,
    news: watch::Receiver<News>,
    overview: Mutex<Option<Cached<Overview>>>,
    stats: Mutex<Option<Cached<Stats>>>,
    /// These two dip when a link is moved from one to the other, and Prometheus takes any dip for a reset.
    most_new_links: AtomicU64,
    most_duplicate_links: AtomicU64,
}

pub(crate) struct LiveServer {
    reporter: Reporter,
    task: JoinHandle<()>,
}

/// The way for a run to tell its server how it is doing.
#[derive(Clone)]
pub(crate) struct Reporter(watch::Sender<News>);

impl Reporter {
    /// `activity` is the present rate and what holds it back, as a sentence.
    pub fn report(&self, activity: String, own_counts: Option<Counters>) {
        let expires_at = Some(Instant::now() + FROZEN_AFTER);
        self.0.send_replace(News { run: RunState::Running(activity), own_counts, expires_at });
    }

    /// For an `activity` that lasts until the end.
    #[cfg(feature = "serve")]
    pub fn report_once(&self, activity: String) {
        self.0.send_modify(|news| news.run = RunState::Running(activity));
    }
}

impl LiveServer {
    /// Call it inside a runtime.
    pub fn start(listener: TcpListener, location: Location) -> Self {
        let (sender, news) = watch::channel(News { run: RunState::Starting, own_counts: None, expires_at: None });
        let shared = Arc::new(Shared {
            location,
            news,
            overview: Mutex::default(),
            stats: Mutex::default(),
            most_new_links: AtomicU64::default(),
            most_duplicate_links: AtomicU64::default(),
        });
        let routes = Router::new()
            .route("/", get(page))
            .route("/live.js", get(async || respond("text/javascript; charset=utf-8", live::SCRIPT.into())))
            .route("/events", get(events))
            .route("/stats.json", get(stats_json))
            .route("/metrics", get(prometheus))
            .with_state(shared.clone());
        let server = axum::serve(listener, routes).with_graceful_shutdown(async move { shared.run_ended().await });
        Self { reporter: Reporter(sender), task: tokio::spawn(async { _ = server.await }) }
    }

    pub fn reporter(&self) -> Reporter {
        self.reporter.clone()
    }

    /// Gives the open pages the last figures, and `ending`, which says how the run has ended.
    pub async fn finish(self, ending: String) {
        self.reporter.0.send_modify(|news| news.run = RunState::Ended(ending));
        _ = tokio::time::timeout(LAST_UPDATE_TIME, self.task).await;
    }
}

impl Shared {
    fn run_state(&self) -> RunState {
        match &*self.news.borrow() {
            News { run: RunState::Running(_), expires_at: Some(time), .. } if *time < Instant::now() => {
                RunState::Frozen
            }
            news => news.run.clone(),
        }
    }

    async fn run_ended(&self) {
        _ = self.news.clone().wait_for(|news| matches!(news.run, RunState::Ended(_))).await;
    }

    /// What `cache` has if it is fresh, and else what `read` gives. It is fresh for at least `readings` times its cost.
    async fn read<T: Send + Sync + 'static>(
        &self,
        cache: &Mutex<Option<Cached<T>>>,
        readings: u32,
        read: fn(&Location) -> Result<T, crate::Error>,
    ) -> Reading<T> {
        let mut cache = cache.lock().await;
        let has_ended = matches!(self.run_state(), RunState::Ended(_));
        if let Some(cached) = &*cache
            && Instant::now() < cached.stale_at
            && cached.is_from_after_end == has_ended
        {
            return cached.reading.clone();
        }
        let started = Instant::now();
        let location = self.location.clone();
        let reading = Arc::new(match tokio::task::spawn_blocking(move || read(&location)).await {
            Ok(result) => result.map_err(|error| error.to_string()),
            Err(panic) => Err(panic.to_string()),
        });
        let fresh_for = if reading.is_ok() { FRESH_FOR.max(started.elapsed() * readings) } else { Duration::ZERO };
        *cache = Some(Cached {
            reading: reading.clone(),
            stale_at: Instant::now() + fresh_for,
            is_from_after_end: has_ended,
        });
        reading
    }

    async fn stats(&self) -> Result<Stats, Response> {
        let reading = self.read(&self.stats, 0, |location| location.view()?.stats()).await;
        Result::clone(&reading).map_err(|problem| (StatusCode::SERVICE_UNAVAILABLE, problem).into_response())
    }

    async fn page(&self, run: &RunState) -> String {
        let reading = self.read(&self.overview, FRESH_FOR_READINGS, Overview::read).await;
        live::page(Result::as_ref(&reading).map_err(String::as_str), run)
    }
}

fn respond(kind: &'static str, text: String) -> Response {
    ([(CONTENT_TYPE, kind), (CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")], text).into_response()
}

async fn page(State(shared): State<Arc<Shared>>) -> Response {
    respond("text/html; charset=utf-8", shared.page(&shared.run_state()).await)
}

/// The page again and again, as `page` events. The last is an `end` event. While a large crawl is being read, `alive`
/// events tell that the process is not frozen.
async fn events(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    let alive = KeepAlive::new().interval(2 * UPDATE_EVERY).event(Event::default().event("alive").data("."));
    Sse::new(stream::unfold(Some(Duration::ZERO), move |pause| {
        let shared = shared.clone();
        async move {
            _ = tokio::time::timeout(pause?, shared.run_ended()).await;
            let run = shared.run_state();
            let (name, next_pause) = match run {
                RunState::Ended(_) => ("end", None),
                RunState::Starting | RunState::Running(_) | RunState::Frozen => ("page", Some(UPDATE_EVERY)),
            };
            let event = Event::default().event(name).data(shared.page(&run).await);
            Some((Ok::<_, Infallible>(event), next_pause))
        }
    }))
    .keep_alive(alive)
}

async fn stats_json(State(shared): State<Arc<Shared>>) -> Result<Response, Response> {
    let json = serde_json::to_string(&shared.stats().await?).expect("stats have only simple keys");
    Ok(respond("application/json", json))
}

async fn prometheus(State(shared): State<Arc<Shared>>) -> Result<Response, Response> {
    let highest = |so_far: &AtomicU64, count| so_far.fetch_max(count, Ordering::Relaxed).max(count);
    let mut stats = shared.stats().await?;
    stats.links.new = highest(&shared.most_new_links, stats.links.new);
    stats.links.duplicate = highest(&shared.most_duplicate_links, stats.links.duplicate);
    let text = metrics(&stats, shared.news.borrow().own_counts.as_ref());
    Ok(respond("text/plain; version=0.0.4; charset=utf-8", text))
}
