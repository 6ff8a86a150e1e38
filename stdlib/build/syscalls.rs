//! Makes a small tapset for each system call, from `tables/syscalls.txt`.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt::Write;

use crate::parameter::Parameter;
use crate::{Architecture, Result, Tapsets, constants};

/// SystemTap has one family of aliases for each way in which it can probe a system call.
const FAMILIES: [&str; 6] =
    ["syscall", "nd_syscall", "nd1_syscall", "nd2_syscall", "tp_syscall", "dw_syscall"];

#[derive(Clone)]
struct Call<'a> {
    architecture: Architecture,
    /// `None` if the architecture has no such call.
    number: Option<i64>,
    name: &'a str,
    parameters: Vec<Parameter<'a>>,
    /// The `format` of `return_str`.
    result_format: u8,
    /// The alias that wildcards find it under, and the value of `name` there.
    alias: &'a str,
    shown_name: &'a str,
    statements: Vec<&'a str>,
}

/// Why an alias exists.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Main,
    SecondName,
    Absent,
}

pub fn generate(table: &str, architecture: Architecture, tapsets: &mut Tapsets) -> Result<()> {
    let mut calls: Vec<Call> = Vec::new();
    let mut files = BTreeMap::<&str, String>::new();
    for (head, statements) in crate::records(table) {
        if let [word, alias, "like", model] = head.split(' ').collect::<Vec<_>>()[..] {
            let mut call = calls.iter().find(|call| call.name == model).ok_or(head)?.clone();
            call.statements.extend(statements);
            let role = if word == "also" { Role::SecondName } else { Role::Absent };
            call.write(files.entry(alias).or_default(), alias, alias, role)?;
            continue;
        }
        calls.push(
            Call::parse(head, statements, architecture)
                .ok_or(format!("not a system call: {head}"))?,
        );
    }
    let (mut calls, lacking): (Vec<_>, Vec<_>) =
        calls.into_iter().partition(|call| call.number.is_some());
    for call in &calls {
        call.write(files.entry(call.alias).or_default(), call.alias, call.shown_name, Role::Main)?;
        if call.alias != call.name {
            call.write(
                files.entry(call.name).or_default(),
                call.name,
                call.name,
                Role::SecondName,
            )?;
        }
    }
    // A name may also stand for a newer call, as `pipe` does for `pipe2`.
    for call in &lacking {
        for name in [call.alias, call.name] {
            if let Entry::Vacant(file) = files.entry(name) {
                call.write(file.insert(String::new()), name, name, Role::Absent)?;
            }
        }
    }
    tapsets.extend(files.into_iter().map(|(name, text)| (format!("calls/{name}.rtp"), text)));

    calls.sort_by_key(|call| call.number);
    let calls: Vec<_> =
        calls.iter().filter_map(|call| Some((call.number?, call.name.to_owned()))).collect();
    tapsets
        .push(("constants/syscall_names.rtp".into(), constants::lookup("syscall", calls.clone())?));
    let mut numbers = String::from("function __syscall_number:long(name:string) {\n");
    for (number, name) in &calls {
        writeln!(numbers, "    if (name == \"{name}\") return {number}")?;
    }
    tapsets.push(("constants/syscall_numbers.rtp".into(), numbers + "    return -1\n}\n"));

    let runs = calls.chunk_by(|a, b| a.0 + 1 == b.0);
    let tests: Vec<_> = runs
        .map(|run| format!("number >= {} && number <= {}", run[0].0, run[run.len() - 1].0))
        .collect();
    let known = format!(
        "function __is_known_syscall:long(number:long) {{\n    return {}\n}}\n",
        tests.join(" || ")
    );
    tapsets.push(("constants/syscall_known.rtp".into(), known));
    Ok(())
}

impl<'a> Call<'a> {
    fn parse(
        head: &'a str,
        statements: Vec<&'a str>,
        architecture: Architecture,
    ) -> Option<Call<'a>> {
        let (number, rest) = head.split_once(' ')?;
        let (name, rest) = rest.split_once('(')?;
        let (parameters, options) = rest.split_once(')')?;
        let parameters = parameters.split_terminator(", ").enumerate();
        let options: Vec<_> = options.split_whitespace().collect();
        let after = |word| options.windows(2).find(|pair| pair[0] == word).map(|pair| pair[1]);
        Some(Call {
            architecture,
            number: architecture.pick(number).map(str::parse).transpose().ok()?,
            name,
            parameters: parameters.map(|(index, text)| Parameter::parse(index, text)).collect(),
            result_format: match options.first() {
                Some(&"hex") => 2,
                Some(&"octal") => 3,
                _ => 1,
            },
            alias: after("in").unwrap_or(name),
            shown_name: after("as").unwrap_or(name),
            statements,
        })
    }

    fn write(&self, out: &mut String, alias: &str, shown_name: &str, role: Role) -> Result<()> {
        let declarations: Vec<_> = self.parameters.iter().map(|each| each.declaration).collect();
        let declarations =
            if declarations.is_empty() { "void".into() } else { declarations.join(", ") };
        let prototype = format!("{}({declarations})", self.name);
        let (number, machine) = (self.number.unwrap_or(-1), self.architecture.title);
        let point = format!("__syscall({number}).signature(\"long {prototype}\")");

        for (suffix, event) in [("", "Entry to"), (".return", "Return from")] {
            let mut assignments = vec![("name".to_owned(), format!("\"{shown_name}\""))];
            assignments.extend(if suffix.is_empty() { self.on_entry() } else { self.on_return() });
            self.apply_statements(&mut assignments, !suffix.is_empty())?;

            match role {
                Role::Absent => writeln!(out, "/// Never fires: {machine} has no such call.")?,
                _ => writeln!(out, "/// {event} call {number}, `{prototype}`.")?,
            }
            if role != Role::Main {
                writeln!(out, "/// Wildcards skip this name.")?;
            }
            let variables: Vec<_> = assignments.iter().map(|(name, _)| name.as_str()).collect();
            writeln!(out, "///\n/// - `{}`: its variables", variables.join("`, `"))?;
            let names = FAMILIES.map(|family| format!("{family}.{alias}{suffix}")).join(", ");
            match role {
                Role::Absent => writeln!(out, "probe {names} = never {{")?,
                _ => writeln!(out, "probe {names} = {point}{suffix} {{")?,
            }
            for (variable, value) in &assignments {
                let value =
                    if role == Role::Absent { without_registers(value) } else { value.clone() };
                writeln!(out, "    {variable} = {value};")?;
            }
            writeln!(out, "}}")?;
        }
        Ok(())
    }

    fn on_entry(&self) -> Vec<(String, String)> {
        let all = &self.parameters;
        let mut assignments: Vec<_> = all.iter().flat_map(|each| each.assignments(all)).collect();
        let (conversions, values): (Vec<_>, Vec<_>) =
            all.iter().filter_map(|each| each.in_argstr(all)).unzip();
        let argstr = match all[..] {
            [] => "\"\"".to_owned(),
            _ if conversions == ["%s"] => values.concat(),
            _ => format!("sprintf(\"{}\", {})", conversions.join(", "), values.join(", ")),
        };
        assignments.push(("argstr".into(), argstr));
        assignments
    }

    fn on_return(&self) -> Vec<(String, String)> {
        let retstr = format!("return_str({}, __argument(1))", self.result_format);
        vec![("retval".into(), "__argument(1)".into()), ("retstr".into(), retstr)]
    }

    /// Adds the table's own statements, in which `%name` is a parameter's value.
    fn apply_statements(
        &self,
        assignments: &mut Vec<(String, String)>,
        returns: bool,
    ) -> Result<()> {
        let mut parameters: Vec<_> = self.parameters.iter().collect();
        parameters.sort_by_key(|parameter| std::cmp::Reverse(parameter.name.len()));
        for statement in self.statements.iter().filter(|s| s.starts_with("return: ") == returns) {
            let statement = statement.trim_start_matches("return: ");
            let (variable, value) = statement.split_once(" = ").ok_or(statement)?;
            let value = parameters.iter().fold(value.to_owned(), |value, parameter| {
                value.replace(&format!("%{}", parameter.name), &parameter.value)
            });
            assignments.retain(|(name, _)| name != variable);
            assignments.push((variable.to_owned(), value));
        }
        Ok(())
    }
}

/// An expression of the same type, for a probe that has no registers and never runs.
fn without_registers(value: &str) -> String {
    let is_string =
        ["\"", "sprintf", "__show", "__sockaddr", "__unquoted", "user_string", "return_str"]
            .iter()
            .any(|start| value.starts_with(start));
    if is_string { "\"\"" } else { "0" }.to_owned()
}
