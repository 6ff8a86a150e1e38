//! The machine code of a program: where each function is, and how control can leave it.

mod frames;
mod patches;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rtap_ir::{Register, RegisterSet};
use rustc_hash::{FxHashMap, FxHashSet};

use self::frames::Frames;
pub use self::frames::LARGEST_COMMON_ENTRY;
use crate::{Elf, Symbols};

/// No real function is larger, or has more parts.
const LARGEST_FUNCTION: u64 = 16 << 20;
const MOST_PARTS: usize = 16;
/// A file with more code is not searched for all its calls, for all its jumps, or for all that it does to its stack.
const MOST_SEARCHED_FOR_CALLS: u64 = 64 << 20;
const MOST_SEARCHED_FOR_JUMPS: u64 = 8 << 20;
const MOST_SEARCHED_FOR_SWITCHES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub address: u64,
    pub next: u64,
    pub flow: Flow,
    /// The kernel puts uprobes on most instructions, and not on all.
    pub takes_probe: bool,
    /// It changes nothing that a handler can read.
    pub is_invisible: bool,
    /// In Go it runs again if its goroutine is preempted just after it. It sets no variable there.
    pub restarts_in_go: bool,
    /// The kernel emulates it after a probe. Any other it single-steps, which takes a second trap.
    pub is_emulated: bool,
    /// It only computes with registers, and cannot fault.
    pub is_plain: bool,
    /// An address that it computes from its own, or a constant that it loads.
    pub refers_to: Option<u64>,
    /// The register, by DWARF's number, and the offset of the memory that it names.
    pub(crate) memory: Option<(u16, i64)>,
    /// It loads from memory that is not on the stack, or stores to it.
    pub(crate) names_other_memory: bool,
    /// It sets the stack pointer to something other than a place in its own frame.
    pub(crate) loads_stack_pointer: bool,
    /// It does more with a link register than to save or restore it, or it reads a frame's copy of that.
    pub(crate) uses_return_address: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// It does nothing, and may be padding.
    Idle,
    /// A trap, or the like.
    Stop,
    Return,
    Call(Destination),
    Jump(Destination, Condition),
}

/// A number for the flags or the register's bits under which a jump is taken. The stdlib's `__is_taken`
/// has its meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition(pub u32);

impl Condition {
    pub const ALWAYS: Condition = Condition(16);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Direct(u64),
    /// What the word at this address holds.
    Slot(u64),
    /// A case of a `switch`, in the same function.
    Table,
    Computed,
}

/// What an instruction does to the register of a function's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResultUse {
    Keeps,
    Reads,
    Overwrites,
}

/// A jump to another function, or a last instruction that runs on into one.
#[derive(Clone, Copy, Debug)]
pub struct TailCall {
    pub address: u64,
    pub to: Destination,
    pub condition: Condition,
    pub is_jump: bool,
    /// It is known that the stack is as it was on entry.
    pub has_left_frame: bool,
}

/// A function, with any parts of it that the compiler has moved away.
#[derive(Debug, Default)]
pub struct Body {
    pub instructions: Vec<Instruction>,
    pub tail_calls: Vec<TailCall>,
    /// It is known to leave its return address, and the stack pointer, alone.
    pub is_conventional: bool,
}

pub struct ProgramCode {
    elf: Arc<Elf>,
    symbols: Arc<Symbols>,
    frames: OnceLock<Frames>,
    /// The names of the functions that are called through each stub and each slot.
    imports: OnceLock<FxHashMap<u64, String>>,
    hidden_jumps: OnceLock<FxHashMap<u64, u64>>,
}

impl ProgramCode {
    pub fn new(elf: Arc<Elf>, symbols: Arc<Symbols>) -> ProgramCode {
        let (frames, imports, hidden_jumps) = Default::default();
        ProgramCode { elf, symbols, frames, imports, hidden_jumps }
    }

    fn frames(&self) -> &Frames {
        self.frames.get_or_init(|| Frames::of(&self.elf))
    }

    pub fn symbols(&self) -> &Symbols {
        &self.symbols
    }

    /// The function's name, if the dynamic linker decides where it is.
    pub fn import(&self, destination: Destination) -> Option<&str> {
        let (Destination::Direct(address) | Destination::Slot(address)) = destination else {
            return None;
        };
        let imports = self.imports.get_or_init(|| {
            let stubs =
                self.elf.stubs().unwrap_or_default().into_iter().map(|it| (it.address, it.name));
            stubs
                .chain(self.elf.slots().into_iter().map(|(slot, name)| (slot, name.to_owned())))
                .collect()
        });
        imports.get(&address).map(String::as_str)
    }

    /// The function, or the part of one, that an address is in.
    pub fn extent(&self, address: u64) -> Option<Range<u64>> {
        let sized = self.symbols.at(address).find(|symbol| symbol.code && symbol.size > 0);
        let symbol = sized.or_else(|| self.symbols.function_around(address));
        let named = symbol.map(|it| it.address..it.address.saturating_add(it.size));
        named.or_else(|| self.frames().extent(address))
    }

    /// `None` unless all of it is instructions.
    fn decode(&self, addresses: Range<u64>) -> Option<Vec<Instruction>> {
        let code =
            self.elf.loaded(addresses.clone()).filter(|it| it.len() as u64 <= LARGEST_FUNCTION)?;
        let instructions = self.elf.decode(&code, addresses.start);
        (instructions.last()?.next == addresses.end).then_some(instructions)
    }

    pub fn instruction_at(&self, address: u64) -> Option<Instruction> {
        const LONGEST: u64 = 16;
        let from = |start| {
            let code = (1..=LONGEST)
                .rev()
                .find_map(|bytes| self.elf.loaded(start..address.checked_add(bytes)?))?;
            self.elf.decode(&code, start).into_iter().find(|it| it.address == address)
        };
        from(address.saturating_sub(self.elf.context_bytes())).or_else(|| from(address))
    }

    pub fn result_use(&self, instruction: &Instruction) -> ResultUse {
        self.elf
            .loaded(instruction.address..instruction.next)
            .map_or(ResultUse::Reads, |code| self.elf.result_use(&code))
    }

    /// The registers that it may change, besides the program counter.
    pub fn changed_by(&self, instruction: &Instruction) -> RegisterSet {
        self.elf
            .loaded(instruction.address..instruction.next)
            .map_or(RegisterSet::ALL, |code| self.elf.changed_by(&code))
    }

    /// Those of some addresses that a direct jump or call anywhere in the file may lead to. `None` if the
    /// file is too large to search. It is many times faster than decoding it all.
    pub fn reached_among(&self, addresses: &BTreeSet<u64>) -> Option<FxHashSet<u64>> {
        let sections = self.elf.code_sections();
        let size = sections.iter().fold(0, |sum, it| it.end.saturating_add(sum) - it.start);
        (size <= MOST_SEARCHED_FOR_JUMPS).then_some(())?;
        let (bounds, mut reached) =
            (*addresses.first()?..=*addresses.last()?, FxHashSet::default());
        let mut decoded = (0..0, None);
        for section in sections {
            let code = self.elf.loaded(section.clone())?;
            for (at, to) in self.elf.seeming_jumps(&code, section.start, bounds.clone()) {
                if !addresses.contains(&to) {
                    continue;
                }
                if !decoded.0.contains(&at) {
                    let function = self.extent(at).unwrap_or(0..0);
                    decoded = (function.clone(), self.decode(function));
                }
                let is_it = |it: &Instruction| match it.flow {
                    Flow::Jump(own, _) | Flow::Call(own) => own == Destination::Direct(to),
                    _ => false,
                };
                if decoded.1.as_ref().is_none_or(|all| all.iter().any(is_it)) {
                    reached.insert(to);
                }
            }
        }
        Some(reached)
    }

    /// Where the stack pointer was on entry, seen from an instruction: at a distance from a register.
    pub fn stack_on_entry(&self, address: u64) -> Option<(Register, i64)> {
        self.frames().rules(address).at(address)?.stack_on_entry()
    }

    /// Whether some data points to an address, so that it may be called from anywhere.
    pub fn is_pointed_to(&self, address: u64) -> bool {
        let sections =
            [".data", ".data.rel.ro", ".rodata", ".rela.dyn"].map(|name| self.elf.data(name));
        sections
            .iter()
            .flatten()
            .flatten()
            .any(|data| memchr::memmem::find(data, &address.to_le_bytes()).is_some())
    }

    /// The direct calls of each function and stub, the jumps to them from elsewhere, and what takes their address.
    pub fn callers(&self) -> FxHashMap<u64, Vec<Instruction>> {
        let named = self
            .symbols
            .iter()
            .filter(|it| it.code && it.size > 0)
            .map(|it| it.address..it.address.saturating_add(it.size));
        let mut functions: Vec<Range<u64>> = named.chain(self.frames().extents()).collect();
        functions.sort_by_key(|it| it.start);
        let (mut callers, mut searched, mut end) = (FxHashMap::<u64, Vec<_>>::default(), 0u64, 0);
        for function in functions {
            if function.start < end || searched > MOST_SEARCHED_FOR_CALLS {
                continue;
            }
            (end, searched) = (
                function.end,
                searched.saturating_add(function.end.saturating_sub(function.start)),
            );
            for instruction in self.decode(function.clone()).unwrap_or_default() {
                match instruction.flow {
                    Flow::Jump(Destination::Direct(to), _) if function.contains(&to) => {}
                    Flow::Call(Destination::Direct(to))
                    | Flow::Jump(Destination::Direct(to), _) => {
                        callers.entry(to).or_default().push(instruction)
                    }
                    _ if let Some(to) =
                        instruction.refers_to.filter(|&to| self.elf.is_code(to)) =>
                    {
                        callers.entry(to).or_default().push(instruction)
                    }
                    _ => {}
                }
            }
        }
        callers
    }

    /// False only if no instruction is seen to put the stack pointer on another stack.
    pub fn may_switch_stacks(&self) -> bool {
        let text = self.elf.section(".text").filter(|it| it.size() <= MOST_SEARCHED_FOR_SWITCHES);
        let switches = |it: &Instruction| {
            it.loads_stack_pointer
                && !self
                    .frames()
                    .rules(it.address)
                    .at(it.address)
                    .is_some_and(|rule| rule.spares_return_address(it))
        };
        text.and_then(|text| self.decode(text.addresses()))
            .is_none_or(|all| all.iter().any(switches))
    }

    /// That of the function around an address. `None` if it cannot be told for sure where its
    /// instructions start: a breakpoint anywhere else would corrupt it.
    pub fn body(&self, address: u64) -> Option<Body> {
        let first = self.extent(address)?;
        let own = self.symbols.at(first.start).next().map(|symbol| format!("{}.cold", symbol.name));
        let cold = own.iter().flat_map(|name| self.symbols.named(name)).filter(|it| it.size > 0);
        // Static functions may have one name. The jumps tell then which part is whose.
        let cold: Vec<_> = cold.map(|it| it.address..it.address.saturating_add(it.size)).collect();
        let mut parts = vec![first];
        parts.extend(if cold.len() == 1 { cold } else { Vec::new() });

        let (mut body, mut done) = (Body { is_conventional: true, ..Body::default() }, 0);
        while let Some(part) = parts.get(done).cloned() {
            let (instructions, rules) =
                (self.decode(part.clone())?, self.frames().rules(part.start));
            for instruction in &instructions {
                let rule = rules.at(instruction.address);
                body.is_conventional &=
                    rule.is_some_and(|it| it.spares_return_address(instruction));
                let Flow::Jump(to, condition) = instruction.flow else { continue };
                let has_frame = rule.is_some_and(|rule| !rule.is_as_on_entry());
                match to {
                    Destination::Direct(to) if parts.iter().any(|part| part.contains(&to)) => {}
                    Destination::Direct(to) if self.is_part(to, has_frame) => {
                        parts.push(self.extent(to)?)
                    }
                    Destination::Table => {}
                    Destination::Computed if has_frame => {}
                    _ => body.tail_calls.push(TailCall {
                        address: instruction.address,
                        to,
                        condition,
                        is_jump: true,
                        has_left_frame: rule.is_some() && !has_frame,
                    }),
                }
            }
            let last = instructions.iter().rfind(|it| it.flow != Flow::Idle);
            if let Some(last @ Instruction { flow: Flow::Next, .. }) = last {
                let (to, condition) = (Destination::Direct(part.end), Condition::ALWAYS);
                body.tail_calls.push(TailCall {
                    address: last.address,
                    to,
                    condition,
                    is_jump: false,
                    has_left_frame: false,
                });
            }
            body.instructions.extend(instructions);
            done += 1;
            (parts.len() <= MOST_PARTS).then_some(())?;
        }
        body.instructions.sort_by_key(|instruction| instruction.address);
        let lands_well = |instruction: &Instruction| match instruction.flow {
            Flow::Jump(Destination::Direct(to), _)
                if parts.iter().any(|part| part.contains(&to)) =>
            {
                // glibc jumps over a lock prefix where there is only one thread.
                let is_past_prefix = |it: &Instruction| {
                    it.address.wrapping_add(1) == to
                        && !it.takes_probe
                        && self.instruction_at(to).is_some_and(|rest| rest.next == it.next)
                };
                body.starts_at(to) || body.instructions.iter().any(is_past_prefix)
            }
            _ => true,
        };
        body.instructions.iter().all(lands_well).then_some(body)
    }

    /// Whether a jump leads to a part that only its own function uses.
    fn is_part(&self, address: u64, has_frame: bool) -> bool {
        match self.symbols.function_around(address) {
            Some(symbol) => symbol.name.contains(".cold"),
            None => has_frame && self.frames().extent(address).is_some(),
        }
    }
}

impl Body {
    pub fn starts_at(&self, address: u64) -> bool {
        self.instructions.binary_search_by_key(&address, |it| it.address).is_ok()
    }
}
