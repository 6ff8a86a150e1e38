//! The IR as text: for `-p3`, and for tests of passes, which write it by hand.
//!
//! ```text
//! global calls[string<15>; 65536]: long
//!
//! handler on kprobe vfs_read; kprobe vfs_write
//! count {
//! b0:
//!   v0: string<15> = execname
//!   v1 = 1
//!   v2, v3 = add to calls[v0] v1
//!   return
//! }
//! ```
//!
//! A value without a type is a long, and `#` starts a comment. The alternate form, `{:#}`, is what
//! [`parse`] reads: it lists the tables and stand-ins, and what each `handler`, `unit` and `block` is on. Text
//! holds no spans, no BTF ids and no layout.

mod line;
mod parse;
mod print;

pub use parse::parse;
pub use print::Quoted;
pub(crate) use print::{function, instruction};
