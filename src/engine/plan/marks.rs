//! `planner_hook`: marks the RTEs of RI queries, of copies and of DELETEs.
//!
//! The first two are told by signs that a user could imitate. So a mark covers only the tables that the query itself
//! names, which its author may read in full anyway, and never those behind a view, a function, a SubLink or a row
//! security policy.

use std::cell::Cell;
use std::ffi::{c_char, c_int, CStr};

use pgrx::pg_sys::{self, CmdType, CommonTableExpr, ParamListInfo, PlannedStmt, Query, RTEKind, RangeTblEntry};

use super::checks;
use super::policies::Policies;
use super::scan_kind::ScanKind;
use super::twin::{self, Twin};
use crate::engine::foreign_keys::queries::{self, RiQuery};
use crate::pg::ffi::{self, entry_point, guarded};
use crate::pg::global::Global;
use crate::pg::statement::Text;
use crate::pg::{compat, hook, identity, list};

type Planner = unsafe extern "C-unwind" fn(*mut Query, *const c_char, c_int, ParamListInfo) -> *mut PlannedStmt;

static NEXT: Global<Cell<Planner>> = Global::new(Cell::new(ffi::standard_planner));

pub(super) fn install<P: Policies>() {
    // SAFETY: the hook is the server's.
    unsafe { hook::chain(&raw mut pg_sys::planner_hook, plan::<P>, |next| NEXT.set(next)) }
}

unsafe extern "C-unwind" fn plan<P: Policies>(
    query: *mut Query,
    source: *const c_char,
    options: c_int,
    params: ParamListInfo,
) -> *mut PlannedStmt {
    let twins = entry_point(|| {
        if (*query).commandType != CmdType::CMD_SELECT || (*query).hasModifyingCTE {
            checks::add::<P>(query);
        }
        // The server sets this flag only around RI queries.
        let may_be_for_key = ffi::InNoForceRLSOperation() || queries::is_altering();
        if may_be_for_key && !source.is_null() && mark_ri_query(&*query, CStr::from_ptr(source)) {
            return Vec::new();
        }
        if (*query).querySource == pg_sys::QuerySource::QSRC_ORIGINAL && P::reads_stored_rows(Text::new(source)) {
            let only_read = |entry: &&mut RangeTblEntry| {
                entry.rellockmode == pg_sys::AccessShareLock as i32 && P::may_copy(entry.relid)
            };
            named_tables(&*query).into_iter().filter(only_read).for_each(|entry| ScanKind::Copy.mark(entry, 0));
        }
        if (*query).commandType == CmdType::CMD_DELETE || (*query).hasModifyingCTE {
            return mark_deletes::<P>(query, Text::new(source));
        }
        Vec::new()
    });
    if twins.is_empty() {
        return NEXT.get()(query, source, options, params);
    }
    entry_point(move || {
        let planned = guarded(|| NEXT.get()(query, source, options, params));
        twins.into_iter().for_each(|twin| twin.keep_in(planned));
        planned
    })
}

/// The relations in the FROM clauses that the query's author wrote, those of its subqueries and CTEs included.
unsafe fn named_tables<'a>(query: &Query) -> Vec<&'a mut RangeTblEntry> {
    ffi::guarded(|| ffi::check_stack_depth());
    let mut found = Vec::new();
    for entry in list::pointers::<RangeTblEntry>(query.rtable).map(|entry| &mut *entry) {
        match entry.rtekind {
            RTEKind::RTE_RELATION => found.push(entry),
            RTEKind::RTE_SUBQUERY if !compat::is_view(entry) => found.extend(named_tables(&*entry.subquery)),
            _ => {}
        }
    }
    for cte in list::pointers::<CommonTableExpr>(query.cteList) {
        // A rule's action takes the place of the CTE that it rewrites.
        let cte = &*(*cte).ctequery.cast::<Query>();
        if cte.querySource == pg_sys::QuerySource::QSRC_ORIGINAL {
            found.extend(named_tables(cte));
        }
    }
    found
}

/// Returns false if it is not an RI query.
unsafe fn mark_ri_query(query: &Query, source: &CStr) -> bool {
    let Some(kind) = queries::classify(source.to_bytes()) else { return false };
    let mut named = named_tables(query);
    let (kind, is_genuine) = match kind {
        RiQuery::Validate => {
            // The text may hold more statements than this one, and a write to a view names the view's table too.
            let reads = query.commandType == CmdType::CMD_SELECT && query.rowMarks.is_null() && !query.hasModifyingCTE;
            (ScanKind::Validation, queries::is_altering() && reads && named.len() == 2)
        }
        other => {
            // The server runs these as the owner of the first table that they name.
            named.truncate(1);
            let is_owner = named.first().is_some_and(|entry| identity::owns(identity::current_role(), entry.relid));
            let kind = match other {
                RiQuery::FindParent => ScanKind::Parent,
                RiQuery::DeleteChildren => ScanKind::CascadedChildren,
                _ => ScanKind::Children,
            };
            (kind, ffi::InNoForceRLSOperation() && is_owner)
        }
    };
    if is_genuine {
        named.into_iter().for_each(|entry| kind.mark(entry, 0));
    }
    is_genuine
}

/// A DELETE is the statement itself, or one of its top-level CTEs.
unsafe fn mark_deletes<P: Policies>(top: *mut Query, text: Option<Text>) -> Vec<Twin> {
    let ctes: Vec<*mut CommonTableExpr> = list::pointers((*top).cteList).collect();
    let in_ctes = ctes.iter().enumerate().map(|(position, &cte)| ((*cte).ctequery.cast::<Query>(), &ctes[..position]));
    let deletes = in_ctes.chain([(top, &[][..])]).filter(|(query, _)| (**query).commandType == CmdType::CMD_DELETE);
    let is_move = (*top).commandType == CmdType::CMD_INSERT && P::moves_rows(text);
    let mut twins = Vec::new();
    for (number, (delete, outer_ctes)) in deletes.enumerate() {
        let target = twin::target_of(delete);
        if !P::deletes_hidden_rows((*target).relid) {
            continue;
        }
        if is_move {
            ScanKind::Move.mark(&mut *target, 0);
        } else if twin::is_needless(delete) {
            ScanKind::Delete.mark(&mut *target, 0);
        } else if let Some(twin) = Twin::of(delete, outer_ctes, number) {
            ScanKind::DeleteWithTwin.mark(&mut *target, number);
            twins.push(twin);
        }
    }
    twins
}
