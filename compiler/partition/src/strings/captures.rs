//! Finds a regular expression's groups in the kernel, where `matched()` is inspected there.
//!
//! A DFA runs backwards over the subject, and marks each position with the steps of the NFA that
//! can still lead to a match from there, ranked by how far that reaches. A walk forwards then never
//! has to go back: at each position it takes the most preferred of the steps that reach farthest, and
//! notes the groups that open or close on the way.

use std::collections::BTreeSet;

use regex_automata::nfa::thompson::{self, NFA, State, Transition};
use regex_automata::util::look::Look;
use regex_automata::util::primitives::StateID;
use regex_automata::util::syntax;
use rtap_diagnostic::Diagnostic;
use rtap_ir::BinaryOp::{Add, And, Ge, Mul, Shl, Sub, UnsignedShr};
use rtap_ir::builder::{Builder, Definitions, STRING, definitions, intern, rewrite};
use rtap_ir::{Function, Intrinsic, Module, Op, Table, TableId, Text, Type, Value};
use rustc_hash::FxHashSet;

/// A mark is one byte of a string.
const MAX_MARKS: usize = 256;
const MAX_STEPS: usize = 1000;
/// A cell of the forward table holds the next row in these low bits, and a bit for each end of each
/// group above them.
const ROW_BITS: usize = 20;

/// The pattern of a `RegexGroup`, if it is a constant.
pub fn constant_pattern(inst: &rtap_ir::Inst, definitions: &Definitions<'_>) -> Option<Text> {
    match (&inst.op, &definitions[*inst.args.first()?]?.op) {
        (Op::Intrinsic(Intrinsic::RegexGroup), Op::Text(pattern)) => Some(pattern.clone()),
        _ => None,
    }
}

pub fn expand_captures(function: &mut Function, module: &mut Module) -> Vec<Diagnostic> {
    let definitions = definitions(function);
    let patterns: Vec<Option<Text>> =
        function.insts().map(|inst| constant_pattern(inst, &definitions)).collect();
    let (mut patterns, mut errors) = (patterns.into_iter(), Vec::new());
    rewrite(function, |builder, inst| {
        let Some(pattern) = patterns.next().flatten() else { return Some(inst) };
        let Some(tables) = Tables::of(&String::from_utf8_lossy(&pattern)) else {
            let error = Diagnostic::error(
                "this pattern is too intricate for a kernel handler to inspect its groups",
            );
            errors.push(error.at(inst.span).note("the handler can still print or store them; or use a simpler pattern, without `\\b`"));
            return Some(inst);
        };
        let [backward, forward] = [tables.backward, tables.forward]
            .map(|cells| intern(&mut module.tables, Table::Longs(cells)));
        let marks = mark(builder, inst.args[1], backward);
        let (start, end) = walk(builder, marks, inst.args[2], forward);
        let length = builder.binary(Sub, end, start);
        builder.define(
            Op::Intrinsic(Intrinsic::Substring),
            &[inst.args[1], start, length],
            &inst.results,
        );
        None
    });
    errors
}

/// The mark of each position of `subject`. That of its end is 0, which takes no byte.
fn mark(builder: &mut Builder<'_>, subject: Value, backward: TableId) -> Value {
    let first = [builder.ask(Intrinsic::Length, &[subject]), builder.long(0), builder.text("")];
    let [position, later, marks] = builder.enter_loop(first);
    let (row, byte) =
        (builder.immediate(Shl, later, 8), builder.ask(Intrinsic::ByteAt, &[subject, position]));
    let cell = builder.binary(Add, row, byte);
    let mark = builder.value(Op::Table(backward), &[cell], Type::Long);
    let character = builder.ask(Intrinsic::Character, &[mark]);
    let (marks, position) = (
        builder.value(Op::Concat, &[character, marks], STRING),
        builder.immediate(Sub, position, 1),
    );
    let again = builder.immediate(Ge, position, 0);
    builder.leave_loop(again, &[position, mark, marks]);
    marks
}

/// Where the group starts and ends.
fn walk(builder: &mut Builder<'_>, marks: Value, group: Value, forward: TableId) -> (Value, Value) {
    let doubled = builder.immediate(Mul, group, 2);
    let zero = builder.long(0);
    let [row, position, start, end] = builder.enter_loop([zero; 4]);
    let mark = builder.ask(Intrinsic::ByteAt, &[marks, position]);
    let index = builder.binary(Add, row, mark);
    let cell = builder.value(Op::Table(forward), &[index], Type::Long);
    let bits = builder.binary(UnsignedShr, cell, doubled);
    let [start, end] = [(start, ROW_BITS), (end, ROW_BITS + 1)].map(|(before, bit)| {
        let shifted = builder.immediate(UnsignedShr, bits, bit as i64);
        let here = builder.immediate(And, shifted, 1);
        builder.select(here, position, before)
    });
    let (row, position) =
        (builder.immediate(And, cell, (1 << ROW_BITS) - 1), builder.immediate(Add, position, 1));
    builder.leave_loop(row, &[row, position, start, end]);
    (start, end)
}

struct Tables {
    /// By a position's next mark and its byte: its own mark.
    backward: Vec<i64>,
    /// By the step just taken and the mark: what happens next. Row 0 is the start, and as the next
    /// row it means that the match is complete.
    forward: Vec<i64>,
}

/// Orders steps by where the longest match through them ends. With 0, there is no match.
type Rank = u16;

/// A way on from a state without taking a byte: to a step, or to the match if there is none.
struct Choice {
    step: Option<usize>,
    slots: i64,
}

impl Tables {
    fn of(pattern: &str) -> Option<Tables> {
        let mut compiler = thompson::Compiler::new();
        let nfa = compiler
            .syntax(syntax::Config::new().unicode(false).utf8(false))
            .configure(thompson::Config::new().utf8(false))
            .build(pattern)
            .ok()?;
        let anchors_only = nfa.look_set_any().remove(Look::Start).remove(Look::End).is_empty();
        let steps: Vec<(usize, Transition)> = nfa
            .states()
            .iter()
            .enumerate()
            .flat_map(|(id, state)| transitions(state).iter().map(move |step| (id, *step)))
            .collect();
        if !anchors_only || steps.len() > MAX_STEPS || nfa.group_info().slot_len() + ROW_BITS > 63 {
            return None;
        }
        // For each row, its choices inside the subject and at its end.
        let origins = [(nfa.start_unanchored(), true)]
            .into_iter()
            .chain(steps.iter().map(|(_, step)| (step.next, false)));
        let rows: Vec<[Vec<Choice>; 2]> = origins
            .map(|(from, at_start)| {
                [false, true].map(|at_end| choices(&nfa, &steps, from, at_start, at_end))
            })
            .collect();
        // The step that passes over a byte before the match. A match that starts earlier beats it.
        let skips = |step: usize| {
            !nfa.is_always_start_anchored() && steps[step].1.next == nfa.start_unanchored()
        };
        let reach = |choice: &Choice, ranks: &[Rank]| match choice.step {
            Some(step) if ranks[step] == 0 || skips(step) => ranks[step].min(1),
            Some(step) => ranks[step] + 2,
            None => 2,
        };
        let best = |row: usize, mark: usize, ranks: &[Rank]| {
            let choices = rows[row][usize::from(mark == 0)].iter().rev();
            choices.filter(|choice| reach(choice, ranks) > 0).max_by_key(|it| reach(it, ranks))
        };

        let (mut marks, mut backward) = (vec![vec![0; steps.len()]], Vec::new());
        while let Some(later) = marks.get(backward.len() / 256).cloned() {
            let onward = |step| match best(step + 1, backward.len() / 256, &later) {
                Some(_) if skips(step) => 1,
                choice => choice.map_or(0, |choice| reach(choice, &later)),
            };
            let onward: Vec<Rank> = (0..steps.len()).map(onward).collect();
            backward.push(0);
            for byte in 1..=u8::MAX {
                let taken = steps.iter().zip(&onward);
                let viable =
                    dense(taken.map(|(it, &rank)| rank * Rank::from(it.1.matches_byte(byte))));
                let mark = marks[1..]
                    .iter()
                    .position(|known| *known == viable)
                    .map_or(marks.len(), |earlier| earlier + 1);
                if mark == marks.len() {
                    marks.push(viable);
                }
                backward.push(mark as i64);
            }
            if marks.len() > MAX_MARKS {
                return None;
            }
        }
        let cell = |choice: &Choice| {
            choice.step.map_or(0, |step| ((step + 1) * marks.len()) as i64)
                | choice.slots << ROW_BITS
        };
        let cells = (0..rows.len()).flat_map(|row| {
            marks.iter().enumerate().map(move |(mark, viable)| (row, mark, viable))
        });
        Some(Tables {
            backward,
            forward: cells
                .map(|(row, mark, viable)| best(row, mark, viable).map_or(0, cell))
                .collect(),
        })
    }
}

/// The same order, in the smallest numbers, so that there are only so many marks. 0 stays 0.
fn dense(ranks: impl Iterator<Item = Rank> + Clone) -> Vec<Rank> {
    let distinct: BTreeSet<Rank> = ranks.clone().chain([0]).collect();
    ranks.map(|rank| distinct.range(..rank).count() as Rank).collect()
}

fn transitions(state: &State) -> &[Transition] {
    match state {
        State::ByteRange { trans } => std::slice::from_ref(trans),
        State::Sparse(sparse) => &sparse.transitions,
        _ => &[],
    }
}

/// The ways on from a state, most preferred first.
fn choices(
    nfa: &NFA,
    steps: &[(usize, Transition)],
    from: StateID,
    at_start: bool,
    at_end: bool,
) -> Vec<Choice> {
    let (mut found, mut seen, mut stack) = (Vec::new(), FxHashSet::default(), vec![(from, 0)]);
    while let Some((id, slots)) = stack.pop() {
        match nfa.state(id) {
            _ if !seen.insert(id) => {}
            State::Match { .. } => found.push(Choice { step: None, slots }),
            State::Look { look, next } => stack.extend(
                (if *look == Look::Start { at_start } else { at_end }).then_some((*next, slots)),
            ),
            State::Capture { next, slot, .. } => stack.push((*next, slots | 1 << slot.as_usize())),
            State::BinaryUnion { alt1, alt2 } => stack.extend([(*alt2, slots), (*alt1, slots)]),
            State::Union { alternates } => {
                stack.extend(alternates.iter().rev().map(|&next| (next, slots)))
            }
            _ => found.extend(
                (0..steps.len())
                    .filter(|&step| steps[step].0 == id.as_usize())
                    .map(|step| Choice { step: Some(step), slots }),
            ),
        }
    }
    found
}
