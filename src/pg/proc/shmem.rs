//! Shared memory: regions of fixed size, and hash tables that grow.

use std::cell::{Cell, RefCell};
use std::ffi::{c_void, CStr};
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicI64, AtomicU32, AtomicU64, Ordering::SeqCst};

use pgrx::pg_sys;

use super::{clock, session, xact};
use crate::base::plain::{plain, zeroed, Plain};
use crate::base::time::{Micros, SECOND};
use crate::pg::compat::{self, HashParameters, HashScan};
use crate::pg::ffi::{self, entry_point, guarded};
use crate::pg::global::Global;
use crate::pg::{error, memory, scope};

/// What a region asks of the server, and once the server has started, what it got.
struct Allocation {
    name: &'static CStr,
    size: usize,
    start: Cell<*mut c_void>,
    lock: Cell<*mut pg_sys::LWLock>,
}

static REQUESTED: Global<RefCell<Vec<&'static Allocation>>> = Global::new(RefCell::new(Vec::new()));
static NEXT_REQUEST: Global<Cell<pg_sys::shmem_request_hook_type>> = Global::new(Cell::new(None));
static NEXT_STARTUP: Global<Cell<pg_sys::shmem_startup_hook_type>> = Global::new(Cell::new(None));

unsafe extern "C-unwind" fn on_request() {
    NEXT_REQUEST.get().inspect(|next| next());
    entry_point(|| {
        for region in REQUESTED.borrow().iter() {
            pg_sys::RequestAddinShmemSpace(region.size);
            pg_sys::RequestNamedLWLockTranche(region.name.as_ptr(), 1);
        }
    });
}

/// Runs in the postmaster, at its start and after each crash.
unsafe extern "C-unwind" fn on_startup() {
    NEXT_STARTUP.get().inspect(|next| next());
    entry_point(|| {
        for region in REQUESTED.borrow().iter() {
            let mut found = false;
            region.start.set(pg_sys::ShmemInitStruct(region.name.as_ptr(), region.size, &mut found));
            assert!(!found, "the name of a region is taken");
            region.start.get().cast::<u8>().write_bytes(0, region.size);
            region.lock.set(pg_sys::GetNamedLWLockTranche(region.name.as_ptr()).cast());
        }
    });
}

/// One `T` for the whole server, all zeroes at first. Being `Sync`, it changes only through atomics.
pub struct Region<T>(Global<Allocation>, PhantomData<T>);

impl<T: Plain + Sync> Region<T> {
    pub const fn new(name: &'static CStr) -> Self {
        assert!(align_of::<T>() <= pg_sys::MAXIMUM_ALIGNOF as usize);
        let (start, lock) = (Cell::new(null_mut()), Cell::new(null_mut()));
        Self(Global::new(Allocation { name, size: size_of::<T>(), start, lock }), PhantomData)
    }

    pub fn request(&'static self) {
        assert!(session::is_preloading());
        if REQUESTED.borrow().is_empty() {
            // SAFETY: runs once, while the postmaster loads the library.
            unsafe {
                NEXT_REQUEST.set((&raw mut pg_sys::shmem_request_hook).replace(Some(on_request)));
                NEXT_STARTUP.set((&raw mut pg_sys::shmem_startup_hook).replace(Some(on_startup)));
            }
        }
        REQUESTED.borrow_mut().push(&self.0);
    }

    /// None if the library was not preloaded.
    #[inline]
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: the allocation is this region's alone, was zeroed, and lasts as long as the process.
        unsafe { self.0.start.get().cast::<T>().as_ref() }
    }
}

/// Where a hash table is. The first process to need it sets this, under the region's lock.
struct Handles {
    area: AtomicU32,
    table: AtomicU64,
    failed_at: AtomicI64,
}

plain!(Handles { area, table, failed_at });

#[repr(C)]
struct Entry<V> {
    key: u64,
    value: V,
}

/// A dshash table. It can be out of memory, and then lacks entries. Closures run under one of its locks, so they are short, and using the table from one would hang.
pub struct Map<V> {
    handles: Region<Handles>,
    /// This process's attachment.
    table: Global<Cell<*mut c_void>>,
    retry_at: Global<Cell<Micros>>,
    /// What the table starts with.
    initial: fn() -> Vec<(u64, V)>,
}

impl<V: Plain + Copy> Map<V> {
    pub const fn new(name: &'static CStr, initial: fn() -> Vec<(u64, V)>) -> Self {
        assert!(align_of::<V>() <= pg_sys::MAXIMUM_ALIGNOF as usize);
        Self {
            handles: Region::new(name),
            table: Global::new(Cell::new(null_mut())),
            retry_at: Global::new(Cell::new(0)),
            initial,
        }
    }

    pub fn request(&'static self) {
        self.handles.request();
    }

    /// Runs what may need more shared memory. After a failure nothing is tried for a second.
    fn allocating(&self, work: impl FnOnce()) -> bool {
        if clock::steady() < self.retry_at.get() {
            return false;
        }
        let work = || {
            work();
            Ok(())
        };
        let outcome = if scope::in_transaction() { xact::attempt(work) } else { xact::bare(work) };
        match outcome {
            Ok(()) => return true,
            Err(failure) if failure.code.ends_the_transaction() && scope::in_transaction() => error::raise(failure),
            Err(_) => self.handles.get().expect("the library is preloaded").failed_at.store(clock::steady(), SeqCst),
        }
        self.retry_at.set(clock::steady() + SECOND);
        false
    }

    /// When any process last found no memory, by the steady clock.
    pub fn failed_at(&self) -> Micros {
        self.handles.get().map_or(0, |handles| handles.failed_at.load(SeqCst))
    }

    /// Returns whether this process is attached.
    pub fn attach(&self) -> bool {
        !self.table.get().is_null() || self.allocating(|| self.attach_or_raise())
    }

    fn attach_or_raise(&self) {
        let (handles, lock) = (self.handles.get().expect("the library is preloaded"), self.handles.0.lock.get());
        // SAFETY: the handles are guarded by the lock, and the mapping lasts as long as the process.
        unsafe {
            let tranche = (*lock).tranche.into();
            let parameters = HashParameters::new(size_of::<u64>(), size_of::<Entry<V>>(), tranche);
            pg_sys::LWLockAcquire(lock, pg_sys::LWLockMode::LW_EXCLUSIVE);
            memory::within(pg_sys::TopMemoryContext, || {
                let known = handles.table.load(SeqCst);
                if known != 0 {
                    let area = pg_sys::dsa_attach(handles.area.load(SeqCst));
                    pg_sys::dsa_pin_mapping(area);
                    return self
                        .table
                        .set(guarded(|| ffi::dshash_attach(area, parameters.as_ptr(), known, null_mut())));
                }
                let area = compat::create_shared_area(tranche);
                pg_sys::dsa_pin_mapping(area);
                pg_sys::dsa_pin(area);
                self.table.set(guarded(|| ffi::dshash_create(area, parameters.as_ptr(), null_mut())));
                handles.area.store(pg_sys::dsa_get_handle(area), SeqCst);
                handles.table.store(ffi::dshash_get_hash_table_handle(self.table.get()), SeqCst);
                (self.initial)().into_iter().for_each(|(key, value)| self.insert_or_raise(key, value));
            });
            pg_sys::LWLockRelease(lock);
        }
    }

    /// `entry` is null, or an entry of this table that is locked.
    unsafe fn locked<R>(&self, entry: *mut c_void, work: impl FnOnce(&mut V) -> R) -> Option<R> {
        let value = &mut entry.cast::<Entry<V>>().as_mut()?.value;
        let result = scope::under_light_lock(|| work(value));
        ffi::dshash_release_lock(self.table.get(), entry);
        Some(result)
    }

    /// A missing entry reads as all zeroes.
    pub fn get(&self, key: u64) -> V {
        self.attach();
        self.update_existing(key, |value| *value).unwrap_or_else(zeroed)
    }

    /// Allocates nothing, so it finds nothing unless this process is attached.
    pub fn update_existing<R>(&self, key: u64, work: impl FnOnce(&mut V) -> R) -> Option<R> {
        let table = Some(self.table.get()).filter(|table| !table.is_null())?;
        // SAFETY: the entry comes back locked.
        unsafe { self.locked(guarded(|| ffi::dshash_find(table, (&raw const key).cast(), true)), work) }
    }

    /// None if there is no memory for a new entry.
    pub fn update<R>(&self, key: u64, mut work: impl FnMut(&mut V) -> R) -> Option<R> {
        self.attach().then(|| self.update_existing(key, &mut work))?.or_else(|| {
            self.allocating(|| self.insert_or_raise(key, zeroed())).then(|| self.update_existing(key, work))?
        })
    }

    /// Keeps an entry that is there. This process is attached.
    fn insert_or_raise(&self, key: u64, value: V) {
        let (table, mut found) = (self.table.get(), false);
        // SAFETY: the entry comes back locked, and a new one is filled before it is read.
        unsafe {
            let entry = guarded(|| ffi::dshash_find_or_insert(table, (&raw const key).cast(), &mut found));
            if !found {
                (&raw mut (*entry.cast::<Entry<V>>()).value).write(value);
            }
            ffi::dshash_release_lock(table, entry);
        }
    }

    /// As `update_existing`, it needs the process to be attached.
    pub fn remove(&self, key: u64) {
        let table = self.table.get();
        if !table.is_null() {
            // SAFETY: takes the lock that it needs.
            unsafe { guarded(|| ffi::dshash_delete_key(table, (&raw const key).cast())) };
        }
    }

    pub fn retain(&self, mut keep: impl FnMut(u64, &mut V) -> bool) {
        if !self.attach() {
            return;
        }
        let (table, mut scan) = (self.table.get(), HashScan::default());
        let scan = (&raw mut scan).cast();
        // SAFETY: each entry is locked until the next is fetched.
        unsafe {
            ffi::dshash_seq_init(scan, table, true);
            while let Some(entry) = guarded(|| ffi::dshash_seq_next(scan)).cast::<Entry<V>>().as_mut() {
                if !scope::under_light_lock(|| keep(entry.key, &mut entry.value)) {
                    guarded(|| ffi::dshash_delete_current(scan));
                }
            }
            ffi::dshash_seq_term(scan);
        }
    }
}
