//! Times and lifetimes inside JSON documents.

use std::collections::BTreeMap;

use chrono::{DateTime, NaiveDateTime, Timelike};
use serde_bytes::{ByteBuf, Bytes};
use serde_json::value::RawValue;

use super::rule::{EpochUnit, Lifetime, Time};
use crate::base::time::{Micros, Zone, UNIX_EPOCH};

pub enum Scalar {
    Null,
    Number(f64),
    Text(String),
    Other,
}

/// A place in a document, so that `json` and `jsonb` are read by the same code.
pub trait Node: Sized {
    fn field(&self, key: &[u8]) -> Option<Self>;
    /// None unless this is an array.
    fn elements(&self) -> Option<Vec<Self>>;
    fn scalar(&self) -> Scalar;
}

/// Follows a path as the `#>` operator does.
pub fn descend<N: Node>(root: N, path: &[Vec<u8>]) -> Option<N> {
    path.iter().try_fold(root, |node, step| match node.elements() {
        None => node.field(step),
        Some(mut elements) => {
            let index: isize = std::str::from_utf8(step).ok()?.parse().ok()?;
            let index = if index < 0 { elements.len().checked_add_signed(index)? } else { index as usize };
            (index < elements.len()).then(|| elements.swap_remove(index))
        }
    })
}

pub fn time(node: Option<impl Node>, zone: Option<&impl Zone>, unit: Option<EpochUnit>) -> Time {
    let read = |scalar| match scalar {
        Scalar::Null => Time::Absent,
        Scalar::Number(count) => unit.map_or(Time::Unreadable, |unit| unit.read_number(count)),
        Scalar::Text(text) => rfc3339(&text, zone).map_or(Time::Unreadable, Time::At),
        Scalar::Other => Time::Unreadable,
    };
    let Some(node) = node else { return Time::Absent };
    match node.elements() {
        Some(elements) => Time::earliest(elements.iter().map(|element| read(element.scalar()))),
        None => read(node.scalar()),
    }
}

pub fn lifetime(node: Option<impl Node>) -> Lifetime {
    match node.map(|node| node.scalar()) {
        None => Lifetime::Absent,
        Some(Scalar::Number(seconds)) if seconds.fract() == 0.0 => Lifetime::from_seconds(seconds as i64),
        Some(_) => Lifetime::Unreadable,
    }
}

fn rfc3339(text: &str, zone: Option<&impl Zone>) -> Option<Micros> {
    if let Ok(time) = DateTime::parse_from_rfc3339(text) {
        return Some(time.timestamp_micros() + UNIX_EPOCH);
    }
    // What is left has no offset, or one written +02, +0200 or +02:00:30.
    let start = 19 + text.get(19..)?.find(['+', '-']).unwrap_or(text.len() - 19);
    let (clock, offset) = text.split_at(start);
    let local: NaiveDateTime = DateTime::parse_from_rfc3339(&format!("{clock}Z")).ok()?.naive_utc();
    let local = local.and_utc().timestamp_micros() + UNIX_EPOCH;
    if offset.is_empty() {
        return Some(zone?.to_utc(local));
    }
    let digits = offset[1..].replace(':', "");
    if ![2, 4, 6].contains(&digits.len()) || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let shift = chrono::NaiveTime::parse_from_str(&format!("{digits:0<6}"), "%H%M%S").ok()?;
    let shift = Micros::from(shift.num_seconds_from_midnight()) * crate::base::time::SECOND;
    Some(if offset.starts_with('-') { local + shift } else { local - shift })
}

/// None unless it is an object. Keys are bytes, since `json` allows half a surrogate pair in one.
fn fields(value: &RawValue) -> Option<BTreeMap<ByteBuf, &RawValue>> {
    serde_json::from_str(value.get()).ok()
}

/// Whether an object that the path leads through has a key with half a surrogate pair.
pub fn has_odd_key(root: &RawValue, path: &[Vec<u8>]) -> bool {
    let objects = (0..path.len()).filter_map(|steps| fields(descend(root, &path[..steps])?));
    root.get().contains("\\u") && objects.flatten().any(|(key, _)| str::from_utf8(&key).is_err())
}

/// The text of a `json` value. Nothing is parsed beyond the level that the path needs.
impl Node for &RawValue {
    fn field(&self, key: &[u8]) -> Option<Self> {
        fields(self)?.remove(Bytes::new(key))
    }

    fn elements(&self) -> Option<Vec<Self>> {
        self.get().starts_with('[').then(|| serde_json::from_str(self.get()).ok())?
    }

    fn scalar(&self) -> Scalar {
        match self.get() {
            "null" => Scalar::Null,
            text if text.starts_with('"') => serde_json::from_str(text).map_or(Scalar::Other, Scalar::Text),
            text => text.parse().map_or(Scalar::Other, Scalar::Number),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::HOUR;

    struct Eastern;

    impl Zone for Eastern {
        fn to_utc(&self, local: Micros) -> Micros {
            local + 5 * HOUR
        }

        fn to_local(&self, instant: Micros) -> Micros {
            instant - 5 * HOUR
        }
    }

    #[test]
    fn spellings_of_one_instant_agree() {
        for text in [
            "2000-01-01T05:00:00Z",
            "2000-01-01t05:00:00.000z",
            "2000-01-01 05:00:00.0000000+00:00",
            "2000-01-01T05:00:00.000000000000Z",
            "2000-01-01T07:00:00+02",
            "2000-01-01T02:30:00-0230",
            "2000-01-01T05:00:30+00:00:30",
            "2000-01-01T00:00:00",
        ] {
            assert_eq!(rfc3339(text, Some(&Eastern)), Some(5 * HOUR), "{text}");
        }
    }

    #[test]
    fn other_text_is_no_time() {
        for text in ["", "2000-01-01", "now", "2000-13-01T00:00:00Z", "2000-01-01T00:00:00+", "2000-01-01T00:00:0é+01"]
        {
            assert_eq!(rfc3339(text, Some(&Eastern)), None, "{text}");
        }
        assert_eq!(rfc3339("2000-01-01T00:00:00", None::<&Eastern>), None);
    }
}
