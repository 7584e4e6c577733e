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
    pub latest_dead: VecDeque<T>,
}

fn remember<T>(latest: &mut VecDeque<T>, page: T) {
    latest.truncate(SHOWN - 1);
    latest.push_front(page);
}

impl<T: Clone + PartialEq> Highlights<T> {
    pub(super) fn note(&mut self, page: T, is_dead: bool) {
        if self.first_page.is_none() {
            self.first_page = Some(page.clone());
        }
        if is_dead {
            remember(&mut self.latest_dead, page.clone());
        }
        remember(&mut self.latest_pages, page);
    }

    pub(super) fn try_map<U>(&self, mut convert: impl FnMut(&T) -> Result<U>) -> Result<Highlights<U>> {
        Ok(Highlights {
            first_page: self.first_page.as_ref().map(&mut convert).transpose()?,
            latest_pages: self.latest_pages.iter().map(&mut convert).collect::<Result<_>>()?,
            latest_dead: self.latest_dead.iter().map(&mut convert).collect::<Result<_>>()?,
        })
    }

    /// The record of `page` no longer counts.
    pub(super) fn forget(&mut self, page: &T) {
        self.latest_pages.retain(|latest| latest != page);
        self.latest_dead.retain(|latest| latest != page);
    }
}
