//! Pins a crate's formats to a file, for tests.
//!
//! Samples are made by a deserializer that invents values, so every field and every variant of
//! every type within reach is in the file without anybody listing them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use data_encoding::HEXLOWER;
use serde::Serialize;
use serde::de::value::{Error, U32Deserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Visitor};

use crate::file::Format;
use crate::{decode, encode};

/// With this variable set, a check rewrites its file, provided that the old bytes still decode.
const BLESS: &str = "ROTA_BLESS";

pub struct Golden {
    path: &'static str,
    old: String,
    shapes: BTreeSet<String>,
    samples: Vec<String>,
}

impl Golden {
    /// `path` is relative to the crate.
    pub fn at(path: &'static str) -> Self {
        let old = fs::read_to_string(path).unwrap_or_default();
        Self { path, old, shapes: BTreeSet::new(), samples: Vec::new() }
    }

    /// A kind of file: its header, and the framing of a block.
    pub fn file(mut self, format: Format) -> Self {
        self.samples.push(format!("file = {}", HEXLOWER.encode(&format.seal(&0u8))));
        self
    }

    pub fn with<T: Serialize + DeserializeOwned>(mut self, name: &str) -> Self {
        let prefix = format!("{name} = ");
        for hex in self.old.lines().filter_map(|line| line.strip_prefix(&prefix)) {
            let bytes = HEXLOWER.decode(hex.as_bytes()).expect("hexadecimal digits");
            let again = decode::<T>(&bytes).map(|value| encode(&value));
            assert!(
                again.is_ok_and(|again| again == bytes),
                "an old {name} no longer reads: {hex}"
            );
        }
        let mut sampler = Sampler { number: 0, turns: BTreeMap::new(), shapes: &mut self.shapes };
        loop {
            sampler.number = 0;
            let before = sampler.variants_covered();
            let sample = T::deserialize(&mut sampler).expect("a sample");
            if before == 0 || sampler.variants_covered() > before {
                self.samples.push(format!("{prefix}{}", HEXLOWER.encode(&encode(&sample))));
            }
            if sampler.turns.values().all(|(taken, variants)| taken >= variants) {
                return self;
            }
        }
    }

    pub fn check(self) {
        let lines = self.shapes.into_iter().chain(self.samples);
        let new: String = lines.map(|line| line + "\n").collect();
        if std::env::var_os(BLESS).is_some() {
            fs::write(self.path, new).expect("a writable file");
        } else {
            let change = new.lines().find(|line| !self.old.lines().any(|old| old == *line));
            assert!(new == self.old, "a format has changed; see docs/formats.md: {change:?}");
        }
    }
}

struct Sampler<'a> {
    number: u8,
    /// For each enum, how many variants have been taken, and how many it has.
    turns: BTreeMap<(&'static str, &'static [&'static str]), (usize, usize)>,
    shapes: &'a mut BTreeSet<String>,
}

/// So many elements, or one entry, or the variant with this index.
struct Parts<'a, 'b>(&'a mut Sampler<'b>, usize);

impl Sampler<'_> {
    fn variants_covered(&self) -> usize {
        self.turns.values().map(|(taken, variants)| taken.min(variants)).sum()
    }

    fn next(&mut self) -> u8 {
        self.number = self.number % 100 + 1;
        self.number
    }
}

/// Signed numbers are encoded differently, and a narrow one differs from a wide one only in range.
macro_rules! numbers {
    ($($deserialize:ident $visit:ident)*) => {$(
        fn $deserialize<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit(self.next().into())
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Sampler<'_> {
    type Error = Error;

    numbers! {
        deserialize_u8 visit_u8 deserialize_u16 visit_u16 deserialize_u32 visit_u32
        deserialize_u64 visit_u64 deserialize_u128 visit_u128
        deserialize_i32 visit_i32 deserialize_i64 visit_i64 deserialize_f64 visit_f64
    }

    serde::forward_to_deserialize_any! { i8 i16 f32 char str string identifier ignored_any }

    /// Text that is also a policy.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_string(format!("#{}", self.next()))
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(self.next().is_multiple_of(2))
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bytes(&[self.next()])
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(Parts(self, 1))
    }

    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_seq(Parts(self, length))
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_tuple(length, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(Parts(self, 1))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &str,
        fields: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.shapes.insert(format!("{name} {{ {} }}", fields.join(", ")));
        self.deserialize_tuple(fields.len(), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.shapes.insert(format!("{name}: {}", variants.join(" | ")));
        // Its second variant is for Windows.
        let count = if name == "OsString" { 1 } else { variants.len() };
        let (taken, _) = self.turns.entry((name, variants)).or_insert((0, count));
        let index = *taken % count;
        *taken += 1;
        visitor.visit_enum(Parts(self, index))
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

impl<'de> de::SeqAccess<'de> for Parts<'_, '_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let Some(left) = self.1.checked_sub(1) else { return Ok(None) };
        self.1 = left;
        seed.deserialize(&mut *self.0).map(Some)
    }
}

impl<'de> de::MapAccess<'de> for Parts<'_, '_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(&mut *self.0)
    }
}

impl<'de> de::EnumAccess<'de> for Parts<'_, '_> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Error> {
        Ok((seed.deserialize(U32Deserializer::new(self.1 as u32))?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Parts<'_, '_> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.0)
    }

    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Error> {
        self.0.deserialize_tuple(length, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.0.deserialize_struct("_", fields, visitor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "no longer reads")]
    fn a_new_field_is_caught() {
        let old = Golden::at("").with::<(u8, String)>("pair").samples.join("\n");
        Golden { old, ..Golden::at("") }.with::<(u8, String, u8)>("pair");
    }
}
