//! Decides what runs where: which handlers run in the kernel and in which programs, which string
//! work is left to userspace, and where each global lives.

mod capacities;
mod fuse;
mod homes;
mod legality;
mod sides;
mod sites;
pub mod strings;
mod syscalls;

pub use capacities::fit_capacities;
pub use fuse::fuse_handlers;
pub use homes::place_globals;
pub use legality::{check_blocks, check_kernel_handlers};
pub use sides::{choose_sides, make_blocks};
