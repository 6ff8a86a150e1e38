//! Lets user probes read memory that is not resident: a literal that nothing has used yet, or a page
//! that the kernel is moving.
//!
//! A handler must not sleep: it may hold a lock, and the runtime waits only for programs that do not.
//! So a second program runs first, and touches each address that follows from the registers.

use rtap_diagnostic::Errors;
use rtap_ir::builder::{Builder, Definitions, definitions};
use rtap_ir::{
    BinaryOp, BlockId, Draft, Function, Intrinsic, Module, Op, ProgramKind, Register, Type, Unit,
    Value,
};
use rtap_optimise::{Side, simplify};
use rustc_hash::{FxHashMap, FxHashSet};

/// How many operations deep an address is computed again.
const DEEPEST: u32 = 24;
/// The smallest that there is.
const PAGE_BYTES: usize = 4096;

pub fn add_prefaulting_units(Draft { module, units, .. }: &mut Draft) -> Result<(), Errors> {
    let mut added = Vec::new();
    for unit in &*units {
        let ProgramKind::Uprobe { moment } = unit.kind else { continue };
        let Some(mut function) = prefaulter(&unit.function, module) else {
            continue;
        };
        simplify(&mut function, module, Side::Kernel);
        added.push(Unit {
            function,
            subject: unit.subject,
            kind: ProgramKind::Prefault { moment },
            attach: unit.attach.clone(),
        });
    }
    units.append(&mut added);
    Ok(())
}

fn prefaulter(handler: &Function, module: &Module) -> Option<Function> {
    let mut function = Function::new(format!("{} (prefault)", handler.name), handler.span);
    let builder = Builder::at(&mut function, BlockId(0), handler.span);
    let mut copier = Copier {
        definitions: definitions(handler),
        builder,
        copies: FxHashMap::default(),
        touched: FxHashSet::default(),
    };
    let (longest, stack) = (i64::from(module.limits.max_string), module.architecture.stack_pointer);
    for read in handler.insts() {
        let reach = match read.op {
            Op::Intrinsic(Intrinsic::ReadUserString | Intrinsic::ReadUserBytes) => longest,
            // The function has just used its stack.
            Op::Intrinsic(Intrinsic::ReadUser) if !copier.is_near(read.args[0], stack) => 0,
            _ => continue,
        };
        if copier.can_copy(read.args[0], 0) {
            (0..reach)
                .step_by(PAGE_BYTES)
                .chain([reach])
                .for_each(|distance| copier.touch(read.args[0], distance));
        }
    }
    (!copier.touched.is_empty()).then_some(function)
}

/// Computes a handler's values again, in another function.
struct Copier<'a> {
    definitions: Definitions<'a>,
    builder: Builder<'a>,
    copies: FxHashMap<Value, Value>,
    touched: FxHashSet<(Value, i64)>,
}

impl Copier<'_> {
    /// Whether it is a register, with something added or not.
    fn is_near(&self, value: Value, register: Register) -> bool {
        self.definitions[value].is_some_and(|inst| match inst.op {
            Op::Binary(BinaryOp::Add) => self.is_near(inst.args[0], register),
            Op::Intrinsic(Intrinsic::Register) => self.definitions[inst.args[0]]
                .is_some_and(|it| it.op == Op::Const(register.offset())),
            _ => false,
        })
    }

    fn touch(&mut self, address: Value, distance: i64) {
        if self.touched.insert((address, distance)) {
            let start = self.copy(address);
            let byte = self.builder.immediate(BinaryOp::Add, start, distance);
            self.builder.intrinsic(Intrinsic::Prefault, &[byte]);
        }
    }

    fn can_copy(&self, value: Value, depth: u32) -> bool {
        use Intrinsic::{Cookie, ReadUser, Register, UserRegister};
        let Some(inst) =
            self.definitions[value].filter(|inst| depth < DEEPEST && inst.results[0] == value)
        else {
            return false;
        };
        let is_repeatable = matches!(
            inst.op,
            Op::Const(_)
                | Op::Binary(_)
                | Op::Table(_)
                | Op::Intrinsic(Cookie | ReadUser | Register | UserRegister)
        );
        // Depth counts double where paths fork, so that shared values cannot make this slow.
        let step = inst
            .args
            .iter()
            .filter(|&&arg| self.definitions[arg].is_some_and(|it| !it.args.is_empty()))
            .count()
            .max(1);
        is_repeatable && inst.args.iter().all(|&arg| self.can_copy(arg, depth + step as u32))
    }

    fn copy(&mut self, value: Value) -> Value {
        let (None, Some(inst)) = (self.copies.get(&value), self.definitions[value]) else {
            return self.copies[&value];
        };
        let args: Vec<Value> = inst.args.iter().map(|&arg| self.copy(arg)).collect();
        let copy =
            self.builder.emit(inst.op.clone(), &args, &vec![Type::Long; inst.results.len()])[0];
        self.copies.insert(value, copy);
        copy
    }
}
