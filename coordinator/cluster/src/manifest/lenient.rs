//! Decoding as Go does it: any field may be absent or null, and unknown fields are skipped.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};

/// Declares structs whose camelCase fields take their defaults when absent or null.
macro_rules! lenient {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {
            $($(#[$field_attribute:meta])* $field_visibility:vis $field:ident: $type:ty,)*
        }
    )*) => {$(
        #[derive(Default, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase", expecting = "an object")]
        $(#[$attribute])*
        $visibility struct $name {$(
            $(#[$field_attribute])*
            #[serde(deserialize_with = "crate::manifest::lenient::or_default")]
            $field_visibility $field: $type,
        )*}
    )*};
}
pub(crate) use lenient;

pub(crate) fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// Collects a map's entries straight into `C`, with the default for a null value.
pub(super) fn entries<'de, D, K, V, C>(deserializer: D) -> Result<C, D::Error>
where
    D: Deserializer<'de>,
    K: Deserialize<'de>,
    V: Deserialize<'de> + Default,
    C: FromIterator<(K, V)>,
{
    struct Entries<K, V, C>(PhantomData<(K, V, C)>);

    impl<'de, K, V, C> Visitor<'de> for Entries<K, V, C>
    where
        K: Deserialize<'de>,
        V: Deserialize<'de> + Default,
        C: FromIterator<(K, V)>,
    {
        type Value = C;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a map")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<C, A::Error> {
            std::iter::from_fn(|| map.next_entry::<K, Option<V>>().transpose())
                .map(|entry| entry.map(|(key, value)| (key, value.unwrap_or_default())))
                .collect()
        }
    }

    deserializer.deserialize_map(Entries(PhantomData))
}
