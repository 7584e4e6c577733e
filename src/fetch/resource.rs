//! A *resource* is something that a page asks for while it is rendered: a script, a style sheet or data.

use bytes::Bytes;
use reqwest::Method;
use reqwest::header::HeaderMap;

#[derive(Clone)]
pub(crate) struct ResourceRequest {
    pub url: String,
    pub method: Method,
    /// Those that the page has set.
    pub headers: HeaderMap,
    pub body: Bytes,
    /// It is for a script or a style sheet, which many pages share.
    pub is_code: bool,
}

pub(crate) struct Resource {
    pub status: u16,
    pub headers: HeaderMap,
    /// Decoded.
    pub body: Bytes,
}
