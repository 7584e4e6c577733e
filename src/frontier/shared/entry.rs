//! A pending URL as Redis holds it: seven fields between spaces, which a URL in WHATWG form never has.
//!
//! They are its depth, class and tries; its chain in hexadecimal; itself, from the slash on if it is plain http at its
//! host and after an `s` if plain https; how many bytes its referrer shares with it; and the referrer's rest.

use std::fmt::Write;

use data_encoding::HEXLOWER;

use crate::frontier::{Class, Entry, Ticket, Time};
use crate::normalize::{Fingerprint, Parts};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Queued {
    pub entry: Entry,
    /// Empty if there is none.
    pub referrer: String,
}

pub(super) fn encode(url: &str, referrer: &str, depth: u32, class: Class, tries: u32, chain: &[Fingerprint]) -> String {
    let (parts, mut text) = (Parts::of(url), String::with_capacity(url.len() + 32));
    _ = write!(text, "{depth} {} {tries} ", u8::from(class));
    chain.iter().for_each(|key| HEXLOWER.encode_append(&key.bits().to_le_bytes(), &mut text));
    let is_plain = url.len() == parts.scheme().len() + "://".len() + parts.host.len() + parts.target.len();
    let (mark, place) = if is_plain { (if parts.secure { "s" } else { "" }, parts.target) } else { ("", url) };
    let shared = referrer.floor_char_boundary(url.bytes().zip(referrer.bytes()).take_while(|(a, b)| a == b).count());
    _ = write!(text, " {mark}{place} {shared} {}", &referrer[shared..]);
    text
}

impl Queued {
    pub(super) fn encode(&self) -> String {
        let Ticket { depth, class, tries, ref chain, .. } = self.entry.ticket;
        encode(&self.entry.url, &self.referrer, depth, class, tries, chain)
    }

    pub(super) fn decode(host: &str, id: u64, text: &str) -> Option<Self> {
        let [depth, class, tries, chain, place, shared, rest] =
            text.splitn(7, ' ').collect::<Vec<_>>().try_into().ok()?;
        let url = match place.split_at_checked(1)? {
            ("/", _) => format!("http://{host}{place}"),
            ("s", target) => format!("https://{host}{target}"),
            _ => place.to_owned(),
        };
        let chain = HEXLOWER.decode(chain.as_bytes()).ok()?;
        let ticket = Ticket {
            id,
            source: 0,
            depth: depth.parse().ok()?,
            class: class.parse::<u8>().ok()?.try_into().ok()?,
            chain: chain.as_chunks().0.iter().copied().map(Fingerprint::from_bytes).collect(),
            tries: tries.parse().ok()?,
            not_before: Time::ZERO,
        };
        let referrer = url.get(..shared.parse().ok()?)?.to_owned() + rest;
        Some(Self { entry: Entry { url, ticket }, referrer })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Role;
    use crate::stats::Via;

    #[test]
    fn an_entry_is_read_as_it_was_written_and_keeps_its_form() {
        let urls = ["http://a.test/x?y", "https://a.test/", "https://user:word@a.test/s"];
        for (url, referrer) in urls.iter().flat_map(|url| urls.iter().chain(&[""]).map(move |other| (*url, *other))) {
            let text = encode(
                url,
                referrer,
                3,
                Class { role: Role::Asset, provisional: Some(Via::Redirect) },
                2,
                &[Fingerprint::of(b"a"), Fingerprint::of(b"b")],
            );
            let queued = Queued::decode("a.test", 9, &text).unwrap();
            assert_eq!((&queued.entry.url[..], &queued.referrer[..], queued.encode()), (url, referrer, text));
        }
        assert_eq!(
            encode("https://a.test/b/c", "https://a.test/b/d", 4, Role::Page.into(), 0, &[]),
            "4 1 0  s/b/c 17 d"
        );
    }
}
