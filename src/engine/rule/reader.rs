//! Reads a policy's columns and gives them to its rule. No stored value makes this fail.

use std::borrow::Cow;

use pgrx::pg_sys::{Datum, Oid};
use serde_json::value::RawValue;

use super::jsonb::{numeric, Jsonb};
use super::shape::{Element, Shape};
use crate::base::error::{Code, Error, Result};
use crate::base::time::{self, Micros, Span, ALWAYS, DAY, NEVER};
use crate::domain::inputs::Inputs;
use crate::domain::json;
use crate::domain::rule::{self, Lifetime, Rule, Time};
use crate::pg::datum::{self, FromSql};
use crate::pg::text;
use crate::pg::zone::TimeZone;

/// A row's values of a rule's inputs. None is NULL, or an input that the rule lacks.
#[derive(Clone, Copy)]
pub struct Values {
    pub time: Option<Datum>,
    pub lifetime: Option<Datum>,
}

impl Values {
    pub fn of_time(time: Option<Datum>) -> Self {
        Self { time, lifetime: None }
    }
}

/// A rule, fitted to the types of its inputs.
pub struct Reader {
    rule: Rule,
    time: Shape,
    lifetime: Option<Shape>,
    zone: Option<TimeZone>,
    path: Vec<Vec<u8>>,
}

impl Reader {
    pub fn new(rule: Rule, types: Inputs<Oid>) -> Result<Self> {
        let Inputs { time, lifetime } = types.try_map(|input, &type_oid| {
            Shape::of(type_oid).filter(|shape| shape.serves(rule.kind, input)).ok_or_else(Self::misfit)
        })?;
        let zone = rule.time_zone.as_deref().and_then(|name| TimeZone::named(name).ok());
        let path = rule.path.iter().flatten().map(|step| text::encode(step).into_bytes()).collect();
        Ok(Self { rule, time, lifetime, zone, path })
    }

    #[inline]
    pub fn rule(&self) -> &Rule {
        &self.rule
    }

    pub fn time(&self) -> Shape {
        self.time
    }

    /// Fails if the rule needs a time zone that this server lacks. No row then has a time, so none is deleted.
    #[inline]
    pub fn check(&self) -> Result<()> {
        match &self.rule.time_zone {
            Some(name) if self.zone.is_none() && (self.time.is_local() || self.time.is_json()) => {
                Err(rule::missing_zone(name))
            }
            _ => Ok(()),
        }
    }

    /// The value of the time input that stands for a write at `now`. None if the input cannot hold one.
    pub fn stamp_for(&self, now: Micros) -> Option<Micros> {
        match (self.time, self.zone) {
            (Shape { array: true, .. }, _) => None,
            (Shape { element: Element::Instant, .. }, _) => Some(now),
            (Shape { element: Element::Timestamp, .. }, Some(zone)) => Some(self.rule.to_local(&zone, now)),
            _ => None,
        }
    }

    pub(super) fn misfit() -> Error {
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

    /// The latest value of the time input that has expired by `now`. None unless that input is a `timestamptz`, and it
    /// and a fixed span decide expiry alone.
    pub fn last_expired_instant(&self, now: Micros) -> Option<Micros> {
        let span = self.rule.span().filter(|_| self.time.element == Element::Instant && self.follows_column_order())?;
        now.checked_sub(span.micros)
    }

    /// For a time input that is a number passed by value. The counts up to this one, which are 0 or less or are rounded to
    /// 0, come first in its order and never expire. Positive floats are in the order of their bits.
    pub fn last_count_that_never_expires(&self) -> Option<u64> {
        let (mut never, mut expires) = match self.time.element {
            _ if self.time.array => return None,
            Element::Int2 | Element::Int4 | Element::Int8 => (0, 1),
            Element::Float4 => (0, 1f32.to_bits().into()),
            Element::Float8 => (0, 1f64.to_bits()),
            _ => return None,
        };
        while expires - never > 1 {
            let middle = u64::midpoint(never, expires);
            // SAFETY: any bits are a value of these types.
            match unsafe { self.read_time(Datum::from(middle)) } {
                Time::At(_) => expires = middle,
                _ => never = middle,
            }
        }
        Some(never)
    }

    /// The values must have the types that the reader was made for.
    #[inline(always)]
    pub unsafe fn read(&self, Values { time, lifetime }: Values) -> (Time, Lifetime) {
        let time = match time {
            None => Time::Absent,
            Some(value) if self.time == (Shape { element: Element::Instant, array: false }) => {
                Time::At(value.value() as Micros)
            }
            Some(array) if self.time.array => self.earliest(array),
            Some(value) => self.read_time(value),
        };
        (time, lifetime.map_or(Lifetime::Absent, |value| self.lifetime(value)))
    }

    /// As for `read`.
    #[inline(always)]
    pub unsafe fn expiry(&self, values: Values) -> Micros {
        let (time, lifetime) = self.read(values);
        self.rule.expiry(time, lifetime)
    }

    #[inline(never)]
    unsafe fn earliest(&self, array: Datum) -> Time {
        Time::earliest(datum::elements(array).flatten().map(|element| self.read_time(element)))
    }

    #[inline(never)]
    unsafe fn read_time(&self, value: Datum) -> Time {
        let unit = self.rule.epoch_unit;
        let local = |local| self.zone.map_or(Time::Unreadable, |zone| Time::At(self.rule.to_utc(&zone, local)));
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
                let read = |node: Option<&RawValue>, is_odd| {
                    let time = json::time(node, self.zone.as_ref(), unit);
                    if is_odd && self.rule.reading.is_none() && time != Time::Absent {
                        Time::Unreadable
                    } else {
                        time
                    }
                };
                self.in_json(value, read).unwrap_or(Time::Unreadable)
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
                let read = |node: Option<&RawValue>, is_odd| match json::lifetime(node) {
                    Lifetime::For(own) if is_odd && self.rule.reading.is_none() => {
                        self.rule.no_shorter_than_default(own)
                    }
                    lifetime => lifetime,
                };
                self.in_json(value, read).unwrap_or(Lifetime::Unreadable)
            }
            Some(Element::Jsonb) => json::lifetime(json::descend(Jsonb::root(value), &self.path)),
            Some(element) => Lifetime::from_seconds(integer(element, value)),
        }
    }

    /// `read` also learns whether an object on the path has a key that is not Unicode: see `Rule::reading`.
    unsafe fn in_json<T>(&self, value: Datum, read: impl FnOnce(Option<&RawValue>, bool) -> T) -> Option<T> {
        // In another encoding each byte is taken as a character, in the document and the path alike: that cannot fail.
        let widen = |bytes: &[u8]| bytes.iter().map(|&byte| char::from(byte)).collect::<String>();
        let bytes = datum::bytes(value);
        let (document, path) = if text::database_is_utf8() {
            (String::from_utf8_lossy(bytes), Cow::Borrowed(&self.path))
        } else {
            (widen(bytes).into(), Cow::Owned(self.path.iter().map(|step| widen(step).into_bytes()).collect()))
        };
        let root = serde_json::from_str::<&RawValue>(&document).ok()?;
        Some(read(json::descend(root, &path), self.rule.reading.is_none() && json::has_odd_key(root, &path)))
    }
}

fn integer(element: Element, value: Datum) -> i64 {
    match element {
        Element::Int2 => (value.value() as i16).into(),
        Element::Int4 => (value.value() as i32).into(),
        _ => value.value() as i64,
    }
}
