//! The API's login: one token, which each call sends as `authorization: Bearer TOKEN`.

use std::env::{self, VarError};

use subtle::ConstantTimeEq;
use tonic::service::Interceptor;
use tonic::{Request, Status};

pub(crate) const TOKEN_VARIABLE: &str = "CRAWLER_API_TOKEN";

/// Lets in the calls that have the token, or all if there is none.
#[derive(Clone)]
pub(crate) struct Login {
    token: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{TOKEN_VARIABLE} may hold only ASCII letters, digits and signs; make one with `openssl rand -hex 32`")]
pub(crate) struct UnsendableToken;

impl Login {
    pub fn from_environment() -> Result<Self, UnsendableToken> {
        let text = match env::var(TOKEN_VARIABLE) {
            Err(VarError::NotUnicode(_)) => return Err(UnsendableToken),
            text => text.unwrap_or_default(),
        };
        // A token that comes from a file often ends in a newline.
        let token = text.trim();
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(UnsendableToken);
        }
        Ok(Self { token: Some(token.to_owned()).filter(|token| !token.is_empty()) })
    }

    pub fn has_token(&self) -> bool {
        self.token.is_some()
    }
}

impl Interceptor for Login {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        let Some(token) = &self.token else { return Ok(request) };
        let header = request.metadata().get("authorization").and_then(|value| value.to_str().ok());
        let sent = header
            .and_then(|header| header.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        if sent.is_some_and(|(_, sent)| sent.as_bytes().ct_eq(token.as_bytes()).into()) {
            return Ok(request);
        }
        Err(Status::unauthenticated(format!("send the server's {TOKEN_VARIABLE} as `authorization: Bearer TOKEN`")))
    }
}
