//! HTTP: one request, one response. Redirects and retries are the caller's business.

mod arrival;
mod body;
mod clients;
mod coding;
mod cookies;
mod dns;
mod failure;
mod logins;
mod recent;
mod sockets;

use std::borrow::Cow;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use tokio::time::{Instant, timeout_at};
use url::Url;

pub(crate) use body::Body;
pub(crate) use coding::{Payload, decode};
pub use failure::ErrorKind;
pub(crate) use failure::{Failure, status_may_pass};
pub(crate) use logins::Logins;
pub(crate) use sockets::SocketBudget;

use crate::Settings;
use crate::error::Result;
use crate::normalize::Parts;
use crate::policy::Policy;
use crate::spool::Spool;
use body::Interrupted;

/// An unwanted body this small is read anyway, which saves its connection.
const DRAIN_BYTES: usize = 32 << 10;
const DRAIN_TIME: Duration = Duration::from_millis(500);

/// The caches behind these locks are usable whatever a panic left half done.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) struct Fetcher {
    clients: clients::Clients,
    /// `None` behind a proxy, which resolves the names.
    names: Option<Arc<dns::Cache>>,
    common_headers: HeaderMap,
    /// Without `Cookie`, which is in `cookies`.
    user_headers: HeaderMap,
    logins: Logins,
    timeout: Duration,
    cookies: cookies::Cookies,
    kept_hosts: Mutex<sockets::KeptHosts>,
    budget: body::Budget,
}

/// A response whose head has come.
pub(crate) struct Response {
    inner: reqwest::Response,
    deadline: Instant,
}

/// Who is told that a request has reached its server, and after how long it is assumed to have.
pub(crate) struct Arrival<F> {
    pub grace: Duration,
    pub notify: F,
}

impl Fetcher {
    pub fn new(settings: &Settings, sockets: &SocketBudget, logins: Logins) -> Result<Self> {
        let names = dns::Cache::new();
        let mut user_headers: HeaderMap = settings.headers.iter().map(clients::parse_header).collect::<Result<_>>()?;
        let given_cookies = user_headers.get_all(header::COOKIE).iter();
        let cookies =
            cookies::Cookies::new(given_cookies.map(|value| String::from_utf8_lossy(value.as_bytes()).into()));
        user_headers.remove(header::COOKIE);
        Ok(Self {
            clients: clients::Clients::new(settings, &names)?,
            names: settings.proxy.is_none().then_some(names),
            common_headers: clients::common_headers(settings)?,
            user_headers,
            logins,
            timeout: settings.timeout,
            cookies,
            kept_hosts: Mutex::new(sockets::KeptHosts::new(sockets, settings.per_host)),
            budget: body::Budget::new(Spool::new(&settings.state)),
        })
    }

    /// The headers that every request has. They hold nothing secret.
    pub fn common_headers(&self) -> &HeaderMap {
        &self.common_headers
    }

    pub async fn get(
        &self,
        url: &str,
        policy: &Policy,
        arrival: Option<Arrival<impl FnOnce()>>,
    ) -> Result<Response, Failure> {
        let deadline = Instant::now() + self.timeout;
        let request = async {
            Ok::<_, Failure>(
                timeout_at(deadline, self.request(url, policy)?.send()).await.map_err(|_| self.timed_out())??,
            )
        };
        let inner = match arrival {
            Some(Arrival { grace, notify }) => Box::pin(arrival::watch(request, grace, notify)).await?,
            None => request.await?,
        };
        self.cookies.store(inner.url(), inner.headers());
        Ok(Response { inner, deadline })
    }

    /// Checks that the name in `url` can be resolved now, whatever is cached.
    pub async fn check_name(&self, url: &str) -> Result<(), Failure> {
        let url = Parts::of(url);
        let Some(names) = self.names.as_ref().filter(|_| url.address().is_none()) else { return Ok(()) };
        let answer =
            tokio::time::timeout(self.timeout, names.look_up(url.name())).await.map_err(|_| self.timed_out())?;
        answer.map(drop).map_err(|error| Failure::new(ErrorKind::Dns, error))
    }

    fn request(&self, url: &str, policy: &Policy) -> Result<reqwest::RequestBuilder, Failure> {
        let parts = Parts::of(url);
        // An address in the URL never reaches the resolver and its guard.
        if policy.forbids_host(parts) {
            return Err(Failure::private_address());
        }
        let url = Url::parse(url).map_err(|error| Failure::new(ErrorKind::Protocol, error))?;
        let mut headers = self.common_headers.clone();
        let has_secrets = !self.user_headers.is_empty() || self.cookies.has_given();
        let gets_secrets = has_secrets && policy.gets_headers(parts);
        if gets_secrets {
            headers.extend(self.user_headers.clone());
        }
        if let Some(login) = self.logins.header(parts) {
            headers.insert(header::AUTHORIZATION, login.clone());
        }
        if let Some(Ok(cookies)) = self.cookies.header(&url, gets_secrets).map(HeaderValue::try_from) {
            headers.insert(header::COOKIE, cookies);
        }
        let keep_alive = lock(&self.kept_hosts).keeps(parts.host, self.timeout);
        Ok(self.clients.get(policy.may_be_private(parts), keep_alive).get(url).headers(headers))
    }

    /// Receives the body, up to `limit` bytes. The outer error is this machine's, and stops the crawl.
    pub async fn receive(&self, response: &mut Response, limit: usize) -> Result<Result<Body, Failure>> {
        match body::receive(&mut response.inner, limit, response.deadline, &self.budget).await {
            Ok(body) => Ok(Ok(body)),
            Err(Interrupted::Deadline) => Ok(Err(self.timed_out())),
            Err(Interrupted::Transfer(error)) => Ok(Err(error.into())),
            Err(Interrupted::Spool(error)) => Err(error),
        }
    }

    /// Receives a body that nobody wants, if it is short and quick.
    pub async fn drain(&self, response: &mut Response, limit: usize) -> Body {
        if response.inner.content_length().is_some_and(|length| length > DRAIN_BYTES as u64) {
            return Body::default();
        }
        let deadline = response.deadline.min(Instant::now() + DRAIN_TIME);
        body::receive(&mut response.inner, limit.min(DRAIN_BYTES), deadline, &self.budget).await.unwrap_or_default()
    }

    fn timed_out(&self) -> Failure {
        Failure::new(
            ErrorKind::Timeout,
            format!("no complete response within {}", humantime::format_duration(self.timeout)),
        )
    }
}

impl Response {
    pub fn status(&self) -> u16 {
        self.inner.status().as_u16()
    }

    pub fn url(&self) -> &Url {
        self.inner.url()
    }

    pub fn version(&self) -> reqwest::Version {
        self.inner.version()
    }

    pub fn headers(&self) -> &HeaderMap {
        self.inner.headers()
    }

    /// Each value of the header `name`, as text.
    pub fn values(&self, name: HeaderName) -> impl Iterator<Item = Cow<'_, str>> {
        self.headers().get_all(name).into_iter().map(|value| String::from_utf8_lossy(value.as_bytes()))
    }

    /// The body's content codings, separated by commas.
    pub fn codings(&self) -> String {
        self.values(header::CONTENT_ENCODING).collect::<Vec<_>>().join(",")
    }

    pub fn is_redirect(&self) -> bool {
        matches!(self.status(), 301 | 302 | 303 | 307 | 308)
    }

    /// The `Location` header. Its bytes beyond ASCII are escaped as they are, whatever their encoding.
    pub fn location(&self) -> Option<String> {
        let bytes = self.headers().get(header::LOCATION)?.as_bytes();
        Some(percent_encoding::percent_encode(bytes, percent_encoding::CONTROLS).to_string())
    }

    /// The wait that `Retry-After` asks for. A date is taken against the server's own clock.
    pub fn retry_after(&self) -> Option<Duration> {
        let date = |name| httpdate::parse_http_date(self.values(name).next()?.trim()).ok();
        let seconds =
            self.values(header::RETRY_AFTER).next()?.trim().parse::<f64>().ok().filter(|seconds| *seconds >= 0.0);
        seconds.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)).or_else(|| {
            date(header::RETRY_AFTER)?.duration_since(date(header::DATE).unwrap_or_else(SystemTime::now)).ok()
        })
    }
}
