//! The running kernel's own BTF.

use std::sync::Arc;

use rtap_images::{Btf, BtfKind};

use crate::Error;

pub(crate) fn of_kernel() -> Result<Arc<Btf>, Error> {
    Btf::running(None).ok().flatten().ok_or_else(|| {
        Error::error("this kernel has no BTF: /sys/kernel/btf/vmlinux is missing")
            .note("use a kernel built with CONFIG_DEBUG_INFO_BTF=y, and mount /sys in a container")
    })
}

pub(crate) fn function_id(btf: &Btf, name: &str) -> Result<u32, Error> {
    let id = btf.find(BtfKind::Function, name).first().copied();
    id.ok_or_else(|| Error::error(format!("the kernel's BTF lacks the function {name}")))
}
