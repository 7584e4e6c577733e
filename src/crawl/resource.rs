//! One request for something that a page asks for while it is rendered.

use std::time::SystemTime;

use super::dispatch::{Missing, ResourceAnswer, ResourceProgress, Rules, WantedResource};
use super::lanes;
use super::visit::Visitor;
use crate::error::Result;
use crate::fetch::{Arrival, ErrorKind, Failure, Resource, decode, is_transient_status};
use crate::output::Exchange;
use crate::policy::Policy;

impl From<Failure> for Missing {
    fn from(failure: Failure) -> Self {
        Self { may_pass: failure.kind.is_transient(), why: failure.to_string() }
    }
}

impl Visitor {
    /// The page gets the resource, and the dispatcher the answer. The error is this machine's, and stops the crawl.
    pub async fn fetch_resource(
        &self,
        wanted: &WantedResource,
        rules: Option<Rules>,
        policy: &Policy,
        arrival: Option<Arrival<impl FnOnce()>>,
    ) -> Result<ResourceAnswer> {
        let mut answer = ResourceAnswer::default();
        _ = wanted.progress.send(ResourceProgress::Started);
        tokio::select! {
            result = self.receive_resource(wanted, rules, policy, arrival, &mut answer) => wanted.end(result?),
            () = wanted.progress.closed() => {}
        }
        Ok(answer)
    }

    async fn receive_resource(
        &self,
        WantedResource { request, .. }: &WantedResource,
        rules: Option<Rules>,
        policy: &Policy,
        arrival: Option<Arrival<impl FnOnce()>>,
        answer: &mut ResourceAnswer,
    ) -> Result<Result<(Resource, usize), Missing>> {
        if let Some(rules) = rules
            && let Some(rule) = self.check_rules(rules, request.url.clone()).await?
        {
            return Ok(Err(Missing::refused(format!("robots.txt forbids it, on {rule}"))));
        }
        let started_at = SystemTime::now();
        let mut response = match self.fetcher.get_resource(request, policy, arrival).await {
            Ok(response) => response,
            Err(failure) => return Ok(Err(failure.into())),
        };
        let (status, limit) = (response.status(), self.reader.max_body);
        answer.status = Some(status);
        answer.retry_after = response.retry_after().filter(|_| is_transient_status(status));
        let body = self.fetcher.receive(&mut response, limit).await?;
        if let Some(failure) = body.failure.clone().filter(|_| status < 300) {
            return Ok(Err(failure.into()));
        }
        let turn = lanes::enter(&self.lanes.selectors).await;
        let raw = body.load()?;
        let (attacher, request_headers) = (self.attacher, self.fetcher.common_headers().clone());
        let read = move || {
            let mut attachments = Default::default();
            // An error that passes would hide the resource in a replay.
            if !is_transient_status(status) {
                let exchange = Exchange {
                    started_at,
                    request_headers: &request_headers,
                    response: &response,
                    body: &raw,
                    failure: None,
                };
                attacher.attach(&exchange, &mut attachments);
            }
            (decode(raw, &response.codings(), limit), response.headers().clone(), attachments)
        };
        let Ok(((decoded, headers, attachments), _turn)) = lanes::run_in(turn, read).await else {
            return Ok(Err(Failure::new(ErrorKind::Decode, "it could not be read").into()));
        };
        answer.attachments = attachments;
        Ok(match decoded {
            Ok(decoded) if decoded.complete || status >= 300 => {
                Ok((Resource { status, headers, body: decoded.bytes }, body.len()))
            }
            Ok(_) => Err(Missing::refused("it is larger than --max-body".into())),
            Err(failure) => Err(failure.into()),
        })
    }
}
