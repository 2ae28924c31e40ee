//! Shared memory: one fixed region, and one hash table that grows.

use std::cell::Cell;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::null_mut;

use pgrx::pg_sys;

use crate::pg::compat::{self, HashParameters};
use crate::pg::ffi::{self, entry_point, guarded};
use crate::pg::global::Global;
use crate::pg::memory;

/// A type that may live in shared memory.
///
/// # Safety
/// All zeroes must be a valid value, and it may hold no pointer into one process's memory.
pub unsafe trait Plain: 'static {}

/// Declares that the types meet the conditions of [`Plain`]: they hold only integers, booleans and atomics.
macro_rules! plain {
    ($($type:ty),*) => {$(
        // SAFETY: as the macro's user declares.
        unsafe impl $crate::pg::shmem::Plain for $type {}
    )*};
}
pub(crate) use plain;

pub fn zeroed<T: Plain>() -> T {
    // SAFETY: that is what `Plain` promises.
    unsafe { std::mem::zeroed() }
}

#[repr(C, align(64))]
struct Header {
    /// Set, under the lock, by the first process to need the table.
    area: pg_sys::dsa_handle,
    table: u64,
}

static HEADER: Global<Cell<*mut Header>> = Global::new(Cell::new(null_mut()));
static TABLE: Global<Cell<*mut c_void>> = Global::new(Cell::new(null_mut()));
static NEXT_REQUEST: Global<Cell<pg_sys::shmem_request_hook_type>> = Global::new(Cell::new(None));
static NEXT_STARTUP: Global<Cell<pg_sys::shmem_startup_hook_type>> = Global::new(Cell::new(None));
static LOCK: Global<Cell<*mut pg_sys::LWLock>> = Global::new(Cell::new(null_mut()));

/// The fixed region. There is one static of this type.
pub struct Region<T>(PhantomData<T>);

impl<T: Plain + Sync> Region<T> {
    const SIZE: usize = size_of::<Header>() + size_of::<T>();

    pub const fn new() -> Self {
        Self(PhantomData)
    }

    pub fn request(&self) {
        // SAFETY: runs once, while the postmaster loads the library.
        unsafe {
            NEXT_REQUEST.set((&raw mut pg_sys::shmem_request_hook).replace(Some(Self::on_request)));
            NEXT_STARTUP.set((&raw mut pg_sys::shmem_startup_hook).replace(Some(Self::on_startup)));
        }
    }

    unsafe extern "C-unwind" fn on_request() {
        NEXT_REQUEST.get().inspect(|next| next());
        entry_point(|| {
            pg_sys::RequestAddinShmemSpace(Self::SIZE);
            pg_sys::RequestNamedLWLockTranche(c"pg_ttl".as_ptr(), 1);
        });
    }

    /// Runs in the postmaster, at its start and after each crash.
    unsafe extern "C-unwind" fn on_startup() {
        NEXT_STARTUP.get().inspect(|next| next());
        entry_point(|| {
            let mut found = false;
            let start = pg_sys::ShmemInitStruct(c"pg_ttl".as_ptr(), Self::SIZE, &mut found);
            if !found {
                start.cast::<u8>().write_bytes(0, Self::SIZE);
            }
            HEADER.set(start.cast());
            LOCK.set(pg_sys::GetNamedLWLockTranche(c"pg_ttl".as_ptr()).cast());
        });
    }

    /// None if the library was not preloaded.
    #[inline]
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: a `T` follows the header.
        (!HEADER.get().is_null()).then(|| unsafe { &*HEADER.get().add(1).cast() })
    }
}

#[repr(C)]
struct Entry<V> {
    key: u64,
    value: V,
}

/// The hash table. There is one static of this type. Callbacks run under a lock, so they are short and call nothing.
pub struct Map<V> {
    /// What the table starts with.
    initial: fn() -> Vec<(u64, V)>,
}

impl<V: Plain + Copy> Map<V> {
    pub const fn new(initial: fn() -> Vec<(u64, V)>) -> Self {
        Self { initial }
    }

    /// Attaches this process, which is the step that can fail.
    pub fn attach(&self) -> *mut c_void {
        if TABLE.get().is_null() {
            assert!(!HEADER.get().is_null(), "the library is preloaded");
            // SAFETY: the header is guarded by the lock, and the mapping lasts as long as the process.
            unsafe {
                let (header, lock) = (&mut *HEADER.get(), LOCK.get());
                let parameters = HashParameters::new(size_of::<u64>(), size_of::<Entry<V>>(), (*lock).tranche.into());
                pg_sys::LWLockAcquire(lock, pg_sys::LWLockMode::LW_EXCLUSIVE);
                memory::within(pg_sys::TopMemoryContext, || {
                    let area = if header.table == 0 {
                        compat::create_shared_area((*lock).tranche.into())
                    } else {
                        pg_sys::dsa_attach(header.area)
                    };
                    pg_sys::dsa_pin_mapping(area);
                    if header.table != 0 {
                        return TABLE
                            .set(guarded(|| ffi::dshash_attach(area, parameters.as_ptr(), header.table, null_mut())));
                    }
                    pg_sys::dsa_pin(area);
                    TABLE.set(guarded(|| ffi::dshash_create(area, parameters.as_ptr(), null_mut())));
                    (header.area, header.table) =
                        (pg_sys::dsa_get_handle(area), ffi::dshash_get_hash_table_handle(TABLE.get()));
                    (self.initial)().into_iter().for_each(|(key, value)| self.update(key, |entry| *entry = value));
                });
                pg_sys::LWLockRelease(lock);
            }
        }
        TABLE.get()
    }

    unsafe fn locked<R>(&self, entry: *mut c_void, work: impl FnOnce(&mut V) -> R) -> Option<R> {
        let result = work(&mut entry.cast::<Entry<V>>().as_mut()?.value);
        ffi::dshash_release_lock(TABLE.get(), entry);
        Some(result)
    }

    /// A missing entry reads as all zeroes.
    pub fn get(&self, key: u64) -> V {
        self.update_existing(key, |value| *value).unwrap_or_else(zeroed)
    }

    /// Allocates nothing.
    pub fn update_existing<R>(&self, key: u64, work: impl FnOnce(&mut V) -> R) -> Option<R> {
        let table = self.attach();
        // SAFETY: the entry comes back locked.
        unsafe { self.locked(guarded(|| ffi::dshash_find(table, (&raw const key).cast(), true)), work) }
    }

    pub fn update<R>(&self, key: u64, work: impl FnOnce(&mut V) -> R) -> R {
        let (table, mut found) = (self.attach(), false);
        // SAFETY: the entry comes back locked, and a new one is filled before it is read.
        unsafe {
            let entry = guarded(|| ffi::dshash_find_or_insert(table, (&raw const key).cast(), &mut found));
            if !found {
                (&raw mut (*entry.cast::<Entry<V>>()).value).write(zeroed());
            }
            self.locked(entry, work).expect("an entry was found or made")
        }
    }

    pub fn remove(&self, key: u64) {
        let table = self.attach();
        // SAFETY: no entry is locked.
        unsafe { guarded(|| ffi::dshash_delete_key(table, (&raw const key).cast())) };
    }

    pub fn retain(&self, mut keep: impl FnMut(u64, &mut V) -> bool) {
        let (table, mut scan) = (self.attach(), ffi::HashScan::default());
        // SAFETY: each entry is locked until the next is fetched.
        unsafe {
            ffi::dshash_seq_init(&mut scan, table, true);
            while let Some(entry) = guarded(|| ffi::dshash_seq_next(&mut scan)).cast::<Entry<V>>().as_mut() {
                if !keep(entry.key, &mut entry.value) {
                    guarded(|| ffi::dshash_delete_current(&mut scan));
                }
            }
            ffi::dshash_seq_term(&mut scan);
        }
    }
}
