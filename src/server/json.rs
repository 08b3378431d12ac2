//! JSON as requests use it: errors that name their field, and bounded rows.

use std::{collections::BTreeSet, fmt};

use rowlock::Rows;
use serde::{
    Deserialize, Deserializer,
    de::{
        self, DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor,
        value::MapAccessDeserializer,
    },
};

use super::{
    fields::{LockKey, Row, TEXT},
    refusal::Refusal,
};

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
        match serde_json::from_slice(self.json) {
            Ok(decoded) => return Ok(decoded),
            Err(error) if !error.is_data() => return Err(Refusal::invalid("body", error)),
            Err(_) => {}
        }
        // Tracking the path allocates for every field, so only this second try does it.
        serde_path_to_error::deserialize(&mut self.deserializer()).map_err(|error| {
            match error.path().iter().next() {
                Some(field) => Refusal::invalid(field, error.inner()),
                None => Refusal::invalid_field_in("body", error.inner()),
            }
        })
    }

    /// The request's rows. [`decode`](Self::decode) only skips over `rows`, because a derived
    /// parser could not be told where to stop.
    pub fn rows(
        &self,
        lock_key: Option<LockKey>,
        rows: Option<IgnoredAny>,
    ) -> Result<Rows, Refusal> {
        match (lock_key, rows) {
            (Some(LockKey(text)), None) => Ok(Rows::parse_at_most(&text, self.max_rows)?),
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
        read.map_err(|error| Refusal::invalid("rows", error))?;
        Ok(Rows::from_pairs(rows.into_iter().map(|row| (row.table, row.pk)))?)
    }

    fn deserializer(&self) -> serde_json::Deserializer<serde_json::de::SliceRead<'a>> {
        serde_json::Deserializer::from_slice(self.json)
    }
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
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut RowList<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of objects with table and pk")
    }

    fn visit_str<E: de::Error>(self, _: &str) -> Result<(), E> {
        Err(E::invalid_type(TEXT, &self))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while let Some(row) = list.next_element_seed(RowObject)? {
            self.rows.insert(row);
            if self.rows.len() > self.limit {
                return Err(de::Error::custom("too many rows"));
            }
        }
        Ok(())
    }
}

/// Refuses the array that [`Row`]'s derived parser would also take.
struct RowObject;

impl<'de> DeserializeSeed<'de> for RowObject {
    type Value = Row;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Row, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for RowObject {
    type Value = Row;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with table and pk")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Row, A::Error> {
        Row::deserialize(MapAccessDeserializer::new(map))
    }

    fn visit_str<E: de::Error>(self, _: &str) -> Result<Row, E> {
        Err(E::invalid_type(TEXT, &self))
    }
}
