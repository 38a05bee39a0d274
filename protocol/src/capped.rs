//! Lists for which no more than their limit is ever allocated, whatever their length prefix says.

use std::{fmt, marker::PhantomData};

use serde::de::{Deserialize, Deserializer, Error, SeqAccess, Visitor};

struct Capped<T, const MAX: usize>(Vec<T>);

impl<'de, T: Deserialize<'de>, const MAX: usize> Deserialize<'de> for Capped<T, MAX> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_seq(Items::<T, MAX>(PhantomData)).map(Self)
    }
}

struct Items<T, const MAX: usize>(PhantomData<T>);

impl<'de, T: Deserialize<'de>, const MAX: usize> Visitor<'de> for Items<T, MAX> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "at most {MAX} items")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Vec<T>, A::Error> {
        let announced = sequence.size_hint().unwrap_or(0);
        let mut items = Vec::with_capacity(announced.min(MAX));
        while let Some(item) = sequence.next_element()? {
            if items.len() == MAX {
                return Err(A::Error::invalid_length(MAX + 1, &self));
            }
            items.push(item);
        }
        Ok(items)
    }
}

pub fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>, const MAX: usize>(
    input: D,
) -> Result<Vec<T>, D::Error> {
    Capped::<T, MAX>::deserialize(input).map(|list| list.0)
}

pub fn optional<'de, D: Deserializer<'de>, T: Deserialize<'de>, const MAX: usize>(
    input: D,
) -> Result<Option<Vec<T>>, D::Error> {
    Ok(Option::<Capped<T, MAX>>::deserialize(input)?.map(|list| list.0))
}
