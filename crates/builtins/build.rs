//! Indexes `library/`, so that finding a built-in at run time is a binary search.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

#[path = "src/template.rs"]
mod template;

const SETS: &[(&str, &str)] = &[
    ("*signed", "int long short char"),
    ("*unsigned", "uint ulong ushort uchar"),
    ("*integer", "*signed *unsigned"),
    ("*real", "float double half"),
    ("*number", "*integer *real"),
    ("*vector", "2 3 4 8 16"),
    ("*all", "1 *vector"),
    ("*image", "image2d=2 image3d=4 image1d image1d_buffer image1d_array=2 image2d_array=4"),
    ("*writable", "global local private generic"),
    ("*readable", "*writable constant"),
];

/// The size of `index::WordChoice`.
const MAX_VARIABLES: usize = 8;

type WordChoice = [u8; MAX_VARIABLES];

struct Variable {
    name: String,
    words: Vec<String>,
}

#[derive(Default)]
struct Index {
    /// The variables of each `@` line.
    scopes: Vec<Vec<Variable>>,
    /// Each an `index::Family`, as Rust.
    families: Vec<String>,
    names: BTreeMap<String, Vec<(usize, WordChoice)>>,
}

fn main() {
    println!("cargo::rerun-if-changed=library");
    let mut index = Index::default();
    let mut directories = sorted_entries(Path::new("library"));
    // The first of two equal overloads wins, so overrides come first.
    directories.sort_by_key(|directory| directory.ends_with("generic"));
    for directory in directories {
        index.add_tree(&directory, &directory.file_name().unwrap().to_string_lossy());
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap()).join("index.rs");
    fs::write(out, index.to_rust()).unwrap();
}

fn sorted_entries(directory: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(directory).unwrap().map(|e| e.unwrap().path()).collect();
    paths.sort();
    paths
}

fn words(list: &str) -> Vec<String> {
    let expand = |word: &str| match SETS.iter().find(|(name, _)| *name == word) {
        Some((_, set)) => words(set),
        None => vec![word.to_owned()],
    };
    list.split_whitespace().flat_map(expand).collect()
}

/// Splits `const global $T *p` into its type and its name.
fn split_declaration(text: &str) -> (&str, &str) {
    let text = text.trim();
    let name = text.rfind([' ', '*']).unwrap_or_else(|| panic!("`{text}` needs a name")) + 1;
    (text[..name].trim(), &text[name..])
}

/// A bit for each of `variables` that `text` refers to.
fn variables_in(mut text: &str, variables: &[Variable]) -> u8 {
    let mut mask = 0;
    while let Some((_, reference, rest)) = template::next_reference(text) {
        let names = match template::split(reference, b'.').0 {
            "V" | "I" | "U" | "R" => vec!["T", "N"],
            name => vec![name],
        };
        for name in names {
            let position = variables.iter().position(|variable| variable.name == name);
            mask |= 1 << position.unwrap_or_else(|| panic!("`{text}`: `{name}` is not declared"));
        }
        text = rest;
    }
    mask
}

/// Drops the indentation, and spells out the sets in a test.
fn tidy_line(line: &str) -> String {
    match line.trim().split_once(':') {
        Some((test, list)) if test.starts_with('#') => format!("{test}:{}", words(list).join(" ")),
        _ => line.trim().to_owned(),
    }
}

impl Index {
    fn add_tree(&mut self, path: &Path, flavour: &str) {
        if path.is_dir() {
            sorted_entries(path).iter().for_each(|entry| self.add_tree(entry, flavour));
        } else if path.extension().is_some_and(|extension| extension == "cl") {
            self.add_file(&fs::read_to_string(path).unwrap(), flavour);
        }
    }

    fn add_file(&mut self, text: &str, flavour: &str) {
        let mut items = vec![String::from("@")];
        for line in text.lines().map(|line| line.split("//").next().unwrap().trim_end()) {
            if line.starts_with([' ', '}', '#']) {
                write!(items.last_mut().unwrap(), "\n{}", tidy_line(line)).unwrap();
            } else if !line.is_empty() {
                items.push(line.to_owned());
            }
        }
        for item in items {
            match item.strip_prefix('@') {
                Some(variables) => self.add_scope(variables),
                None => self.add_family(&item, flavour),
            }
        }
    }

    fn add_scope(&mut self, line: &str) {
        let declarations = line.split(';').filter_map(|declaration| declaration.split_once(':'));
        let variables: Vec<_> = declarations
            .map(|(name, list)| Variable { name: name.trim().to_owned(), words: words(list) })
            .collect();
        assert!(variables.len() <= MAX_VARIABLES, "`{line}` has too many variables");
        self.scopes.push(variables);
    }

    fn add_family(&mut self, text: &str, flavour: &str) {
        let (head, params, body) = text
            .split_once('(')
            .and_then(|(head, rest)| rest.split_once(')').map(|(p, body)| (head, p, body.trim())))
            .unwrap_or_else(|| panic!("`{text}` is not a definition"));
        let (result, name) = split_declaration(head);
        let scope = self.scopes.len() - 1;
        let variables = &self.scopes[scope];

        let in_name = variables_in(name, variables);
        let mut bound = in_name;
        let mut param_list = String::new();
        for param in params.split(',').filter(|param| !matches!(param.trim(), "" | "void")) {
            let (ty, name) = split_declaration(param);
            let binds = variables_in(ty, variables) & !bound;
            bound |= binds;
            write!(param_list, "Param {{ ty: {ty:?}, name: {name:?}, binds: {binds} }},").unwrap();
        }

        let mut choices = vec![WordChoice::default()];
        for (at, variable) in variables.iter().enumerate().filter(|(i, _)| in_name >> i & 1 == 1) {
            let with_word = |mut choice: WordChoice, word: usize| {
                choice[at] = word as u8;
                choice
            };
            choices = (choices.iter())
                .flat_map(|&choice| (0..variable.words.len()).map(move |w| with_word(choice, w)))
                .collect();
        }
        for choice in choices {
            let word_of = |name: &str| {
                let at = variables.iter().position(|variable| variable.name == name).unwrap();
                variables[at].words[usize::from(choice[at])].as_str()
            };
            let mut expanded = String::new();
            template::expand(name, &word_of, &mut expanded);
            self.names.entry(expanded).or_default().push((self.families.len(), choice));
        }
        self.families.push(format!(
            "Family {{ flavour: {flavour:?}, variables: SCOPES[{scope}], result: {result:?}, \
             params: &[{param_list}], body: {body:?} }}"
        ));
    }

    fn to_rust(&self) -> String {
        let mut out = format!("static SCOPES: [&[Variable]; {}] = [\n", self.scopes.len());
        for scope in &self.scopes {
            let variable =
                |v: &Variable| format!("Variable {{ name: {:?}, words: &{:?} }},", v.name, v.words);
            writeln!(out, "&[{}],", scope.iter().map(variable).collect::<String>()).unwrap();
        }
        let families = self.families.join(",\n");
        writeln!(out, "];\nstatic FAMILIES: &[Family] = &[\n{families}\n];").unwrap();
        out.push_str("static NAMES: &[(&str, &[(u16, WordChoice)])] = &[\n");
        for (name, members) in &self.names {
            writeln!(out, "({name:?}, &{members:?}),").unwrap();
        }
        out + "];\n"
    }
}
