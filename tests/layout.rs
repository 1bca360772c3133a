//! Holds the source to the rules of `docs/architecture.md` that the compiler cannot check.
#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The path of a module, starting with the source folder of its crate.
type Module = Vec<String>;

/// The words and punctuation of each module, without comments, strings and unit tests.
type Sources = BTreeMap<Module, Vec<String>>;

const BACKENDS: [&str; 5] = ["src/frr", "src/kernel", "src/openflow", "src/openstack", "src/ovsdb"];
const ROLES: [&str; 5] = ["src/node", "src/lb", "reconcilers/bgp", "reconcilers/lb", "reconcilers/settings"];

/// The modules that may name a driver, a method or a mode.
const KNOW_THE_MODE: [&str; 3] = ["reconcilers/bgp/methods", "reconcilers/settings", "src/config"];

fn sources() -> Sources {
    let (root, mut sources) = (Path::new(env!("CARGO_MANIFEST_DIR")), Sources::new());
    read_folder(&root.join("src"), &["src".to_owned()], &mut sources);
    read_folder(&root.join("reconcilers/src"), &["reconcilers".to_owned()], &mut sources);
    sources
}

fn read_folder(folder: &Path, parent: &[String], sources: &mut Sources) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let module = match path.file_stem().unwrap().to_str().unwrap() {
            "tests" | "main" => continue,
            "mod" | "lib" => parent.to_vec(),
            name => [parent, &[name.to_owned()]].concat(),
        };
        if path.is_dir() {
            read_folder(&path, &module, sources);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            sources.insert(module, tokens(&fs::read_to_string(&path).unwrap()));
        }
    }
}

fn tokens(source: &str) -> Vec<String> {
    let mut rest = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let mut tokens = Vec::new();
    while let Some(first) = rest.chars().next() {
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        let (length, is_code) = match first {
            _ if rest.starts_with("//") => (rest.find('\n').unwrap_or(rest.len()), false),
            _ if rest.starts_with("r#\"") => (rest[3..].find("\"#").unwrap() + 5, false),
            _ if rest.starts_with("br#\"") => (1, false),
            _ if rest.starts_with("r\"") => (rest[2..].find('"').unwrap() + 3, false),
            _ if rest.starts_with("'\"'") => (3, false),
            _ if rest.starts_with("'\\\"'") => (4, false),
            _ if rest.starts_with("::") => (2, true),
            '"' => (string_length(rest), false),
            _ if is_word(first) => (rest.find(|c| !is_word(c)).unwrap_or(rest.len()), true),
            _ => (first.len_utf8(), !first.is_whitespace()),
        };
        tokens.extend(is_code.then(|| rest[..length].to_owned()));
        rest = &rest[length..];
    }
    tokens
}

fn string_length(text: &str) -> usize {
    let mut at = 1;
    while text.as_bytes()[at] != b'"' {
        at += if text.as_bytes()[at] == b'\\' { 2 } else { 1 };
    }
    at + 1
}

/// Reads the path or the tree of paths at the start of `tokens` into `paths`, and returns what follows it.
fn read_paths<'a>(mut tokens: &'a [String], mut path: Module, paths: &mut Vec<Module>) -> &'a [String] {
    while let [word, rest @ ..] = tokens {
        tokens = rest;
        match word.as_str() {
            "{" => {
                while tokens[0] != "}" {
                    tokens = read_paths(tokens, path.clone(), paths);
                    tokens = &tokens[tokens.iter().position(|it| it == "," || it == "}").unwrap()..];
                    tokens = &tokens[usize::from(tokens[0] == ",")..];
                }
                return &tokens[1..];
            }
            "self" => {}
            "crate" => path.truncate(1),
            "super" => drop(path.pop()),
            _ => path.push(word.clone()),
        }
        match tokens {
            [separator, rest @ ..] if separator == "::" => tokens = rest,
            _ => break,
        }
    }
    paths.push(path);
    tokens
}

/// Returns the paths within our two crates that a module names.
fn paths(module: &Module, mut tokens: &[String]) -> Vec<Module> {
    let mut paths = Vec::new();
    while let [word, next, ..] = tokens {
        tokens = match (word.as_str(), next.as_str()) {
            // The path in `pub(in ...)` is no import.
            ("(", "in") => &tokens[3..],
            ("crate" | "super" | "self", "::") => read_paths(tokens, module.clone(), &mut paths),
            ("reconcilers", "::") => read_paths(tokens, Vec::new(), &mut paths),
            _ => &tokens[1..],
        };
    }
    paths
}

/// Finds, among the children of each module, the circles of imports that pass through a folder. A module counts as
/// importing all its children, so a folder may use nothing from its parent's `mod.rs`.
fn circles(sources: &Sources) -> Vec<String> {
    let mut imports = BTreeMap::<&[String], BTreeMap<&[String], &[String]>>::new();
    let mut folders = BTreeSet::new();
    for (module, tokens) in sources {
        let parent = &module[..module.len() - 1];
        imports.entry(parent).or_default().insert(module, parent);
        folders.extend((parent.len() > 1).then_some(parent));
        for path in paths(module, tokens).iter().filter(|path| path[0] == module[0]) {
            let target = sources.keys().rfind(|candidate| path.starts_with(candidate)).unwrap();
            let depth = module.iter().zip(target).take_while(|(a, b)| a == b).count() + 1;
            let (from, to) = (&module[..depth.min(module.len())], &target[..depth.min(target.len())]);
            imports.entry(from).or_default().insert(to, module);
        }
    }
    let circle = |folder: &[String]| {
        let mut routes = vec![(folder, String::new())];
        let (mut seen, mut next) = (BTreeSet::new(), 0);
        while let Some((from, route)) = routes.get(next).cloned() {
            next += 1;
            for (&to, importer) in imports.get(from).into_iter().flatten() {
                let route = format!("{route}{} imports {}; ", importer.join("/"), to.join("/"));
                if to == folder && from != folder {
                    return Some(route);
                }
                let is_inside = to.starts_with(folder);
                routes.extend((!is_inside && seen.insert(to)).then_some((to, route)));
            }
        }
        None
    };
    folders.into_iter().filter_map(circle).collect()
}

fn is_among(path: &[String], folders: &[&str]) -> bool {
    folders.iter().any(|folder| format!("{}/", path.join("/")).starts_with(&format!("{folder}/")))
}

fn assert_none(rule: &str, breaches: &[String]) {
    assert!(breaches.is_empty(), "{rule}:\n{}", breaches.join("\n"));
}

#[test]
fn no_two_folders_import_each_other() {
    assert_none("imports must point one way", &circles(&sources()));
}

#[test]
fn a_circle_is_found_however_its_imports_are_written() {
    let circles_with = |import: &str| {
        let modules = [
            ("src", ""),
            ("src/a", ""),
            ("src/a/x", "use crate::b::Thing;"),
            ("src/b", ""),
            ("src/b/y", import),
            ("src/c", "use crate::a;"),
        ];
        let source = |(name, text): (&str, &str)| (name.split('/').map(String::from).collect(), tokens(text));
        circles(&modules.into_iter().map(source).collect()).len()
    };
    for import in [
        "use crate::a::x::Thing;",
        "use crate::{b::{self as me}, a::{x, Other}};",
        "fn f() { g('\"'); super::super::a::h() }",
        "use crate::c;",
        "use crate::DefinedAtTheTop;",
    ] {
        assert_eq!(circles_with(import), 2, "{import}");
    }
    for harmless in ["use super::Thing;", "// See crate::a.", r#"const A: &str = "\" crate::a";"#] {
        assert_eq!(circles_with(harmless), 0, "{harmless}");
    }
}

#[test]
fn backends_know_no_role() {
    let mut breaches = Vec::new();
    for (module, tokens) in sources().iter().filter(|(module, _)| is_among(module, &BACKENDS)) {
        let of_roles = paths(module, tokens).into_iter().filter(|path| is_among(path, &ROLES));
        breaches.extend(of_roles.map(|path| format!("{} imports {}", module.join("/"), path.join("::"))));
    }
    assert_none("a backend must be given what it needs as data", &breaches);
}

#[test]
fn only_the_methods_and_the_configuration_know_the_mode() {
    let mut breaches = Vec::new();
    for (module, tokens) in sources().iter().filter(|(module, _)| !is_among(module, &KNOW_THE_MODE)) {
        let imports_it = paths(module, tokens).iter().any(|path| {
            matches!(&path[..], [.., settings, name]
                if settings == "settings" && ["Mode", "Driver", "ExposingMethod"].contains(&name.as_str()))
        });
        let reads = [
            "settings.driver",
            "settings.method",
            "config.driver",
            "config.exposing_method",
            "settings.mode",
        ];
        let reads_it = tokens.windows(3).any(|three| reads.contains(&three.concat().as_str()));
        breaches.extend((imports_it || reads_it).then(|| module.join("/")));
    }
    assert_none("ask the method's profile instead", &breaches);
}
