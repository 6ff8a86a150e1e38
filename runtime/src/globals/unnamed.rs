//! Holds back the changes whose keys have generated code without a name, until a block uses their
//! array. Java writes its map of names only when it is asked to, or as it exits.

use rtap_ir::{Global, Type};

use super::encoding::decode_key;
use super::{Element, Key, RecipeRunner, Table};
use crate::abort::Abort;
use crate::datum::Datum;

/// Its keys have their terms in place of the texts.
pub(super) struct Unnamed<'a>(Table<'a>);

impl<'a> Unnamed<'a> {
    pub fn new(global: &'a Global) -> Unnamed<'a> {
        Unnamed(Table::new(global))
    }

    /// Merges a change into `table`, unless it is better to wait and there is room to.
    pub fn take_in(
        &mut self,
        stored_key: &[u8],
        change: Element,
        table: &mut Table<'_>,
        recipes: &mut dyn RecipeRunner,
    ) -> Result<(), Abort> {
        let global = table.global();
        let mut is_named = true;
        let key = decode_key(global, stored_key, |term| {
            let (text, is_whole) = recipes.try_spelling(term)?;
            is_named &= is_whole;
            Ok(text)
        })?;
        if is_named {
            return table.take_change(key, change);
        }
        let terms = decode_key(global, stored_key, |term| Ok(Datum::text(term)))?;
        self.0
            .take_change(terms.clone(), change.clone())
            .or_else(|_full| table.take_change(spell(global, &terms, recipes)?, change))
    }

    /// Merges all that has waited into `table`, under the names that there are by now.
    pub fn release(
        &mut self,
        table: &mut Table<'a>,
        recipes: &mut dyn RecipeRunner,
    ) -> Result<(), Abort> {
        let global = table.global();
        // A scalar's table has its initial value.
        if !global.has_term_keys() {
            return Ok(());
        }
        let held = std::mem::replace(&mut self.0, Table::new(global));
        let results = held.by_age().map(|(terms, change)| {
            table.take_change(spell(global, terms, recipes)?, change.clone())
        });
        results.collect::<Vec<_>>().into_iter().collect()
    }
}

fn spell(global: &Global, terms: &Key, recipes: &mut dyn RecipeRunner) -> Result<Key, Abort> {
    let column = |(ty, value): (&Type, &Datum)| match ty {
        Type::Term(_) => recipes.spell(value.bytes()),
        _ => Ok(value.clone()),
    };
    global.keys.iter().zip(terms.iter()).map(column).collect()
}
