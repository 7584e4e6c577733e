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
use super::{Overview, render};
use crate::error::Result;
use crate::frontier::Location;

/// An answer is made at most this often, however many ask.
const FRESH_FOR: Duration = Duration::from_millis(500);

fn route(
    location: &Location,
    kind: &'static str,
    make: impl Fn(&Location) -> Result<String> + Clone + Send + Sync + 'static,
) -> MethodRouter {
    let (location, cache) = (location.clone(), Arc::new(Mutex::new(None::<(Instant, String)>)));
    get(async move || {
        let mut cache = cache.lock_owned().await;
        let answer = tokio::task::spawn_blocking(move || match &*cache {
            Some((made, text)) if made.elapsed() < FRESH_FOR => Ok(text.clone()),
            _ => make(&location).inspect(|text| *cache = Some((Instant::now(), text.clone()))),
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

pub(crate) async fn serve(listener: TcpListener, location: Location) {
    let stats = |location: &Location| {
        Ok(serde_json::to_string(&location.view()?.stats()?).expect("stats have only simple keys"))
    };
    // These two dip when a link is moved from one to the other, and Prometheus takes any dip for a reset.
    let (most_new, most_duplicate) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicU64::new(0)));
    let counters = move |location: &Location| {
        let mut stats = location.view()?.stats()?;
        stats.links.new = highest(&most_new, stats.links.new);
        stats.links.duplicate = highest(&most_duplicate, stats.links.duplicate);
        Ok(metrics(&stats))
    };
    let routes = Router::new()
        .route(
            "/",
            route(&location, "text/html; charset=utf-8", |location| Ok(render(&Overview::read(location)?, true))),
        )
        .route("/stats.json", route(&location, "application/json", stats))
        .route("/metrics", route(&location, "text/plain; version=0.0.4; charset=utf-8", counters));
    _ = axum::serve(listener, routes).await;
}
