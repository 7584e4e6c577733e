//! One small filter for each reader, so that a feed never shows anybody an article twice.

use std::path::Path;

use crawler::{Error, Filter, FilterSettings};

/// Up to `count` of `articles` that `reader` has not been shown. They count as shown from now on.
fn feed<'a>(folder: &Path, reader: &str, articles: &'a [String], count: usize) -> Result<Vec<&'a str>, Error> {
    let path = folder.join(reader);
    // It grows with a keen reader. One unread article in a thousand may be passed over.
    let mut shown = match Filter::create(&path, &FilterSettings::new(100, 0.001)) {
        Err(Error::FilterExists(_)) => Filter::edit(&path)?,
        made => made?,
    };
    let mut fresh = Vec::new();
    for article in articles {
        if fresh.len() < count && shown.insert(article)? {
            fresh.push(article.as_str());
        }
    }
    shown.save().map(|()| fresh)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    for (visit, reader) in ["reader-1", "reader-1", "reader-2", "reader-1"].into_iter().enumerate() {
        // The links differ from visit to visit, but their keys do not.
        let articles: Vec<_> =
            (1..=9).map(|number| format!("https://news.example/{number}?utm_campaign={visit}")).collect();
        println!("{reader} is shown {:?}", feed(folder.path(), reader, &articles, 2)?);
    }
    println!("The file of reader-1 has {} bytes.", folder.path().join("reader-1").metadata()?.len());
    Ok(())
}
