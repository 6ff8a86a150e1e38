//! The texts of the last few stacks. A flood of backtraces has few different ones, and spelling each
//! takes longer than capturing it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

/// Names can change, as when a module takes another's place.
const LIFETIME: Duration = Duration::from_millis(100);
const MOST_BYTES: usize = 4 << 20;

/// By its style.
type Texts = Vec<(i64, Arc<[u8]>)>;

#[derive(Default)]
pub struct RecentTexts {
    by_stack: FxHashMap<Box<[u8]>, Texts>,
    bytes: usize,
    since: Option<Instant>,
}

impl RecentTexts {
    pub fn get(&mut self, stack: &[u8], style: i64) -> Option<Arc<[u8]>> {
        if self.bytes > MOST_BYTES || self.since.is_some_and(|it| it.elapsed() > LIFETIME) {
            *self = RecentTexts::default();
        }
        let (_, text) = self.by_stack.get(stack)?.iter().find(|(own, _)| *own == style)?;
        Some(text.clone())
    }

    pub fn keep(&mut self, stack: &[u8], style: i64, text: &Arc<[u8]>) {
        self.since.get_or_insert_with(Instant::now);
        self.bytes += stack.len() + text.len();
        self.by_stack.entry(stack.into()).or_default().push((style, text.clone()));
    }
}
