//! Standard input, for `input.char` and `input.line`.

use std::io::{self, IsTerminal, Stdin};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rtap_ir::{Exchange, Program};
use rustix::io::Errno;
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

use super::Source;
use super::exchanges::{Blocks, Lines};
use crate::session::script::Script;
use crate::sys;

/// Each may take a timer's turn.
const MOST_AT_ONCE: usize = 64;

pub(super) struct Input {
    stdin: Stdin,
    has_ended: bool,
    on_character: Blocks,
    on_line: Blocks,
    lines: Lines,
    /// How the terminal was, if it has been made to pass on each key.
    former_mode: Option<Termios>,
}

impl Input {
    /// `None` if the script has no such probe.
    pub fn open(program: &Program) -> Option<Input> {
        let [on_character, on_line] =
            [Exchange::Character, Exchange::Line].map(|it| Blocks::on(&it, program));
        (!on_character.is_empty() || !on_line.is_empty()).then_some(())?;
        let (stdin, lines) = (io::stdin(), Lines::default());
        let mut input =
            Input { stdin, has_ended: false, on_character, on_line, lines, former_mode: None };
        if !input.on_character.is_empty() && input.is_ours() {
            input.former_mode = pass_each_key(input.stdin.as_fd()).ok();
        }
        Some(input)
    }

    /// A job in the background is stopped if it uses its terminal.
    fn is_ours(&self) -> bool {
        !self.stdin.is_terminal()
            || termios::tcgetpgrp(&self.stdin)
                .ok()
                .is_none_or(|it| it == rustix::process::getpgrp())
    }
}

/// The script shows the keys, if it wants to. Gives the mode as it was.
fn pass_each_key(terminal: BorrowedFd<'_>) -> Result<Termios, Errno> {
    let former = termios::tcgetattr(terminal)?;
    let mut mode = former.clone();
    mode.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
    (mode.special_codes[SpecialCodeIndex::VMIN], mode.special_codes[SpecialCodeIndex::VTIME]) =
        (1, 0);
    termios::tcsetattr(terminal, OptionalActions::Now, &mode).map(|()| former)
}

impl Drop for Input {
    fn drop(&mut self) {
        if let Some(mode) = self.former_mode.as_ref().filter(|_| self.is_ours()) {
            _ = termios::tcsetattr(&self.stdin, OptionalActions::Now, mode);
        }
    }
}

impl Source for Input {
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        (!self.has_ended && self.is_ours()).then(|| self.stdin.as_fd())
    }

    fn serve(&mut self, _: Duration, script: &mut Script<'_>) {
        if !self.descriptor().is_some_and(|stdin| sys::poll(&[stdin], Duration::ZERO)[0]) {
            return;
        }
        let mut bytes = [0; MOST_AT_ONCE];
        let count = match rustix::io::read(&self.stdin, &mut bytes) {
            Err(Errno::INTR | Errno::AGAIN) => return,
            count => count.unwrap_or(0),
        };
        for &byte in bytes[..count].iter().filter(|&&byte| byte != 0) {
            self.on_character.give(&[byte], script);
            self.lines.push(byte).inspect(|line| self.on_line.give(line, script));
        }
        if count == 0 {
            self.has_ended = true;
            self.lines.rest().inspect(|line| self.on_line.give(line, script));
        }
    }
}
