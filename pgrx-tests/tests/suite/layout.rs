//! The source keeps to the layout that docs/architecture.md describes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::Visit;
use syn::{Item, UseTree, Visibility};

/// A module or an item, from the crate's root.
type Name = Vec<String>;

/// Each imports only from those after it.
const LAYERS: &[&str] = &[
    "tests", "api", "ddl", "policy", "reaper", "hide", "copies", "expire", "holds", "catalog", "shared", "settings",
    "engine", "pg", "domain", "base",
];

#[derive(Default)]
struct Source {
    texts: BTreeMap<Name, String>,
    /// What each module names of the crate.
    imports: Vec<(Name, Name)>,
    reexports: BTreeMap<Name, Name>,
}

fn leaves(tree: &UseTree, mut prefix: Name, found: &mut Vec<Name>) {
    match tree {
        UseTree::Path(path) => {
            prefix.push(path.ident.to_string());
            leaves(&path.tree, prefix, found);
        }
        UseTree::Group(group) => group.items.iter().for_each(|item| leaves(item, prefix.clone(), found)),
        UseTree::Name(syn::UseName { ident }) | UseTree::Rename(syn::UseRename { ident, .. }) => {
            prefix.extend((ident != "self").then(|| ident.to_string()));
            found.push(prefix);
        }
        UseTree::Glob(_) => found.push(prefix),
    }
}

/// The paths in a file's code, its unit tests aside.
struct Paths(Vec<Name>);

impl Visit<'_> for Paths {
    fn visit_path(&mut self, path: &syn::Path) {
        self.0.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}
    fn visit_visibility(&mut self, _: &Visibility) {}
}

impl Source {
    fn read() -> Self {
        let mut source = Self::default();
        source.add(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../src/lib.rs"), Vec::new());
        source
    }

    fn add(&mut self, file: &Path, module: Name) {
        let text = fs::read_to_string(file).unwrap();
        let syntax = syn::parse_file(&text).unwrap();
        let mut children = Vec::new();
        for item in &syntax.items {
            if let Item::Mod(child @ syn::ItemMod { content: None, .. }) = item {
                let name = child.ident.to_string();
                let files = [format!("{name}.rs"), format!("{name}/mod.rs")].map(|name| file.with_file_name(name));
                self.add(
                    files.iter().find(|file| file.exists()).unwrap(),
                    [&module[..], std::slice::from_ref(&name)].concat(),
                );
                children.push(name);
            }
        }
        let absolute = |path: &Name| match path[0].as_str() {
            "crate" => Some(path[1..].to_vec()),
            "self" if path.len() > 1 => Some([&module[..], &path[1..]].concat()),
            "super" => Some([&module[..module.len() - 1], &path[1..]].concat()),
            _ => (path.len() > 1 && children.contains(&path[0])).then(|| [&module[..], path].concat()),
        };
        let mut named = Paths(Vec::new());
        named.visit_file(&syntax);
        for item in &syntax.items {
            let Item::Use(import) = item else { continue };
            let mut found = Vec::new();
            leaves(&import.tree, Vec::new(), &mut found);
            if matches!(import.vis, Visibility::Inherited) {
                named.0.extend(found);
                continue;
            }
            for origin in found.iter().filter_map(absolute) {
                self.reexports.insert([&module[..], &origin[origin.len() - 1..]].concat(), origin);
            }
        }
        self.imports.extend(named.0.iter().filter_map(absolute).map(|target| (module.clone(), target)));
        self.texts.insert(module, text);
    }

    /// The module whose file defines the item.
    fn home(&self, item: &[String]) -> Name {
        let is_reexport = |name: &[String]| self.reexports.contains_key(name) && !self.texts.contains_key(name);
        if let Some(length) = (1..=item.len()).find(|&length| is_reexport(&item[..length])) {
            return self.home(&[&self.reexports[&item[..length]][..], &item[length..]].concat());
        }
        (0..=item.len()).rev().map(|length| item[..length].to_vec()).find(|name| self.texts.contains_key(name)).unwrap()
    }

    /// Each import, between the two files or folders of one folder that it joins. A `mod.rs` counts as a file.
    fn edges(&self) -> BTreeSet<(Name, Name)> {
        let edges = self.imports.iter().map(|(from, item)| {
            let to = self.home(item);
            let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
            (from.iter().take(shared + 1).cloned().collect(), to.into_iter().take(shared + 1).collect())
        });
        edges.filter(|(from, to)| from != to).collect()
    }
}

#[test]
fn imports_run_one_way() {
    let mut edges = Source::read().edges();
    assert!(edges.len() > 100, "{edges:?}");
    let rank = |name: &Name| LAYERS.iter().position(|layer| *layer == name[0]).unwrap();
    for (from, to) in edges.iter().filter(|(from, to)| from.len() == 1 && to.len() == 1) {
        assert!(rank(from) < rank(to) && (from[0] != "pg" || to[0] == "base"), "{from:?} imports {to:?}");
    }
    // An edge from a module that nothing imports, or to one that imports nothing, is in no cycle.
    while let Some(free) = edges
        .iter()
        .find(|(from, to)| edges.iter().all(|edge| edge.1 != *from) || edges.iter().all(|edge| edge.0 != *to))
    {
        edges.remove(&free.clone());
    }
    assert!(edges.is_empty(), "these imports form cycles: {edges:?}");
}

#[test]
fn each_layer_keeps_to_its_own_business() {
    let source = Source::read();
    assert_eq!(source.texts[&Vec::new()].matches("allow(unsafe_code)").count(), 2);
    for (module, text) in source.texts.iter().filter(|(module, _)| !module.is_empty()) {
        let forbidden: &[&str] = match module[0].as_str() {
            "pg" => &["ttl", "expir", "stamp ", "policy", "reaper"],
            "engine" => &[],
            "base" => &["pgrx", "expir", "policy"],
            "domain" => &["pgrx", "unsafe"],
            _ => &["unsafe"],
        };
        // A server process has one thread, which `Global` relies on.
        for word in forbidden.iter().chain(&["thread::spawn", "thread::scope", "thread::Builder"]) {
            let found = text.match_indices(word).any(|(at, _)| !text[..at].ends_with(char::is_alphabetic));
            assert!(!found, "{module:?} mentions {word}");
        }
        // Whoever stops an unwinding has to restore the server's state, as `error::catch` does.
        assert!(!text.contains("catch_unwind") || module.ends_with(&["sys".into(), "error".into()]), "{module:?}");
    }
}
