//! The console's page, scripts and styles. They are served as they are written, with no build step.

#[derive(rust_embed::Embed)]
#[folder = "assets"]
pub struct Assets;
