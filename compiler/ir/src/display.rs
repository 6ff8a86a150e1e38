//! The IR as text, for `-p3` and for snapshots.

use std::fmt::{self, Display, Formatter};

use crate::{
    BlockId, Change, Constant, Edge, Function, Global, Holds, Home, Inst, KernelAddress, KeyMask,
    Module, Op, Terminator, Type, Value,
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
            Home::Slot { index, additive: true } => {
                write!(f, "slot {index}, which the kernel only adds to")
            }
            Home::Slot { index, additive: false } => write!(f, "slot {index}"),
            Home::Changes { change, epochs, per_cpu, .. } => {
                let change = match change {
                    Change::Store => "stores",
                    Change::Add => "additions",
                    Change::Sample => "samples",
                };
                let per_cpu = if per_cpu { "per-CPU " } else { "" };
                write!(
                    f,
                    "a {per_cpu}map of {change}{}",
                    if epochs { " for each epoch" } else { "" }
                )
            }
            Home::Shared { switch: None, .. } => f.write_str("a map, updated in place"),
            Home::Shared { switch: Some(_), .. } => {
                f.write_str("a map, updated in place and switched to clear it")
            }
            Home::Task => f.write_str("task-local storage"),
        }
    }
}

impl Display for Global {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "global {}{}", self.name, if self.wraps { "%" } else { "" })?;
        if !self.keys.is_empty() {
            write!(f, "[{}; {}]", list(&self.keys), self.capacity)?;
        }
        match &self.holds {
            Holds::Value(ty) => write!(f, ": {ty}")?,
            Holds::Aggregate(statistics) => write!(f, ": aggregate<{}>", statistics.words() * 8)?,
        }
        if let Some(initial) = &self.initial {
            write!(f, " = {initial}")?;
        }
        write!(f, "  # {}", self.home)
    }
}

impl Function {
    /// The function as text, with the names that `module` gives.
    pub fn display<'a>(&'a self, module: &'a Module) -> impl Display {
        fmt::from_fn(move |f| {
            writeln!(f, "{} {{", self.name)?;
            for id in self.block_ids() {
                match self[id].params.as_slice() {
                    [] => writeln!(f, "{id}:")?,
                    params => writeln!(f, "{id}({}):", self.typed(params))?,
                }
                for inst in &self[id].insts {
                    let equals = if inst.results.is_empty() { "" } else { " = " };
                    writeln!(
                        f,
                        "  {}{equals}{}",
                        self.typed(&inst.results),
                        operation(inst, module).trim_end()
                    )?;
                }
                writeln!(f, "  {}", terminator(&self[id].terminator, module).trim_end())?;
            }
            writeln!(f, "}}")
        })
    }

    fn typed(&self, values: &[Value]) -> String {
        list(values.iter().map(|&value| match self.type_of(value) {
            Type::Long => value.to_string(),
            ty => format!("{value}: {ty}"),
        }))
    }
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
            format!("invoke {}({}), {ok}, {error}", module[*callee].name, list(args))
        }
    }
}

fn operation(inst: &Inst, module: &Module) -> String {
    let args = list(&inst.args);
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
        Op::Binary(op) => format!("{} {args}", format!("{op:?}").to_lowercase()),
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
        Op::Extract(_, field) => element(&format!("{field:?} of").to_lowercase()),
        Op::Buckets(_, nth) => element(&format!("buckets({nth}) of")),
        Op::Contains(..) => element("contains"),
        Op::Delete(..) => element("delete"),
        Op::Walk(.., None) => element("walk"),
        Op::Walk(.., Some(order)) => element(
            &format!("walk by {:?}{}", order.by, if order.descending { '-' } else { '+' })
                .to_lowercase(),
        ),
        Op::Step(_) => format!("step {args}"),
        Op::Call(callee) => format!("call {}({args})", module[*callee].name),
        Op::Format(format) => format!("format {} {args}", Quoted(&format.source())),
        Op::Print(format) => format!("print {} {args}", Quoted(&format.source())),
        Op::Pack(recipe) => format!("pack {}({args})", module[*recipe].name),
        Op::Emit(recipe) => format!("emit {}({args})", module[*recipe].name),
        Op::Fail(recipe) => format!("fail {}({args})", module[*recipe].name),
        Op::GetLocal(local) => format!("get local{}", local.0),
        Op::SetLocal(local) => format!("set local{} {args}", local.0),
    }
}
