//! Writes random well-typed programs that always end, and whose output is fully defined.

use fastrand::Rng;

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Long,
    String,
}

#[derive(Clone)]
struct Global {
    name: String,
    keys: Vec<Type>,
    /// `None` for an aggregate.
    holds: Option<Type>,
    /// Handlers do not read it, or do not change it, so that it gets a cheaper home.
    write_only: bool,
    read_only: bool,
    histogram: &'static str,
}

#[derive(Clone)]
struct Function {
    name: String,
    params: Vec<Type>,
    result: Type,
    /// A bit for each global that it changes.
    changes: u32,
}

/// A program defines `first_N()` and `second_N()`, which are for handlers, and `tick_N()`, which is
/// for a timer. `report_N()` prints its globals sorted, and `ages_N()` their keys oldest first.
pub fn program(seed: u64) -> String {
    let mut writer = Writer { rng: Rng::with_seed(seed), ..Writer::default() };
    let mut text = String::new();
    for nth in 0..writer.rng.usize(2..7) {
        text += &writer.global(format!("g{seed}_{nth}"));
    }
    for nth in 0..writer.rng.usize(..3) {
        text += &writer.function(format!("f{seed}_{nth}"));
    }
    let longs = writer.pick(&[3, 4, 6, 12, 24]);
    text += &writer.body(format!("first_{seed}"), longs, 10);
    text += &writer.body(format!("second_{seed}"), 3, 6);
    // Half of the timers keep to the globals that handlers use in one way.
    let (all, is_modest) = (writer.globals.clone(), writer.rng.bool());
    if is_modest {
        let kind = writer.rng.bool();
        writer.globals.retain(|global| if kind { global.write_only } else { global.read_only });
        writer.functions.clear();
    }
    writer.globals.iter_mut().for_each(|it| (it.write_only, it.read_only) = (false, false));
    text += &writer.body(format!("tick_{seed}"), 3, 8);
    let [reports, ages]: [String; 2] = [report, ages].map(|show| all.iter().map(show).collect());
    text + &format!(
        "function report_{seed}() {{\n{reports}}}\nfunction ages_{seed}() {{\n{ages}}}\n"
    )
}

fn key_names(global: &Global) -> Vec<String> {
    (0..global.keys.len()).map(|nth| format!("{}_{nth}", global.name)).collect()
}

fn ages(global: &Global) -> String {
    match key_names(global).join(", ") {
        keys if keys.is_empty() => keys,
        keys => format!("foreach ([{keys}] in {}) printdln(\" \", \"age\", {keys})\n", global.name),
    }
}

fn report(global: &Global) -> String {
    let conversion = |ty| if ty == Type::Long { " %d" } else { " %s" };
    let keys = key_names(global);
    let element = element(&global.name, &keys);
    let key_format: String = global.keys.iter().map(|&ty| conversion(ty)).collect();
    let key_list: String = keys.iter().map(|key| format!("{key}, ")).collect();
    let print = |format: &str, values: &str| {
        format!("printf(\"{}{key_format}:{format}\\n\", {key_list}{values})", global.name)
    };
    let line = match global.holds {
        Some(ty) => print(conversion(ty), &element),
        None => {
            let extractors = ["count", "sum", "min", "max"];
            let values = extractors.map(|name| format!("@{name}({element})")).join(", ");
            let histogram = global.histogram.replace('$', &element);
            format!(
                "if (@count({element})) {{ {}; print({histogram}); try {{ {} }} catch {{}} }}",
                print(&" %d".repeat(4), &values),
                print(" %d", &format!("@variance({element})"))
            )
        }
    };
    match keys.split_first() {
        None => format!("{line}\n"),
        Some((first, rest)) => {
            let rest: String = rest.iter().map(|key| format!(", {key}")).collect();
            format!("foreach ([{first}+{rest}] in {}) {line}\n", global.name)
        }
    }
}

fn element(name: &str, keys: &[String]) -> String {
    if keys.is_empty() { name.into() } else { format!("{name}[{}]", keys.join(", ")) }
}

#[derive(Default)]
struct Writer {
    rng: Rng,
    globals: Vec<Global>,
    functions: Vec<Function>,
    locals: Vec<(String, Type)>,
    /// The current function's result, if it has one.
    result: Option<Type>,
    loops: u32,
    counters: u32,
    /// A bit for each global that is being walked, and for each that the current function changes.
    walked: u32,
    changed: u32,
}

impl Writer {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn any_type(&mut self) -> Type {
        self.pick(&[Type::Long, Type::Long, Type::String])
    }

    fn global(&mut self, name: String) -> String {
        let keys: Vec<Type> =
            (0..self.pick(&[0, 0, 1, 1, 1, 2, 2, 3])).map(|_| self.any_type()).collect();
        let holds = self.pick(&[Some(Type::Long), Some(Type::Long), Some(Type::String), None]);
        let (write_only, read_only) = self.pick(&[
            (true, false),
            (true, false),
            (false, true),
            (false, false),
            (false, false),
            (false, false),
            (false, false),
        ]);
        let size = if keys.is_empty() || write_only {
            ""
        } else {
            self.pick(&["", "[200]", "[200]", "[3]", "%[2]", "%[5]"])
        };
        let histogram = self.pick(&["@hist_log($)", "@hist_linear($, -4, 20, 3)"]);
        let declaration = format!("global {name}{size}\n");
        self.globals.push(Global { name, keys, holds, write_only, read_only, histogram });
        declaration
    }

    fn body(&mut self, name: String, longs: usize, most: usize) -> String {
        let (locals, count) = (self.locals(longs, 3), self.rng.usize(3..most));
        let statements = self.statements(count, 3);
        let all: Vec<_> = self.locals.iter().map(|(name, _)| name.as_str()).collect();
        format!(
            "function {name}() {{\n{locals}try {{\n{statements}}} catch (e) {{ println(e) }}\nprintdln(\"|\", {})\n}}\n",
            all.join(", ")
        )
    }

    fn function(&mut self, name: String) -> String {
        let result = self.any_type();
        let params: Vec<Type> = (0..self.rng.usize(..4)).map(|_| self.any_type()).collect();
        let locals = self.locals(2, 1);
        let typed = |ty| if ty == Type::Long { "long" } else { "string" };
        let mut list = Vec::new();
        for (nth, &ty) in params.iter().enumerate() {
            list.push(format!("p{nth}:{}", typed(ty)));
            self.locals.push((format!("p{nth}"), ty));
        }
        (self.result, self.changed) = (Some(result), 0);
        let (statements, value) = (self.statements(2, 1), self.value(result, 2));
        let text = format!(
            "function {name}:{}({}) {{\n{locals}{statements}return {value}\n}}\n",
            typed(result),
            list.join(", ")
        );
        self.result = None;
        self.functions.push(Function { name, params, result, changes: self.changed });
        text
    }

    /// Starts a function's locals. `hidden` keeps the optimiser from knowing their values.
    fn locals(&mut self, longs: usize, strings: usize) -> String {
        self.locals.clear();
        let mut text = String::new();
        for nth in 0..longs {
            text += &format!("n{nth} = hidden + {};\n", self.literal(Type::Long));
            self.locals.push((format!("n{nth}"), Type::Long));
        }
        for nth in 0..strings {
            text += &format!("s{nth} = substr({}, hidden, 600);\n", self.literal(Type::String));
            self.locals.push((format!("s{nth}"), Type::String));
        }
        text
    }

    fn literal(&mut self, ty: Type) -> String {
        match (ty, self.rng.u8(..12)) {
            (Type::Long, 0) => format!("{:#x}", self.rng.u64(..)),
            (Type::Long, 1) => self
                .pick(&[
                    "0x7fffffffffffffff",
                    "0x8000000000000000",
                    "0x80000000",
                    "0xffffffff",
                    "63",
                    "64",
                ])
                .into(),
            (Type::Long, _) => format!("({})", self.rng.i64(-3..12)),
            (Type::String, kind) => {
                let length = if kind == 0 {
                    self.pick(&[31, 32, 70, 300, 511])
                } else {
                    self.pick(&[0, 1, 1, 2, 3, 7, 8, 9, 16])
                };
                let text: String =
                    (0..length).map(|_| self.pick(&["a", "a", "a", "b", "1", "\\351"])).collect();
                format!("\"{text}\"")
            }
        }
    }

    fn local(&mut self, ty: Type) -> String {
        let names: Vec<_> =
            self.locals.iter().filter(|local| local.1 == ty).map(|local| local.0.clone()).collect();
        self.pick(&names)
    }

    fn find_global(&mut self, suits: impl Fn(&Global) -> bool) -> Option<(u32, Global)> {
        let suitable: Vec<_> =
            (0..).zip(self.globals.clone()).filter(|(_, global)| suits(global)).collect();
        (!suitable.is_empty()).then(|| self.pick(&suitable))
    }

    /// Keys that are likely to be used again; some are wildcards if `wild`.
    fn keys(&mut self, global: &Global, wild: bool) -> Vec<String> {
        let key = |&ty| match (ty, self.rng.u8(..6)) {
            (_, 0 | 1) if wild => "*".into(),
            (Type::Long, 0..4) => format!("({} & 3)", self.local(ty)),
            (Type::String, 0..3) => format!("substr({}, 0, 1)", self.local(ty)),
            _ => self.value(ty, 0),
        };
        global.keys.iter().map(key).collect()
    }

    fn element(&mut self, global: &Global) -> String {
        element(&global.name, &self.keys(global, false))
    }

    fn value(&mut self, ty: Type, depth: u32) -> String {
        let compound = match (ty, self.rng.u8(..10)) {
            _ if depth == 0 => None,
            (_, 0) => self.call(ty, depth - 1),
            (_, 1) => self
                .find_global(|global| !global.write_only && global.holds == Some(ty))
                .map(|(_, global)| self.element(&global)),
            (_, 2) => Some(format!(
                "({} ? {} : {})",
                self.condition(depth - 1),
                self.value(ty, depth - 1),
                self.value(ty, depth - 1)
            )),
            (Type::Long, _) => self.long(depth - 1),
            (Type::String, _) => self.string(depth - 1),
        };
        compound.unwrap_or_else(|| {
            if self.rng.u8(..4) == 0 { self.literal(ty) } else { self.local(ty) }
        })
    }

    fn call(&mut self, result: Type, depth: u32) -> Option<String> {
        let callable =
            |function: &&Function| function.result == result && function.changes & self.walked == 0;
        let functions: Vec<_> = self.functions.iter().filter(callable).cloned().collect();
        let function = (!functions.is_empty()).then(|| self.pick(&functions))?;
        self.changed |= function.changes;
        let args: Vec<_> = function.params.iter().map(|&ty| self.value(ty, depth)).collect();
        Some(format!("{}({})", function.name, args.join(", ")))
    }

    fn long(&mut self, depth: u32) -> Option<String> {
        let number = |this: &mut Self| this.value(Type::Long, depth);
        let text = |this: &mut Self| this.value(Type::String, depth);
        Some(match self.rng.u8(..16) {
            0..7 => format!(
                "({} {} {})",
                number(self),
                self.pick(&["+", "+", "-", "*", "&", "|", "^", "<<", ">>"]),
                number(self)
            ),
            7 => format!(
                "({} {} ({} | {}))",
                number(self),
                self.pick(&["/", "%"]),
                number(self),
                self.pick(&[0, 1, 1, 2])
            ),
            8 => format!("({} {})", self.pick(&["-", "~", "!"]), number(self)),
            9 | 10 => self.condition(depth),
            11 => format!("strlen({})", text(self)),
            12 => format!("stringat({} . \"xy\", {} & 1)", text(self), number(self)),
            13 => format!("strtol({}, {})", text(self), self.pick(&[10, 16])),
            _ => {
                let (_, global) =
                    self.find_global(|global| !global.write_only && global.holds.is_none())?;
                let element = self.element(&global);
                match self.pick(&["count", "sum", "min", "max", "avg", "bucket"]) {
                    name @ ("count" | "sum") => format!("@{name}({element})"),
                    "bucket" => format!(
                        "(@count({element}) ? {}[{} & 7] : 0)",
                        global.histogram.replace('$', &element),
                        number(self)
                    ),
                    name => format!("(@count({element}) ? @{name}({element}) : 0)"),
                }
            }
        })
    }

    fn string(&mut self, depth: u32) -> Option<String> {
        let number = |this: &mut Self| this.value(Type::Long, depth);
        let text = |this: &mut Self| this.value(Type::String, depth);
        Some(match self.rng.u8(..8) {
            0..3 => format!("({} . {})", text(self), text(self)),
            3 | 4 => format!("substr({}, {} % 5, {} % 20)", text(self), number(self), number(self)),
            5 => format!(
                "sprintf(\"{}\", {})",
                self.pick(&["%d", "%u", "%x", "<%X>", "%o", "%5d", "%-4d|", "%03d", "%#x"]),
                number(self)
            ),
            6 => format!(
                "sprintf(\"{}\", {}, {})",
                self.pick(&["%s%d", "%4s:%d", "%.2s%x"]),
                text(self),
                number(self)
            ),
            _ => return None,
        })
    }

    fn condition(&mut self, depth: u32) -> String {
        let comparison = self.pick(&["==", "!=", "<", "<=", ">", ">="]);
        let array = self.find_global(|global| !global.write_only && !global.keys.is_empty());
        match (self.rng.u8(..12), array) {
            (0 | 1, _) if depth > 0 => format!(
                "({} {} {})",
                self.condition(depth - 1),
                self.pick(&["&&", "||"]),
                self.condition(depth - 1)
            ),
            (2 | 3, Some((_, global))) => {
                format!("([{}] in {})", self.keys(&global, true).join(", "), global.name)
            }
            (4, _) if self.rng.bool() => format!(
                "isinstr({}, {})",
                self.value(Type::String, depth),
                self.value(Type::String, 0)
            ),
            (4, _) => format!(
                "({} =~ \"{}\")",
                self.value(Type::String, depth),
                self.pick(&["^a+b", "(ab|1)$", "a.a"])
            ),
            (kind, _) => {
                let ty = if kind < 7 { Type::String } else { Type::Long };
                format!("({} {comparison} {})", self.value(ty, depth), self.value(ty, depth))
            }
        }
    }

    fn statements(&mut self, most: usize, depth: u32) -> String {
        (0..self.rng.usize(most.div_ceil(2)..=most)).map(|_| self.statement(depth) + "\n").collect()
    }

    fn block(&mut self, depth: u32) -> String {
        format!("{{\n{}}}", self.statements(3, depth - 1))
    }

    fn statement(&mut self, depth: u32) -> String {
        let special = match self.rng.u8(..22) {
            0 | 1 if depth > 0 => Some(format!(
                "if ({}) {} else {}",
                self.condition(1),
                self.block(depth),
                self.block(depth)
            )),
            2 | 3 if depth > 0 => Some(self.counted_loop(depth)),
            4 | 5 if depth > 0 => self.foreach(depth),
            6 if depth > 0 => Some(format!(
                "try {} catch (e) {{ {} = e }}",
                self.block(depth),
                self.local(Type::String)
            )),
            7 => self.leave().map(|leave| format!("if ({}) {leave};", self.condition(1))),
            8..14 => self.change_global(),
            14 | 15 => Some(format!(
                "printf(\"%d %s\\n\", {}, {});",
                self.value(Type::Long, 2),
                self.value(Type::String, 2)
            )),
            _ => None,
        };
        special.unwrap_or_else(|| {
            let ty = self.any_type();
            let operator = self.pick(if ty == Type::Long {
                &["=", "=", "+=", "^=", "*="][..]
            } else {
                &["=", "=", ".="]
            });
            format!("{} {operator} {};", self.local(ty), self.value(ty, 2))
        })
    }

    fn leave(&mut self) -> Option<String> {
        match self.rng.u8(..4) {
            0 => Some(format!("error({})", self.value(Type::String, 1))),
            1 if self.result.is_some() => {
                self.result.map(|ty| format!("return {}", self.value(ty, 1)))
            }
            _ => (self.loops > 0).then(|| self.pick(&["break", "continue"]).into()),
        }
    }

    fn loop_body(&mut self, depth: u32) -> String {
        self.loops += 1;
        let body = self.statements(3, depth - 1);
        self.loops -= 1;
        body
    }

    fn counted_loop(&mut self, depth: u32) -> String {
        self.counters += 1;
        let (i, turns) = (format!("i{}", self.counters), self.rng.u8(1..6));
        let head = if self.rng.bool() {
            format!("for ({i} = 0; {i} < {turns}; {i}++)")
        } else {
            format!("{i} = {} & 3; while ({i}-- > 0)", self.local(Type::Long))
        };
        format!("{head} {{\n{} += {i};\n{}}}", self.local(Type::Long), self.loop_body(depth))
    }

    fn foreach(&mut self, depth: u32) -> Option<String> {
        let (index, global) =
            self.find_global(|global| !global.write_only && !global.keys.is_empty())?;
        self.counters += 1;
        let mut keys: Vec<_> =
            (0..global.keys.len()).map(|nth| format!("k{}_{nth}", self.counters)).collect();
        let uses: String = (keys.iter().zip(&global.keys))
            .map(|(key, &ty)| match ty {
                Type::Long => format!("{0} = {0} * 3 + {key};\n", self.local(ty)),
                Type::String => format!("{} = {key};\n", self.local(ty)),
            })
            .collect();
        let mut source = if self.rng.u8(..4) == 0 {
            element(&global.name, &self.keys(&global, true))
        } else {
            global.name.clone()
        };
        let direction = self.pick(&["+", "-"]);
        match keys.get_mut(self.rng.usize(..4)) {
            _ if self.rng.u8(..3) == 0 => {}
            Some(key) => *key += direction,
            None if global.holds.is_some() => source += direction,
            None => {
                source +=
                    &format!(" @{}{direction}", self.pick(&["count", "sum", "min", "max", "avg"]))
            }
        }
        let limit = format!("({} & 7)", self.local(Type::Long));
        let limit = self.pick(&["2", "6", "6", &limit]);
        let walked = self.walked;
        self.walked |= 1 << index;
        let body = self.loop_body(depth);
        self.walked = walked;
        Some(format!(
            "foreach ([{}] in {source} limit {limit}) {{\n{uses}{body}}}",
            keys.join(", ")
        ))
    }

    fn change_global(&mut self) -> Option<String> {
        let (index, global) = self
            .find_global(|global| !global.read_only)
            .filter(|(index, _)| self.walked >> index & 1 == 0)?;
        self.changed |= 1 << index;
        let (element, number) = (self.element(&global), self.local(Type::Long));
        let kind = if global.write_only { 3 + index % 2 } else { self.rng.u32(..12) };
        let walked = self.walked;
        // No function that the value calls may change the same global.
        self.walked |= 1 << index;
        let statement = match (global.holds, kind) {
            (_, 0) => format!("delete {};", self::element(&global.name, &self.keys(&global, true))),
            (_, 1) if self.rng.bool() => format!("delete {};", global.name),
            (None, _) => format!("{element} <<< {};", self.value(Type::Long, 1)),
            (Some(Type::Long), 2) => format!("{number} = {element}++;"),
            (Some(Type::Long), 3 | 5 | 6) => format!("{element} += {};", self.value(Type::Long, 1)),
            (Some(Type::String), 2) => format!("{element} .= {};", self.value(Type::String, 1)),
            (Some(ty), _) => format!("{element} = {};", self.value(ty, 1)),
        };
        self.walked = walked;
        Some(statement)
    }
}
