//! Resolves the paths that modules use to the modules that they lead to.

use std::{collections::BTreeSet, fmt, path::PathBuf};

use crate::parse::{Modules, Segments};

/// One module's use of another, by a `use` or by a path in its code.
pub struct Import {
    pub from: Segments,
    pub to: Segments,
    file: PathBuf,
    line: usize,
    written: String,
}

impl fmt::Display for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}", self.file.display(), self.line, self.written)
    }
}

/// Lists a crate's imports. A re-export is followed to its source, so it cannot hide a circle.
pub fn resolve(modules: &Modules) -> Vec<Import> {
    let mut imports = Vec::new();
    for (from, module) in modules {
        for (path, line) in &module.paths {
            let mut resolver = Resolver {
                modules,
                reached: BTreeSet::new(),
                open: Vec::new(),
            };
            resolver.follow(from, path);
            imports.extend(resolver.reached.into_iter().map(|to| Import {
                from: from.clone(),
                to,
                file: module.file.clone(),
                line: *line,
                written: path.join("::"),
            }));
        }
    }
    imports
}

enum Target {
    Module(Segments),
    /// An item of this crate, or anything that `use` took from another crate.
    Item,
}

struct Resolver<'a> {
    modules: &'a Modules,
    /// The modules that the path has led through.
    reached: BTreeSet<Segments>,
    /// The look-ups in progress. Globs, and `use x::x`, would otherwise recurse for ever.
    open: Vec<(Segments, String)>,
}

impl Resolver<'_> {
    /// Returns `None` if the path leads out of the crate.
    fn follow(&mut self, from: &Segments, path: &[String]) -> Option<Target> {
        let mut at = from.clone();
        for name in path {
            match name.as_str() {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                _ => match self.look_up(&at, name)? {
                    Target::Module(next) => at = next,
                    Target::Item => return Some(Target::Item),
                },
            }
            self.reached.insert(at.clone());
        }
        Some(Target::Module(at))
    }

    fn look_up(&mut self, at: &Segments, name: &String) -> Option<Target> {
        let module = self.modules.get(at)?;
        let child = [at.as_slice(), std::slice::from_ref(name)].concat();
        if self.modules.contains_key(&child) {
            return Some(Target::Module(child));
        }
        if module.defines.contains(name) {
            return Some(Target::Item);
        }
        let key = (at.clone(), name.clone());
        if self.open.contains(&key) {
            return None;
        }
        self.open.push(key);
        let found = match module.aliases.get(name) {
            Some(path) => self.follow(at, path).or(Some(Target::Item)),
            None => module.globs.iter().find_map(|glob| {
                let before = self.reached.clone();
                let found = self.follow(at, &[glob, std::slice::from_ref(name)].concat());
                // A glob that does not have the name was not used by this path.
                if found.is_none() {
                    self.reached = before;
                }
                found
            }),
        };
        self.open.pop();
        found
    }
}
