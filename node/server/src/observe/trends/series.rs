use std::collections::VecDeque;

/// Seconds since the node started.
pub(crate) type Second = u32;

/// A value over time. Only its changes are kept, so one that rests costs one point.
#[derive(Default)]
pub(crate) struct Series<T>(VecDeque<(Second, T)>);

impl<T> Series<T> {
    pub fn has_changed(&self) -> bool {
        self.0.len() > 1
    }
}

impl<T: Copy + PartialEq> Series<T> {
    /// Keeps at most `room` points, and none that the time from `oldest` on does not need.
    pub fn record(&mut self, now: Second, value: T, oldest: Second, room: usize) {
        if self.0.back().is_none_or(|(_, last)| *last != value) {
            self.0.push_back((now, value));
        }
        while self.0.len() > room || self.0.get(1).is_some_and(|(at, _)| *at <= oldest) {
            self.0.pop_front();
        }
        self.0.shrink_to(2 * self.0.len());
    }

    /// `None` before the first point.
    pub fn at(&self, second: Second) -> Option<T> {
        self.0
            .partition_point(|(at, _)| *at <= second)
            .checked_sub(1)
            .map(|index| self.0[index].1)
    }

    /// The value at `second`, or the first after it, with its time.
    pub fn from(&self, second: Second) -> Option<(Second, T)> {
        self.at(second).map(|value| (second, value)).or(self.0.front().copied())
    }
}
