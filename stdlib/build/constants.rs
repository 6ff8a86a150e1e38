//! Makes the functions that name constants, from `tables/constants.txt`.

use std::collections::BTreeMap;
use std::fmt::{Debug, Write};

use crate::{Architecture, Result, Tapsets};

/// The values of an enum that lie this close together are rows of one table.
const WIDEST_GAP: i64 = 32;

type Names = Vec<(i64, String)>;

/// A name in a table.
struct Constant {
    value: i64,
    name: String,
    /// SystemTap does not know this flag.
    is_newer: bool,
    /// For a command, a letter for each of its arguments.
    shape: Option<String>,
}

/// What follows a table's name.
#[derive(Default)]
struct Options<'a> {
    prefix: &'a str,
    /// A mask, and the enum that its bits hold.
    field: Option<(i64, &'a str)>,
    is_wide: bool,
    is_decimal: bool,
}

/// Gives a line for each constant, with its name and its value.
pub fn generate(table: &str, architecture: Architecture, tapsets: &mut Tapsets) -> Result<String> {
    let mut all = BTreeMap::new();
    for (head, body) in crate::records(table) {
        let (kind, name, options) = match head.split(' ').collect::<Vec<_>>()[..] {
            [kind @ ("enum" | "names" | "flags" | "values"), name, ref options @ ..] => {
                (kind, name, Options::parse(options)?)
            }
            _ => return Err(format!("expected enum, names, flags or values: {head}").into()),
        };
        let constants = constants(options.prefix, &body.join(" "), kind == "flags", architecture)?;
        let names: Names = constants.iter().map(|each| (each.value, each.name.clone())).collect();
        all.extend(names.iter().map(|(value, name)| (name.clone(), *value)));
        let mut text = match kind {
            "values" => continue,
            "flags" => flags(name, &constants, &options)?,
            "names" => lookup(name, names)?,
            _ => lookup(name, names)? + &name_or_number(name, &options),
        };
        let shapes: Names =
            constants.into_iter().filter_map(|each| Some((each.value, each.shape?))).collect();
        if !shapes.is_empty() {
            text += &table_function(&format!("__{name}_shape"), shapes)?;
        }
        tapsets.push((format!("constants/{name}.rtp"), text));
    }
    Ok(all.iter().map(|(name, value)| format!("{name} {value}\n")).collect())
}

impl<'a> Options<'a> {
    fn parse(words: &[&'a str]) -> Result<Options<'a>> {
        let mut options = Options::default();
        for &word in words {
            match (word, word.split_once(':')) {
                ("wide", _) => options.is_wide = true,
                ("decimal", _) => options.is_decimal = true,
                (_, Some((mask, field))) => options.field = Some((number(mask)?, field)),
                _ => options.prefix = word,
            }
        }
        Ok(options)
    }
}

fn constants(
    prefix: &str,
    words: &str,
    are_bits: bool,
    architecture: Architecture,
) -> Result<Vec<Constant>> {
    let mut constants = Vec::new();
    let mut next = i64::from(are_bits);
    for word in words.split_whitespace() {
        let (word, shape) = word.split_once(':').map_or((word, None), |(a, b)| (a, Some(b.into())));
        let (name, value) = match word.split_once('=') {
            Some((name, values)) => {
                let Some(value) = architecture.pick(values) else { continue };
                (name, number(value)?)
            }
            None => (word, next),
        };
        next = if are_bits { value << 1 } else { value.wrapping_add(1) };
        let (name, is_newer) = (name.trim_start_matches('+'), name.starts_with('+'));
        let name = name.strip_prefix('!').map_or_else(|| format!("{prefix}{name}"), str::to_owned);
        constants.push(Constant { value, name, is_newer, shape });
    }
    Ok(constants)
}

fn number(text: &str) -> Result<i64> {
    let value =
        text.strip_prefix("0x").map_or_else(|| text.parse(), |x| i64::from_str_radix(x, 16));
    value.map_err(|error| format!("{text}: {error}").into())
}

/// The function `__NAME_name`, which gives `""` for a value that has no name.
pub fn lookup(name: &str, names: Names) -> Result<String> {
    table_function(&format!("__{name}_name"), names)
}

fn table_function(function: &str, mut names: Names) -> Result<String> {
    names.sort();
    let mut text = format!("function {function}:string(value:long) {{\n");
    let mut runs = names.chunk_by(|a, b| b.0 - a.0 <= WIDEST_GAP).rev().peekable();
    while let Some(run) = runs.next() {
        let (first, last) = (run[0].0, run[run.len() - 1].0);
        let first =
            if runs.peek().is_none() && (0..WIDEST_GAP).contains(&first) { 0 } else { first };
        let name_of = |value| run.iter().find(|each| each.0 == value).map_or("", |each| &each.1);
        let index = if first == 0 { "value".into() } else { format!("value - {first}") };
        let row = row(&index, (first..=last).map(name_of));
        match runs.peek() {
            Some(_) if first == last => {
                writeln!(text, "    if (value == {first}) return \"{}\"", run[0].1)?;
            }
            Some(_) => writeln!(text, "    if (value >= {first}) return {row}")?,
            None => writeln!(text, "    return {row}")?,
        }
    }
    Ok(text + "}\n")
}

fn row(index: &str, texts: impl Iterator<Item = impl Debug>) -> String {
    let texts: Vec<_> = texts.map(|text| format!("{text:?}")).collect();
    let lines: Vec<_> = texts.chunks(6).map(|line| line.join(", ")).collect();
    format!("__row({index},\n        {})", lines.join(",\n        "))
}

fn name_or_number(name: &str, options: &Options) -> String {
    let number = match options {
        Options { is_decimal: true, .. } => "\"%d\", value",
        Options { is_wide: true, .. } => "\"%#x\", value",
        _ => "\"%#x\", value & 0xffffffff",
    };
    format!(
        "function __show_{name}:string(value:long) {{\n    name = __{name}_name(value)\n    \
         return name != \"\" ? name : sprintf({number})\n}}\n"
    )
}

/// A loop over two tables, so that the code does not grow with the number of flags.
fn flags(name: &str, constants: &[Constant], options: &Options) -> Result<String> {
    let mut text = format!("function __show_{name}:string(value:long) {{\n");
    if !options.is_wide {
        text += "    value &= 0xffffffff\n";
    }
    let (zero, flags): (Vec<_>, Vec<_>) = constants.iter().partition(|each| each.value == 0);
    if let [Constant { name, .. }] = zero[..] {
        writeln!(text, "    if (!value) return \"{name}\"")?;
    }
    if let Some((mask, field)) = options.field {
        writeln!(text, "    text = __{field}_name(value & {mask})")?;
        writeln!(text, "    if (text != \"\") value &= ~{mask} else text = __{field}_name(0)")?;
        text += "    if (text != \"\") text .= \"|\"\n";
    }

    let (mut known, mut newer, mut shifts, mut sets) = (0, 0_u64, String::new(), String::new());
    for (index, flag) in flags.iter().enumerate() {
        known |= flag.value;
        newer |= u64::from(flag.is_newer) << index;
        shifts.push(char::from(b'0' + u8::try_from(flag.value.trailing_zeros())?));
        if flag.value.count_ones() > 1 {
            write!(sets, "index == {index} ? {:#x} : ", flag.value)?;
        }
    }
    let mut test = "(value & bits) == bits".to_owned();
    if newer != 0 {
        writeln!(text, "    unused = value & ~{known:#x} ? {newer:#x} : 0")?;
        test += " & ~unused >> index";
    }
    let names = row("index", flags.iter().map(|flag| format!("{}|", flag.name)));
    writeln!(text, "    for (index = 0; value && index < {}; index++) {{", flags.len())?;
    writeln!(text, "        bits = {sets}1 << __byte_at({shifts:?}, index) - 48")?;
    writeln!(text, "        if ({test}) {{ value ^= bits; text .= {names} }}\n    }}")?;
    let rest = if options.is_decimal { "%d" } else { "%#x" };
    writeln!(text, "    if (value || !__length(text)) return sprintf(\"%s{rest}\", text, value)")?;
    Ok(text + "    return __substring(text, 0, __length(text) - 1)\n}\n")
}
