//! Variables: `$name`, `@var` and `@cast`, and what follows them.

mod architecture;
mod casts;
mod constants;
mod declaration;
mod frame;
mod globals;
mod lookup;
mod object;
mod place;
mod pretty;
mod texts;

use std::cell::RefCell;
use std::rc::Rc;

use rtap_diagnostic::Diagnostic;
use rtap_target::{DataType, Image, Member, Memo, Tag};
use rustc_hash::FxHashMap;

pub use object::{Object, Reading, TypeRef};

use crate::Space;
use crate::point::list;

/// An error says why a variable, a member or a type cannot be used. The caller knows where.
type Resolved<T> = Result<T, Diagnostic>;

/// Adds a cause, and its ways out, as notes.
fn because(error: Diagnostic, cause: &Diagnostic) -> Diagnostic {
    cause.notes.iter().fold(error.note(&cause.message), Diagnostic::note)
}

/// Adds the names that are like `name`, and then all that there are.
fn with_choices(mut error: Diagnostic, name: &str, what: &str, names: &[String]) -> Diagnostic {
    const FEW: usize = 8;
    const MOST: usize = 60;
    if names.len() > FEW {
        error = error.similar(name, names);
    }
    if names.is_empty() { error } else { error.note(format!("{what}: {}", list(names, MOST))) }
}

/// Answers that many sites ask for.
#[derive(Default)]
pub(crate) struct Answers {
    members: Memo<DataType, Resolved<Rc<[Member]>>>,
    /// What a pointer's target is best described by.
    definitions: Memo<DataType, DataType>,
    types: Memo<(Image, Option<Tag>, String), Resolved<Option<DataType>>>,
    enumerators: Memo<(Image, String), Resolved<Vec<i64>>>,
    casts: Memo<casts::CastKey, Resolved<Object>>,
    globals: Memo<(Image, String), Resolved<Option<globals::OuterVariable>>>,
    /// The variables of the last site that had DWARF.
    frame: RefCell<Option<(frame::FrameKey, Rc<frame::VariableFrame>)>>,
    /// How often it was worked out where a variable of this name is available.
    explained: RefCell<FxHashMap<String, u32>>,
}

fn space_of(image: &Image) -> Space {
    if matches!(image, Image::Program(_)) { Space::User } else { Space::Kernel }
}
