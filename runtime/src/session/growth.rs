//! Adds memory to the heap before handlers run out of it.

use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use rtap_ir::MapRole;

use crate::Error;
use crate::load::{Maps, Ring};
use crate::sys::{self, process};

/// Does `work`. Meanwhile a thread answers the handlers' calls for memory, if they can need more.
pub(super) fn keep_up<T>(
    maps: Option<&Maps>,
    work: impl FnOnce() -> Result<T, Error>,
) -> Result<T, Error> {
    let Some(maps) = maps else { return work() };
    let Some(mut calls) = Ring::open(maps, MapRole::Growth)? else { return work() };
    let cannot = |cause| Error::cannot("watch the arrays' growth", &cause);
    let (done, working) = std::io::pipe().map_err(cannot)?;
    thread::scope(|scope| {
        let answer = move || {
            process::raise_priority();
            while !sys::poll(&[done.as_fd(), calls.as_fd()], Duration::MAX)[0] {
                while calls.read(|_| {}) {}
                // If there is no memory, handlers count the updates that they drop.
                _ = maps.heap.grow(&maps.control);
            }
        };
        thread::Builder::new().spawn_scoped(scope, answer).map_err(cannot)?;
        let result = work();
        drop(working);
        result
    })
}
