//! The user's cookies.txt, in the Netscape format that curl, wget and browsers' extensions save.
//!
//! A line has seven fields with tabs between them: the domain, whether it covers subdomains, the path, whether the
//! cookie needs https, the expiry in Unix time, the name and the value. No message quotes any of the file.

use std::fs::File;
use std::io::Read;
use std::net::Ipv6Addr;
use std::path::Path;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use url::Url;

use super::cookie::Cookie;
use crate::Error;
use crate::error::{IoContext, Result};
use crate::normalize::Parts;

const MAX_FILE_BYTES: u64 = 16 << 20;
const FIX: &str = "export the cookies in the Netscape format, as a cookies.txt";

/// The file's cookies by their domain. A site may give them new values or end them, and no limit drops them.
#[derive(Default)]
pub(super) struct FileCookies(HashMap<String, Vec<Cookie>>);

impl FileCookies {
    /// Cookies that have expired are left out.
    pub fn read(path: &Path) -> Result<Self> {
        if !path.exists() && path.to_string_lossy().contains('=') {
            let problem = "it takes the name of a file; give a single cookie as --header 'Cookie: NAME=VALUE'";
            return Err(Error::setting("cookies", problem));
        }
        let mut bytes = Vec::new();
        let file = File::open(path).or_cannot("read", path)?;
        file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).or_cannot("read", path)?;
        let invalid = |cause: &str| Error::setting("cookies", format!("{} {cause}; {FIX}", path.display()));
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(invalid("is over 16 MiB, so it is not a cookie file"));
        }

        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let (cookies, bad_lines) = parse(text);
        if let Some(&first) = bad_lines.first() {
            if cookies.is_empty() {
                return Err(invalid(&why_no_cookie_file(text, first)));
            }
            tracing::warn!(
                "{}: line {first} is not a cookie's seven fields with tabs between them, and is left out ({} in all)",
                path.display(),
                bad_lines.len()
            );
        }
        let mut all = Self::default();
        for cookie in cookies.into_iter().filter(|cookie| !cookie.is_expired()) {
            all.0.entry(cookie.domain.clone()).or_default().push(cookie);
        }
        Ok(all)
    }

    /// The cookies for the host of `url`, whatever their paths, and also those that the site has ended.
    pub fn of_host(&self, url: Parts) -> impl Iterator<Item = &Cookie> {
        let name = url.name();
        let parent_domains = name.match_indices('.').map(move |(dot, _)| &name[dot + 1..]);
        let lists = std::iter::once(name).chain(parent_domains).filter_map(|domain| self.0.get(domain));
        lists.flatten().filter(move |cookie| cookie.is_for_host(url))
    }

    /// The cookie that `new` replaces, if it is here.
    pub fn same_as(&mut self, new: &Cookie) -> Option<&mut Cookie> {
        self.0.get_mut(&new.domain)?.iter_mut().find(|old| old.is_same_as(new))
    }
}

/// The cookies in `text`, and the numbers of the lines that are neither cookies nor comments. Of two lines for one
/// cookie, the later counts.
fn parse(text: &[u8]) -> (Vec<Cookie>, Vec<usize>) {
    let mut cookies = indexmap::IndexMap::new();
    let mut bad_lines = Vec::new();
    for (index, line) in text.split(|&byte| byte == b'\n').enumerate() {
        let line = line.strip_suffix(b"\r").unwrap_or(line).trim_ascii_start();
        let line = line.strip_prefix(b"#HttpOnly_").unwrap_or(line);
        if line.is_empty() || line.starts_with(b"#") {
            continue;
        }
        match parse_line(line) {
            Some(cookie) => {
                _ = cookies.insert((cookie.domain.clone(), cookie.path.clone(), cookie.name.clone()), cookie)
            }
            None => bad_lines.push(index + 1),
        }
    }
    (cookies.into_values().collect(), bad_lines)
}

fn parse_line(line: &[u8]) -> Option<Cookie> {
    let mut fields = line.splitn(7, |&byte| byte == b'\t');
    let domain = str::from_utf8(fields.next()?).ok()?;
    let covers_subdomains = parse_switch(fields.next()?)? || domain.starts_with('.');
    let path = fields.next()?;
    let is_secure = parse_switch(fields.next()?)?;
    let expiry = str::from_utf8(fields.next()?).ok()?;
    let name = fields.next()?.trim_ascii();
    // An editor strips the tab before an empty value.
    let value = fields.next().unwrap_or_default().trim_ascii();
    if name.is_empty() || name.iter().chain(value).any(u8::is_ascii_control) {
        return None;
    }
    // A cookie that lasts for the session has 0, or from some programs -1 or nothing.
    let seconds: f64 = if expiry.is_empty() { 0.0 } else { expiry.parse().ok()? };
    let since_epoch = Duration::try_from_secs_f64(seconds).ok().filter(|time| !time.is_zero());
    Some(Cookie {
        name: name.to_vec(),
        value: value.to_vec(),
        domain: parse_domain(domain)?,
        covers_subdomains,
        path: if path.starts_with(b"/") { path.to_vec() } else { b"/".to_vec() },
        is_secure,
        is_http_only: false,
        expires: since_epoch.and_then(|time| SystemTime::UNIX_EPOCH.checked_add(time)),
        is_from_file: true,
    })
}

fn parse_switch(field: &[u8]) -> Option<bool> {
    str::from_utf8(field).ok()?.to_ascii_lowercase().parse().ok()
}

/// The name as a URL has it. curl writes an IPv6 address without brackets, and wget adds a port.
fn parse_domain(field: &str) -> Option<String> {
    if let Ok(address) = field.parse::<Ipv6Addr>() {
        return Some(format!("[{address}]"));
    }
    let url = Url::parse(&format!("http://{}/", field.trim_start_matches('.'))).ok()?;
    url.host_str().map(String::from)
}

fn why_no_cookie_file(text: &[u8], first_bad_line: usize) -> String {
    if matches!(text.trim_ascii_start().first(), Some(b'[' | b'{')) {
        "is JSON".into()
    } else if text.starts_with(b"SQLite format") {
        "is a browser's own database".into()
    } else if text.contains(&0) {
        "is UTF-16 or binary, and not plain text".into()
    } else {
        format!("has no cookie: line {first_bad_line} is not seven fields with tabs between them")
    }
}

#[test]
fn lines_as_programs_save_them() {
    let text = b"# Netscape HTTP Cookie File\r\n\r\n\
        #HttpOnly_.A.test\tTRUE\t/\tTRUE\t0\tsid\told\r\n\
        a.test:8000\tFALSE\t/x\tfalse\t\tempty\n\
        ::1\tFALSE\t/\tFALSE\t4102444800.5\tbytes\t\xe9=1\n\
        a.test\tFALSE\t/\tFALSE\t1\texpired\t\n\
        a.test FALSE / FALSE 0 spaces 1\n\
        .a.test\tTRUE\t/\tTRUE\t-1\tsid\tnew";
    let (cookies, bad_lines) = parse(text);
    let read: Vec<_> = cookies
        .iter()
        .map(|it| (it.domain.as_str(), it.covers_subdomains, it.is_secure, it.is_expired(), it.value.as_slice()))
        .collect();
    let expected: [(_, _, _, _, &[u8]); 4] = [
        ("a.test", true, true, false, b"new"),
        ("a.test", false, false, false, b""),
        ("[::1]", false, false, false, b"\xe9=1"),
        ("a.test", false, false, true, b""),
    ];
    assert_eq!(read, expected);
    assert_eq!(bad_lines, [7]);
}
