//! Passes from IR to IR that keep a script's meaning. They know which side a function runs on, and
//! nothing of events, maps or eBPF.

mod effects;
mod inline;
mod promote;
mod recursion;
mod simplify;
mod specialise;
mod sweep;

pub use effects::{Effects, Summaries};
pub use inline::{Call, Inliner, splice};
pub use promote::{promote, promote_variables};
pub use recursion::loop_recursion;
pub use simplify::{Side, absorb_constants, simplify, simplify_all, size};
pub use specialise::{answer_for_userspace, finish_userspace, specialise_handlers};
