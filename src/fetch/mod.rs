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
mod tls;

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use tokio::time::{Instant, timeout_at};
use url::Url;

pub(crate) use body::Body;
pub(crate) use coding::{Payload, decode, is_gzip};
pub use failure::ErrorKind;
pub(crate) use failure::{Failure, status_may_pass};
pub(crate) use logins::Logins;
pub(crate) use sockets::SocketBudget;

use crate::Settings;
use crate::error::Result;
use crate::normalize::Parts;
use crate::policy::Policy;
use crate::spool::Spool;
use clients::Choices;
use failure::TurnedAway;
use recent::Recent;

/// An unwanted body this small is read anyway, which saves its connection.
const DRAIN_BYTES: usize = 32 << 10;
const DRAIN_TIME: Duration = Duration::from_millis(500);
/// A redirect needs no body, so even an archive waits only this long for one.
const REDIRECT_BODY_TIME: Duration = Duration::from_secs(2);
/// How often a request that an HTTP/2 server has turned away is sent again, as part of the same try.
const MAX_RESENDS: u32 = 20;
const REMEMBERED_HTTP1_HOSTS: usize = 10_000;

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
    /// The hosts that have said `HTTP_1_1_REQUIRED`.
    http1_hosts: Mutex<Recent<()>>,
    budget: body::Budget,
}

/// A response whose head has come.
pub(crate) struct Response {
    inner: reqwest::Response,
    /// Unknown behind a proxy.
    pub server_address: Option<IpAddr>,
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
            http1_hosts: Mutex::new(Recent::new(REMEMBERED_HTTP1_HOSTS, |()| 1)),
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
        let request = async { timeout_at(deadline, self.send(url, policy)).await.map_err(|_| self.timed_out())? };
        let inner = match arrival {
            Some(Arrival { grace, notify }) => Box::pin(arrival::watch(request, grace, notify)).await?,
            None => request.await?,
        };
        self.cookies.store(inner.url(), inner.headers());
        let server_address = inner.remote_addr().filter(|_| self.names.is_some()).map(|address| address.ip());
        Ok(Response { inner, server_address, deadline })
    }

    async fn send(&self, url: &str, policy: &Policy) -> Result<reqwest::Response, Failure> {
        let mut resends = 0;
        loop {
            let error = match self.request(url, policy)?.send().await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            match TurnedAway::of(&error).filter(|_| resends < MAX_RESENDS) {
                Some(TurnedAway::ForNow) => {}
                Some(TurnedAway::NeedsHttp1) => lock(&self.http1_hosts).insert(Parts::of(url).host, ()),
                None => return Err(error.into()),
            }
            // The first is routine. A server that keeps turning requests away is not asked in a tight loop.
            tokio::time::sleep(Duration::from_millis(10) * resends).await;
            resends += 1;
        }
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
        let choices = Choices {
            allow_private: policy.may_be_private(parts),
            keep_alive: lock(&self.kept_hosts).keeps(parts.host, self.timeout),
            allow_http2: !parts.secure || lock(&self.http1_hosts).get(parts.host).is_none(),
        };
        Ok(self.clients.get(choices).get(url).headers(headers))
    }

    /// Receives the body, up to `limit` bytes. The error is this machine's, and stops the crawl.
    pub async fn receive(&self, response: &mut Response, limit: usize) -> Result<Body> {
        if response.is_redirect() {
            response.deadline = response.deadline.min(Instant::now() + REDIRECT_BODY_TIME);
        }
        body::receive(&mut response.inner, limit, response.deadline, || self.timed_out(), &self.budget).await
    }

    /// Receives a body that nobody wants, if it is short and quick. It never has a failure.
    pub async fn drain(&self, response: &mut Response, limit: usize) -> Body {
        if response.inner.content_length().is_some_and(|length| length > DRAIN_BYTES as u64) {
            return Body::default();
        }
        response.deadline = response.deadline.min(Instant::now() + DRAIN_TIME);
        let body = self.receive(response, limit.min(DRAIN_BYTES)).await;
        body.ok().filter(|body| body.failure.is_none()).unwrap_or_default()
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
