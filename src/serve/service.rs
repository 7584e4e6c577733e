//! The API's calls.

use std::time::{Duration, SystemTime};

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt, future};
use tonic::{Request, Response, Status, Streaming};

use super::api::url_frontier_server::UrlFrontier;
use super::api::{
    AckMessage, Active, BatchAck, BlockQueueParams, Boolean, CountUrlParams, CrawlLimitParams, DeleteCrawlMessage,
    DiscoveredBatch, Empty, ExchangeAnswer, ExchangeRequest, GetParams, ListUrlParams, Local, LogLevelParams, Long,
    Pagination, PurgeUrlParams, QueueDelayParams, QueueList, QueueWithinCrawlParams, Stats, StringList, UrlInfo,
    UrlItem, UrlStatusRequest,
};
use super::keeper::Keeper;
use super::messages::{UrlFilter, crawl_id, crawl_name, page_size, put_of_item, queue_name};
use super::puts::{acknowledge, status_of, store};
use crate::Error;
use crate::catalog::{Catalog, Item, Listing, QueueName};
use crate::frontier::catalog::Leasing;

const SECONDS_PER_DAY: u64 = 24 * 60 * 60;

type Answer<T> = Result<Response<T>, Status>;
type Answers<T> = BoxStream<'static, Result<T, Status>>;

pub(super) struct Service {
    pub keeper: Keeper,
    pub set_log_level: fn(tracing::Level),
}

impl Service {
    /// For a call whose answer is empty.
    async fn perform(&self, work: impl FnOnce(&mut Catalog) -> Result<(), Error> + Send + 'static) -> Answer<Empty> {
        self.keeper.call(work).await?;
        Ok(Response::new(Empty {}))
    }

    /// What `take_page` gives for each page of `queue`. Other calls have their turns between two pages.
    fn pages<T: Send + 'static, F: Fn(&mut Catalog, &mut Listing) -> Result<T, Error> + Copy + Send + 'static>(
        &self,
        queue: QueueName,
        take_page: F,
    ) -> impl Stream<Item = Result<T, Status>> + use<T, F> {
        stream::try_unfold((self.keeper.clone(), Listing::of(queue)), move |(keeper, mut listing)| async move {
            if listing.has_ended() {
                return Ok(None);
            }
            let (page, rest) = keeper.call(move |catalog| Ok((take_page(catalog, &mut listing)?, listing))).await?;
            Ok(Some((page, (keeper, rest))))
        })
    }

    fn items(&self, queue: QueueName, filter: Option<UrlFilter>) -> Answers<Item> {
        let pages = self.pages(queue, |catalog, listing| catalog.list(listing));
        let items = pages.map_ok(|page| stream::iter(page).map(Ok)).try_flatten();
        items.try_filter(move |item| future::ready(filter.as_ref().is_none_or(|filter| filter.passes(item)))).boxed()
    }

    /// Other calls have their turns in the middle of a large one.
    async fn lease(&self, params: GetParams) -> Result<Vec<Item>, Status> {
        let mut call = Leasing::new(params.into());
        let mut items = Vec::new();
        while !call.has_ended() {
            let some;
            (some, call) = self.keeper.call(move |catalog| Ok((catalog.lease_some(&mut call)?, call))).await?;
            items.extend(some);
        }
        if !items.is_empty() {
            tracing::info!("leased: {}", items.len());
        }
        Ok(items)
    }

    async fn delete(&self, queue: QueueName) -> Answer<Long> {
        total_deleted(self.pages(queue, |catalog, listing| catalog.delete(listing))).await
    }
}

/// Adds up what each page has deleted. This goes on if the client hangs up, so that no deletion is left half done.
async fn total_deleted(counts: impl Stream<Item = Result<u64, Status>> + Send + 'static) -> Answer<Long> {
    let task = tokio::spawn(counts.try_fold(0, |sum, count| future::ok(sum + count)));
    let value = task.await.map_err(|error| Status::unavailable(error.to_string()))??;
    tracing::info!("deleted: {value}");
    Ok(Response::new(Long { value }))
}

#[tonic::async_trait]
impl UrlFrontier for Service {
    type PutDiscoveredStream = Answers<BatchAck>;
    type PutURLsStream = Answers<AckMessage>;
    type GetURLsStream = Answers<UrlInfo>;
    type ListURLsStream = Answers<UrlItem>;

    async fn put_discovered(&self, request: Request<Streaming<DiscoveredBatch>>) -> Answer<Answers<BatchAck>> {
        Ok(Response::new(acknowledge(self.keeper.clone(), request.into_inner())))
    }

    async fn put_ur_ls(&self, request: Request<Streaming<UrlItem>>) -> Answer<Answers<AckMessage>> {
        Ok(Response::new(acknowledge(self.keeper.clone(), request.into_inner())))
    }

    async fn get_ur_ls(&self, request: Request<GetParams>) -> Answer<Answers<UrlInfo>> {
        let items = self.lease(request.into_inner()).await?;
        Ok(Response::new(stream::iter(items).map(|item| Ok(item.into())).boxed()))
    }

    async fn exchange(&self, request: Request<ExchangeRequest>) -> Answer<ExchangeAnswer> {
        let ExchangeRequest { items, get } = request.into_inner();
        let outcomes = store(&self.keeper, items.into_iter().map(|item| put_of_item(item.item)).collect()).await?;
        let leased = match get {
            Some(params) => self.lease(params).await?,
            None => Vec::new(),
        };
        Ok(Response::new(ExchangeAnswer {
            statuses: outcomes.into_iter().map(status_of).collect(),
            leased: leased.into_iter().map(UrlInfo::from).collect(),
        }))
    }

    async fn get_url_status(&self, request: Request<UrlStatusRequest>) -> Answer<UrlItem> {
        let UrlStatusRequest { url, key, crawl_id } = request.into_inner();
        match self.keeper.call(move |catalog| catalog.find(&queue_name(crawl_id, key), &url)).await? {
            Some(item) => Ok(Response::new(item.into())),
            None => Err(Status::not_found("this queue of this crawl has no such URL")),
        }
    }

    async fn list_ur_ls(&self, request: Request<ListUrlParams>) -> Answer<Answers<UrlItem>> {
        let ListUrlParams { start, size, key, crawl_id, filter, ignore_case, .. } = request.into_inner();
        let mut passed = 0;
        let is_before_start = move |_: &Item| {
            passed += 1;
            future::ok(passed <= u64::from(start))
        };
        let items = self.items(queue_name(crawl_id, key), UrlFilter::new(filter, ignore_case));
        Ok(Response::new(items.try_skip_while(is_before_start).take(page_size(size)).map_ok(UrlItem::from).boxed()))
    }

    async fn count_ur_ls(&self, request: Request<CountUrlParams>) -> Answer<Long> {
        let CountUrlParams { key, crawl_id, filter, ignore_case, .. } = request.into_inner();
        let queue = queue_name(crawl_id, key);
        let value = match UrlFilter::new(filter, ignore_case) {
            Some(filter) => self.items(queue, Some(filter)).try_fold(0, |count, _| future::ok(count + 1)).await?,
            None => {
                let counts = self.keeper.call(move |catalog| catalog.counts(&queue)).await?;
                counts.pending + counts.completed
            }
        };
        Ok(Response::new(Long { value }))
    }

    async fn get_stats(&self, request: Request<QueueWithinCrawlParams>) -> Answer<Stats> {
        let params = request.into_inner();
        let queue = queue_name(params.crawl_id, params.key);
        let crawl_id = crawl_id(queue.crawl.clone());
        let counts = self.keeper.call(move |catalog| catalog.counts(&queue)).await?;
        Ok(Response::new(Stats {
            size: counts.pending,
            in_process: counts.leased.try_into().unwrap_or(u32::MAX),
            counts: [("completed".into(), counts.completed), ("active_queues".into(), counts.active_queues)].into(),
            number_of_queues: counts.queues,
            crawl_id,
        }))
    }

    async fn list_queues(&self, request: Request<Pagination>) -> Answer<QueueList> {
        let params = request.into_inner();
        let crawl = crawl_name(params.crawl_id);
        let crawl_id = crawl_id(crawl.clone());
        let (start, most) = (params.start as usize, page_size(params.size));
        let list = move |catalog: &mut Catalog| {
            if params.include_inactive {
                catalog.queues(&crawl, start, most)
            } else {
                catalog.active_queues(&crawl, start, most)
            }
        };
        let values = self.keeper.call(list).await?;
        Ok(Response::new(QueueList { size: values.len() as u32, values, total: 0, start: params.start, crawl_id }))
    }

    async fn list_crawls(&self, _: Request<Local>) -> Answer<StringList> {
        let names = self.keeper.call(|catalog| catalog.crawls()).await?;
        Ok(Response::new(StringList { values: names.into_iter().map(crawl_id).collect() }))
    }

    async fn list_nodes(&self, _: Request<Empty>) -> Answer<StringList> {
        Ok(Response::new(StringList { values: self.keeper.call(|catalog| catalog.servers()).await? }))
    }

    async fn set_delay(&self, request: Request<QueueDelayParams>) -> Answer<Empty> {
        let QueueDelayParams { key, delay_requestable, crawl_id, .. } = request.into_inner();
        let delay = Duration::from_secs(delay_requestable.into());
        if !key.is_empty() {
            return self.perform(move |catalog| catalog.set_delay(&queue_name(crawl_id, key), delay)).await;
        }
        let crawl = if crawl_id.is_empty() { None } else { Some(crawl_name(crawl_id)) };
        self.perform(move |catalog| catalog.set_default_delay(crawl.as_deref(), delay)).await
    }

    async fn block_queue_until(&self, request: Request<BlockQueueParams>) -> Answer<Empty> {
        let BlockQueueParams { key, time, crawl_id, .. } = request.into_inner();
        self.perform(move |catalog| catalog.block(&queue_name(crawl_id, key), time)).await
    }

    async fn set_crawl_limit(&self, request: Request<CrawlLimitParams>) -> Answer<Empty> {
        let CrawlLimitParams { key, limit, crawl_id, .. } = request.into_inner();
        let limit = if limit == 0 { None } else { Some(limit.into()) };
        self.perform(move |catalog| catalog.set_limit(&queue_name(crawl_id, key), limit)).await
    }

    async fn set_active(&self, request: Request<Active>) -> Answer<Empty> {
        let is_active = request.into_inner().state;
        self.perform(move |catalog| catalog.set_paused(!is_active)).await
    }

    async fn get_active(&self, _: Request<Local>) -> Answer<Boolean> {
        Ok(Response::new(Boolean { state: !self.keeper.call(|catalog| catalog.is_paused()).await? }))
    }

    async fn delete_queue(&self, request: Request<QueueWithinCrawlParams>) -> Answer<Long> {
        let QueueWithinCrawlParams { key, crawl_id, .. } = request.into_inner();
        // No queue has that key, and to the catalog it would mean all of them.
        if key.is_empty() {
            return Ok(Response::new(Long { value: 0 }));
        }
        self.delete(queue_name(crawl_id, key)).await
    }

    async fn delete_crawl(&self, request: Request<DeleteCrawlMessage>) -> Answer<Long> {
        self.delete(queue_name(request.into_inner().value, String::new())).await
    }

    async fn purge_ur_ls(&self, request: Request<PurgeUrlParams>) -> Answer<Long> {
        let PurgeUrlParams { key, crawl_id, days } = request.into_inner();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let until = now.saturating_sub(u64::from(days) * SECONDS_PER_DAY);
        total_deleted(self.pages(queue_name(crawl_id, key), move |catalog, listing| catalog.purge(listing, until)))
            .await
    }

    async fn set_log_level(&self, request: Request<LogLevelParams>) -> Answer<Empty> {
        (self.set_log_level)(request.get_ref().level().into());
        Ok(Response::new(Empty {}))
    }
}
