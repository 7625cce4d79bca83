//! Making the CA and the nodes' certificates.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use x509_parser::extensions::GeneralName;

use super::tokens::TOKENS;
use super::{CA, PEER_NAME, Role, add_token, check_file_name, read, write_private};
use crate::Error;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const CA_DAYS: u32 = 20 * 365;
const NODE_DAYS: u32 = 3 * 365;

fn params(common_name: &str, names: Vec<String>, days: u32) -> Result<CertificateParams, Error> {
    let mut params = CertificateParams::new(names)
        .map_err(|error| Error::credentials(format!("a host name is not valid: {error}")))?;
    let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    params.not_before = now - DAY;
    params.not_after = now + DAY * days;
    params.distinguished_name.push(DnType::CommonName, common_name);
    Ok(params)
}

/// The host names and addresses that a certificate is valid for. A renewal that dropped one would lock clients out.
fn names_in(certificate: &Path) -> Option<Vec<String>> {
    let (_, pem) = x509_parser::pem::parse_x509_pem(read(certificate).ok()?.as_bytes()).ok()?;
    let parsed = pem.parse_x509().ok()?;
    let names = parsed
        .subject_alternative_name()
        .ok()??
        .value
        .general_names
        .iter()
        .filter_map(|name| match *name {
            GeneralName::DNSName(host) => Some(host.to_owned()),
            GeneralName::IPAddress(&[a, b, c, d]) => Some(IpAddr::from([a, b, c, d]).to_string()),
            GeneralName::IPAddress(bytes) => Some(IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_string()),
            _ => None,
        });
    Some(names.collect())
}

/// Makes whatever `dir` lacks of a CA, a certificate for each node, and the tokens `admin` and `app`. With `renew` it
/// replaces the nodes' certificates. They are valid for loopback, the node's name, `hosts` and whatever they were
/// valid for before. Returns the new files.
pub fn init(dir: &Path, nodes: &[String], hosts: &[String], renew: bool) -> Result<Vec<PathBuf>, Error> {
    nodes.iter().try_for_each(|node| check_file_name("node", node))?;
    latchq_store::make_private_directory(dir)
        .map_err(|error| Error::credentials(format!("cannot make {}: {error}", dir.display())))?;
    for (kept, lost) in [("ca.key", CA), ("admin.token", TOKENS), ("app.token", TOKENS)] {
        if dir.join(kept).exists() && !dir.join(lost).exists() {
            return Err(Error::credentials(format!(
                "{} has {kept} but no {lost}; copy {lost} there from a node",
                dir.display()
            )));
        }
    }
    let mut written = Vec::new();
    let mut write_pair = |name: &str, key: &KeyPair, certificate: String| {
        let paths = ["key", "pem"].map(|extension| dir.join(format!("{name}.{extension}")));
        write_private(&paths[0], &key.serialize_pem())?;
        write_private(&paths[1], &certificate).map(|()| written.extend(paths))
    };

    let mut authority = params("latchq CA", Vec::new(), CA_DAYS)?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    if !dir.join(CA).exists() {
        let key = KeyPair::generate().map_err(Error::credentials)?;
        write_pair(
            "ca",
            &key,
            authority.self_signed(&key).map_err(Error::credentials)?.pem(),
        )?;
    }
    for node in nodes
        .iter()
        .filter(|node| renew || !dir.join(format!("{node}.pem")).exists())
    {
        let no_key = |_| {
            Error::credentials(format!(
                "{} has no ca.key, so it cannot issue a certificate for {node}",
                dir.display()
            ))
        };
        let signer = KeyPair::from_pem(&read(&dir.join("ca.key")).map_err(no_key)?).map_err(Error::credentials)?;
        let names = [PEER_NAME, "localhost", "127.0.0.1", "::1", node]
            .map(str::to_owned)
            .into_iter()
            .chain(hosts.iter().cloned())
            .chain(names_in(&dir.join(format!("{node}.pem"))).unwrap_or_default());
        let mut own = params(node, BTreeSet::from_iter(names).into_iter().collect(), NODE_DAYS)?;
        own.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        own.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().map_err(Error::credentials)?;
        let certificate = own
            .signed_by(&key, &Issuer::from_params(&authority, signer))
            .map_err(Error::credentials)?
            .pem();
        write_pair(node, &key, certificate)?;
    }
    if !dir.join(TOKENS).exists() {
        written.push(add_token(dir, "admin", &[Role::Operate], &[])?);
        written.push(add_token(dir, "app", &[Role::Publish, Role::Consume], &[])?);
        written.push(dir.join(TOKENS));
    }
    Ok(written)
}
