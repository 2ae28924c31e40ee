//! A rule and its columns as the arguments of a function in a plan or an index.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use pgrx::pg_sys::{self, Oid};

use crate::base::error::Result;
use crate::base::time::Micros;
use crate::domain::rule::Rule;
use crate::engine::rule::reader::Reader;
use crate::pg::call::Call;
use crate::pg::global::Global;
use crate::pg::text;

const REMEMBERED: usize = 32;

struct Known {
    rule: Vec<u8>,
    types: [Oid; 3],
    reader: Rc<Reader>,
}

/// Parsing the rule again for each statement would be most of what hiding costs a look-up by key.
static RECENT: Global<RefCell<VecDeque<Known>>> = Global::new(RefCell::new(VecDeque::new()));

pub struct Arguments {
    pub reader: Rc<Reader>,
    first: usize,
}

impl Arguments {
    /// The columns are the arguments from `first` on.
    pub fn new(call: &Call, rule: usize, first: usize) -> Result<Self> {
        // One more than any rule takes, so that too many are refused.
        let count = call.argument_count().saturating_sub(first).min(3);
        let types = [0, 1, 2].map(|i| if i < count { call.type_of(first + i) } else { Oid::INVALID });
        let rule = call.constant(rule)?;
        if let Some(known) = RECENT.borrow().iter().find(|known| known.types == types && known.rule == rule) {
            return Ok(Self { reader: Rc::clone(&known.reader), first });
        }
        let reader = Rc::new(Reader::new(Rule::parse(&text::decode(rule))?, &types[..count])?);
        // A user's type can be dropped, and its OID given to another.
        if types.iter().all(|type_oid| type_oid.to_u32() < pg_sys::FirstNormalObjectId) {
            let mut recent = RECENT.borrow_mut();
            recent.truncate(REMEMBERED);
            recent.push_front(Known { rule: rule.to_vec(), types, reader: Rc::clone(&reader) });
        }
        Ok(Self { reader, first })
    }

    /// `call` comes from the same place as the one that this was made from.
    #[inline]
    pub fn expiry(&self, call: &Call) -> Micros {
        // SAFETY: the types were taken from the call's expression.
        unsafe { self.reader.expiry(call.datum(self.first), call.datum(self.first + 1)) }
    }
}
