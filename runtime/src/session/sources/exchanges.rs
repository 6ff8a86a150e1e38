//! The blocks that take a text from outside, or give one: those on standard input, served files and scrapes.

use rtap_ir::{Exchange, FunctionId, Program, Trigger};

use crate::globals::Footprint;
use crate::session::script::Script;

/// The blocks on one exchange, in order.
pub(super) struct Blocks(Vec<(FunctionId, Footprint)>);

impl Blocks {
    pub fn on(exchange: &Exchange, program: &Program) -> Blocks {
        let trigger = Trigger::Exchange(exchange.clone());
        let blocks = program.blocks.iter().filter(|block| block.trigger == trigger);
        Blocks(blocks.map(|it| (it.function, Footprint::of(it, &program.module))).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Runs each with this `$value`.
    pub fn give(&self, text: &[u8], script: &mut Script<'_>) {
        for (block, footprint) in &self.0 {
            script.exchange(*block, footprint, text.to_vec());
        }
    }

    /// What they print at one instant, if they can have one.
    pub fn scrape(&self, script: &mut Script<'_>) -> Option<Vec<u8>> {
        script.scrape(self.0.iter().map(|(block, footprint)| (Some(*block), footprint)))
    }

    /// The `$value` that they leave.
    pub fn ask(&self, script: &mut Script<'_>) -> Vec<u8> {
        let run = |text, (block, footprint): &(_, _)| script.exchange(*block, footprint, text);
        self.0.iter().fold(Vec::new(), run)
    }
}

/// Gathers bytes into lines.
#[derive(Default)]
pub(super) struct Lines(Vec<u8>);

impl Lines {
    /// A line without an end is handed on in pieces of this size.
    const LONGEST: usize = 1 << 20;

    /// The line that this byte completes, if it does. A string cannot hold a NUL.
    pub fn push(&mut self, byte: u8) -> Option<Vec<u8>> {
        self.0.extend((byte != 0).then_some(byte));
        (byte == b'\n' || self.0.len() == Lines::LONGEST).then(|| self.rest())?
    }

    pub fn rest(&mut self) -> Option<Vec<u8>> {
        Some(std::mem::take(&mut self.0)).filter(|rest| !rest.is_empty())
    }
}
