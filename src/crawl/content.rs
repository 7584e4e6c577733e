//! What a response is taken for before its body is seen, by its `Content-Type` (the Fetch and MIME Sniffing standards).

use reqwest::header::CONTENT_TYPE;

use crate::fetch::Response;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Content {
    Html,
    Xhtml,
    Svg,
    Css,
    /// It may be a sitemap or a feed.
    Xml,
    /// No type was given, or one that says nothing. It is HTML if it starts like markup.
    Unknown,
    Other,
}

impl Content {
    /// Only a successful response has content.
    pub fn of(response: &Response) -> Self {
        if !(200..300).contains(&response.status()) {
            return Self::Other;
        }
        let last_known =
            |header: std::borrow::Cow<str>| Some(Self::of_header(&header)).filter(|&it| it != Self::Unknown);
        response.values(CONTENT_TYPE).filter_map(last_known).last().unwrap_or(Self::Unknown)
    }

    /// The last type in the list that says anything counts. As in browsers, a space ends a type.
    fn of_header(header: &str) -> Self {
        let essences = header.split(',').filter_map(|value| value.trim_start().split([';', ' ', '\t', '(']).next());
        essences.map(Self::of_essence).rfind(|&content| content != Self::Unknown).unwrap_or(Self::Unknown)
    }

    fn of_essence(essence: &str) -> Self {
        let is_token = |part: &str| {
            !part.is_empty()
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
        };
        match essence.to_ascii_lowercase().as_str() {
            "text/html" => Self::Html,
            "application/xhtml+xml" => Self::Xhtml,
            "image/svg+xml" => Self::Svg,
            "text/css" => Self::Css,
            "text/xml" | "application/xml" | "application/rss+xml" | "application/atom+xml" => Self::Xml,
            "*/*" | "unknown/unknown" | "application/unknown" => Self::Unknown,
            other if other.split_once('/').is_some_and(|(kind, subtype)| is_token(kind) && is_token(subtype)) => {
                Self::Other
            }
            _ => Self::Unknown,
        }
    }

    /// Whether a body of this type may turn out to be a page.
    pub fn may_be_html(self) -> bool {
        matches!(self, Self::Html | Self::Xhtml | Self::Unknown)
    }

    pub fn is_html(self, body: &[u8]) -> bool {
        let starts_like_markup = || body.iter().take(1024).find(|byte| byte.is_ascii_graphic()) == Some(&b'<');
        self.may_be_html() && (self != Self::Unknown || starts_like_markup())
    }
}

#[test]
fn types_as_servers_write_them() {
    for (headers, expected) in [
        (&["text/html charset=utf-8", " TEXT/HTML;x", "text/plain, text/html", "text/html, */*"][..], Content::Html),
        (
            &["", "*/*", "unknown/unknown", "application/unknown", "html", "\"text/html\"", "charset=utf-8"],
            Content::Unknown,
        ),
        (&["text/plain", "text/html, text/plain", "application/octet-stream"], Content::Other),
    ] {
        for header in headers {
            assert_eq!(Content::of_header(header), expected, "{header}");
        }
    }
}
