//! The logins that seeds were written with. They live in memory only, and serve their whole host.

use foldhash::HashMap;
use reqwest::header::HeaderValue;

use crate::Seed;
use crate::normalize::Parts;

struct Login {
    authorization: HeaderValue,
    /// Whether all seeds with this login were https. It then never goes over plain http.
    needs_tls: bool,
}

/// The login of each host that has one.
#[derive(Default)]
pub(crate) struct Logins(HashMap<Box<str>, Login>);

impl Logins {
    /// Takes the `user:password@` out of each seed that has one.
    pub fn take_from(seeds: &mut [Seed]) -> Self {
        let mut logins = Self::default();
        for seed in seeds {
            if let Some(user_and_password) = seed.take_login() {
                let url = Parts::of(seed.as_str());
                let login = Login { authorization: basic_authorization(&user_and_password), needs_tls: url.secure };
                logins.add(url.host, login);
            }
        }
        logins
    }

    /// Adds the logins of seeds that came later.
    pub(super) fn merge(&mut self, later: Self) {
        for (host, login) in later.0 {
            self.add(&host, login);
        }
    }

    fn add(&mut self, host: &str, login: Login) {
        let Some(known) = self.0.get_mut(host) else {
            self.0.insert(host.into(), login);
            return;
        };
        if known.authorization == login.authorization {
            known.needs_tls = known.needs_tls && login.needs_tls;
        } else {
            tracing::warn!("the seeds give {host} two logins; the first is used");
        }
    }

    /// The `Authorization` header for `url`.
    pub(super) fn header(&self, url: Parts) -> Option<&HeaderValue> {
        let login = self.0.get(url.host)?;
        if login.needs_tls && !url.secure {
            return None;
        }
        Some(&login.authorization)
    }
}

fn basic_authorization(user_and_password: &[u8]) -> HeaderValue {
    let text = format!("Basic {}", data_encoding::BASE64.encode(user_and_password));
    let mut authorization = HeaderValue::try_from(text).expect("Base64 is valid in a header");
    authorization.set_sensitive(true);
    authorization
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
