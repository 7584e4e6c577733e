//! The calls that take URLs, and acknowledge them once they are stored.
//!
//! The messages of a stream that have arrived are stored together, as one *group*. A call has two groups under way at most,
//! and reads no more until the client has taken their acknowledgements.

use std::ops::Range;
use std::sync::{Arc, Once};

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt};
use tokio::sync::Mutex;
use tonic::{Status, Streaming};

use super::api::ack_message::Status as AckStatus;
use super::api::{AckMessage, BatchAck, DiscoveredBatch, UrlItem};
use super::keeper::Keeper;
use super::messages::{put_of_discovered, put_of_item};
use crate::catalog::{Put, PutOutcome, Rejection};
use crate::normalize::without_login;

/// A group ends with the message that takes it past one of these.
const GROUP_BYTES: usize = 256 << 10;
const GROUP_MESSAGES: usize = 1024;
const GROUPS_UNDER_WAY: usize = 2;
/// More URLs than this are stored in several turns, and other calls come between.
const PUTS_PER_TURN: usize = 4096;
const URL_LETTERS_SHOWN: usize = 100;

/// A message with URLs.
pub(super) trait PutMessage: prost::Message + 'static {
    type Ack: Send;

    /// Adds its URLs to `puts`, and returns the id for its acknowledgement.
    fn unpack(self, puts: &mut Vec<Put>) -> String;
    fn ack(id: String, outcomes: &[PutOutcome]) -> Self::Ack;
}

impl PutMessage for UrlItem {
    type Ack = AckMessage;

    fn unpack(self, puts: &mut Vec<Put>) -> String {
        let put = puts.push_mut(put_of_item(self.item));
        if self.id.is_empty() { put.url.clone() } else { self.id }
    }

    fn ack(id: String, outcomes: &[PutOutcome]) -> AckMessage {
        AckMessage { id, status: status_of(outcomes[0]), reason: reason_for(outcomes[0]).unwrap_or_default() }
    }
}

impl PutMessage for DiscoveredBatch {
    type Ack = BatchAck;

    fn unpack(self, puts: &mut Vec<Put>) -> String {
        puts.extend(self.items.into_iter().map(put_of_discovered));
        self.id
    }

    fn ack(id: String, outcomes: &[PutOutcome]) -> BatchAck {
        BatchAck { id, statuses: outcomes.iter().copied().map(status_of).collect() }
    }
}

/// An acknowledgement for each of `messages`, in their order.
pub(super) fn acknowledge<M: PutMessage>(
    keeper: Keeper,
    messages: Streaming<M>,
) -> BoxStream<'static, Result<M::Ack, Status>> {
    // Each group is unpacked while the one before it is stored, and is stored only if that was. Otherwise a page might
    // be completed without its links.
    let last_result = Arc::new(Mutex::new(Ok(())));
    let stored = groups(messages).map(move |group| {
        let (keeper, last_result) = (keeper.clone(), last_result.clone());
        async move {
            let (puts, messages) = unpack(group?);
            let mut last_result = last_result.lock().await;
            last_result.clone()?;
            let outcomes = store(&keeper, puts).await.inspect_err(|status| *last_result = Err(status.clone()))?;
            Ok::<_, Status>(messages.into_iter().map(move |(id, places)| Ok(M::ack(id, &outcomes[places]))))
        }
    });
    stored.buffered(GROUPS_UNDER_WAY).map_ok(stream::iter).try_flatten().boxed()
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

/// The puts of a group, and for each message its id and where its URLs are among them.
fn unpack<M: PutMessage>(group: Vec<M>) -> (Vec<Put>, Vec<(String, Range<usize>)>) {
    let mut puts = Vec::new();
    let mut messages = Vec::with_capacity(group.len());
    for message in group {
        let start = puts.len();
        let id = message.unpack(&mut puts);
        messages.push((id, start..puts.len()));
    }
    (puts, messages)
}

/// Makes the changes in order, and tells what each has done.
pub(super) async fn store(keeper: &Keeper, puts: Vec<Put>) -> Result<Vec<PutOutcome>, Status> {
    let puts = Arc::new(puts);
    let mut outcomes = Vec::with_capacity(puts.len());
    while outcomes.len() < puts.len() {
        let (puts, start) = (puts.clone(), outcomes.len());
        let end = puts.len().min(start + PUTS_PER_TURN);
        outcomes.append(&mut keeper.call(move |catalog| catalog.put(&puts[start..end])).await?);
    }
    log(&puts, &outcomes);
    Ok(outcomes)
}

/// The number of an [`AckStatus`].
pub(super) fn status_of(outcome: PutOutcome) -> i32 {
    if outcome == PutOutcome::Stored { AckStatus::Ok.into() } else { AckStatus::Skipped.into() }
}

fn reason_for(outcome: PutOutcome) -> Option<String> {
    match outcome {
        PutOutcome::Stored | PutOutcome::Duplicate => None,
        PutOutcome::StoredWithoutMetadata => {
            Some(format!("{}, so only its date was stored and its lease ended", Rejection::MetadataTooLong))
        }
        PutOutcome::Rejected(why) => Some(why.to_string()),
    }
}

/// Other programs' clients do not know the field for a reason, so that goes to the server's log too.
fn log(puts: &[Put], outcomes: &[PutOutcome]) {
    static FIRST_REASON: Once = Once::new();
    for (put, &outcome) in puts.iter().zip(outcomes) {
        let Some(reason) = reason_for(outcome) else { continue };
        let shown = || String::from_iter(without_login(&put.url).chars().take(URL_LETTERS_SHOWN));
        tracing::info!("rejected `{}`: {reason}", shown());
        FIRST_REASON.call_once(|| tracing::warn!("`{}` was skipped: {reason}; -v shows each such URL", shown()));
    }
    if !puts.is_empty() {
        let stored = outcomes.iter().filter(|&&outcome| outcome == PutOutcome::Stored).count();
        tracing::info!("put: {stored} stored, {} skipped", puts.len() - stored);
    }
}
