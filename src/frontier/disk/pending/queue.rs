//! What the folder has of one queue: its bands and its pause.

use serde::{Deserialize, Serialize};

use super::band::BandUrls;
use crate::frontier::time::Time;
use crate::policy::Band;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct StoredQueue {
    pub paused_until: Time,
    normal: BandUrls,
    /// Most queues have none.
    other_bands: Vec<(Band, BandUrls)>,
}

impl StoredQueue {
    pub fn band(&self, band: Band) -> Option<&BandUrls> {
        if band == Band::Normal {
            return Some(&self.normal);
        }
        self.other_bands.iter().find(|(other, _)| *other == band).map(|(_, list)| list)
    }

    pub fn band_mut(&mut self, band: Band) -> &mut BandUrls {
        if band == Band::Normal {
            return &mut self.normal;
        }
        let place = self.other_bands.iter().position(|(other, _)| *other == band).unwrap_or_else(|| {
            self.other_bands.reserve_exact(1);
            self.other_bands.push((band, BandUrls::default()));
            self.other_bands.len() - 1
        });
        &mut self.other_bands[place].1
    }

    pub fn bands(&self) -> impl Iterator<Item = &BandUrls> {
        std::iter::once(&self.normal).chain(self.other_bands.iter().map(|(_, list)| list))
    }
}
