//! Helpers for the unit tests.

use std::io::Read;
use std::path::PathBuf;

pub fn pick<T: Copy>(rng: &mut fastrand::Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

/// A file of the public test data, which lies beside the checkout.
pub fn shared(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../shared/data").join(path)
}

/// The name and content of each file in a `.tar.gz` of the public test data.
pub fn shared_archive(path: &str) -> Vec<(String, Vec<u8>)> {
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(std::fs::File::open(shared(path)).unwrap()));
    let files = archive.entries().unwrap().map(Result::unwrap).filter(|entry| entry.header().entry_type().is_file());
    files
        .map(|mut file| {
            let mut content = Vec::new();
            file.read_to_end(&mut content).unwrap();
            (file.path().unwrap().display().to_string(), content)
        })
        .collect()
}

#[path = "../tests/binary/support/redis.rs"]
pub(crate) mod redis_server;

/// Makes tests of functions that take a `Rig`, which is made from the Redis servers that it is to use.
macro_rules! on_every_store {
    ($($case:ident)*) => {
        mod folder {
            $(#[test]
            fn $case() {
                super::$case(super::Rig::new(Vec::new()));
            })*
        }
        mod redis {
            $(#[test]
            #[ignore = "needs redis-server"]
            fn $case() {
                super::$case(super::Rig::new(vec![super::Redis::new("")]));
            })*
        }
        mod redis_cluster {
            $(#[test]
            #[ignore = "needs redis-server"]
            fn $case() {
                super::$case(super::Rig::new(super::Redis::cluster(2)));
            })*
        }
    };
}
pub(crate) use on_every_store;

/// `lib.rs` lists the modules so that each uses only those after it.
#[test]
fn imports_point_down_the_list_of_modules() {
    use regex::Regex;

    let source = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let lib = std::fs::read_to_string(source.join("lib.rs")).unwrap();
    let captures = |pattern: &str, text: &str| -> Vec<String> {
        Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
    };
    let modules = captures(r"mod (\w+);", &lib);
    // A name is a module's, or one that a module exports.
    let rank = |name: &str| {
        let exporter = captures(&format!(r"pub use (\w+)::[^;]*\b{name}\b"), &lib).pop();
        let place_of = |name: &str| modules.iter().position(|module| module == name);
        place_of(name).or_else(|| place_of(&exporter?))
    };
    let mut paths: Vec<_> =
        modules.iter().flat_map(|module| [source.join(module), source.join(format!("{module}.rs"))]).collect();
    let mut imports = 0;
    while let Some(path) = paths.pop() {
        paths.extend(std::fs::read_dir(&path).into_iter().flatten().map(|entry| entry.unwrap().path()));
        let is_test =
            ["tests.rs", "testing.rs", "simulation.rs", "contract.rs"].iter().any(|name| path.ends_with(name));
        let Some(text) = std::fs::read_to_string(&path).ok().filter(|_| !is_test) else { continue };
        let module =
            path.strip_prefix(&source).unwrap().iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        for used in captures(r"(?m)^use crate::(\w+|\{[^}]*\})", &text) {
            for name in captures(r"(\w+)(?:::\w+)*", &used) {
                assert!(rank(&name) >= rank(module), "{} uses {name}", path.display());
                imports += 1;
            }
        }
    }
    assert!(imports > 300, "{imports}");
}
