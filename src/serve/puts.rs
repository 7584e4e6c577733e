//! The two calls that take a stream of URLs, and acknowledge them once they are stored.
//!
//! The messages that have arrived are stored together, as one *group*. A call has two groups under way at most, and reads
//! no more until the client has taken their acknowledgements.

use std::sync::Once;

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt};
use tonic::{Status, Streaming};

use super::api::ack_message::Status as AckStatus;
use super::api::{AckMessage, BatchAck, DiscoveredBatch, UrlItem};
use super::keeper::Keeper;
use super::messages::{put_of_discovered, put_of_item};
use crate::catalog::{Put, PutOutcome};
use crate::normalize::without_login;

/// A group ends with the message that takes it past one of these.
const GROUP_BYTES: usize = 256 << 10;
const GROUP_MESSAGES: usize = 1024;
const GROUPS_UNDER_WAY: usize = 2;
const URL_LETTERS_SHOWN: usize = 100;

/// A message with URLs.
pub(super) trait PutMessage: prost::Message + 'static {
    type Ack: Send;

    /// Adds its URLs to `puts`, and returns the id for its acknowledgement.
    fn unpack(self, puts: &mut Vec<Put>) -> String;
    fn ack(id: String, statuses: &[AckStatus]) -> Self::Ack;
}

impl PutMessage for UrlItem {
    type Ack = AckMessage;

    fn unpack(self, puts: &mut Vec<Put>) -> String {
        let put = puts.push_mut(put_of_item(self.item));
        if self.id.is_empty() { put.url.clone() } else { self.id }
    }

    fn ack(id: String, statuses: &[AckStatus]) -> AckMessage {
        AckMessage { id, status: statuses[0].into() }
    }
}

impl PutMessage for DiscoveredBatch {
    type Ack = BatchAck;

    fn unpack(self, puts: &mut Vec<Put>) -> String {
        puts.extend(self.items.into_iter().map(put_of_discovered));
        self.id
    }

    fn ack(id: String, statuses: &[AckStatus]) -> BatchAck {
        BatchAck { id, statuses: statuses.iter().map(|&status| status.into()).collect() }
    }
}

/// An acknowledgement for each of `messages`, in their order.
pub(super) fn acknowledge<M: PutMessage>(
    keeper: Keeper,
    messages: Streaming<M>,
) -> BoxStream<'static, Result<M::Ack, Status>> {
    let stored = groups(messages).map(move |group| {
        let acks = group.map(|group| store(&keeper, group));
        async move { acks?.await }
    });
    stored.buffered(GROUPS_UNDER_WAY).map_ok(|acks| stream::iter(acks).map(Ok)).try_flatten().boxed()
}

/// An error comes after the messages that went before it.
fn groups<M: PutMessage>(messages: Streaming<M>) -> impl Stream<Item = Result<Vec<M>, Status>> {
    stream::unfold(Box::pin(messages.peekable()), async |mut messages| {
        let first = match messages.next().await? {
            Ok(first) => first,
            Err(status) => return Some((Err(status), messages)),
        };
        let mut bytes = first.encoded_len();
        let mut group = vec![first];
        while bytes < GROUP_BYTES
            && group.len() < GROUP_MESSAGES
            && let Some(Some(Ok(message))) = messages.as_mut().next_if(Result::is_ok).now_or_never()
        {
            bytes += message.encoded_len();
            group.push(message);
        }
        Some((Ok(group), messages))
    })
}

fn store<M: PutMessage>(keeper: &Keeper, group: Vec<M>) -> impl Future<Output = Result<Vec<M::Ack>, Status>> + use<M> {
    let mut puts = Vec::new();
    // Each message's id, and where its URLs are among the puts.
    let mut messages = Vec::with_capacity(group.len());
    for message in group {
        let start = puts.len();
        let id = message.unpack(&mut puts);
        messages.push((id, start..puts.len()));
    }
    let stored = keeper.call(move |catalog| Ok((catalog.put(&puts)?, puts)));
    async move {
        let (outcomes, puts) = stored.await?;
        let statuses: Vec<_> = puts.iter().zip(outcomes).map(|(put, outcome)| status_of(put, outcome)).collect();
        let taken = statuses.iter().filter(|&&status| status == AckStatus::Ok).count();
        tracing::info!("put: {taken} stored, {} skipped", statuses.len() - taken);
        Ok(messages.into_iter().map(|(id, places)| M::ack(id, &statuses[places])).collect())
    }
}

/// An acknowledgement has no room for a reason, so that goes to the server's log.
fn status_of(put: &Put, outcome: PutOutcome) -> AckStatus {
    static FIRST_REJECTION: Once = Once::new();
    match outcome {
        PutOutcome::Stored => AckStatus::Ok,
        PutOutcome::Duplicate => AckStatus::Skipped,
        PutOutcome::Rejected(why) => {
            let shown = || String::from_iter(without_login(&put.url).chars().take(URL_LETTERS_SHOWN));
            tracing::info!("rejected `{}`: {why}", shown());
            FIRST_REJECTION.call_once(|| {
                tracing::warn!("`{}` was skipped: {why}; `crawler stats` counts such URLs, and -v shows each", shown());
            });
            AckStatus::Skipped
        }
    }
}
