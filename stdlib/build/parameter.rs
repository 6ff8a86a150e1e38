//! A parameter of a system call, as `tables/syscalls.txt` describes it.

const SIGNED_32: &[&str] = &[
    "int",
    "pid_t",
    "uid_t",
    "gid_t",
    "qid_t",
    "key_t",
    "key_serial_t",
    "mqd_t",
    "clockid_t",
    "timer_t",
];

#[derive(Clone)]
pub struct Parameter<'a> {
    /// As in the kernel: `char *filename`.
    pub declaration: &'a str,
    pub name: &'a str,
    /// The expression that gives its value.
    pub value: String,
    variables: Vec<String>,
    shown: Shown<'a>,
}

#[derive(Clone)]
enum Shown<'a> {
    Hidden,
    Number { conversion: &'static str },
    Text { format: &'a str, other: Option<&'a str>, variables: Vec<String> },
}

impl<'a> Parameter<'a> {
    pub fn parse(position: usize, text: &'a str) -> Parameter<'a> {
        let (text, format) = text.split_once(": ").unwrap_or((text, ""));
        let (declaration, variables) = text.split_once(" as ").unwrap_or((text, ""));
        let (declaration, taken_as) = declaration.split_once(" is ").unwrap_or((declaration, ""));
        let (ty, name) = declaration.rsplit_once([' ', '*']).unwrap_or(("", declaration));
        let is_pointer = declaration.contains('*');
        let variables =
            list(variables, || format!("{name}{}", if is_pointer { "_uaddr" } else { "" }));

        let register = format!("__syscall_register(@__SYSCALL_ARGUMENT_{})", position + 1);
        let ty = if taken_as.is_empty() { ty } else { taken_as };
        // However the kernel declares a descriptor, programs pass an int.
        let is_int = SIGNED_32.contains(&ty) || name.ends_with("fd") || name == "fildes";
        let (value, conversion) = match ty {
            _ if is_pointer => (register, "%p"),
            _ if is_int => (format!("({register} << 32 >> 32)"), "%d"),
            "unsigned int" | "u32" | "umode_t" => (format!("({register} & 0xffffffff)"), "%d"),
            "long" | "off_t" | "loff_t" => (register, "%d"),
            _ => (register, "%u"),
        };

        let (format, texts) = format.split_once(' ').unwrap_or((format, ""));
        let shown = match format {
            "" => Shown::Number { conversion },
            "hidden" => Shown::Hidden,
            "hex" => Shown::Number { conversion: "%#x" },
            "octal" => Shown::Number { conversion: "%#o" },
            _ => {
                let (format, other) = match format.trim_end_matches(']').split_once('[') {
                    Some((format, other)) => (format, Some(other)),
                    None => (format, None),
                };
                let variables = list(texts, || match format {
                    "text" => name.to_owned(),
                    _ => format!("{}_str", variables[0].trim_end_matches("_uaddr")),
                });
                Shown::Text { format, other, variables }
            }
        };
        Parameter { declaration, name, value, variables, shown }
    }

    /// Its conversion in `argstr` and the expression for that, unless it is left out.
    pub fn in_argstr(&self, all: &[Parameter]) -> Option<(&'static str, String)> {
        match self.shown {
            Shown::Hidden => None,
            Shown::Number { conversion } => Some((conversion, self.value.clone())),
            Shown::Text { format, other, .. } => Some(("%s", self.text(format, other, all))),
        }
    }

    fn text(&self, format: &str, other: Option<&str>, all: &[Parameter]) -> String {
        let other = all.iter().find(|parameter| Some(parameter.name) == other);
        let other = other.map_or_else(String::new, |other| format!(", {}", other.value));
        match format {
            "text" => format!("user_string_quoted({})", self.value),
            _ => format!("__show_{format}({}{other})", self.value),
        }
    }

    /// Its variables, and the expression for each.
    pub fn assignments(&self, all: &[Parameter]) -> Vec<(String, String)> {
        let mut assignments: Vec<_> =
            self.variables.iter().map(|variable| (variable.clone(), self.value.clone())).collect();
        if let Shown::Text { format, other, variables } = &self.shown {
            for variable in variables {
                assignments.push((variable.clone(), self.text(format, *other, all)));
                if *format == "text" {
                    let unquoted = format!("__unquoted({})", self.value);
                    assignments.push((format!("{variable}_unquoted"), unquoted));
                }
            }
        }
        assignments
    }
}

fn list(names: &str, default: impl FnOnce() -> String) -> Vec<String> {
    if names.is_empty() { vec![default()] } else { names.split('/').map(str::to_owned).collect() }
}
