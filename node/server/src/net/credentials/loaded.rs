//! The credentials that a running node uses, which follow their files.

use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use latchq_machine::Time;
use tokio::sync::watch;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use tokio_rustls::rustls::{self, RootCertStore, ServerConfig};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::tokens::hash;
use super::{CA, PEER_NAME, Role, Token, read, tokens};
use crate::Error;

const RELOAD_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct Credentials {
    dir: PathBuf,
    node: String,
    /// The token of the node's own pool and embedded client. It is never written down.
    own_token: Token,
    own_secret: String,
    pub tls: watch::Sender<Arc<Tls>>,
    /// By hash.
    pub tokens: watch::Sender<HashMap<String, Arc<Token>>>,
}

pub(crate) struct Tls {
    /// The CA, the certificate and the key.
    files: [String; 3],
    pub for_clients: Arc<ServerConfig>,
    pub for_peers: Arc<ServerConfig>,
    pub to_peers: ClientTlsConfig,
    /// When its chain, or the last of its CAs, stops being valid.
    pub expires: Time,
}

pub(crate) fn is_a_nodes(certificate: &CertificateDer<'_>) -> bool {
    let name = ServerName::try_from(PEER_NAME).expect("it is a DNS name");
    ParsedCertificate::try_from(certificate)
        .is_ok_and(|parsed| rustls::client::verify_server_name(&parsed, &name).is_ok())
}

fn expiry(certificate: &CertificateDer<'_>) -> Option<Time> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    Some(Time(
        u64::try_from(parsed.validity().not_after.timestamp()).ok()? * 1000,
    ))
}

fn read_files(dir: &Path, node: &str) -> Result<[String; 3], Error> {
    Ok([
        read(&dir.join(CA))?,
        read(&dir.join(format!("{node}.pem")))?,
        read(&dir.join(format!("{node}.key")))?,
    ])
}

impl Tls {
    fn new(files: [String; 3], dir: &Path, node: &str) -> Result<Arc<Tls>, Error> {
        let unusable = |cause| {
            Error::credentials(format!(
                "cannot use {node}.pem, {node}.key and {CA} in {}: {cause}",
                dir.display()
            ))
        };
        Tls::parse(files).map(Arc::new).map_err(unusable)
    }

    fn parse(files: [String; 3]) -> Result<Tls, Box<dyn std::error::Error>> {
        let [ca, certificate, key] = &files;
        let certificates = |pem: &str| CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
        let chain = certificates(certificate)?;
        let mut roots = RootCertStore::empty();
        certificates(ca)?.into_iter().try_for_each(|root| roots.add(root))?;
        // The parser's own error may quote the key.
        let private = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .map_err(|_| "the key is not an unencrypted PEM private key")?;
        #[expect(
            deprecated,
            reason = "ring lacks only post-quantum key exchange, and needs no long C build"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;

        // What peers would refuse is better found here.
        let (own, intermediates) = chain.split_first().ok_or("there is no certificate")?;
        verifier.verify_client_cert(own, intermediates, UnixTime::now())?;
        if !is_a_nodes(own) {
            return Err(format!("the certificate lacks the DNS name {PEER_NAME}").into());
        }
        let last_ca = certificates(ca)?.iter().filter_map(expiry).max();
        let expires = chain
            .iter()
            .filter_map(expiry)
            .chain(last_ca)
            .min()
            .ok_or("the certificate has no dates")?;
        let server = |verifier, protocols: &[&[u8]]| {
            let builder =
                ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
            let mut config = builder
                .with_client_cert_verifier(verifier)
                .with_single_cert(chain.clone(), private.clone_key())?;
            config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
            Ok::<_, rustls::Error>(Arc::new(config))
        };
        let to_peers = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(ca))
            .identity(Identity::from_pem(certificate, key));
        let to_peers = to_peers.domain_name(PEER_NAME).timeout(Duration::from_secs(3));
        Ok(Tls {
            for_clients: server(WebPkiClientVerifier::no_client_auth(), &[b"h2", b"http/1.1"])?,
            for_peers: server(verifier, &[b"h2"])?,
            to_peers,
            expires,
            files,
        })
    }
}

impl Credentials {
    pub fn load(dir: &Path, node: &str) -> Result<Arc<Credentials>, Error> {
        let tls = watch::Sender::new(Tls::new(read_files(dir, node)?, dir, node)?);
        let key = dir.join(format!("{node}.key"));
        if key.metadata().is_ok_and(|file| file.permissions().mode() & 0o004 != 0) {
            tracing::warn!("any user can read {}; chmod 600 it", key.display());
        }
        let (own_token, own_secret) = Token::generate(node, &[Role::Operate], &[]);
        let credentials = Credentials {
            dir: dir.to_owned(),
            node: node.to_owned(),
            own_token,
            own_secret,
            tls,
            tokens: watch::Sender::default(),
        };
        credentials.reload_tokens()?;
        Ok(Arc::new(credentials))
    }

    pub fn own_secret(&self) -> &str {
        &self.own_secret
    }

    pub fn find(&self, secret: &str) -> Option<Arc<Token>> {
        self.tokens.borrow().get(&hash(secret)).cloned()
    }

    /// Returns whether they changed.
    fn reload_tokens(&self) -> Result<bool, Error> {
        let all = tokens(&self.dir)?.into_iter().chain([self.own_token.clone()]);
        let all: HashMap<_, _> = all.map(|token| (token.sha256.clone(), Arc::new(token))).collect();
        let changed = *self.tokens.borrow() != all;
        if changed {
            self.tokens.send_replace(all);
        }
        Ok(changed)
    }

    fn reload_tls(&self) -> Result<bool, Error> {
        let files = read_files(&self.dir, &self.node)?;
        if self.tls.borrow().files == files {
            return Ok(false);
        }
        self.tls.send_replace(Tls::new(files, &self.dir, &self.node)?);
        Ok(true)
    }

    /// Files that cannot be used leave the old ones in force. Tokens and certificates do not hold each other up.
    pub async fn keep_current(self: Arc<Self>) -> Result<(), Error> {
        let mut complaints = [String::new(), String::new()];
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let reloads = [("tokens", self.reload_tokens()), ("certificates", self.reload_tls())];
            for ((what, reloaded), complaint) in reloads.into_iter().zip(&mut complaints) {
                match &reloaded {
                    Ok(true) => tracing::info!("reloaded the {what}"),
                    Err(error) if error.to_string() != *complaint => {
                        tracing::warn!("the {what} stay as they were: {error}")
                    }
                    _ => {}
                }
                *complaint = reloaded.err().map(|error| error.to_string()).unwrap_or_default();
            }
        }
    }
}
