//! All the holds of one policy at one moment, stored or not.

use std::rc::Rc;

use super::{clock, store};
use crate::base::time::Micros;
use crate::catalog::{Binding, Extension};
use crate::domain::hold::{Cause, Hold};
use crate::domain::moment::Moment;
use crate::domain::options::Options;
use crate::domain::state::Reason;
use crate::pg::Oid;
use crate::settings;
use crate::shared::uptime;

pub struct InForce {
    pub(super) now: Moment,
    pub(super) max_delay: Micros,
    stored: Option<Rc<[Hold]>>,
    /// Due, and not stored yet.
    unstored: Vec<Hold>,
    /// The worker has yet to store the hold for a jump of the clock, or to start one that is stored.
    pub(super) awaits_worker: bool,
    /// For the first rows that expire before 1971, if none has been met.
    pub(super) latent: Option<Hold>,
}

impl InForce {
    /// Call this after finding the rows that it is to be applied to, or after taking the snapshot that will.
    pub fn of(binding: &Binding) -> Self {
        let (extension, now) = (binding.extension, uptime::now());
        let (rule_hold, accepted) = binding.hold_status();
        // The worker stores the hold and the moment together. In this order, one of the two is seen.
        let jump = extension.holds.and_then(|store| clock::due_hold(store, *accepted, now));
        let mut holds = Self::without_policy(extension, binding.root);
        holds.max_delay = binding.policy.options.delay_limit();
        holds.awaits_worker = jump.is_some() || !holds.all().all(Hold::has_started);
        holds.unstored.extend(jump);
        holds.unstored.extend(rule_hold.as_ref().filter(|hold| hold.is_running(now.wall)).map(|rule_hold| {
            let left = rule_hold.until.map_or(rule_hold.period, |until| until - now.wall);
            let mut hold = Hold::new(Cause::Policy, left, holds.now);
            (hold.began, hold.rows) = (rule_hold.began, rule_hold.until.map(|_| rule_hold.rows));
            hold.baseline = rule_hold.baseline.clone();
            hold
        }));
        let can_begin = extension.holds.is_some() && settings::has_holds();
        if can_begin && holds.all().all(|hold| hold.cause != Cause::Ancient) {
            holds.latent = Some(Hold::ancient(holds.now));
        }
        holds
    }

    /// For a table whose policy is gone or cannot be read.
    pub(super) fn without_policy(extension: Extension, root: Oid) -> Self {
        let (stored, max_delay) = (store::load(extension, root), Options::default().delay_limit());
        Self { now: uptime::now(), max_delay, stored, unstored: Vec::new(), awaits_worker: false, latent: None }
    }

    /// With holds that this transaction will store when it commits.
    pub(super) fn and(mut self, own: impl IntoIterator<Item = Hold>) -> Self {
        self.unstored.extend(own);
        self
    }

    /// Those that have ended too.
    pub(super) fn all(&self) -> impl Iterator<Item = &Hold> {
        self.stored.iter().flat_map(|stored| stored.iter()).chain(&self.unstored)
    }

    pub fn running(&self) -> impl Iterator<Item = &Hold> {
        self.all().filter(|hold| hold.is_running(self.now, self.max_delay))
    }

    pub fn left(&self, hold: &Hold) -> Micros {
        hold.left(self.now, self.max_delay)
    }

    /// Whether rows that expire before 1971 would begin a hold.
    pub fn awaits_ancient_rows(&self) -> bool {
        self.latent.is_some()
    }

    /// One for each cause, and first those that nobody has asked for.
    pub fn reasons(&self) -> Vec<Reason> {
        let is_shown = |hold: &&Hold| hold.follows.is_none() && hold.cause != Cause::Correction;
        let mut holds: Vec<&Hold> = self.running().filter(is_shown).collect();
        holds.sort_by_key(|hold| std::cmp::Reverse(hold.cause));
        let reason = |alike: &[&Hold]| Reason::Held {
            cause: alike[0].cause,
            rows: alike.iter().map(|hold| hold.rows).sum(),
            left: alike.iter().map(|hold| self.left(hold)).max().unwrap_or(0),
        };
        holds.chunk_by(|a, b| a.cause == b.cause).map(reason).collect()
    }
}
