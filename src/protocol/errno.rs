//! Serializes an errno as its number.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::kernel::abi::Errno;

pub fn serialize<S: Serializer>(errno: &Errno, serializer: S) -> Result<S::Ok, S::Error> {
    (*errno as i32).serialize(serializer)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Errno, D::Error> {
    i32::deserialize(deserializer).map(Errno::from_raw)
}

pub mod optional {
    use super::*;

    pub fn serialize<S: Serializer>(errno: &Option<Errno>, serializer: S) -> Result<S::Ok, S::Error> {
        errno.map(|errno| errno as i32).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Errno>, D::Error> {
        Ok(Option::deserialize(deserializer)?.map(Errno::from_raw))
    }
}
