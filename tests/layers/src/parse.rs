//! Reads a crate's source into its modules, with the names that each defines and the paths it uses.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use proc_macro2::{Ident, TokenStream, TokenTree};
use syn::{
    Attribute, Expr, Item, ItemMod, Lit, Meta, Token, UseTree,
    punctuated::Punctuated,
    visit::{self, Visit},
};

/// The segments of a path. A module's path starts at the crate's root, whose own path is empty.
pub type Segments = Vec<String>;

/// Every module of a crate, by its path. Code that only unit tests compile is left out.
pub type Modules = BTreeMap<Segments, Module>;

#[derive(Default)]
pub struct Module {
    pub file: PathBuf,
    /// The names of the module's types, functions and constants.
    pub defines: BTreeSet<String>,
    /// The names that `use` brings in, each with the path that it stands for.
    pub aliases: BTreeMap<String, Segments>,
    /// The paths that the module imports with `*`.
    pub globs: Vec<Segments>,
    /// Every path as it is written, with its line.
    pub paths: Vec<(Segments, usize)>,
}

/// Reads the crate whose root is this file.
pub fn read_crate(root: &Path) -> Result<Modules> {
    let mut modules = Modules::new();
    read_file(&mut modules, Vec::new(), root, &root.with_file_name(""))?;
    Ok(modules)
}

/// `folder` is where the files of the module's children are.
fn read_file(modules: &mut Modules, path: Segments, file: &Path, folder: &Path) -> Result<()> {
    let parse = || anyhow::Ok(syn::parse_file(&fs::read_to_string(file)?)?);
    let source = parse().with_context(|| format!("reading {}", file.display()))?;
    if is_test_only(&source.attrs) {
        return Ok(());
    }
    read_items(modules, path, file, folder, &source.items)
}

fn read_items(
    modules: &mut Modules,
    path: Segments,
    file: &Path,
    folder: &Path,
    items: &[Item],
) -> Result<()> {
    let mut module = Module {
        file: file.to_owned(),
        ..Module::default()
    };
    for item in items {
        let Item::Mod(child) = item else {
            module.defines.extend(name_of(item).map(Ident::to_string));
            module.visit_item(item);
            continue;
        };
        if is_test_only(&child.attrs) {
            continue;
        }
        let name = child.ident.to_string();
        let below = folder.join(name.trim_start_matches("r#"));
        let path = [path.as_slice(), &[name]].concat();
        if let Some((_, items)) = &child.content {
            read_items(modules, path, file, &below, items)?;
        } else if let Some(chosen) = path_attribute(child) {
            let chosen = file.with_file_name(chosen);
            read_file(modules, path, &chosen, &chosen.with_file_name(""))?;
        } else if below.join("mod.rs").exists() {
            read_file(modules, path, &below.join("mod.rs"), &below)?;
        } else {
            read_file(modules, path, &below.with_extension("rs"), &below)?;
        }
    }
    modules.insert(path, module);
    Ok(())
}

impl Module {
    fn add_use(&mut self, mut path: Segments, tree: &UseTree) {
        let (ident, alias) = match tree {
            UseTree::Path(next) => {
                path.push(next.ident.to_string());
                return self.add_use(path, &next.tree);
            }
            UseTree::Group(group) => {
                return (group.items.iter()).for_each(|tree| self.add_use(path.clone(), tree));
            }
            UseTree::Glob(glob) => {
                self.globs.push(path.clone());
                return self.paths.push((path, glob.star_token.span.start().line));
            }
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        if ident != "self" {
            path.push(ident.to_string());
        }
        if let Some(name) = alias.or_else(|| path.last().cloned()) {
            self.aliases.entry(name).or_insert_with(|| path.clone());
        }
        self.paths.push((path, ident.span().start().line));
    }

    /// Finds the paths in a macro call or an attribute, whose syntax only the macro knows.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let tokens = Vec::from_iter(tokens);
        let mut rest = tokens.as_slice();
        while let [first, tail @ ..] = rest {
            rest = tail;
            match first {
                TokenTree::Group(group) => self.add_tokens(group.stream()),
                TokenTree::Ident(ident) => {
                    let mut path = vec![ident.to_string()];
                    while let [TokenTree::Punct(a), TokenTree::Punct(b), next, tail @ ..] = rest
                        && [a.as_char(), b.as_char()] == [':', ':']
                    {
                        if let TokenTree::Ident(next) = next {
                            path.push(next.to_string());
                            rest = tail;
                            continue;
                        }
                        if let Ok(tree) = syn::parse2(next.clone().into()) {
                            self.add_use(path.clone(), &tree);
                        }
                        break;
                    }
                    // A lone word may be anything, such as a variant in a derive's options.
                    if path.len() > 1 {
                        self.paths.push((path, ident.span().start().line));
                    }
                }
                _ => {}
            }
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        if !is_test_only(attributes_of(item)) {
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        if !is_test_only(&method.attrs) {
            visit::visit_impl_item_fn(self, method);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if item.leading_colon.is_none() {
            self.add_use(Vec::new(), &item.tree);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = Vec::from_iter(path.segments.iter().map(|it| it.ident.to_string()));
        // A lone word in lower case is most often a local variable.
        let is_local = matches!(&segments[..], [word] if !word.starts_with(char::is_uppercase));
        if let (None, Some(first), false) = (&path.leading_colon, path.segments.first(), is_local) {
            self.paths.push((segments, first.ident.span().start().line));
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_tokens(call.tokens.clone());
    }

    fn visit_meta_list(&mut self, list: &syn::MetaList) {
        self.add_tokens(list.tokens.clone());
        // Serde takes paths as strings, as in `default = "crate::limits::timeout"`.
        for token in list.tokens.clone() {
            if let TokenTree::Literal(literal) = token
                && let Lit::Str(text) = Lit::new(literal)
                && let Ok(path) = text.parse::<syn::Path>()
                && path.segments.len() > 1
            {
                self.visit_path(&path);
            }
        }
    }
}

fn name_of(item: &Item) -> Option<&Ident> {
    Some(match item {
        Item::Const(it) => &it.ident,
        Item::Enum(it) => &it.ident,
        Item::Fn(it) => &it.sig.ident,
        Item::Static(it) => &it.ident,
        Item::Struct(it) => &it.ident,
        Item::Trait(it) => &it.ident,
        Item::Type(it) => &it.ident,
        _ => return None,
    })
}

fn attributes_of(item: &Item) -> &[Attribute] {
    match item {
        Item::Const(it) => &it.attrs,
        Item::Enum(it) => &it.attrs,
        Item::Fn(it) => &it.attrs,
        Item::Impl(it) => &it.attrs,
        Item::Macro(it) => &it.attrs,
        Item::Mod(it) => &it.attrs,
        Item::Static(it) => &it.attrs,
        Item::Struct(it) => &it.attrs,
        Item::Trait(it) => &it.attrs,
        Item::Type(it) => &it.attrs,
        Item::Use(it) => &it.attrs,
        _ => &[],
    }
}

/// Whether one of the attributes is `cfg(test)` or `cfg(all(test, ...))`.
fn is_test_only(attributes: &[Attribute]) -> bool {
    fn needs_test(condition: &Meta) -> bool {
        match condition {
            Meta::List(list) if list.path.is_ident("all") => list
                .parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)
                .is_ok_and(|parts| parts.iter().any(needs_test)),
            other => other.path().is_ident("test"),
        }
    }
    let mut conditions = attributes.iter().filter(|it| it.path().is_ident("cfg"));
    conditions.any(|it| it.parse_args().is_ok_and(|it| needs_test(&it)))
}

fn path_attribute(module: &ItemMod) -> Option<String> {
    let attribute = module.attrs.iter().find(|it| it.path().is_ident("path"))?;
    match &attribute.meta.require_name_value().ok()?.value {
        Expr::Lit(syn::ExprLit {
            lit: Lit::Str(text),
            ..
        }) => Some(text.value()),
        _ => None,
    }
}
