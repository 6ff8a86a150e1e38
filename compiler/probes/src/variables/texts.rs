//! The strings of C++ and Rust, which are structs that point to their bytes.

use rtap_target::Shape;

use super::Object;
use super::object::MOST_NESTING;
use crate::{Computation, Resolver};

/// How a type's name starts, and the members that lead to its length.
const STRINGS: [(&str, &[&str]); 5] = [
    ("basic_string<char,", &["_M_string_length"]),
    ("basic_string_view<char,", &["_M_len"]),
    ("&str", &["length"]),
    ("&mut str", &["length"]),
    ("String", &["vec", "len"]),
];

impl Resolver<'_> {
    /// The address and the length of its bytes, if an object is such a string.
    pub(super) fn text_in(
        &self,
        object: &Object,
        name: &str,
    ) -> Option<(Computation, Computation)> {
        let (_, path) = STRINGS
            .iter()
            .find(|it| name == it.0 || it.0.ends_with(',') && name.starts_with(it.0))?;
        let length =
            path.iter().try_fold(object.clone(), |it, member| self.member(it, member)).ok()?;
        Some((self.first_pointer(object, 0)?, self.value(length).ok()?.value))
    }

    /// The libraries wrap it in layers that change from version to version.
    fn first_pointer(&self, object: &Object, depth: usize) -> Option<Computation> {
        match object.shape().ok().filter(|_| depth < MOST_NESTING)? {
            Shape::Pointer(_) => object.pointer().ok(),
            Shape::Record { .. } => self.members(&object.ty.ty).ok()?.iter().find_map(|it| {
                self.first_pointer(&object.part(it.ty.clone(), it.bit_offset, it.bits), depth + 1)
            }),
            _ => None,
        }
    }
}
