//! `@cast`: finds a type by its name, in the kernel, a module or a program.

use rtap_diagnostic::Diagnostic;
use rtap_target::{BtfKind, BtfTypes, DataType, Image, Presence, Shape, Tag};

use super::declaration::CTypeName;
use super::{Object, Resolved, TypeRef, because, space_of};
use crate::site::VariableSource;
use crate::{Resolver, Site, Space};

/// The C library lays these out differently from the kernel's types of the same name.
const NOT_AS_IN_KERNEL: [&str; 7] =
    ["sigaction", "sigset_t", "termios", "dirent", "msghdr", "dev_t", "siginfo"];
/// The folders of headers that are the kernel's, unless the site is in userspace.
const KERNEL_HEADERS: [&str; 4] = ["<linux/", "<net/", "<asm/", "<uapi/"];

/// The headers that describe the kernel's interface and the C library, by their folders or their names.
/// A type from any other has nothing to do with one of theirs that has its name.
const SYSTEM_HEADERS: &str = "\
    linux asm asm-generic uapi sys bits net netinet netpacket arpa rpc scsi sound drm \
    aio.h dirent.h dlfcn.h elf.h fcntl.h glob.h grp.h ifaddrs.h inttypes.h link.h locale.h malloc.h mntent.h \
    mqueue.h netdb.h poll.h pthread.h pwd.h regex.h resolv.h sched.h semaphore.h setjmp.h signal.h spawn.h \
    stddef.h stdint.h stdio.h stdlib.h string.h termios.h time.h ucontext.h unistd.h utime.h utmp.h wchar.h";

/// The site's image, whether the site is in userspace, the type, the list of modules and the member.
pub(super) type CastKey = (Image, bool, String, Option<String>, Option<String>);

/// Whether each header in a text such as `<sys/types.h><time.h>` is one of the system's.
fn are_system_headers(text: &str) -> bool {
    let mut headers = text.split(['<', '>']).filter(|header| !header.is_empty());
    headers.all(|header| {
        SYSTEM_HEADERS.split(' ').any(|known| header.split('/').next() == Some(known))
    })
}

/// An image to look in, and the memory that a type found there describes.
type TypeSource = (Image, Space);

impl Resolver<'_> {
    /// `Operand(0)` as a pointer to `ty`. `module` is a list, joined by `:`, of modules, programs and
    /// headers. `member` is the one that is read first, which may tell two types of one name apart.
    pub fn cast(
        &self,
        site: Option<&Site>,
        ty: &str,
        module: Option<&str>,
        member: Option<&str>,
    ) -> Result<Object, Diagnostic> {
        let site_image = site.map_or(Image::Kernel, Site::image);
        let in_user = matches!(site_image, Image::Program(_))
            || site.is_some_and(|site| matches!(site.scope, VariableSource::Syscall { .. }));
        let key = (
            site_image.clone(),
            in_user,
            ty.to_owned(),
            module.map(str::to_owned),
            member.map(str::to_owned),
        );
        self.known.casts.get(&key, || {
            let written = CTypeName::parse(ty);
            let (mut failure, mut searched) = (None, Vec::new());
            for name in module.unwrap_or_default().split(':') {
                let sources = self.sources(name, &site_image, in_user, &written);
                if name.starts_with('<') && !are_system_headers(name) {
                    let advice = "build the program with -g, and name it: @cast(p, \"type\", \"/path/to/program\")";
                    failure = failure.or(Some(Diagnostic::error(format!("rtap reads no header, such as {name}")).note(advice)));
                }
                failure = failure.or(sources.as_ref().err().cloned());
                for (image, space) in sources.unwrap_or_default() {
                    match self.find(&image, space, &written, member) {
                        Ok(Some(ty)) => return Ok(self.typed(&TypeRef { ty, image, space })),
                        Ok(None) => searched.push(image),
                        Err(error) => _ = failure.get_or_insert(error),
                    }
                }
            }
            Err(self.no_type(&written.name, searched.first(), failure))
        })
    }

    fn sources(
        &self,
        name: &str,
        site_image: &Image,
        in_user: bool,
        written: &CTypeName,
    ) -> Resolved<Vec<TypeSource>> {
        let kernel = |space| {
            let own = matches!(site_image, Image::Module(_)).then(|| site_image.clone());
            own.into_iter().chain([Image::Kernel]).map(move |image| (image, space))
        };
        let program =
            matches!(site_image, Image::Program(_)).then(|| (site_image.clone(), Space::User));
        let is_kernel_header =
            !in_user && KERNEL_HEADERS.iter().any(|start| name.starts_with(start));
        if name.is_empty() {
            Ok(program.into_iter().chain(kernel(Space::Kernel)).collect())
        } else if name.starts_with("kernel<") || is_kernel_header {
            // A header's types may be used only by modules.
            let is_known = written.built_in(self.target.architecture()).is_some()
                || self.named_type(&Image::Kernel, written.tag, &written.name)?.is_some();
            let modules = if is_known { &[] } else { self.target.modules() };
            let stem = name.rsplit(['/', '<']).next().and_then(|file| file.get(..3)).unwrap_or("/");
            let likely = modules.iter().filter(|module| match module.presence {
                Presence::Loaded => true,
                Presence::Installed => !self.target.is_running() && module.name.starts_with(stem),
                Presence::BuiltIn => false,
            });
            let modules = likely.map(|module| (Image::Module(module.name.clone()), Space::Kernel));
            Ok(kernel(Space::Kernel).chain(modules).collect())
        } else if name.starts_with('<') && !are_system_headers(name) {
            Ok(program.into_iter().collect())
        } else if name.starts_with('<') {
            let shared =
                kernel(Space::User).filter(|_| !NOT_AS_IN_KERNEL.contains(&&*written.name));
            let libc = self
                .find_programs("libc.so.6")
                .into_iter()
                .map(|path| (Image::Program(path), Space::User));
            Ok(program.into_iter().chain(shared).chain(libc).collect())
        } else {
            let image = self.image_named(name)?;
            Ok(vec![(image.clone(), space_of(&image))])
        }
    }

    /// The image that the last argument of `@cast` or `@var` names.
    pub(super) fn image_named(&self, name: &str) -> Resolved<Image> {
        if name == "kernel" || name.starts_with("kernel<") {
            return Ok(Image::Kernel);
        }
        let plain = name.replace('-', "_");
        match self.target.modules().iter().find(|module| *module.name == plain) {
            Some(module) if module.presence == Presence::BuiltIn => Ok(Image::Kernel),
            Some(module) => Ok(Image::Module(module.name.clone())),
            None => {
                self.find_programs(name).into_iter().next().map(Image::Program).ok_or_else(|| {
                    let error =
                        Diagnostic::error(format!("there is no module or program \"{name}\""));
                    error.note("name \"kernel\", a module, a program's path or a \"<header.h>\"")
                })
            }
        }
    }

    /// The type of the pointer.
    fn find(
        &self,
        image: &Image,
        space: Space,
        written: &CTypeName,
        member: Option<&str>,
    ) -> Resolved<Option<DataType>> {
        // The kernel has renamed the types of its interface that the C library also has.
        let renamed = space == Space::User && space_of(image) == Space::Kernel;
        let prefixes: &[&str] = if renamed { &["", "__kernel_", "__kernel_old_"] } else { &[""] };
        let mut base = written.built_in(self.target.architecture());
        for prefix in prefixes {
            if base.is_none() {
                base = self.named_type(image, written.tag, &format!("{prefix}{}", written.name))?;
            }
        }
        let Some(base) = base else { return Ok(None) };
        let ty = written.around(self.among_namesakes(image, base, member)?);
        Ok(Some(if matches!(ty.bare()?.1, Shape::Pointer(_)) { ty } else { ty.pointer() }))
    }

    /// Two files of the kernel may each have a struct of one name.
    fn among_namesakes(
        &self,
        image: &Image,
        first: DataType,
        member: Option<&str>,
    ) -> Resolved<DataType> {
        let (Shape::Record { tag, name, .. }, Ok(btf), Some(member)) =
            (first.shape()?, self.target.btf(image), member)
        else {
            return Ok(first);
        };
        let mut candidates = Vec::new();
        for ty in btf.named(tag, &name) {
            let found = self.find_member(&ty, |it| it.name == member)?;
            candidates.extend(found.map(|it| (ty, (it.bit_offset, it.bits, it.ty.to_string()))));
        }
        if candidates.iter().any(|(_, place)| *place != candidates[0].1) {
            let error = Diagnostic::error(format!(
                "{image} has several types `{first}`, and `{member}` is not alike in them"
            ));
            return Err(error.note("reach it from a `$variable`, whose type is known"));
        }
        Ok(candidates.into_iter().next().map_or(first, |(ty, _)| ty))
    }

    /// BTF has every type that the kernel's DWARF has, and is far quicker to search.
    pub(super) fn named_type(
        &self,
        image: &Image,
        tag: Option<Tag>,
        name: &str,
    ) -> Resolved<Option<DataType>> {
        self.known.types.get(&(image.clone(), tag, name.to_owned()), || {
            let any = [Tag::Struct, Tag::Union, Tag::Plain, Tag::Enum];
            let mut tags =
                if let Some(tag) = &tag { std::slice::from_ref(tag) } else { &any }.iter();
            let no_btf = match self.target.btf(image) {
                Ok(btf) => return Ok(tags.find_map(|&tag| btf.named(tag, name).into_iter().next())),
                Err(error) => error,
            };
            let is_program = matches!(image, Image::Program(_));
            let dwarf = self
                .target
                .dwarf(image)
                .map_err(|error| if is_program { error } else { no_btf })?;
            Ok(tags.find_map(|&tag| dwarf.named_type(tag, name).transpose()).transpose()?)
        })
    }

    fn no_type(
        &self,
        name: &str,
        searched: Option<&Image>,
        failure: Option<Diagnostic>,
    ) -> Diagnostic {
        let mut error = Diagnostic::error(match searched {
            Some(image) => format!("{image} has no type `{name}`"),
            None => format!("cannot look up the type `{name}`"),
        });
        if let Some(btf) = searched.and_then(|image| self.target.btf(image).ok()) {
            let kinds = [BtfKind::Struct, BtfKind::Union, BtfKind::Typedef];
            // A failed cast is also how a tapset tests for a type, so this must be quick.
            let start = name.get(..2).unwrap_or(name);
            let names = kinds.into_iter().flat_map(|kind| btf.all(kind)).map(|(name, _)| name);
            error = error.similar(name, names.filter(|other| other.starts_with(start)));
        }
        match failure {
            Some(why) => because(error, &why),
            None => error
                .note("if a module or library defines it, name that: @cast(p, \"type\", \"name\")"),
        }
    }
}
