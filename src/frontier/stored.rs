//! How the working types of `entry` are stored.
//!
//! The order of the fields and variants here is frozen. To store something new, add a variant at the end of its enum,
//! and raise the format's version so that earlier releases refuse it.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::entry::{Class, Known, Referrer, Refusal, Ticket, Wait};
use super::time::Time;
use crate::normalize::Fingerprint;
use crate::policy::{Band, Role};
use crate::stats::Via;

/// A class is stored as its place here, so new ones go at the end. Version 1 had only the first four.
const CLASSES: [(Role, Option<Via>); 20] = [
    (Role::Seed, None),
    (Role::Page, None),
    (Role::Asset, None),
    (Role::Sitemap, None),
    (Role::Seed, Some(Via::Seed)),
    (Role::Page, Some(Via::Seed)),
    (Role::Asset, Some(Via::Seed)),
    (Role::Sitemap, Some(Via::Seed)),
    (Role::Seed, Some(Via::Link)),
    (Role::Page, Some(Via::Link)),
    (Role::Asset, Some(Via::Link)),
    (Role::Sitemap, Some(Via::Link)),
    (Role::Seed, Some(Via::Redirect)),
    (Role::Page, Some(Via::Redirect)),
    (Role::Asset, Some(Via::Redirect)),
    (Role::Sitemap, Some(Via::Redirect)),
    (Role::Seed, Some(Via::Sitemap)),
    (Role::Page, Some(Via::Sitemap)),
    (Role::Asset, Some(Via::Sitemap)),
    (Role::Sitemap, Some(Via::Sitemap)),
];
const WAITS: [Wait; 3] = [Wait::AtFront, Wait::InBand, Wait::InCalendar];
const REFUSALS: [Refusal; 4] = [Refusal::Blocked, Refusal::SetAside, Refusal::Superseded, Refusal::Repeat];

fn number_in<T: PartialEq>(list: &[T], item: &T) -> u8 {
    list.iter().position(|listed| listed == item).expect("every value is listed") as u8
}

fn item_of<'de, T: Copy, D: Deserializer<'de>>(list: &[T], deserializer: D) -> Result<T, D::Error> {
    let number = u8::deserialize(deserializer)?;
    list.get(usize::from(number)).copied().ok_or_else(|| serde::de::Error::custom("no such variant"))
}

impl Class {
    pub(super) fn to_number(self) -> u8 {
        number_in(&CLASSES, &(self.role, self.provisional))
    }

    pub(super) fn from_number(number: u8) -> Option<Self> {
        let &(role, provisional) = CLASSES.get(usize::from(number))?;
        Some(Self { role, provisional })
    }
}

impl Serialize for Class {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u8(self.to_number())
    }
}

impl<'de> Deserialize<'de> for Class {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_number(u8::deserialize(deserializer)?).ok_or_else(|| serde::de::Error::custom("no such class"))
    }
}

impl Serialize for Wait {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u8(number_in(&WAITS, self))
    }
}

impl<'de> Deserialize<'de> for Wait {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        item_of(&WAITS, deserializer)
    }
}

impl Serialize for Refusal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u8(number_in(&REFUSALS, self))
    }
}

impl<'de> Deserialize<'de> for Refusal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        item_of(&REFUSALS, deserializer)
    }
}

/// A field of a ticket that is stored only if it differs from a seed's.
#[derive(Serialize, Deserialize)]
enum OptionalField {
    Band(Band),
    Chain(Vec<Fingerprint>),
    Tries(u32),
    Due(Time),
    Metadata(#[serde(with = "serde_bytes")] Vec<u8>),
    Generation(u32),
    Known(Box<Known>),
    Wakings(u32),
    VisitNote(#[serde(with = "serde_bytes")] Vec<u8>),
}

#[derive(Serialize, Deserialize)]
struct StoredTicket {
    id: u64,
    /// The position of the frame that names its referrer, or 0 where no frame does.
    referrer_frame: u64,
    depth: u32,
    class: Class,
    optional: Vec<OptionalField>,
}

impl Serialize for Ticket {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut optional = Vec::new();
        if self.band != Band::Normal {
            optional.push(OptionalField::Band(self.band));
        }
        if !self.chain.is_empty() {
            optional.push(OptionalField::Chain(self.chain.clone()));
        }
        if self.tries > 0 {
            optional.push(OptionalField::Tries(self.tries));
        }
        if self.due != Time::ZERO {
            optional.push(OptionalField::Due(self.due));
        }
        if !self.metadata.is_empty() {
            optional.push(OptionalField::Metadata(self.metadata.clone()));
        }
        if self.generation > 0 {
            optional.push(OptionalField::Generation(self.generation));
        }
        optional.extend(self.known.clone().map(OptionalField::Known));
        if self.wakings > 0 {
            optional.push(OptionalField::Wakings(self.wakings));
        }
        if !self.visit_note.is_empty() {
            optional.push(OptionalField::VisitNote(self.visit_note.clone()));
        }
        let referrer_frame = self.referrer.frame().unwrap_or(0);
        StoredTicket { id: self.id, referrer_frame, depth: self.depth, class: self.class, optional }
            .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Ticket {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let StoredTicket { id, referrer_frame, depth, class, optional } = StoredTicket::deserialize(deserializer)?;
        let mut ticket = Self { id, depth, ..Self::new(class) };
        if referrer_frame > 0 {
            ticket.referrer = Referrer::Frame(referrer_frame);
        }
        for field in optional {
            match field {
                OptionalField::Band(band) => ticket.band = band,
                OptionalField::Chain(chain) => ticket.chain = chain,
                OptionalField::Tries(tries) => ticket.tries = tries,
                OptionalField::Due(due) => ticket.due = due,
                OptionalField::Metadata(metadata) => ticket.metadata = metadata,
                OptionalField::Generation(generation) => ticket.generation = generation,
                OptionalField::Known(known) => ticket.known = Some(known),
                OptionalField::Wakings(wakings) => ticket.wakings = wakings,
                OptionalField::VisitNote(note) => ticket.visit_note = note,
            }
        }
        Ok(ticket)
    }
}

#[test]
fn a_ticket_keeps_its_bytes() {
    let ticket = Ticket {
        id: 300,
        referrer: Referrer::Frame(5),
        depth: 2,
        class: Class { role: Role::Asset, provisional: Some(Via::Link) },
        band: Band::Deferred,
        chain: vec![Fingerprint::from_bytes([7; 16])],
        tries: 1,
        due: Time::ZERO + std::time::Duration::from_micros(9),
        metadata: b"hi".into(),
        generation: 3,
        known: Some(Box::new(Known {
            group: super::entry::Group(4),
            visited_at: Time::ZERO,
            first_id: 6,
            memo: vec![8],
        })),
        wakings: 5,
        visit_note: vec![9],
    };
    let bytes = [
        &[0xac, 2, 5, 2, 10, 9, 0, 2, 1, 1][..],
        &[7; 16],
        &[2, 1, 3, 9, 4, 2],
        b"hi",
        &[5, 3, 6, 4, 0, 6, 1, 8, 7, 5, 8, 1, 9],
    ]
    .concat();
    assert_eq!(postcard::to_stdvec(&ticket).unwrap(), bytes);
    assert_eq!(postcard::from_bytes(&bytes), Ok(ticket));
}
