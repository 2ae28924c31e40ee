//! Which qual each kind of scan gets.
//!
//! A plan holds the rule but neither the time nor who is asking: both are settled each time that it runs. The exception
//! is a copy's plan, which has no qual and is therefore kept no longer than its transaction.

use std::rc::Rc;

use crate::base::error::Result;
use crate::catalog::{Binding, Extension, Function};
use crate::copies;
use crate::engine::plan::{Policies, Qual, ScanKind};
use crate::pg::error::OrRaise;
use crate::pg::lock::Mode;
use crate::pg::statement::Text;
use crate::pg::syscat::Class;
use crate::pg::table::Table;
use crate::pg::utility::Utility;
use crate::pg::{objects, Oid};

pub struct Hiding;

impl Policies for Hiding {
    #[inline]
    fn is_known_plain(table: Oid) -> bool {
        Binding::is_known_absent(table)
    }

    fn qual(table: Oid, kind: ScanKind) -> Option<Qual> {
        let binding = Binding::of(table).or_raise()?;
        if !binding.policy.hides() && (kind != ScanKind::CascadedChildren || binding.policy.rule.is_off()) {
            return None;
        }
        let function = match kind {
            ScanKind::Validation => return None,
            ScanKind::Move if !copies::owns(table) => Function::Unexpired,
            ScanKind::Copy | ScanKind::Move => {
                objects::forget_plans_at_end();
                return None;
            }
            ScanKind::Query => Function::Unexpired,
            ScanKind::Conflict => Function::Mergeable,
            ScanKind::Parent => Function::Referable,
            ScanKind::Children => Function::StillRefers,
            ScanKind::CascadedChildren => Function::StillCascades,
            ScanKind::Delete => Function::Deletes,
            ScanKind::DeleteWithTwin => Function::DeletesMatching,
            ScanKind::Twin => Function::Hidden,
        };
        Some(Qual { function: binding.extension.require(function).or_raise(), rule: Rc::clone(&binding.rule) })
    }

    // Until ALTER EXTENSION UPDATE the schema lacks the functions for these two, and statements run as they did.

    fn partitions_conflict_qual(table: Oid) -> Option<Oid> {
        Binding::below(table).hides.then(|| Extension::get()?.function(Function::MergeableAt))?
    }

    fn update_check(table: Oid) -> Option<Oid> {
        Binding::below(table).is_untriggered.then(|| Extension::get()?.function(Function::Updated))?
    }

    fn deletes_hidden_rows(table: Oid) -> bool {
        Binding::below(table).hides && Extension::get().is_some_and(|own| own.function(Function::Deletes).is_some())
    }

    #[inline]
    fn reads_stored_rows(text: Option<Text>) -> bool {
        copies::reads_stored_rows(text)
    }

    fn may_copy(table: Oid) -> bool {
        copies::may_copy(table)
    }

    fn moves_rows(text: Option<Text>) -> bool {
        copies::moves_rows(text)
    }
}

/// `COPY table TO` has no plan, so for an application it is turned into a query.
pub fn copy_out(mut utility: Utility) -> Result<()> {
    let is_copy = |table: &Oid| copies::reads_stored_rows(None) && copies::may_copy(*table);
    if let Some(table) = utility.copied_table().filter(|table| !is_copy(table)) {
        let stores_rows = Class::of(table).is_some_and(Class::holds_rows);
        if stores_rows && Binding::of(table)?.is_some_and(|binding| binding.policy.hides()) {
            Table::open(table, Mode::AccessShare, |table| utility.copy_by_query(table));
        }
    }
    utility.run();
    Ok(())
}
