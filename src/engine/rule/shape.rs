//! The types that a rule can read.

use pgrx::pg_sys::{self, Oid};

use crate::domain::inputs::Input;
use crate::domain::rule::Kind;
use crate::pg::syscat;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    Instant,
    Timestamp,
    Date,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    Numeric,
    Interval,
    Json,
    Jsonb,
}

/// A column's type, with domains looked through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub element: Element,
    pub array: bool,
}

impl Shape {
    pub fn of(type_oid: Oid) -> Option<Self> {
        let element = |type_oid| match type_oid {
            pg_sys::TIMESTAMPTZOID => Some(Element::Instant),
            pg_sys::TIMESTAMPOID => Some(Element::Timestamp),
            pg_sys::DATEOID => Some(Element::Date),
            pg_sys::INT2OID => Some(Element::Int2),
            pg_sys::INT4OID => Some(Element::Int4),
            pg_sys::INT8OID => Some(Element::Int8),
            pg_sys::FLOAT4OID => Some(Element::Float4),
            pg_sys::FLOAT8OID => Some(Element::Float8),
            pg_sys::NUMERICOID => Some(Element::Numeric),
            pg_sys::INTERVALOID => Some(Element::Interval),
            pg_sys::JSONOID => Some(Element::Json),
            pg_sys::JSONBOID => Some(Element::Jsonb),
            _ => None,
        };
        if let Some(element) = element(type_oid).or_else(|| element(syscat::base_type(type_oid))) {
            return Some(Self { element, array: false });
        }
        let element = element(syscat::base_type(syscat::element_type(type_oid)?))?;
        matches!(element, Element::Instant | Element::Timestamp | Element::Date)
            .then_some(Self { element, array: true })
    }

    pub fn is_local(self) -> bool {
        matches!(self.element, Element::Timestamp | Element::Date)
    }

    pub fn is_number(self) -> bool {
        use Element::*;
        matches!(self.element, Int2 | Int4 | Int8 | Float4 | Float8 | Numeric)
    }

    pub fn is_json(self) -> bool {
        matches!(self.element, Element::Json | Element::Jsonb)
    }

    /// Whether a column of this shape can be this input of this kind of rule.
    pub fn serves(self, kind: Kind, input: Input) -> bool {
        use Element::*;
        match (kind, input) {
            (Kind::ExpireAt, Input::Time) => self.element != Interval,
            (Kind::ExpireAfter, Input::Time) => !self.array && matches!(self.element, Instant | Timestamp),
            (Kind::ExpireAfter, Input::Lifetime) => {
                matches!(self.element, Int2 | Int4 | Int8 | Interval | Json | Jsonb)
            }
            _ => false,
        }
    }
}
