//! Certificates and revocation lists, in PEM. A pair is a certificate and its key.

use openssl::{
    asn1::Asn1Time,
    bn::BigNum,
    hash::MessageDigest,
    pkey::PKey,
    x509::{X509, X509Builder, X509NameBuilder},
};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer, DnType,
    IsCa, KeyIdMethod, KeyPair, RevokedCertParams, date_time_ymd,
};

/// Of every certificate that [`Authority::issue`] makes.
pub const SERIAL: u64 = 7;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

fn named(common_name: &str, alternatives: &[&str]) -> CertificateParams {
    let alternatives: Vec<String> = alternatives.iter().map(|name| (*name).to_owned()).collect();
    let mut params: CertificateParams = CertificateParams::new(alternatives).unwrap();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params: CertificateParams = named(name, &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn pair(&self) -> (String, String) {
        (self.pem(), self.0.key().serialize_pem())
    }

    pub fn issue(&self, common_name: &str, alternatives: &[&str]) -> (String, String) {
        self.sign(named(common_name, alternatives))
    }

    pub fn issue_expired(&self, name: &str) -> (String, String) {
        let mut params: CertificateParams = named(name, &[name]);
        params.not_after = date_time_ymd(2001, 1, 1);
        self.sign(params)
    }

    fn sign(&self, mut params: CertificateParams) -> (String, String) {
        params.serial_number = Some(SERIAL.into());
        let key: KeyPair = KeyPair::generate().unwrap();
        (params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }

    /// X.509 version 1, which `openssl x509 -req` makes when it is given no extensions.
    pub fn issue_version_1(&self, name: &str) -> (String, String) {
        let key: String = KeyPair::generate().unwrap().serialize_pem();
        let private = |pem: &str| PKey::private_key_from_pem(pem.as_bytes()).unwrap();
        let mut subject: X509NameBuilder = X509NameBuilder::new().unwrap();
        subject.append_entry_by_text("CN", name).unwrap();
        let mut builder: X509Builder = X509Builder::new().unwrap();
        builder
            .set_serial_number(&BigNum::from_u32(1).unwrap().to_asn1_integer().unwrap())
            .unwrap();
        builder.set_subject_name(&subject.build()).unwrap();
        builder.set_issuer_name(self.parsed().subject_name()).unwrap();
        builder.set_not_before(&Asn1Time::from_unix(0).unwrap()).unwrap();
        builder.set_not_after(&Asn1Time::days_from_now(2).unwrap()).unwrap();
        builder.set_pubkey(&private(&key)).unwrap();
        builder.sign(&private(&self.pair().1), MessageDigest::sha256()).unwrap();
        let certificate: X509 = builder.build();
        assert_eq!(certificate.version(), 0);
        (String::from_utf8(certificate.to_pem().unwrap()).unwrap(), key)
    }

    pub fn revoke(&self, serial: u64) -> String {
        let revoked: RevokedCertParams = RevokedCertParams {
            serial_number: serial.into(),
            revocation_time: date_time_ymd(2001, 1, 1),
            reason_code: None,
            invalidity_date: None,
        };
        let list: CertificateRevocationListParams = CertificateRevocationListParams {
            this_update: date_time_ymd(2001, 1, 1),
            next_update: date_time_ymd(3000, 1, 1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: vec![revoked],
            key_identifier_method: KeyIdMethod::Sha256,
        };
        list.signed_by(&self.0).unwrap().pem().unwrap()
    }

    /// The name that `openssl rehash` gives to this authority's revocation list.
    pub fn list_name(&self) -> String {
        format!("{:08x}.r0", self.parsed().subject_name_hash())
    }

    fn parsed(&self) -> X509 {
        X509::from_pem(self.pem().as_bytes()).unwrap()
    }
}
