//! Tells whether an optimiser has dropped a function's result, which its debuginfo does not say.

use rtap_target::{Condition, Destination, Flow, ResultUse};

use super::Disassembly;

/// How far from a call its result is looked for.
const MOST_STEPS: usize = 64;

impl Disassembly {
    /// Whether each caller is seen to ignore it. `gives_result` is asked of one that may pass it on,
    /// by an address in that caller.
    pub fn is_result_ignored(&self, function: u64, gives_result: &dyn Fn(u64) -> bool) -> bool {
        let callers = self.callers(function);
        !callers.is_empty()
            && callers.iter().all(|caller| match caller.flow {
                Flow::Call(_) => self.ignores_result(caller.next, gives_result),
                Flow::Jump(..) => !gives_result(caller.address),
                _ => false,
            })
            && !self.code.is_pointed_to(function)
    }

    fn ignores_result(&self, after_call: u64, gives_result: &dyn Fn(u64) -> bool) -> bool {
        let (mut paths, mut seen) = (vec![after_call], Vec::new());
        while let Some(address) = paths.pop() {
            if seen.contains(&address) {
                continue;
            }
            seen.push(address);
            let Some(instruction) =
                self.code.instruction_at(address).filter(|_| seen.len() < MOST_STEPS)
            else {
                return false;
            };
            match (self.code.result_use(&instruction), instruction.flow) {
                (ResultUse::Reads, _) => return false,
                (ResultUse::Overwrites, _) | (_, Flow::Call(_) | Flow::Stop) => {}
                (_, Flow::Return) if !gives_result(after_call) => {}
                (_, Flow::Next | Flow::Idle) => paths.push(instruction.next),
                (_, Flow::Jump(Destination::Direct(to), condition)) => {
                    paths.push(to);
                    paths.extend((condition != Condition::ALWAYS).then_some(instruction.next));
                }
                (_, Flow::Return | Flow::Jump(..)) => return false,
            }
        }
        true
    }
}
