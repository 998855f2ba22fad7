//! Each layer of the library uses only those below it, and no files use each other in a circle.

mod sources;

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use sources::{Module, Uses};

/// From the top, as in `docs/architecture.md`.
const LAYERS: &[&str] = &[
    "ffi",
    "api",
    "cann",
    "router",
    "insight",
    "pool",
    "plain",
    "books",
    "group",
    "order",
    "stacks",
    "trace",
    "registry",
    "device",
    "placement",
    "guard",
    "config",
    "logging",
    "foreign",
    "detours",
    "exit",
    "process",
    "sync",
    "common",
    "error",
];

fn files_under(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files_under(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|extension| extension == "rs").then_some(path)),
    }
}

fn module_of(file: &Path) -> Module {
    let file = file.with_extension("");
    let names = file.iter().map(|name| name.to_str().unwrap().to_owned());
    names.filter(|name| !["mod", "lib", "main"].contains(&name.as_str())).collect()
}

fn uses_in(folder: &str) -> Uses {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    let files = files_under(root.clone()).into_iter().filter(|file| !file.starts_with(root.join("bin")));
    sources::uses(
        files.map(|file| (module_of(file.strip_prefix(&root).unwrap()), fs::read_to_string(&file).unwrap())),
    )
}

/// For each file that is in a circle, the shortest one.
fn circles(uses: &Uses) -> Vec<String> {
    let circle_through = |start: &Module| {
        let mut ways = BTreeMap::from([(start, start.join("/"))]);
        let mut open = VecDeque::from([start]);
        while let Some(at) = open.pop_front() {
            for next in &uses[at] {
                let way = format!("{} -> {}", ways[at], next.join("/"));
                if next == start {
                    return Some(way);
                }
                ways.entry(next).or_insert_with(|| {
                    open.push_back(next);
                    way
                });
            }
        }
        None
    };
    uses.keys().filter_map(circle_through).collect()
}

/// In a crate whose `a/one.rs` uses `b/two.rs`, which has this text.
fn circles_with(two: &str) -> Vec<String> {
    let files = [
        ("lib.rs", "mod a; mod b; pub use a::*;"),
        ("a/mod.rs", "mod one; pub(crate) use one::{One as First, make};"),
        ("a/one.rs", "use crate::b::Two; pub struct One(Two); pub fn make() {}"),
        ("b/mod.rs", "mod two; pub use self::two::*;"),
        ("b/two.rs", &format!("pub struct Two; {two}")),
    ];
    circles(&sources::uses(files.map(|(file, text)| (module_of(Path::new(file)), text.to_owned()))))
}

#[test]
fn a_circle_is_found_through_every_form_of_a_path() {
    for two in [
        "use crate::a::one::One;",
        "use crate::{b::{self, Two as _}, a::{First,},};",
        "use super::super::First as Other;",
        "use crate::a; fn f() { a::make() }",
        "use crate::a::*; fn f(_: &'static First) {}",
        "use crate::*; fn f() { make() }",
        "fn f() { g('\"', \"\\\"//\", crate::First::new()) }",
    ] {
        assert_eq!(circles_with(two), ["a/one -> b/two -> a/one", "b/two -> a/one -> b/two"], "{two}");
    }
}

#[test]
fn what_only_looks_like_a_use_makes_no_circle() {
    for two in [
        "// crate::a::First",
        "const TEXT: &str = \"crate::a::First\";",
        "pub use crate::a::First;",
        "use crate::a::*; fn f(make: Two) { make.make() }",
        "#[cfg(test)]\nmod tests { use crate::a::First; }",
    ] {
        assert_eq!(circles_with(two), [""; 0], "{two}");
    }
}

#[test]
fn no_files_use_each_other_in_a_circle() {
    let circles = ["src", "src/bin/aclalloc"].map(|folder| circles(&uses_in(folder))).concat();
    assert!(circles.is_empty(), "move what they share into a file below them: {circles:#?}");
}

#[test]
fn no_file_uses_a_layer_above_its_own() {
    // The crate's root is above all.
    let rank = |module: &Module| {
        let place = |name| LAYERS.iter().position(|layer| layer == name);
        module.first().map(|name| place(name).unwrap_or_else(|| panic!("give {name} a place in LAYERS")))
    };
    let mut faults = Vec::new();
    for (file, used) in uses_in("src") {
        let own = rank(&file);
        let above = used.iter().filter(|other| rank(other) < own);
        faults.extend(above.map(|other| format!("{} uses {}", file.join("/"), other.join("/"))));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
