//! Turns `syscall-tables/` into `rows.rs`, the typed table, and `dispatch.rs`, the call of each handler.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{env, fs};

use serde::Deserialize;
use serde::de::DeserializeOwned;

const PROCESSORS: [&str; 2] = ["aarch64", "x86_64"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Table {
    numbers: String,
    constants: String,
    args: BTreeMap<String, String>,
    aliases: BTreeMap<String, String>,
    reasons: BTreeMap<String, String>,
    groups: BTreeMap<String, BTreeMap<String, Row>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Row {
    nr: Option<u32>,
    #[serde(default)]
    args: String,
    returns: Option<String>,
    route: String,
    errno: Option<String>,
    #[serde(default)]
    probe: bool,
    #[serde(default)]
    unimplemented: bool,
    #[serde(default)]
    stub: bool,
    why: String,
    #[serde(default)]
    direct_if: Vec<String>,
    #[serde(default)]
    except_if: Vec<String>,
}

/// Sets of named values, by the name of the set.
type Constants = BTreeMap<String, Vec<(String, u32)>>;

pub fn generate() {
    println!("cargo::rerun-if-changed=syscall-tables");
    let processor = env::var("CARGO_CFG_TARGET_ARCH").expect("cargo sets the target");
    assert!(PROCESSORS.contains(&&*processor), "fumehood runs on x86-64 and arm64 only");
    let table = Table::of(&processor);
    let constants = constants(read("constants"), &table.constants);
    let everywhere = PROCESSORS.map(Table::of);
    let foreign: BTreeSet<_> = everywhere
        .iter()
        .flat_map(Table::names)
        .filter(|name| !table.names().any(|own| own == *name))
        .collect();

    let mut rows = BTreeMap::new();
    let mut arms = String::new();
    for (group, members) in &table.groups {
        for (name, row) in members {
            let earlier = rows.insert(row.number(), row.to_rust(name, group, &table, &constants));
            assert!(earlier.is_none(), "{name}: number {} is taken", row.number());
            if row.route == "emulate" {
                arms += &row.dispatch_arm(name, table.aliases.get(name));
            }
        }
    }

    let mut source: String = constants.iter().map(|(set, names)| names_to_rust(set, names)).collect();
    let groups: Vec<_> = table.groups.keys().collect();
    source += &format!("pub static GROUPS: &[&str] = &{groups:?};\n");
    source += &format!("pub static ROWS: &[Row] = &[\n{}];\n", rows.into_values().collect::<String>());
    source += &format!("pub static FOREIGN_NAMES: &[&str] = &{:?};\n", Vec::from_iter(foreign));
    write("rows.rs", &source);
    write("dispatch.rs", &format!("match nr {{\n{arms}    _ => None,\n}}\n"));
}

impl Table {
    /// What all processors share, with one's own.
    fn of(processor: &str) -> Self {
        let (common, mut table): (Self, Self) = (read("common"), read(processor));
        let mut numbers: BTreeMap<_, _> = named_numbers(&table.numbers).collect();
        table.aliases.extend(common.aliases);
        table.reasons.extend(common.reasons);
        for (group, members) in common.groups {
            for (name, mut row) in members {
                row.nr = row.nr.or_else(|| numbers.remove(&name));
                assert!(row.nr.is_some(), "{name}: {processor}.toml has no number for it");
                row.args = table.args.remove(&name).unwrap_or(row.args);
                table.groups.entry(group.clone()).or_default().insert(name, row);
            }
        }
        assert!(numbers.is_empty() && table.args.is_empty(), "{processor}.toml names a call that has no row");
        table
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.groups.values().flat_map(BTreeMap::keys)
    }
}

impl Row {
    fn number(&self) -> u32 {
        self.nr.expect("a processor's own call has its number in its row")
    }

    /// Each argument's name and type.
    fn args(&self) -> impl Iterator<Item = (&str, &str)> {
        self.args.split_whitespace().map(|arg| arg.split_once(':').unwrap_or((arg, arg)))
    }

    fn dispatch_arm(&self, name: &str, alias: Option<&String>) -> String {
        let register = |index: usize| format!(", arg(args[{index}])");
        let argument = |word: &str| match self.args().position(|(name, _)| name == word) {
            Some(index) => register(index),
            None if word.parse::<u32>().is_ok() => format!(", {word}"),
            None => format!(", arg((libc::{}) as u64)", word.replace('|', " | libc::")),
        };
        let (handler, args): (_, String) = match alias.and_then(|alias| alias.split_once(' ')) {
            Some((handler, words)) => (handler, words.split(' ').map(argument).collect()),
            None => (name, (0..self.args().count()).map(register).collect()),
        };
        format!("    {} => Some({handler}(call{args})),\n", self.number())
    }

    fn to_rust(&self, name: &str, group: &str, table: &Table, constants: &Constants) -> String {
        assert_eq!(self.route == "deny", self.errno.is_some(), "{name}: an errno goes with route = deny");
        assert!(self.probe || !self.unimplemented, "{name}: only a probe is unimplemented");
        let why = match self.why.strip_prefix('@') {
            Some(key) => table.reasons.get(key).unwrap_or_else(|| panic!("{name}: no reason @{key}")),
            None => &self.why,
        };
        assert!(!why.is_empty(), "{name}: every row says why");
        let args: String = self
            .args()
            .map(|(name, kind)| format!("Arg {{ name: {name:?}, kind: {} }}, ", kind_to_rust(kind)))
            .collect();
        let [tests, exception]: [String; 2] = [&self.direct_if, &self.except_if]
            .map(|tests| tests.iter().map(|test| self.test_to_rust(test, constants)).collect());
        format!(
            "Row {{ name: {name:?}, number: {}, group: {group:?}, args: &[{args}], returns: Returns::{}, \
             route: Route::{}, direct_if: &[{tests}], except_if: &[{exception}], errno: Errno::{}, \
             probe: {}, unimplemented: {}, stub: {}, why: {why:?} }},\n",
            self.number(),
            camel_case(self.returns.as_deref().unwrap_or("int")),
            camel_case(&self.route),
            self.errno.as_deref().unwrap_or("ENOSYS"),
            self.probe,
            self.unimplemented,
            self.stub,
        )
    }

    /// Translates `ARG [& MASK] [not] in VALUE...` or `ARG not null`.
    fn test_to_rust(&self, test: &str, constants: &Constants) -> String {
        let words: Vec<_> = test.split_whitespace().collect();
        let (arg, mask, rest) = match words.as_slice() {
            [arg, "&", mask, rest @ ..] => (arg, number(mask), rest),
            [arg, rest @ ..] => (arg, u32::MAX, rest),
            [] => panic!("syscall {}: an empty test", self.number()),
        };
        let holds_if_wide = rest == ["not", "null"];
        let (negated, values) = match rest {
            _ if holds_if_wide => (true, &["0"][..]),
            ["in", values @ ..] => (false, values),
            ["not", "in", values @ ..] => (true, values),
            _ => panic!("{test}: expected `in` or `not in`"),
        };
        let index = self.args().position(|(name, _)| name == *arg);
        let index = index.unwrap_or_else(|| panic!("{test}: no such argument"));
        let value = |word: &&str| {
            let named = constants.values().flatten().find(|(name, _)| name == word);
            named.map_or_else(|| number(word), |(_, value)| *value)
        };
        let mut values: Vec<u32> = values.iter().map(value).collect();
        values.sort_unstable();
        format!(
            "Test {{ arg: {index}, mask: {mask:#x}, negated: {negated}, holds_if_wide: {holds_if_wide}, \
             values: &{values:?} }}, "
        )
    }
}

fn kind_to_rust(kind: &str) -> String {
    match kind.split_once('.') {
        Some(("enum", set)) => format!("Kind::Enum(&{})", set.to_uppercase()),
        Some(("flags", set)) => format!("Kind::Flags(&{})", set.to_uppercase()),
        Some((flow, shape)) => {
            format!("Kind::Pointer(Flow::{}, Shape::{})", camel_case(flow), camel_case(shape))
        }
        None => format!("Kind::{}", camel_case(kind)),
    }
}

fn names_to_rust(set: &str, names: &[(String, u32)]) -> String {
    // A set may be for another processor's calls.
    format!(
        "#[allow(dead_code)] pub static {}: Names = Names {{ set: {set:?}, values: &{names:?} }};\n",
        set.to_uppercase()
    )
}

fn constants(sets: BTreeMap<String, String>, own: &str) -> Constants {
    let own: BTreeMap<_, _> = named_numbers(own).collect();
    let as_here = |(name, value)| (String::clone(&name), own.get(&name).copied().unwrap_or(value));
    sets.into_iter().map(|(set, text)| (set, named_numbers(&text).map(as_here).collect())).collect()
}

fn named_numbers(text: &str) -> impl Iterator<Item = (String, u32)> {
    text.split_whitespace().map(|word| {
        let (name, value) = word.split_once('=').unwrap_or_else(|| panic!("{word}: expected NAME=VALUE"));
        (name.to_owned(), number(value))
    })
}

fn number(word: &str) -> u32 {
    let parsed = word.strip_prefix("0x").map_or_else(|| word.parse(), |hex| u32::from_str_radix(hex, 16));
    parsed.unwrap_or_else(|_| panic!("{word} is neither a number nor in constants.toml"))
}

fn camel_case(snake: &str) -> String {
    snake.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect()
}

fn read<T: DeserializeOwned>(name: &str) -> T {
    let path = format!("syscall-tables/{name}.toml");
    let text = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
    toml::from_str(&text).unwrap_or_else(|error| panic!("{path}: {error}"))
}

fn write(name: &str, source: &str) {
    let out = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    fs::write(Path::new(&out).join(name), source).unwrap_or_else(|error| panic!("{name}: {error}"));
}
