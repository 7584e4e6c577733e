//! The system's resolver, with a cache and a guard against private addresses.
//!
//! The guard sits on the very answer that is connected to, so a name cannot change in between.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use tokio::sync::Semaphore;

use super::lock;
use super::recent::Recent;
use crate::policy::is_private;

/// The system's resolver does not tell an answer's own lifetime.
const LIFETIME: Duration = Duration::from_secs(300);
const CACHED_NAMES: usize = 50_000;
/// Each look-up takes a thread.
const MAX_LOOKUPS: usize = 128;

#[derive(Debug, thiserror::Error)]
pub(super) enum DnsError {
    #[error("{0}")]
    Lookup(io::Error),
    #[error("the host has a private address and is not a seed's; to allow that, use --allow-private")]
    Private,
}

pub(super) struct Cache {
    answers: Mutex<Recent<(Instant, Vec<SocketAddr>)>>,
    lookups: Semaphore,
}

impl Cache {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { answers: Mutex::new(Recent::new(CACHED_NAMES, |_| 1)), lookups: Semaphore::new(MAX_LOOKUPS) })
    }

    async fn addresses(&self, name: &str) -> io::Result<Vec<SocketAddr>> {
        if let Some((_, addresses)) = lock(&self.answers).get(name).filter(|(at, _)| at.elapsed() < LIFETIME) {
            return Ok(addresses.clone());
        }
        self.look_up(name).await
    }

    /// Asks the system, whatever the cache has.
    pub async fn look_up(&self, name: &str) -> io::Result<Vec<SocketAddr>> {
        let _turn = self.lookups.acquire().await;
        let addresses: Vec<_> = tokio::net::lookup_host((name, 0)).await?.collect();
        lock(&self.answers).insert(name, (Instant::now(), addresses.clone()));
        Ok(addresses)
    }
}

#[derive(Clone)]
pub(super) struct Resolver {
    pub cache: Arc<Cache>,
    pub allow_private: bool,
    /// The user chose the proxy, so its address may be private.
    pub proxy_name: Option<Arc<str>>,
}

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let this = self.clone();
        Box::pin(async move {
            let mut addresses = this.cache.addresses(name.as_str()).await.map_err(DnsError::Lookup)?;
            if !this.allow_private && this.proxy_name.as_deref() != Some(name.as_str()) {
                addresses.retain(|address| !is_private(address.ip()));
                if addresses.is_empty() {
                    return Err(DnsError::Private.into());
                }
            }
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn resolve(resolver: &Resolver, name: &str) -> Result<Vec<SocketAddr>, String> {
        resolver.resolve(name.parse().unwrap()).await.map(Iterator::collect).map_err(|error| error.to_string())
    }

    #[tokio::test]
    async fn private_answers_are_dropped_also_from_the_cache() {
        let guarded = Resolver { cache: Cache::new(), allow_private: false, proxy_name: None };
        let mixed: Vec<SocketAddr> = vec!["10.0.0.1:0".parse().unwrap(), "203.0.113.1:0".parse().unwrap()];
        lock(&guarded.cache.answers).insert("mixed.invalid", (Instant::now(), mixed.clone()));
        assert_eq!(resolve(&guarded, "mixed.invalid").await.unwrap(), mixed[1..]);
        assert!(resolve(&Resolver { allow_private: true, ..guarded.clone() }, "localhost").await.is_ok());
        assert!(resolve(&guarded, "localhost").await.unwrap_err().contains("--allow-private"));
    }
}
