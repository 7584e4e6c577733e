//! The few pages that the report shows.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::error::Result;

/// The length of each list in the stats and the report.
pub(crate) const SHOWN: usize = 10;

/// `T` is a page's record, or where that is found. In a job, the names of the fields are a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Highlights<T> {
    pub first_page: Option<T>,
    /// The latest first.
    pub latest_pages: VecDeque<T>,
}

impl<T: Clone + PartialEq> Highlights<T> {
    pub(super) fn note(&mut self, page: T) {
        if self.first_page.is_none() {
            self.first_page = Some(page.clone());
        }
        self.latest_pages.truncate(SHOWN - 1);
        self.latest_pages.push_front(page);
    }

    pub(super) fn try_map<U>(&self, mut convert: impl FnMut(&T) -> Result<U>) -> Result<Highlights<U>> {
        Ok(Highlights {
            first_page: self.first_page.as_ref().map(&mut convert).transpose()?,
            latest_pages: self.latest_pages.iter().map(&mut convert).collect::<Result<_>>()?,
        })
    }

    /// The record of `page` no longer counts.
    pub(super) fn forget(&mut self, page: &T) {
        self.latest_pages.retain(|latest| latest != page);
    }
}
