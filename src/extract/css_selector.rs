//! One of the user's selectors, and whether it has ever matched.

use std::sync::atomic::{AtomicBool, Ordering};

use super::tree::Selector;
use crate::Error;

pub(super) struct Css {
    pub selector: Selector,
    /// Its setting, as it would be typed.
    pub flag: String,
    has_matched: AtomicBool,
}

impl Css {
    /// `css` is the selector in the `value` of `setting`.
    pub fn new(setting: &'static str, value: &str, css: &str) -> Result<Self, Error> {
        let selector = Selector::parse(css).ok_or_else(|| {
            Error::setting(setting, format!("`{css}` is not a CSS selector; write one such as `main .next`"))
        })?;
        Ok(Self { selector, flag: format!("--{setting} '{value}'"), has_matched: AtomicBool::new(false) })
    }

    pub fn has_matched(&self) -> bool {
        self.has_matched.load(Ordering::Relaxed)
    }

    pub fn note_match(&self) {
        self.has_matched.store(true, Ordering::Relaxed);
    }

    /// Gives back what it has `found`.
    pub fn noting<T>(&self, found: Vec<T>) -> Vec<T> {
        if !found.is_empty() {
            self.note_match();
        }
        found
    }
}
