//! The names of C++ and Rust symbols, as their source spells them.

use cpp_demangle::DemangleOptions;

/// How much of a C++ symbol to spell. A Rust one is always its path, without the hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    /// `store::find`, for any copy that the compiler made of the function too.
    Source,
    /// `store::find(int) [clone .cold]`
    WithParameters,
}

/// `None` for a name that is not mangled.
pub fn demangle(symbol: &str, spelling: Spelling) -> Option<String> {
    if !symbol.starts_with("_Z") && !symbol.starts_with("_R") {
        return None;
    }
    if let Ok(name) = rustc_demangle::try_demangle(symbol) {
        return Some(format!("{name:#}"));
    }
    let options = DemangleOptions::new().no_return_type();
    let (symbol, options) = match spelling {
        Spelling::Source => (symbol.split('.').next()?, options.no_params()),
        Spelling::WithParameters => (symbol, options),
    };
    cpp_demangle::Symbol::new(symbol).ok()?.demangle_with_options(&options).ok()
}

#[cfg(test)]
mod tests {
    use super::Spelling::{Source, WithParameters};
    use super::demangle;

    #[test]
    fn only_the_longer_spelling_tells_a_clone_from_its_function() {
        let spelt = [Source, WithParameters]
            .map(|spelling| demangle("_ZN5store4findEi.cold", spelling).unwrap());
        let expected = ["store::find", "store::find(int) [clone .cold]"];
        assert_eq!(spelt, expected);
    }

    #[test]
    fn rust_names_lose_their_hash_and_c_names_are_not_mangled() {
        let rust = demangle("_ZN4core3fmt5write17h0123456789abcdefE", WithParameters);
        assert_eq!(rust.unwrap(), "core::fmt::write");
        assert_eq!(demangle("i", WithParameters), None);
    }
}
