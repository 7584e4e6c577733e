//! The cookies that one site has set, within limits.

use foldhash::HashSet;

use super::cookie::Cookie;

/// As many as browsers keep for a site.
pub(super) const MAX_COOKIES: usize = 180;
pub(super) const MAX_BYTES: usize = 64 << 10;
/// A login is among a site's first cookies, so this many of those are the last to go.
const PROTECTED_COOKIES: usize = 12;
/// The memory of a cookie beyond its text, roughly.
const COOKIE_OVERHEAD: usize = 384;

/// The oldest cookie is first.
#[derive(Default)]
pub(super) struct Jar(Vec<Cookie>);

impl Jar {
    pub fn cookies(&self) -> &[Cookie] {
        &self.0
    }

    fn text_bytes(&self) -> usize {
        self.0.iter().map(|cookie| cookie.name.len() + cookie.value.len() + cookie.path.len()).sum()
    }

    pub fn weight(&self) -> usize {
        self.text_bytes() + self.0.len() * COOKIE_OVERHEAD
    }

    /// A cookie that replaces another keeps that one's age.
    pub fn set(&mut self, new: Cookie) {
        match self.0.iter_mut().find(|old| old.is_same_as(&new)) {
            Some(old) => *old = new,
            None => self.0.push(new),
        }
    }

    /// Drops the expired cookies, and then the oldest that are least likely to be a login, until the jar is within its
    /// limits. An expired cookie with one of the `user_names` stays, and keeps the user's from being sent.
    pub fn trim(&mut self, user_names: &HashSet<Vec<u8>>) {
        self.0.retain(|cookie| !cookie.is_expired() || user_names.contains(&cookie.name));
        let may_be_login = |cookie: &Cookie| cookie.is_http_only || user_names.contains(&cookie.name);
        while self.0.len() > MAX_COOKIES || self.text_bytes() > MAX_BYTES {
            let newest = self.0.len() - 1;
            let first_unprotected = PROTECTED_COOKIES.min(newest);
            let no_login = (first_unprotected..newest).find(|&at| !may_be_login(&self.0[at]));
            self.0.remove(no_login.unwrap_or(first_unprotected));
        }
    }
}
