use std::path::PathBuf;

use anyhow::Result;
use latchq_node::credentials::{self, Role};
use serde_json::json;

use crate::Global;
use crate::output::{Consent, advise, or_dash, say, table};

const COPY_ADVICE: &str = "Copy tokens.json to every node that has its own directory; each reloads it within a second.";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a CA, node certificates, and the tokens admin and app; it keeps whatever DIR already has
    Init {
        dir: PathBuf,
        /// The nodes' names
        #[arg(long, value_delimiter = ',', default_value = "n1,n2,n3")]
        nodes: Vec<String>,
        /// A host name or IP address by which clients reach the nodes, besides loopback and their names
        #[arg(long = "host", value_name = "HOST", value_delimiter = ',')]
        hosts: Vec<String>,
        /// Replace these nodes' certificates; the new ones keep the old ones' hosts
        #[arg(long)]
        renew: bool,
    },
    /// Make a token, in DIR/NAME.token
    Token {
        dir: PathBuf,
        name: String,
        /// publish, consume, operate or read-only; may be repeated
        #[arg(long = "role", value_name = "ROLE", value_delimiter = ',', required = true)]
        roles: Vec<Role>,
        /// Reach only the queues, topics and named latches whose names start with this; may be repeated
        #[arg(long = "prefix", value_name = "PREFIX")]
        prefixes: Vec<String>,
    },
    /// Revoke a token
    Revoke {
        dir: PathBuf,
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// List the tokens, without their secrets
    List { dir: PathBuf },
}

pub fn run(global: &Global, command: Command) -> Result<()> {
    match command {
        Command::Init {
            dir,
            nodes,
            hosts,
            renew,
        } => {
            let written = credentials::init(&dir, &nodes, &hosts, renew)?;
            global.print(&json!({ "written": written }), || {
                for path in &written {
                    say!("wrote {}", path.display());
                }
            })?;
            if written.is_empty() {
                advise!(
                    "{} has all of that already; --renew replaces the nodes' certificates.",
                    dir.display()
                );
            } else {
                advise!(
                    "A node needs ca.pem, tokens.json and its own .pem and .key. \
                     A client needs ca.pem and a token. Keep ca.key apart."
                );
            }
        }
        Command::Token {
            dir,
            name,
            roles,
            prefixes,
        } => {
            let path = credentials::add_token(&dir, &name, &roles, &prefixes)?;
            global.print(&json!({ "written": [path] }), || say!("wrote {}", path.display()))?;
            advise!("{COPY_ADVICE}");
        }
        Command::Revoke { dir, name, consent } => {
            consent.ask(format_args!("Revoke token {name}?"))?;
            credentials::revoke_token(&dir, &name)?;
            global.print(&json!({ "revoked": name }), || say!("revoked {name}"))?;
            advise!("{COPY_ADVICE}");
        }
        Command::List { dir } => {
            let tokens = credentials::tokens(&dir)?;
            let rows = tokens.iter().map(|token| {
                let roles: Vec<_> = token.roles.iter().map(|role| role.word()).collect();
                [
                    token.name.clone(),
                    roles.join(", "),
                    or_dash((!token.prefixes.is_empty()).then(|| token.prefixes.join(", "))),
                ]
            });
            let json: Vec<_> = tokens
                .iter()
                .map(|token| json!({ "name": token.name, "roles": token.roles, "prefixes": token.prefixes }))
                .collect();
            global.print(&json, || {
                table(["TOKEN", "ROLES", "PREFIXES"], rows, "There are no tokens.")
            })?;
        }
    }
    Ok(())
}
