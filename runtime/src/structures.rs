//! What lies behind the text of a backtrace or a histogram, for output that machines read.
//!
//! A text is known by its address, so a structure lasts as long as its text, wherever a script keeps
//! that, and costs other scripts nothing.

use std::sync::{Arc, Weak};

use rtap_ir::format::Argument;
use rustc_hash::FxHashMap;
use serde_json::Value;

#[derive(Default)]
pub(crate) struct Structures {
    /// The weak pointer keeps any other text from getting the address.
    by_place: FxHashMap<Place, (Weak<[u8]>, Value)>,
    /// How many were left after the last clearing.
    living: usize,
}

/// An address and a length.
type Place = (usize, usize);

fn place(text: &[u8]) -> Place {
    (text.as_ptr().addr(), text.len())
}

impl Structures {
    pub fn attach(&mut self, text: &Arc<[u8]>, structure: Value) {
        if self.by_place.len() > 2 * self.living + 64 {
            self.by_place.retain(|_, (text, _)| text.strong_count() > 0);
            self.living = self.by_place.len();
        }
        self.by_place.insert(place(text), (Arc::downgrade(text), structure));
    }

    pub fn value_of(&self, argument: Argument<'_>) -> Value {
        match argument {
            Argument::Long(number) => number.into(),
            Argument::Bytes(text) => match self.by_place.get(&place(text)) {
                Some((_, structure)) => structure.clone(),
                None => String::from_utf8_lossy(text).into(),
            },
        }
    }
}
