//! The reqwest clients, and the settings that go into them.

use std::sync::Arc;

use foldhash::HashMap;
use reqwest::header::{ACCEPT, ACCEPT_ENCODING, HeaderMap, HeaderValue, USER_AGENT};
use reqwest::{Client, Proxy};

use super::{arrival, coding, dns, sockets, tls};
use crate::error::Result;
use crate::{Error, Secret, Settings};

/// Chrome takes a head of 256 KiB, and any number of headers in it.
const MAX_HEADERS: usize = 2048;
const MAX_HEAD_BYTES: u32 = 256 << 10;

/// What differs between requests, but can be set in reqwest only for a whole client.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ClientOptions {
    pub allow_private: bool,
    pub keep_alive: bool,
    pub allow_http2: bool,
}

/// One client for each combination of options.
pub(super) struct Clients(HashMap<ClientOptions, Client>);

/// The proxy that the user has chosen.
struct UserProxy {
    proxy: Proxy,
    host_name: Arc<str>,
}

impl Clients {
    pub fn new(settings: &Settings, cache: &Arc<dns::Cache>) -> Result<Self> {
        let tls = tls::config(settings)?;
        let proxy = settings.proxy.as_ref().map(parse_proxy).transpose()?;
        let mut clients = HashMap::default();
        for allow_private in [false, true] {
            for keep_alive in [false, true] {
                for allow_http2 in [false, true] {
                    let options = ClientOptions { allow_private, keep_alive, allow_http2 };
                    clients.insert(options, build_client(options, settings, tls.clone(), proxy.as_ref(), cache)?);
                }
            }
        }
        Ok(Self(clients))
    }

    pub fn get(&self, options: ClientOptions) -> &Client {
        &self.0[&options]
    }
}

fn build_client(
    options: ClientOptions,
    settings: &Settings,
    mut tls: rustls::ClientConfig,
    proxy: Option<&UserProxy>,
    cache: &Arc<dns::Cache>,
) -> Result<Client> {
    tls.alpn_protocols = vec![b"http/1.1".into()];
    if options.allow_http2 {
        tls.alpn_protocols.insert(0, b"h2".into());
    }
    let resolver = dns::Resolver {
        cache: cache.clone(),
        allow_private: options.allow_private,
        proxy_name: proxy.map(|proxy| proxy.host_name.clone()),
    };
    let max_idle_per_host = if options.keep_alive { largest_per_host(settings) } else { 0 };

    let mut builder = Client::builder()
        .tls_backend_preconfigured(tls)
        .dns_resolver(resolver)
        .connector_layer(tower::layer::layer_fn(arrival::Connector))
        // Redirects and retries are requests too, and must wait their turn.
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(settings.timeout)
        .pool_idle_timeout(sockets::IDLE_TIMEOUT)
        .pool_max_idle_per_host(max_idle_per_host as usize)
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
    if let Some(UserProxy { proxy, .. }) = proxy {
        builder = builder.proxy(proxy.clone());
    }
    builder.build().map_err(|error| Error::setting("proxy", error.without_url()))
}

/// The most requests that any one host may have in flight.
fn largest_per_host(settings: &Settings) -> u32 {
    let largest_in_tables = settings.hosts.values().filter_map(|table| table.per_host).max();
    settings.per_host.max(largest_in_tables.unwrap_or(0))
}

/// The error leaves out `url`, which may hold a password.
fn parse_proxy(url: &Secret) -> Result<UserProxy> {
    let malformed =
        || Error::setting("proxy", "write it as http://HOST:PORT, https://HOST:PORT or socks5h://HOST:PORT");
    let default_scheme = if url.expose().contains("://") { "" } else { "http://" };
    let url = url::Url::parse(&format!("{default_scheme}{}", url.expose())).map_err(|_| malformed())?;
    if !matches!(url.scheme(), "http" | "https" | "socks5" | "socks5h") {
        return Err(malformed());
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
    match HeaderValue::from_str(text.trim()) {
        Ok(value) if !value.is_empty() => Ok(value),
        _ => Err(Error::setting(
            "user-agent",
            "it must be one line of text, such as `mybot/1.0 (+https://example.com/bot)`",
        )),
    }
}
