//! Where the bits of an object are, and how to read some of them.

use std::path::Path;
use std::sync::Arc;

use rtap_ir::{Architecture, BinaryOp, KernelAddress};
use rtap_target::dwarf::{Formula, Location, Unavailable};
use rtap_target::{Image, POINTER_SIZE, Target, ThreadBlock};

use super::space_of;
use crate::site::address_of;
use crate::{Computation, Space};

#[derive(Clone, Debug)]
pub(super) enum ObjectPlace {
    Memory(Computation),
    /// Up to 64 bits that have no address.
    Value(Computation),
    /// The width in bits and the place of each piece, from the lowest bits up.
    Pieces(Vec<(u64, Result<ObjectPlace, Unavailable>)>),
}

impl ObjectPlace {
    /// An object that is spread over whole words.
    pub fn words(words: impl IntoIterator<Item = Computation>) -> ObjectPlace {
        ObjectPlace::Pieces(
            words.into_iter().map(|word| (64, Ok(ObjectPlace::Value(word)))).collect(),
        )
    }

    /// The piece that holds `bits` bits from `offset`, and their offset in it.
    pub fn piece(&self, mut offset: u64, bits: u64) -> Result<(&ObjectPlace, u64), Unavailable> {
        let ObjectPlace::Pieces(pieces) = self else { return Ok((self, offset)) };
        for (width, place) in pieces {
            if offset < *width {
                let place = place.as_ref().map_err(|why| *why)?;
                return if bits <= width - offset {
                    place.piece(offset, bits)
                } else {
                    Err(Unavailable::TooComplex)
                };
            }
            offset -= width;
        }
        Err(Unavailable::OptimisedOut)
    }

    /// From 1 to 64 bits, extended to a long.
    pub fn read(
        &self,
        space: Space,
        offset: u64,
        bits: u32,
        signed: bool,
    ) -> Result<Computation, Unavailable> {
        match self.piece(offset, bits.into())? {
            (ObjectPlace::Value(word), offset) if offset.saturating_add(bits.into()) <= 64 => {
                Ok(word.clone().field(offset as u32, bits, signed))
            }
            (ObjectPlace::Memory(address), offset) => {
                Ok(read_bits(space, address, offset, bits, signed))
            }
            _ => Err(Unavailable::TooComplex),
        }
    }

    /// Whether it can be right at a function's first instruction, when the function has not yet stored
    /// its arguments anywhere. `stack` says to believe a place among the arguments on the stack.
    pub fn holds_at_entry(&self, architecture: &Architecture, stack: bool) -> bool {
        match self {
            ObjectPlace::Memory(computation) | ObjectPlace::Value(computation) => {
                is_passed(computation, architecture, stack)
            }
            ObjectPlace::Pieces(pieces) => pieces
                .iter()
                .flat_map(|piece| &piece.1)
                .all(|place| place.holds_at_entry(architecture, stack)),
        }
    }
}

fn is_passed(computation: &Computation, architecture: &Architecture, stack: bool) -> bool {
    match computation {
        Computation::Register(register) => architecture.function_arguments.contains(register),
        Computation::Binary(op, left, right) => match (op, &**left, &**right) {
            (BinaryOp::Add, Computation::Register(base), Computation::Const(offset))
                if *base == architecture.stack_pointer =>
            {
                stack && *offset >= architecture.return_address_size
            }
            _ => is_passed(left, architecture, stack) && is_passed(right, architecture, stack),
        },
        Computation::Read { address, .. } => is_passed(address, architecture, stack),
        _ => true,
    }
}

fn read_bits(
    space: Space,
    address: &Computation,
    offset: u64,
    bits: u32,
    signed: bool,
) -> Computation {
    let read = |size, byte: u64| Computation::read(space, size, address.clone().plus(byte as i64));
    // An aligned word is sure to lie within the object. Only a packed field fits in none.
    let aligned = [1u8, 2, 4, 8].into_iter().find_map(|size| {
        let low = offset % (8 * u64::from(size));
        (low + u64::from(bits) <= 8 * u64::from(size)).then_some((
            size,
            (offset - low) / 8,
            low as u32,
        ))
    });
    let low = (offset % 8) as u32;
    let covering = (low + bits).div_ceil(8).next_power_of_two() as u8;
    match aligned.filter(|_| low != 0 || u32::from(covering) * 8 != bits) {
        Some((size, byte, low)) => read(size, byte).field(low, bits, signed),
        None if covering <= 8 => read(covering, offset / 8).field(low, bits, signed),
        None => {
            let top = read(1, offset / 8 + 8).with(BinaryOp::Shl, (64 - low).into());
            let rest = read(8, offset / 8).with(BinaryOp::UnsignedShr, low.into());
            rest.binary(BinaryOp::Or, top).field(0, bits, signed)
        }
    }
}

/// Turns the addresses that an image is linked at into those that it runs at.
pub(super) struct Loader<'a> {
    pub target: &'a dyn Target,
    pub image: &'a Image,
    /// The linked address of the site, if that is in this image.
    pub site: Option<u64>,
}

impl Loader<'_> {
    pub fn address(&self, linked: u64) -> Result<Computation, Unavailable> {
        let symbols = || self.target.symbols(self.image).map_err(|_| Unavailable::Corrupt);
        match self.image {
            Image::Program(path) => {
                let elf = self.target.program(path).map_err(|_| Unavailable::Corrupt)?;
                match self.site {
                    _ if !elf.is_position_independent() => Ok(Computation::Const(linked as i64)),
                    Some(site) => {
                        Ok(Computation::SiteAddress.plus(linked.wrapping_sub(site) as i64))
                    }
                    None => Err(Unavailable::TooComplex),
                }
            }
            // A kernel need not list its data symbols, but all of vmlinux moves as one.
            Image::Kernel => {
                let text = symbols()?.named("_text").first().ok_or(Unavailable::Corrupt)?.address;
                let start = KernelAddress {
                    module: None,
                    symbol: "_text".into(),
                    duplicate: None,
                    offset: 0,
                };
                // Below it are the offsets of per-CPU variables.
                let moved = linked
                    .checked_sub(text)
                    .map(|offset| Computation::Symbol(start).plus(offset as i64));
                Ok(moved.unwrap_or(Computation::Const(linked as i64)))
            }
            Image::Module(_) => {
                let symbols = symbols()?;
                let symbol = symbols.around(linked).ok_or(Unavailable::TooComplex)?;
                let start = address_of(self.image, &symbols, &symbol);
                Ok(Computation::Symbol(start).plus((linked - symbol.address) as i64))
            }
        }
    }

    /// That of the current thread, which runs the code of a file.
    fn thread_pointer(&self, path: &Arc<Path>) -> Option<Computation> {
        let member = |name| {
            let offset = self.target.btf(&Image::Kernel).ok()?.offset_of(name)?;
            Some(Computation::read(
                Space::Kernel,
                POINTER_SIZE,
                Computation::CurrentTask.plus(offset.into()),
            ))
        };
        let architecture = self.target.architecture();
        if architecture.knows_thread_pointer {
            return member(architecture.thread_pointer);
        }
        let linked = self.target.programs()?.linked_by(path).into_iter().map(|it| it.path);
        let mut files = [path.clone()].into_iter().chain(linked);
        let distance =
            files.find_map(|it| self.target.program(&it).ok()?.thread_pointer_from_id())?;
        Some(member("task_struct.clear_child_tid")?.plus(distance))
    }

    /// Where the current thread has this image's thread-local variables.
    fn thread_block(&self) -> Result<Computation, Unavailable> {
        /// No variable lies further from the thread pointer, and nothing is mapped so low.
        const NEAR: i64 = 4 << 20;
        let Image::Program(path) = self.image else { return Err(Unavailable::ThreadLocal) };
        let block = self.target.program(path).ok().and_then(|elf| elf.thread_block());
        let (pointer, block) =
            self.thread_pointer(path).zip(block).ok_or(Unavailable::ThreadLocal)?;
        let word = |address| Computation::read(Space::User, POINTER_SIZE, address);
        Ok(match block {
            ThreadBlock::Fixed(distance) => pointer.plus(distance),
            ThreadBlock::Beside { slot, offset } => {
                pointer.binary(BinaryOp::Add, word(self.address(slot)?)).plus(offset.wrapping_neg())
            }
            // If it is not a distance, this makes the read fail.
            ThreadBlock::Described { slot, offset } => {
                let distance = word(self.address(slot)?);
                let is_near = distance.clone().plus(NEAR).with(BinaryOp::UnsignedLt, 2 * NEAR);
                let address = pointer.binary(BinaryOp::Add, distance).plus(offset.wrapping_neg());
                address.binary(BinaryOp::Mul, is_near)
            }
            // The table has two words for each file.
            ThreadBlock::Numbered { slot, table } => {
                let row =
                    word(self.address(slot)?).with(BinaryOp::Mul, 2 * i64::from(POINTER_SIZE));
                word(word(pointer.plus(table)).binary(BinaryOp::Add, row))
            }
        })
    }

    fn computation(&self, term: &Formula) -> Result<Computation, Unavailable> {
        Ok(match term {
            Formula::Const(number) => Computation::Const(*number),
            Formula::Address(linked) => self.address(*linked)?,
            Formula::ThreadLocal(offset) => {
                self.thread_block()?.binary(BinaryOp::Add, self.computation(offset)?)
            }
            Formula::Register(register) => Computation::Register(*register),
            Formula::Read(size, address) => {
                Computation::read(space_of(self.image), *size, self.computation(address)?)
            }
            Formula::Binary(op, left, right) => {
                self.computation(left)?.binary(*op, self.computation(right)?)
            }
        })
    }

    pub fn place(&self, location: &Location) -> Result<ObjectPlace, Unavailable> {
        Ok(match location {
            Location::Memory(address) => ObjectPlace::Memory(self.computation(address)?),
            Location::Value(value) => ObjectPlace::Value(self.computation(value)?),
            Location::Pieces(pieces) => {
                let place = |piece: &rtap_target::dwarf::LocationPiece| {
                    let location = piece.location.as_ref().map_err(|why| *why);
                    (piece.bits, location.and_then(|location| self.place(location)))
                };
                ObjectPlace::Pieces(pieces.iter().map(place).collect())
            }
        })
    }
}
