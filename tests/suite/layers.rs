//! The order of the library's layers, which `docs/architecture.md` shows, as the source really has it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// A module may use only those in earlier rows.
const LAYERS: &[&[&str]] = &[
    &["error", "limits", "options", "order"],
    &["host", "tensor"],
    &["graph", "identity"],
    &["media", "reference"],
    &["passes"],
    &["autodiff", "plan"],
    &["model"],
    &["cpu", "doubles", "gpu", "objective"],
    &["engine"],
    &["search"],
    &["data"],
    &["tasks"],
    &["benchmark"],
];

/// What only `host` may name.
const PLATFORM: [&str; 11] = [
    "std::env",
    "std::fs",
    "std::os",
    "std::process",
    "std::thread::Builder",
    "std::thread::sleep",
    "std::thread::spawn",
    "std::time::Instant",
    "pollster::",
    "rayon::",
    "tempfile::",
];

/// A module's path below the crate's root.
type Module = Vec<String>;

/// The code of each of the library's modules, without comments and tests.
fn modules() -> BTreeMap<Module, String> {
    fn add(folder: &Path, parent: &[String], modules: &mut BTreeMap<Module, String>) {
        for entry in folder.read_dir().unwrap() {
            let path = entry.unwrap().path();
            let name = path.file_stem().unwrap().to_str().unwrap();
            let module = match name {
                "bin" | "tests" => continue,
                "lib" | "mod" => parent.to_vec(),
                _ => [parent, &[name.into()]].concat(),
            };
            if path.is_dir() {
                add(&path, &module, modules);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let text = std::fs::read_to_string(&path).unwrap();
                let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
                let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
                modules.insert(module, lines.collect::<Vec<_>>().join("\n"));
            }
        }
    }
    let mut modules = BTreeMap::new();
    add(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut modules);
    modules
}

/// Every path in `code` that begins with one of `roots`. One with braces stands for a path for each of its items.
fn paths(code: &str, roots: &[&str]) -> Vec<String> {
    let is_in_a_path = |c: char| c.is_alphanumeric() || c == '_' || c == ':';
    let mut found = Vec::new();
    for (start, _) in roots.iter().flat_map(|root| code.match_indices(root)) {
        if code[..start].ends_with(is_in_a_path) {
            continue;
        }
        let (path, rest) = code[start..].split_at(code[start..].find(|c| !is_in_a_path(c)).unwrap_or(0));
        match rest.strip_prefix('{').and_then(|items| items.split_once('}')) {
            Some((items, _)) => found.extend(items.split(',').map(|item| format!("{path}{}", item.trim()))),
            None => found.push(path.into()),
        }
    }
    found
}

/// For each module, the modules with the same parent that it or any module inside it names.
fn uses_among_siblings() -> BTreeMap<Module, BTreeSet<Module>> {
    let modules = modules();
    let mut uses = BTreeMap::<Module, BTreeSet<Module>>::new();
    for (module, code) in &modules {
        for path in paths(code, &["crate::", "super::"]) {
            let mut used = module.clone();
            for part in path.split("::") {
                match part {
                    "crate" => used.clear(),
                    "super" => drop(used.pop()),
                    name => used.push(name.into()),
                }
            }
            let depth = module.iter().zip(&used).take_while(|(own, other)| own == other).count();
            if let (Some(user), Some(used)) = (module.get(..=depth), used.get(..=depth))
                && modules.contains_key(used)
            {
                uses.entry(user.to_vec()).or_default().insert(used.to_vec());
            }
        }
    }
    uses
}

#[test]
fn each_layer_uses_only_those_below_it() {
    let row = |module: &Module| {
        let row = LAYERS.iter().position(|row| row.contains(&module[0].as_str()));
        row.unwrap_or_else(|| panic!("`{}` has no place among the layers", module[0]))
    };
    let uses = uses_among_siblings();
    assert!(uses[&vec!["tasks".to_owned()]].contains(&vec!["search".to_owned()]), "the imports were not found");
    for (user, used) in uses.iter().filter(|(user, _)| user.len() == 1) {
        for used in used {
            assert!(row(used) < row(user), "`{}` uses `{}`", user[0], used[0]);
        }
    }
}

/// Through the public names at the crate's root, a layer could reach any other unseen.
#[test]
fn only_the_top_layers_use_the_names_at_the_root() {
    for (module, code) in modules() {
        let is_at_the_top = module.first().is_none_or(|layer| ["benchmark", "data", "tasks"].contains(&layer.as_str()));
        let is_a_root_name = |path: &String| path["crate::".len()..].starts_with(char::is_uppercase);
        let names: Vec<_> = paths(&code, &["crate::"]).into_iter().filter(is_a_root_name).collect();
        assert!(is_at_the_top || names.is_empty(), "{} uses {names:?}", module.join("/"));
    }
}

#[test]
fn no_modules_use_each_other_in_a_circle() {
    // Whatever uses nothing that is left, or is used by nothing that is left, is in no circle.
    let mut left = uses_among_siblings();
    loop {
        let users: BTreeSet<Module> = left.keys().cloned().collect();
        let used: BTreeSet<Module> = left.values().flatten().cloned().collect();
        left.retain(|module, uses| used.contains(module) && !uses.is_disjoint(&users));
        if left.len() == users.len() {
            break;
        }
    }
    let names: Vec<_> = left.keys().map(|module| module.join("/")).collect();
    assert!(names.is_empty(), "these use each other in circles: {names:#?}");
}

#[test]
fn only_host_knows_the_platform() {
    let mut faults = Vec::new();
    for (module, code) in modules().iter().filter(|(module, _)| module.first().is_none_or(|layer| layer != "host")) {
        let named = paths(code, &["std::", "pollster::", "rayon::", "tempfile::"]);
        let forbidden = named.iter().filter(|path| PLATFORM.iter().any(|name| path.starts_with(name)));
        faults.extend(forbidden.map(|path| format!("{} names {path}", module.join("/"))));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
