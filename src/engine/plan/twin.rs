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
    /// It selects `tableoid, ctid`.
    pub query: *mut Query,
    /// The CTEs that it reads of the statement, where the DELETE is itself one of them.
    pub outer_ctes: *mut List,
}

pub(super) unsafe fn target_of(delete: *mut Query) -> *mut RangeTblEntry {
    list::pointers((*delete).rtable).nth((*delete).resultRelation as usize - 1).expect("a DELETE has a target")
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

/// What a query tree reads, at any depth.
#[derive(Default)]
struct Reads<'a> {
    tables: Vec<Oid>,
    ctes: Vec<&'a CStr>,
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
                self.add((*cte).ctequery.cast());
                read = pg_sys::lcons(pg_sys::copyObjectImpl(cte.cast()), read);
            }
        }
        read
    }
}

impl Twin {
    /// None if the condition reads the target's table again: what it says of a row may then depend on that row being
    /// absent, as in `id NOT IN (the newest ten)`.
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
        let top = |table| syscat::lineage(table).last();
        let family = top((*target).relid);
        reads.tables.into_iter().all(|table| top(table) != family).then_some(Self { number, query, outer_ctes })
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
        Some(Self { number, query: entry.subquery, outer_ctes: entry.values_lists })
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
