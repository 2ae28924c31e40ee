//! How a foreign key compares its columns, and which indexes can look them up.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, FmgrInfo, Oid, Relation};

use crate::pg::syscat::{self, Column};
use crate::pg::{compat, list};

/// One column of a key.
pub struct Part {
    pub parent: i16,
    pub child: i16,
    /// parent = child
    operator: Oid,
    pub equals: FmgrInfo,
    /// For the parent's value and the child's.
    pub hashes: Option<[FmgrInfo; 2]>,
    pub collation: Oid,
}

unsafe fn function(oid: Oid) -> FmgrInfo {
    let mut function = FmgrInfo::default();
    pg_sys::fmgr_info(oid, &mut function);
    function
}

impl Part {
    /// None if a value would need a cast, or the two columns' collations disagree on what is equal.
    pub unsafe fn new((parent, child): (&Column, &Column), operator: Oid) -> Option<Self> {
        let ([mut left, mut right], [mut left_hash, mut right_hash]) = ([Oid::INVALID; 2], [Oid::INVALID; 2]);
        pg_sys::op_input_types(operator, &mut left, &mut right);
        let is_exact = |collation| collation == Oid::INVALID || pg_sys::get_collation_isdeterministic(collation);
        let fits = pg_sys::op_mergejoinable(operator, parent.type_oid)
            && pg_sys::IsBinaryCoercible(parent.type_oid, left)
            && pg_sys::IsBinaryCoercible(child.type_oid, right)
            && (parent.collation == child.collation || is_exact(parent.collation) && is_exact(child.collation));
        let can_hash = pg_sys::op_hashjoinable(operator, parent.type_oid)
            && pg_sys::get_op_hash_functions(operator, &mut left_hash, &mut right_hash);
        fits.then(|| Self {
            parent: parent.number,
            child: child.number,
            operator,
            equals: function(pg_sys::get_opcode(operator)),
            hashes: can_hash.then(|| [left_hash, right_hash].map(|hash| function(hash))),
            collation: child.collation,
        })
    }

    /// For the index's column of this number, if that orders the child's column as the key compares it.
    pub unsafe fn scan_key(&self, index: Relation, number: usize) -> Option<pg_sys::ScanKeyData> {
        let (form, commuted) = (&*(*index).rd_index, pg_sys::get_commutator(self.operator));
        let equal = match (*(*index).rd_rel).relam {
            pg_sys::BTREE_AM_OID => pg_sys::BTEqualStrategyNumber,
            pg_sys::HASH_AM_OID => compat::HTEqualStrategyNumber,
            _ => return None,
        };
        let fits = form.indkey.values.as_slice(form.indnkeyatts as usize)[number] == self.child
            && *(*index).rd_indcollation.add(number) == self.collation
            && pg_sys::get_op_opfamily_strategy(commuted, *(*index).rd_opfamily.add(number)) == equal as i32;
        let (mut key, [mut left, mut right]) = (pg_sys::ScanKeyData::default(), [Oid::INVALID; 2]);
        pg_sys::op_input_types(self.operator, &mut left, &mut right);
        (fits && right == *(*index).rd_opcintype.add(number)).then(|| {
            let (column, test) = (number as i16 + 1, pg_sys::get_opcode(commuted));
            pg_sys::ScanKeyEntryInitialize(
                &mut key,
                0,
                column,
                equal as u16,
                left,
                self.collation,
                test,
                Datum::from(0),
            );
            key
        })
    }
}

/// Whether the planner would use the index, and it leaves out no row but those whose key is null.
pub unsafe fn has_every_key(index: Relation, parts: &[Part]) -> bool {
    let (form, tuple, mut is_null) = (&*(*index).rd_index, (*index).rd_indextuple, false);
    let is_old = || pg_sys::TransactionIdPrecedes((*(*tuple).t_data).t_choice.t_heap.t_xmin, pg_sys::TransactionXmin);
    // Not RelationGetIndexPredicate, which folds constants and so runs the owner's functions.
    let (cache, column) = (pg_sys::SysCacheIdentifier::INDEXRELID as i32, pg_sys::Anum_pg_index_indpred as i16);
    let predicate = pg_sys::SysCacheGetAttr(cache, tuple, column, &mut is_null);
    let tests = if is_null {
        null_mut()
    } else {
        pg_sys::make_ands_implicit(pg_sys::stringToNode(pg_sys::text_to_cstring(predicate.cast_mut_ptr())).cast())
    };
    let is_of_key = |column| parts.iter().any(|part| part.child == column);
    form.indisvalid
        && (!form.indcheckxmin || is_old())
        && list::pointers::<pg_sys::Node>(tests).all(|test| syscat::tested_for_value(test).is_some_and(is_of_key))
}
