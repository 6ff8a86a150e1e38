//! Atomic changes to the words of a hash map's elements. bpf(2) can only replace a whole element,
//! which would lose what handlers add at the same time.

use rtap_asm::Reg::{R0, R1, R2, R8};
use rtap_asm::Size::U64;
use rtap_asm::{Alu, Atomic, Cond, Helper};

use crate::Error;
use crate::datum::first_word;
use crate::machine::snippet::{self, ARGUMENTS, BUFFER, MAP, Snippet};
use crate::sys::map::Map;

pub(crate) struct Atomics {
    add: Snippet,
    exchange: Snippet,
}

impl Atomics {
    pub fn load(map: &Map) -> Result<Atomics, Error> {
        // The buffer holds the key. The arguments are the word's index and the operands.
        let load = |operation: Atomic, answer| {
            let code = snippet::assemble(|asm, failed| {
                asm.map(R1, MAP);
                asm.mov(R2, BUFFER);
                asm.call(Helper::MapLookupElem);
                asm.branch(Cond::Eq, R0, 0, failed);
                asm.load(U64, R8, ARGUMENTS, 0);
                asm.branch(Cond::Ge, R8, map.value_size() as i32 / 8, failed);
                asm.alu(Alu::Lsh, R8, 3);
                asm.alu(Alu::Add, R8, R0);
                asm.load(U64, R1, ARGUMENTS, 8);
                asm.load(U64, R0, ARGUMENTS, 16);
                asm.atomic(operation, R8, 0, R1);
                asm.store(U64, BUFFER, 0, answer);
            });
            Snippet::load(&code, map.key_size() as u32, Some(map))
                .map_err(|cause| Error::cannot("load a program that updates an array", &cause))
        };
        Ok(Atomics {
            add: load(Atomic::FetchAdd, R1)?,
            exchange: load(Atomic::CompareExchange, R0)?,
        })
    }

    /// Gives what the word held, if the element exists.
    pub fn add(&self, key: &[u8], word: usize, amount: u64) -> Result<Option<u64>, Error> {
        run(&self.add, key, &[word as u64, amount, 0])
    }

    /// Makes the word at least `least`.
    pub fn raise(&self, key: &[u8], word: usize, least: u64) -> Result<(), Error> {
        let mut expected = 0;
        while expected < least {
            match run(&self.exchange, key, &[word as u64, least, expected])? {
                Some(found) if found != expected => expected = found,
                _ => break,
            }
        }
        Ok(())
    }
}

fn run(snippet: &Snippet, key: &[u8], arguments: &[u64]) -> Result<Option<u64>, Error> {
    let answer = snippet.set_buffer(key).and_then(|()| snippet.run(arguments));
    let answer = answer.map_err(|cause| Error::cannot("update an array", &cause))?;
    Ok(answer.as_deref().map(first_word))
}
