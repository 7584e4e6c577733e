//! Which query parameters the most URLs of a host have, in bounded memory.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Parameter;
use super::trials::{Tally, Trials};
use crate::normalize::{KeyRules, Parts};

/// When this many parameters are counted, the rarer half are forgotten.
const MAX_PARAMETERS: usize = 4096;
pub(super) const MAX_NAME_BYTES: usize = 100;
/// Dropping a parameter is advised once this many pairs have agreed, and none has differed.
const PAIRS_FOR_ADVICE: u64 = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct ParameterCount {
    host: String,
    name: String,
    urls: u64,
    /// The checksum of the first value that was seen.
    first_value: u32,
    /// Whether any other value has been seen.
    varies: bool,
}

/// The counts are keyed by the checksums of the host and the name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Parameters {
    counts: BTreeMap<(u32, u32), ParameterCount>,
    pub trials: Trials,
}

impl Parameters {
    pub fn add(&mut self, url: &str) {
        let Some(question_mark) = memchr::memchr(b'?', url.as_bytes()) else { return };
        let host = Parts::of(url).host;
        let mut previous_name = "";
        for param in url[question_mark + 1..].split('&') {
            let Some((name, value)) = param.split_once('=') else { continue };
            // A list, such as `tag=a&tag=b`, counts once.
            if name.len() > MAX_NAME_BYTES || name == previous_name {
                continue;
            }
            previous_name = name;
            self.count(host, name, value);
        }
        if self.counts.len() >= MAX_PARAMETERS {
            self.forget_rarer_half();
        }
    }

    fn count(&mut self, host: &str, name: &str, value: &str) {
        let key = (crc32fast::hash(host.as_bytes()), crc32fast::hash(name.as_bytes()));
        let value_checksum = crc32fast::hash(value.as_bytes());
        let count = self.counts.entry(key).or_insert_with(|| ParameterCount {
            host: host.into(),
            name: name.into(),
            urls: 0,
            first_value: value_checksum,
            varies: false,
        });
        count.urls += 1;
        count.varies |= count.first_value != value_checksum;
    }

    fn forget_rarer_half(&mut self) {
        let mut urls: Vec<_> = self.counts.values().map(|count| count.urls).collect();
        let (_, &mut median, _) = urls.select_nth_unstable(self.counts.len() / 2);
        self.counts.retain(|_, count| count.urls > median);
    }

    /// Up to `most` parameters whose values vary and that `rules` keep in the key, the most frequent first.
    pub fn top(&self, rules: &KeyRules, most: usize) -> Vec<Parameter> {
        let mut top: Vec<_> = self.counts.values().filter(|count| count.varies && !rules.drops(&count.name)).collect();
        top.sort_by_key(|count| (std::cmp::Reverse(count.urls), &count.host, &count.name));
        top.iter().take(most).map(|count| Parameter::new(&count.host, &count.name, count.urls, &self.trials)).collect()
    }
}

impl Parameter {
    pub(crate) fn new(host: &str, name: &str, urls: u64, trials: &Trials) -> Self {
        let Tally { same, different } = trials.of(name);
        // The flag is for pasting into a shell, and the name is a site's. A comma or a star would drop other names too.
        let needs_no_quotes = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.%".contains(&byte));
        let setting = if different > 0 || same < PAIRS_FOR_ADVICE || name.contains([',', '*']) {
            String::new()
        } else if needs_no_quotes {
            format!("--drop-params {name}")
        } else {
            format!("--drop-params='{}'", name.replace('\'', "%27"))
        };
        Self { host: host.to_owned(), name: name.to_owned(), urls, same, different, setting }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_varying_parameter_stands_out_among_any_number_of_rare_names() {
        let mut parameters = Parameters::default();
        for number in 0..20_000 {
            parameters.add(&format!("http://a.test/?lang=en&day={number}&utm_id={number}&x{number}=1"));
            assert!(parameters.counts.len() < MAX_PARAMETERS);
        }
        let top = parameters.top(&KeyRules::default(), 10);
        assert_eq!(top.len(), 1);
        assert_eq!((&*top[0].name, top[0].urls), ("day", 20_000));
    }

    #[test]
    fn dropping_is_advised_only_after_enough_pairs_and_never_after_a_difference() {
        let trial = |name: &str, was_idle| [crate::learn::Trial { parameter: name.into(), was_idle }];
        let mut trials = Trials::default();
        for _ in 0..PAIRS_FOR_ADVICE {
            assert_eq!(Parameter::new("a.test", "ref", 1, &trials).setting, "");
            trials.add(&trial("ref", true));
        }
        assert_eq!(Parameter::new("a.test", "ref", 1, &trials).setting, "--drop-params ref");
        // The flag drops a name in any letter case, and on every host.
        trials.add(&trial("REF", false));
        assert_eq!(Parameter::new("a.test", "ref", 1, &trials).setting, "");
    }
}
