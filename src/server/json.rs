//! JSON as requests use it: errors that name their field, 64-bit numbers, and bounded rows.

use std::{collections::BTreeSet, fmt, marker::PhantomData};

use rowlock::Rows;
use serde::{
    Deserialize, Deserializer,
    de::{
        self, DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor,
        value::MapAccessDeserializer,
    },
};
use serde_json::error::Category;
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{KnownFormat, ObjectBuilder, OneOfBuilder, RefOr, Schema, SchemaFormat, Type},
};

use super::refusal::Refusal;

/// The text of one request, with what is needed to make sense of it.
pub struct Source<'a> {
    json: &'a [u8],
    max_rows: usize,
    /// The name of the caller's token.
    pub caller: &'a str,
}

impl<'a> Source<'a> {
    pub fn new(body: &'a [u8], max_rows: usize, caller: &'a str) -> Self {
        // `curl -d @file` passes on the byte-order mark of a file that was saved on Windows.
        let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        Self { json, max_rows, caller }
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        // serde would take an array for the fields in order, and quote a string, passwords and all.
        if !self.json.trim_ascii_start().starts_with(b"{") {
            return Err(Refusal::invalid("body", "it must be a JSON object, in UTF-8"));
        }
        // Tracking the path allocates for every field, so only a second try does it.
        serde_json::from_slice(self.json).map_err(|error| {
            let tracked = serde_path_to_error::deserialize::<_, T>(&mut self.deserializer());
            match tracked.err().filter(|_| error.classify() == Category::Data) {
                Some(tracked) if tracked.path().iter().len() > 0 => {
                    Refusal::invalid(&tracked.path().to_string(), error.to_string())
                }
                _ => Refusal::invalid(field_of(&error.to_string(), "body"), error.to_string()),
            }
        })
    }

    /// The request's rows. [`decode`](Self::decode) only skips over `rows`, because a derived
    /// parser could not be told where to stop.
    pub fn rows(&self, lock_key: Option<&str>, rows: Option<IgnoredAny>) -> Result<Rows, Refusal> {
        match (lock_key, rows) {
            (Some(lock_key), None) => Ok(Rows::parse_at_most(lock_key, self.max_rows)?),
            (None, Some(_)) => self.structured_rows(),
            (Some(_), Some(_)) => Err(Refusal::invalid("rows", "give lock_key or rows, not both")),
            (None, None) => Err(Refusal::invalid("lock_key", "give either lock_key or rows")),
        }
    }

    fn structured_rows(&self) -> Result<Rows, Refusal> {
        let (mut rows, limit) = (BTreeSet::new(), self.max_rows);
        let read =
            self.deserializer().deserialize_map(RowsField(RowList { rows: &mut rows, limit }));
        if rows.len() > limit {
            return Err(Refusal::TooLarge {
                what: "the number of rows",
                setting: "max_rows",
                limit,
            });
        }
        read.map_err(|error| Refusal::invalid("rows", error.to_string()))?;
        Ok(Rows::from_pairs(rows.into_iter().map(|row| (row.table, row.pk)))?)
    }

    fn deserializer(&self) -> serde_json::Deserializer<serde_json::de::SliceRead<'a>> {
        serde_json::Deserializer::from_slice(self.json)
    }
}

/// The field in serde's message about one that is missing, unknown or given twice.
pub fn field_of<'a>(message: &'a str, otherwise: &'a str) -> &'a str {
    let named = message.split_once(" field `").and_then(|(_, rest)| rest.split_once('`'));
    named.map_or(otherwise, |(field, _)| field)
}

/// One row. Unlike a lock key, it can carry `,` or `;` in its pk, or an empty pk.
#[derive(Deserialize, ToSchema, PartialEq, Eq, PartialOrd, Ord)]
#[serde(deny_unknown_fields)]
pub struct Row {
    #[schema(min_length = 1, example = "orders")]
    table: String,
    #[schema(example = "1")]
    pk: String,
}

/// Hands a request's `rows` to a [`RowList`], and skips its other fields.
struct RowsField<'a>(RowList<'a>);

impl<'de> Visitor<'de> for RowsField<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some(field) = map.next_key::<String>()? {
            if field == "rows" {
                map.next_value_seed(&mut self.0)?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}

/// Collects different rows, and fails as soon as there is one more than `limit`.
struct RowList<'a> {
    rows: &'a mut BTreeSet<Row>,
    limit: usize,
}

impl<'de> DeserializeSeed<'de> for &mut RowList<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for &mut RowList<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of objects with table and pk")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while let Some(row) = list.next_element_seed(ObjectOnly(PhantomData))? {
            self.rows.insert(row);
            if self.rows.len() > self.limit {
                return Err(de::Error::custom("too many rows"));
            }
        }
        Ok(())
    }
}

/// Refuses the array that a derived parser would also take for a struct.
struct ObjectOnly<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> DeserializeSeed<'de> for ObjectOnly<T> {
    type Value = T;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<T, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for ObjectOnly<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map))
    }
}

/// A 64-bit number, sent as a number or as a string.
#[derive(Clone, Copy)]
pub struct Int64(pub i64);

impl<'de> Deserialize<'de> for Int64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Int64Visitor).map(Self)
    }
}

struct Int64Visitor;

impl Visitor<'_> for Int64Visitor {
    type Value = i64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a signed 64-bit integer, as a number or a string")
    }

    fn visit_i64<E>(self, number: i64) -> Result<i64, E> {
        Ok(number)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<i64, E> {
        number.try_into().map_err(|_| E::invalid_value(de::Unexpected::Unsigned(number), &self))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<i64, E> {
        text.parse().map_err(|_| E::invalid_value(de::Unexpected::Other("other text"), &self))
    }
}

impl PartialSchema for Int64 {
    fn schema() -> RefOr<Schema> {
        let format = SchemaFormat::KnownFormat(KnownFormat::Int64);
        OneOfBuilder::new()
            .description(Some(
                "A signed 64-bit integer. JavaScript can only send it whole as a string.",
            ))
            .item(ObjectBuilder::new().schema_type(Type::Integer).format(Some(format)))
            .item(
                ObjectBuilder::new().schema_type(Type::String).pattern(Some("^[+-]?[0-9]{1,19}$")),
            )
            .into()
    }
}

impl ToSchema for Int64 {}
