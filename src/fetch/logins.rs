//! The logins that seeds were written with. They live in memory only, and serve their whole host.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use reqwest::header::HeaderValue;

use crate::Seed;
use crate::normalize::Parts;

struct Login {
    authorization: HeaderValue,
    /// Its seed was https, so it never goes over plain http.
    needs_tls: bool,
}

/// By host.
#[derive(Default)]
pub(crate) struct Logins(HashMap<Box<str>, Login>);

impl Logins {
    /// Takes the `user:password@` out of each seed that has one.
    pub fn take_from(seeds: &mut [Seed]) -> Self {
        let mut logins = Self::default();
        for seed in seeds {
            if let Some(login) = seed.take_login() {
                logins.add(Parts::of(seed.as_str()), &login);
            }
        }
        logins
    }

    fn add(&mut self, seed: Parts, login: &[u8]) {
        let text = format!("Basic {}", data_encoding::BASE64.encode(login));
        let mut authorization = HeaderValue::try_from(text).expect("Base64 is valid in a header");
        authorization.set_sensitive(true);
        match self.0.entry(seed.host.into()) {
            Entry::Vacant(place) => _ = place.insert(Login { authorization, needs_tls: seed.secure }),
            Entry::Occupied(mut known) if known.get().authorization == authorization => {
                known.get_mut().needs_tls &= seed.secure;
            }
            Entry::Occupied(_) => tracing::warn!("the seeds give {} two logins; the first is used", seed.host),
        }
    }

    /// The `Authorization` header for `url`.
    pub(super) fn header(&self, url: Parts) -> Option<&HeaderValue> {
        let login = self.0.get(url.host)?;
        (url.secure || !login.needs_tls).then_some(&login.authorization)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_leaves_its_seed_and_never_its_host_or_its_encryption() {
        let mut seeds = ["https://ann:p%40w@a.test/x".parse::<Seed>().unwrap()];
        let logins = Logins::take_from(&mut seeds);
        assert_eq!(seeds[0].as_str(), "https://a.test/x");
        assert_eq!(logins.header(Parts::of("https://a.test/y")).unwrap(), "Basic YW5uOnBAdw==");
        for url in ["http://a.test/", "https://www.a.test/", "https://a.test:8/"] {
            assert_eq!(logins.header(Parts::of(url)), None, "{url}");
        }
    }
}
