//! Cursors for listings. A position among locks is a row key, which may hold a password, so it is
//! encrypted with a key that all coordinators of the table share.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    rand::{SystemRandom, generate},
};

use crate::model::{Error, SetupError};

pub(super) struct Cursors(LessSafeKey);

impl Cursors {
    pub fn new(key: &[u8]) -> Result<Self, SetupError> {
        let key = UnboundKey::new(&CHACHA20_POLY1305, key);
        Ok(Self(LessSafeKey::new(
            key.map_err(|_| SetupError::failed("its cursor key is damaged"))?,
        )))
    }

    pub fn seal(&self, listing: &str, position: &str) -> String {
        let random = generate(&SystemRandom::new()).expect("the system has randomness");
        let nonce: [u8; NONCE_LEN] = random.expose();
        let mut sealed = position.as_bytes().to_vec();
        self.0
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(listing),
                &mut sealed,
            )
            .expect("a position is short");
        URL_SAFE_NO_PAD.encode([&nonce[..], &sealed].concat())
    }

    pub fn open(&self, listing: &str, cursor: &str) -> Result<String, Error> {
        let open = || {
            let mut bytes = URL_SAFE_NO_PAD.decode(cursor.trim()).ok()?;
            let (nonce, sealed) = bytes.split_first_chunk_mut()?;
            let nonce = Nonce::assume_unique_for_key(*nonce);
            String::from_utf8(
                self.0.open_in_place(nonce, Aad::from(listing), sealed).ok()?.to_vec(),
            )
            .ok()
        };
        open().ok_or_else(|| {
            Error::invalid("after", format!("it is not the `next` of a page of {listing}"))
        })
    }
}
