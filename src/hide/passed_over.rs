//! The quals that act: those of a DELETE's target, and of an RI query's search for children.
//!
//! Each locks an expired row, keeps it from its query, and expires it when that query ends. Deleting it at once could
//! set off actions on rows that the query has yet to reach.

use std::cell::RefCell;
use std::rc::Rc;

use crate::base::error::Result;
use crate::base::time::Micros;
use crate::catalog::Binding;
use crate::copies;
use crate::domain::rule::has_expired;
use crate::engine::expiry::delete::{self, Fate};
use crate::engine::plan::quals;
use crate::engine::rule::{CallRule, Signature};
use crate::engine::{now, running};
use crate::expire::{Judge, Victim};
use crate::pg::error::OrRaise;
use crate::pg::fmgr::Call;
use crate::pg::tuple::Row;

pub trait Route: 'static {
    /// Whether the query's expired rows are its business at all. Asked once for each scan.
    fn applies(binding: &Binding) -> Result<bool>;

    /// What to do with a row that has expired by `now`.
    fn choose(call: &Call, binding: &Binding, now: Micros, row: &Row) -> Result<Choice>;

    /// The rows are locked.
    fn expire(binding: Rc<Binding>, victims: Vec<Victim>) -> Result<()>;
}

pub enum Choice {
    /// The query gets the row, as if it were live.
    Yield,
    /// It is absent, and stays stored.
    Skip,
    Expire(Victim),
}

impl Choice {
    /// For a row that the statement would have deleted with or without a policy, so that no hold is of use.
    pub fn erase(binding: &Binding, now: Micros, row: &Row) -> Self {
        Judge::new(binding, now).may_erase(row).map_or(Self::Yield, Self::Expire)
    }

    pub fn displace(binding: &Binding, now: Micros, row: &Row) -> Self {
        Judge::new(binding, now).may_displace(row).map_or(Self::Yield, Self::Expire)
    }
}

struct Scan {
    binding: Rc<Binding>,
    now: Micros,
    passed_over: Rc<RefCell<Vec<Victim>>>,
}

/// Whether the query gets the row.
pub fn yields<R: Route>(call: &Call) -> Result<bool> {
    let rule = CallRule::of(call, Signature::ACTING_QUAL, |_| {
        let table = call.require(Signature::TABLE)?;
        let Some(binding) = Binding::of(table)? else { return Ok(None) };
        let applies = !copies::includes_expired(table) && R::applies(&binding)?;
        Ok(applies.then(|| Scan { binding, now: now::statement(), passed_over: Rc::default() }))
    })?;
    let Some(scan) = rule.state().as_ref().filter(|scan| has_expired(rule.expiry(), scan.now)) else { return Ok(true) };
    let yielded = quals::with_scanned_row(call, |table, row| {
        let victim = match R::choose(call, &scan.binding, scan.now, row)? {
            Choice::Yield => return Ok(true),
            Choice::Skip => return Ok(false),
            Choice::Expire(victim) => victim,
        };
        match delete::lock(table, victim.version()) {
            Fate::Done => scan.pass_over::<R>(call, victim),
            Fate::Gone => {}
            // The server follows the row to its new version, and asks again.
            _ => return Ok(true),
        }
        Ok(false)
    })?;
    yielded.unwrap_or(Ok(true))
}

impl Scan {
    fn pass_over<R: Route>(&self, call: &Call, victim: Victim) {
        if self.passed_over.borrow().is_empty() {
            let (binding, victims) = (Rc::clone(&self.binding), Rc::clone(&self.passed_over));
            running::at_end(call, move || {
                // The inner side of a join is scanned many times.
                let mut victims = victims.take();
                victims.sort_unstable_by_key(Victim::tid);
                victims.dedup_by_key(|victim| victim.tid());
                R::expire(binding, victims).or_raise()
            });
        }
        self.passed_over.borrow_mut().push(victim);
    }
}
