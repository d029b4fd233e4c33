//! Follows records' positions in a list as passes remove from it and turn it.

use std::collections::VecDeque;
use std::ops::Range;

/// A logged change to a list.
#[derive(Debug, PartialEq)]
pub(super) enum Edit {
    /// These positions, in ascending order, were removed.
    Remove(Vec<u64>),
    /// The first `moved` of `length` records went to the tail.
    Turn { moved: u64, length: u64 },
}

impl Edit {
    pub(super) fn parse(text: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(text).ok()?.split(' ');
        let verb = words.next()?;
        let numbers: Vec<u64> = words.map(|word| word.parse().ok()).collect::<Option<_>>()?;
        match (verb, &numbers[..]) {
            ("remove", _) if numbers.is_sorted_by(|a, b| a < b) => Some(Self::Remove(numbers)),
            ("turn", &[moved, length]) if moved <= length => Some(Self::Turn { moved, length }),
            _ => None,
        }
    }

    /// Where the record at `position` is afterwards, or the next record if it was removed.
    fn moves(&self, position: u64) -> u64 {
        match *self {
            Self::Remove(ref gone) => position - gone.partition_point(|at| *at < position) as u64,
            Self::Turn { moved, length } if position < moved => position + (length - moved),
            Self::Turn { moved, .. } => position - moved,
        }
    }
}

/// What one pass has still to read, and where the records of its latest page are.
#[derive(Debug)]
pub(super) struct Positions {
    /// In reading order. Records that arrive after the start are in no range.
    unread: VecDeque<Range<u64>>,
    page: Vec<Option<u64>>,
    length: u64,
}

impl Positions {
    /// For a list whose first `unturned` records come after the others, as an unfinished turn leaves it.
    pub(super) fn new(length: u64, unturned: u64) -> Self {
        let seam = unturned.min(length);
        let mut unread = VecDeque::from([seam..length, 0..seam]);
        unread.retain(|range| !range.is_empty());
        Self {
            unread,
            page: Vec::new(),
            length,
        }
    }

    pub(super) fn next_unread(&self) -> Option<Range<u64>> {
        self.unread.front().cloned()
    }

    /// Makes the next `count` unread records the page. None means that the list ended early.
    pub(super) fn advance(&mut self, count: u64) {
        self.page.clear();
        if let Some(range) = self.unread.front_mut() {
            self.page
                .extend((range.start..range.start + count).map(Some));
            range.start += count;
            if count == 0 || range.is_empty() {
                self.unread.pop_front();
            }
        }
    }

    /// Where a record of the page is, unless it has been removed.
    pub(super) fn of(&self, index: usize) -> Option<u64> {
        *self.page.get(index)?
    }

    /// Where the first record that is left of the page is.
    pub(super) fn page_start(&self) -> Option<u64> {
        self.page.iter().find_map(|position| *position)
    }

    /// The list's length, not counting what has arrived since it was last turned.
    pub(super) fn length(&self) -> u64 {
        self.length
    }

    pub(super) fn forget(&mut self, index: usize) {
        self.page[index] = None;
    }

    pub(super) fn apply(&mut self, edit: &Edit) {
        for position in &mut self.page {
            let removed =
                |at: &u64| matches!(edit, Edit::Remove(gone) if gone.binary_search(at).is_ok());
            *position = position.filter(|at| !removed(at)).map(|at| edit.moves(at));
        }
        for Range { start, end } in std::mem::take(&mut self.unread) {
            match *edit {
                Edit::Remove(_) => self.add_unread(edit.moves(start)..edit.moves(end)),
                Edit::Turn { moved, .. } => {
                    let seam = moved.clamp(start, end);
                    for (start, end) in [(start, seam), (seam, end)] {
                        let first = edit.moves(start);
                        self.add_unread(first..first + (end - start));
                    }
                }
            }
        }
        self.length = match edit {
            Edit::Remove(gone) => self.length.saturating_sub(gone.len() as u64),
            Edit::Turn { length, .. } => *length,
        };
    }

    fn add_unread(&mut self, range: Range<u64>) {
        match self.unread.back_mut() {
            _ if range.is_empty() => {}
            Some(last) if last.end == range.start => last.end = range.end,
            _ => self.unread.push_back(range),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_sees_each_surviving_record_once_and_in_order_whatever_others_do() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut list: Vec<u64> = (0..60).collect();
            let unturned = random.usize(..60);
            list.rotate_right(unturned);
            let mut positions = Positions::new(60, unturned as u64);
            let (mut seen, mut arrival) = (Vec::new(), 100..);
            while let Some(range) = positions.next_unread() {
                let count = random.u64(1..8).min(range.end - range.start);
                let page = list[range.start as usize..][..count as usize].to_vec();
                positions.advance(count);
                for _ in 0..random.u8(..4) {
                    list.extend(arrival.by_ref().take(random.usize(1..3)));
                    let length = list.len() as u64;
                    positions.apply(&if random.bool() {
                        let moved = random.u64(..=length);
                        list.rotate_left(moved as usize);
                        Edit::Turn { moved, length }
                    } else {
                        let gone: Vec<_> = (0..length).filter(|_| random.u8(..30) == 0).collect();
                        for at in gone.iter().rev() {
                            list.remove(*at as usize);
                        }
                        Edit::Remove(gone)
                    });
                }
                for (index, record) in page.iter().enumerate() {
                    let actual = list.iter().position(|other| other == record);
                    assert_eq!(positions.of(index), actual.map(|at| at as u64), "{seed}");
                }
                seen.extend(page);
            }
            assert!(seen.is_sorted_by(|a, b| a < b), "{seed}: {seen:?}");
            assert!(list.iter().all(|n| seen.contains(n) == (*n < 60)), "{seed}");
        }
    }
}
