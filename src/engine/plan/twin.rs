//! A DELETE's twin: a SELECT of the hidden rows that its condition matches.
//!
//! A condition may fail on a hidden row, and the DELETE may not. So hidden rows never get past the DELETE's own scan,
//! and the twin is run, where its errors can be caught, if that scan meets one (`engine::hidden_matches`). Until then
//! it is only a Query, kept in the plan.

use std::ffi::{c_void, CStr};
use std::ptr::null_mut;

use pgrx::pg_sys::{
    self, CmdType, CommonTableExpr, List, Node, NodeTag, Oid, PlannedStmt, Query, RTEKind, RangeTblEntry,
};

use super::scan_kind::{self, ScanKind};
use crate::pg::ffi::entry_point;
use crate::pg::syscat::{self, Column};
use crate::pg::{compat, list};

#[derive(Clone, Copy)]
pub struct Twin {
    number: usize,
    /// The DELETE's target.
    pub table: Oid,
    /// It selects `tableoid, ctid`.
    pub query: *mut Query,
    /// The CTEs that it reads of the statement, where the DELETE is itself one of them.
    pub outer_ctes: *mut List,
}

pub fn is_same_family(table: Oid, other: Oid) -> bool {
    syscat::lineage(table).last() == syscat::lineage(other).last()
}

pub(super) unsafe fn target_of(write: *mut Query) -> *mut RangeTblEntry {
    list::pointers((*write).rtable).nth((*write).resultRelation as usize - 1).expect("a write has a target")
}

/// Whether the condition is all quals of the target's scan, and can neither fail on a row nor do anything with it.
pub(super) unsafe fn is_needless(delete: *mut Query) -> bool {
    let (from, target) = (&*(*delete).jointree, &*target_of(delete));
    let reads_virtual_column = || {
        let mut read = null_mut();
        pg_sys::pull_varattnos(from.quals, (*delete).resultRelation as u32, &mut read);
        Column::all(target.relid).iter().any(|column| column.is_virtual && list::has_column(read, column.number))
    };
    let can_fail =
        || pg_sys::contain_leaked_vars(from.quals) || (compat::HAS_VIRTUAL_COLUMNS && reads_virtual_column());
    list::pointers::<Node>(from.fromlist).len() == 1
        && !(*delete).hasSubLinks
        && target.securityQuals.is_null()
        && !pg_sys::contain_volatile_functions(from.quals)
        && !can_fail()
}

/// What a query tree reads and does, at any depth.
#[derive(Default)]
struct Reads<'a> {
    tables: Vec<Oid>,
    ctes: Vec<&'a CStr>,
    /// It calls a function of the server's whose effect may outlast a rollback, such as `nextval`.
    has_lasting_effect: bool,
    /// It may give a value to code that a user wrote.
    has_users_code: bool,
}

unsafe extern "C-unwind" fn note_function(function: Oid, reads: *mut c_void) -> bool {
    let reads = &mut *reads.cast::<Reads>();
    entry_point(|| {
        if function.to_u32() >= pg_sys::FirstNormalObjectId {
            reads.has_users_code = true;
        } else if pg_sys::func_volatile(function) as u8 == b'v' && pg_sys::func_parallel(function) as u8 != b's' {
            reads.has_lasting_effect = true;
        }
        false
    })
}

/// Whether the node runs no code but the functions that it names. Making a value of a user's type can run the checks of
/// a domain.
unsafe fn is_transparent(node: &mut Node) -> bool {
    use NodeTag::*;
    match node.type_ {
        T_FuncExpr => {
            let result = pg_sys::exprType(node);
            result.to_u32() < pg_sys::FirstNormalObjectId && result != pg_sys::RECORDOID
        }
        T_List | T_FromExpr | T_JoinExpr | T_RangeTblRef | T_TargetEntry | T_CommonTableExpr | T_SubLink | T_Var
        | T_Const | T_Param | T_BoolExpr | T_NullTest | T_BooleanTest | T_OpExpr | T_ScalarArrayOpExpr
        | T_DistinctExpr | T_RelabelType | T_CoalesceExpr | T_SQLValueFunction => true,
        _ => false,
    }
}

unsafe extern "C-unwind" fn collect(node: *mut Node, reads: *mut c_void) -> bool {
    entry_point(|| {
        if let Some(entry) = list::node_as::<RangeTblEntry>(node, NodeTag::T_RangeTblEntry) {
            let reads = &mut *reads.cast::<Reads>();
            match entry.rtekind {
                RTEKind::RTE_RELATION if ScanKind::of(entry) != ScanKind::Twin => reads.tables.push(entry.relid),
                RTEKind::RTE_CTE => reads.ctes.push(CStr::from_ptr(entry.ctename)),
                _ => {}
            }
            false
        } else if list::is_a(node, NodeTag::T_Query) {
            pg_sys::query_tree_walker(node.cast(), Some(collect), reads, pg_sys::QTW_EXAMINE_RTES_BEFORE as i32)
        } else {
            if let Some(node) = node.as_mut() {
                (*reads.cast::<Reads>()).has_users_code |= !is_transparent(node);
                pg_sys::check_functions_in_node(node, Some(note_function), reads);
            }
            pg_sys::expression_tree_walker(node, Some(collect), reads)
        }
    })
}

impl Reads<'_> {
    unsafe fn add(&mut self, query: *mut Query) {
        collect(query.cast(), std::ptr::from_mut(self).cast());
    }

    /// Copies of those of `ctes` that are read. A CTE reads only those before it, and itself.
    unsafe fn follow(&mut self, ctes: &[*mut CommonTableExpr]) -> *mut List {
        let mut read = null_mut();
        for &cte in ctes.iter().rev() {
            if self.ctes.contains(&CStr::from_ptr((*cte).ctename)) {
                let (query, had_effect) = ((*cte).ctequery.cast::<Query>(), self.has_lasting_effect);
                self.add(query);
                // A data-modifying CTE is not run again.
                if (*query).commandType != CmdType::CMD_SELECT {
                    self.has_lasting_effect = had_effect;
                }
                read = pg_sys::lcons(pg_sys::copyObjectImpl(cte.cast()), read);
            }
        }
        read
    }
}

impl Twin {
    /// None if the condition reads the target's table again: what it says of a row may then depend on that row being
    /// absent, as in `id NOT IN (the newest ten)`. None also if running it twice would show.
    pub(super) unsafe fn of(delete: *mut Query, outer_ctes: &[*mut CommonTableExpr], number: usize) -> Option<Self> {
        let query = pg_sys::copyObjectImpl(delete.cast()).cast::<Query>();
        let (target, index) = (target_of(query), (*query).resultRelation);
        ScanKind::Twin.mark(&mut *target, 0);
        let column = |position: i16, number: i32, type_oid| {
            let column = pg_sys::makeVar(index, number as i16, type_oid, -1, Oid::INVALID, 0);
            pg_sys::makeTargetEntry(column.cast(), position, null_mut(), false).cast()
        };
        let columns = [
            column(1, pg_sys::TableOidAttributeNumber, pg_sys::OIDOID),
            column(2, pg_sys::SelfItemPointerAttributeNumber, pg_sys::TIDOID),
        ];
        let own_ctes: Vec<_> = list::pointers((*query).cteList).collect();
        *query = Query {
            commandType: CmdType::CMD_SELECT,
            queryId: 0,
            resultRelation: 0,
            hasModifyingCTE: false,
            targetList: list::of(columns),
            returningList: null_mut(),
            cteList: null_mut(),
            ..*query
        };

        let mut reads = Reads::default();
        reads.add(query);
        (*query).cteList = reads.follow(&own_ctes);
        let outer_ctes = reads.follow(outer_ctes);
        let twin = Self { number, table: (*target).relid, query, outer_ctes };
        let reads_itself = reads.tables.into_iter().any(|table| is_same_family(table, twin.table));
        (!reads_itself && !reads.has_lasting_effect).then_some(twin)
    }

    /// Whether the condition could tell its author what is in a hidden row.
    pub unsafe fn has_users_code(&self) -> bool {
        let mut reads = Reads::default();
        reads.add(self.query);
        collect(self.outer_ctes.cast(), (&raw mut reads).cast());
        reads.has_users_code
    }

    unsafe fn entry_in<'a>(plan: *mut PlannedStmt, number: usize) -> Option<&'a mut RangeTblEntry> {
        list::pointers::<RangeTblEntry>((*plan).rtable).map(|entry| &mut *entry).find(|entry| {
            entry.rtekind == RTEKind::RTE_RELATION
                && ScanKind::of(entry) == ScanKind::DeleteWithTwin
                && scan_kind::number_of(entry) == number
        })
    }

    /// It goes in two fields of the target's RTE, which the plan cache copies and nothing reads for a relation.
    pub(super) unsafe fn keep_in(self, plan: *mut PlannedStmt) {
        if let Some(entry) = Self::entry_in(plan, self.number) {
            entry.subquery = self.query;
            entry.values_lists = self.outer_ctes;
        }
    }

    /// The twin of the DELETE whose target, or a partition of it, is at this index of the plan's range table.
    pub unsafe fn in_plan(plan: *mut PlannedStmt, index: usize) -> Option<Self> {
        let number = scan_kind::number_of(&*list::pointers::<RangeTblEntry>((*plan).rtable).nth(index - 1)?);
        let entry = Self::entry_in(plan, number).filter(|entry| !entry.subquery.is_null())?;
        Some(Self { number, table: entry.relid, query: entry.subquery, outer_ctes: entry.values_lists })
    }

    #[inline]
    pub unsafe fn is_any_in(plan: *mut PlannedStmt) -> bool {
        list::pointers::<RangeTblEntry>((*plan).rtable)
            .any(|entry| (*entry).rtekind == RTEKind::RTE_RELATION && !(*entry).subquery.is_null())
    }

    pub fn number(&self) -> usize {
        self.number
    }
}
