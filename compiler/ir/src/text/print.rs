//! Writes the IR's text.

use std::fmt::{self, Display, Formatter};

use crate::{
    Attach, BlockId, Calls, Change, Constant, Draft, Edge, Event, Exchange, Field, Function,
    FunctionId, Global, Histogram, Holds, Home, Inst, KernelAddress, KeyMask, Module, Moment, Op,
    Order, PerfEvent, RegisterSet, Runs, SortBy, StandIn, Statistics, Table, Terminator, Trigger,
    Turn, Type, Value,
};

/// Shows bytes as a string literal.
pub struct Quoted<'a>(pub &'a [u8]);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.0.escape_ascii().to_string().replace("\\'", "'"))
    }
}

fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

impl Display for BlockId {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "b{}", self.0)
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Type::Long => f.write_str("long"),
            Type::String(bound) => write!(f, "string<{bound}>"),
            Type::Bytes(bound) => write!(f, "bytes<{bound}>"),
            Type::Term(bound) => write!(f, "term<{bound}>"),
            Type::Cursor => f.write_str("cursor"),
        }
    }
}

impl Display for Edge {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.args.is_empty() {
            self.to.fmt(f)
        } else {
            write!(f, "{}({})", self.to, list(&self.args))
        }
    }
}

impl Display for Constant {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Constant::Long(value) => value.fmt(f),
            Constant::String(text) => Quoted(text).fmt(f),
        }
    }
}

impl Display for KernelAddress {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.symbol)?;
        if self.offset != 0 {
            write!(f, "+{:#x}", self.offset)?;
        }
        self.module.iter().try_for_each(|module| write!(f, " [{module}]"))
    }
}

impl Display for Home {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Home::User => f.write_str("userspace only"),
            Home::Run => f.write_str("fresh in each run"),
            Home::Stack => f.write_str("a stack of each run"),
            Home::Changes { change, epochs } => {
                let change = match change {
                    Change::Store => "stores",
                    Change::Add => "additions",
                    Change::Sample => "samples",
                };
                write!(f, "{change}, gathered {}", if epochs { "by epoch" } else { "at the end" })
            }
            Home::Logged => f.write_str("each update sent to userspace"),
            Home::Published { switched: false } => f.write_str("published once"),
            Home::Published { switched: true } => f.write_str("published by timers"),
            Home::Owned { counted: true } => f.write_str("shared by element, and counted"),
            Home::Owned { counted: false } => f.write_str("shared by element, and never full"),
            Home::Locked { snapshots: false } => f.write_str("shared whole"),
            Home::Locked { snapshots: true } => f.write_str("shared with timers, by snapshots"),
        }
    }
}

impl Display for Global {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if f.alternate() && self.relaxed {
            f.write_str("relaxed ")?;
        }
        write!(f, "global {}{}", self.name, if self.wraps { "%" } else { "" })?;
        if !self.keys.is_empty() {
            let declared = if self.sized && f.alternate() { "declared " } else { "" };
            write!(f, "[{}; {declared}{}]", list(&self.keys), self.capacity)?;
        }
        match &self.holds {
            Holds::Value(ty) => write!(f, ": {ty}")?,
            Holds::Aggregate(statistics) if f.alternate() => {
                write!(f, ": aggregate<{statistics}>")?
            }
            Holds::Aggregate(statistics) => write!(f, ": aggregate<{}>", statistics.words() * 8)?,
        }
        if let Some(initial) = &self.initial {
            write!(f, " = {initial}")?;
        }
        match self.home {
            home if !f.alternate() => write!(f, "  # {home}"),
            Home::User => Ok(()),
            home => write!(f, " is {home}"),
        }
    }
}

impl Display for Statistics {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let fields = [
            ("count", true),
            ("sum", self.sum),
            ("min", self.min),
            ("max", self.max),
            ("squares", self.squares),
        ];
        let stored =
            fields.into_iter().filter(|&(_, stored)| stored).map(|(name, _)| name.to_owned());
        let histograms = self.histograms.iter().map(|histogram| match histogram {
            Histogram::Fine => "fine".to_owned(),
            Histogram::Log => "log".to_owned(),
            Histogram::Linear { start, step, steps } => format!("linear({start}, {step}, {steps})"),
        });
        f.write_str(&list(stored.chain(histograms)))
    }
}

impl Display for Field {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Field::Count => "count",
            Field::Sum => "sum",
            Field::Min => "min",
            Field::Max => "max",
            Field::SquaresLow => "squareslow",
            Field::SquaresHigh => "squareshigh",
            Field::Bucket(nth) => return write!(f, "bucket({nth})"),
        })
    }
}

impl Display for Order {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.by {
            SortBy::Key(column) => write!(f, "key({column})")?,
            SortBy::Value => f.write_str("value")?,
            SortBy::ValueThenAge => f.write_str("value_then_age")?,
            SortBy::Extractor(extractor) => write!(f, "extractor({})", extractor.name())?,
        }
        f.write_str(if self.descending { "-" } else { "+" })
    }
}

impl Display for Event {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if *self == Event::Instant {
            return f.write_str("instant");
        }
        f.write_str(&Runs::Kernel(self.clone()).kind().name().to_lowercase())?;
        match self {
            Event::Kprobe { address, .. } => write!(f, " {address}"),
            Event::Trampoline { name, .. } | Event::Tracepoint { name, .. } => write!(f, " {name}"),
            Event::Syscall { calls: Calls::One(number), .. } => write!(f, " {number}"),
            Event::Syscall { calls: Calls::All, .. } => f.write_str(" *"),
            Event::Syscall { calls: Calls::Others, .. } => f.write_str(" others"),
            Event::Uprobe { address, moment } => {
                write!(f, " {}+{:#x}", address.path.display(), address.offset)?;
                match moment {
                    Moment::Exit | Moment::Landing => write!(f, " {}", moment.name()),
                    Moment::Instruction | Moment::Return => Ok(()),
                }
            }
            Event::Perf(PerfEvent::Timer { period }) => write!(f, " {}", period.as_nanos()),
            Event::Perf(_) | Event::Instant => Ok(()),
        }
    }
}

impl Display for Turn {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Turn::Free => Ok(()),
            Turn::AtInstant(bit) => write!(f, ", at instant {bit}"),
            Turn::Pausing => f.write_str(", pausing"),
        }
    }
}

impl Display for Trigger {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Trigger::Begin => f.write_str("begin"),
            Trigger::End => f.write_str("end"),
            Trigger::Error => f.write_str("error"),
            Trigger::Timer { period, .. } => write!(f, "timer {}", period.as_nanos()),
            Trigger::Exchange(Exchange::Read(file)) => write!(f, "reading {file}"),
            Trigger::Exchange(Exchange::Write(file)) => write!(f, "writing {file}"),
            Trigger::Exchange(Exchange::Character) => f.write_str("character"),
            Trigger::Exchange(Exchange::Line) => f.write_str("line"),
            Trigger::Exchange(Exchange::Scrape) => f.write_str("scrape"),
        }
    }
}

impl Display for Runs {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Runs::Never => f.write_str("never"),
            Runs::User { trigger, sequence: 0 } => trigger.fmt(f),
            Runs::User { trigger, sequence } => write!(f, "{trigger} ({sequence})"),
            Runs::Kernel(event) => event.fmt(f),
        }
    }
}

impl Display for Draft {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (module, whole) = (&self.module, f.alternate());
        for global in &module.globals {
            global.fmt(f)?;
            writeln!(f)?;
        }
        for (id, table) in module.tables.iter_enumerated().filter(|_| whole) {
            let rows = match table {
                Table::Longs(rows) => list(rows),
                Table::Strings(rows) => list(rows.iter().map(|row| Quoted(row))),
            };
            writeln!(f, "table{} = [{rows}]", id.0)?;
        }
        for ((path, offset), StandIn { shift, changed }) in self.stand_ins.iter().filter(|_| whole)
        {
            let registers = module.architecture.registers();
            let names = registers.filter(|&(_, it)| changed.meets(RegisterSet::from_iter([it])));
            let names = list(names.map(|(name, _)| name));
            writeln!(f, "stand-in {}+{offset:#x} by {shift} changing [{names}]", path.display())?;
        }
        let joined = |all: Vec<String>| all.join("; ");
        for handler in &self.handlers {
            let sites = joined(handler.sites.iter().map(|(runs, _)| runs.to_string()).collect());
            let body = function(&handler.function, module);
            write!(f, "\nhandler on {sites}{}\n{body}", handler.turn)?;
        }
        for unit in &self.units {
            match &unit.attach {
                _ if !whole => {
                    let (kind, sites) = (unit.kind.name(), unit.attach.sites());
                    writeln!(
                        f,
                        "\n# in the kernel: {kind}, {sites} site{}",
                        if sites == 1 { "" } else { "s" }
                    )?;
                }
                Attach::Events(events) => writeln!(
                    f,
                    "\nunit on {}",
                    joined(events.iter().map(Event::to_string).collect())
                )?,
                Attach::Slots { table, slots } => {
                    writeln!(f, "\nunit in dispatch({table}) {}", list(slots))?
                }
            }
            f.write_str(&function(&unit.function, module))?;
        }
        for (id, its) in module.functions.iter_enumerated().skip(1) {
            match self.blocks.iter().find(|block| block.function == id) {
                block if !whole => {
                    writeln!(f, "\n# in userspace{}", block.map_or(Turn::Free, |it| it.turn))?
                }
                Some(block) => writeln!(f, "\nblock on {}{}", block.trigger, block.turn)?,
                None => f.write_str(if its.library { "\nlibrary\n" } else { "\n" })?,
            }
            f.write_str(&named_function(&name(id, module), its, module))?;
        }
        Ok(())
    }
}

/// Overloads have one name, so all but the first also get their number.
fn name(id: FunctionId, module: &Module) -> String {
    let name = &module[id].name;
    let first = module.functions.position(|other| other.name == *name);
    if first == Some(id) { name.clone() } else { format!("{name}'{}", id.0) }
}

pub(crate) fn function(function: &Function, module: &Module) -> String {
    named_function(&function.name, function, module)
}

fn named_function(name: &str, function: &Function, module: &Module) -> String {
    let mut text = format!("{name} {{\n");
    for (id, block) in function.blocks.iter_enumerated() {
        text += &match block.params.as_slice() {
            [] => format!("{id}:\n"),
            params => format!("{id}({}):\n", typed(params, function)),
        };
        text.extend(
            block.insts.iter().map(|inst| format!("  {}\n", instruction(inst, function, module))),
        );
        text += &format!("  {}\n", terminator(&block.terminator, module).trim_end());
    }
    text + "}\n"
}

pub(crate) fn instruction(inst: &Inst, function: &Function, module: &Module) -> String {
    let equals = if inst.results.is_empty() { "" } else { " = " };
    format!("{}{equals}{}", typed(&inst.results, function), operation(inst, module).trim_end())
}

fn typed(values: &[Value], function: &Function) -> String {
    list(values.iter().map(|&value| match function.type_of(value) {
        Type::Long => value.to_string(),
        ty => format!("{value}: {ty}"),
    }))
}

fn terminator(terminator: &Terminator, module: &Module) -> String {
    match terminator {
        Terminator::Jump(edge) => format!("jump {edge}"),
        Terminator::Branch { condition, then, otherwise } => {
            format!("branch {condition}, {then}, {otherwise}")
        }
        Terminator::Return(value) => format!("return {}", list(value)),
        Terminator::Raise { message, .. } => format!("raise {message}"),
        Terminator::Invoke { callee, args, ok, error, .. } => {
            format!("invoke {}({}), {ok}, {error}", name(*callee, module), list(args))
        }
    }
}

fn operation(inst: &Inst, module: &Module) -> String {
    let args = list(&inst.args);
    let members = |lock: crate::LockId| {
        format!("({})", list(module.locks[lock].globals.iter().map(|&id| &module[id].name)))
    };
    let element = |verb: &str| {
        let Some(global) = inst.op.global().map(|id| &module[id]) else { return String::new() };
        let KeyMask(mask) = inst.op.keys(global.keys.len());
        let mut args = inst.args.iter().map(Value::to_string);
        let keys = (0..global.keys.len())
            .map(|column| if mask >> column & 1 == 1 { args.next() } else { None });
        let keys = list(keys.map(|key| key.unwrap_or_else(|| "*".into())));
        let keys = if keys.is_empty() { keys } else { format!("[{keys}]") };
        format!("{verb} {}{keys} {}", global.name, list(args))
    };
    match &inst.op {
        Op::Const(value) => value.to_string(),
        Op::Text(text) => Quoted(text).to_string(),
        Op::Binary(op) => format!("{} {args}", op.name()),
        Op::Concat => format!("concat {args}"),
        Op::Table(table) => format!("table{}[{args}]", table.0),
        Op::Symbol(symbol) => format!("symbol {}", module.symbols[*symbol]),
        Op::Intrinsic(intrinsic) => {
            format!("{} {args}", intrinsic.signature().name.trim_start_matches('_'))
        }
        Op::Load(_) => element("load"),
        Op::Store(_) => element("store"),
        Op::Add(_) => element("add to"),
        Op::Sample(_) => element("sample"),
        Op::Extract(_, field) => element(&format!("{field} of")),
        Op::Buckets(_, nth) => element(&format!("buckets({nth}) of")),
        Op::Contains(..) => element("contains"),
        Op::Delete(..) => element("delete"),
        Op::Walk(.., None) => element("walk"),
        Op::Walk(.., Some(order)) => element(&format!("walk by {order}")),
        Op::Step(_) => format!("step {args}"),
        Op::Snapshot(_) => element("snapshot"),
        Op::Lock(lock) => format!("lock {} {args}", members(*lock)),
        Op::Unlock(lock) => format!("unlock {}", members(*lock)),
        Op::Call(callee) => format!("call {}({args})", name(*callee, module)),
        Op::Format(format) => format!("format {} {args}", Quoted(&format.source())),
        Op::Print(format) => format!("print {} {args}", Quoted(&format.source())),
        Op::Pack(recipe) => format!("pack {}({args})", name(*recipe, module)),
        Op::Emit(recipe) => format!("emit {}({args})", name(*recipe, module)),
        Op::Fail(recipe) => format!("fail {}({args})", name(*recipe, module)),
        Op::GetLocal(local) => format!("get local{}", local.0),
        Op::SetLocal(local) => format!("set local{} {args}", local.0),
    }
}
