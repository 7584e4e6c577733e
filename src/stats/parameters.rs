//! Which query parameters the most URLs of a host have, in bounded memory.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Parameter;
use crate::normalize::{KeyRules, Parts};

/// At this many, the rarer half are forgotten.
const MAX_KNOWN: usize = 4096;
const MAX_NAME_BYTES: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Known {
    host: String,
    name: String,
    urls: u64,
    first_value: u32,
    varies: bool,
}

/// By the checksums of host and name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Parameters(BTreeMap<(u32, u32), Known>);

impl Parameters {
    pub fn add(&mut self, url: &str) {
        let Some(mark) = memchr::memchr(b'?', url.as_bytes()) else { return };
        let (host, mut last) = (Parts::of(url).host, "");
        for (name, value) in url[mark + 1..].split('&').filter_map(|param| param.split_once('=')) {
            if name.len() > MAX_NAME_BYTES || std::mem::replace(&mut last, name) == name {
                continue;
            }
            let [host_sum, name_sum, first_value] = [host, name, value].map(|text| crc32fast::hash(text.as_bytes()));
            let known = self.0.entry((host_sum, name_sum));
            let known = known.or_insert_with(|| Known {
                host: host.into(),
                name: name.into(),
                urls: 0,
                first_value,
                varies: false,
            });
            known.urls += 1;
            known.varies |= known.first_value != first_value;
        }
        if self.0.len() >= MAX_KNOWN {
            let mut counts: Vec<_> = self.0.values().map(|known| known.urls).collect();
            let median = *counts.select_nth_unstable(self.0.len() / 2).1;
            self.0.retain(|_, known| known.urls > median);
        }
    }

    /// The `most` frequent of those that vary and that `rules` keep in the key.
    pub fn top(&self, rules: &KeyRules, most: usize) -> Vec<Parameter> {
        let mut top: Vec<_> = self.0.values().filter(|known| known.varies && !rules.drops(&known.name)).collect();
        top.sort_by_key(|known| (std::cmp::Reverse(known.urls), &known.host, &known.name));
        top.iter().take(most).map(|known| Parameter::new(&known.host, &known.name, known.urls)).collect()
    }
}

impl Parameter {
    pub(crate) fn new(host: &str, name: &str, urls: u64) -> Self {
        // The flag is for pasting into a shell, and the name is a site's.
        let setting = match name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.%".contains(&byte)) {
            true => format!("--drop-params {name}"),
            false => format!("--drop-params='{}'", name.replace('\'', "%27")),
        };
        Self { host: host.to_owned(), name: name.to_owned(), urls, setting }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_breeder_stands_out_among_any_number_of_rare_names() {
        let mut parameters = Parameters::default();
        for number in 0..20_000 {
            parameters.add(&format!("http://a.test/?lang=en&day={number}&utm_id={number}&x{number}=1"));
            assert!(parameters.0.len() < MAX_KNOWN);
        }
        let top = parameters.top(&KeyRules::default(), 10);
        assert_eq!((top.len(), &top[0].setting[..], top[0].urls), (1, "--drop-params day", 20_000));
    }
}
