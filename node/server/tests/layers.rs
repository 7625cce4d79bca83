//! The folders of the server and of the machine each use only those before them. Their `lib.rs` gives the order.

use std::path::{Path, PathBuf};

fn source_of(folder: &Path) -> String {
    let mut source = String::new();
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        source += &if path.is_dir() {
            source_of(&path)
        } else {
            std::fs::read_to_string(path).unwrap()
        };
    }
    source
}

/// The folders in the table of a crate's `lib.rs`, which must be all that it has.
fn layers(krate: &str) -> Vec<(String, String)> {
    let src = PathBuf::from(env!("CARGO_MANIFEST_DIR"))
        .join("..")
        .join(krate)
        .join("src");
    let lib = std::fs::read_to_string(src.join("lib.rs")).unwrap();
    let names = lib
        .lines()
        .filter_map(|line| line.strip_prefix("//! | `")?.split('`').next());
    let layers = Vec::from_iter(names.map(|name| (name.to_owned(), source_of(&src.join(name)))));
    let folders = std::fs::read_dir(&src)
        .unwrap()
        .filter(|entry| entry.as_ref().unwrap().path().is_dir());
    assert_eq!(layers.len(), folders.count(), "{krate}: the table lacks a folder");
    layers
}

/// A folder's part of `Machine` is used through its methods, with no import.
fn methods_of_machine(source: &str) -> Vec<&str> {
    let blocks = source.split("\nimpl Machine {").skip(1);
    let blocks = blocks.map(|block| block.split("\n}").next().unwrap());
    let after_fn = blocks.flat_map(|block| block.split(" fn ").skip(1));
    after_fn.map(|rest| rest.split(['(', '<']).next().unwrap()).collect()
}

#[test]
fn no_folder_uses_a_later_one() {
    for krate in ["server", "machine"] {
        let layers = layers(krate);
        for (position, (lower, source)) in layers.iter().enumerate() {
            for (upper, upper_source) in &layers[position + 1..] {
                assert!(
                    !source.contains(&format!("crate::{upper}")),
                    "{krate}: {lower} imports {upper}"
                );
                for method in methods_of_machine(upper_source) {
                    let has_its_own = source.contains(&format!("fn {method}("));
                    let calls_it = source.contains(&format!("self.{method}("));
                    assert!(has_its_own || !calls_it, "{lower} calls {method}, which is in {upper}");
                }
            }
        }
    }
}

#[test]
fn the_group_has_no_grpc_in_it_and_nothing_else_holds_the_state() {
    for (folder, source) in layers("server") {
        if folder == "group" {
            assert!(!source.contains("tonic::"), "the group has errors of its own");
        } else {
            let mut imports = source.lines().filter(|line| line.contains("latchq_store::"));
            assert!(
                !imports.any(|line| line.contains("State")),
                "{folder} could take the lock of `apply`"
            );
        }
    }
}
