//! What all pages of a run share for being rendered.

use super::page_network::CodeCache;
use crate::Settings;
use crate::error::Result;
use crate::render::Renderer;

pub(super) struct RenderKit {
    pub renderer: Renderer,
    pub cache: CodeCache,
    pub retries: u32,
}

impl RenderKit {
    /// `None` if no host is rendered.
    pub fn new(settings: &Settings) -> Result<Option<Self>> {
        if !settings.may_render() {
            return Ok(None);
        }
        Ok(Some(Self {
            renderer: Renderer::new(settings)?,
            cache: CodeCache::new(settings),
            retries: settings.retries,
        }))
    }
}
