//! Reads the IR's text.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use crate::abi::ProbeKind;
use crate::builder::{STRING, intern, text_recipe};
use crate::format::Format;
use crate::*;

type Parsed<T> = Result<T, String>;

/// Adds what `text` declares to a module that holds nothing. The error names the line.
pub fn parse(text: &str, mut module: Module) -> Parsed<Draft> {
    module.functions.push(text_recipe());
    let mut parser = Parser { draft: Draft::new(module), sites: 0 };
    let lines: Vec<(usize, &str)> = (1..)
        .zip(text.lines().map(str::trim))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        .collect();
    let located = |number: usize| move |why: String| format!("line {number}: {why}");

    // Functions are declared first, as one may call another that follows it.
    let (mut bodies, mut header, mut rest) = (Vec::new(), "", lines.as_slice());
    while let Some((&(number, line), after)) = rest.split_first() {
        rest = after;
        if let Some(name) = line.strip_suffix(" {") {
            let length = rest.iter().position(|&(_, line)| line == "}");
            let (body, after) =
                rest.split_at(length.ok_or_else(|| located(number)("no `}`".into()))?);
            let owner =
                parser.declare(name, std::mem::take(&mut header)).map_err(located(number))?;
            bodies.push((owner, body));
            rest = &after[1..];
        } else if !parser.declaration(&mut Line(line)).map_err(located(number))? {
            header = line;
        }
    }
    for (owner, body) in bodies {
        let mut function =
            std::mem::replace(parser.function(owner), Function::new("", Span::default()));
        function.blocks.clear();
        for &(number, line) in body {
            parser.statement(&mut function, &mut Line(line)).map_err(located(number))?;
        }
        function.result = function.blocks.iter().find_map(|block| match block.terminator {
            Terminator::Return(Some(value)) => function.types.get(value).copied(),
            _ => None,
        });
        *parser.function(owner) = function;
    }
    for function in &mut parser.draft.module.functions {
        function.name.truncate(function.name.rfind('\'').unwrap_or(function.name.len()));
    }
    Ok(parser.draft)
}

/// What is left of a line.
struct Line<'t>(&'t str);

impl<'t> Line<'t> {
    fn eat(&mut self, text: &str) -> bool {
        self.0.trim_start().strip_prefix(text).map(|rest| self.0 = rest).is_some()
    }

    fn unexpected<T>(&self, wanted: &str) -> Parsed<T> {
        Err(format!("expected {wanted} at `{}`", self.0.trim()))
    }

    fn expect(&mut self, text: &str) -> Parsed<()> {
        if self.eat(text) { Ok(()) } else { self.unexpected(&format!("`{text}`")) }
    }

    fn is_over(&self) -> bool {
        matches!(self.0.trim_start().chars().next(), None | Some('#'))
    }

    fn take_while(&mut self, fits: impl Fn(char) -> bool) -> &'t str {
        let text = self.0.trim_start();
        let taken;
        (taken, self.0) = text.split_at(text.find(|letter| !fits(letter)).unwrap_or(text.len()));
        taken
    }

    fn word(&mut self) -> &'t str {
        self.take_while(|letter| letter.is_alphanumeric() || "_$'.".contains(letter))
    }

    fn number<T: FromStr>(&mut self) -> Parsed<T> {
        self.take_while(|letter| letter == '-' || letter.is_ascii_digit())
            .parse()
            .or_else(|_| self.unexpected("a number"))
    }

    fn between<T: FromStr>(&mut self, open: &str, close: &str) -> Parsed<T> {
        self.expect(open)?;
        let number = self.number()?;
        self.expect(close).map(|()| number)
    }

    fn value(&mut self) -> Parsed<Value> {
        self.between("v", "").map(Value)
    }

    fn block(&mut self) -> Parsed<BlockId> {
        self.between("b", "").map(BlockId)
    }

    /// Items with commas between them, up to one of the characters of `ends` or the line's end.
    fn list<T>(
        &mut self,
        ends: &str,
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.is_over() && !self.0.trim_start().starts_with(|next| ends.contains(next)) {
            items.push(item(self)?);
            if !self.eat(",") {
                break;
            }
        }
        Ok(items)
    }

    /// A list in brackets, or nothing.
    fn bracketed<T>(
        &mut self,
        [open, close]: [&str; 2],
        item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        if !self.eat(open) {
            return Ok(Vec::new());
        }
        let items = self.list(close, item)?;
        self.expect(close).map(|()| items)
    }

    fn quoted(&mut self) -> Parsed<Text> {
        self.expect("\"")?;
        let (mut bytes, mut rest) = (Vec::new(), self.0.as_bytes());
        loop {
            let (byte, length) = match *rest {
                [] => return self.unexpected("a closing quote"),
                [b'"', ..] => break,
                [b'\\', b'x', high, low, ..] => {
                    let digits = String::from_utf8_lossy(&[high, low]).into_owned();
                    (
                        u8::from_str_radix(&digits, 16)
                            .or_else(|_| self.unexpected("two digits"))?,
                        4,
                    )
                }
                [b'\\', b'n', ..] => (b'\n', 2),
                [b'\\', b'r', ..] => (b'\r', 2),
                [b'\\', b't', ..] => (b'\t', 2),
                [b'\\', byte, ..] => (byte, 2),
                [byte, ..] => (byte, 1),
            };
            bytes.push(byte);
            rest = &rest[length..];
        }
        self.0 = &self.0[self.0.len() - rest.len() + 1..];
        Ok(bytes.into())
    }

    fn constant(&mut self) -> Parsed<Constant> {
        if self.0.trim_start().starts_with('"') {
            self.quoted().map(Constant::String)
        } else {
            self.number().map(Constant::Long)
        }
    }

    fn format(&mut self) -> Parsed<Arc<Format>> {
        Format::parse(&self.quoted()?).map(Arc::new)
    }

    /// A string without a bound is one that is not inferred yet.
    fn ty(&mut self) -> Parsed<Type> {
        Ok(match self.word() {
            "long" => Type::Long,
            "cursor" => Type::Cursor,
            "string" if !self.0.starts_with('<') => STRING,
            "string" => Type::String(self.between("<", ">")?),
            "bytes" => Type::Bytes(self.between("<", ">")?),
            "term" => Type::Term(self.between("<", ">")?),
            _ => return self.unexpected("a type"),
        })
    }

    fn definition(&mut self, function: &mut Function) -> Parsed<Value> {
        let value = self.value()?;
        function.types.resize(function.types.len().max(value.index() + 1), Type::Long);
        if self.eat(":") {
            function.types[value] = self.ty()?;
        }
        Ok(value)
    }

    fn edge(&mut self) -> Parsed<Edge> {
        Ok(Edge { to: self.block()?, args: self.bracketed(["(", ")"], Line::value)? })
    }

    fn statistics(&mut self) -> Parsed<Statistics> {
        let mut statistics = Statistics::default();
        self.bracketed(["<", ">"], |line| {
            match line.word() {
                "count" => {}
                "sum" => statistics.sum = true,
                "min" => statistics.min = true,
                "max" => statistics.max = true,
                "squares" => statistics.squares = true,
                "fine" => statistics.histograms.push(Histogram::Fine),
                "log" => statistics.histograms.push(Histogram::Log),
                "linear" => {
                    let (start, step) = (line.between("(", ",")?, line.number()?);
                    statistics.histograms.push(Histogram::Linear {
                        start,
                        step,
                        steps: line.between(",", ")")?,
                    });
                }
                _ => return line.unexpected("a field"),
            }
            Ok(())
        })?;
        Ok(statistics)
    }

    fn order(&mut self) -> Parsed<Order> {
        let by = match self.word() {
            "key" => SortBy::Key(self.between("(", ")")?),
            "value" => SortBy::Value,
            "value_then_age" => SortBy::ValueThenAge,
            _ => {
                let named = self.bracketed(["(", ")"], |line| Ok(Extractor::named(line.word())))?;
                SortBy::Extractor(
                    named
                        .into_iter()
                        .flatten()
                        .next()
                        .map_or_else(|| self.unexpected("an order"), Ok)?,
                )
            }
        };
        Ok(Order { by, descending: !self.eat("+") && self.eat("-") })
    }

    /// A name or a path, and an offset from it.
    fn place(&mut self) -> Parsed<(&'t str, u64)> {
        let name = self.take_while(|letter| !" +;".contains(letter));
        let offset = if self.eat("+0x") { self.word() } else { "0" };
        Ok((name, u64::from_str_radix(offset, 16).or_else(|_| self.unexpected("an offset"))?))
    }

    fn kernel_address(&mut self) -> Parsed<KernelAddress> {
        let (symbol, offset) = self.place()?;
        let module = self.bracketed(["[", "]"], |line| Ok(line.word().into()))?.pop();
        Ok(KernelAddress { module, symbol: symbol.into(), duplicate: None, offset })
    }

    fn runs(&mut self) -> Parsed<Runs> {
        let trigger = match self.word() {
            "never" => return Ok(Runs::Never),
            "instant" => return Ok(Runs::Kernel(Event::Instant)),
            "begin" => Trigger::Begin,
            "end" => Trigger::End,
            "error" => Trigger::Error,
            "reading" => Trigger::Exchange(Exchange::Read(self.place()?.0.into())),
            "writing" => Trigger::Exchange(Exchange::Write(self.place()?.0.into())),
            "character" => Trigger::Exchange(Exchange::Character),
            "line" => Trigger::Exchange(Exchange::Line),
            "scrape" => Trigger::Exchange(Exchange::Scrape),
            "timer" => Trigger::Timer {
                period: Duration::from_nanos(self.number()?),
                jitter: Duration::ZERO,
            },
            kind => return self.event(kind).map(Runs::Kernel),
        };
        Ok(Runs::User {
            trigger,
            sequence: self.bracketed(["(", ")"], Line::number)?.pop().unwrap_or(0),
        })
    }

    fn event(&mut self, kind: &str) -> Parsed<Event> {
        use ProbeKind::*;
        let kind = ProbeKind::named(&kind.to_uppercase());
        let returns = matches!(kind, Some(Kretprobe | Uretprobe | SyscallReturn | Fexit));
        Ok(match kind {
            Some(Kprobe | Kretprobe) => {
                let address = self.kernel_address()?;
                Event::Kprobe { entry: address.offset == 0, address, returns }
            }
            Some(Uprobe | Uretprobe) => {
                let (path, offset) = self.place()?;
                let path = std::path::Path::new(path).into();
                let usual = if returns { Moment::Return } else { Moment::Instruction };
                let named =
                    [Moment::Exit, Moment::Landing].into_iter().find(|it| self.eat(it.name()));
                let address = UserAddress { path, offset, semaphore: 0, process: None };
                Event::Uprobe { address, moment: named.unwrap_or(usual) }
            }
            Some(Fentry | Fexit) => {
                Event::Trampoline { module: None, name: self.word().into(), btf_id: 0, returns }
            }
            Some(Tracepoint) => {
                Event::Tracepoint { name: self.word().into(), btf_id: Some(0), by_thread: false }
            }
            Some(Syscall | SyscallReturn) => {
                let calls = if self.eat("*") {
                    Calls::All
                } else if self.eat("others") {
                    Calls::Others
                } else {
                    Calls::One(self.number()?)
                };
                Event::Syscall { calls, returns, btf_id: 0 }
            }
            Some(Perf) => Event::Perf(match self.number() {
                Ok(period) => PerfEvent::Timer { period: Duration::from_nanos(period) },
                Err(_) => PerfEvent::Counter { kind: 0, config: 0, sampling: Sampling::Period(1) },
            }),
            Some(Userspace) | None => return self.unexpected("a kind of site"),
        })
    }

    fn turn(&mut self) -> Parsed<Turn> {
        Ok(if self.eat(", at instant") {
            Turn::AtInstant(self.number()?)
        } else if self.eat(", pausing") {
            Turn::Pausing
        } else {
            Turn::Free
        })
    }

    fn sites(&mut self) -> Parsed<Vec<Runs>> {
        let mut sites = vec![self.runs()?];
        while self.eat(";") {
            sites.push(self.runs()?);
        }
        Ok(sites)
    }
}

/// Where a function is kept.
#[derive(Clone, Copy)]
enum Owner {
    Module(FunctionId),
    Handler(usize),
    Unit(usize),
}

struct Parser {
    draft: Draft,
    sites: u32,
}

impl Parser {
    /// Says whether the line declares a global, a table or a stand-in.
    fn declaration(&mut self, line: &mut Line<'_>) -> Parsed<bool> {
        if line.eat("stand-in ") {
            let ((path, offset), shift) = (line.place()?, line.between("by", "changing")?);
            let registers = line.bracketed(["[", "]"], |line| {
                let (word, mut known) = (line.word(), self.draft.module.architecture.registers());
                let named = known.find(|&(name, _)| name == word);
                named.map_or_else(|| line.unexpected("a register"), |(_, register)| Ok(register))
            })?;
            let stand_in = StandIn { shift, changed: registers.into_iter().collect() };
            self.draft.stand_ins.insert((std::path::Path::new(path).into(), offset), stand_in);
            return Ok(true);
        }
        if line.eat("table") {
            line.between::<u32>("", "=")?;
            let rows = line.bracketed(["[", "]"], Line::constant)?;
            let (mut longs, mut strings) = (Vec::new(), Vec::new());
            rows.into_iter().for_each(|row| match row {
                Constant::Long(value) => longs.push(value),
                Constant::String(text) => strings.push(text),
            });
            self.draft.module.tables.push(if strings.is_empty() {
                Table::Longs(longs)
            } else {
                Table::Strings(strings)
            });
            return Ok(true);
        }
        let relaxed = line.eat("relaxed ");
        if !line.eat("global ") {
            return Ok(false);
        }
        let mut global = Global { relaxed, ..Global::counter(line.word()) };
        global.wraps = line.eat("%");
        if line.eat("[") {
            global.keys = line.list(";", Line::ty)?;
            line.expect(";")?;
            global.sized = line.eat("declared");
            global.capacity = line.between("", "]")?;
        }
        line.expect(":")?;
        global.holds = if line.eat("aggregate") {
            Holds::Aggregate(line.statistics()?)
        } else {
            Holds::Value(line.ty()?)
        };
        global.initial = line.eat("=").then(|| line.constant()).transpose()?;
        if line.eat("is ") {
            let home = Home::all().find(|home| line.eat(&home.to_string()));
            global.home = home.map_or_else(|| line.unexpected("a home"), Ok)?;
        }
        self.draft.module.globals.push(global);
        Ok(true)
    }

    /// Adds an empty function, for what the line before it says.
    fn declare(&mut self, name: &str, header: &str) -> Parsed<Owner> {
        let (mut header, mut function) = (Line(header), Function::new(name, Span::default()));
        let Draft { module, handlers, blocks, units, .. } = &mut self.draft;
        if header.eat("handler on") {
            let named = |runs: Runs| {
                self.sites += 1;
                let text = Arc::<str>::from(runs.to_string());
                (
                    runs,
                    SiteNames {
                        texts: std::array::from_fn(|_| text.clone()),
                        id: self.sites,
                        ..SiteNames::default()
                    },
                )
            };
            let sites: Vec<_> = header.sites()?.into_iter().map(named).collect();
            handlers.push(Handler {
                function,
                kind: sites[0].0.kind(),
                sites,
                turn: header.turn()?,
            });
            return Ok(Owner::Handler(handlers.len() - 1));
        }
        if header.eat("unit") {
            let (kind, attach) = if header.eat("in dispatch") {
                let (table, slots) = (header.between("(", ")")?, header.list("", Line::number)?);
                (
                    ProgramKind::Syscall { btf_id: 0, returns: table == 1 },
                    Attach::Slots { table, slots },
                )
            } else {
                header.expect("on")?;
                let event = |runs| {
                    if let Runs::Kernel(event) = runs {
                        Ok(event)
                    } else {
                        Err("a unit is on events")
                    }
                };
                let events =
                    header.sites()?.into_iter().map(event).collect::<Result<Vec<_>, _>>()?;
                (ProgramKind::of(&events[0], false), Attach::Events(events))
            };
            let subject = intern(&mut module.subjects, vec![function.span]);
            units.push(Unit { function, subject, kind, attach });
            return Ok(Owner::Unit(units.len() - 1));
        }
        function.library = header.eat("library");
        let id = module.functions.push(function);
        if header.eat("block on")
            && let Runs::User { trigger, .. } = header.runs()?
        {
            blocks.push(UserBlock { trigger, function: id, turn: header.turn()? });
        }
        if header.is_over() { Ok(Owner::Module(id)) } else { header.unexpected("a declaration") }
    }

    fn function(&mut self, owner: Owner) -> &mut Function {
        match owner {
            Owner::Module(id) => &mut self.draft.module.functions[id],
            Owner::Handler(nth) => &mut self.draft.handlers[nth].function,
            Owner::Unit(nth) => &mut self.draft.units[nth].function,
        }
    }

    /// A label, an instruction or a terminator.
    fn statement(&mut self, function: &mut Function, line: &mut Line<'_>) -> Parsed<()> {
        let numbered = |line: &Line<'_>, letter| matches!(line.0.as_bytes(), [first, b'0'..=b'9', ..] if *first == letter);
        if numbered(line, b'b') {
            let id = function.add_block();
            if line.block()? != id {
                return Err(format!("the next block is {id}"));
            }
            function[id].params = line.bracketed(["(", ")"], |line| line.definition(function))?;
            return line.expect(":");
        }
        let block = function.block_ids().next_back().ok_or("a function starts with `b0:`")?;
        if let Some(terminator) = self.terminator(line, function)? {
            function[block].terminator = terminator;
        } else {
            let mut results = Vec::new();
            if numbered(line, b'v') {
                results = line.list("=", |line| line.definition(function))?;
                line.expect("=")?;
            }
            let (op, mut args) = self.operation(line, function)?;
            args.extend(line.list("", Line::value)?);
            function[block].insts.push(Inst {
                op,
                args: args.into(),
                results: results.into(),
                span: Span::default(),
            });
        }
        if line.is_over() { Ok(()) } else { line.unexpected("the end of the line") }
    }

    fn terminator(&self, line: &mut Line<'_>, function: &Function) -> Parsed<Option<Terminator>> {
        let span = Span::default();
        let after_comma = |line: &mut Line<'_>| line.expect(",").and_then(|()| line.edge());
        Ok(Some(if line.eat("jump ") {
            Terminator::Jump(line.edge()?)
        } else if line.eat("branch ") {
            Terminator::Branch {
                condition: line.value()?,
                then: after_comma(line)?,
                otherwise: after_comma(line)?,
            }
        } else if line.eat("return") {
            Terminator::Return(line.list("", Line::value)?.pop())
        } else if line.eat("raise ") {
            Terminator::Raise { message: line.value()?, span }
        } else if line.eat("invoke ") {
            let (Op::Call(callee), args) = self.call(line, function, Op::Call)? else {
                return Ok(None);
            };
            Terminator::Invoke {
                callee,
                args,
                ok: after_comma(line)?.to,
                error: after_comma(line)?.to,
                span,
            }
        } else {
            return Ok(None);
        }))
    }

    /// `caller` is out of the module while it is read, and an unnamed function stands in its place.
    fn call(
        &self,
        line: &mut Line<'_>,
        caller: &Function,
        op: fn(FunctionId) -> Op,
    ) -> Parsed<(Op, Vec<Value>)> {
        let name = line.word();
        let functions = &self.draft.module.functions;
        let callee =
            functions.position(|it| it.name == name || (it.name.is_empty() && name == caller.name));
        let callee = callee.ok_or_else(|| format!("there is no function `{name}`"))?;
        Ok((op(callee), line.bracketed(["(", ")"], Line::value)?))
    }

    fn global(&self, line: &mut Line<'_>) -> Parsed<GlobalId> {
        let name = line.word();
        let id = self.draft.module.globals.position(|global| global.name == name);
        id.ok_or_else(|| format!("there is no global `{name}`"))
    }

    /// The lock of the globals that are listed. The first mention says whether it goes by a key.
    fn lock(&mut self, line: &mut Line<'_>) -> Parsed<LockId> {
        let globals = line.bracketed(["(", ")"], |line| self.global(line))?;
        let locks = &mut self.draft.module.locks;
        let known = locks.position(|lock| lock.globals == globals);
        Ok(known.unwrap_or_else(|| locks.push(Lock { globals, by_key: !line.is_over() })))
    }

    /// An operation on a global, with the keys that are given.
    fn element(
        &self,
        line: &mut Line<'_>,
        op: impl FnOnce(GlobalId, KeyMask) -> Op,
    ) -> Parsed<(Op, Vec<Value>)> {
        let id = self.global(line)?;
        let keys = line.bracketed(["[", "]"], |line| {
            if line.eat("*") { Ok(None) } else { line.value().map(Some) }
        })?;
        let mask = (0..).zip(&keys).map(|(column, key)| u32::from(key.is_some()) << column).sum();
        Ok((op(id, KeyMask(mask)), keys.into_iter().flatten().collect()))
    }

    /// An operation, and those of its arguments that stand inside it.
    fn operation(&mut self, line: &mut Line<'_>, function: &Function) -> Parsed<(Op, Vec<Value>)> {
        if line.0.trim_start().starts_with(|first: char| !first.is_alphabetic()) {
            return Ok((crate::builder::constant_op(line.constant()?), Vec::new()));
        } else if line.eat("table") {
            return Ok((
                Op::Table(TableId(line.number()?)),
                line.bracketed(["[", "]"], Line::value)?,
            ));
        }
        let verb = line.word();
        let plain = [
            Field::Count,
            Field::Sum,
            Field::Min,
            Field::Max,
            Field::SquaresLow,
            Field::SquaresHigh,
        ];
        let field = match verb {
            "bucket" => Some(Field::Bucket(line.between("(", ")")?)),
            _ => plain.into_iter().find(|field| field.to_string() == verb),
        };
        let op = match verb {
            _ if let Some(field) = field.filter(|_| line.eat("of ")) => {
                return self.element(line, |id, _| Op::Extract(id, field));
            }
            "buckets" => {
                let nth = line.between("(", ") of")?;
                return self.element(line, |id, _| Op::Buckets(id, nth));
            }
            "walk" => {
                let order = line.eat("by ").then(|| line.order()).transpose()?;
                return self.element(line, |id, mask| Op::Walk(id, mask, order));
            }
            "load" => return self.element(line, |id, _| Op::Load(id)),
            "store" => return self.element(line, |id, _| Op::Store(id)),
            "add" if line.eat("to ") => return self.element(line, |id, _| Op::Add(id)),
            "sample" => return self.element(line, |id, _| Op::Sample(id)),
            "snapshot" => return self.element(line, |id, _| Op::Snapshot(id)),
            "contains" => return self.element(line, Op::Contains),
            "delete" => return self.element(line, Op::Delete),
            "call" => return self.call(line, function, Op::Call),
            "pack" => return self.call(line, function, Op::Pack),
            "emit" => return self.call(line, function, Op::Emit),
            "fail" => return self.call(line, function, Op::Fail),
            "step" => {
                let cursor = line.value()?;
                let walk = function.insts().find(|inst| inst.results[..] == [cursor]);
                let id =
                    walk.and_then(|walk| walk.op.global()).ok_or("no walk makes this cursor")?;
                return Ok((Op::Step(id), vec![cursor]));
            }
            "lock" => Op::Lock(self.lock(line)?),
            "unlock" => Op::Unlock(self.lock(line)?),
            "concat" => Op::Concat,
            "symbol" => Op::Symbol(intern(&mut self.draft.module.symbols, line.kernel_address()?)),
            "format" => Op::Format(line.format()?),
            "print" => Op::Print(line.format()?),
            "get" => Op::GetLocal(LocalId(line.between("local", "")?)),
            "set" => Op::SetLocal(LocalId(line.between("local", "")?)),
            _ => (BinaryOp::named(verb).map(Op::Binary))
                .or_else(|| Intrinsic::named(&format!("__{verb}")).map(Op::Intrinsic))
                .ok_or_else(|| format!("there is no operation `{verb}`"))?,
        };
        Ok((op, Vec::new()))
    }
}
