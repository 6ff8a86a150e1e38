//! Lowers `=~` to a loop over the table of a DFA, which both executors run.

use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::nfa::thompson;
use regex_automata::util::{start, syntax};
use rtap_ir::builder::{Builder, intern};
use rtap_ir::{BinaryOp, Intrinsic, Op, Span, Table, TableId, Type, Value};
use rtap_syntax::Diagnostic;
use rtap_syntax::ast::{Expr, StringLiteral, TypeName};

use super::Lowerer;
use super::body::Typed;

/// The most memory that a pattern's automaton may take.
const MAX_AUTOMATON: usize = 2 << 20;
/// The two states that end a search. Every other is the index of its row in the table.
const REJECT: i64 = -1;
const ACCEPT: i64 = -2;

/// A search for a pattern anywhere in a string. The string's end reads as the byte 0.
struct Dfa {
    /// The column of each byte.
    classes: Vec<i64>,
    /// The start state's row comes first.
    transitions: Vec<i64>,
    groups: usize,
}

impl Lowerer<'_, '_> {
    pub(super) fn regex_match(
        &mut self,
        text: &Expr,
        pattern: &StringLiteral,
        negated: bool,
        span: Span,
    ) -> Typed {
        let subject = self.expression(text);
        self.expect_named(TypeName::String, &subject, "the left side of `=~`", "");
        let translated = translate(&pattern.text);
        let dfa = match Dfa::new(&translated) {
            Ok(dfa) => dfa,
            Err(why) => {
                self.error(
                    Diagnostic::error(format!("this is not a usable regular expression: {why}"))
                        .at(pattern.span),
                );
                return self.placeholder(span);
            }
        };
        let [classes, transitions] = [dfa.classes, dfa.transitions]
            .map(|rows| intern(&mut self.module.tables, Table::Longs(rows)));
        let mut builder = self.at(span).build();
        let found = search(&mut builder, subject.value, classes, transitions);
        let (outcome, pattern) =
            (builder.immediate(BinaryOp::Xor, found, negated.into()), builder.text(translated));
        self.body.block = builder.block;
        // What the stdlib matches is not for `matched()` to see.
        if !self.library.is_stdlib(self.body.file) {
            let (found, pattern) = (
                self.typed(found, TypeName::Long, span),
                self.typed(pattern, TypeName::String, span),
            );
            let groups = self.number(dfa.groups as i64, span);
            self.call_stdlib("__note_match", &[found, pattern, subject, groups], span);
        }
        self.typed(outcome, TypeName::Long, span)
    }
}

fn search(
    builder: &mut Builder<'_>,
    subject: Value,
    classes: TableId,
    transitions: TableId,
) -> Value {
    let zero = builder.long(0);
    let [state, index] = builder.enter_loop([zero; 2]);
    let byte = builder.ask(Intrinsic::ByteAt, &[subject, index]);
    let class = builder.value(Op::Table(classes), &[byte], Type::Long);
    let cell = builder.binary(BinaryOp::Add, state, class);
    let next = builder.value(Op::Table(transitions), &[cell], Type::Long);
    let (undecided, following) =
        (builder.immediate(BinaryOp::Ge, next, 0), builder.immediate(BinaryOp::Add, index, 1));
    builder.leave_loop(undecided, &[next, following]);
    builder.immediate(BinaryOp::Eq, next, ACCEPT)
}

impl Dfa {
    fn new(pattern: &str) -> Result<Dfa, String> {
        let syntax = syntax::parse_with(pattern, &syntax::Config::new().unicode(false).utf8(false))
            .map_err(|error| match error {
                regex_syntax::Error::Parse(error) => error.kind().to_string(),
                other => other.to_string(),
            })?;
        let too_large = || format!("its automaton passes the limit of {} MB", MAX_AUTOMATON >> 20);
        let config = thompson::Config::new().utf8(false).nfa_size_limit(Some(MAX_AUTOMATON));
        let nfa = thompson::Compiler::new()
            .configure(config)
            .build_from_hir(&syntax)
            .map_err(|_| too_large())?;
        let config = dense::Config::new().start_kind(StartKind::Unanchored).accelerate(false);
        let config = config
            .dfa_size_limit(Some(MAX_AUTOMATON))
            .determinize_size_limit(Some(8 * MAX_AUTOMATON));
        let dfa = dense::Builder::new()
            .configure(config)
            .build_from_nfa(&nfa)
            .map_err(|_| too_large())?;

        let (mut samples, mut classes) = (vec![0], vec![0]);
        for byte in 1..=u8::MAX {
            if byte == 1 || dfa.byte_classes().get(byte) != dfa.byte_classes().get(byte - 1) {
                samples.push(byte);
            }
            classes.push(samples.len() as i64 - 1);
        }
        let first = dfa.start_state(&start::Config::new()).map_err(|error| error.to_string())?;
        let (mut states, mut rows) = (vec![first], rustc_hash::FxHashMap::from_iter([(first, 0)]));
        let mut transitions = Vec::new();
        while let Some(&state) = states.get(transitions.len() / samples.len()) {
            for &byte in &samples {
                let next =
                    if byte == 0 { dfa.next_eoi_state(state) } else { dfa.next_state(state, byte) };
                transitions.push(match next {
                    _ if dfa.is_match_state(next) => ACCEPT,
                    _ if byte == 0 || dfa.is_dead_state(next) => REJECT,
                    _ => *rows.entry(next).or_insert_with(|| {
                        states.push(next);
                        ((states.len() - 1) * samples.len()) as i64
                    }),
                });
            }
        }
        Ok(Dfa { classes, transitions, groups: syntax.properties().explicit_captures_len() + 1 })
    }
}

/// A POSIX extended expression in the syntax of `regex-automata`, where `.` matches a newline only
/// on request, and where more is special inside brackets.
fn translate(pattern: &[u8]) -> String {
    let mut out = String::from("(?s)");
    // The position of the first member of the bracket expression that is open.
    let mut members = None;
    let mut at = 0;
    while let Some(&byte) = pattern.get(at) {
        let rest = &pattern[at..];
        let verbatim = match (byte, members) {
            (b'\\', _) if rest.get(1).is_some_and(u8::is_ascii) => 2,
            (b'[', None) => {
                let opening = if rest.starts_with(b"[^") { 2 } else { 1 };
                members = Some(at + opening);
                opening
            }
            (b'[', Some(_)) if rest.starts_with(b"[:") => {
                rest.windows(2).position(|pair| pair == b":]").map_or(0, |end| end + 2)
            }
            (b']', Some(first)) if at > first => {
                members = None;
                1
            }
            // `--` would take one class from another.
            (b'-', Some(first)) if at == first || (at > first + 1 && pattern[at - 1] == b'-') => 0,
            (b'[' | b']' | b'&' | b'~', Some(_)) | (0x80.., _) => 0,
            _ => 1,
        };
        match verbatim {
            0 => out += &format!("\\x{byte:02x}"),
            length => out.extend(rest[..length].iter().map(|&byte| char::from(byte))),
        }
        at += verbatim.max(1);
    }
    out
}
