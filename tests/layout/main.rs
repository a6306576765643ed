//! Keeps the source readable: imports point one way, and a type name has one meaning.

mod imports;
mod json_fields;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use syn::Item;

use crate::imports::{Import, ModulePath};

/// Each layer may import only those in earlier rows.
const CORE_LAYERS: &[&[&str]] = &[
    &["object"],
    &["store"],
    &["plan"],
    &["engine"],
    &["domain"],
    &["machine_controller", "set_controller"],
    &["autoscaler"],
    &["inspect"],
];
const K8S_LAYERS: &[&[&str]] =
    &[&["telemetry"], &["client"], &["runtime"], &["operator"], &["process"]];

/// The parsed Rust files below a folder of the workspace, by their path within it.
fn sources(folder: &str) -> Result<Vec<(PathBuf, syn::File)>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(folder);
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(&folder) {
        let path = entry?.into_path();
        if path.extension().is_some_and(|it| it == "rs") {
            let file = syn::parse_file(&std::fs::read_to_string(&path)?)?;
            files.push((path.strip_prefix(&folder)?.to_owned(), file));
        }
    }
    Ok(files)
}

fn upward_imports<'a>(imports: &'a [Import], layers: &[&[&str]]) -> Vec<&'a Import> {
    let row = |path: &ModulePath| layers.iter().position(|row| row.contains(&path[0].as_str()));
    let crosses = |it: &&Import| !it.from.is_empty() && it.from[0] != it.to[0];
    let descends = |it: &Import| row(&it.to).is_some() && row(&it.to) < row(&it.from);
    imports.iter().filter(crosses).filter(|it| !descends(it)).collect()
}

/// The folders from which imports lead back to themselves, through siblings or through the parent.
fn folders_in_circles(imports: &[Import]) -> BTreeSet<&[String]> {
    let mut edges: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for Import { from, to } in imports {
        if let Some(fork) = from.iter().zip(to).position(|(one, other)| one != other) {
            edges.entry(&from[..=fork]).or_default().insert(&to[..=fork]);
        } else if let Some(child) = from.get(..=to.len()) {
            // A parent declares its children, so using one of its own items closes a circle.
            edges.entry(child).or_default().insert(child);
        }
    }
    let reaches_itself = |start: &&[String]| {
        let (mut seen, mut open) = (BTreeSet::new(), vec![*start]);
        while let Some(module) = open.pop() {
            open.extend(edges.get(module).into_iter().flatten().filter(|it| seen.insert(**it)));
        }
        seen.contains(start)
    };
    let folders = imports.iter().filter_map(|it| Some(it.from.split_last()?.1));
    folders.filter(reaches_itself).collect()
}

#[test]
fn imports_point_one_way() -> Result<()> {
    for (folder, layers) in [("mcm-core", CORE_LAYERS), ("mcm-k8s", K8S_LAYERS)] {
        let imports = imports::of_crate(&sources(&format!("crates/{folder}/src"))?);
        assert_eq!(upward_imports(&imports, layers), [] as [&Import; 0], "{folder}");
        assert_eq!(folders_in_circles(&imports), BTreeSet::new(), "{folder}");
    }
    Ok(())
}

#[test]
fn a_wrong_import_is_found_also_behind_a_re_export() -> Result<()> {
    let imports = imports::of_crate(&[
        ("lib.rs".into(), syn::parse_str("pub use store::cache::Cache;")?),
        ("store/mod.rs".into(), syn::parse_str("mod cache;")?),
        ("object/mod.rs".into(), syn::parse_str("mod meta;")?),
        ("store/cache.rs".into(), syn::parse_str("use super::super::object::{meta::Meta};")?),
        ("object/meta.rs".into(), syn::parse_str("struct Meta(crate::Cache);")?),
    ]);
    let upward = upward_imports(&imports, CORE_LAYERS);
    assert!(matches!(upward[..], [it] if it.from == ["object", "meta"]), "{upward:?}");
    assert_eq!(Vec::from_iter(folders_in_circles(&imports)), [["object"], ["store"]]);
    Ok(())
}

#[test]
fn a_type_name_is_defined_once() -> Result<()> {
    let mut places: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for folder in ["bins", "crates", "examples", "tests", "xtask"] {
        for (path, file) in sources(folder)? {
            for item in file.items {
                let name = match item {
                    Item::Struct(it) => it.ident,
                    Item::Enum(it) => it.ident,
                    Item::Trait(it) => it.ident,
                    Item::Type(it) => it.ident,
                    _ => continue,
                };
                places.entry(name.to_string()).or_default().push(path.clone());
            }
        }
    }
    // `Flags` means the same in every program: its command line.
    places.retain(|_, places| places.len() > 1);
    assert_eq!(Vec::from_iter(places.keys()), ["Flags"], "{places:#?}");
    Ok(())
}
