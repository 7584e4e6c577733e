//! A pending URL as Redis holds it: seven fields between spaces, which a URL in WHATWG form never has.
//!
//! They are its depth, class and tries; its chain in hexadecimal; itself, from the slash on if it is plain http at its
//! host and after an `s` if plain https; how many bytes its referrer shares with it; and the referrer's rest.
//! The class may be followed by `,b` and the number of its band, by `,m` and its metadata in hexadecimal, by
//! `,k` and the generation of its key, by `,w` and how often it was woken, and by `,v` and what is known of its page in Base64.

use std::fmt::Write;

use data_encoding::{BASE64_NOPAD, HEXLOWER};

use super::wire::{BANDS, Clock, HostPart, band_number, entry_id};
use crate::frontier::entry::{Class, Entry, Referrer, Ticket};
use crate::normalize::{Fingerprint, Parts};
use crate::policy::Band;

pub(super) fn referrer_of(ticket: &Ticket) -> &str {
    match &ticket.referrer {
        Referrer::Url(url) => url,
        Referrer::Frame(_) => "",
    }
}

pub(super) fn encode(url: &str, referrer: &str, ticket: &Ticket) -> String {
    let mut text = String::with_capacity(url.len() + 32);
    _ = write!(text, "{} {}", ticket.depth, ticket.class.to_number());
    if ticket.band != Band::Normal {
        _ = write!(text, ",b{}", band_number(ticket.band));
    }
    if !ticket.metadata.is_empty() {
        text.push_str(",m");
        HEXLOWER.encode_append(&ticket.metadata, &mut text);
    }
    if ticket.generation > 0 {
        _ = write!(text, ",k{}", ticket.generation);
    }
    if ticket.wakings > 0 {
        _ = write!(text, ",w{}", ticket.wakings);
    }
    if let Some(known) = &ticket.known {
        text.push_str(",v");
        BASE64_NOPAD.encode_append(&postcard::to_stdvec(known).expect("writing to memory cannot fail"), &mut text);
    }
    _ = write!(text, " {} ", ticket.tries);
    for key in &ticket.chain {
        HEXLOWER.encode_append(&key.bits().to_le_bytes(), &mut text);
    }

    let parts = Parts::of(url);
    let is_plain = url.len() == parts.scheme().len() + "://".len() + parts.host.len() + parts.target.len();
    text.push_str(if is_plain && parts.secure { " s" } else { " " });
    text.push_str(if is_plain { parts.target } else { url });
    let shared = referrer.floor_char_boundary(url.bytes().zip(referrer.bytes()).take_while(|(a, b)| a == b).count());
    _ = write!(text, " {shared} {}", &referrer[shared..]);
    text
}

/// The entry of `url`, which has its referrer in its `ticket`.
pub(super) fn encode_pending(url: &str, ticket: &Ticket) -> String {
    encode(url, referrer_of(ticket), ticket)
}

/// A ticket with what the class field says.
fn decode_class(field: &str) -> Option<Ticket> {
    let mut parts = field.split(',');
    let mut ticket = Ticket::new(Class::from_number(parts.next()?.parse().ok()?)?);
    for part in parts {
        match part.split_at_checked(1)? {
            ("b", number) => ticket.band = *BANDS.get(number.parse::<usize>().ok()?.checked_sub(1)?)?,
            ("m", digits) => ticket.metadata = HEXLOWER.decode(digits.as_bytes()).ok()?,
            ("k", number) => ticket.generation = number.parse().ok()?,
            ("w", number) => ticket.wakings = number.parse().ok()?,
            ("v", digits) => {
                ticket.known = Some(postcard::from_bytes(&BASE64_NOPAD.decode(digits.as_bytes()).ok()?).ok()?)
            }
            _ => return None,
        }
    }
    Some(ticket)
}

/// `None` if `text` is damaged.
pub(super) fn decode(host: &str, id: u64, text: &str) -> Option<Entry> {
    let [depth, class, tries, chain, place, shared, rest] = text.splitn(7, ' ').collect::<Vec<_>>().try_into().ok()?;
    let url = match place.split_at_checked(1)? {
        ("/", _) => format!("http://{host}{place}"),
        ("s", target) => format!("https://{host}{target}"),
        _ => place.to_owned(),
    };
    let chain = HEXLOWER.decode(chain.as_bytes()).ok()?;
    let ticket = Ticket {
        id,
        referrer: Referrer::Url(url.get(..shared.parse().ok()?)?.to_owned() + rest),
        depth: depth.parse().ok()?,
        chain: chain.as_chunks().0.iter().copied().map(Fingerprint::from_bytes).collect(),
        tries: tries.parse().ok()?,
        ..decode_class(class)?
    };
    Some(Entry { url, ticket })
}

/// Entries that follow each other in a band.
pub(super) struct BandEntries {
    pub band: Band,
    pub entries: Vec<Entry>,
    /// The place of the entry after them.
    pub next: u64,
}

/// Both methods give `None` if an entry is damaged.
impl HostPart {
    pub fn band_entries(&self) -> Option<Vec<BandEntries>> {
        let mut all = Vec::new();
        for part in &self.bands {
            let band = *BANDS.get(part.band.checked_sub(1)?)?;
            let entries =
                (part.first..).zip(&part.entries).map(|(place, text)| decode(&self.name, entry_id(band, place), text));
            let next = part.first + part.entries.len() as u64;
            all.push(BandEntries { band, entries: entries.collect::<Option<_>>()?, next });
        }
        Some(all)
    }

    pub fn front_entries(&self, clock: Clock) -> Option<Vec<Entry>> {
        let mut entries = Vec::new();
        for [id, value] in self.front.as_chunks().0 {
            let (due, text) = value.split_once(' ')?;
            let mut entry = decode(&self.name, id.parse().ok()?, text)?;
            entry.ticket.due = clock.our_time(due.parse().ok()?);
            entries.push(entry);
        }
        Some(entries)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frontier::{Group, Known, Time};
    use crate::policy::Role;
    use crate::stats::Via;

    #[test]
    fn an_entry_is_read_as_it_was_written() {
        let urls = ["http://a.test/x?y", "https://a.test/", "https://user:word@a.test/s"];
        for (url, referrer) in urls.iter().flat_map(|url| urls.iter().chain(&[""]).map(move |other| (*url, *other))) {
            let ticket = Ticket {
                id: 9,
                referrer: Referrer::Url(referrer.into()),
                depth: 3,
                band: Band::Last,
                chain: vec![Fingerprint::of(b"a"), Fingerprint::of(b"b")],
                tries: 2,
                metadata: b"a b\n".into(),
                generation: 2,
                wakings: 4,
                known: Some(Box::new(Known {
                    group: Group(7),
                    visited_at: Time::now(),
                    first_id: 5,
                    memo: vec![255; 4],
                })),
                ..Ticket::new(Class { role: Role::Asset, provisional: Some(Via::Redirect) })
            };
            assert_eq!(decode("a.test", 9, &encode_pending(url, &ticket)), Some(Entry { url: url.into(), ticket }));
        }
    }

    #[test]
    fn an_entry_keeps_its_form() {
        let mut ticket = Ticket { depth: 4, ..Ticket::new(Role::Page.into()) };
        assert_eq!(encode("https://a.test/b/c", "https://a.test/b/d", &ticket), "4 1 0  s/b/c 17 d");
        ticket.band = Band::Deferred;
        ticket.metadata = b"hi".into();
        assert_eq!(encode("http://a.test/", "", &ticket), "4 1,b3,m6869 0  / 0 ");
    }
}
