//! What the targets in `.fuzz/` run. The tests run it too, on seeded noise.

use std::collections::BTreeSet;
use std::io::Cursor;

use crate::extract::{LinkKind, Markup, Source, Wanted, reference_links, sitemap};
use crate::frontier::journal::header::push_frame;
use crate::frontier::journal::reader::Reader;
use crate::normalize::{KeyRules, Resolver};
use crate::storage::segments::Segments;

/// No page makes the scanner or the keys panic, and the scanner finds the links that scraper does. The quick tree
/// is scraper's too.
pub fn scanner(bytes: &[u8]) {
    sitemap::parse(bytes);
    for xml in [true, false] {
        let source = Source::new(bytes, "", xml);
        let resolver = Resolver::new("http://a.test/b/c?d".parse().unwrap(), source.encoding);
        let links =
            Markup::scan(&source, Wanted { token: "crawler", assets: true, nofollow: true, anchors: true }).links;
        links
            .iter()
            .filter_map(|(href, _)| resolver.resolve(href).ok())
            .for_each(|url| _ = KeyRules::default().fingerprint(&url));
    }
    let text = String::from_utf8_lossy(bytes).replace('\u{feff}', "");
    crate::extract::assert_same_tree(&text);
    crate::extract::assert_same_matches(&text);
    // These are where the two differ on purpose.
    if ["<frame", "<svg", "<math", "<select", "<template"].iter().any(|tag| text.to_ascii_lowercase().contains(tag)) {
        return;
    }
    let source = Source::new(text.as_bytes(), "text/html; charset=utf-8", false);
    let one_line = |href: &str| href.replace(['\r', '\n'], "");
    let ours = Markup::scan(&source, Wanted::default()).links;
    let ours: BTreeSet<_> =
        ours.iter().filter(|(_, kind)| *kind == LinkKind::Page).map(|(href, _)| one_line(href)).collect();
    if let Some(reference) = reference_links(&source) {
        assert_eq!(ours, reference.iter().map(|href| one_line(href)).collect(), "{text:?}");
    }
}

/// No file makes the journal's reader panic, and it never gives a frame that was not written.
pub fn journal(bytes: &[u8]) {
    let Some((&[place, length], bytes)) = bytes.split_first_chunk() else { return };
    let bodies: Vec<&[u8]> = bytes.split(|&byte| byte == 0xff).filter(|body| !body.is_empty()).collect();
    let mut file = Vec::new();
    for body in &bodies {
        let position = file.len() as u64;
        push_frame(&mut file, position, position / 2, &Verbatim(body));
    }
    let harmed = usize::from(place) * file.len() / 256;
    file.splice(
        harmed..file.len().min(harmed + usize::from(length % 16)),
        bytes.iter().copied().take(usize::from(length / 16)),
    );
    let mut reader = Reader::new(Cursor::new(file), &Segments::new("no-folder/frames".into())).unwrap();
    let mut written = bodies.into_iter();
    while let Some(frame) = reader.next().unwrap() {
        assert_eq!(Some(frame.body), written.next());
        _ = frame.frame();
    }
    _ = reader.check_tail(u64::from(place));
}

/// Bytes that postcard writes as they are, without a length.
struct Verbatim<'a>(&'a [u8]);

impl serde::Serialize for Verbatim<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeTuple;
        let mut tuple = serializer.serialize_tuple(self.0.len())?;
        self.0.iter().try_for_each(|byte| tuple.serialize_element(byte))?;
        tuple.end()
    }
}

#[test]
fn the_targets_pass_on_seeded_noise() {
    let mut rng = fastrand::Rng::with_seed(9);
    for _ in 0..3000 {
        let noise: Vec<u8> = (0..rng.usize(..200))
            .map(|_| crate::testing::pick(&mut rng, b"<<>>/a =\"'href&#;!-\x00\x01\x02\xff"))
            .collect();
        scanner(&noise);
        journal(&noise);
    }
}
