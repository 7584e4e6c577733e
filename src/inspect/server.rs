//! The live report, `/stats.json` and `/metrics`. It only reads, as the other commands do.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::routing::{MethodRouter, get};
use tokio::net::TcpListener;
use tokio::sync::Mutex;

use super::metrics::metrics;
use super::{Source, report};
use crate::error::Result;

/// An answer is made at most this often, however many ask.
const FRESH_FOR: Duration = Duration::from_millis(500);

fn route(
    source: &Source,
    kind: &'static str,
    make: impl Fn(&Source) -> Result<String> + Clone + Send + Sync + 'static,
) -> MethodRouter {
    let (source, cache) = (source.clone(), Arc::new(Mutex::new(None::<(Instant, String)>)));
    get(async move || {
        let mut cache = cache.lock_owned().await;
        let answer = tokio::task::spawn_blocking(move || match &*cache {
            Some((made, text)) if made.elapsed() < FRESH_FOR => Ok(text.clone()),
            _ => make(&source).inspect(|text| *cache = Some((Instant::now(), text.clone()))),
        });
        match answer.await {
            Ok(Ok(text)) => {
                Ok(([(CONTENT_TYPE, kind), (CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")], text))
            }
            Ok(Err(error)) => Err((StatusCode::SERVICE_UNAVAILABLE, error.to_string())),
            Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
        }
    })
}

fn highest(so_far: &AtomicU64, count: u64) -> u64 {
    so_far.fetch_max(count, Ordering::Relaxed).max(count)
}

pub(crate) async fn serve(listener: TcpListener, source: Source) {
    let stats = |source: &Source| Ok(serde_json::to_string(&source.stats()?).expect("stats have only simple keys"));
    // These two dip when a link is moved from one to the other, and Prometheus takes any dip for a reset.
    let (most_new, most_duplicate) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicU64::new(0)));
    let counters = move |source: &Source| {
        let mut stats = source.stats()?;
        stats.links.new = highest(&most_new, stats.links.new);
        stats.links.duplicate = highest(&most_duplicate, stats.links.duplicate);
        Ok(metrics(&stats))
    };
    let routes = Router::new()
        .route("/", route(&source, "text/html; charset=utf-8", |source| Ok(report(&source.overview()?, true))))
        .route("/stats.json", route(&source, "application/json", stats))
        .route("/metrics", route(&source, "text/plain; version=0.0.4; charset=utf-8", counters));
    _ = axum::serve(listener, routes).await;
}
