//! Enumerators, both ways, and the sizes of types.

use rtap_diagnostic::Diagnostic;
use rtap_target::{BtfKind, Image, Shape};

use super::declaration::CTypeName;
use super::object::ObjectKind;
use super::place::ObjectPlace;
use super::{Object, Resolved, TypeRef, space_of};
use crate::site::VariableSource;
use crate::{Computation, Resolver, Site, TextPart};

impl Resolver<'_> {
    /// A number as an object.
    pub fn number(&self, value: i64) -> Object {
        let ty = rtap_target::DataType::integer("long", 8, true);
        let ty = TypeRef { ty, image: Image::Kernel, space: space_of(&Image::Kernel) };
        Object::new(ty, ObjectPlace::Value(Computation::Const(value)))
    }

    /// The value of an enumerator: as the site's function sees it, or else in its image or the kernel.
    pub fn enumerator(&self, site: Option<&Site>, name: &str) -> Result<Option<i64>, Diagnostic> {
        let own = site.map_or(Image::Kernel, Site::image);
        let mut values = site.map_or(Ok(Vec::new()), |site| self.enumerator_near(site, name))?;
        for image in [own, Image::Kernel] {
            if values.is_empty() {
                values = self.enumerator_in(&image, name)?;
            }
        }
        only_value(values, name)
    }

    /// The same for `$name`, which may well mean a variable that is not there. So only a name in
    /// capitals is looked for beyond the site's own unit.
    pub(super) fn enumerator_variable(&self, site: &Site, name: &str) -> Resolved<Option<Object>> {
        let mut values = self.enumerator_near(site, name)?;
        if values.is_empty() && !name.contains(char::is_lowercase) {
            values = self.enumerator_in(&site.image(), name)?;
        }
        Ok(only_value(values, name)?.map(|value| self.number(value)))
    }

    fn enumerator_near(&self, site: &Site, name: &str) -> Resolved<Vec<i64>> {
        let VariableSource::Code(code) = &site.scope else { return Ok(Vec::new()) };
        let Some(position) = code.position else { return Ok(Vec::new()) };
        // BTF tells at once that a name is none, which a wildcard may ask at thousands of sites.
        let has_btf =
            !matches!(code.image, Image::Program(_)) && self.target.btf(&code.image).is_ok();
        if has_btf && self.enumerator_in(&code.image, name)?.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.target.dwarf(&code.image)?.enumerator_near(name, position.function)?)
    }

    fn enumerator_in(&self, image: &Image, name: &str) -> Resolved<Vec<i64>> {
        self.known.enumerators.get(&(image.clone(), name.to_owned()), || {
            let Ok(btf) = self.target.btf(image) else {
                return self
                    .target
                    .dwarf(image)
                    .map_or(Ok(Vec::new()), |it| Ok(it.enumerator(name)?));
            };
            let mut values = Vec::new();
            for btf in [&btf].into_iter().chain(btf.base()) {
                for (_, id) in btf.all(BtfKind::Enum).chain(btf.all(BtfKind::Enum64)) {
                    let all = btf.record(id)?.enumerators();
                    values.extend(all.filter(|it| it.0 == name).map(|it| it.1));
                }
            }
            Ok(values)
        })
    }

    /// C's `sizeof(ty)`, of a type that `@cast` would find.
    pub fn size_of(&self, site: Option<&Site>, ty: &str) -> Result<i64, Diagnostic> {
        let written = CTypeName::parse(ty);
        let ty = match written.built_in(self.target.architecture()) {
            Some(built_in) => written.around(built_in),
            None => match self.cast(site, &format!("{ty} *"), None, None)?.shape()? {
                Shape::Pointer(ty) => ty,
                _ => Shape::Void.into(),
            },
        };
        let size = ty.size()?.ok_or_else(|| Diagnostic::error(format!("`{ty}` has no size")))?;
        Ok(size as i64)
    }

    /// `@enumname`, of an object or of the number that is cast to its type.
    pub fn enumerator_name(&self, object: Object) -> Result<TextPart, Diagnostic> {
        let object = match (object.kind, object.shape()?) {
            (ObjectKind::Cast, Shape::Pointer(ty)) => {
                Object { ty: TypeRef { ty, ..object.ty }, ..object }
            }
            _ => object,
        };
        let Shape::Enum { size, signed, .. } = object.shape()? else {
            let error = Diagnostic::error(format!("`{}` is no enumeration", object.ty));
            return Err(error.note("name one: @enumname(value, \"enum NAME\")"));
        };
        let names = object.ty.ty.bare()?.0.enumerators()?;
        if object.kind == ObjectKind::Cast {
            return Ok(TextPart::Name(Computation::Operand(0), names.into()));
        }
        // Older BTF does not say that an enumeration is signed.
        let signed = signed || names.iter().any(|&(_, value)| value < 0);
        Ok(TextPart::Name(object.read(size, signed)?, names.into()))
    }
}

fn only_value(mut values: Vec<i64>, name: &str) -> Resolved<Option<i64>> {
    values.sort_unstable();
    values.dedup();
    if let [first, second, ..] = values[..] {
        let error = format!("`{name}` is {first} in one enumeration, and {second} in another");
        return Err(Diagnostic::error(error)
            .note("ask in a probe on a function that uses it, or write its value"));
    }
    Ok(values.pop())
}
