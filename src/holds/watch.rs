//! The holds that a transaction's own writes begin. They are stored as it commits.

use std::cell::RefCell;

use super::in_force::InForce;
use super::protection::Protection;
use super::store;
use crate::base::time::Micros;
use crate::catalog::{Binding, Extension};
use crate::domain::hold::{Cause, Hold, Part, ANCIENT, ANY_EXPIRY};
use crate::domain::rule::has_expired;
use crate::engine::now;
use crate::pg::global::Global;
use crate::pg::syscat::Class;
use crate::pg::tuple::Row;
use crate::pg::{session, xact, Oid};
use crate::settings;
use crate::shared::{self, commit, uptime};

/// How many live rows one transaction has to make expired.
const MANY: u64 = 1000;

/// A hold that this transaction may begin.
struct Draft {
    root: Oid,
    hold: Hold,
    rows: u64,
}

impl Draft {
    fn is_due(&self) -> bool {
        self.rows >= if self.hold.cause == Cause::Update && !self.hold.follows_updates { MANY } else { 1 }
    }
}

/// Rows that a subtransaction has added to a draft. Its rollback takes them off, and leaves what the draft covers.
struct Share {
    subtransaction: u32,
    draft: usize,
    rows: u64,
}

struct Drafts {
    drafts: Vec<Draft>,
    shares: Vec<Share>,
}

static DRAFTS: Global<RefCell<Drafts>> = Global::new(RefCell::new(Drafts { drafts: Vec::new(), shares: Vec::new() }));

/// Counts a row towards the draft that `is_it` picks, or else the one that `make` gives.
fn note(root: Oid, is_it: impl Fn(&Hold) -> bool, make: impl FnOnce() -> Hold, extend: impl FnOnce(&mut Hold)) {
    xact::listen::<Committing>();
    let (subtransaction, Drafts { drafts, shares }) = (xact::subtransaction_id(), &mut *DRAFTS.borrow_mut());
    let draft = drafts.iter().position(|draft| draft.root == root && is_it(&draft.hold)).unwrap_or_else(|| {
        drafts.push(Draft { root, hold: make(), rows: 0 });
        drafts.len() - 1
    });
    extend(&mut drafts[draft].hold);
    drafts[draft].rows += 1;
    match shares.last_mut() {
        Some(last) if (last.subtransaction, last.draft) == (subtransaction, draft) => last.rows += 1,
        _ => shares.push(Share { subtransaction, draft, rows: 1 }),
    }
}

fn can_hold(leaf: &Binding) -> bool {
    settings::HOLD_PERIOD.get() > 0 && leaf.extension.holds.is_some() && shared::require_preloaded().is_ok()
}

/// The holds on a table's rows, with those that this transaction has caused so far.
pub fn protection_of(leaf: &Binding) -> Protection {
    let is_own = |draft: &&Draft| draft.root == leaf.root && draft.is_due() && draft.hold.cause != Cause::Ancient;
    let own: Vec<Hold> = DRAFTS.borrow().drafts.iter().filter(is_own).map(|draft| draft.hold.clone()).collect();
    Protection::new(leaf, InForce::of(leaf).and(own))
}

/// For a row that is being written with this expiry.
#[inline]
pub fn note_written(leaf: &Binding, expiry: Micros) {
    if ANCIENT.contains(&expiry) && can_hold(leaf) {
        note(leaf.root, |hold| hold.cause == Cause::Ancient, || Hold::ancient(uptime::now()), |_| {});
    }
}

/// For a transaction that can write, and has judged rows by `protection`.
pub fn note_judged(leaf: &Binding, protection: &Protection) {
    if protection.is_ancient_hold_due() {
        note_written(leaf, *ANCIENT.end());
    }
}

/// For an UPDATE that leaves a row of `leaf` expired. `old` is the row that it replaces, in `old_leaf`.
pub fn note_expiring(leaf: &Binding, expiry: Micros, old_leaf: &Binding, old: &Row) {
    if !can_hold(leaf) {
        return;
    }
    let old_expiry = old_leaf.rule.expiry(old);
    if has_expired(old_expiry, now::statement()) {
        return follow(old_leaf, old, old_expiry, expiry);
    }
    let (writer, file) = (xact::writing_id(), Class::of(leaf.table).map_or(0, |class| class.file));
    let is_it = |hold: &Hold| hold.cause == Cause::Update && !hold.follows_updates;
    let make = || {
        let mut hold = Hold::new(Cause::Update, settings::HOLD_PERIOD.get(), uptime::now());
        hold.expiries = expiry..=expiry;
        hold
    };
    note(leaf.root, is_it, make, |hold| {
        hold.add_expiry(expiry);
        hold.add_part(Part { table: leaf.table.to_u32(), file, from: Some(writer), before: writer.wrapping_add(1) });
    });
}

/// A protected row stays so when it is updated. Naming each such writer would take a row for each, so the first has the
/// hold extended to all updated rows.
fn follow(leaf: &Binding, old: &Row, old_expiry: Micros, expiry: Micros) {
    let protection = protection_of(leaf);
    let Some(shield) = protection.shield(old, old_expiry).filter(|shield| shield.is_running) else { return };
    let is_followed = |hold: &&Hold| (hold.cause, hold.began) == (shield.cause, shield.began);
    let (Some(followed), false) = (protection.holds().running().find(is_followed), protection.follows(shield, expiry))
    else {
        return;
    };
    let mut hold = followed.clone();
    (hold.parts, hold.follows_updates, hold.rows) = (None, true, None);
    if !hold.expiries.contains(&expiry) {
        hold.expiries = ANY_EXPIRY;
    }
    note(leaf.root, |_| false, || hold, |_| {});
}

/// For `ttl.resume`: what this transaction has written so far is as its owner wants it. Returns whether that includes
/// ancient rows.
pub fn accept(root: Oid) -> bool {
    let mut has_ancient_rows = false;
    for draft in DRAFTS.borrow_mut().drafts.iter_mut().filter(|draft| draft.root == root) {
        has_ancient_rows |= draft.is_due() && draft.hold.cause == Cause::Ancient;
        draft.root = Oid::INVALID;
    }
    has_ancient_rows
}

struct Committing;

impl xact::Listener for Committing {
    fn committing() {
        let drafts = std::mem::take(&mut DRAFTS.borrow_mut().drafts);
        drafts.into_iter().filter(Draft::is_due).for_each(|draft| xact::with_new_snapshot(|| begin(draft)));
    }

    fn ended(_: bool) {
        let Drafts { drafts, shares } = &mut *DRAFTS.borrow_mut();
        drafts.clear();
        shares.clear();
    }

    fn rolled_back_to(subtransaction: u32) {
        let Drafts { drafts, shares } = &mut *DRAFTS.borrow_mut();
        while let Some(share) = shares.pop_if(|share| share.subtransaction >= subtransaction) {
            drafts.get_mut(share.draft).into_iter().for_each(|draft| draft.rows -= share.rows);
        }
    }
}

fn begin(Draft { root, mut hold, rows }: Draft) {
    // The transaction may have removed the policy since.
    let (Some(extension), Ok(Some(binding))) = (Extension::get(), Binding::own(root)) else { return };
    if hold.follows_updates {
        commit::announce_roster();
        return store::add(extension, root, &hold);
    }
    if hold.cause == Cause::Ancient && !InForce::of(&binding).awaits_ancient_rows() {
        return;
    }
    hold.rows = (hold.cause == Cause::Update).then_some(rows);
    hold.restart(uptime::now());
    if session::is_background_worker() {
        store::begin(extension, root, &hold);
    } else {
        store::begin_and_say(extension, root, &hold);
    }
}
