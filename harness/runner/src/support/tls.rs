//! The TLS implementation of all of warmcheck's clients.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, KeyProvider};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::{Signer, SigningKey};
use rustls::{Error, SignatureAlgorithm, SignatureScheme};

/// Selects the TLS implementation that testcontainers already links.
pub fn install() {
    // An error only means that it is installed already.
    let _ = CryptoProvider { key_provider: &AnyCertificate, ..ring() }.install_default();
}

fn ring() -> CryptoProvider {
    #[expect(deprecated, reason = "the alternative would link a second TLS library")]
    rustls::crypto::ring::default_provider()
}

/// Loads a client's key so that rustls leaves its certificate for the server to judge, as kubectl does.
///
/// rustls parses our own certificate only to compare it with the key's public half, and refuses the
/// version 1 that `openssl x509 -req` makes. It skips that for a key that does not tell its public half.
#[derive(Debug)]
struct AnyCertificate;

impl KeyProvider for AnyCertificate {
    fn load_private_key(&self, der: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, Error> {
        Ok(Arc::new(PrivateHalf(ring().key_provider.load_private_key(der)?)))
    }
}

#[derive(Debug)]
struct PrivateHalf(Arc<dyn SigningKey>);

impl SigningKey for PrivateHalf {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        self.0.choose_scheme(offered)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.0.algorithm()
    }
}
