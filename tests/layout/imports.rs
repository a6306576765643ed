//! Which module of a crate uses which other, leaving out tests.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use syn::UseTree;
use syn::visit::{self, Visit};

const TEST_MODULES: [&str; 4] = ["tests", "testing", "properties", "mock"];

pub(crate) type ModulePath = Vec<String>;

#[derive(Debug, PartialEq)]
pub(crate) struct Import {
    pub(crate) from: ModulePath,
    /// The module that defines the item, whichever others export it again.
    pub(crate) to: ModulePath,
}

pub(crate) fn of_crate(files: &[(PathBuf, syn::File)]) -> Vec<Import> {
    let mut found = PathCollector::default();
    let mut modules = BTreeSet::new();
    for (path, file) in files {
        found.module = module_of(path);
        if !found.module.iter().any(|name| TEST_MODULES.contains(&name.as_str())) {
            modules.insert(found.module.clone());
            found.visit_file(file);
        }
    }
    let resolve = |(from, path): &(ModulePath, ModulePath)| {
        let (mut to, mut rest) = (from.clone(), path.clone());
        while !rest.is_empty() {
            let name = rest.remove(0);
            let child = [&to[..], std::slice::from_ref(&name)].concat();
            match name.as_str() {
                "crate" => to.clear(),
                "super" => drop(to.pop()),
                "self" => {}
                _ if modules.contains(&child) => to = child,
                _ => match found.imported.get(&child).filter(|it| it[0] != name) {
                    Some(origin) => rest = [&origin[..], &rest].concat(),
                    None => break,
                },
            }
        }
        Import { from: from.clone(), to }
    };
    found.paths.iter().map(resolve).filter(|it| !it.to.is_empty()).collect()
}

fn module_of(file: &Path) -> ModulePath {
    let file = file.with_extension("");
    let names = file.iter().map(|name| name.to_string_lossy().into_owned());
    names.filter(|name| name != "mod" && name != "lib").collect()
}

#[derive(Default)]
struct PathCollector {
    module: ModulePath,
    /// Each path as it is written, with the module that it stands in.
    paths: Vec<(ModulePath, ModulePath)>,
    /// The written path of each name that a module has imported.
    imported: BTreeMap<ModulePath, ModulePath>,
}

impl PathCollector {
    fn add_use(&mut self, prefix: &[String], tree: &UseTree) {
        let join = |start: &[String], name: &syn::Ident| [start, &[name.to_string()]].concat();
        let (path, name) = match tree {
            UseTree::Path(it) => return self.add_use(&join(prefix, &it.ident), &it.tree),
            UseTree::Group(it) => return it.items.iter().for_each(|it| self.add_use(prefix, it)),
            UseTree::Glob(_) => return self.paths.push((self.module.clone(), prefix.to_vec())),
            UseTree::Name(it) => (join(prefix, &it.ident), &it.ident),
            UseTree::Rename(it) => (join(prefix, &it.ident), &it.rename),
        };
        self.imported.insert(join(&self.module, name), path.clone());
        self.paths.push((self.module.clone(), path));
    }
}

impl Visit<'_> for PathCollector {
    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        if module.ident != "tests" {
            visit::visit_item_mod(self, module);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(&[], &item.tree);
    }

    /// `pub(in crate::a)` names a module without using it.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            let names = path.segments.iter().map(|it| it.ident.to_string());
            self.paths.push((self.module.clone(), names.collect()));
        }
        visit::visit_path(self, path);
    }
}
