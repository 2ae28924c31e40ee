//! Reads a policy's columns and gives them to its rule. No stored value makes this fail.

use std::borrow::Cow;
use std::ffi::CStr;

use pgrx::pg_sys::{self, Datum, Oid};
use serde_json::value::RawValue;

use crate::base::error::{Code, Error, Result};
use crate::base::time::{self, Micros, Span, Zone, ALWAYS, DAY, NEVER};
use crate::domain::json;
use crate::domain::rule::{Kind, Lifetime, Rule, Time};
use crate::engine::rule::jsonb::Jsonb;
use crate::pg::datum::{self, FromSql};
use crate::pg::zone::TimeZone;
use crate::pg::{syscat, text};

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

    /// Whether a column of this shape can be the first (0) or second (1) of a policy of this kind.
    pub fn serves(self, kind: Kind, position: usize) -> bool {
        use Element::*;
        match (kind, position) {
            (Kind::ExpireAt, 0) => self.element != Interval,
            (Kind::ExpireAfter, 0) => !self.array && matches!(self.element, Instant | Timestamp),
            (Kind::ExpireAfter, 1) => matches!(self.element, Int2 | Int4 | Int8 | Interval | Json | Jsonb),
            _ => false,
        }
    }
}

/// A rule, fitted to the types of its columns: the time, then the row's own lifetime if it has one.
pub struct Reader {
    pub rule: Rule,
    pub time: Shape,
    lifetime: Option<Shape>,
    pub zone: Option<TimeZone>,
    path: Vec<Vec<u8>>,
}

impl Reader {
    pub fn new(rule: Rule, types: &[Oid]) -> Result<Self> {
        let shape = |position: usize| {
            types.get(position).and_then(|&oid| Shape::of(oid)).filter(|shape| shape.serves(rule.kind, position))
        };
        let (Some(time), lifetime) = (shape(0), shape(1)) else { return Err(Self::misfit()) };
        if types.len() != 1 + usize::from(lifetime.is_some()) {
            return Err(Self::misfit());
        }
        let zone = rule.time_zone.as_deref().and_then(|name| TimeZone::named(name).ok());
        let path = rule.path.iter().flatten().map(|step| text::encode(step).into_bytes()).collect();
        Ok(Self { rule, time, lifetime, zone, path })
    }

    fn misfit() -> Error {
        Error::new(Code::WRONG_TYPE, "the columns do not fit the TTL rule")
    }

    /// Whether ordering rows by the time column, whose values are passed by value, orders them by expiry.
    pub fn follows_column_order(&self) -> bool {
        let steady = match self.time.element {
            Element::Timestamp => self.zone.is_some_and(|zone| zone.is_utc),
            element => element != Element::Numeric && !self.time.is_json(),
        };
        steady && !self.time.array && self.lifetime.is_none() && self.rule.months.is_none()
    }

    /// Where a `timestamptz` and a fixed span decide expiry alone: the latest value that has expired by `now`.
    pub fn last_expired_instant(&self, now: Micros) -> Option<Micros> {
        let span = self.rule.span().filter(|_| self.time.element == Element::Instant && self.follows_column_order())?;
        now.checked_sub(span.micros)
    }

    /// The values must have the types that the reader was made for.
    #[inline]
    pub unsafe fn read(&self, time: Option<Datum>, lifetime: Option<Datum>) -> (Time, Lifetime) {
        let time = match time {
            None => Time::Absent,
            Some(value) if self.time == (Shape { element: Element::Instant, array: false }) => {
                Time::At(value.value() as Micros)
            }
            Some(array) if self.time.array => self.earliest(array),
            Some(value) => self.time(value),
        };
        (time, lifetime.map_or(Lifetime::Absent, |value| self.lifetime(value)))
    }

    /// As for `read`.
    #[inline]
    pub unsafe fn expiry(&self, time: Option<Datum>, lifetime: Option<Datum>) -> Micros {
        let (time, lifetime) = self.read(time, lifetime);
        self.rule.expiry(time, lifetime)
    }

    #[inline(never)]
    unsafe fn earliest(&self, array: Datum) -> Time {
        Time::earliest(datum::elements(array).flatten().map(|element| self.time(element)))
    }

    #[inline(never)]
    unsafe fn time(&self, value: Datum) -> Time {
        let unit = self.rule.epoch_unit;
        let local = |local| self.zone.map_or(Time::Unreadable, |zone| Time::At(zone.to_utc(local)));
        let number = |count| unit.map_or(Time::Unreadable, |unit| unit.read_number(count));
        match self.time.element {
            Element::Instant => Time::At(value.value() as Micros),
            Element::Timestamp => local(value.value() as Micros),
            Element::Date => local(match value.value() as i32 {
                i32::MIN => ALWAYS,
                i32::MAX => NEVER,
                days => time::clamp(i128::from(days) * i128::from(DAY)),
            }),
            Element::Int2 | Element::Int4 | Element::Int8 => {
                unit.map_or(Time::Unreadable, |unit| unit.read_integer(integer(self.time.element, value)))
            }
            Element::Float4 => number(f32::from_bits(value.value() as u32).into()),
            Element::Float8 => number(f64::from_bits(value.value() as u64)),
            Element::Numeric => number(numeric(value)),
            Element::Json => {
                self.in_json(value, |node| json::time(node, self.zone.as_ref(), unit)).unwrap_or(Time::Unreadable)
            }
            Element::Jsonb => json::time(json::descend(Jsonb::root(value), &self.path), self.zone.as_ref(), unit),
            Element::Interval => Time::Unreadable,
        }
    }

    #[inline(never)]
    pub unsafe fn lifetime(&self, value: Datum) -> Lifetime {
        match self.lifetime.map(|shape| shape.element) {
            None => Lifetime::Absent,
            Some(Element::Interval) => Lifetime::from_span(Span::from_sql(value)),
            Some(Element::Json) => {
                self.in_json(value, |node: Option<&RawValue>| json::lifetime(node)).unwrap_or(Lifetime::Unreadable)
            }
            Some(Element::Jsonb) => json::lifetime(json::descend(Jsonb::root(value), &self.path)),
            Some(element) => Lifetime::from_seconds(integer(element, value)),
        }
    }

    unsafe fn in_json<T>(&self, value: Datum, read: impl FnOnce(Option<&RawValue>) -> T) -> Option<T> {
        // In another encoding each byte is taken as a character, in the document and the path alike: that cannot fail.
        let widen = |bytes: &[u8]| bytes.iter().map(|&byte| char::from(byte)).collect::<String>();
        let bytes = datum::bytes(value);
        let (document, path) = if text::database_is_utf8() {
            (String::from_utf8_lossy(bytes), Cow::Borrowed(&self.path))
        } else {
            (widen(bytes).into(), Cow::Owned(self.path.iter().map(|step| widen(step).into_bytes()).collect()))
        };
        Some(read(json::descend(serde_json::from_str::<&RawValue>(&document).ok()?, &path)))
    }
}

fn integer(element: Element, value: Datum) -> i64 {
    match element {
        Element::Int2 => (value.value() as i16).into(),
        Element::Int4 => (value.value() as i32).into(),
        _ => value.value() as i64,
    }
}

/// By way of text, since the cast raises an error on overflow.
pub unsafe fn numeric(value: Datum) -> f64 {
    let digits = pgrx::direct_function_call_as_datum(pg_sys::numeric_out, &[Some(value)]);
    digits.and_then(|digits| CStr::from_ptr(digits.cast_mut_ptr()).to_str().ok()?.parse().ok()).unwrap_or(f64::NAN)
}
