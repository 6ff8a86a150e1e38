//! Executes the IR of userspace blocks and recipes.
//!
//! Calls live on a stack of the interpreter's own, so that no `MAXNESTING` overflows the real one.

mod elements;
mod histogram;
mod intrinsics;
mod metrics;
mod printer;
mod regexes;
mod terms;
mod watchdog;

use rtap_ir::{
    BlockId, Edge, Function, FunctionId, IndexVec, Inst, Op, Program, Span, Terminator, Value,
};

use crate::Error;
use crate::abort::Abort;
use crate::datum::{Datum, Text, before_nul};
use crate::delivery::Outbox;
use crate::globals::{Globals, Key};
pub(crate) use intrinsics::Host;
pub(crate) use watchdog::Watchdog;

/// Text that `MAXSTRINGLEN` does not apply to is still cut here, lest a loop fill all memory.
const LONGEST_TEXT: usize = 16 << 20;

/// A running function, and its next instruction.
#[derive(Clone, Copy)]
struct Frame<'a> {
    function: &'a Function,
    /// Where its values start in the registers.
    base: usize,
    block: BlockId,
    next: usize,
}

impl Frame<'_> {
    fn register(&self, value: Value) -> usize {
        self.base + rtap_ir::Idx::index(value)
    }
}

/// Why a frame stopped running.
enum Pause<'a> {
    Returns(Option<Datum>),
    Calls(FunctionId, &'a [Value], Span),
}

pub(crate) struct Interpreter<'a> {
    program: &'a Program,
    pub outbox: Outbox,
    pub printer: printer::Printer,
    pub host: Host<'a>,
    pub watchdog: Watchdog,
    registers: Vec<Datum>,
    /// The keys that each running `foreach` has yet to visit, by its cursor's register.
    cursors: Vec<(usize, std::vec::IntoIter<Key>)>,
    recipes: IndexVec<FunctionId, Option<terms::Recipe<'a>>>,
    /// Buffers that are kept to save allocations.
    operands: Vec<Datum>,
    text: Vec<u8>,
}

impl<'a> Interpreter<'a> {
    pub fn new(program: &'a Program, host: Host<'a>, outbox: Outbox) -> Interpreter<'a> {
        Interpreter {
            program,
            outbox,
            printer: printer::Printer::new(&program.module.audience),
            host,
            watchdog: Watchdog::default(),
            registers: Vec::new(),
            cursors: Vec::new(),
            recipes: program.module.functions.iter().map(|_| None).collect(),
            operands: Vec::new(),
            text: Vec::new(),
        }
    }

    /// Runs a userspace block.
    pub fn run(&mut self, block: FunctionId, globals: &mut Globals<'_>) -> Result<(), Abort> {
        let result = self.call(block, self.registers.len(), Some(globals));
        self.printer.end_block();
        result.map(drop)
    }

    /// Runs a function whose arguments have been pushed onto the registers, from `arguments` on.
    fn call(
        &mut self,
        function: FunctionId,
        arguments: usize,
        globals: Option<&mut Globals<'_>>,
    ) -> Result<Option<Datum>, Abort> {
        let frame = self.push_frame(function, arguments..self.registers.len());
        let result = self.run_calls(frame, globals);
        self.pop_to(arguments);
        result
    }

    fn push_frame(&mut self, id: FunctionId, arguments: impl Iterator<Item = usize>) -> Frame<'a> {
        let function = &self.program.module[id];
        let frame = Frame { function, base: self.registers.len(), block: BlockId(0), next: 0 };
        self.registers.resize(frame.base + function.types.len(), Datum::Long(0));
        for (&param, argument) in function.params().iter().zip(arguments) {
            self.registers[frame.register(param)] = self.registers[argument].clone();
        }
        frame
    }

    fn pop_to(&mut self, base: usize) {
        self.registers.truncate(base);
        self.cursors.retain(|&(register, _)| register < base);
    }

    fn run_calls(
        &mut self,
        mut frame: Frame<'a>,
        mut globals: Option<&mut Globals<'_>>,
    ) -> Result<Option<Datum>, Abort> {
        let most = self.program.module.limits.nesting_in_userspace() as usize;
        let mut callers: Vec<(Frame<'a>, Span)> = Vec::new();
        loop {
            let mut result = match self.run_frame(&mut frame, globals.as_deref_mut()) {
                Ok(Pause::Calls(callee, args, span)) if callers.len() < most => {
                    self.watchdog.tick(&mut self.outbox)?;
                    callers.push((frame, span));
                    frame = self.push_frame(callee, args.iter().map(move |&a| frame.register(a)));
                    continue;
                }
                Ok(Pause::Calls(.., span)) => {
                    let message =
                        format!("calls nest more than {most} deep (raise it with -D MAXNESTING=N)");
                    match self.resume(&mut frame, Err(Abort::raised(message, span))) {
                        Ok(()) => continue,
                        Err(abort) => Err(abort),
                    }
                }
                Ok(Pause::Returns(value)) => Ok(value),
                Err(abort) => Err(abort),
            };
            loop {
                let Some((caller, call)) = callers.pop() else { return result };
                if let (Err(Abort::Raised { span, .. }), true) =
                    (&mut result, frame.function.library)
                {
                    *span = call;
                }
                self.pop_to(frame.base);
                frame = caller;
                match self.resume(&mut frame, result) {
                    Ok(()) => break,
                    Err(abort) => result = Err(abort),
                }
            }
        }
    }

    /// Moves a frame past its call, unless that ended in an error which the frame does not catch.
    fn resume(
        &mut self,
        frame: &mut Frame<'a>,
        result: Result<Option<Datum>, Abort>,
    ) -> Result<(), Abort> {
        let function = frame.function;
        let block = &function[frame.block];
        let (targets, value) = match (block.insts.get(frame.next), &block.terminator, result) {
            (Some(call), _, Ok(value)) => {
                frame.next += 1;
                (&call.results[..], value)
            }
            (None, &Terminator::Invoke { ok, .. }, Ok(value)) => {
                (frame.block, frame.next) = (ok, 0);
                (&function[ok].params[..], value)
            }
            (None, &Terminator::Invoke { error, .. }, Err(Abort::Raised { message, .. })) => {
                (frame.block, frame.next) = (error, 0);
                (&function[error].params[..], Some(message))
            }
            (.., result) => return result.map(drop),
        };
        if let Some(&target) = targets.first() {
            let value = value.unwrap_or_else(|| Datum::zero(function.type_of(target)));
            self.registers[frame.register(target)] = value;
        }
        Ok(())
    }

    fn run_frame(
        &mut self,
        frame: &mut Frame<'a>,
        mut globals: Option<&mut Globals<'_>>,
    ) -> Result<Pause<'a>, Abort> {
        let function = frame.function;
        loop {
            let block = &function[frame.block];
            while let Some(inst) = block.insts.get(frame.next) {
                if let Op::Call(callee) = inst.op {
                    return Ok(Pause::Calls(callee, &inst.args, inst.span));
                }
                self.execute(inst, frame, globals.as_deref_mut())?;
                frame.next += 1;
            }
            let get = |value: &Value| &self.registers[frame.register(*value)];
            let edge = match &block.terminator {
                Terminator::Jump(edge) => edge,
                Terminator::Branch { condition, then, .. } if get(condition).long() != 0 => then,
                Terminator::Branch { otherwise, .. } => otherwise,
                Terminator::Return(value) => {
                    return Ok(Pause::Returns(value.as_ref().map(get).cloned()));
                }
                Terminator::Raise { message, span } => {
                    return Err(Abort::Raised { message: get(message).clone(), span: *span });
                }
                Terminator::Invoke { callee, args, span, .. } => {
                    return Ok(Pause::Calls(*callee, args, *span));
                }
            };
            if edge.to <= frame.block {
                self.watchdog.tick(&mut self.outbox)?;
            }
            self.follow(edge, frame);
        }
    }

    fn follow(&mut self, edge: &Edge, frame: &mut Frame<'a>) {
        // An edge may permute a loop's parameters, so all are read before any is written.
        for &arg in &edge.args {
            self.operands.push(self.registers[frame.register(arg)].clone());
        }
        for &param in frame.function[edge.to].params.iter().rev() {
            if let Some(value) = self.operands.pop() {
                self.registers[frame.register(param)] = value;
            }
        }
        (frame.block, frame.next) = (edge.to, 0);
    }

    fn execute(
        &mut self,
        inst: &Inst,
        frame: &Frame<'a>,
        globals: Option<&mut Globals<'_>>,
    ) -> Result<(), Abort> {
        let registers = &self.registers;
        let arg = |nth: usize| &registers[frame.register(inst.args[nth])];
        let args = || (0..inst.args.len()).map(arg);
        let result = match &inst.op {
            Op::Const(value) => Datum::Long(*value),
            Op::Text(text) => Datum::text(text.clone()),
            Op::Binary(op) => Datum::Long(op.apply(arg(0).long(), arg(1).long())),
            Op::Table(table) => self.program.module[*table].get(arg(0).long()).into(),
            Op::Symbol(symbol) => {
                let address = &self.program.module.symbols[*symbol];
                let address = crate::machine::kallsyms::resolve(address);
                Datum::Long(address.map_err(|error| error.at(inst.span))? as i64)
            }
            Op::Concat => {
                self.text.clear();
                args().for_each(|part| self.text.extend_from_slice(part.bytes()));
                self.finish_text(args().any(Datum::is_uncut))
            }
            Op::Format(format) => {
                self.text.clear();
                format.render(args().map(Datum::argument), &mut self.text);
                self.text.truncate(before_nul(&self.text).len());
                self.finish_text(args().any(Datum::is_uncut))
            }
            Op::Print(format) => {
                self.printer.print(format, args().map(Datum::argument), &mut self.outbox);
                return Ok(());
            }
            _ => return self.execute_with_operands(inst, frame, globals),
        };
        self.set_results(inst, frame, [result]);
        Ok(())
    }

    /// The operations that may run recipes in turn, and so cannot borrow the registers.
    fn execute_with_operands(
        &mut self,
        inst: &Inst,
        frame: &Frame<'a>,
        globals: Option<&mut Globals<'_>>,
    ) -> Result<(), Abort> {
        let mut operands = std::mem::take(&mut self.operands);
        operands.extend(inst.args.iter().map(|&arg| self.registers[frame.register(arg)].clone()));
        let result = match (&inst.op, inst.op.global().zip(globals)) {
            (Op::Intrinsic(intrinsic), _) => self.intrinsic(*intrinsic, &operands, inst, frame),
            (_, Some((id, globals))) => self.access(globals, id, &operands, inst, frame),
            _ => Err(misplaced(inst)),
        };
        operands.clear();
        self.operands = operands;
        result
    }

    fn set_results(
        &mut self,
        inst: &Inst,
        frame: &Frame<'a>,
        results: impl IntoIterator<Item = Datum>,
    ) {
        for (&target, result) in inst.results.iter().zip(results) {
            self.registers[frame.register(target)] = result;
        }
    }

    fn finish_text(&self, uncut: bool) -> Datum {
        let most =
            if uncut { LONGEST_TEXT } else { self.program.module.limits.max_string as usize };
        Datum::Text(Text { bytes: self.text[..self.text.len().min(most)].into(), uncut })
    }
}

fn misplaced(inst: &Inst) -> Abort {
    Error::bug("an operation of the kernel's is left in userspace").at(inst.span).into()
}
