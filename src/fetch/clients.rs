//! The reqwest clients, and the settings that go into them.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use reqwest::header::{ACCEPT, ACCEPT_ENCODING, HeaderMap, HeaderValue, USER_AGENT};
use reqwest::{Client, Proxy};

use super::pools::Pools;
use super::{SocketBudget, arrival, coding, dns, lock, sockets, tls};
use crate::error::Result;
use crate::{Error, Secret, Settings};

/// Chrome takes a head of 256 KiB, and any number of headers in it.
const MAX_HEADERS: usize = 2048;
const MAX_HEAD_BYTES: u32 = 256 << 10;

/// The window of a stream with [`Protocol::Http2SmallWindow`], which is HTTP/2's own default.
const SMALL_WINDOW: u32 = 65_535;
/// h2 charges up to this much for each frame that waits to be read, against half of the connection's window.
const FRAME_CHARGE: u32 = 256;
const MAX_WINDOW: u32 = (1 << 31) - 1;

/// What a client offers to a server, from the fastest to the most tolerant.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Protocol {
    Http2,
    /// h2 ends a connection on which about 10,000 tiny frames wait. With this, a server cannot send more at a time
    /// than h2 takes, even in frames of one byte. It is slow over long distances.
    Http2SmallWindow,
    Http1,
}

impl Protocol {
    pub fn more_tolerant(self) -> Self {
        match self {
            Self::Http2 => Self::Http2SmallWindow,
            Self::Http2SmallWindow | Self::Http1 => Self::Http1,
        }
    }
}

/// What differs between requests, but can be set in reqwest only for a whole client.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ClientOptions {
    pub allow_private: bool,
    pub protocol: Protocol,
}

pub(super) struct Clients {
    builder: ClientBuilder,
    /// A client for each combination of options, which closes each connection after its response.
    closing: HashMap<ClientOptions, Client>,
    /// The clients of the hosts that keep their connections.
    of_hosts: Mutex<Pools<HostClient>>,
}

struct HostClient {
    client: Client,
    options: ClientOptions,
}

/// What all clients have in common.
struct ClientBuilder {
    tls: rustls::ClientConfig,
    proxy: Option<UserProxy>,
    dns: Arc<dns::Cache>,
    timeout: Duration,
}

/// The proxy that the user has chosen.
struct UserProxy {
    proxy: Proxy,
    host_name: Arc<str>,
}

impl Clients {
    pub fn new(settings: &Settings, sockets: &SocketBudget, dns: &Arc<dns::Cache>) -> Result<Self> {
        let builder = ClientBuilder {
            tls: tls::config(settings)?,
            proxy: settings.proxy.as_ref().map(parse_proxy).transpose()?,
            dns: dns.clone(),
            timeout: settings.timeout,
        };
        let mut closing = HashMap::default();
        for allow_private in [false, true] {
            for protocol in [Protocol::Http2, Protocol::Http2SmallWindow, Protocol::Http1] {
                let options = ClientOptions { allow_private, protocol };
                closing.insert(options, builder.build(options, 0)?);
            }
        }
        Ok(Self { builder, closing, of_hosts: Mutex::new(Pools::new(sockets.idle)) })
    }

    /// The client for a request to `host`, which may have `connections` at once.
    pub fn get(&self, host: &str, connections: u32, options: ClientOptions) -> Client {
        let deadline = Instant::now() + self.builder.timeout;
        // The same options have built a closing client, so this does not fail.
        let make = || Some(HostClient { client: self.builder.build(options, connections).ok()?, options });
        let mut of_hosts = lock(&self.of_hosts);
        match of_hosts.get(host, connections, deadline, make) {
            Some(own) if own.options == options => return own.client.clone(),
            Some(_outdated) => of_hosts.close(host),
            None => {}
        }
        self.closing[&options].clone()
    }

    /// No further request to `host` is expected, so its connections may make way for another's.
    pub fn rest(&self, host: &str) {
        lock(&self.of_hosts).rest(host);
    }
}

impl ClientBuilder {
    fn build(&self, options: ClientOptions, max_idle: u32) -> Result<Client> {
        let mut tls = self.tls.clone();
        tls.alpn_protocols = vec![b"http/1.1".into()];
        if options.protocol != Protocol::Http1 {
            tls.alpn_protocols.insert(0, b"h2".into());
        }
        let resolver = dns::Resolver {
            cache: self.dns.clone(),
            allow_private: options.allow_private,
            proxy_name: self.proxy.as_ref().map(|proxy| proxy.host_name.clone()),
        };
        let mut builder = Client::builder()
            .tls_backend_preconfigured(tls)
            .dns_resolver(resolver)
            .connector_layer(tower::layer::layer_fn(arrival::Connector))
            // Redirects and retries are requests too, and must wait their turn.
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(self.timeout)
            .pool_idle_timeout(sockets::IDLE_TIMEOUT)
            .pool_max_idle_per_host(max_idle as usize)
            .http1_max_headers(MAX_HEADERS)
            .http2_max_header_list_size(MAX_HEAD_BYTES)
            .http1_title_case_headers()
            .http1_allow_obsolete_multiline_headers_in_responses(true)
            .http1_allow_spaces_after_header_name_in_responses(true)
            .http1_ignore_invalid_headers_in_responses(true)
            .no_gzip()
            .no_deflate()
            .no_brotli()
            .no_zstd()
            .no_proxy();
        if options.protocol == Protocol::Http2SmallWindow {
            let streams = max_idle.max(1);
            let connection_window = streams.saturating_mul(2 * FRAME_CHARGE * SMALL_WINDOW).min(MAX_WINDOW);
            builder = builder
                .http2_initial_stream_window_size(SMALL_WINDOW)
                .http2_initial_connection_window_size(connection_window);
        }
        if let Some(UserProxy { proxy, .. }) = &self.proxy {
            builder = builder.proxy(proxy.clone());
        }
        builder.build().map_err(|error| Error::setting("proxy", error.without_url()))
    }
}

/// The error leaves out `url`, which may hold a password.
fn parse_proxy(url: &Secret) -> Result<UserProxy> {
    let malformed = || Error::setting("proxy", "write it as http://HOST:PORT, https://HOST:PORT or socks5://HOST:PORT");
    let default_scheme = if url.expose().contains("://") { "" } else { "http://" };
    let mut url = url::Url::parse(&format!("{default_scheme}{}", url.expose())).map_err(|_| malformed())?;
    if !matches!(url.scheme(), "http" | "https" | "socks5" | "socks5h") {
        return Err(malformed());
    }
    // With `socks5`, reqwest would look each name up here, and so show it to the local resolver.
    if url.scheme() == "socks5" {
        url.set_scheme("socks5h").map_err(|()| malformed())?;
    }
    let host_name = url.host_str().ok_or_else(malformed)?.into();
    let proxy = Proxy::all(url.as_str()).map_err(|_| malformed())?;
    Ok(UserProxy { proxy, host_name })
}

/// The headers of every request.
pub(super) fn common_headers(settings: &Settings) -> Result<HeaderMap> {
    let codings = if settings.warc { coding::REPLAYABLE } else { coding::ALL };
    Ok(HeaderMap::from_iter([
        (USER_AGENT, parse_user_agent(&settings.user_agent)?),
        (ACCEPT, HeaderValue::from_static("text/html,application/xhtml+xml,*/*;q=0.8")),
        (ACCEPT_ENCODING, HeaderValue::from_static(codings)),
    ]))
}

fn parse_user_agent(text: &str) -> Result<HeaderValue> {
    match HeaderValue::from_bytes(text.trim().as_bytes()) {
        Ok(value) if !value.is_empty() => Ok(value),
        _ => Err(Error::setting(
            "user-agent",
            "it must be one line of text, such as `mybot/1.0 (+https://example.com/bot)`",
        )),
    }
}
