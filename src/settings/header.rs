//! The user's request headers, which are written as `Name: value`. The name may be shown and stored, the value never.

use reqwest::header::{HeaderName, HeaderValue};

use super::Secret;

/// What an error says about a malformed header. It leaves out the text, which may be a credential.
pub(crate) const HEADER_FORM: &str = "write each on one line, as `Name: value`";

/// The name and the value of `header`, or `None` if it is malformed.
pub(crate) fn parse_header(header: &Secret) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = header.expose().split_once(':')?;
    let name: HeaderName = name.trim().parse().ok()?;
    let mut value = HeaderValue::from_bytes(value.trim().as_bytes()).ok()?;
    value.set_sensitive(true);
    Some((name, value))
}

/// The name of `header` as the user spelled it, or `None` if the header is malformed.
pub(crate) fn header_name(header: &Secret) -> Option<&str> {
    parse_header(header)?;
    let (name, _) = header.expose().split_once(':')?;
    Some(name.trim())
}

/// Whether `header` has this `name`, in any letter case.
pub(crate) fn header_has_name(header: &Secret, name: &str) -> bool {
    header_name(header).is_some_and(|own_name| own_name.eq_ignore_ascii_case(name))
}
