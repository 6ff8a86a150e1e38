//! Type inference, by unification. Each type remembers the place that decided it, so that a
//! conflict can show both.

use rtap_ir::builder::STRING;
use rtap_ir::{IndexVec, Span, Type};
use rtap_syntax::Diagnostic;
use rtap_syntax::ast::TypeName;

rtap_ir::id! {
/// A type that may not be known yet.
pub struct Ty; }

#[derive(Clone, Copy)]
enum State {
    Unknown,
    Known(TypeName, Span),
    Same(Ty),
}

#[derive(Default)]
pub struct Types(IndexVec<Ty, State>);

fn described(name: TypeName) -> &'static str {
    match name {
        TypeName::Long => "a number",
        TypeName::String => "a string",
    }
}

impl Types {
    pub fn unknown(&mut self) -> Ty {
        self.0.push(State::Unknown)
    }

    pub fn known(&mut self, name: TypeName, because: Span) -> Ty {
        self.0.push(State::Known(name, because))
    }

    pub fn declared(&mut self, name: Option<TypeName>, at: Span) -> Ty {
        match name {
            Some(name) => self.known(name, at),
            None => self.unknown(),
        }
    }

    fn root(&mut self, mut ty: Ty) -> Ty {
        while let State::Same(next) = self.0[ty] {
            if let State::Same(farther) = self.0[next] {
                self.0[ty] = State::Same(farther);
            }
            ty = next;
        }
        ty
    }

    pub fn name(&mut self, ty: Ty) -> Option<TypeName> {
        let root = self.root(ty);
        if let State::Known(name, _) = self.0[root] { Some(name) } else { None }
    }

    /// What nothing has decided is a number.
    pub fn final_type(&mut self, ty: Ty) -> Type {
        if self.name(ty) == Some(TypeName::String) { STRING } else { Type::Long }
    }

    /// Makes `found`, the type of what is written `at`, the same as `wanted`. For an error,
    /// `subject` says what wants it, as in "the condition".
    pub fn unify(
        &mut self,
        wanted: Ty,
        found: Ty,
        at: Span,
        subject: impl FnOnce() -> String,
    ) -> Result<(), Diagnostic> {
        let (wanted, found) = (self.root(wanted), self.root(found));
        match (self.0[wanted], self.0[found]) {
            _ if wanted == found => {}
            (State::Known(needed, demand), State::Known(given, origin)) if needed != given => {
                let (needed, given) = (described(needed), described(given));
                let mut error =
                    Diagnostic::error(format!("{} must be {needed}, not {given}", subject()))
                        .label(at, format!("this is {given}"));
                let overlaps =
                    |span: Span| span.file == at.file && span.start < at.end && at.start < span.end;
                if !overlaps(demand) {
                    error = error.secondary(demand, format!("{needed}, because of this"));
                }
                if !overlaps(origin) {
                    error = error.secondary(origin, format!("{given}, because of this"));
                }
                return Err(error);
            }
            // Each keeps its own reason.
            (State::Known(..), State::Known(..)) => {}
            (State::Known(name, _), _) => self.0[found] = State::Known(name, at),
            (_, State::Known(name, _)) => self.0[wanted] = State::Known(name, at),
            _ => self.0[wanted] = State::Same(found),
        }
        Ok(())
    }
}
