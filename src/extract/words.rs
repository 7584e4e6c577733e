//! Whether two texts have nearly the same words, in a few bytes for each.

use crate::normalize::Fingerprint;

/// Texts that are nearly the same differ in at most this many bits, and in at most one for every four words.
const MAX_DIFFERENCE: u32 = 8;
const WORDS_PER_DIFFERENCE: u32 = 4;

/// Each word flips one of the bits. So two texts differ in no more bits than words, however much they have in common.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Words {
    bits: [u64; 2],
    count: u32,
}

impl Words {
    pub fn add(&mut self, word: &[u8]) {
        let bit = Fingerprint::of(word).bits() as usize % 128;
        self.bits[bit / 64] ^= 1 << (bit % 64);
        self.count += 1;
    }

    /// Leaves out the words with a digit or a slash, which are often a time, a reference number or the page's own URL.
    pub fn with_text(mut self, text: &str) -> Self {
        let may_vary = |word: &str| word.bytes().any(|byte| byte.is_ascii_digit() || byte == b'/');
        for word in text.split_ascii_whitespace().filter(|word| !may_vary(word)) {
            self.add(word.as_bytes());
        }
        self
    }

    /// Words that are nearly those of no other text.
    pub fn exactly(text: &str) -> Self {
        let hash = Fingerprint::of(text.as_bytes()).bits();
        Self { bits: [hash as u64, (hash >> 64) as u64], count: 0 }
    }

    pub fn are_nearly(&self, other: &Self) -> bool {
        let difference = (self.bits[0] ^ other.bits[0]).count_ones() + (self.bits[1] ^ other.bits[1]).count_ones();
        difference <= MAX_DIFFERENCE.min(self.count.min(other.count) / WORDS_PER_DIFFERENCE)
    }
}

#[test]
fn a_reference_makes_no_difference_and_a_sentence_does_however_long_the_rest_is() {
    let words = |text: &str| Words::default().with_text(text);
    let are_nearly = |one: &str, other: &str| words(one).are_nearly(&words(other));
    let notice = "Your request was blocked by our firewall, so please write to us and quote";
    assert!(are_nearly(&format!("{notice} 8f3a-11 for /a at 10:00"), &format!("{notice} 0c2e-97 for /b at 10:01")));
    assert!(are_nearly(&format!("{notice} kqzw"), &format!("{notice} mbxt")));
    assert!(!are_nearly("Red kettle", "Blue kettle"));
    let menu = notice.repeat(201);
    assert!(!are_nearly(
        &format!("{menu} This steel kettle boils two litres of water quickly"),
        &format!("{menu} A teapot made from glass shows every leaf unfolding")
    ));
}
