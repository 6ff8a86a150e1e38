//! Runs the recipes that kernel handlers pack: records from the ring, and terms in globals.

use rtap_ir::abi::{RECORD_EPOCH, TermLayout};
use rtap_ir::format::{Argument, Format};
use rtap_ir::{Function, FunctionId, Module, Op, Table, Terminator, Type, Value};

use super::{Abort, Interpreter};
use crate::Error;
use crate::datum::{Datum, first_word};
use crate::globals::{Globals, RecipeRunner};

/// What is worked out once about a recipe.
pub(super) struct Recipe<'a> {
    layout: TermLayout,
    /// If it only prints its arguments and constants, it needs no interpreting and no allocation.
    prints: Option<Vec<(&'a Format, Vec<Source<'a>>)>>,
}

/// Where a printed value comes from.
#[derive(Clone, Copy)]
enum Source<'a> {
    Long(u32),
    Buffer(u32),
    Constant(Argument<'a>),
    /// The row that the nth long names, such as the name of the site.
    Row(&'a Table, u32),
}

impl<'a> Recipe<'a> {
    fn new(function: &'a Function, module: &'a Module) -> Recipe<'a> {
        let types = function.params().iter().map(|&param| function.type_of(param));
        Recipe { layout: TermLayout::of(types), prints: prints(function, module) }
    }
}

fn parameters(function: &Function) -> impl Iterator<Item = (Value, Source<'_>)> {
    let (mut longs, mut buffers) = (0, 0);
    function.params().iter().map(move |&param| {
        let next = |count: &mut u32| std::mem::replace(count, *count + 1);
        match function.type_of(param).bound() {
            Some(_) => (param, Source::Buffer(next(&mut buffers))),
            None => (param, Source::Long(next(&mut longs))),
        }
    })
}

fn prints<'a>(
    function: &'a Function,
    module: &'a Module,
) -> Option<Vec<(&'a Format, Vec<Source<'a>>)>> {
    let block = function.blocks.first().filter(|b| b.terminator == Terminator::Return(None))?;
    let mut sources = function.per_value(None);
    for (param, source) in parameters(function) {
        let plain = !matches!(function.type_of(param), Type::Term(_));
        sources[param] = plain.then_some(source);
    }
    let mut prints = Vec::new();
    for inst in &block.insts {
        let args = inst.args.iter().map(|arg| sources[*arg]).collect::<Option<Vec<_>>>()?;
        let source = match (&inst.op, args.as_slice()) {
            (Op::Const(value), _) => Source::Constant(Argument::Long(*value)),
            (Op::Text(text), _) => Source::Constant(Argument::Bytes(text)),
            (Op::Table(table), &[Source::Long(nth)]) => Source::Row(&module[*table], nth),
            (Op::Print(format), _) => {
                prints.push((&**format, args));
                continue;
            }
            _ => return None,
        };
        sources[*inst.results.first()?] = Some(source);
    }
    Some(prints)
}

/// One term, whose lengths have been checked.
#[derive(Clone, Copy)]
struct Term<'t> {
    recipe: FunctionId,
    layout: TermLayout,
    bytes: &'t [u8],
}

impl<'t> Term<'t> {
    fn buffer_length(self, nth: u32) -> usize {
        let at = self.layout.length_offset(nth) as usize;
        u16::from_le_bytes([self.bytes[at], self.bytes[at + 1]]).into()
    }

    fn buffer_offset(self, nth: u32) -> usize {
        let before: usize = (0..nth).map(|earlier| self.buffer_length(earlier)).sum();
        self.layout.fixed_size() as usize + before
    }

    fn long(self, nth: u32) -> i64 {
        first_word(&self.bytes[self.layout.long_offset(nth) as usize..]) as i64
    }

    fn argument(self, source: Source<'t>) -> Argument<'t> {
        match source {
            Source::Long(nth) => Argument::Long(self.long(nth)),
            Source::Buffer(nth) => {
                Argument::Bytes(&self.bytes[self.buffer_offset(nth)..][..self.buffer_length(nth)])
            }
            Source::Constant(constant) => constant,
            Source::Row(Table::Longs(rows), nth) => {
                Argument::Long(rows.get(self.long(nth) as usize).copied().unwrap_or(0))
            }
            Source::Row(Table::Strings(rows), nth) => {
                Argument::Bytes(rows.get(self.long(nth) as usize).map_or(&[], |row| row))
            }
        }
    }
}

#[cold]
fn malformed() -> Abort {
    Error::bug("a handler sent a malformed record").into()
}

impl Interpreter<'_> {
    /// The term that `bytes` start with.
    fn parse<'t>(&mut self, bytes: &'t [u8]) -> Option<Term<'t>> {
        let recipe = FunctionId((u16::from_le_bytes(*bytes.first_chunk()?) & !RECORD_EPOCH).into());
        let module = &self.program.module;
        let known = self.recipes.get_mut(recipe)?;
        let layout = known.get_or_insert_with(|| Recipe::new(&module[recipe], module)).layout;
        let fixed = Term { recipe, layout, bytes: bytes.get(..layout.fixed_size() as usize)? };
        Some(Term { bytes: bytes.get(..fixed.buffer_offset(layout.buffers))?, ..fixed })
    }

    /// Runs each term of a record from the ring.
    pub fn run_record(
        &mut self,
        mut record: &[u8],
        globals: &mut Globals<'_>,
    ) -> Result<(), Abort> {
        while !record.is_empty() {
            let term = self.parse(record).ok_or_else(malformed)?;
            match &self.recipes[term.recipe] {
                Some(Recipe { prints: Some(prints), .. }) => {
                    for (format, sources) in prints {
                        let args = sources.iter().map(|&source| term.argument(source));
                        self.printer.print(format, args, &mut self.outbox);
                    }
                }
                _ => drop(self.run_term(term, Some(globals))?),
            }
            record = record.get(term.bytes.len().next_multiple_of(8)..).unwrap_or(&[]);
        }
        Ok(())
    }

    fn run_term(
        &mut self,
        term: Term<'_>,
        globals: Option<&mut Globals<'_>>,
    ) -> Result<Option<Datum>, Abort> {
        let function = &self.program.module[term.recipe];
        let arguments = self.registers.len();
        for (param, source) in parameters(function) {
            let value = match (term.argument(source), function.type_of(param)) {
                (Argument::Long(value), _) => Datum::Long(value),
                (Argument::Bytes(inner), Type::Term(_)) => {
                    self.spell(inner).inspect_err(|_| self.pop_to(arguments))?
                }
                (Argument::Bytes(bytes), _) => Datum::text(bytes),
            };
            self.registers.push(value);
        }
        self.call(term.recipe, arguments, globals)
    }
}

impl RecipeRunner for Interpreter<'_> {
    fn spell(&mut self, term: &[u8]) -> Result<Datum, Abort> {
        let mut text = None;
        if !term.is_empty() {
            let term = self.parse(term).ok_or_else(malformed)?;
            text = self.run_term(term, None)?;
        }
        Ok(text.unwrap_or_else(|| Datum::zero(Type::String(0))))
    }

    fn try_spelling(&mut self, term: &[u8]) -> Result<(Datum, bool), Abort> {
        let so_far = std::mem::take(&mut self.host.stacks.nameless);
        let text = self.spell(term);
        let in_this = std::mem::replace(&mut self.host.stacks.nameless, so_far);
        Ok((text?, !in_this.was_met))
    }
}
