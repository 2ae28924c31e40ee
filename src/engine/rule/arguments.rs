//! A rule and its inputs as the arguments of a function in a plan or an index.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use pgrx::pg_sys::{self, Oid};

use super::reader::{Reader, Values};
use crate::base::error::{Error, Result};
use crate::base::time::Micros;
use crate::domain::inputs::Inputs;
use crate::domain::rule::Rule;
use crate::pg::fmgr::Call;
use crate::pg::global::Global;
use crate::pg::text;

const REMEMBERED: usize = 32;

struct Parsed {
    json: Vec<u8>,
    types: Inputs<Oid>,
    reader: Rc<Reader>,
}

/// Parsing the rule again for each statement would be most of what hiding costs a look-up by key.
static RECENT: Global<RefCell<VecDeque<Parsed>>> = Global::new(RefCell::new(VecDeque::new()));

fn reader_for(json: &[u8], types: Inputs<Oid>) -> Result<Rc<Reader>> {
    if let Some(known) = RECENT.borrow().iter().find(|known| known.types == types && known.json == json) {
        return Ok(Rc::clone(&known.reader));
    }
    let reader = Rc::new(Reader::new(Rule::parse(&text::decode(json))?, types)?);
    // A user's type can be dropped, and its OID given to another.
    if reader.check().is_ok() && types.iter().all(|type_oid| type_oid.to_u32() < pg_sys::FirstNormalObjectId) {
        let mut recent = RECENT.borrow_mut();
        recent.truncate(REMEMBERED);
        recent.push_front(Parsed { json: json.to_vec(), types, reader: Rc::clone(&reader) });
    }
    Ok(reader)
}

/// Where a function takes the rule, and the rule's inputs, which are its last arguments.
#[derive(Clone, Copy)]
pub struct Signature {
    rule: usize,
    first_input: usize,
}

impl Signature {
    /// `(rule, inputs...)`
    pub const INDEX_KEY: Self = Self { rule: 0, first_input: 1 };
    /// `(table, rule, inputs...)`
    pub const QUAL: Self = Self { rule: 1, first_input: 2 };
    /// `(table, rule, NULL::internal, ctid, inputs...)`
    pub const ACTING_QUAL: Self = Self { rule: 1, first_input: 4 };

    /// The other arguments of quals.
    pub const TABLE: usize = 0;
    pub const GUARD: usize = 2;
    pub const PLACE: usize = 3;
}

/// The rule of one FuncExpr, with whatever else its function keeps between rows. It is the call's state, so it is
/// never given the arguments of another.
pub struct CallRule<T> {
    reader: Rc<Reader>,
    first_input: usize,
    state: T,
}

/// A [`CallRule`] with the arguments of the running call.
pub struct Applied<'a, T> {
    rule: &'a CallRule<T>,
    call: &'a Call,
}

impl<T: 'static> CallRule<T> {
    #[inline]
    pub fn of(
        call: &Call,
        Signature { rule: json, first_input }: Signature,
        keep: impl FnOnce(&Reader) -> Result<T>,
    ) -> Result<Applied<'_, T>> {
        let rule = call.state(|| {
            let types = Inputs::from_list((first_input..call.argument_count()).map(|index| call.type_of(index)));
            let types = types.ok_or_else(Reader::misfit)?;
            let reader = call.with_constant(json, |json| reader_for(json, types));
            let reader = reader.ok_or_else(|| Error::bad_argument("the rule must be a constant"))??;
            Ok(Self { state: keep(&reader)?, reader, first_input })
        })?;
        Ok(Applied { rule, call })
    }

    /// The same, if an earlier call has made it.
    #[inline]
    pub fn known(call: &Call) -> Option<Applied<'_, T>> {
        Some(Applied { rule: call.known_state()?, call })
    }
}

impl<'a, T> Applied<'a, T> {
    #[inline]
    pub fn state(&self) -> &'a T {
        &self.rule.state
    }

    #[inline]
    pub fn expiry(&self) -> Micros {
        let first = self.rule.first_input;
        // SAFETY: the reader was made for the types in this call's expression.
        unsafe {
            self.rule.reader.expiry(Values { time: self.call.datum(first), lifetime: self.call.datum(first + 1) })
        }
    }

    /// The time input taken as a `timestamptz`, which it is where `Reader::last_expired_instant` has an answer.
    #[inline]
    pub fn instant(&self) -> Option<Micros> {
        self.call.datum(self.rule.first_input).map(|datum| datum.value() as Micros)
    }
}
