//! Variables as text: `$x$`, `$x$$`, and `$$parms` and its kin.

use rtap_diagnostic::Diagnostic;
use rtap_ir::format::{Conversion, Flag, Kind};
use rtap_target::{DataType, Shape};

use super::frame::{Completeness, Role};
use super::object::MOST_NESTING;
use super::{Object, Resolved, because};
use crate::site::VariableSource;
use crate::{Computation, Resolver, Site, TextPart};

/// The most values in one text. The rest of a larger struct is left out, as `...`.
const MOST_VALUES: usize = 32;
const MOST_STRING_BYTES: u64 = 511;

struct ObjectPrinter<'a> {
    resolver: &'a Resolver<'a>,
    /// Whether to open the structs inside the outermost one.
    deep: bool,
    parts: Vec<TextPart>,
    /// How many more members it may print.
    room: usize,
}

fn is_character(ty: &DataType) -> bool {
    // `u8` and its like are numbers, whatever they are defined as.
    let mut ty = ty.clone();
    for _ in 0..MOST_NESTING {
        match ty.shape() {
            Ok(Shape::Qualified { ty: inner, .. }) => ty = inner,
            Ok(Shape::Typedef { name, ty: inner }) if name.contains("char") => ty = inner,
            Ok(Shape::Integer { name, size: 1, .. }) => return name.contains("char"),
            _ => break,
        }
    }
    false
}

impl ObjectPrinter<'_> {
    fn text(&mut self, text: &str) {
        match self.parts.last_mut() {
            Some(TextPart::Literal(last)) => last.push_str(text),
            _ => self.parts.push(TextPart::Literal(text.to_owned())),
        }
    }

    fn number(&mut self, kind: Kind, flag: Option<Flag>, value: Resolved<Computation>) {
        let conversion = Conversion { kind, flag, width: None, precision: None };
        match value {
            Ok(value) => self.parts.push(TextPart::Number(conversion, value)),
            Err(_) => self.text("?"),
        }
    }

    fn hexadecimal(&mut self, value: Resolved<Computation>) {
        self.number(Kind::Hex, Some(Flag::Alternate), value);
    }

    fn string(&mut self, object: &Object, address: Resolved<Computation>, most: u64) {
        let Ok(address) = address else { return self.text("?") };
        self.quoted(object, address, Computation::Const(most.min(MOST_STRING_BYTES) as i64));
    }

    fn quoted(&mut self, object: &Object, address: Computation, most: Computation) {
        self.text("\"");
        self.parts.push(TextPart::String(object.ty.space, address, most));
        self.text("\"");
    }

    /// `depth` counts the structs and arrays around it. Only a pointer outside them all is followed.
    fn object(&mut self, object: &Object, depth: usize) -> Resolved<()> {
        let closed = (depth > 0 && !self.deep) || depth > MOST_NESTING;
        match object.shape()? {
            Shape::Integer { size: 1, signed, .. }
                if is_character(&object.ty.ty) && object.bits.is_none() =>
            {
                self.text("'");
                self.number(Kind::Character, Some(Flag::Alternate), object.read(1, signed));
                self.text("'");
            }
            Shape::Enum { .. } => match self.resolver.enumerator_name(object.clone()) {
                Ok(name) => self.parts.push(name),
                Err(_) => self.text("?"),
            },
            Shape::Integer { size, signed, .. } => {
                let kind = if signed { Kind::Signed } else { Kind::Unsigned };
                self.number(kind, None, object.read(size, signed));
            }
            Shape::Pointer(target) if is_character(&target) => {
                self.string(object, object.pointer(), MOST_STRING_BYTES);
            }
            Shape::Pointer(target) => match target.bare()?.1 {
                Shape::Void | Shape::Function | Shape::Pointer(_) => {
                    self.number(Kind::Pointer, None, object.pointer());
                }
                _ if depth > 0 => self.number(Kind::Pointer, None, object.pointer()),
                _ => match self.resolver.pointee(object, target) {
                    Ok(pointee) => self.object(&pointee, 0)?,
                    Err(_) => self.text("?"),
                },
            },
            Shape::Array { element, length } if is_character(&element) => {
                let most = length.filter(|&length| length > 0).unwrap_or(MOST_STRING_BYTES);
                self.string(object, object.address(), most);
            }
            Shape::Array { .. } if closed => self.text("[...]"),
            Shape::Array { element, length } => {
                self.text("[");
                self.object(&object.part(element, 0, None), depth + 1)?;
                self.text(if length == Some(1) { "]" } else { ", ...]" });
            }
            Shape::Record { name, .. }
                if let Some((address, length)) = self.resolver.text_in(object, &name) =>
            {
                self.quoted(object, address, length);
            }
            Shape::Record { size: Some(_), .. } if !closed => self.record(object, depth)?,
            Shape::Record { .. } => self.text("{...}"),
            _ => self.text("?"),
        }
        Ok(())
    }

    fn record(&mut self, object: &Object, depth: usize) -> Resolved<()> {
        self.text("{");
        for (index, member) in self.resolver.members(&object.ty.ty)?.iter().enumerate() {
            self.text(if index == 0 { "" } else { ", " });
            let values =
                self.parts.iter().filter(|part| !matches!(part, TextPart::Literal(_))).count();
            if values >= MOST_VALUES || self.room == 0 {
                self.text("...");
                break;
            }
            self.room -= 1;
            match member.ty.bare()?.1 {
                Shape::Record { tag, name, .. } if member.name.is_empty() => {
                    self.text(&if name.is_empty() {
                        format!("<{}>=", tag.keyword())
                    } else {
                        name + "="
                    });
                }
                _ => self.text(&format!(".{}=", member.name)),
            }
            self.object(
                &object.part(member.ty.clone(), member.bit_offset, member.bits),
                depth + 1,
            )?;
        }
        self.text("}");
        Ok(())
    }
}

impl Resolver<'_> {
    fn printer(&self, deep: bool) -> ObjectPrinter<'_> {
        ObjectPrinter { resolver: self, deep, parts: Vec::new(), room: 8 * MOST_VALUES }
    }

    /// `$x$`, or `$x$$` if it is `deep`.
    pub fn pretty(&self, object: Object, deep: bool) -> Result<Vec<TextPart>, Diagnostic> {
        let mut printer = self.printer(deep);
        printer.object(&object, 0)?;
        Ok(printer.parts)
    }

    /// `$$name`. `pretty` says that it ends in `$`, and whether in `$$`.
    pub fn context(
        &self,
        site: &Site,
        name: &str,
        pretty: Option<bool>,
    ) -> Result<Vec<TextPart>, Diagnostic> {
        let literal = |text: &str| Ok(vec![TextPart::Literal(text.to_owned())]);
        let roles: &[Role] = match (name, &site.scope) {
            ("name", VariableSource::Tracepoint(tracepoint)) => return literal(&tracepoint.name),
            ("system", VariableSource::Tracepoint(tracepoint)) => {
                return literal(&tracepoint.subsystem);
            }
            ("name", VariableSource::Mark(_, mark)) => return literal(&mark.name),
            ("provider", VariableSource::Mark(_, mark)) => return literal(&mark.provider),
            ("name", VariableSource::Code(_)) => return Ok(vec![TextPart::Function]),
            ("name", VariableSource::Syscall { .. }) => return literal(&site.function),
            (_, VariableSource::Empty) => {
                return Err(Diagnostic::error(format!("there is no `$${name}` at {}", site.point))
                    .note("this probe point has no variables"));
            }
            ("parms", _) => &[Role::Parameter],
            ("locals", _) => &[Role::Local],
            ("vars", _) => &[Role::Parameter, Role::Local],
            ("return", _) if site.returns() => &[Role::Result],
            ("return", _) => {
                return Err(Diagnostic::error("`$$return` exists only in a `.return` probe"));
            }
            _ => {
                return Err(Diagnostic::error(format!("there is no `$${name}` at {}", site.point))
                    .note("there are $$parms, $$locals, $$vars and $$return"));
            }
        };
        let (frame, mut printer) = (self.frame(site)?, self.printer(pretty == Some(true)));
        if let Completeness::Nothing(why) = &frame.knowledge {
            return Err(because(
                Diagnostic::error(format!("`$${name}` is not known at {}", site.point)),
                why,
            ));
        }
        for (index, slot) in
            frame.slots.iter().filter(|slot| roles.contains(&slot.role)).enumerate()
        {
            printer.text(&format!("{}{}=", if index == 0 { "" } else { " " }, slot.name));
            match self.slot_object(site, &frame, slot) {
                Err(_) => printer.text("?"),
                Ok(object) if pretty.is_some() => printer.object(&object, 0)?,
                Ok(object) => match object.shape()? {
                    Shape::Record { .. } => printer.text("{...}"),
                    Shape::Array { .. } => printer.text("[...]"),
                    Shape::Pointer(_) => printer.hexadecimal(object.pointer()),
                    _ => printer.hexadecimal(self.value(object).map(|reading| reading.value)),
                },
            }
        }
        Ok(printer.parts)
    }
}
