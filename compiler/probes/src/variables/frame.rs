//! The variables that a site has: parameters, locals and the result.

use std::rc::Rc;
use std::sync::Arc;

use rtap_diagnostic::Diagnostic;
use rtap_ir::Event;
use rtap_target::dwarf::{Convention, Language, Position, Scope, Unavailable, Variable};
use rtap_target::{BtfKind, BtfTypes, DataType, Dwarf, Image, Mark, Prototype, Shape};

use super::architecture::conventions;
use super::place::{Loader, ObjectPlace};
use super::{Resolved, declaration, space_of};
use crate::site::{ProbedCode, Tracepoint, VariableSource};
use crate::{Computation, Resolver, Runs, Site, Space};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Parameter,
    Local,
    Result,
    /// Another name for one of the others, which is not listed.
    Synonym,
}

pub(super) struct FrameSlot {
    pub name: String,
    pub role: Role,
    pub ty: DataType,
    pub place: Result<ObjectPlace, Unavailable>,
    /// Its DWARF, if that may place it at other lines.
    pub variable: Option<Variable>,
}

pub(super) struct VariableFrame {
    pub slots: Vec<FrameSlot>,
    pub space: Space,
    pub knowledge: Completeness,
    /// A parameter can be read only once the function has stored it.
    needs_prologue: bool,
}

/// How much is known of a site's variables, and why no more.
pub(super) enum Completeness {
    Everything,
    Prototype(Diagnostic),
    Nothing(Diagnostic),
}

/// A place in an image, and whether the frame is that of the return.
pub(super) type FrameKey = (Image, Position, bool);

impl FrameSlot {
    fn new(
        name: &str,
        role: Role,
        ty: DataType,
        place: Result<ObjectPlace, Unavailable>,
    ) -> FrameSlot {
        FrameSlot { name: name.to_owned(), role, ty, place, variable: None }
    }

    fn result(ty: &DataType, place: Result<ObjectPlace, Unavailable>) -> Option<FrameSlot> {
        let is_void = matches!(ty.bare(), Ok((_, Shape::Void)));
        (!is_void).then(|| FrameSlot::new("return", Role::Result, ty.clone(), place))
    }
}

impl VariableFrame {
    fn new(slots: Vec<FrameSlot>, space: Space) -> VariableFrame {
        VariableFrame { slots, space, knowledge: Completeness::Everything, needs_prologue: false }
    }
}

impl Resolver<'_> {
    pub(super) fn frame(&self, site: &Site) -> Resolved<Rc<VariableFrame>> {
        let returns = site.returns();
        Ok(Rc::new(match &site.scope {
            VariableSource::Empty => VariableFrame::new(Vec::new(), Space::Kernel),
            VariableSource::Code(code) => match (&site.runs, code.position) {
                (Runs::Kernel(Event::Trampoline { btf_id, .. }), _) => {
                    trampoline_frame(self.target.btf(&code.image)?.prototype(*btf_id)?, returns)
                }
                (_, Some(position)) => return self.dwarf_frame(code, position, returns),
                (_, None) => self.symbol_frame(code, &site.function, returns)?,
            },
            VariableSource::Tracepoint(tracepoint) => tracepoint_frame(tracepoint)?,
            VariableSource::Syscall { signature, .. } => {
                self.syscall_frame(signature.as_deref(), returns)
            }
            VariableSource::Mark(_, mark) => self.mark_frame(&site.image(), mark),
        }))
    }

    pub(crate) fn needs_prologue(&self, code: &ProbedCode) -> bool {
        let frame = code.position.map(|position| self.dwarf_frame(code, position, false));
        frame.is_some_and(|frame| frame.is_ok_and(|frame| frame.needs_prologue))
    }

    fn dwarf_frame(
        &self,
        code: &ProbedCode,
        position: Position,
        returns: bool,
    ) -> Resolved<Rc<VariableFrame>> {
        let key = (code.image.clone(), position, returns);
        if let Some((last, frame)) = &*self.known.frame.borrow()
            && *last == key
        {
            return Ok(frame.clone());
        }
        let dwarf = self.target.dwarf(&code.image)?;
        let frame = Rc::new(self.read_frame(&dwarf, code, position, returns)?);
        self.known.frame.replace(Some((key, frame.clone())));
        Ok(frame)
    }

    fn read_frame(
        &self,
        dwarf: &Arc<Dwarf>,
        code: &ProbedCode,
        position: Position,
        returns: bool,
    ) -> Resolved<VariableFrame> {
        let (scope, architecture) = (dwarf.scope(position)?, self.target.architecture());
        let conventions = conventions(architecture);
        let loader = Loader { target: self.target, image: &code.image, site: Some(code.address) };
        let slot = |variable: &Variable, role| FrameSlot {
            variable: Some(variable.clone()),
            ..FrameSlot::new(
                &variable.name,
                role,
                variable.ty.clone(),
                dwarf.locate(variable, Some(position)).and_then(|location| loader.place(&location)),
            )
        };
        let mut frame = VariableFrame::new(Vec::new(), space_of(&code.image));
        let mut parameters: Vec<_> =
            scope.parameters.iter().map(|p| slot(p, Role::Parameter)).collect();
        let types: Vec<_> = scope.parameters.iter().map(|parameter| &parameter.ty).collect();
        let usual = (conventions.parameters)(&types, &scope.result, scope.language);
        // GCC does not say that a function is `ms_abi`. It shows in parameters that would come in
        // registers, and are to be kept among the caller's arguments.
        let is_homed = |(slot, usual): (&FrameSlot, &Result<_, _>)| {
            matches!((&slot.place, usual), (Ok(place @ ObjectPlace::Memory(at)), Ok(ObjectPlace::Pieces(_)))
                if at.uses_registers() && place.holds_at_entry(architecture, true) && !place.holds_at_entry(architecture, false))
        };
        let is_foreign = scope.convention == Convention::Other
            || (scope.exact_at_entry
                && code.as_declared
                && parameters.iter().zip(&usual).any(is_homed));
        let is_stale = |slot: &FrameSlot| {
            let is_late = slot.variable.as_ref().is_some_and(|it| dwarf.is_in_finished_frame(it));
            let believes_stack = scope.exact_at_entry && !is_late && !is_foreign;
            slot.place
                .as_ref()
                .is_ok_and(|place| !place.holds_at_entry(architecture, believes_stack))
        };
        // Go has a convention of its own, and its DWARF holds from the first instruction.
        if position.is_entry()
            && scope.language != Language::Go
            && parameters.iter().any(|slot| slot.place.is_err() || is_stale(slot))
        {
            let unoptimised = parameters.iter().all(is_stale);
            let is_usual = code.as_declared && !is_foreign && (scope.conventional || unoptimised);
            let mut passed = usual.into_iter().filter(|_| is_usual);
            for slot in &mut parameters {
                let passed = passed.next().unwrap_or(Err(Unavailable::TooComplex));
                frame.needs_prologue |= is_stale(slot) && passed.is_err();
                if is_stale(slot) || passed.is_ok() && slot.place.is_err() {
                    slot.place = passed;
                }
            }
        }
        let mut locals: Vec<_> =
            scope.locals.iter().map(|local| slot(local, Role::Local)).collect();
        if returns {
            let place = match self.has_dropped_result(dwarf, code, position, &scope) {
                _ if position.is_inlined() => Err(Unavailable::OptimisedOut),
                true => Err(Unavailable::Dropped),
                false => (conventions.result)(&scope.result, scope.language),
            };
            frame.slots.extend(FrameSlot::result(&scope.result, place));
            // Only a static local outlives the call.
            locals.retain(
                |local| matches!(&local.place, Ok(ObjectPlace::Memory(at)) if !at.uses_registers()),
            );
        }
        frame
            .slots
            .extend(parameters.into_iter().filter(|slot| !slot.name.is_empty()).chain(locals));
        Ok(frame)
    }

    /// GCC renames a function whose signature it has changed, and LLVM may mark it. Neither says how.
    fn has_dropped_result(
        &self,
        dwarf: &Arc<Dwarf>,
        code: &ProbedCode,
        position: Position,
        scope: &Scope,
    ) -> bool {
        let is_marked = scope.convention == Convention::Changed;
        let Image::Program(path) = &code.image else { return is_marked };
        let gives_result = |address| {
            let caller = dwarf
                .function_at(address, false)
                .ok()
                .flatten()
                .and_then(|it| dwarf.scope(it.position).ok());
            caller.is_none_or(|caller| !matches!(caller.result.bare(), Ok((_, Shape::Void))))
        };
        (is_marked || !code.as_declared || (!scope.conventional && scope.is_optimised))
            && self
                .disassembly(path)
                .is_ok_and(|it| it.is_result_ignored(position.address, &gives_result))
    }

    /// The variables of a function that DWARF does not describe.
    fn symbol_frame(
        &self,
        code: &ProbedCode,
        name: &str,
        returns: bool,
    ) -> Resolved<VariableFrame> {
        let btf = self.target.btf(&code.image).ok().filter(|_| code.as_declared);
        let id = btf.as_ref().and_then(|btf| btf.find(BtfKind::Function, name).first().copied());
        let mut frame = VariableFrame::new(Vec::new(), space_of(&code.image));
        let why = match self.target.dwarf(&code.image) {
            Ok(_) => Diagnostic::error(format!("the debuginfo does not describe {name}")),
            Err(error) => error.into(),
        };
        if let Some((btf, id)) = btf.zip(id) {
            let Prototype { parameters, result } = btf.prototype(id)?;
            let conventions = conventions(self.target.architecture());
            let types: Vec<_> = parameters.iter().map(|parameter| &parameter.ty).collect();
            let places = (conventions.parameters)(&types, &result, Language::C);
            frame.slots.extend(
                FrameSlot::result(&result, (conventions.result)(&result, Language::C))
                    .filter(|_| returns),
            );
            let slots = parameters.into_iter().zip(places);
            frame.slots.extend(
                slots.map(|(p, place)| FrameSlot::new(&p.name, Role::Parameter, p.ty, place)),
            );
            let message = format!("locals need debuginfo, and {}", why.message);
            frame.knowledge = Completeness::Prototype(Diagnostic { message, ..why });
        } else {
            let advice = "or read registers: long_arg(1), pointer_arg(2), returnval()";
            frame.knowledge = Completeness::Nothing(why.note(advice));
        }
        Ok(frame)
    }

    fn syscall_frame(&self, signature: Option<&str>, returns: bool) -> VariableFrame {
        let architecture = self.target.architecture();
        let long = DataType::integer("long", 8, true);
        let register = |register| Ok(ObjectPlace::Value(Computation::SyscallRegister(register)));
        let mut slots = Vec::new();
        slots.extend(
            FrameSlot::result(&long, Ok(ObjectPlace::Value(Computation::Argument(1))))
                .filter(|_| returns),
        );
        let declared = signature.into_iter().flat_map(declaration::parameters);
        for ((name, written), passed_in) in declared.zip(architecture.syscall_arguments) {
            let named = || self.named_type(&Image::Kernel, written.tag, &written.name).ok()?;
            let unknown = || if written.pointers > 0 { Shape::Void.into() } else { long.clone() };
            // A struct is looked up when a member of it is used.
            let declared = written.tag.filter(|_| written.pointers > 0);
            let declared = declared
                .map(|tag| Shape::Record { tag, name: written.name.clone(), size: None }.into());
            let ty = written.around(
                written.built_in(architecture).or(declared).or_else(named).unwrap_or_else(unknown),
            );
            slots.push(FrameSlot::new(name, Role::Parameter, ty, register(passed_in)));
        }
        let role = if signature.is_some() { Role::Synonym } else { Role::Parameter };
        let number = if returns {
            register(architecture.syscall_number)
        } else {
            Ok(ObjectPlace::Value(Computation::Argument(1)))
        };
        slots.push(FrameSlot::new("syscall", role, long.clone(), number.clone()));
        slots.push(FrameSlot::new("id", Role::Synonym, long.clone(), number));
        for (index, passed_in) in architecture.syscall_arguments.into_iter().enumerate() {
            slots.push(FrameSlot::new(
                &format!("arg{}", index + 1),
                role,
                long.clone(),
                register(passed_in),
            ));
        }
        VariableFrame::new(slots, Space::User)
    }

    fn mark_frame(&self, image: &Image, mark: &Mark) -> VariableFrame {
        let loader = Loader { target: self.target, image, site: Some(mark.address) };
        let symbol = |name: &str| match self.target.symbols(image).ok()?.named(name)[..] {
            [only] => loader.address(only.address).ok(),
            _ => None,
        };
        let conventions = conventions(self.target.architecture());
        let arguments = conventions.mark_arguments(&mark.arguments, &symbol).into_iter().zip(1..);
        let slots = arguments
            .map(|((ty, place), n)| FrameSlot::new(&format!("arg{n}"), Role::Parameter, ty, place));
        VariableFrame::new(slots.collect(), Space::User)
    }
}

/// The places that fentry and fexit give to values of these types: words in a row.
fn argument_words<'a>(types: impl IntoIterator<Item = &'a DataType>) -> Vec<ObjectPlace> {
    let mut next = 0;
    let place = |ty: &DataType| {
        let first = next;
        next += if ty.size().is_ok_and(|size| size > Some(8)) { 2 } else { 1 };
        ObjectPlace::words((first..next).map(Computation::Argument))
    };
    types.into_iter().map(place).collect()
}

fn trampoline_frame(Prototype { parameters, result }: Prototype, returns: bool) -> VariableFrame {
    let mut places = argument_words(parameters.iter().map(|p| &p.ty).chain([&result]));
    let returned =
        places.pop().filter(|_| returns).and_then(|place| FrameSlot::result(&result, Ok(place)));
    let slots = parameters.into_iter().zip(places);
    let slots = slots.map(|(p, place)| FrameSlot::new(&p.name, Role::Parameter, p.ty, Ok(place)));
    VariableFrame::new(returned.into_iter().chain(slots).collect(), Space::Kernel)
}

/// The typedef has the types. The names are those of a function that the same macro defines.
fn tracepoint_frame(Tracepoint { btf, id, name, .. }: &Tracepoint) -> Resolved<VariableFrame> {
    let named = ["__traceiter_", "__probestub_", "__bpf_trace_"].iter().find_map(|prefix| {
        let prototype =
            btf.prototype(*btf.find(BtfKind::Function, &format!("{prefix}{name}")).first()?);
        prototype.ok().filter(|prototype| prototype.parameters.iter().all(|p| !p.name.is_empty()))
    });
    let prototype = named.map_or_else(|| btf.prototype(*id), Ok)?;
    let (mut slots, mut numbered) = (Vec::new(), Vec::new());
    for (parameter, index) in prototype.parameters.into_iter().skip(1).zip(0..) {
        let slot = |name: &str, role| {
            FrameSlot::new(
                name,
                role,
                parameter.ty.clone(),
                Ok(ObjectPlace::Value(Computation::Argument(index))),
            )
        };
        let name = parameter.name.trim_end_matches("__nullable");
        slots.extend((!name.is_empty()).then(|| slot(name, Role::Parameter)));
        let role = if name.is_empty() { Role::Parameter } else { Role::Synonym };
        numbered.push(slot(&format!("arg{}", index + 1), role));
    }
    slots.append(&mut numbered);
    Ok(VariableFrame::new(slots, Space::Kernel))
}
