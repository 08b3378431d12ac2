//! Optional fields, for the library's builders.

pub trait Given: Sized {
    /// Calls the builder's method `set` if the request gave a `value`.
    fn given<T>(self, value: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl<Builder> Given for Builder {}
