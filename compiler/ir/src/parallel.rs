//! Spreads work over threads where there is enough of it, as with a handler for each system call.

use std::sync::Mutex;
use std::thread;

/// Passes recurse as deep as the parser lets a script nest. Only what they touch costs memory.
pub const STACK_BYTES: usize = 256 << 20;
/// The machine may be a busy one.
const MOST_THREADS: usize = 8;
/// For fewer, starting a thread costs more than it saves.
const ITEMS_FOR_A_THREAD: usize = 32;

/// How many threads are worth having for so many small jobs, the caller's included.
pub fn threads_for(items: usize) -> usize {
    match items / ITEMS_FOR_A_THREAD {
        0 | 1 => 1,
        worth => {
            thread::available_parallelism().map_or(1, usize::from).min(worth).min(MOST_THREADS)
        }
    }
}

/// What `work` gives for each item, in their order.
pub fn map<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    map_with(items, || (), |(), item| work(item))
}

/// The same, where each thread has a state of its own.
pub fn map_with<T: Send, S, R: Send>(
    items: impl IntoIterator<Item = T>,
    state: impl Fn() -> S + Sync,
    work: impl Fn(&mut S, T) -> R + Sync,
) -> Vec<R> {
    let items: Vec<T> = items.into_iter().collect();
    map_on((threads_for(items.len()), STACK_BYTES), items, state, work)
}

/// The same for work that mostly waits, with a thread for each item.
pub fn map_at_once<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    map_on((items.len(), 1 << 20), items, || (), |(), item| work(item))
}

/// The caller's thread is one of them, and does the share of any that cannot be had.
fn map_on<T: Send, S, R: Send>(
    threads: (usize, usize),
    items: Vec<T>,
    state: impl Fn() -> S + Sync,
    work: impl Fn(&mut S, T) -> R + Sync,
) -> Vec<R> {
    let mut results: Vec<Option<R>> = items.iter().map(|_| None).collect();
    let jobs = Mutex::new(items.into_iter().zip(&mut results));
    let next = || jobs.lock().ok()?.next();
    share(threads, &|| {
        let mut state = state();
        while let Some((item, result)) = next() {
            *result = Some(work(&mut state, item));
        }
    });
    results.into_iter().flatten().collect()
}

fn share((threads, stack_bytes): (usize, usize), work: &(dyn Fn() + Sync)) {
    thread::scope(|scope| {
        for _ in 1..threads {
            _ = thread::Builder::new().stack_size(stack_bytes).spawn_scoped(scope, work);
        }
        work();
    });
}

/// Hands what `work` gives for each item to `take`, in their order, while other threads work ahead.
pub fn stream<T: Sync, R: Send, E>(
    items: &[T],
    work: impl Fn(&T) -> R + Sync,
    mut take: impl FnMut(R) -> Result<(), E>,
) -> Result<(), E> {
    const AHEAD: usize = 16;
    let threads = threads_for(items.len());
    thread::scope(|scope| {
        let start = |first: usize| {
            let (work, (sender, receiver)) = (&work, std::sync::mpsc::sync_channel(AHEAD));
            let mut own = items.iter().skip(first).step_by(threads);
            let run = move || _ = own.try_for_each(|item| sender.send(work(item)));
            _ = (threads > 1).then(|| thread::Builder::new().spawn_scoped(scope, run));
            receiver
        };
        let lanes: Vec<_> = (0..threads).map(start).collect();
        let mut turns = items.iter().zip(lanes.iter().cycle());
        turns.try_for_each(|(item, lane)| take(lane.recv().unwrap_or_else(|_| work(item))))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_keep_the_order_of_their_items() {
        for count in [0, 1, 1000] {
            let (items, mut streamed) = (Vec::from_iter(0..count), Vec::new());
            let doubled: Vec<u32> = items.iter().map(|item| item * 2).collect();
            assert_eq!(map(items.clone(), |item| item * 2), doubled);
            let keep = |result| {
                streamed.push(result);
                Ok::<(), ()>(())
            };
            stream(&items, |item| item * 2, keep).unwrap();
            assert_eq!(streamed, doubled);
        }
    }

    #[test]
    fn a_stream_stops_at_the_first_error() {
        let refuse = |item| if item < 500 { Ok(()) } else { Err(item) };
        assert_eq!(stream(&Vec::from_iter(0..1000), |item| *item, refuse), Err(500));
    }
}
