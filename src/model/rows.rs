//! Sets of rows, from lock keys or from (table, pk) pairs.

use std::{collections::BTreeSet, fmt, str::FromStr, sync::Arc};

use super::{
    Error, Shown,
    text::{SEPARATOR, without_nul},
};

/// How a table spells its row keys. It belongs to the table, so that all processes agree on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyMode {
    /// Table names are in ASCII lower case, and white space around table and pk is trimmed, so
    /// that two spellings of a row are one lock.
    Normalized,
    /// Byte for byte the row key that Seata builds. Required where Seata shares the table.
    Exact,
}

impl KeyMode {
    pub(crate) fn table(self, table: &str) -> String {
        match self {
            Self::Normalized => table.trim_ascii().to_ascii_lowercase(),
            Self::Exact => table.to_owned(),
        }
    }

    pub(crate) fn pk(self, pk: &str) -> &str {
        match self {
            Self::Normalized => pk.trim_ascii(),
            Self::Exact => pk,
        }
    }
}

impl FromStr for KeyMode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim().to_ascii_lowercase().as_str() {
            "normalized" => Ok(Self::Normalized),
            "exact" => Ok(Self::Exact),
            _ => Err(Error::invalid("key_mode", "it must be normalized or exact")),
        }
    }
}

impl fmt::Display for KeyMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Normalized => "normalized",
            Self::Exact => "exact",
        })
    }
}

/// One row of a resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Row {
    pub table: Arc<str>,
    pub pk: Arc<str>,
}

/// A set of rows in one resource. Cloning is cheap.
///
/// ```
/// use rowlock::Rows;
///
/// let rows: Rows = "orders:1,2;stock:7".parse()?;
/// assert_eq!(rows, Rows::from_pairs([("stock", "7"), ("orders", "1"), ("orders", "2")])?);
/// # Ok::<(), rowlock::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rows(Arc<[Row]>);

impl Rows {
    /// Rows from (table, pk) pairs: the only form that can carry `,` or `;` in a pk, or an empty pk.
    pub fn from_pairs<T, P>(pairs: impl IntoIterator<Item = (T, P)>) -> Result<Self, Error>
    where
        T: AsRef<str>,
        P: AsRef<str>,
    {
        let pairs: Vec<(T, P)> = pairs.into_iter().collect();
        let mut set = BTreeSet::new();
        for (table, pk) in &pairs {
            check_table("rows", table.as_ref())?;
            without_nul("rows", pk.as_ref())?;
            set.insert((table.as_ref(), pk.as_ref()));
        }
        Ok(Self::from_set(set))
    }

    /// Parses a lock key as `str::parse` does, but gives up as soon as it has seen more than
    /// `max_rows` different rows. Use it for text from the network.
    pub fn parse_at_most(lock_key: &str, max_rows: usize) -> Result<Self, Error> {
        without_nul("lock_key", lock_key)?;
        let mut set = BTreeSet::new();
        for segment in lock_key.split(';').filter(|segment| !is_blank(segment)) {
            let Some((table, pks)) = segment.split_once(':').filter(|(table, _)| !is_blank(table))
            else {
                let problem = format!("segment \"{}\" is not table:pk,pk", Shown(segment));
                return Err(Error::invalid("lock_key", problem));
            };
            check_table("lock_key", table)?;
            for pk in pks.split(',').filter(|pk| !is_blank(pk)) {
                set.insert((table, pk));
                Error::within("the number of rows", set.len(), "max_rows", max_rows)?;
            }
        }
        Ok(Self::from_set(set))
    }

    /// The number of different rows.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there is no row.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The (table, pk) pairs, sorted.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|row| (&*row.table, &*row.pk))
    }

    fn from_set(set: BTreeSet<(&str, &str)>) -> Self {
        let mut shared: Option<Arc<str>> = None;
        let rows = set.into_iter().map(|(table, pk)| {
            let table =
                shared.take().filter(|last| **last == *table).unwrap_or_else(|| table.into());
            shared = Some(table.clone());
            Row { table, pk: pk.into() }
        });
        Self(rows.collect())
    }

    pub(crate) fn sorted(&self) -> &[Row] {
        &self.0
    }

    pub(crate) fn contains(&self, row: &Row) -> bool {
        self.0.binary_search(row).is_ok()
    }

    /// Rewrites the rows as the table stores them.
    pub(crate) fn respell(&mut self, mode: KeyMode) {
        let tables = || self.0.chunk_by(|a, b| Arc::ptr_eq(&a.table, &b.table));
        let is_stored_form = |run: &[Row]| {
            mode.table(&run[0].table) == *run[0].table
                && run.iter().all(|row| mode.pk(&row.pk).len() == row.pk.len())
        };
        if tables().all(is_stored_form) {
            return;
        }
        let names: Vec<String> = tables().map(|run| mode.table(&run[0].table)).collect();
        let pairs = tables()
            .zip(&names)
            .flat_map(|(run, name)| run.iter().map(|row| (name.as_str(), mode.pk(&row.pk))));
        *self = Self::from_set(pairs.collect());
    }
}

/// Parses Seata's lock key, such as `orders:1,2;stock:7`. Blank segments and pks are skipped.
impl FromStr for Rows {
    type Err = Error;

    fn from_str(lock_key: &str) -> Result<Self, Error> {
        Self::parse_at_most(lock_key, usize::MAX)
    }
}

fn is_blank(text: &str) -> bool {
    text.trim_ascii().is_empty()
}

fn check_table(field: &'static str, table: &str) -> Result<(), Error> {
    without_nul(field, table)?;
    let name = table.trim_ascii();
    let problem = if name.is_empty() {
        "is blank"
    } else if name.contains(SEPARATOR) || name.starts_with('^') || name.ends_with('^') {
        // Table `t^` with pk `1` and table `t` with pk `^1` would share a row key.
        "contains ^^^ or has ^ at one end, and ^^^ separates the parts of a row key"
    } else {
        return Ok(());
    };
    Err(Error::invalid(field, format!("table name \"{}\" {problem}", Shown(table))))
}
