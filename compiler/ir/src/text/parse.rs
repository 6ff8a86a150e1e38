//! Builds a draft from the IR's text.

use std::sync::Arc;

use super::line::{Line, Parsed};
use crate::builder::{intern, text_recipe};
use crate::*;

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
                (ProgramKind::of(&events[0], false, &Features::default()), Attach::Events(events))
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
