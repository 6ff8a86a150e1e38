//! What userspace blocks do with the globals that handlers use, and so which can share an instant.

use std::collections::BTreeSet;

use rtap_ir::{GlobalId, Home, Module, Turn, UserBlock};

/// How blocks take their turn among the handlers' runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Role {
    /// They need none.
    #[default]
    Apart,
    /// Their instant is when they start.
    Watching,
    /// Their instant is when they end.
    Publishing,
    /// They hold a lock throughout.
    Pausing,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Footprint {
    pub(super) role: Role,
    /// The bits of their [`Turn::AtInstant`].
    pub(super) turns: u64,
    /// The globals that they do more to than clear.
    pub(super) looks: BTreeSet<GlobalId>,
    pub(super) writes: BTreeSet<GlobalId>,
}

impl Footprint {
    pub fn of(block: &UserBlock, module: &Module) -> Footprint {
        let mut footprint = Footprint::default();
        for inst in module.insts_from(&module[block.function]) {
            let Some(id) = inst.op.global() else { continue };
            footprint.looks.extend(inst.op.looks().then_some(id));
            footprint.writes.extend(inst.op.writes().then_some(id));
            match module[id].home {
                Home::Changes { .. } | Home::Logged => footprint.role = Role::Watching,
                Home::Published { .. } if inst.op.writes() => footprint.role = Role::Publishing,
                _ => {}
            }
        }
        match block.turn {
            Turn::Free => footprint,
            Turn::AtInstant(bit) => {
                Footprint { role: Role::Watching, turns: 1 << bit, ..footprint }
            }
            Turn::Pausing => Footprint { role: Role::Pausing, ..footprint },
        }
    }

    /// That of no block, which only has the handlers' changes taken in.
    pub fn watching() -> Footprint {
        Footprint { role: Role::Watching, ..Footprint::default() }
    }

    /// Whether one instant can serve both.
    pub fn goes_with(&self, other: &Footprint) -> bool {
        let agree = self.role == other.role || [self.role, other.role].contains(&Role::Apart);
        agree && self.turns & other.turns == 0
    }

    pub fn extend(&mut self, other: &Footprint) {
        if self.role == Role::Apart {
            self.role = other.role;
        }
        self.turns |= other.turns;
        self.looks.extend(&other.looks);
        self.writes.extend(&other.writes);
    }
}
