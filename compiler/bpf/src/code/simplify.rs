//! Removes what selecting for one operation at a time leaves behind, and what the verifier would refuse
//! as unreachable.

use rtap_asm::Atomic;
use rtap_ir::{IndexVec, index_vec};

use super::allocate::Liveness;
use super::{Callee, Code, Label, Operand, Step};

pub fn simplify(code: &mut Code) {
    thread_flags(code);
    for _ in 0..2 {
        remove_unreachable(code);
        remove_unused(code);
        shorten_jumps(code);
    }
    remove_unreachable(code);
}

/// Finds where control really goes on from a place.
struct Landings<'a> {
    code: &'a Code,
    labels: IndexVec<Label, usize>,
}

impl Landings<'_> {
    fn of(code: &Code) -> Landings<'_> {
        let mut labels: IndexVec<Label, usize> = index_vec![0; code.labels as usize];
        for (at, (step, _)) in code.steps.iter().enumerate() {
            if let Step::Bind(label) = step {
                labels[*label] = at;
            }
        }
        Landings { code, labels }
    }

    /// The first step from `at` on that does something, and the last label on the way to it.
    fn past(&self, mut at: usize) -> (usize, Option<Label>) {
        let mut last = None;
        loop {
            match self.code.steps.get(at) {
                Some((Step::Bind(label), _)) => (at, last) = (at + 1, Some(*label)),
                Some((Step::Jump(label), _)) => at = self.labels[*label],
                _ => return (at, last),
            }
        }
    }
}

/// Where a flag is set only to be tested next, goes straight to where the test leads.
fn thread_flags(code: &mut Code) {
    let landings = Landings::of(code);
    let mut steps = Vec::with_capacity(code.steps.len());
    for (at, (step, span)) in code.steps.iter().enumerate() {
        steps.push((step.clone(), *span));
        if let Step::Set { dst, src: Operand::Imm(value) } = *step
            && let (next, _) = landings.past(at + 1)
            && let Some([(Step::Branch { cond, a, b, to }, _), (Step::Bind(after), _)]) =
                code.steps.get(next..next + 2)
            && let (true, Operand::Imm(other)) = (*a == Operand::Var(dst), *b)
        {
            steps.push((Step::Jump(if cond.holds(value, other) { *to } else { *after }), *span));
        }
    }
    code.steps = steps;
}

fn remove_unreachable(code: &mut Code) {
    let mut targeted: IndexVec<Label, bool> = index_vec![false; code.labels as usize];
    let mut reachable = true;
    code.steps.retain(|(step, _)| {
        if let Step::Bind(label) = step {
            reachable |= targeted[*label];
            return targeted[*label];
        }
        if !reachable {
            return false;
        }
        step.target().into_iter().for_each(|label| targeted[label] = true);
        reachable = step.falls_through();
        true
    });
}

fn remove_unused(code: &mut Code) {
    let mut liveness = Liveness::new(code);
    let mut kept = Vec::with_capacity(code.steps.len());
    for (mut step, span) in std::mem::take(&mut code.steps).into_iter().rev() {
        liveness.reach(&step);
        if !step.defined().iter().any(|var| liveness.live.contains(var)) {
            match step {
                Step::Set { .. }
                | Step::Alu { .. }
                | Step::Unary { .. }
                | Step::Load { .. }
                | Step::Limit { above: None, .. }
                | Step::Call { callee: Callee::Query(_), .. } => continue,
                Step::FetchAdd { at, value, .. } => {
                    step = Step::Atomic { op: Atomic::Add, at, value }
                }
                _ => {}
            }
        }
        liveness.pass(&step);
        kept.push((step, span));
    }
    kept.reverse();
    code.steps = kept;
}

fn shorten_jumps(code: &mut Code) {
    let landings = Landings::of(code);
    let last_label = |label: Label| landings.past(landings.labels[label]).1;
    let finals: Vec<_> = code.steps.iter().map(|(step, _)| last_label(step.target()?)).collect();
    for ((step, _), last) in code.steps.iter_mut().zip(finals) {
        if let (Step::Jump(to) | Step::Branch { to, .. }, Some(last)) = (step, last) {
            *to = last;
        }
    }
    remove_unreachable(code);

    // From the end, so that the last of `kept` is what follows the step in hand.
    let mut kept: Vec<(Step, _)> = Vec::with_capacity(code.steps.len());
    let comes_next = |kept: &[(Step, _)], target: Label| {
        let mut labels = kept.iter().rev().map_while(|(step, _)| match step {
            Step::Bind(label) => Some(*label),
            _ => None,
        });
        labels.any(|label| label == target)
    };
    for (mut step, span) in std::mem::take(&mut code.steps).into_iter().rev() {
        match &mut step {
            Step::Jump(to) | Step::Branch { to, .. } if comes_next(&kept, *to) => continue,
            Step::Branch { cond, to, .. } => {
                if let Some(((Step::Jump(other), _), rest)) = kept.split_last()
                    && let Some(negated) = cond.negated()
                    && comes_next(rest, *to)
                {
                    (*cond, *to) = (negated, *other);
                    kept.pop();
                }
            }
            _ => {}
        }
        kept.push((step, span));
    }
    kept.reverse();
    code.steps = kept;
}
