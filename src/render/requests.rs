//! What becomes of each request that a page makes, and its answer in the protocol's terms.

use std::sync::Arc;

use bytes::Bytes;
use data_encoding::BASE64;
use reqwest::Method;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use serde_json::{Value, json};

use crate::fetch::{Resource, ResourceRequest};
use crate::normalize::MAX_URL_BYTES;

/// Queries for data can be far longer than a page's URL.
const MAX_REQUEST_URL_BYTES: usize = 4 * MAX_URL_BYTES;
const MAX_REQUEST_BODY_BYTES: usize = 256 << 10;

/// Where a page's requests go.
pub(crate) trait Network: Sync {
    /// `None` if the request is refused or fails.
    fn fetch(&self, request: ResourceRequest) -> impl Future<Output = Option<Arc<Resource>>> + Send;
    /// Whether a request waits for its host's turn. The page is not to blame for that time.
    fn is_waiting(&self) -> bool;
}

pub(super) enum Wish {
    /// The page itself, or the one that it wants to go to.
    Navigation(String),
    Resource(ResourceRequest),
    /// An image, a font, a frame, a beacon or the like.
    Needless,
}

/// What the request in a `Fetch.requestPaused` event is for.
pub(super) fn wish_in(paused: &Value, main_frame: &str) -> Wish {
    let request = &paused["request"];
    let is_code = match paused["resourceType"].as_str() {
        Some("Document") if paused["frameId"] == main_frame => {
            let [url, fragment] = ["url", "urlFragment"].map(|part| request[part].as_str().unwrap_or_default());
            return Wish::Navigation(format!("{url}{fragment}"));
        }
        Some("Script" | "Stylesheet") => true,
        // That is the type of a worker's script.
        Some("Other") if header_in(request, "accept") == Some("*/*") => true,
        Some("XHR" | "Fetch" | "Preflight") => false,
        _ => return Wish::Needless,
    };
    resource_request(request, is_code).map_or(Wish::Needless, Wish::Resource)
}

fn headers_in(request: &Value) -> impl Iterator<Item = (&str, &str)> {
    let headers = request["headers"].as_object().into_iter().flatten();
    headers.filter_map(|(name, value)| Some((name.as_str(), value.as_str()?)))
}

fn header_in<'a>(request: &'a Value, wanted: &str) -> Option<&'a str> {
    headers_in(request).find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value)
}

/// Browsers and frameworks mark a request for a page that the reader may want next.
fn is_prefetch(name: &str, value: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.ends_with("-prefetch") || (name.ends_with("purpose") && value.starts_with("prefetch"))
}

/// The crawler says itself who it is, and keeps no cache that a request could speak to.
fn is_the_crawlers(name: &HeaderName) -> bool {
    [header::USER_AGENT, header::ACCEPT_ENCODING, header::CACHE_CONTROL, header::PRAGMA].contains(name)
        || name.as_str().starts_with("sec-ch-")
}

/// `None` if it is not to be sent.
fn resource_request(request: &Value, is_code: bool) -> Option<ResourceRequest> {
    let url = request["url"].as_str().filter(|url| url.starts_with("http") && url.len() <= MAX_REQUEST_URL_BYTES)?;
    let method: Method = request["method"].as_str()?.parse().ok()?;
    // Data is often asked for by POST. The other methods only change things.
    let may_ask_for_data = [Method::GET, Method::HEAD, Method::POST, Method::OPTIONS].contains(&method);
    let is_stream = header_in(request, "accept") == Some("text/event-stream");
    if !may_ask_for_data || is_stream || headers_in(request).any(|(name, value)| is_prefetch(name, value)) {
        return None;
    }
    let parse =
        |(name, value): (&str, &str)| Some((name.parse().ok()?, HeaderValue::from_bytes(value.as_bytes()).ok()?));
    let headers: HeaderMap = headers_in(request).filter_map(parse).filter(|(name, _)| !is_the_crawlers(name)).collect();
    let mut body = Vec::new();
    for part in request["postDataEntries"].as_array().into_iter().flatten() {
        body.extend(BASE64.decode(part["bytes"].as_str()?.as_bytes()).ok()?);
    }
    let body = Some(Bytes::from(body)).filter(|body| body.len() <= MAX_REQUEST_BODY_BYTES)?;
    Some(ResourceRequest { url: url.to_owned(), method, headers, body, is_code })
}

/// The parameters of `Fetch.fulfillRequest`. `policy` is a further `Content-Security-Policy`.
pub(super) fn answer(id: &Value, resource: &Resource, policy: Option<&str>) -> Value {
    // The body has been decoded, and the others would have the browser do something by itself.
    let left_out =
        ["content-encoding", "content-length", "transfer-encoding", "content-disposition", "link", "refresh"];
    let kept = resource.headers.iter().filter(|(name, _)| !left_out.contains(&name.as_str()));
    let mut headers: Vec<_> = kept
        .map(|(name, value)| json!({"name": name.as_str(), "value": String::from_utf8_lossy(value.as_bytes())}))
        .collect();
    headers.extend(policy.map(|policy| json!({"name": "content-security-policy", "value": policy})));
    let mut params =
        json!({"requestId": id, "responseCode": resource.status, "responsePhrase": "OK", "responseHeaders": headers});
    params["body"] = BASE64.encode(&resource.body).into();
    params
}
