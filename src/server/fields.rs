//! The fields that several bodies share.
//!
//! The patterns here only tell `/openapi.json` what the library checks.

use std::{fmt, time::Duration};

use serde::{
    Deserialize, Deserializer,
    de::{self, Unexpected, Visitor},
};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{KnownFormat, ObjectBuilder, OneOfBuilder, RefOr, Schema, SchemaFormat, Type},
};

/// Stands for a string in the wrong place. serde's own message would hold all of it, escaped: up to
/// six times the size of the body.
pub const TEXT: Unexpected<'static> = Unexpected::Other("text");

/// A global transaction. Two callers with one xid are one holder.
#[derive(Deserialize, ToSchema)]
#[schema(pattern = r"^[^\x00]+$", example = "10.0.0.1:8091:2018302")]
pub struct Xid(pub String);

/// One database, named by any text without `^^^`. Every caller must spell it alike.
#[derive(Deserialize, ToSchema)]
#[schema(pattern = r"^[^\x00]+$", example = "shop")]
pub struct Resource(pub String);

/// Rows in Seata's text form. Give this or `rows`.
#[derive(Deserialize, ToSchema)]
#[schema(
    pattern = r"^[; \t\n\f\r]*([^\x00;: \t\n\f\r][^\x00;:]*:[^\x00;]*(;[; \t\n\f\r]*|$))*$",
    example = "orders:1,2;stock:7"
)]
pub struct LockKey(pub String);

/// One row. Unlike a lock key, it can carry `,` or `;` in its pk, or an empty pk.
#[derive(Deserialize, ToSchema, PartialEq, Eq, PartialOrd, Ord)]
#[serde(deny_unknown_fields)]
pub struct Row {
    /// It may not contain `^^^`, or have `^` at either end.
    #[schema(pattern = r"^[ \t\n\f\r]*[^\x00 \t\n\f\r][^\x00]*$", example = "orders")]
    pub table: String,
    #[schema(pattern = r"^[^\x00]*$", example = "1")]
    pub pk: String,
}

/// A `bool` that is refused as [`TEXT`] when it is a string.
pub struct Flag(pub bool);

impl<'de> Deserialize<'de> for Flag {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Boolean).map(Self)
    }
}

struct Boolean;

impl Visitor<'_> for Boolean {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("true or false")
    }

    fn visit_bool<E>(self, flag: bool) -> Result<bool, E> {
        Ok(flag)
    }

    fn visit_str<E: de::Error>(self, _: &str) -> Result<bool, E> {
        Err(E::invalid_type(TEXT, &self))
    }
}

/// A 64-bit number, sent as a number or as a string.
pub struct Int64(pub i64);

impl<'de> Deserialize<'de> for Int64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Whole { takes_text: true }).map(Self)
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
            .item(ObjectBuilder::new().schema_type(Type::String).pattern(Some("^[+-]?[0-9]+$")))
            .into()
    }
}

impl ToSchema for Int64 {}

/// A whole number of milliseconds.
pub struct Millis(pub Duration);

impl<'de> Deserialize<'de> for Millis {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = deserializer.deserialize_any(Whole { takes_text: false })?;
        let millis = number.try_into().map_err(|_| de::Error::custom("it is negative"))?;
        Ok(Self(Duration::from_millis(millis)))
    }
}

struct Whole {
    takes_text: bool,
}

impl Visitor<'_> for Whole {
    type Value = i64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a whole number that fits a signed 64-bit integer")
    }

    fn visit_i64<E>(self, number: i64) -> Result<i64, E> {
        Ok(number)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<i64, E> {
        number.try_into().map_err(|_| E::invalid_value(Unexpected::Unsigned(number), &self))
    }

    /// Python writes `1.5 * 1000` as `1500.0`. From 2^53 on, an id may have been rounded.
    fn visit_f64<E: de::Error>(self, number: f64) -> Result<i64, E> {
        if number.fract() == 0.0 && number.abs() < 2_f64.powi(53) {
            return Ok(number as i64);
        }
        Err(E::invalid_value(Unexpected::Float(number), &self))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<i64, E> {
        let number = text.parse().ok().filter(|_| self.takes_text);
        number.ok_or_else(|| E::invalid_value(TEXT, &self))
    }
}
