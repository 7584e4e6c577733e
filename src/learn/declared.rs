//! Rules that a site states itself.

use sfv::{Dictionary, ListEntry, Parser};

use super::rule::{Rule, Source};

impl Rule {
    /// From the value of a `Clean-param` line in robots.txt, such as `ref&sid /shop/*.php`.
    pub fn from_clean_param(value: &str) -> Option<Self> {
        let mut words = value.split_whitespace();
        let names: Vec<_> = words.next()?.split('&').filter(|name| !name.is_empty()).map(String::from).collect();
        let prefix = words.next().unwrap_or("/").to_owned();
        if names.is_empty() { None } else { Some(Self::Parameters { names, prefix, source: Source::CleanParam }) }
    }

    /// From a `No-Vary-Search` header. Older drafts write `params, except=("x")`, and newer ones only `except=("x")`.
    pub fn from_no_vary_search(header: &str) -> Option<Self> {
        let members: Dictionary = Parser::new(header).parse().ok()?;
        let except = match members.get("except") {
            Some(list) => Some(strings(list)?),
            None => None,
        };
        match (members.get("params"), except) {
            (None, except) => Some(Self::ParametersExcept { names: except? }),
            (Some(ListEntry::Item(all)), except) if all.bare_item.as_boolean() == Some(true) => {
                Some(Self::ParametersExcept { names: except.unwrap_or_default() })
            }
            (Some(list), None) => {
                let names = strings(list).filter(|names| !names.is_empty())?;
                Some(Self::Parameters { names, prefix: "/".into(), source: Source::NoVarySearch })
            }
            (Some(_), Some(_)) => None,
        }
    }
}

fn strings(entry: &ListEntry) -> Option<Vec<String>> {
    let ListEntry::InnerList(list) = entry else { return None };
    list.items.iter().map(|item| Some(item.bare_item.as_string()?.as_str().to_owned())).collect()
}
