//! A filter in front of a database: requests for ids that cannot exist never reach it.

use crawler::{Filter, FilterKind, FilterSettings};

const PRODUCTS: u64 = 20_000;
const REQUESTS: u64 = 100_000;

struct Shop {
    database: sled::Db,
    ids: Filter,
    reads: u64,
}

impl Shop {
    fn put(&mut self, id: &str, name: &str) -> Result<(), Box<dyn std::error::Error>> {
        // The filter goes first. An id that only the database had would be reported absent.
        self.ids.insert(id)?;
        self.database.insert(id, name)?;
        Ok(())
    }

    fn get(&mut self, id: &str) -> Result<Option<sled::IVec>, Box<dyn std::error::Error>> {
        if !self.ids.contains(id)? {
            return Ok(None);
        }
        self.reads += 1;
        Ok(self.database.get(id)?)
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut settings = FilterSettings::new(PRODUCTS, 0.001);
    settings.kind = FilterKind::Fixed;
    settings.urls = None;
    let mut shop =
        Shop { database: sled::Config::new().temporary(true).open()?, ids: Filter::new(&settings)?, reads: 0 };
    for number in 0..PRODUCTS {
        shop.put(&format!("sku-{number}"), "a product")?;
    }
    let mut found = 0;
    for number in 0..REQUESTS {
        found += u64::from(shop.get(&format!("sku-{number}"))?.is_some());
    }
    println!("{found} of {REQUESTS} requests were for products that exist.");
    println!(
        "Of the other {}, {} reached the database; the filter takes {} bytes.",
        REQUESTS - found,
        shop.reads - found,
        shop.ids.info().bytes
    );
    Ok(())
}
