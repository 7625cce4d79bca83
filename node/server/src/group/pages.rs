//! Walks over all the queues, latches, topics or workers. There may be 100,000, so they are read a page at a time.
//!
//! Entries are applied between pages. So a walk meets once whatever exists throughout it, and is not one moment's view.
//! On an async thread, let other tasks run as you go.

use latchq_machine::{LatchView, Machine, QueueCounts, QueueId, QueueView, Target, WorkerId, WorkerView};

use super::Group;

const PAGE_ITEMS: usize = 256;

#[derive(Clone)]
pub(crate) struct QueueSummary {
    pub id: QueueId,
    pub name: String,
    pub counts: QueueCounts,
}

impl Group {
    /// `read_page` is given the last item of the page before, if there was one.
    fn walk<T: Clone>(&self, read_page: impl Fn(&Machine, Option<&T>) -> Vec<T>) -> impl Iterator<Item = T> {
        let mut last = None;
        let pages = std::iter::from_fn(move || {
            let page = self.view(|machine| read_page(machine, last.as_ref()));
            last = Some(page.last()?.clone());
            Some(page)
        });
        pages.flatten()
    }

    /// The queues whose names follow `after`, in order.
    pub fn queue_summaries(&self, after: String) -> impl Iterator<Item = QueueSummary> {
        self.walk(move |machine, last: Option<&QueueSummary>| {
            let names = machine.queue_names_after(last.map_or(&after, |last| &last.name));
            let summarize = |(name, id): (&str, QueueId)| QueueSummary {
                id,
                name: name.to_owned(),
                counts: machine.queue_counts(id),
            };
            names.take(PAGE_ITEMS).map(summarize).collect()
        })
    }

    /// The named latches, those that are closed, and those of the workers and consumers that can be paused.
    pub fn targets(&self) -> impl Iterator<Item = Target> {
        self.walk(|machine, last| machine.targets_after(last).take(PAGE_ITEMS).cloned().collect())
    }

    pub fn topic_names(&self) -> impl Iterator<Item = String> {
        self.walk(|machine, last: Option<&String>| {
            let names = machine.topic_names_after(last.map_or("", String::as_str));
            names.take(PAGE_ITEMS).map(str::to_owned).collect()
        })
    }

    // A whole view of one item can be large, so the rest lock the replica for each. One that has gone is left out.

    pub fn queues(&self) -> impl Iterator<Item = QueueView> {
        let summaries = self.queue_summaries(String::new());
        summaries.filter_map(|queue| self.view(|machine| machine.queue(&queue.name)).ok())
    }

    /// Every named latch, and every other latch that is closed.
    pub fn latches(&self) -> impl Iterator<Item = LatchView> {
        self.targets()
            .filter_map(|target| self.view(|machine| machine.listed_latch(&target)))
    }

    /// Each with the names of its queues.
    pub fn topics(&self) -> impl Iterator<Item = (String, Vec<String>)> {
        self.topic_names().filter_map(|topic| {
            let queues = self.view(|machine| machine.subscribers(&topic))?;
            Some((topic, queues))
        })
    }

    /// Those that have a pool.
    pub fn workers(&self) -> impl Iterator<Item = WorkerView> {
        let ids = self.walk(|machine, last: Option<&WorkerId>| {
            machine.worker_ids_after(last.copied()).take(PAGE_ITEMS).collect()
        });
        ids.filter_map(|id| self.view(|machine| machine.worker(id)))
    }
}
