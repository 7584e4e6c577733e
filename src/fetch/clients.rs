//! The reqwest clients, and the settings that go into them.

use std::sync::Arc;

use reqwest::header::{ACCEPT, ACCEPT_ENCODING, HeaderMap, HeaderName, HeaderValue, USER_AGENT};
use reqwest::{Client, Proxy};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::{arrival, coding, dns, sockets};
use crate::error::{IoContext, Result};
use crate::{Error, Secret, Settings};

/// One client for each pair of choices that reqwest cannot make for a single request.
pub(super) struct Clients([[Client; 2]; 2]);

impl Clients {
    pub fn new(settings: &Settings, cache: &Arc<dns::Cache>) -> Result<Self> {
        let tls = tls_config(settings)?;
        let proxy = settings.proxy.as_ref().map(parse_proxy).transpose()?;
        let build = |allow_private, keep_alive| {
            let proxy_name = proxy.as_ref().map(|(_, name)| name.clone());
            let builder = Client::builder()
                .tls_backend_preconfigured(tls.clone())
                .dns_resolver(dns::Resolver { cache: cache.clone(), allow_private, proxy_name })
                .connector_layer(tower::layer::layer_fn(arrival::Connector))
                // Redirects and retries are requests too, and must wait their turn.
                .redirect(reqwest::redirect::Policy::none())
                .retry(reqwest::retry::never())
                .connect_timeout(settings.timeout)
                .pool_idle_timeout(sockets::IDLE_TIMEOUT)
                .pool_max_idle_per_host(if keep_alive { settings.per_host as usize } else { 0 })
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
        Ok(Self([[build(false, false)?, build(false, true)?], [build(true, false)?, build(true, true)?]]))
    }

    pub fn get(&self, allow_private: bool, keep_alive: bool) -> &Client {
        &self.0[usize::from(allow_private)][usize::from(keep_alive)]
    }
}

fn tls_config(settings: &Settings) -> Result<rustls::ClientConfig> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    for path in &settings.ca_certs {
        let pem = std::fs::read(path).or_cannot("read", path)?;
        if roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).flatten()).0 == 0 {
            let problem =
                format!("{} holds no certificate; it needs a -----BEGIN CERTIFICATE----- block", path.display());
            return Err(Error::setting("ca-cert", problem));
        }
    }
    #[allow(
        deprecated,
        reason = "ring lacks only post-quantum key exchange, and builds several times faster than aws-lc"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let mut config = rustls::ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::setting("ca-cert", error))?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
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
        (ACCEPT_ENCODING, HeaderValue::from_static(coding::ACCEPT_ENCODING)),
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
