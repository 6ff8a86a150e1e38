//! How the instances of functions lie in each other.

use std::ops::Range;

use super::{Dwarf, Instance, Position, Query};
use crate::Result;

impl Dwarf {
    /// The code of an instance, with all that is inlined in it.
    pub fn ranges_of(&self, position: Position) -> Result<Vec<Range<u64>>> {
        let ranges = self.checked(self.node(position.function).and_then(|node| node.ranges()))?;
        Ok(ranges.iter().map(|range| range.begin..range.end).collect())
    }

    /// The instances that are inlined in one, and not in any other inside it.
    pub fn inlined_in(&self, position: Position) -> Result<Vec<Instance>> {
        let (unit, mut all) = (self.checked(self.unit(position.function.unit))?, Vec::new());
        self.checked(self.scan(&unit, Query::ALL, &mut |instance| all.push(instance)))?;
        let later = all.into_iter().skip_while(|it| it.position.function <= position.function);
        let inside = later.take_while(|it| it.position.depth > position.depth);
        Ok(inside.filter(|it| it.position.depth == position.depth + 1).collect())
    }

    /// Where the function starts that is really called.
    pub fn start_of_host(&self, position: Position) -> Option<u64> {
        self.node(position.frame).ok()?.entry_address().ok()?
    }
}
