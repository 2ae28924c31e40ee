//! From Datums to a row's expiry.
//!
//! A [`Reader`] is a rule fitted to the types of its inputs. The values reach it in two ways: out of a heap tuple
//! ([`RowRule`]), or as the arguments of a qual or an index expression ([`CallRule`]).

mod arguments;
mod jsonb;
mod reader;
mod row;
mod shape;

pub use arguments::{CallRule, Signature};
pub use reader::Values;
pub use row::RowRule;
pub use shape::{Element, Shape};
