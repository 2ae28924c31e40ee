//! Functions that read a table's stored rows: `ttl.preview`, `ttl.forecast`, and a sample for `ttl.check`.

use std::rc::Rc;

use super::durations;
use crate::base::error::{Code, Error, Result};
use crate::base::time::{Micros, Span, DAY, NEVER};
use crate::catalog::{family, Binding};
use crate::domain::rule::{has_expired, Lifetime, Time};
use crate::engine::now;
use crate::expire::survey;
use crate::pg::fmgr::{sql_functions, Call};
use crate::pg::heap::BlockReader;
use crate::pg::lock::Mode;
use crate::pg::table::Table;
use crate::pg::{identity, syscat, Oid};

const MOST_PERIODS: i32 = 10_000;
const BAR_WIDTH: u64 = 40;

/// These functions go by all stored rows, so the caller must be one who could read the policy's columns in all of them.
fn may_inspect(binding: &Binding) -> bool {
    let table = binding.table;
    identity::owns(identity::current_role(), table)
        || identity::may_read(table, &binding.rule.column_numbers()) && !identity::row_security_applies(table)
}

fn readable_leaves(call: &Call) -> Result<Vec<Rc<Binding>>> {
    let table: Oid = call.require("table_name")?;
    let denied = || Error::new(Code::NOT_ALLOWED, format!("permission denied for table {}", syscat::name(table)));
    family::check_kind(table)?;
    if !identity::owns(identity::current_role(), table) && !identity::may_read(table, &[]) {
        return Err(denied());
    }
    let members = family::locked_members(table, Mode::AccessShare);
    if !may_inspect(&*Binding::require(table)?) {
        return Err(denied().detail("This needs the right to read the policy's columns in every row."));
    }
    Binding::require(table)?.check_readable()?;
    Binding::leaves(&members)
}

fn preview(call: &Call) -> Result<()> {
    let (leaves, now) = (readable_leaves(call)?, now::statement());
    let (mut total, mut expired, mut never, mut unreadable, mut next) = (0u64, 0u64, 0u64, 0u64, NEVER);
    survey::scan_all(&leaves, |leaf, row| {
        let (time, lifetime) = leaf.rule.read(row);
        total += 1;
        match leaf.policy.rule.expiry(time, lifetime) {
            NEVER if time == Time::Unreadable || lifetime == Lifetime::Unreadable => unreadable += 1,
            NEVER => never += 1,
            expiry if has_expired(expiry, now) => expired += 1,
            expiry => next = next.min(expiry),
        }
    });
    call.rows().push(&[
        ("total_rows", &total),
        ("expired_rows", &expired),
        ("never_rows", &(never + unreadable)),
        ("unreadable_rows", &unreadable),
        ("next_expiry", &(next != NEVER).then_some(next)),
    ]);
    Ok(())
}

fn forecast(call: &Call) -> Result<()> {
    let period = durations::whole(call, "period", 1)?.ok_or_else(|| Error::bad_argument("period must not be null"))?;
    let periods: i32 = call.require("periods")?;
    if !(1..=MOST_PERIODS).contains(&periods) {
        return Err(Error::bad_argument("periods is out of range").detail(format!("It must be 1 to {MOST_PERIODS}.")));
    }
    let (leaves, now) = (readable_leaves(call)?, now::statement());
    let times = |count: i32| Span { months: period.months * count, micros: period.micros.saturating_mul(count.into()) };
    let ends: Vec<Micros> = (0..=periods).map(|count| times(count).after(now)).collect();

    let mut totals = vec![(0u64, 0u64); ends.len()];
    survey::scan_all(&leaves, |leaf, row| {
        let expiry = leaf.rule.expiry(row);
        if let Some((rows, bytes)) =
            totals.get_mut(ends.partition_point(|&end| end < expiry)).filter(|_| expiry != NEVER)
        {
            (*rows, *bytes) = (*rows + 1, *bytes + row.bytes());
        }
    });
    let (result, most) = (call.rows(), totals.iter().map(|total| total.0).max().unwrap_or(0).max(1));
    for (number, (rows, bytes)) in totals.into_iter().enumerate() {
        let start = number.checked_sub(1).map(|previous| ends[previous]);
        let bar = "#".repeat((rows * BAR_WIDTH).div_ceil(most) as usize);
        result.push(&[
            ("period_start", &start),
            ("period_end", &ends[number]),
            ("rows", &rows),
            ("bytes", &bytes),
            ("bar", &bar),
        ]);
    }
    Ok(())
}

/// Whether most sampled times fall before 1990 or after 2500, as counts read in the wrong unit do.
fn has_implausible_times(call: &Call) -> Result<bool> {
    let Ok(Some(root)) = Binding::own(call.require(0)?) else { return Ok(false) };
    if root.policy.rule.epoch_unit.is_none() || !(may_inspect(&root) || identity::is_monitor()) {
        return Ok(false);
    }
    let (mut times, mut implausible) = (0u64, 0u64);
    for leaf in Binding::leaves(&family::members(root.table))? {
        let count = |row: &_| {
            if let Time::At(time) = leaf.rule.read(row).0 {
                times += 1;
                implausible += u64::from(!(-3652 * DAY..182_621 * DAY).contains(&time));
            }
        };
        Table::glance(leaf.table, |table| BlockReader::new(table).sample(32, count));
    }
    Ok(implausible * 2 > times)
}

sql_functions!(preview, forecast, has_implausible_times);
