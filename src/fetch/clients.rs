//! The reqwest clients, and the settings that go into them.

use std::sync::Arc;

use foldhash::HashMap;
use reqwest::header::{ACCEPT, ACCEPT_ENCODING, HeaderMap, HeaderName, HeaderValue, USER_AGENT};
use reqwest::{Client, Proxy};

use super::{arrival, coding, dns, sockets, tls};
use crate::error::Result;
use crate::{Error, Secret, Settings};

/// Chrome takes a head of 256 KiB, and any number of headers in it.
const MAX_HEADERS: usize = 2048;
const MAX_HEAD_BYTES: u32 = 256 << 10;

/// The choices that reqwest cannot make for a single request.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Choices {
    pub allow_private: bool,
    pub keep_alive: bool,
    pub allow_http2: bool,
}

/// One client for each set of choices.
pub(super) struct Clients(HashMap<Choices, Client>);

impl Clients {
    pub fn new(settings: &Settings, cache: &Arc<dns::Cache>) -> Result<Self> {
        let tls = tls::config(settings)?;
        let proxy = settings.proxy.as_ref().map(parse_proxy).transpose()?;
        let build = |Choices { allow_private, keep_alive, allow_http2 }| {
            let mut tls = tls.clone();
            tls.alpn_protocols =
                if allow_http2 { vec![b"h2".into(), b"http/1.1".into()] } else { vec![b"http/1.1".into()] };
            let proxy_name = proxy.as_ref().map(|(_, name)| name.clone());
            let builder = Client::builder()
                .tls_backend_preconfigured(tls)
                .dns_resolver(dns::Resolver { cache: cache.clone(), allow_private, proxy_name })
                .connector_layer(tower::layer::layer_fn(arrival::Connector))
                // Redirects and retries are requests too, and must wait their turn.
                .redirect(reqwest::redirect::Policy::none())
                .retry(reqwest::retry::never())
                .connect_timeout(settings.timeout)
                .pool_idle_timeout(sockets::IDLE_TIMEOUT)
                .pool_max_idle_per_host(if keep_alive { settings.per_host as usize } else { 0 })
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
            let builder = proxy.iter().fold(builder, |builder, (proxy, _)| builder.proxy(proxy.clone()));
            builder.build().map_err(|error| Error::setting("proxy", error.without_url()))
        };
        let mut clients = HashMap::default();
        for allow_private in [false, true] {
            for keep_alive in [false, true] {
                for allow_http2 in [false, true] {
                    let choices = Choices { allow_private, keep_alive, allow_http2 };
                    clients.insert(choices, build(choices)?);
                }
            }
        }
        Ok(Self(clients))
    }

    pub fn get(&self, choices: Choices) -> &Client {
        &self.0[&choices]
    }
}

/// The proxy and its host's name. The error leaves out the value, which may hold a password.
fn parse_proxy(url: &Secret) -> Result<(Proxy, Arc<str>)> {
    let scheme = if url.expose().contains("://") { "" } else { "http://" };
    let url = url::Url::parse(&format!("{scheme}{}", url.expose())).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https" | "socks5" | "socks5h"))
        .and_then(|url| Some((Proxy::all(url.as_str()).ok()?, url.host_str()?.into())))
        .ok_or_else(|| {
            Error::setting("proxy", "write it as http://HOST:PORT, https://HOST:PORT or socks5h://HOST:PORT")
        })
}

/// The headers of every request.
pub(super) fn common_headers(settings: &Settings) -> Result<HeaderMap> {
    Ok(HeaderMap::from_iter([
        (USER_AGENT, parse_user_agent(&settings.user_agent)?),
        (ACCEPT, HeaderValue::from_static("text/html,application/xhtml+xml,*/*;q=0.8")),
        (ACCEPT_ENCODING, HeaderValue::from_static(if settings.warc { coding::REPLAYABLE } else { coding::ALL })),
    ]))
}

fn parse_user_agent(text: &str) -> Result<HeaderValue> {
    let value = HeaderValue::from_str(text.trim()).ok().filter(|value| !value.is_empty());
    value.ok_or_else(|| {
        Error::setting("user-agent", "it must be one line of text, such as `mybot/1.0 (+https://example.com/bot)`")
    })
}

/// One of the user's headers. The error leaves out the value, which may be a credential.
pub(super) fn parse_header(header: &Secret) -> Result<(HeaderName, HeaderValue)> {
    let parsed = header
        .expose()
        .split_once(':')
        .and_then(|(name, value)| Some((name.trim().parse().ok()?, value.trim().parse().ok()?)));
    let (name, mut value): (HeaderName, HeaderValue) =
        parsed.ok_or_else(|| Error::setting("header", "write each on one line, as `Name: value`"))?;
    value.set_sensitive(true);
    Ok((name, value))
}
