//! A file's name for each URL. It stays inside its folder, and no two are the same on any common file system.

use std::path::PathBuf;

use foldhash::HashSet;
use icu_normalizer::DecomposingNormalizerBorrowed;
use percent_encoding::percent_decode_str;

use super::figures::inert;
use crate::normalize::{Fingerprint, Parts};

/// A name may have 255 bytes, and a path 1,024 on some systems.
const MAX_NAME_BYTES: usize = 120;
const MAX_FOLDER_BYTES: usize = 500;
/// Windows takes these for devices, whatever follows a dot.
const DEVICES: &[&str] = &["con", "prn", "aux", "nul", "com1", "com2", "com3", "com4", "lpt1", "lpt2", "lpt3"];

/// What a file's name ends in.
#[derive(Clone, Copy)]
pub(super) enum Ending {
    Markdown,
    /// That of its URL, or else this.
    OwnOr(&'static str),
    Html,
}

/// The first URL that wants a name gets it. So the names are the same in each export, as long as the URLs come in the same order.
#[derive(Default)]
pub(super) struct FileNames {
    files: HashSet<Fingerprint>,
    folders: HashSet<Fingerprint>,
}

/// The same for all paths that some file system takes for the same.
fn identity(path: &str) -> Fingerprint {
    Fingerprint::of(DecomposingNormalizerBorrowed::new_nfd().normalize(&path.to_uppercase().to_lowercase()).as_bytes())
}

fn mark_of(text: &str) -> String {
    format!("~{:08x}", Fingerprint::of(text.as_bytes()).bits() as u32)
}

/// `part` of a URL as a name that is never empty, hidden or `..`.
fn safe_name(part: &str) -> String {
    let decoded = percent_decode_str(part).decode_utf8().unwrap_or(part.into());
    let is_unsafe =
        |letter: char| r#"/\:*?"<>|"#.contains(letter) || inert(letter.encode_utf8(&mut [0; 4])).starts_with('\\');
    let mut name = decoded.replace(is_unsafe, "_");
    let is_device = DEVICES.contains(&name.split('.').next().unwrap_or_default().to_lowercase().as_str());
    if name.is_empty() || name.starts_with(['.', '-', ' ']) || is_device {
        name.insert(0, '_');
    }
    if name.len() > MAX_NAME_BYTES {
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        name += &mark_of(part);
    } else if name.ends_with(['.', ' ']) {
        name.push('_');
    }
    name
}

/// A name without its extension, and the extension that its file gets.
fn split_extension(name: &str, ending: Ending) -> (&str, &str) {
    let is_extension =
        |text: &str| (1..=8).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let own = name.rsplit_once('.').filter(|(stem, extension)| !stem.is_empty() && is_extension(extension));
    let of_page = own.filter(|(_, extension)| ["html", "htm", "xhtml"].contains(&extension.to_lowercase().as_str()));
    match ending {
        Ending::Markdown => (of_page.map_or(name, |(stem, _)| stem), "md"),
        Ending::Html => of_page.unwrap_or((name, "html")),
        Ending::OwnOr(extension) => own.unwrap_or((name, extension)),
    }
}

impl FileNames {
    /// Ask only once for each URL.
    pub fn name(&mut self, url: &str, ending: Ending) -> PathBuf {
        let parts = Parts::of(url);
        // A route lies in its document as a file does in a folder.
        let target = parts.target.replace("#!", "#").replace("/#/", "/").replace("#/", "/").replace('#', "/");
        let (own_path, query) = target.split_once('?').map_or((&*target, None), |(path, query)| (path, Some(query)));
        let (folders, last) = own_path.rsplit_once('/').unwrap_or_default();
        let mut path = String::new();
        for folder in [parts.host].into_iter().chain(folders.split('/').skip(1)) {
            if path.len() < MAX_FOLDER_BYTES {
                path += &safe_name(folder);
                while self.files.contains(&identity(&path)) {
                    path.push('_');
                }
                self.folders.insert(identity(&path));
                path.push('/');
            }
        }
        let (stem, extension) = split_extension(if last.is_empty() { "index" } else { last }, ending);
        path += &safe_name(&query.map_or(stem.to_owned(), |query| format!("{stem}@{query}")));
        loop {
            let file = format!("{path}.{extension}");
            if !self.folders.contains(&identity(&file)) && self.files.insert(identity(&file)) {
                return file.into();
            }
            path += &mark_of(url);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Component;

    use super::*;

    #[test]
    fn names_follow_their_urls() {
        let mut names = FileNames::default();
        for (path, ending, expected) in [
            ("/", Ending::Html, "index.html"),
            ("/docs/Intro.html", Ending::Markdown, "docs/Intro.md"),
            ("/list.php?page=2", Ending::Html, "list.php@page=2.html"),
            ("/caf%C3%A9/Menu.pdf?v=1", Ending::OwnOr("pdf"), "café/Menu@v=1.pdf"),
            ("/#/guide/tea", Ending::Markdown, "guide/tea.md"),
            ("/download", Ending::OwnOr("pdf"), "download.pdf"),
            ("/%2e%2e%2f.git/con", Ending::Html, "_.._.git/_con.html"),
        ] {
            assert_eq!(
                names.name(&format!("http://a.test:81{path}"), ending),
                PathBuf::from("a.test_81").join(expected)
            );
        }
    }

    #[test]
    fn no_name_leaves_the_folder_or_is_another_file_or_a_folder() {
        let pieces = [
            "/",
            "a",
            "A",
            ".html",
            "%2e%2e",
            "%2f",
            "%C3%A9",
            "e%CC%81",
            "?",
            "index",
            "%00",
            "%ff",
            &"x".repeat(300),
        ];
        let (mut rng, mut names) = (fastrand::Rng::with_seed(5), FileNames::default());
        let paths =
            (0..3000).map(|_| String::from_iter((0..rng.usize(..8)).map(|_| crate::testing::pick(&mut rng, &pieces))));
        let urls: std::collections::BTreeSet<_> = paths.map(|path| format!("http://a.test/{path}")).collect();
        let folder = tempfile::tempdir().unwrap();
        for url in urls {
            let name = names.name(&url, Ending::Html);
            assert!(name.components().all(|part| matches!(part, Component::Normal(_))), "{url}");
            let path = folder.path().join(name.to_string_lossy().to_lowercase().replace("e\u{301}", "é"));
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::File::create_new(path).unwrap();
        }
    }
}
