//! Says where the kernel may replace a return address. That kills a program which unwinds through the
//! frame or switches stacks, and misleads one that looks at its callers.

use rtap_target::{Body, Destination, Flow};
use rustc_hash::FxHashSet;

use super::Disassembly;

/// These never call back, block where a thread can be cancelled, or look at their callers. Fortified
/// ones have `__` before them and `_chk` after.
const HARMLESS: &str = "\
    malloc calloc realloc reallocarray free cfree memalign aligned_alloc posix_memalign malloc_usable_size \
    _ZdlPv _ZdlPvm _ZdaPv _ZdaPvm \
    memcpy memmove mempcpy memset memcmp bcmp memchr memrchr memmem bzero explicit_bzero \
    strlen strnlen strcmp strncmp strcasecmp strncasecmp strcpy strncpy stpcpy strcat strncat strchr strrchr \
    strchrnul strstr strspn strcspn strpbrk strdup strndup strtol strtoul strtoll strtoull strtod atoi atol \
    sprintf snprintf vsprintf vsnprintf tolower toupper getenv rand random \
    getpid getppid gettid getuid geteuid getgid getegid lseek lseek64 mmap mmap64 munmap mprotect madvise \
    time gettimeofday clock_gettime sched_yield syscall \
    pthread_self pthread_getspecific pthread_mutex_lock pthread_mutex_trylock pthread_mutex_unlock \
    sqrt pow exp log sin cos floor ceil fmod \
    abort __assert_fail __stack_chk_fail __errno_location __tls_get_addr __ctype_b_loc __ctype_tolower_loc";

/// With these, a signal's handler or another thread can unwind or leave any function.
const INTERRUPTING: &str = "swapcontext setcontext pthread_setcanceltype";
/// With these, a function that it calls can.
const RESTLESS: &str = "\
    longjmp _longjmp siglongjmp __longjmp_chk getcontext makecontext sigaltstack vfork clone \
    pthread_cancel pthread_exit thrd_exit backtrace dlopen dlmopen dlsym dlvsym mcount __fentry__ \
    __cxa_throw _Unwind_RaiseException _Unwind_Resume _Unwind_Backtrace _Unwind_ForcedUnwind";
const C_LIBRARY: [&str; 9] = [
    "libc.so",
    "libc.musl",
    "libm.so",
    "libpthread.so",
    "librt.so",
    "libdl.so",
    "libutil.so",
    "libresolv.so",
    "ld-",
];

/// The kernel keeps 64 return addresses for a thread.
const DEEPEST: u32 = 32;
/// How many functions are searched for a way back to one.
const MOST_SEARCHED: usize = 64;

/// What a file may do to a function that is running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Temperament {
    /// It is a program that uses only the C library, and leaves each function by its return.
    Calm,
    /// That depends on what the function calls.
    Restless,
    Interrupting,
}

fn is_among(list: &str, name: &str) -> bool {
    list.split(' ').any(|known| known == name)
}

fn is_harmless(name: &str) -> bool {
    is_among(HARMLESS, name.strip_suffix("_chk").map_or(name, |name| name.trim_start_matches('_')))
}

fn is_c_library(name: &str) -> bool {
    C_LIBRARY.iter().any(|start| name.starts_with(start))
}

fn callees(body: &Body) -> impl Iterator<Item = Destination> {
    let called = body
        .instructions
        .iter()
        .filter_map(|it| if let Flow::Call(to) = it.flow { Some(to) } else { None });
    called.chain(body.tail_calls.iter().map(|call| call.to))
}

impl Disassembly {
    pub(super) fn can_replace_return(&self, function: Destination) -> bool {
        match self.temperament() {
            Temperament::Calm => self.spares_return_address(function, 0) && !self.recurs(function),
            Temperament::Restless => self.is_contained(function, 0),
            Temperament::Interrupting => false,
        }
    }

    fn temperament(&self) -> Temperament {
        *self.temperament.get_or_init(|| {
            let elf = &self.elf;
            let mentions = |list: &str| {
                let names: FxHashSet<&[u8]> = list.split(' ').map(str::as_bytes).collect();
                elf.mentioned_names().any(|name| names.contains(name))
            };
            if !self.is_c_library() && mentions(INTERRUPTING) {
                return Temperament::Interrupting;
            }
            let is_plain_c = elf.is_program()
                && elf.interpreter().is_some()
                && !elf.has_go_code()
                && !elf.has_section(".gcc_except_table")
                && elf.needed().iter().all(|name| is_c_library(name));
            if is_plain_c && !mentions(RESTLESS) && !self.code.may_switch_stacks() {
                Temperament::Calm
            } else {
                Temperament::Restless
            }
        })
    }

    fn is_c_library(&self) -> bool {
        self.elf.own_name().is_some_and(|name| is_c_library(&name))
    }

    /// Whether all that a call can run is known, and is harmless.
    fn is_contained(&self, function: Destination, depth: u32) -> bool {
        let address = match (self.code.import(function), function) {
            (Some(name), _) => return is_harmless(name),
            (None, Destination::Direct(address)) if depth < DEEPEST => address,
            (None, _) => return false,
        };
        // So a function that calls itself is not.
        if let Some(&known) = self.contained.borrow().get(&address) {
            return known;
        }
        self.contained.borrow_mut().insert(address, false);
        let is_listed = self
            .code
            .symbols()
            .at(address)
            .any(|it| it.global && !it.indirect && is_harmless(it.name))
            && self.is_c_library();
        let is_contained = is_listed
            || self.body(address).is_some_and(|body| {
                body.is_conventional && callees(&body).all(|to| self.is_contained(to, depth + 1))
            });
        self.contained.borrow_mut().insert(address, is_contained);
        is_contained
    }

    /// Whether it leaves the address alone, as do the functions that it passes that on to.
    fn spares_return_address(&self, function: Destination, depth: u32) -> bool {
        let (None, Destination::Direct(address)) = (self.code.import(function), function) else {
            return true;
        };
        let passes_on = |body: &Body| {
            body.tail_calls.iter().all(|call| {
                self.spares_return_address(call.to, depth + body.tail_calls.len() as u32)
            })
        };
        depth < DEEPEST / 2
            && self.body(address).is_some_and(|body| body.is_conventional && passes_on(&body))
    }

    /// Whether it is seen to call itself, and so may well be deeper than the kernel can follow.
    fn recurs(&self, function: Destination) -> bool {
        let (mut found, mut searched) = (vec![function], 0);
        while let Some(&next) = found.get(searched).filter(|_| searched < MOST_SEARCHED) {
            searched += 1;
            let (None, Destination::Direct(address)) = (self.code.import(next), next) else {
                continue;
            };
            for callee in self.body(address).iter().flat_map(|body| callees(body)) {
                if callee == function {
                    return true;
                }
                found.extend(
                    (found.len() < MOST_SEARCHED && !found.contains(&callee)).then_some(callee),
                );
            }
        }
        false
    }
}
