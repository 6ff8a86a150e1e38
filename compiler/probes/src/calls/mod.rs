//! Finds the instructions at which a user function's calls and returns can be seen, each exactly once
//! and with no change to how the program runs.
//!
//! `entries` has the calls, and `exits` the returns. `safety` says where the kernel may replace a
//! return address, which is the cheapest way to see one, and `stand_ins` where a call is cheapest to see.

mod entries;
mod exits;
mod inlined;
mod results;
mod safety;
mod stand_ins;

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use rtap_ir::Moment;
use rtap_target::{Body, Elf, Image, Instruction, Memo, ProgramCode};
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::inlined::InlinedCall;
use crate::{Guard, Resolver};

/// A function's instructions take some 30 times the room of its code.
const BODIES_KEPT: usize = 2048;

/// The code of one file, and what has been found out about it.
pub(crate) struct Disassembly {
    pub code: ProgramCode,
    elf: Arc<Elf>,
    go_code: Option<Range<u64>>,
    bodies: Memo<u64, Option<Rc<Body>>>,
    /// The direct calls of each function, and the jumps to it from others.
    callers: OnceCell<FxHashMap<u64, Vec<Instruction>>>,
    temperament: OnceCell<safety::Temperament>,
    contained: RefCell<FxHashMap<u64, bool>>,
    /// The probed functions whose returns are looked for in each other one.
    followers: RefCell<FxHashMap<u64, FxHashSet<u64>>>,
}

/// As [`CallTracking`](crate::site::CallTracking), by the addresses that the file is linked at.
#[derive(Default)]
pub(crate) struct Watch {
    pub check: Option<Guard>,
    pub exits: Vec<(u64, Moment, u8)>,
    pub helpers: Vec<(u64, Guard)>,
}

/// Why a match cannot be probed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    Instruction,
    NeverCalled,
    ReturnsElsewhere,
    Unreadable,
    OldGo,
    ForeignImplementation,
    UncertainExits,
}

impl Obstacle {
    pub fn text(self) -> &'static str {
        match self {
            Obstacle::Instruction => {
                "the kernel cannot probe the instruction there, such as an atomic one; probe a caller, or another line"
            }
            Obstacle::NeverCalled => "it is not called, so it has no return",
            Obstacle::ReturnsElsewhere => {
                "it returns twice or on another stack; probe the line after its call"
            }
            Obstacle::Unreadable => {
                "its instructions cannot be told from data, so its returns cannot be found; probe the line after its call"
            }
            Obstacle::UncertainExits => {
                "it is inlined, and where it ends there is not certain; probe the line after its call"
            }
            Obstacle::OldGo => {
                "a return probe needs Go 1.18 or later, and symbols if the program has C in it too"
            }
            Obstacle::ForeignImplementation => {
                "it is an IFUNC that may pick code of another file, such as the vDSO; probe the caller's .plt"
            }
        }
    }
}

impl Resolver<'_> {
    pub(crate) fn disassembly(&self, path: &Arc<Path>) -> rtap_target::Result<Rc<Disassembly>> {
        self.disassemblies.get(path, || {
            let (elf, symbols) =
                (self.target.program(path)?, self.target.symbols(&Image::Program(path.clone()))?);
            let (callers, temperament, contained, followers) = Default::default();
            let (code, go_code, bodies) =
                (ProgramCode::new(elf.clone(), symbols), elf.go_code(), Memo::bounded(BODIES_KEPT));
            Ok(Rc::new(Disassembly {
                code,
                elf,
                go_code,
                bodies,
                callers,
                temperament,
                contained,
                followers,
            }))
        })
    }
}

impl Disassembly {
    fn body(&self, address: u64) -> Option<Rc<Body>> {
        self.bodies.get(&address, || self.code.body(address).map(Rc::new))
    }

    fn callers(&self, function: u64) -> &[Instruction] {
        self.callers.get_or_init(|| self.code.callers()).get(&function).map_or(&[], Vec::as_slice)
    }

    fn is_go(&self, address: u64) -> bool {
        self.go_code.as_ref().is_some_and(|code| code.contains(&address))
    }

    /// What tells the stdlib of the conventions of the code at an address, if they are not C's.
    pub fn language(&self, address: u64) -> Option<Guard> {
        let is_assembly = || {
            self.code
                .symbols()
                .function_around(address)
                .is_some_and(|it| it.name.ends_with(".abi0"))
        };
        self.is_go(address).then(|| Guard::new("__enter_go", [is_assembly().into()]))
    }
}
