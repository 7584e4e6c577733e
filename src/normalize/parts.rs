//! Slices of an http(s) URL that is already in WHATWG form, found without parsing it again.

use super::byte_set::{find_byte, find_either};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Parts<'a> {
    pub secure: bool,
    /// The name or address, and the port unless it is the scheme's default.
    pub host: &'a str,
    /// The path, the query and the route.
    pub target: &'a str,
}

impl<'a> Parts<'a> {
    /// Splits `url`, which must have no fragment other than a route.
    pub fn of(url: &'a str) -> Self {
        let secure = url.starts_with("https");
        let rest = url.get("http://".len() + usize::from(secure)..).unwrap_or_default();
        let (authority, target) = rest.split_at(find_byte(rest, b'/').unwrap_or(rest.len()));
        let host = find_byte(authority, b'@').map_or(authority, |at| &authority[at + 1..]);
        Self { secure, host, target }
    }

    pub fn scheme(&self) -> &'static str {
        if self.secure { "https" } else { "http" }
    }

    /// The host without its port. An IPv6 address keeps its brackets.
    pub fn name(&self) -> &'a str {
        match self.host.rsplit_once(':') {
            Some((name, port)) if !port.ends_with(']') => name,
            _ => self.host,
        }
    }

    pub fn address(&self) -> Option<std::net::IpAddr> {
        self.name().trim_matches(['[', ']']).parse().ok()
    }

    /// The registrable domain, or the host where there is none (an address, `localhost`).
    pub fn site(&self) -> &'a str {
        if self.address().is_some() {
            return self.host;
        }
        psl::domain_str(self.name()).unwrap_or(self.host)
    }

    pub fn path(&self) -> &'a str {
        find_either(self.target.as_bytes(), b'?', b'#').map_or(self.target, |at| &self.target[..at])
    }

    pub fn query(&self) -> Option<&'a str> {
        self.request_target().get(self.path().len() + 1..)
    }

    /// The path and the query, as a request line has them.
    pub fn request_target(&self) -> &'a str {
        find_byte(self.target, b'#').map_or(self.target, |at| &self.target[..at])
    }

    /// What follows the `#`.
    pub fn route(&self) -> Option<&'a str> {
        self.target.get(self.request_target().len() + 1..)
    }

    /// The URL of `path` on the same scheme and host.
    pub fn sibling(&self, path: &str) -> String {
        format!("{}://{}{path}", self.scheme(), self.host)
    }
}
