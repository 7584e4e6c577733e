//! HTTP: one request, one response. The caller follows redirects and retries failures.

mod arrival;
mod body;
mod clients;
mod coding;
mod cookies;
mod dns;
mod failure;
mod logins;
mod pools;
mod recent;
mod resource;
mod sockets;
mod tls;
mod user_headers;
mod validators;

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use reqwest::Method;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use tokio::time::{Instant, timeout, timeout_at};
use url::Url;

pub(crate) use body::Body;
pub(crate) use coding::{Payload, decode, is_gzip};
pub(crate) use cookies::ReachedBy;
pub use failure::ErrorKind;
pub(crate) use failure::{Failure, is_transient_status};
pub(crate) use logins::Logins;
pub(crate) use recent::Recent;
pub(crate) use resource::{Resource, ResourceRequest};
pub(crate) use sockets::SocketBudget;
pub(crate) use validators::Validators;

use crate::Settings;
use crate::error::Result;
use crate::normalize::Parts;
use crate::policy::{Policy, SeedHosts};
use crate::settings::HostTables;
use crate::storage::spool::Spool;
use clients::{ClientOptions, Protocol};
use cookies::CookieContext;
use failure::TurnedAway;
use user_headers::UserHeaders;

/// An unwanted body this small is read anyway, which saves its connection.
const DRAIN_BYTES: usize = 32 << 10;
const DRAIN_TIME: Duration = Duration::from_millis(500);
/// A redirect needs no body, so even an archive waits only this long for one.
const REDIRECT_BODY_TIME: Duration = Duration::from_secs(2);
/// How often a request that an HTTP/2 server has turned away is sent again, as part of the same try.
const MAX_RESENDS: u32 = 20;
/// It follows the URL in the log, since a probe mostly asks for a URL that has been asked for before.
const PROBE_NOTE: &str = "  (probe: checking that the site still gives its pages)";
/// Each resend waits this much longer than the one before. The first is routine, and does not wait.
const RESEND_PAUSE: Duration = Duration::from_millis(10);
const REMEMBERED_PROTOCOLS: usize = 10_000;

/// For caches and the like, which stay usable whatever a panic left half done.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Sends the requests of one run, and holds what they share: connections, DNS answers, cookies and logins.
pub(crate) struct Fetcher {
    clients: clients::Clients,
    /// `None` behind a proxy, which resolves the names.
    dns: Option<Arc<dns::Cache>>,
    common_headers: HeaderMap,
    user_headers: UserHeaders,
    host_tables: HostTables,
    logins: Mutex<Logins>,
    /// The most requests in flight to a host that has no table to say otherwise.
    per_host: u32,
    timeout: Duration,
    cookies: cookies::Cookies,
    /// The hosts with which the usual protocol has failed, and what is used in its place.
    protocols: Mutex<Recent<Protocol>>,
    body_budget: body::Budget,
}

/// What the caller says of a request.
struct Outgoing<'a> {
    url: &'a str,
    reached_by: ReachedBy<'a>,
    method: Method,
    /// They replace the common ones. The user's replace them.
    headers: &'a HeaderMap,
    body: Bytes,
}

/// A request with all of its headers. It can be sent more than once.
struct Prepared {
    url: Url,
    method: Method,
    headers: HeaderMap,
    body: Bytes,
    /// The most requests in flight to its host.
    connections: u32,
    allow_private: bool,
}

/// A response whose head has come.
pub(crate) struct Response {
    inner: reqwest::Response,
    request: Box<Prepared>,
    /// What the client that got it was set to.
    protocol: Protocol,
    had_login: bool,
    /// Unknown behind a proxy.
    pub server_address: Option<IpAddr>,
    deadline: Instant,
}

/// How the caller learns that a request has reached its server.
pub(crate) struct Arrival<F> {
    /// How long after it got its connection the request is assumed to have arrived, if no response has come.
    pub grace: Duration,
    /// Called on arrival.
    pub notify: F,
}

/// Makes a request a probe for a wall: no cache may answer it, and its line in the log says what it is.
pub(crate) fn mark_as_probe(conditions: &mut HeaderMap) {
    conditions.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
}

fn is_probe(conditions: &HeaderMap) -> bool {
    conditions.contains_key(header::CACHE_CONTROL)
}

impl Fetcher {
    pub fn new(settings: &Settings, sockets: &SocketBudget, logins: Logins) -> Result<Self> {
        let dns = dns::Cache::new();
        let user_headers = UserHeaders::new(settings)?;
        let host_tables = HostTables::new(&settings.hosts)?;
        Ok(Self {
            clients: clients::Clients::new(settings, sockets, &dns)?,
            dns: if settings.proxy.is_some() { None } else { Some(dns) },
            common_headers: clients::common_headers(settings)?,
            user_headers,
            host_tables,
            logins: Mutex::new(logins),
            per_host: settings.per_host,
            timeout: settings.timeout,
            cookies: cookies::Cookies::new(&user_headers::all_cookies(settings), settings.cookies.as_deref())?,
            protocols: Mutex::new(Recent::new(REMEMBERED_PROTOCOLS, |_| 1)),
            body_budget: body::Budget::new(Spool::new(&settings.state)),
        })
    }

    /// Adds the logins of seeds that have arrived during the run. A host that has a login keeps it.
    pub fn add_logins(&self, logins: Logins) {
        lock(&self.logins).merge(logins);
    }

    /// Whether the user's cookie file has a live cookie for the host of one of the `seeds`.
    pub fn has_cookie_for(&self, seeds: &SeedHosts) -> bool {
        seeds.any_host(|url| self.cookies.file_has_host(url))
    }

    /// The headers that every request has. They hold nothing secret.
    pub fn common_headers(&self) -> &HeaderMap {
        &self.common_headers
    }

    /// Requests `url` with the headers `conditions` added, and returns when the head of the response has come.
    pub async fn get(
        &self,
        url: &str,
        reached_by: ReachedBy<'_>,
        conditions: &HeaderMap,
        policy: &Policy,
        arrival: Option<Arrival<impl FnOnce()>>,
    ) -> Result<Response, Failure> {
        let outgoing = Outgoing { url, reached_by, method: Method::GET, headers: conditions, body: Bytes::new() };
        self.request(&outgoing, policy, arrival).await
    }

    /// As [`Self::get`], for a request that a page makes.
    pub async fn get_resource(
        &self,
        ResourceRequest { url, method, headers, body, .. }: &ResourceRequest,
        policy: &Policy,
        arrival: Option<Arrival<impl FnOnce()>>,
    ) -> Result<Response, Failure> {
        let reached_by = ReachedBy::Link { chain: &[] };
        self.request(
            &Outgoing { url, reached_by, method: method.clone(), headers, body: body.clone() },
            policy,
            arrival,
        )
        .await
    }

    async fn request(
        &self,
        outgoing: &Outgoing<'_>,
        policy: &Policy,
        arrival: Option<Arrival<impl FnOnce()>>,
    ) -> Result<Response, Failure> {
        let &Outgoing { url, reached_by, .. } = outgoing;
        let started = Instant::now();
        let deadline = started + self.timeout;
        let uses_file = self.user_headers.gets_cookie_file(Parts::of(url), policy);
        let context = CookieContext { url, reached_by, keys: &policy.keys, uses_file };
        let request = async {
            let request = Box::new(self.prepare(context, outgoing, policy)?);
            match timeout_at(deadline, self.send(&request)).await {
                Ok(result) => result.map(|(head, protocol)| (head, protocol, request)),
                Err(_elapsed) => Err(self.timed_out()),
            }
        };
        let result = match arrival {
            Some(Arrival { grace, notify }) => Box::pin(arrival::watch(request, grace, notify)).await,
            None => request.await,
        };
        let millis = started.elapsed().as_millis();
        let note = if is_probe(outgoing.headers) { PROBE_NOTE } else { "" };
        match &result {
            Ok((head, ..)) => tracing::info!("{} {millis:>5} ms  {url}{note}", head.status().as_u16()),
            Err(failure) => tracing::info!("--- {millis:>5} ms  {url}{note}  {failure}"),
        }
        let (inner, protocol, request) = result?;
        self.cookies.store(context, inner.headers());
        let had_login = self.has_login(Parts::of(url), policy);
        let is_behind_proxy = self.dns.is_none();
        let server_address = if is_behind_proxy { None } else { inner.remote_addr().map(|address| address.ip()) };
        Ok(Response { inner, request, protocol, had_login, server_address, deadline })
    }

    /// Sends the request, and sends it again for as long as HTTP/2 turns it away.
    async fn send(&self, request: &Prepared) -> Result<(reqwest::Response, Protocol), Failure> {
        let host = Parts::of(request.url.as_str()).host;
        let mut resends = 0;
        loop {
            let protocol = lock(&self.protocols).get(host).copied().unwrap_or(Protocol::Http2);
            let options = ClientOptions { allow_private: request.allow_private, protocol };
            let client = self.clients.get(host, request.connections, options);
            let mut sending =
                client.request(request.method.clone(), request.url.clone()).headers(request.headers.clone());
            if request.method == Method::POST {
                sending = sending.header(header::CONTENT_LENGTH, request.body.len()).body(request.body.clone());
            }
            let error = match sending.send().await {
                Ok(response) => return Ok((response, protocol)),
                Err(error) => error,
            };
            if resends == MAX_RESENDS {
                return Err(error.into());
            }
            match TurnedAway::of(&error) {
                Some(TurnedAway::ForNow) => {}
                Some(TurnedAway::NeedsHttp1) => self.fall_back(request, Protocol::Http1),
                Some(TurnedAway::TooManyFrames) => self.fall_back(request, protocol.more_tolerant()),
                None => return Err(error.into()),
            }
            tokio::time::sleep(RESEND_PAUSE * resends).await;
            resends += 1;
        }
    }

    /// Uses `protocol` for the host of `request` from now on, unless it has a more tolerant one already.
    fn fall_back(&self, request: &Prepared, protocol: Protocol) {
        let host = Parts::of(request.url.as_str()).host;
        let mut protocols = lock(&self.protocols);
        let so_far = protocols.take(host).unwrap_or(protocol);
        protocols.insert(host, protocol.max(so_far));
    }

    /// Checks that the name in `url` can be resolved now, whatever is cached.
    pub async fn check_name(&self, url: &str) -> Result<(), Failure> {
        let url = Parts::of(url);
        let Some(dns) = &self.dns else { return Ok(()) };
        if url.address().is_some() {
            return Ok(());
        }
        match timeout(self.timeout, dns.look_up(url.name())).await {
            Ok(Ok(_addresses)) => Ok(()),
            Ok(Err(error)) => Err(Failure::new(ErrorKind::Dns, error)),
            Err(_elapsed) => Err(self.timed_out()),
        }
    }

    /// The address that a request for `url` would try first. `None` behind a proxy, or if the look-up fails.
    ///
    /// Nothing is sent to the address, so it is returned even if it is private and a request would pass over it.
    pub async fn address_of(&self, url: &str) -> Option<IpAddr> {
        let dns = self.dns.as_ref()?;
        let url = Parts::of(url);
        if let Some(address) = url.address() {
            return Some(address.to_canonical());
        }
        let Ok(Ok(addresses)) = timeout(self.timeout, dns.addresses(url.name())).await else { return None };
        addresses.first().map(|address| address.ip().to_canonical())
    }

    fn prepare(&self, context: CookieContext, outgoing: &Outgoing, policy: &Policy) -> Result<Prepared, Failure> {
        let parts = Parts::of(context.url);
        // An address in the URL never reaches the resolver and its guard.
        if policy.forbids_host(parts) {
            return Err(Failure::private_address());
        }
        let mut url = Url::parse(context.url).map_err(|error| Failure::new(ErrorKind::Protocol, error))?;
        url.set_fragment(None);
        let user_headers = self.user_headers.for_request(parts, &self.host_tables, policy);
        Ok(Prepared {
            url,
            method: outgoing.method.clone(),
            headers: self.all_headers(context, outgoing.headers.clone(), user_headers),
            body: outgoing.body.clone(),
            connections: self.host_tables.get(parts.host).per_host.unwrap_or(self.per_host),
            allow_private: policy.may_be_private(parts),
        })
    }

    /// Whether the user has given a login for the host of `url`, even one that this very request goes without.
    pub fn has_login(&self, url: Parts, policy: &Policy) -> bool {
        let url = Parts { secure: true, ..url };
        lock(&self.logins).header(url).is_some()
            || self.user_headers.for_request(url, &self.host_tables, policy).keys().any(user_headers::may_be_login)
            || (self.user_headers.gets_cookie_file(url, policy) && self.cookies.file_has_host(url))
    }

    /// No further request to `host` is expected soon, so its connections may make way for another's.
    pub fn rest(&self, host: &str) {
        self.clients.rest(host);
    }

    /// The common headers, the request's own, the user's, the host's login and the cookies. Each replaces earlier ones
    /// of its name.
    fn all_headers(
        &self,
        context: CookieContext,
        mut own_headers: HeaderMap,
        mut user_headers: HeaderMap,
    ) -> HeaderMap {
        let mut user_cookies = user_headers::take_cookies(&mut user_headers);
        let mut page_cookies = user_headers::take_cookies(&mut own_headers);
        page_cookies.retain(|pair| user_cookies.iter().all(|users| cookies::name_of(users) != cookies::name_of(pair)));
        user_cookies.append(&mut page_cookies);
        // A probe must pass every cache, whatever the user has said.
        if is_probe(&own_headers) {
            user_headers.remove(header::CACHE_CONTROL);
        }
        let mut headers = self.common_headers.clone();
        headers.extend(own_headers);
        headers.extend(user_headers);
        if let Some(login) = lock(&self.logins).header(Parts::of(context.url)) {
            headers.insert(header::AUTHORIZATION, login.clone());
        }
        if let Some(cookies) = self.cookies.header(context, &user_cookies) {
            headers.insert(header::COOKIE, cookies);
        }
        headers
    }

    /// Receives the body, up to `limit` bytes. An error is a fault of this machine, and stops the crawl.
    /// A failure of the server or the network is in the body.
    pub async fn receive(&self, response: &mut Response, limit: usize) -> Result<Body> {
        if response.is_redirect() {
            response.deadline = response.deadline.min(Instant::now() + REDIRECT_BODY_TIME);
        }
        loop {
            let timed_out = || self.timed_out();
            let body =
                body::receive(&mut response.inner, limit, response.deadline, timed_out, &self.body_budget).await?;
            if !body.had_too_many_frames || response.protocol == Protocol::Http1 || response.method() == Method::POST {
                return Ok(body);
            }
            self.fall_back(&response.request, response.protocol.more_tolerant());
            match timeout_at(response.deadline, self.send(&response.request)).await {
                // The caller has acted on the status, so an answer with another is of no use.
                Ok(Ok((head, protocol)))
                    if head.status() == response.inner.status() && protocol > response.protocol =>
                {
                    response.inner = head;
                    response.protocol = protocol;
                }
                _ => return Ok(body),
            }
        }
    }

    /// Receives a body that nobody wants, if it is short and quick. It never has a failure.
    pub async fn drain(&self, response: &mut Response, limit: usize) -> Body {
        if response.inner.content_length().is_some_and(|length| length > DRAIN_BYTES as u64) {
            return Body::default();
        }
        response.deadline = response.deadline.min(Instant::now() + DRAIN_TIME);
        match self.receive(response, limit.min(DRAIN_BYTES)).await {
            Ok(body) if body.failure.is_none() => body,
            _ => Body::default(),
        }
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

    /// That of its request.
    pub fn method(&self) -> &Method {
        &self.request.method
    }

    /// The body of its request, and that body's type.
    pub fn request_body(&self) -> (&[u8], Option<&HeaderValue>) {
        (&self.request.body, self.request.headers.get(header::CONTENT_TYPE))
    }

    pub fn version(&self) -> reqwest::Version {
        self.inner.version()
    }

    pub fn headers(&self) -> &HeaderMap {
        self.inner.headers()
    }

    /// Whether the user has given any login for its host: in a seed, as a header, or in the cookie file.
    pub fn had_login(&self) -> bool {
        self.had_login
    }

    /// The headers that may be stored. A cookie from a host that has a login may be that login.
    pub fn storable_headers(&self) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
        self.headers().iter().filter(|&(name, _)| !self.had_login() || name != header::SET_COOKIE)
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
        let value = self.values(header::RETRY_AFTER).next()?;
        if let Ok(seconds) = value.trim().parse::<f64>()
            && seconds >= 0.0
        {
            return Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
        }
        let retry_at = self.date(header::RETRY_AFTER)?;
        let server_now = self.date(header::DATE).unwrap_or_else(SystemTime::now);
        retry_at.duration_since(server_now).ok()
    }

    /// The header `name`, if it holds a date.
    fn date(&self, name: HeaderName) -> Option<SystemTime> {
        let value = self.values(name).next()?;
        httpdate::parse_http_date(value.trim()).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fetcher(settings: &Settings) -> Fetcher {
        Fetcher::new(settings, &SocketBudget::new(1), Logins::default()).unwrap()
    }

    #[tokio::test]
    async fn a_hosts_address_is_known_except_behind_a_proxy() {
        let direct = fetcher(&Settings::default());
        assert_eq!(direct.address_of("http://[::1]:8/").await, "::1".parse().ok());
        assert!(direct.address_of("http://localhost:8/").await.unwrap().is_loopback());

        let proxied = fetcher(&Settings { proxy: Some("127.0.0.1:1".into()), ..Settings::default() });
        assert_eq!(proxied.address_of("http://127.0.0.1/").await, None);
    }

    #[test]
    fn a_login_that_arrives_later_is_used_unless_its_host_has_one() {
        let fetcher = fetcher(&Settings::default());
        for seed in ["http://ann:1@a.test/", "http://bob:2@a.test/"] {
            fetcher.add_logins(Logins::take_from(&mut [seed.parse().unwrap()]));
            let keys = &crate::KeyRules::default();
            let context = CookieContext { url: "http://a.test/x", reached_by: ReachedBy::Seed, keys, uses_file: false };
            let headers = fetcher.all_headers(context, HeaderMap::new(), HeaderMap::new());
            assert_eq!(headers[header::AUTHORIZATION], "Basic YW5uOjE=");
        }
    }
}
