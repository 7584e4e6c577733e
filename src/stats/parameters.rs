//! Which query parameters the most URLs of a host have, in bounded memory.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Parameter;
use super::trials::{MAX_NAME_BYTES, Tally, Trials};
use crate::normalize::{KeyRules, Parts, uniform};

/// When this many parameters are counted, the rarer half are forgotten.
const MAX_PARAMETERS: usize = 4096;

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
        self.trials.note_url(url);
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
        let counts = top.iter().take(most).map(|count| (count.host.as_str(), count.name.as_str(), count.urls));
        Parameter::list(counts, &self.trials, rules)
    }
}

impl Parameter {
    /// A parameter for each host, name and number of URLs in `counts`.
    ///
    /// All that may be dropped get the same setting, which names them all. So following one hint never undoes another.
    pub(crate) fn list<'a>(
        counts: impl Iterator<Item = (&'a str, &'a str, u64)>,
        trials: &Trials,
        rules: &KeyRules,
    ) -> Vec<Self> {
        // A comma or a star would drop other names too.
        let may_drop = |name: &str| {
            !name.is_empty() && !name.contains([',', '*']) && trials.of(name).is_some_and(Tally::is_idle_everywhere)
        };
        let counts: Vec<_> = counts.collect();
        let idle: Vec<_> =
            counts.iter().filter(|(_, name, _)| may_drop(name)).map(|(_, name, _)| uniform(name)).collect();
        let flag = rules.flag_to_drop(&Vec::from_iter(idle.iter().map(AsRef::as_ref)));
        let mut list = Vec::new();
        for (host, name, urls) in counts {
            let (same, different) = trials.of(name).map_or((0, 0), |tally| tally.pairs_on(host));
            let setting = if may_drop(name) { flag.clone() } else { String::new() };
            list.push(Self { host: host.to_owned(), name: name.to_owned(), urls, same, different, setting });
        }
        list
    }

    /// The whole command that applies its setting, if it has one. `flags` say where the crawl is.
    pub(crate) fn command(&self, flags: &str) -> Option<String> {
        if self.setting.is_empty() { None } else { Some(format!("crawler resume{flags} {} --rekey", self.setting)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Trial;
    use crate::stats::trials::PAIRS_FOR_ADVICE;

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

    fn setting(trials: &Trials, name: &str) -> String {
        Parameter::list([("a.test", name, 1)].into_iter(), trials, &KeyRules::default()).remove(0).setting
    }

    fn try_on(trials: &mut Trials, url: &str, name: &str, was_idle: bool) {
        trials.add(url, &[Trial { parameter: name.into(), was_idle }]);
    }

    fn idle_on_one_path(names: &[&str]) -> Trials {
        let mut trials = Trials::default();
        for name in names {
            for _ in 0..PAIRS_FOR_ADVICE {
                assert_eq!(setting(&trials, name), "");
                try_on(&mut trials, "http://a.test/list", name, true);
            }
        }
        trials
    }

    #[test]
    fn dropping_is_advised_only_after_enough_pairs_and_never_after_a_difference() {
        let mut trials = idle_on_one_path(&["ref"]);
        assert_eq!(setting(&trials, "ref"), "--drop-params ref");
        // The flag drops a name in any letter case, and on every host.
        try_on(&mut trials, "http://b.test/", "REF", false);
        assert_eq!(setting(&trials, "ref"), "");
    }

    #[test]
    fn any_path_that_has_the_parameter_untried_holds_the_advice_back() {
        for target in ["a.test/item?ref=1", "b.test/list?ref=1", "a.test/p?x&REF", "a.test/p?%72ef=1", "a.test/p;ref=1"]
        {
            let url = format!("http://{target}");
            let mut trials = idle_on_one_path(&["ref"]);
            trials.note_url(&url);
            assert_eq!(setting(&trials, "ref"), "", "{url}");
            try_on(&mut trials, &url, "ref", true);
            assert_eq!(setting(&trials, "ref"), "--drop-params ref", "{url}");
        }
    }

    #[test]
    fn trials_that_were_stored_without_their_paths_give_no_advice() {
        let old: Trials = serde_json::from_str(r#"{"ref": {"same": 50, "different": 0}}"#).unwrap();
        let new = idle_on_one_path(&["ref"]);
        assert_eq!(setting(&Trials::sum([&new, &old].into_iter()), "ref"), "");
        let stored = serde_json::from_str(&serde_json::to_string(&new).unwrap()).unwrap();
        assert_eq!(setting(&Trials::sum([&new, &stored].into_iter()), "ref"), "--drop-params ref");
    }

    #[test]
    fn each_hint_names_all_that_is_dropped_and_all_that_may_be() {
        let mut rules = KeyRules::default();
        rules.drop_params.push("sid*".into());
        let counts = ["ref", "id", "from"].map(|name| ("a.test", name, 1));
        let list = Parameter::list(counts.into_iter(), &idle_on_one_path(&["ref", "from"]), &rules);
        let flag = "--drop-params='sid*,ref,from'";
        assert_eq!(Vec::from_iter(list.iter().map(|it| &it.setting)), [flag, "", flag]);
    }
}
