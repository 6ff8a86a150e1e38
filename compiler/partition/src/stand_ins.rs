//! Moves uprobes to their [`StandIn`]s, where no handler can tell.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use rtap_diagnostic::Errors;
use rtap_ir::builder::{definitions, rewrite};
use rtap_ir::{
    Architecture, BinaryOp, Draft, Event, Function, Intrinsic, Moment, Op, RegisterSet, Runs,
    StandIn, Value,
};

type Place = (Arc<Path>, u64);

/// The registers that the handlers at each probed instruction read; `None` if it must stay.
type Demands = BTreeMap<Place, Option<RegisterSet>>;

pub fn move_to_stand_ins(draft: &mut Draft) -> Result<(), Errors> {
    let demands = demands(draft);
    let Draft { module, handlers, stand_ins, .. } = draft;
    stand_ins.retain(|place, stand_in| suits(place, *stand_in, &demands));
    let shift = |event: &mut Event| {
        let Event::Uprobe { address, moment } = event else { return 0 };
        let shift = stand_ins.get(&(address.path.clone(), address.offset)).map_or(0, |it| it.shift);
        address.offset += u64::from(shift);
        if *moment == Moment::Return { 0 } else { shift }
    };
    module.required.iter_mut().flat_map(|(_, events)| events).for_each(|event| _ = shift(event));
    for handler in handlers {
        for (runs, names) in &mut handler.sites {
            if let Runs::Kernel(event) = runs {
                names.shift = shift(event);
            }
        }
        if handler.sites.iter().any(|(_, names)| names.shift != 0) {
            correct_program_counter(&mut handler.function, module.architecture);
        }
    }
    Ok(())
}

fn demands(draft: &Draft) -> Demands {
    let (mut demands, architecture) = (Demands::new(), draft.module.architecture);
    for handler in
        draft.handlers.iter().filter(|it| it.events().any(|it| matches!(it, Event::Uprobe { .. })))
    {
        let read = registers_read(&handler.function, architecture);
        for event in handler.events() {
            let Event::Uprobe { address, moment } = event else { continue };
            let own = match moment {
                Moment::Instruction => read,
                // The kernel finds the return address by these.
                Moment::Return => Some(
                    architecture
                        .link_register
                        .into_iter()
                        .chain([architecture.stack_pointer])
                        .collect(),
                ),
                Moment::Exit | Moment::Landing => None,
            };
            let all = demands.entry((address.path.clone(), address.offset)).or_insert(own);
            *all = [*all, own].into_iter().collect();
        }
    }
    demands
}

/// A probe reaches no other, as their order would change.
fn suits(place: &Place, stand_in: StandIn, demands: &Demands) -> bool {
    let later = (place.0.clone(), place.1 + u64::from(stand_in.shift));
    matches!(demands.get(place), Some(Some(read)) if !read.meets(stand_in.changed))
        && demands.range(place..=&later).count() == 1
}

/// `None` if it is not known yet.
fn registers_read(function: &Function, architecture: &Architecture) -> Option<RegisterSet> {
    use Intrinsic::{Register, SyscallRegister, UserAddresses, UserRegister, UserStack};
    let definitions = definitions(function);
    let read = function.insts().map(|inst| match inst.op {
        Op::Intrinsic(Register | SyscallRegister | UserRegister) => {
            let Op::Const(offset) = definitions[inst.args[0]]?.op else { return None };
            Some(RegisterSet::at(offset))
        }
        Op::Intrinsic(UserStack | UserAddresses) => {
            Some(architecture.unwinding_registers().collect())
        }
        _ => Some(RegisterSet::default()),
    });
    read.collect()
}

fn correct_program_counter(function: &mut Function, architecture: &Architecture) {
    use Intrinsic::{Register, SiteShift, SyscallRegister, UserRegister};
    let offset = Op::Const(architecture.program_counter.offset());
    let offsets: Vec<Value> =
        function.insts().filter(|inst| inst.op == offset).map(|inst| inst.results[0]).collect();
    rewrite(function, |builder, inst| match inst.op {
        Op::Intrinsic(read @ (Register | SyscallRegister | UserRegister))
            if offsets.contains(&inst.args[0]) =>
        {
            let (actual, shift) = (builder.ask(read, &inst.args), builder.ask(SiteShift, &[]));
            builder.define(Op::Binary(BinaryOp::Sub), &[actual, shift], &inst.results);
            None
        }
        _ => Some(inst),
    });
}
