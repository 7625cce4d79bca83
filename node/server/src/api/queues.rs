use std::time::Duration;

use latchq_limits as limits;
use latchq_machine::{self as machine, Action, JobId, MessageId, Reply};
use latchq_proto::v1::queue_service_server::QueueService;
use latchq_proto::v1::*;
use tokio::task::coop::consume_budget;
use tonic::{Code, Request, Response, Status};

use super::calls::collect;
use super::status::{invalid, unexpected, with_reason};
use super::{Answer, Api, parse, render, settings, stored};

const DEFAULT_PEEK: u32 = 10;
const JOB_WAIT: Duration = Duration::from_secs(1);

fn queue_name(name: String) -> Result<String, Status> {
    parse::name("queue", name).map_err(invalid)
}

fn topic_name(name: String) -> Result<String, Status> {
    parse::name("topic", name).map_err(invalid)
}

fn parse_job(request: &StartJobRequest) -> Result<machine::JobKind, String> {
    let filter = || parse::dead_filter(request.filter.clone());
    match request.kind() {
        JobKind::Unspecified => Err("a job needs a kind".to_owned()),
        JobKind::Purge | JobKind::Delete if request.filter.is_some() => {
            Err("a filter applies only to dead letters".to_owned())
        }
        JobKind::Purge => Ok(machine::JobKind::Purge),
        JobKind::Delete => Ok(machine::JobKind::Delete),
        JobKind::PurgeDead => Ok(machine::JobKind::PurgeDead(filter()?)),
        JobKind::Redrive => Ok(machine::JobKind::Redrive(
            filter()?,
            parse::rate(request.rate.unwrap_or_default())?,
        )),
    }
}

#[tonic::async_trait]
impl QueueService for Api {
    async fn list_queues(&self, request: Request<ListQueuesRequest>) -> Answer<ListQueuesResponse> {
        let (caller, ListQueuesRequest { after }) = self.admit(request)?;
        self.node.group.catch_up().await?;
        let now = self.node.clock.now();
        let mut queues = Vec::new();
        for summary in self.node.group.queue_summaries(after) {
            // It may have been deleted since its page was read.
            if caller.sees(&summary.name)
                && let Ok(queue) = self.node.group.view(|machine| machine.queue(&summary.name))
            {
                queues.push(render::queue(queue, now));
            }
            if queues.len() == limits::MAX_PAGE_ITEMS {
                break;
            }
            consume_budget().await;
        }
        let more = queues.len() == limits::MAX_PAGE_ITEMS;
        Ok(Response::new(ListQueuesResponse { queues, more }))
    }

    async fn get_queue(&self, request: Request<GetQueueRequest>) -> Answer<GetQueueResponse> {
        let name = queue_name(self.open(request)?.queue)?;
        let queue = self.read(|machine| machine.queue(&name)).await?;
        Ok(Response::new(GetQueueResponse {
            queue: Some(render::queue(queue, self.node.clock.now())),
        }))
    }

    async fn set_queue(&self, request: Request<SetQueueRequest>) -> Answer<SetQueueResponse> {
        let request = self.open(request)?;
        let name = queue_name(request.queue)?;
        let changes = settings::parse(request.settings.unwrap_or_default()).map_err(invalid)?;
        let queue = name.clone();
        self.act(request.request_id, Action::SetQueue { queue, changes })
            .await?;
        let queue = self.read_local(|machine| machine.queue(&name)).await?;
        Ok(Response::new(SetQueueResponse {
            queue: Some(render::queue(queue, self.node.clock.now())),
        }))
    }

    async fn peek_queue(&self, request: Request<PeekQueueRequest>) -> Answer<PeekQueueResponse> {
        let PeekQueueRequest { queue, limit } = self.open(request)?;
        limits::check_count("messages to peek at", limit as usize, limits::MAX_PAGE_ITEMS).map_err(invalid)?;
        let name = queue_name(queue)?;
        let limit = if limit == 0 { DEFAULT_PEEK } else { limit };
        let views = self.read(|machine| machine.peek(&name, limit.into())).await?;
        Ok(Response::new(PeekQueueResponse {
            messages: stored::with_bodies(&self.node.group, &views).await?.messages,
        }))
    }

    async fn start_job(&self, request: Request<StartJobRequest>) -> Answer<StartJobResponse> {
        let request = self.open(request)?;
        let kind = parse_job(&request).map_err(invalid)?;
        let queue = queue_name(request.queue)?;
        match self.act(request.request_id, Action::StartJob { queue, kind }).await? {
            Reply::Job(JobId(job_id)) => Ok(Response::new(StartJobResponse { job_id })),
            other => Err(unexpected(other)),
        }
    }

    async fn wait_job(&self, request: Request<WaitJobRequest>) -> Answer<WaitJobResponse> {
        let request = self.open(request)?;
        let group = &self.node.group;
        let mut applied = group.watch_applied();
        group.catch_up().await?;
        let progress = || group.view(|machine| machine.job(JobId(request.job_id)));
        let is_running = || progress().is_some_and(|progress| !progress.finished);
        let finished = async { while is_running() && applied.changed().await.is_ok() {} };
        let _ = tokio::time::timeout(JOB_WAIT, finished).await;
        let progress = progress().ok_or_else(|| {
            with_reason(
                Code::NotFound,
                "UNKNOWN_JOB",
                "there is no such job, or it ended over a minute ago",
            )
        })?;
        Ok(Response::new(WaitJobResponse {
            messages: progress.messages,
            finished: progress.finished,
        }))
    }

    async fn summarize_dead(&self, request: Request<SummarizeDeadRequest>) -> Answer<SummarizeDeadResponse> {
        let groups = stored::summarize_dead(self, &queue_name(self.open(request)?.queue)?).await?;
        Ok(Response::new(SummarizeDeadResponse { groups }))
    }

    async fn list_dead(&self, request: Request<ListDeadRequest>) -> Answer<ListDeadResponse> {
        let request = self.open(request)?;
        let queue = queue_name(request.queue)?;
        let filter = parse::dead_filter(request.filter).map_err(invalid)?;
        let page = stored::list_dead(self, &queue, filter, MessageId(request.after_id)).await?;
        Ok(Response::new(page))
    }

    async fn list_topics(&self, request: Request<ListTopicsRequest>) -> Answer<ListTopicsResponse> {
        let (caller, _) = self.admit(request)?;
        self.node.group.catch_up().await?;
        let mut topics = collect(self.node.group.topics().map(|(name, queues)| Topic { name, queues })).await;
        topics.retain(|topic| caller.sees(&topic.name));
        for topic in &mut topics {
            topic.queues.retain(|queue| caller.sees(queue));
        }
        Ok(Response::new(ListTopicsResponse { topics }))
    }

    async fn subscribe(&self, request: Request<SubscribeRequest>) -> Answer<SubscribeResponse> {
        let request = self.open(request)?;
        let topic = topic_name(request.topic)?;
        let queue = queue_name(request.queue)?;
        self.act(request.request_id, Action::Subscribe { topic, queue }).await?;
        Ok(Response::new(SubscribeResponse {}))
    }

    async fn unsubscribe(&self, request: Request<UnsubscribeRequest>) -> Answer<UnsubscribeResponse> {
        let request = self.open(request)?;
        let topic = topic_name(request.topic)?;
        let queue = queue_name(request.queue)?;
        self.act(request.request_id, Action::Unsubscribe { topic, queue })
            .await?;
        Ok(Response::new(UnsubscribeResponse {}))
    }

    async fn delete_topic(&self, request: Request<DeleteTopicRequest>) -> Answer<DeleteTopicResponse> {
        let request = self.open(request)?;
        let topic = topic_name(request.topic)?;
        self.act(request.request_id, Action::DeleteTopic { topic }).await?;
        Ok(Response::new(DeleteTopicResponse {}))
    }
}
