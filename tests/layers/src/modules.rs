//! The rules for modules: no circle between siblings, and no command that imports another.
//!
//! A module counts together with everything below it. A module and its own children are not
//! siblings, so they may import each other.

use std::collections::{BTreeMap, BTreeSet};

use crate::imports::Import;

type ModulePath<'a> = &'a [String];

/// For each module, the siblings that it imports, each with the first import that does so.
type Graph<'a> = BTreeMap<ModulePath<'a>, BTreeMap<ModulePath<'a>, &'a Import>>;

/// Describes each group of siblings that import each other, directly or through others.
pub fn circles(imports: &[Import]) -> Vec<String> {
    let graph = sibling_graph(imports);
    let reach = BTreeMap::from_iter(graph.keys().map(|&it| (it, reachable(&graph, it))));
    let groups = BTreeSet::from_iter(reach.iter().map(|(module, reached)| {
        let leads_back = |other: &_| reach.get(other).is_some_and(|it| it.contains(module));
        Vec::from_iter(reached.iter().copied().filter(leads_back))
    }));
    let describe = |group: &Vec<ModulePath>| {
        let names = Vec::from_iter(group.iter().map(|it| it.join("::")));
        let mut text = format!("an import circle between {}", names.join(", "));
        for from in group {
            for (to, import) in graph[from].iter().filter(|(to, _)| group.contains(to)) {
                text += &format!("\n  {} -> {}: {import}", from.join("::"), to.join("::"));
            }
        }
        text
    };
    (groups.iter().filter(|it| !it.is_empty()))
        .map(describe)
        .collect()
}

/// Describes each module of `commands` that imports another.
pub fn imports_between_commands(imports: &[Import]) -> Vec<String> {
    let mut findings = Vec::new();
    for (from, imported) in sibling_graph(imports) {
        if let [parent, command] = from
            && parent == "commands"
        {
            findings.extend(imported.iter().map(|(to, import)| {
                let other = to.join("::");
                format!("commands::{command} imports {other}; move what they share out of commands/\n  {import}")
            }));
        }
    }
    findings
}

fn sibling_graph(imports: &[Import]) -> Graph<'_> {
    let mut graph = Graph::new();
    for import in imports {
        let (from, to) = (&import.from, &import.to);
        // If one module contains the other, their paths have no differing segment.
        if let Some(place) = from.iter().zip(to).position(|(a, b)| a != b) {
            let imported = graph.entry(&from[..=place]).or_default();
            imported.entry(&to[..=place]).or_insert(import);
        }
    }
    graph
}

fn reachable<'a>(graph: &Graph<'a>, start: ModulePath<'a>) -> BTreeSet<ModulePath<'a>> {
    let (mut reached, mut queue) = (BTreeSet::new(), vec![start]);
    while let Some(module) = queue.pop() {
        let imported = graph.get(module).into_iter().flat_map(BTreeMap::keys);
        queue.extend(imported.filter(|&&next| reached.insert(next)));
    }
    reached
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::{imports::resolve, parse::read_crate};

    /// Applies a rule to a crate of these files, of which the first is its root.
    fn check(rule: fn(&[Import]) -> Vec<String>, files: &[(&str, &str)]) -> String {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = dir.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let modules = read_crate(&dir.path().join(files[0].0)).unwrap();
        let findings = rule(&resolve(&modules)).join("\n");
        findings.replace(&format!("{}/", dir.path().display()), "")
    }

    /// Whether this code in `b` closes a circle with `a`, which imports `b`.
    fn closes_circle(root: &str, b: &str) -> bool {
        let root = format!("mod a; mod b; {root}");
        let a = "use crate::b; pub struct A;";
        !check(circles, &[("lib.rs", &root), ("a.rs", a), ("b.rs", b)]).is_empty()
    }

    #[test]
    fn a_circle_names_its_files_and_imports_and_no_bystander() {
        let files = [
            ("lib.rs", "mod a; mod b; mod c; mod top; mod bottom {}"),
            ("a.rs", "use crate::{b::B, bottom};"),
            ("b.rs", "\nuse super::c::C;"),
            ("c.rs", "fn f() { crate::a::g() }"),
            ("top.rs", "use crate::a;"),
        ];
        let expected = "an import circle between a, b, c
  a -> b: a.rs:1: crate::b::B
  b -> c: b.rs:2: super::c::C
  c -> a: c.rs:1: crate::a::g";
        assert_eq!(check(circles, &files), expected);
    }

    #[test]
    fn every_way_to_name_a_module_counts() {
        for code in [
            "use crate::a::{self as other};",
            "use crate::a::*;",
            "fn f() { use super::a::A; }",
            "struct B(Vec<crate::a::A>);",
            "fn f() { println!(\"{}\", [super::a::g()]); }",
            "m! { use crate::{a::A}; }",
            "macro_rules! m { () => { $crate::a::g() } }",
            "struct B { #[arg(value_parser = crate::a::g)] x: u8 }",
            "struct B { #[serde(default = \"crate::a::g\")] x: u8 }",
            "mod inner { use super::super::a::A; }",
            "use super::*; fn f() { a::g() }",
            "#[cfg(not(test))] use crate::a::A;",
            "#[cfg(any(test, unix))] mod inner { use crate::a::A; }",
        ] {
            assert!(closes_circle("", code), "{code}");
        }
    }

    #[test]
    fn unit_tests_comments_strings_and_other_crates_do_not_count() {
        for code in [
            "#[cfg(test)] mod tests { use crate::a::A; }",
            "#[cfg(all(test, unix))] mod tests { use crate::a::A; }",
            "#[cfg(test)] mod in_a_file_that_is_not_read;",
            "#[cfg(test)] use crate::a::A;",
            "/// [`crate::a::A`]\nconst B: &str = \"crate::a::A\";",
            "use a::A; use ::a::B; use other::other;",
            "use super::*; fn f(a: u8) -> u8 { a }",
        ] {
            assert!(!closes_circle("", code), "{code}");
        }
    }

    #[test]
    fn a_re_export_hides_no_circle() {
        assert!(closes_circle("pub use a::A;", "use crate::A;"));
        assert!(closes_circle("use a::A as Other;", "use super::Other;"));
        assert!(closes_circle("pub use a::*;", "use crate::A;"));
        assert!(!closes_circle("use a::*; struct Own;", "use crate::Own;"));
        assert!(!closes_circle(
            "use a::*;",
            "use super::*; type B = String;"
        ));
    }

    #[test]
    fn a_folder_counts_with_everything_below_it_at_any_depth() {
        let files = [
            ("main.rs", "mod top;"),
            ("top/mod.rs", "mod a; #[path = \"other.rs\"] mod b;"),
            ("top/a.rs", "mod one; mod two;"),
            ("top/a/one.rs", "use crate::top::b::B;"),
            ("top/a/two.rs", ""),
            ("top/other.rs", "use super::a::two::Two;"),
        ];
        let found = check(circles, &files);
        assert!(found.contains("between top::a, top::b\n"), "{found}");
        assert!(found.contains("top/a/one.rs:1"), "{found}");
    }

    #[test]
    fn a_module_and_its_children_may_import_each_other() {
        let files = [
            ("lib.rs", "mod a; use a::A; struct Root;"),
            ("a/mod.rs", "mod child; use child::Child; pub struct A;"),
            ("a/child.rs", "use super::A; use crate::Root;"),
        ];
        assert_eq!(check(circles, &files), "");
    }

    #[test]
    fn a_command_may_not_import_another() {
        let with_deploy = |deploy| {
            let files = [
                ("main.rs", "mod commands; mod ops {}"),
                ("commands/mod.rs", "mod deploy; mod status {}"),
                ("commands/deploy.rs", deploy),
            ];
            check(imports_between_commands, &files)
        };
        let allowed = "use crate::ops; mod a { use super::b; } mod b {}";
        assert_eq!(with_deploy(allowed), "");
        let found = with_deploy("mod a { use crate::commands::status::show; }");
        assert!(found.starts_with("commands::deploy imports commands::status"));
        assert!(found.ends_with("commands/deploy.rs:1: crate::commands::status::show"));
    }
}
