//! The walls that name themselves. The crawler reports such a check, and never tries to pass it.

use memchr::memmem;
use reqwest::header::HeaderName;

use crate::fetch::{ErrorKind, Failure, Response};

const CLOUDFLARE: HeaderName = HeaderName::from_static("cf-mitigated");
const AWS: HeaderName = HeaderName::from_static("x-amzn-waf-action");
/// Anubis hands its challenge to a script in this element. A page that only writes about it has the `<` escaped.
const ANUBIS: &[u8] = b"<script id=\"anubis_challenge\"";
/// A longer page is no challenge, and is not searched.
const MAX_CHALLENGE_BYTES: usize = 32 << 10;

fn failure(response: &Response, maker: &str) -> Failure {
    Failure::new(ErrorKind::BotCheck, format!("the server answered {} with a bot check by {maker}", response.status()))
}

pub(super) fn in_head(response: &Response) -> Option<Failure> {
    if response.values(CLOUDFLARE).any(|value| value.trim().eq_ignore_ascii_case("challenge")) {
        Some(failure(response, "Cloudflare"))
    } else if response.headers().contains_key(AWS) {
        Some(failure(response, "AWS WAF"))
    } else {
        None
    }
}

/// `body` is decoded.
pub(super) fn in_body(response: &Response, body: &[u8]) -> Option<Failure> {
    static FINDER: std::sync::LazyLock<memmem::Finder> = std::sync::LazyLock::new(|| memmem::Finder::new(ANUBIS));
    let has_challenge = body.len() <= MAX_CHALLENGE_BYTES && FINDER.find(body).is_some();
    has_challenge.then(|| failure(response, "Anubis"))
}
