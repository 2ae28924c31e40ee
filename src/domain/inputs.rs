//! What a rule reads of a row.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    Time,
    Lifetime,
}

/// One thing for each input of a rule: a name, a column, a type.
///
/// Code that only carries inputs along (a trigger's column list, a qual's arguments, an index's key) uses `iter` and
/// `from_list`, and so works for a rule with any inputs. Only code that knows the kind of rule names a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inputs<T> {
    /// The stamp under `expire_after`, and the expiry time under `expire_at`.
    pub time: T,
    /// The row's own lifetime.
    pub lifetime: Option<T>,
}

impl<T> Inputs<T> {
    /// The reverse of `iter`. None if there are too few or too many.
    pub fn from_list(list: impl IntoIterator<Item = T>) -> Option<Self> {
        let mut list = list.into_iter().fuse();
        let inputs = Self { time: list.next()?, lifetime: list.next() };
        list.next().is_none().then_some(inputs)
    }

    /// In the order in which they are stored and passed.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        std::iter::once(&self.time).chain(&self.lifetime)
    }

    pub fn map<U>(&self, convert: impl Fn(&T) -> U) -> Inputs<U> {
        Inputs { time: convert(&self.time), lifetime: self.lifetime.as_ref().map(convert) }
    }

    pub fn try_map<U, E>(&self, convert: impl Fn(Input, &T) -> Result<U, E>) -> Result<Inputs<U>, E> {
        Ok(Inputs {
            time: convert(Input::Time, &self.time)?,
            lifetime: self.lifetime.as_ref().map(|lifetime| convert(Input::Lifetime, lifetime)).transpose()?,
        })
    }
}

impl Serialize for Inputs<String> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for Inputs<String> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_list(Vec::deserialize(deserializer)?).ok_or_else(|| serde::de::Error::custom("not a rule's columns"))
    }
}
