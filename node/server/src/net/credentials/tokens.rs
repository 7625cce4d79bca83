//! Tokens. Only their hashes are stored, and a token is 256 random bits, so a fast hash is enough.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{check_file_name, read, write_private};
use crate::Error;

pub(super) const TOKENS: &str = "tokens.json";

/// What a token may do.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// Publish to queues and topics.
    Publish,
    /// Run workers; create, arrive at and watch named latches.
    Consume,
    /// Everything.
    Operate,
    /// See everything, bodies included, and change nothing.
    ReadOnly,
}

impl Role {
    /// As flags and files spell it.
    pub fn word(self) -> &'static str {
        match self {
            Role::Publish => "publish",
            Role::Consume => "consume",
            Role::Operate => "operate",
            Role::ReadOnly => "read-only",
        }
    }
}

impl FromStr for Role {
    type Err = &'static str;

    fn from_str(word: &str) -> Result<Role, Self::Err> {
        let roles = [Role::Publish, Role::Consume, Role::Operate, Role::ReadOnly];
        roles
            .into_iter()
            .find(|role| role.word() == word)
            .ok_or("the roles are publish, consume, operate and read-only")
    }
}

/// What is stored of a token.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Token {
    /// Who holds it. The latch history shows this name.
    pub name: String,
    /// What it may do.
    pub roles: Vec<Role>,
    /// If there are any, it reaches only the queues, topics and named latches whose names start with one.
    pub prefixes: Vec<String>,
    pub(crate) sha256: String,
}

impl Token {
    /// Returns the secret too.
    pub(crate) fn generate(name: &str, roles: &[Role], prefixes: &[String]) -> (Token, String) {
        let secret = format!("lq_{}", BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()));
        let sha256 = hash(&secret);
        (
            Token {
                name: name.to_owned(),
                roles: roles.to_vec(),
                prefixes: prefixes.to_vec(),
                sha256,
            },
            secret,
        )
    }
}

pub(crate) fn hash(secret: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(secret))
}

/// The tokens that a directory accepts.
pub fn tokens(dir: &Path) -> Result<Vec<Token>, Error> {
    let path = dir.join(TOKENS);
    serde_json::from_str(&read(&path)?).map_err(|error| Error::credentials(format!("{}: {error}", path.display())))
}

/// The lock keeps one change from undoing another, which could bring a revoked token back.
fn change(dir: &Path, change: impl FnOnce(&mut Vec<Token>) -> Result<(), Error>) -> Result<(), Error> {
    let locked = std::fs::File::open(dir).and_then(|directory| directory.lock().map(|()| directory));
    let _locked = locked.map_err(|error| Error::credentials(format!("cannot open {}: {error}", dir.display())))?;
    let mut all = if dir.join(TOKENS).exists() {
        tokens(dir)?
    } else {
        Vec::new()
    };
    change(&mut all)?;
    write_private(
        &dir.join(TOKENS),
        &(serde_json::to_string_pretty(&all).map_err(Error::credentials)? + "\n"),
    )
}

/// Makes a token, and returns the file that holds its secret.
pub fn add_token(dir: &Path, name: &str, roles: &[Role], prefixes: &[String]) -> Result<PathBuf, Error> {
    check_file_name("token", name)?;
    prefixes
        .iter()
        .try_for_each(|prefix| latchq_limits::check_name("prefix", prefix))
        .map_err(Error::credentials)?;
    let (token, secret) = Token::generate(name, roles, prefixes);
    let path = dir.join(format!("{name}.token"));
    change(dir, |all| {
        if all.iter().any(|other| other.name == name) {
            return Err(Error::credentials(format!(
                "there is a token called {name}; revoke it first, or choose another name"
            )));
        }
        all.push(token);
        write_private(&path, &(secret + "\n"))
    })?;
    Ok(path)
}

/// Removes a token. A node that reads this directory refuses it, and ends its streams, within a second.
pub fn revoke_token(dir: &Path, name: &str) -> Result<(), Error> {
    change(dir, |all| {
        let nearest = latchq_limits::nearest(name, all.iter().map(|token| token.name.as_str()));
        let advice = nearest.map_or("see `latchq credentials list`".to_owned(), |nearest| {
            format!("did you mean {nearest}?")
        });
        let at = all
            .iter()
            .position(|token| token.name == name)
            .ok_or_else(|| Error::credentials(format!("there is no token {name}; {advice}")))?;
        all.remove(at);
        Ok(())
    })?;
    // Its holder may have moved it away.
    let _ = std::fs::remove_file(dir.join(format!("{name}.token")));
    Ok(())
}
