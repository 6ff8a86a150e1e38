//! Variables outside functions: `@var`, and a `$name` that is no local.

use rtap_diagnostic::Diagnostic;
use rtap_target::dwarf::{Formula, Location, Unavailable, Variable};
use rtap_target::{BtfTypes, DataType, Dwarf, Image, Shape};

use super::object::ObjectKind;
use super::place::{Loader, ObjectPlace};
use super::{Object, Resolved, TypeRef, because, space_of};
use crate::pattern::Wildcard;
use crate::site::{VariableSource, address_of};
use crate::{Computation, Resolver, Site};

#[derive(Clone)]
pub(super) struct OuterVariable {
    ty: DataType,
    location: Result<Location, Unavailable>,
    per_cpu: bool,
}

impl OuterVariable {
    fn of(dwarf: &Dwarf, variable: Variable) -> OuterVariable {
        let location = dwarf.locate(&variable, None);
        let per_cpu = matches!(location, Ok(Location::Memory(Formula::Address(address)))
            if dwarf.elf().section_at(address) == Some(".data..percpu"));
        OuterVariable { ty: variable.ty, location, per_cpu }
    }
}

impl Resolver<'_> {
    /// `@var("name")` or `@var("name@file")`, in the site's own image or in `module`.
    pub fn global(
        &self,
        site: Option<&Site>,
        name: &str,
        module: Option<&str>,
    ) -> Result<Object, Diagnostic> {
        if let Some(site) = site.filter(|_| module.is_none() && !name.contains('@')) {
            let is_own = self
                .frame(site)
                .is_ok_and(|frame| frame.slots.iter().any(|slot| slot.name == name));
            if is_own && matches!(site.scope, VariableSource::Code(_)) {
                return self.variable(site, name);
            }
            if let Some(object) = self.outer_variable(site, name)? {
                return Ok(object);
            }
        }
        let images = match (module, site.map(Site::image)) {
            (Some(list), _) => {
                list.split(':').map(|name| self.image_named(name)).collect::<Resolved<_>>()?
            }
            (None, Some(image @ Image::Program(_))) => vec![image],
            (None, Some(image @ Image::Module(_))) => vec![image, Image::Kernel],
            (None, _) => vec![Image::Kernel],
        };
        for image in &images {
            if let Some(object) = self.global_in(site, image, name)? {
                return Ok(object);
            }
        }
        let mut error = Diagnostic::error(format!("{} has no variable `{name}`", images[0]));
        if let Err(cause) = self.target.dwarf(&images[0]) {
            error = because(error, &cause.into());
        }
        Err(error)
    }

    /// A variable that the site's own unit declares.
    pub(super) fn outer_variable(&self, site: &Site, name: &str) -> Resolved<Option<Object>> {
        let VariableSource::Code(code) = &site.scope else { return Ok(None) };
        let Some(position) = code.position else { return Ok(None) };
        let dwarf = self.target.dwarf(&code.image)?;
        let variable = dwarf.global_near(name, position.function)?;
        variable
            .map(|variable| {
                self.load(Some(site), &code.image, name, OuterVariable::of(&dwarf, variable))
            })
            .transpose()
    }

    fn global_in(
        &self,
        site: Option<&Site>,
        image: &Image,
        written: &str,
    ) -> Resolved<Option<Object>> {
        let (name, file) = written.split_once('@').unwrap_or((written, "*"));
        let global = self.known.globals.get(&(image.clone(), written.to_owned()), || {
            let Ok(dwarf) = self.target.dwarf(image) else { return Ok(None) };
            // A search of the kernel for a name that it does not have is slow.
            let is_in = |symbol: rtap_target::Symbol| symbol.source_name() == name;
            if *image == Image::Kernel && !dwarf.elf().symbols().starting_with(name).any(is_in) {
                return Ok(None);
            }
            let file = Wildcard::new(file);
            let variable = dwarf.global(name, &|path| file.matches_path(path))?;
            Ok(variable.map(|variable| OuterVariable::of(&dwarf, variable)))
        })?;
        match global {
            Some(global) => self.load(site, image, name, global).map(Some),
            None if file != "*" && self.target.dwarf(image).is_ok() => Ok(None),
            None => self.symbol(site, image, name),
        }
    }

    /// A variable that only a symbol tells of. It has an address, and a type only if BTF gives one.
    fn symbol(&self, site: Option<&Site>, image: &Image, name: &str) -> Resolved<Option<Object>> {
        let symbols = self.target.symbols(image)?;
        let all = symbols.named(name);
        let Some(symbol) = all.iter().find(|symbol| symbol.global || all.len() == 1) else {
            return Ok(None);
        };
        let ty = self.target.btf(image).ok().and_then(|btf| btf.variable(name));
        let ty = ty.unwrap_or(Shape::Void.into());
        if matches!(image, Image::Program(_)) {
            let location = Ok(Location::Memory(Formula::Address(symbol.address)));
            return self
                .load(site, image, name, OuterVariable { ty, location, per_cpu: false })
                .map(Some);
        }
        let address = Computation::Symbol(address_of(image, &symbols, symbol));
        let per_cpu = self.target.btf(image).is_ok_and(|btf| btf.is_per_cpu(name));
        let ty = TypeRef { ty, image: image.clone(), space: space_of(image) };
        let kind = if per_cpu { ObjectKind::PerCpu } else { ObjectKind::Plain };
        Ok(Some(Object { kind, ..Object::new(ty, ObjectPlace::Memory(address)) }))
    }

    fn load(
        &self,
        site: Option<&Site>,
        image: &Image,
        name: &str,
        global: OuterVariable,
    ) -> Resolved<Object> {
        let address =
            site.filter(|site| site.image() == *image).and_then(|site| match &site.scope {
                VariableSource::Code(code) => Some(code.address),
                VariableSource::Mark(_, mark) => Some(mark.address),
                _ => None,
            });
        let loader = Loader { target: self.target, image, site: address };
        let location =
            global.location.map_err(|why| Diagnostic::error(format!("`{name}` {why}")))?;
        let place = loader.place(&location).map_err(|why| match (image, address) {
            (Image::Program(_), None) => Diagnostic::error(format!(
                "the address of `{name}` is not known here"
            ))
            .note(format!(
                "{image} is loaded at a random address: read it in a probe on that file"
            )),
            _ => Diagnostic::error(format!("`{name}` {why}")),
        })?;
        let ty = TypeRef { ty: global.ty, image: image.clone(), space: space_of(image) };
        Ok(Object {
            kind: if global.per_cpu { ObjectKind::PerCpu } else { ObjectKind::Plain },
            ..Object::new(ty, place)
        })
    }
}
