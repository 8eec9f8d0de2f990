//! The certificate authority of one sandbox. Its key is only ever in the memory of the front and the gateway.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, SignatureAlgorithm,
};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::Context;

/// The only protocol that is offered, to the guest and to sites.
pub const HTTP_1_1: &[u8] = b"http/1.1";

/// These keys last for one run and never leave the machine, and a larger curve would slow each connection.
const SIGNATURE: &SignatureAlgorithm = &rcgen::PKCS_ECDSA_P256_SHA256;

#[derive(Clone, Serialize, Deserialize)]
pub struct Authority {
    /// In PKCS #8.
    key: Vec<u8>,
}

impl Authority {
    /// Returns a new authority, with its certificate.
    pub fn generate() -> Result<(Self, rcgen::Certificate)> {
        let cannot = "cannot make the sandbox's certificate authority";
        let key = KeyPair::generate_for(SIGNATURE).context(cannot)?;
        let certificate = own_parameters().self_signed(&key).context(cannot)?;
        Ok((Self { key: key.serialize_der() }, certificate))
    }

    /// What it takes to answer the guest as `host`, which is a name or an address.
    pub(super) fn server_for(&self, host: &str) -> Result<ServerConfig> {
        let cannot = "cannot make a certificate";
        let issuer = Issuer::new(own_parameters(), KeyPair::try_from(&self.key[..]).context(cannot)?);
        let mut parameters = CertificateParams::new([host.to_owned()]).context(cannot)?;
        parameters.distinguished_name = named("fumehood gateway");
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python's strict verification asks for it.
        parameters.use_authority_key_identifier_extension = true;
        // The serial number follows from the key, and browsers refuse one that is used twice.
        let key = KeyPair::generate_for(SIGNATURE).context(cannot)?;
        let certificate = parameters.signed_by(&key, &issuer).context(cannot)?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let mut server = ServerConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(vec![certificate.into()], key))
            .context(cannot)?;
        server.alpn_protocols = vec![HTTP_1_1.into()];
        // Resumption would keep something for each of the guest's connections.
        server.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        server.send_tls13_tickets = 0;
        Ok(server)
    }
}

/// Named each time, since the default belongs to the program that embeds fumehood.
#[expect(deprecated, reason = "the provider with post-quantum key exchange needs a large C library")]
pub fn cryptography() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn own_parameters() -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name = named("fumehood sandbox authority");
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    parameters
}

fn named(common_name: &str) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(DnType::CommonName, common_name);
    name
}
