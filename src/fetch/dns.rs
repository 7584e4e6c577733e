//! The system's resolver, with a cache and a guard against private addresses.
//!
//! The guard checks the same answer that the connection uses, so a name cannot turn private after it was checked.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use tokio::sync::Semaphore;

use super::lock;
use super::recent::Recent;
use crate::policy::is_private;

/// How long an answer is cached. The system's resolver does not tell an answer's own lifetime.
const LIFETIME: Duration = Duration::from_secs(300);
const CACHED_NAMES: usize = 50_000;
/// The most look-ups at once. Each takes a thread.
const MAX_LOOKUPS: usize = 128;

#[derive(Debug, thiserror::Error)]
pub(super) enum DnsError {
    #[error("{0}")]
    Lookup(io::Error),
    #[error("the host has a private address and is not a seed's; to allow that, use --allow-private")]
    Private,
}

pub(super) struct Cache {
    answers: Mutex<Recent<CachedAnswer>>,
    lookups: Semaphore,
}

struct CachedAnswer {
    received_at: Instant,
    addresses: Vec<SocketAddr>,
}

impl Cache {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { answers: Mutex::new(Recent::new(CACHED_NAMES, |_| 1)), lookups: Semaphore::new(MAX_LOOKUPS) })
    }

    /// The addresses of `name`, from the cache if it has a fresh answer.
    pub async fn addresses(&self, name: &str) -> io::Result<Vec<SocketAddr>> {
        if let Some(answer) = lock(&self.answers).get(name)
            && answer.received_at.elapsed() < LIFETIME
        {
            return Ok(answer.addresses.clone());
        }
        self.look_up(name).await
    }

    /// Asks the system, whatever the cache has.
    pub async fn look_up(&self, name: &str) -> io::Result<Vec<SocketAddr>> {
        let _permit = self.lookups.acquire().await;
        let addresses: Vec<_> = tokio::net::lookup_host((name, 0)).await?.collect();
        lock(&self.answers).insert(name, CachedAnswer { received_at: Instant::now(), addresses: addresses.clone() });
        Ok(addresses)
    }
}

/// The resolver of one reqwest client.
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
            let is_proxy = this.proxy_name.as_deref() == Some(name.as_str());
            if !this.allow_private && !is_proxy {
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
        let answer = CachedAnswer { received_at: Instant::now(), addresses: mixed.clone() };
        lock(&guarded.cache.answers).insert("mixed.invalid", answer);
        assert_eq!(resolve(&guarded, "mixed.invalid").await.unwrap(), mixed[1..]);
        assert!(resolve(&Resolver { allow_private: true, ..guarded.clone() }, "localhost").await.is_ok());
        assert!(resolve(&guarded, "localhost").await.unwrap_err().contains("--allow-private"));
    }
}
