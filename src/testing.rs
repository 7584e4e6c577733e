//! Helpers for the unit tests.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use regex::Regex;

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
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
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

/// The path of a module from the crate's root, such as `["frontier", "journal"]`.
type Module = Vec<String>;

/// Adds the code of `module`, whose children are in `folder`, and of all below it. Tests and comments are left out.
fn read_modules(module: Module, file: &Path, folder: &Path, code_by_module: &mut BTreeMap<Module, String>) {
    let text = std::fs::read_to_string(file).unwrap();
    let before_tests =
        Regex::new(r"(?m)^#\[test\]|^#\[cfg\(test\)\]\nmod \w+ \{").unwrap().split(&text).next().unwrap();
    let code = Vec::from_iter(before_tests.lines().filter(|line| !line.trim_start().starts_with("//"))).join("\n");
    for child in Regex::new(r"(?m)^(#\[cfg\(test\)\]\n)?(?:pub\S* )?mod (\w+);").unwrap().captures_iter(&code) {
        let (is_for_tests, name) = (child.get(1).is_some(), &child[2]);
        if is_for_tests {
            continue;
        }
        let own_file = folder.join(format!("{name}.rs"));
        let file = if own_file.exists() { own_file } else { folder.join(name).join("mod.rs") };
        read_modules([&module[..], &[name.to_owned()]].concat(), &file, &folder.join(name), code_by_module);
    }
    code_by_module.insert(module, code);
}

/// The modules that `module` names, in a `use` or in a full path, except for its ancestors and descendants.
fn modules_named_by(module: &Module, code_by_module: &BTreeMap<Module, String>, paths: &Regex) -> BTreeSet<Module> {
    let mut named = BTreeSet::new();
    for found in paths.captures_iter(&code_by_module[module]) {
        let (start, ends) = (&found[1], found[2].trim_matches(['{', '}']));
        for end in ends.split(',') {
            let mut target = module.clone();
            for step in
                start.split_terminator("::").chain(end.split_whitespace().take(1).flat_map(|end| end.split("::")))
            {
                match step {
                    "crate" => target.clear(),
                    "super" => _ = target.pop(),
                    name => target.push(name.to_owned()),
                }
            }
            while !code_by_module.contains_key(&target) {
                target.pop();
            }
            if !module.starts_with(&target) && !target.starts_with(module) {
                named.insert(target);
            }
        }
    }
    named
}

/// A parent and its child may name each other.
#[test]
fn no_files_import_each_other_in_a_circle() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut code_by_module = BTreeMap::new();
    read_modules(Module::new(), &source.join("lib.rs"), &source, &mut code_by_module);
    let paths = Regex::new(r"\b((?:crate|super)::(?:\w+::)*)(\w+|\{[^}]*\})").unwrap();
    let mut imports = BTreeMap::new();
    for module in code_by_module.keys() {
        imports.insert(module, modules_named_by(module, &code_by_module, &paths));
    }
    assert!(imports.values().map(BTreeSet::len).sum::<usize>() > 1000);

    let mut circles = Vec::new();
    for &first in imports.keys() {
        let mut reached = BTreeSet::new();
        let mut ways = vec![(first, first.join("/"))];
        while let Some((last, way)) = ways.pop() {
            for next in &imports[last] {
                let longer_way = format!("{way} -> {}", next.join("/"));
                if next == first {
                    circles.push(longer_way);
                } else if reached.insert(next) {
                    ways.push((next, longer_way));
                }
            }
        }
    }
    assert!(circles.is_empty(), "move what these files share to one of them, or to a new one:\n{}", circles.join("\n"));
}
