//! The holds that a transaction's own writes begin. They are stored as it commits.

use std::cell::RefCell;

use super::in_force::InForce;
use super::protection::{Protection, Shield};
use super::store;
use crate::base::time::Micros;
use crate::catalog::{family, Binding, Extension};
use crate::domain::hold::{Cause, Change, Hold, Part, ANCIENT, ANY_EXPIRY};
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
    /// The subtransaction in which the table's owner has accepted these rows.
    accepted_in: Option<u32>,
}

fn is_for_updates(hold: &Hold) -> bool {
    hold.cause == Cause::Update && hold.follows.is_none()
}

impl Draft {
    fn is_due(&self) -> bool {
        self.accepted_in.is_none() && self.rows >= if is_for_updates(&self.hold) { MANY } else { 1 }
    }

    /// An UPDATE may have moved its rows to any of these tables.
    fn hold_in(&self, tables: impl IntoIterator<Item = Oid>) -> Hold {
        let (mut hold, files) = (self.hold.clone(), store::existing_rows(tables, 0));
        hold.spread(files.into_iter().map(|part| (part.table, part.file)));
        hold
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
    let is_it = |draft: &Draft| draft.root == root && draft.accepted_in.is_none() && is_it(&draft.hold);
    let draft = drafts.iter().position(is_it).unwrap_or_else(|| {
        drafts.push(Draft { root, hold: make(), rows: 0, accepted_in: None });
        drafts.len() - 1
    });
    extend(&mut drafts[draft].hold);
    drafts[draft].rows += 1;
    match shares.last_mut() {
        Some(last) if (last.subtransaction, last.draft) == (subtransaction, draft) => last.rows += 1,
        _ => shares.push(Share { subtransaction, draft, rows: 1 }),
    }
}

fn has_store(leaf: &Binding) -> bool {
    leaf.extension.holds.is_some() && shared::require_preloaded().is_ok()
}

fn can_hold(leaf: &Binding) -> bool {
    settings::HOLD_PERIOD.get() > 0 && has_store(leaf)
}

/// The holds on a table's rows, with those that this transaction has caused so far.
pub fn protection_of(leaf: &Binding) -> Protection {
    let is_own = |draft: &&Draft| draft.root == leaf.root && draft.is_due() && draft.hold.cause != Cause::Ancient;
    let own: Vec<Hold> =
        DRAFTS.borrow().drafts.iter().filter(is_own).map(|draft| draft.hold_in([leaf.table])).collect();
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

/// For an UPDATE of `old`, a row of `leaf`, that leaves it expired.
pub fn note_expiring(leaf: &Binding, old: &Row, expiry: Micros, may_move: bool) {
    let old_expiry = leaf.rule.expiry(old);
    if !has_expired(old_expiry, now::statement()) {
        return count_update(leaf, expiry);
    }
    let Some(protection) = has_store(leaf).then(|| protection_of(leaf)) else { return };
    match protection.shield(old, old_expiry).filter(|shield| shield.is_running) {
        None => {}
        // Its time is being corrected, which may go wrong as any other backfill can.
        Some(shield) if shield.cause == Cause::Ancient && !ANCIENT.contains(&expiry) => count_update(leaf, expiry),
        Some(shield) => follow(leaf, &protection, shield, expiry, if may_move { Change::Move } else { Change::Update }),
    }
}

fn count_update(leaf: &Binding, expiry: Micros) {
    if !can_hold(leaf) {
        return;
    }
    let (writer, file) = (xact::writing_id(), Class::of(leaf.table).map_or(0, |class| class.file));
    let make = || {
        let mut hold = Hold::new(Cause::Update, settings::HOLD_PERIOD.get(), uptime::now());
        hold.expiries = expiry..=expiry;
        hold
    };
    note(leaf.root, is_for_updates, make, |hold| {
        hold.add_expiry(expiry);
        hold.add_part(Part { table: leaf.table.to_u32(), file, from: Some(writer), before: writer.wrapping_add(1) });
    });
}

/// A protected row stays so when it is updated. Naming each such writer would take a row for each, so the first has the
/// hold extended to all rows that are changed in that way.
fn follow(leaf: &Binding, protection: &Protection, shield: Shield, expiry: Micros, change: Change) {
    if protection.follows(shield, expiry, change) {
        return;
    }
    let is_followed = |hold: &&Hold| (hold.cause, hold.began) == (shield.cause, shield.began);
    let Some(mut hold) = protection.holds().running().find(is_followed).cloned() else { return };
    (hold.parts, hold.follows, hold.rows) = (None, Some(change), None);
    if !hold.expiries.contains(&expiry) {
        hold.expiries = ANY_EXPIRY;
    }
    let wanted = hold.clone();
    note(leaf.root, |other| *other == wanted, || hold, |_| {});
}

/// For `ttl.resume`: what this transaction has written so far is as its owner wants it. Returns whether that includes
/// ancient rows.
pub fn accept(root: Oid) -> bool {
    let mut has_ancient_rows = false;
    for draft in DRAFTS.borrow_mut().drafts.iter_mut().filter(|draft| draft.root == root) {
        has_ancient_rows |= draft.is_due() && draft.hold.cause == Cause::Ancient;
        draft.accepted_in.get_or_insert(xact::subtransaction_id());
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
        for draft in drafts.iter_mut() {
            draft.accepted_in.take_if(|accepted_in| *accepted_in >= subtransaction);
        }
        while let Some(share) = shares.pop_if(|share| share.subtransaction >= subtransaction) {
            drafts.get_mut(share.draft).into_iter().for_each(|draft| draft.rows -= share.rows);
        }
    }
}

fn begin(draft: Draft) {
    let (root, rows) = (draft.root, draft.rows);
    let mut hold = draft.hold_in(family::members(root));
    // The transaction may have removed the policy since.
    let (Some(extension), Ok(Some(binding))) = (Extension::get(), Binding::own(root)) else { return };
    if hold.follows.is_some() {
        commit::announce_roster();
        return store::add(extension, root, &hold);
    }
    if hold.cause == Cause::Ancient && !InForce::of(&binding).awaits_ancient_rows() {
        return;
    }
    hold.rows = (hold.cause == Cause::Update).then_some(rows);
    if session::is_background_worker() {
        store::begin(extension, root, &hold);
    } else {
        store::begin_and_say(extension, root, &hold);
    }
}
