//! The manual has every field that the plugin can print, also those that are seldom present.
//!
//! A comment `<!-- Fields of A, B -->` on the page names the Rust types of the table below it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use syn::{Attribute, Item, ItemStruct, Meta};

const PAGE: &str = "docs/reference/kubectl-json.md";
const OUTPUT_SOURCES: [&str; 3] = [
    "bins/kubectl-mcm/src",
    "crates/mcm-core/src/inspect",
    "crates/mcm-core/src/domain/history.rs",
];

/// The arguments of all attributes of that name, such as `skip` or `rename="then"`.
fn arguments(attributes: &[Attribute], name: &str) -> Vec<String> {
    let lists = attributes.iter().filter_map(|attribute| match &attribute.meta {
        Meta::List(list) if list.path.is_ident(name) => Some(list.tokens.to_string()),
        _ => None,
    });
    Vec::from_iter(lists).join(",").replace(' ', "").split(',').map(str::to_owned).collect()
}

fn field_names(item: &ItemStruct) -> BTreeSet<String> {
    let is_camel = arguments(&item.attrs, "serde").contains(&"rename_all=\"camelCase\"".to_owned());
    let capital = |word: &str| word[..1].to_uppercase() + &word[1..];
    let name = |field: &syn::Field| {
        let (options, own) = (arguments(&field.attrs, "serde"), field.ident.as_ref()?.to_string());
        let renamed = options.iter().find_map(|option| option.strip_prefix("rename="));
        match (renamed, own.split_once('_').filter(|_| is_camel)) {
            _ if options.iter().any(|option| option == "skip" || option == "flatten") => None,
            (Some(name), _) => Some(name.replace('"', "")),
            (None, Some((first, rest))) => {
                Some(rest.split('_').fold(first.into(), |all: String, it| all + &capital(it)))
            }
            (None, None) => Some(own),
        }
    };
    item.fields.iter().filter_map(name).collect()
}

#[test]
fn the_page_on_json_has_exactly_the_fields_of_the_plugins_output() -> Result<()> {
    let mut types = BTreeMap::new();
    for source in OUTPUT_SOURCES {
        for item in crate::sources(source)?.into_iter().flat_map(|(_, file)| file.items) {
            if let Item::Struct(item) = item
                && arguments(&item.attrs, "derive").iter().any(|it| it.ends_with("Serialize"))
            {
                types.insert(item.ident.to_string(), field_names(&item));
            }
        }
    }
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(PAGE);
    for part in std::fs::read_to_string(page)?.split("<!-- Fields of ").skip(1) {
        let (names, table) = part.split_once(" -->").context("a comment has no end")?;
        let rows = table.trim_start().lines().take_while(|line| line.starts_with('|'));
        let documented = rows.filter_map(|row| row.strip_prefix("| `")?.split('`').next());
        let mut printed = BTreeSet::new();
        for name in names.split(", ") {
            printed.extend(types.remove(name).with_context(|| format!("there is no type {name}"))?);
        }
        assert_eq!(BTreeSet::from_iter(documented.map(str::to_owned)), printed, "{PAGE}: {names}");
    }
    assert!(types.is_empty(), "{PAGE} has no table for {types:?}");
    Ok(())
}
