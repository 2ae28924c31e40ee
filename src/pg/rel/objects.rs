//! Catalog changes as they happen, and the caches that they outdate.

use std::cell::Cell;
use std::ffi::{c_int, c_void};

use pgrx::pg_sys::{self, Datum, ObjectAccessType, ObjectAddress, Oid};

use crate::pg::ffi::entry_point;
use crate::pg::global::Global;
use crate::pg::{compat, hook, list, scope, text, xact};

pub enum Change {
    RelationCreated(Oid),
    RelationAltered(Oid),
    /// The table gained or lost this parent.
    ParentChanged {
        table: Oid,
        parent: Oid,
    },
    ColumnAdded(Oid, i16),
    /// A column is being altered or dropped. The syscache still has it as it was.
    ColumnChanging(Oid, i16),
    /// A trigger was created, or replaced by CREATE OR REPLACE TRIGGER.
    TriggerCreated(Oid),
    TriggerAltered(Oid),
    /// A trigger is about to be dropped, and is still in pg_trigger.
    TriggerDropping(Oid),
}

pub trait Observer {
    fn changed(change: Change);
}

pub trait Cache {
    /// What is known about this table, or with None about everything, is out of date. This may not fail.
    fn forget(table: Option<Oid>);
    fn functions_changed();
}

static NEXT: Global<Cell<pg_sys::object_access_hook_type>> = Global::new(Cell::new(None));

pub fn observe<O: Observer>() {
    // SAFETY: the hook is the server's.
    unsafe { hook::chain(&raw mut pg_sys::object_access_hook, on_access::<O>, |next| NEXT.set(Some(next))) }
}

unsafe extern "C-unwind" fn on_access<O: Observer>(
    access: ObjectAccessType::Type,
    class: Oid,
    object: Oid,
    part: c_int,
    detail: *mut c_void,
) {
    if let Some(next) = NEXT.get() {
        next(access, class, object, part, detail);
    }
    let change = match (access, class) {
        (ObjectAccessType::OAT_POST_CREATE, pg_sys::RelationRelationId) if part == 0 => Change::RelationCreated(object),
        (ObjectAccessType::OAT_POST_ALTER, pg_sys::RelationRelationId) if part == 0 => Change::RelationAltered(object),
        (ObjectAccessType::OAT_POST_ALTER, compat::InheritsRelationId) => Change::ParentChanged {
            table: object,
            parent: (*detail.cast::<pg_sys::ObjectAccessPostAlter>()).auxiliary_id,
        },
        (ObjectAccessType::OAT_POST_CREATE, pg_sys::RelationRelationId) => Change::ColumnAdded(object, part as i16),
        (ObjectAccessType::OAT_POST_ALTER | ObjectAccessType::OAT_DROP, pg_sys::RelationRelationId) if part > 0 => {
            Change::ColumnChanging(object, part as i16)
        }
        (ObjectAccessType::OAT_POST_CREATE, pg_sys::TriggerRelationId) => Change::TriggerCreated(object),
        (ObjectAccessType::OAT_POST_ALTER, pg_sys::TriggerRelationId) => Change::TriggerAltered(object),
        (ObjectAccessType::OAT_DROP, pg_sys::TriggerRelationId) => Change::TriggerDropping(object),
        _ => return,
    };
    if !pg_sys::IsBinaryUpgrade {
        entry_point(|| O::changed(change));
    }
}

pub fn keep_current<C: Cache>() {
    unsafe extern "C-unwind" fn on_table<C: Cache>(_: Datum, table: Oid) {
        entry_point(|| C::forget((table != Oid::INVALID).then_some(table)));
    }
    unsafe extern "C-unwind" fn on_function<C: Cache>(_: Datum, _: c_int, _: u32) {
        entry_point(C::functions_changed);
    }
    // SAFETY: the callbacks need no argument.
    unsafe {
        pg_sys::CacheRegisterRelcacheCallback(Some(on_table::<C>), Datum::from(0));
        pg_sys::CacheRegisterSyscacheCallback(
            pg_sys::SysCacheIdentifier::PROCOID as c_int,
            Some(on_function::<C>),
            Datum::from(0),
        );
    }
}

/// Makes every connection forget its plans and what it knows about the table, once this transaction commits.
pub fn invalidate(table: Oid) {
    scope::require_transaction();
    // SAFETY: raises an error for a missing table.
    unsafe { pg_sys::CacheInvalidateRelcacheByRelid(table) }
}

/// Has this connection plan its prepared statements again.
pub fn forget_plans() {
    // SAFETY: only marks plans as invalid.
    unsafe { pg_sys::ResetPlanCache() }
}

/// The same when this transaction has ended.
pub fn forget_plans_at_end() {
    static WILL: Global<Cell<bool>> = Global::new(Cell::new(false));
    if !WILL.get() {
        xact::at_end(|| {
            WILL.set(false);
            forget_plans();
        });
        WILL.set(true);
    }
}

/// Empties this process's caches of the catalogs, which otherwise only grow.
pub fn shrink_caches() {
    assert!(!scope::in_transaction());
    // SAFETY: between transactions, entries are only dropped or marked as invalid.
    unsafe { pg_sys::InvalidateSystemCaches() }
}

fn address(class: Oid, object: Oid) -> ObjectAddress {
    ObjectAddress { classId: class, objectId: object, objectSubId: 0 }
}

/// DROP ... RESTRICT on a locked relation, with no check of who owns it.
pub fn drop_relation(relation: Oid) {
    scope::require_transaction();
    // SAFETY: raises an error if anything else depends on the relation.
    unsafe {
        pg_sys::performDeletion(&address(pg_sys::RelationRelationId, relation), pg_sys::DropBehavior::DROP_RESTRICT, 0)
    }
}

/// `ALTER INDEX ... DEPENDS ON EXTENSION`, if the relation, which is just being created, is an index.
pub fn tie_index_to_extension(relation: Oid, extension: Oid) {
    scope::require_transaction();
    // SAFETY: a relation has its cache entry from the moment that it is created.
    unsafe {
        let entry = pg_sys::RelationIdGetRelation(relation);
        assert!(!entry.is_null(), "the relation exists");
        let is_index = (*(*entry).rd_rel).relkind as u8 == pg_sys::RELKIND_INDEX;
        pg_sys::RelationClose(entry);
        if is_index {
            let kind = pg_sys::DependencyType::DEPENDENCY_AUTO_EXTENSION;
            pg_sys::recordDependencyOn(
                &address(pg_sys::RelationRelationId, relation),
                &address(pg_sys::ExtensionRelationId, extension),
                kind,
            );
        }
    }
}

pub fn is_tied_to_extension(index: Oid, extension: Oid) -> bool {
    scope::require_transaction();
    // SAFETY: returns a list of OIDs.
    unsafe {
        list::oids(pg_sys::getAutoExtensionsOfObject(pg_sys::RelationRelationId, index)).any(|tied| tied == extension)
    }
}

/// A name for a new index that is free in the table's schema.
pub fn choose_index_name(table: Oid, suffix: &std::ffi::CStr) -> String {
    scope::require_transaction();
    // SAFETY: the name is checked.
    unsafe {
        text::from_c(pg_sys::ChooseRelationName(
            pg_sys::get_rel_name(table).as_ref().expect("the table exists"),
            std::ptr::null(),
            suffix.as_ptr(),
            pg_sys::get_rel_namespace(table),
            false,
        ))
    }
}
