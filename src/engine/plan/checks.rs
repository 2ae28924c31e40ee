//! Adds the WITH CHECK OPTION through which `write::untriggered` sees updated rows.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, CmdType, CommonTableExpr, List, NodeTag, Oid, PlannedStmt, Query, WithCheckOption};

use super::policies::Policies;
use super::twin::target_of;
use crate::pg::list;

unsafe fn updates_rows(query: &Query) -> bool {
    let mut actions = list::pointers::<pg_sys::MergeAction>(query.mergeActionList);
    query.commandType == CmdType::CMD_UPDATE
        || query.onConflict.as_ref().is_some_and(|conflict| !conflict.onConflictSet.is_null())
        || actions.any(|action| (*action).commandType == CmdType::CMD_UPDATE)
}

/// To the statement, and to its top-level CTEs.
pub(super) unsafe fn add<P: Policies>(top: *mut Query) {
    let ctes = list::pointers::<CommonTableExpr>((*top).cteList).map(|cte| (*cte).ctequery.cast::<Query>());
    for query in ctes.chain([top]).filter(|&query| updates_rows(&*query)) {
        let Some(function) = P::update_check((*target_of(query)).relid) else { continue };
        let arguments = list::of([pg_sys::makeNullConst(pg_sys::INTERNALOID, -1, Oid::INVALID).cast()]);
        let form = pg_sys::CoercionForm::COERCE_EXPLICIT_CALL;
        let check = pg_sys::palloc(size_of::<WithCheckOption>()).cast::<WithCheckOption>();
        check.write(WithCheckOption {
            type_: NodeTag::T_WithCheckOption,
            kind: pg_sys::WCOKind::WCO_RLS_UPDATE_CHECK,
            // The server's own checks have a name, for when they fail.
            relname: null_mut(),
            polname: null_mut(),
            qual: pg_sys::makeFuncExpr(function, pg_sys::BOOLOID, arguments, Oid::INVALID, Oid::INVALID, form).cast(),
            cascaded: false,
        });
        (*query).withCheckOptions = pg_sys::lappend((*query).withCheckOptions, check.cast());
    }
}

#[inline]
pub unsafe fn is_any_in(plan: *mut PlannedStmt) -> bool {
    let node = list::node_as::<pg_sys::ModifyTable>((*plan).planTree, NodeTag::T_ModifyTable);
    let checks = node.and_then(|node| list::pointers::<List>(node.withCheckOptionLists).next());
    checks.is_some_and(|checks| list::pointers::<WithCheckOption>(checks).any(|check| (*check).relname.is_null()))
}
