//! `ttl._holds`: a row for each hold, under its policy's table.
//!
//! Beginning a hold adds a row, and waits for nobody. Whoever changes or removes rows holds a lock.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::base::error::{rows, Error};
use crate::base::time::{Micros, DAY, SECOND};
use crate::catalog::{family, history, Binding, Extension};
use crate::domain::hold::{Cause, Hold, Part};
use crate::domain::options::Options;
use crate::domain::status::Status;
use crate::pg::global::Global;
use crate::pg::lock::{self, Mode};
use crate::pg::store::{Keys, Step, VALUE};
use crate::pg::syscat::{self, Class};
use crate::pg::tuple::{Row, Version};
use crate::pg::{error, session, text, Oid};
use crate::shared::{commit, uptime};

/// Tells this lock from the policy's, and from those on the table's columns.
const HOLDS_LOCK: u16 = 0x7475;
const MOST_PARSED: usize = 64;

/// A row that cannot be read protects every row, until `ttl.resume`.
fn parse(row: &Row) -> Hold {
    let parsed = row.get::<String>(VALUE).and_then(|json| serde_json::from_str(&json).ok());
    parsed.unwrap_or_else(|| Hold::new(Cause::Policy, DAY, uptime::now()))
}

/// As they are committed now. No cache would do: a transaction's rows can be seen before its invalidations are.
pub(super) fn load(extension: Extension, root: Oid) -> Option<Rc<[Hold]>> {
    type Parsed = (Vec<Version>, Rc<[Hold]>);
    static PARSED: Global<RefCell<FxHashMap<Oid, Parsed>>> =
        Global::new(RefCell::new(FxHashMap::with_hasher(FxBuildHasher)));

    let (store, mut versions) = (extension.holds?, Vec::new());
    store.scan(Keys::Only(root), |row| {
        versions.push(row.version());
        Step::Next
    });
    match PARSED.borrow().get(&root) {
        _ if versions.is_empty() => return None,
        Some((known, holds)) if *known == versions => return Some(Rc::clone(holds)),
        _ => {}
    }
    let (versions, holds) = read(extension, root);
    let (holds, parsed) = (Rc::from(holds), &mut *PARSED.borrow_mut());
    if parsed.len() >= MOST_PARSED {
        parsed.clear();
    }
    parsed.insert(root, (versions, Rc::clone(&holds)));
    Some(holds)
}

fn read(extension: Extension, root: Oid) -> (Vec<Version>, Vec<Hold>) {
    let (mut versions, mut holds) = (Vec::new(), Vec::new());
    let mut visit = |row: &Row| {
        versions.push(row.version());
        holds.push(parse(row));
        Step::Next
    };
    extension.holds.inspect(|store| store.scan(Keys::Only(root), &mut visit));
    (versions, holds)
}

pub(super) fn add(extension: Extension, root: Oid, hold: &Hold) {
    extension
        .holds
        .inspect(|store| store.insert(&[&root, &serde_json::to_string(hold).expect("a hold is plain data")]));
}

/// None if it would have to wait, and may not. The caller has locked the table, against its being dropped.
pub fn edit<R>(extension: Extension, root: Oid, wait: bool, change: impl FnOnce(&mut Vec<Hold>) -> R) -> Option<R> {
    if !lock::part_of_table(root, HOLDS_LOCK, Mode::ShareRowExclusive, wait) {
        return None;
    }
    let (mut versions, before) = read(extension, root);
    let mut holds = before.clone();
    let result = change(&mut holds);
    if let (Some(store), true) = (extension.holds, holds != before) {
        versions.sort_unstable_by_key(|version| version.tid());
        let was_read = |row: &Row| versions.binary_search_by_key(&row.tid(), |version| version.tid()).is_ok();
        store.scan(Keys::Only(root), |row| if was_read(row) { Step::Remove } else { Step::Next });
        holds.iter().for_each(|hold| add(extension, root, hold));
    }
    Some(result)
}

/// The rows that these tables store, of transactions before `before`.
pub fn existing_rows(tables: impl IntoIterator<Item = Oid>, before: u32) -> Vec<Part> {
    let part = |table: Oid| {
        let class = Class::of(table).filter(|class| class.holds_rows())?;
        Some(Part { table: table.to_u32(), file: class.file, from: None, before })
    };
    let mut parts: Vec<Part> = tables.into_iter().filter_map(part).collect();
    parts.sort_unstable_by_key(|part| part.table);
    parts.dedup();
    parts
}

/// Points the holds at the files of the tables that have been rewritten. They then cover all that is in those.
pub fn follow_rewrites(holds: &mut [Hold]) {
    for part in
        holds.iter_mut().filter(|hold| hold.cause != Cause::Correction).flat_map(|hold| hold.parts.iter_mut().flatten())
    {
        // In this order, so that the rewrite's transaction has an earlier id.
        if let Some(file) = Class::of(part.table.into()).map(|class| class.file).filter(|&file| file != part.file) {
            *part = Part { table: part.table, file, from: None, before: session::next_transaction_id() };
        }
    }
}

/// Stores a hold, records it and logs it. Returns what to tell whoever has caused it.
pub fn begin(extension: Extension, root: Oid, hold: &Hold) -> Error {
    add(extension, root, hold);
    let binding = Binding::own(root).ok().flatten();
    let max_delay = binding.as_ref().map_or(Options::default().delay_limit(), |root| root.policy.options.delay_limit());
    let announcement = announcement(root, hold.cause, hold.rows, hold.left(uptime::now(), max_delay));
    let detail = format!("{}. {}", announcement.message, announcement.detail.as_deref().unwrap_or_default());
    history::record(extension, root, "hold", &detail, None);
    commit::announce_roster();
    announcement
}

/// The same for a statement that has asked for it, or has made the mistake.
pub fn begin_and_say(extension: Extension, root: Oid, hold: &Hold) {
    let say = if hold.cause.is_asked_for() { error::notice } else { error::warn };
    say(begin(extension, root, hold));
}

pub fn announcement(root: Oid, cause: Cause, count: Option<u64>, left: Micros) -> Error {
    let (name, table) = (syscat::name(root), text::literal(&syscat::quoted_name(root)));
    let (count, seconds) = (count.map_or("rows".to_owned(), rows), (left + SECOND / 2) / SECOND);
    let undo = match cause {
        Cause::Policy => format!("correct the policy or SELECT ttl.disable({table})"),
        _ => "SET ttl.include_expired = on and correct the rows or the cause".to_owned(),
    };
    Error::note(format!("the TTL policy of \"{name}\" is held, with {count} at stake: {}", cause.text()))
        .detail(format!("None of them is deleted for {seconds} s."))
        .hint(format!("If that is right, SELECT ttl.resume({table}). To undo it, {undo}."))
}

/// Moves a new rule's hold out of the status, once its rows have been counted.
pub fn adopt(extension: Extension, root: Oid, status: &mut Status) {
    let Some(counted) = status.hold.take_if(|hold| hold.until.is_some() && extension.holds.is_some()) else { return };
    let mut hold = Hold::new(Cause::Policy, counted.period, uptime::now());
    hold.parts = Some(existing_rows(family::members(root), session::next_transaction_id()));
    (hold.began, hold.rows, hold.baseline) = (counted.began, Some(counted.rows), counted.baseline);
    begin(extension, root, &hold);
}
