//! The program's half in the kernel: its maps and its handlers.

mod control;
mod handlers;
mod heap;
mod maps;
mod ring;
mod types;

pub(crate) use control::Control;
pub(crate) use handlers::{Form, Handlers};
pub(crate) use maps::Maps;
pub(crate) use ring::{Ring, RingEnd};
