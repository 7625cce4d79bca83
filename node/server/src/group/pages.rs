//! Walks over all the queues, latches or topics. There may be 100,000, so the replica is locked a page at a time.
//!
//! Entries are applied between pages. So a walk meets once whatever exists throughout it, and is not one moment's view.
//! On an async thread, let other tasks run as you go.

use latchq_machine::{LatchView, Machine, QueueCounts, QueueId, QueueView, Target};

use super::Group;

const PAGE_ITEMS: usize = 256;

pub(crate) struct QueueSummary {
    pub id: QueueId,
    pub name: String,
    pub counts: QueueCounts,
}

impl Group {
    /// `read_page` reads on from the cursor, and moves it.
    fn walk<C, T>(&self, mut cursor: C, read_page: impl Fn(&Machine, &mut C) -> Vec<T>) -> impl Iterator<Item = T> {
        let pages = std::iter::repeat_with(move || self.view(|machine| read_page(machine, &mut cursor)));
        pages.take_while(|page| !page.is_empty()).flatten()
    }

    /// The queues whose names follow `after`, in order.
    pub fn queue_summaries(&self, after: String) -> impl Iterator<Item = QueueSummary> {
        self.walk(after, |machine, after| {
            let summarize = |(name, id): (&str, QueueId)| QueueSummary {
                id,
                name: name.to_owned(),
                counts: machine.queue_counts(id),
            };
            let page: Vec<_> = machine
                .queue_names_after(after)
                .take(PAGE_ITEMS)
                .map(summarize)
                .collect();
            if let Some(last) = page.last() {
                after.clone_from(&last.name);
            }
            page
        })
    }

    /// All that there is to say of each queue. That can be much, so each is a page.
    pub fn queues(&self) -> impl Iterator<Item = QueueView> {
        let summaries = self.queue_summaries(String::new());
        summaries.filter_map(|queue| self.view(|machine| machine.queue(&queue.name)).ok())
    }

    /// Every latch that the machine has a record of, and whether a list shows it.
    fn latch_records(&self) -> impl Iterator<Item = (Target, bool)> {
        self.walk(None, |machine, after: &mut Option<Target>| {
            let targets = machine.targets_after(after.as_ref()).take(PAGE_ITEMS);
            let page: Vec<_> = targets
                .map(|target| (target.clone(), machine.is_listed(target)))
                .collect();
            if let Some((last, _)) = page.last() {
                *after = Some(last.clone());
            }
            page
        })
    }

    /// The named latches, and the workers and consumers that can be paused.
    pub fn targets(&self) -> impl Iterator<Item = Target> {
        self.latch_records().map(|(target, _)| target)
    }

    /// Every named latch, and every other latch that is closed.
    pub fn latches(&self) -> impl Iterator<Item = LatchView> {
        let listed = self.latch_records().filter(|(_, is_listed)| *is_listed);
        // It may have opened or been deleted since its page was read.
        listed.filter_map(|(target, _)| {
            self.view(|machine| machine.latch(&target).ok().filter(|_| machine.is_listed(&target)))
        })
    }

    /// Each topic with its queues. A topic has up to a page of those, so each is a page.
    pub fn topics(&self) -> impl Iterator<Item = (String, Vec<String>)> {
        self.walk(String::new(), |machine, after| {
            let Some((topic, queues)) = machine.topics_after(after).next() else {
                return Vec::new();
            };
            let page = vec![(topic.to_owned(), queues.map(str::to_owned).collect())];
            *after = topic.to_owned();
            page
        })
    }
}
