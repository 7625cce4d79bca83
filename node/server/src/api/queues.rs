use std::time::Duration;

use latchq_limits as limits;
use latchq_machine::{self as machine, Action, JobId, Reply};
use latchq_proto::v1::queue_service_server::QueueService;
use latchq_proto::v1::*;
use tonic::{Code, Request, Response, Status};

use super::status::{invalid, unexpected, with_reason};
use super::{Answer, Api, parse, render, stored};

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
        let read = self.0.read(|machine| {
            let seen = machine.queues_after(&after).filter(|queue| caller.sees(&queue.name));
            Ok(seen.take(limits::MAX_PAGE_ITEMS).collect())
        });
        let page: Vec<_> = read.await?;
        let (more, now) = (page.len() == limits::MAX_PAGE_ITEMS, self.0.clock.now());
        let queues = page.into_iter().map(|queue| render::queue(queue, now)).collect();
        Ok(Response::new(ListQueuesResponse { queues, more }))
    }

    async fn get_queue(&self, request: Request<GetQueueRequest>) -> Answer<GetQueueResponse> {
        let name = queue_name(self.admit(request)?.1.queue)?;
        let queue = self.0.read(|machine| machine.queue(&name)).await?;
        Ok(Response::new(GetQueueResponse {
            queue: Some(render::queue(queue, self.0.clock.now())),
        }))
    }

    async fn set_queue(&self, request: Request<SetQueueRequest>) -> Answer<SetQueueResponse> {
        let request = self.admit(request)?.1;
        let name = queue_name(request.queue)?;
        let change = parse::settings(request.settings.unwrap_or_default()).map_err(invalid)?;
        self.0
            .act(
                request.request_id,
                Action::SetQueue {
                    queue: name.clone(),
                    change,
                },
            )
            .await?;
        let queue = self.0.read_local(|machine| machine.queue(&name))?;
        Ok(Response::new(SetQueueResponse {
            queue: Some(render::queue(queue, self.0.clock.now())),
        }))
    }

    async fn peek_queue(&self, request: Request<PeekQueueRequest>) -> Answer<PeekQueueResponse> {
        let PeekQueueRequest { queue, limit } = self.admit(request)?.1;
        limits::check_count("messages to peek at", limit as usize, limits::MAX_PAGE_ITEMS).map_err(invalid)?;
        let (name, limit) = (queue_name(queue)?, if limit == 0 { DEFAULT_PEEK } else { limit });
        let views = self.0.read(|machine| machine.peek(&name, limit.into())).await?;
        Ok(Response::new(PeekQueueResponse {
            messages: stored::with_bodies(&self.0, &views).await?.0,
        }))
    }

    async fn start_job(&self, request: Request<StartJobRequest>) -> Answer<StartJobResponse> {
        let request = self.admit(request)?.1;
        let kind = parse_job(&request).map_err(invalid)?;
        match self
            .0
            .act(
                request.request_id,
                Action::StartJob {
                    queue: queue_name(request.queue)?,
                    kind,
                },
            )
            .await?
        {
            Reply::Job(JobId(job_id)) => Ok(Response::new(StartJobResponse { job_id })),
            other => Err(unexpected(other)),
        }
    }

    async fn wait_job(&self, request: Request<WaitJobRequest>) -> Answer<WaitJobResponse> {
        let (id, mut applied) = (JobId(self.admit(request)?.1.job_id), self.0.state.watch_applied());
        self.0.catch_up().await?;
        let progress = || self.0.state.lock().machine().job(id);
        let finished =
            async { while progress().is_some_and(|progress| !progress.finished) && applied.changed().await.is_ok() {} };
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
        let groups = stored::summarize_dead(&self.0, &queue_name(self.admit(request)?.1.queue)?).await?;
        Ok(Response::new(SummarizeDeadResponse { groups }))
    }

    async fn list_dead(&self, request: Request<ListDeadRequest>) -> Answer<ListDeadResponse> {
        let ListDeadRequest {
            queue,
            filter,
            after_id,
        } = self.admit(request)?.1;
        stored::list_dead(
            &self.0,
            &queue_name(queue)?,
            parse::dead_filter(filter).map_err(invalid)?,
            after_id,
        )
        .await
        .map(Response::new)
    }

    async fn list_topics(&self, request: Request<ListTopicsRequest>) -> Answer<ListTopicsResponse> {
        let (caller, _) = self.admit(request)?;
        let mut topics: Vec<Topic> = self
            .0
            .read(|machine| Ok(machine.topics().map(|(name, queues)| Topic { name, queues }).collect()))
            .await?;
        topics.retain(|topic| caller.sees(&topic.name));
        topics
            .iter_mut()
            .for_each(|topic| topic.queues.retain(|queue| caller.sees(queue)));
        Ok(Response::new(ListTopicsResponse { topics }))
    }

    async fn subscribe(&self, request: Request<SubscribeRequest>) -> Answer<SubscribeResponse> {
        let SubscribeRequest {
            request_id,
            topic,
            queue,
        } = self.admit(request)?.1;
        self.0
            .act(
                request_id,
                Action::Subscribe {
                    topic: topic_name(topic)?,
                    queue: queue_name(queue)?,
                },
            )
            .await?;
        Ok(Response::new(SubscribeResponse {}))
    }

    async fn unsubscribe(&self, request: Request<UnsubscribeRequest>) -> Answer<UnsubscribeResponse> {
        let UnsubscribeRequest {
            request_id,
            topic,
            queue,
        } = self.admit(request)?.1;
        self.0
            .act(
                request_id,
                Action::Unsubscribe {
                    topic: topic_name(topic)?,
                    queue: queue_name(queue)?,
                },
            )
            .await?;
        Ok(Response::new(UnsubscribeResponse {}))
    }

    async fn delete_topic(&self, request: Request<DeleteTopicRequest>) -> Answer<DeleteTopicResponse> {
        let DeleteTopicRequest { request_id, topic } = self.admit(request)?.1;
        self.0
            .act(
                request_id,
                Action::DeleteTopic {
                    topic: topic_name(topic)?,
                },
            )
            .await?;
        Ok(Response::new(DeleteTopicResponse {}))
    }
}
