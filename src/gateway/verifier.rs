//! How the gateway verifies a site.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::authority::{HTTP_1_1, cryptography};
use crate::Result;
use crate::error::Context;

/// The usual verifier, but that it accepts a site whose certificate is itself one of the roots, as OpenSSL does.
/// That is what `openssl req -x509` makes.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    roots: Vec<CertificateDer<'static>>,
}

type Checked<T> = Result<T, rustls::Error>;

/// `roots` are in DER.
pub fn client(roots: Vec<Vec<u8>>) -> Result<ClientConfig> {
    let (roots, mut store): (Vec<_>, _) =
        (roots.into_iter().map(CertificateDer::from).collect(), RootCertStore::empty());
    store.add_parsable_certificates(roots.iter().cloned());
    let usual = WebPkiServerVerifier::builder_with_provider(store.into(), cryptography()).build();
    let usual =
        usual.context("this host trusts no authority").map_err(|error| error.mend("give --net-ca"))?;
    let mut client = ClientConfig::builder_with_provider(cryptography())
        .with_safe_default_protocol_versions()
        .context("cannot set up TLS")?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { usual, roots }))
        .with_no_client_auth();
    client.alpn_protocols = vec![HTTP_1_1.into()];
    Ok(client)
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Checked<ServerCertVerified> {
        match self.usual.verify_server_cert(own, chain, name, ocsp, now) {
            // Its dates have been checked by the time of this error, and its name has not.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(why)))
                if why.to_string() == "CaUsedAsEndEntity" =>
            {
                if !self.roots.contains(own) {
                    return Err(CertificateError::UnknownIssuer.into());
                }
                verify_server_name(&own.try_into()?, name).map(|()| ServerCertVerified::assertion())
            }
            verified => verified,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        self.usual.verify_tls12_signature(message, own, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        self.usual.verify_tls13_signature(message, own, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::*;

    #[test]
    fn a_root_stands_for_a_site_only_with_its_name_and_within_its_dates() {
        let [trusted, expired, stranger] = [4000, 2000, 4000].map(|until| {
            let mut parameters = CertificateParams::new(["a.test".into()]).unwrap();
            (parameters.is_ca, parameters.not_after) =
                (IsCa::Ca(BasicConstraints::Unconstrained), date_time_ymd(until, 1, 1));
            parameters.self_signed(&KeyPair::generate().unwrap()).unwrap().der().clone()
        });
        let (roots, mut store) = (vec![trusted.clone(), expired.clone()], RootCertStore::empty());
        store.add_parsable_certificates(roots.clone());
        let usual =
            WebPkiServerVerifier::builder_with_provider(store.into(), cryptography()).build().unwrap();
        let verifier = Verifier { usual, roots };
        let cases = [(&trusted, "a.test"), (&trusted, "b.test"), (&expired, "a.test"), (&stranger, "a.test")];
        let verified = cases.map(|(own, name)| {
            verifier.verify_server_cert(own, &[], &name.try_into().unwrap(), &[], UnixTime::now()).is_ok()
        });
        assert_eq!(verified, [true, false, false, false]);
    }
}
