//! Decides what runs where: which handlers run in the kernel and in which programs, which string
//! work is left to userspace, where each global lives and who locks it.

mod alike;
mod fuse;
mod legality;
mod prefault;
pub mod sharing;
mod sides;
mod sites;
mod stand_ins;
pub mod strings;
mod syscalls;

pub use alike::merge_alike_cases;
pub use fuse::fuse_handlers;

pub use legality::{check_blocks, check_kernel_handlers};
pub use prefault::add_prefaulting_units;
pub use sides::{choose_sides, make_blocks};
pub use stand_ins::move_to_stand_ins;
