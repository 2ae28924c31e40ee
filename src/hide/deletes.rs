//! A DELETE also reaches the hidden rows that its condition matches.
//!
//! Left in place, such a row could come back: by a renewal that has yet to commit, or by a later, looser policy. So the
//! DELETE's scan locks it and passes it over, and it is expired when the statement has produced its last row.

use std::rc::Rc;

use super::passed_over::{self, Choice, Route};
use crate::base::error::{rows, Error, Result};
use crate::base::time::Micros;
use crate::catalog::Binding;
use crate::engine::hidden_matches;
use crate::expire::{self, Victim};
use crate::pg::fmgr::{sql_functions, Call};
use crate::pg::tuple::Row;
use crate::pg::{error, syscat};

/// Without a twin, the DELETE's other quals have let the row through. With one they have yet to see it, and must not.
struct Deleting<const HAS_TWIN: bool>;

impl<const HAS_TWIN: bool> Route for Deleting<HAS_TWIN> {
    fn applies(binding: &Binding) -> Result<bool> {
        binding.check_readable().map(|()| true)
    }

    fn choose(call: &Call, binding: &Binding, now: Micros, row: &Row) -> Result<Choice> {
        if HAS_TWIN && !hidden_matches::contains(call, row)? {
            return Ok(Choice::Skip);
        }
        Ok(Choice::erase(binding, now, row))
    }

    /// It raises no error for a hidden row's sake.
    fn expire(binding: Rc<Binding>, victims: Vec<Victim>) -> Result<()> {
        let tally = expire::all_that_can_go(&binding, victims)?;
        if let Some(cause) = tally.cause {
            let table = syscat::name(binding.root);
            error::warn(
                Error::note(format!(
                    "this DELETE could not remove {} of \"{table}\" that had expired",
                    rows(tally.refused)
                ))
                .detail(format!("What is left stays stored, and hidden. The first cause: {cause}.")),
            );
        }
        Ok(())
    }
}

fn deletes(call: &Call) -> Result<bool> {
    passed_over::yields::<Deleting<false>>(call)
}

fn deletes_matching(call: &Call) -> Result<bool> {
    passed_over::yields::<Deleting<true>>(call)
}

sql_functions!(deletes, deletes_matching);
