//! Receives each page of a crawl as it is fetched. Ctrl-C stops it, and running it again resumes.
//!
//! `cargo run --example each_page -- https://books.toscrape.com/`

use crawler::{Crawl, Seed, Settings};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let seed: Seed = std::env::args().nth(1).ok_or("give a URL to start from")?.parse()?;
    let mut settings = Settings::default();
    settings.max_pages = Some(20);
    let crawl = Crawl::new(settings).seeds([seed]).on_page(|page, body| match &page.error {
        Some(error) => println!("{}: {error:?}", page.url),
        None => println!("{}: {:?}, {} bytes", page.url, page.title.as_deref().unwrap_or_default(), body.len()),
    });
    let summary = crawl.run(async { _ = tokio::signal::ctrl_c().await }).await?;
    println!("{} pending, hit rate {:.1}%", summary.stats.pages.pending, summary.stats.links.hit_rate * 100.0);
    Ok(())
}
