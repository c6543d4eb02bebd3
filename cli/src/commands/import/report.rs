//! Collects the conversion's remarks. They name objects and fields, and quote no other value.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    fmt,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Level {
    /// Nothing that runs is lost.
    #[default]
    Note,
    /// The result lacks something.
    Lost,
    /// The object is not converted.
    Fault,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Remark {
    pub level: Level,
    pub object: String,
    pub field: String,
    pub text: String,
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = match self.level {
            Level::Note => "note",
            Level::Lost => "not carried",
            Level::Fault => "left out",
        };
        let colon = if self.field.is_empty() { "" } else { ": " };
        write!(
            f,
            "{level}: {}: {}{colon}{}",
            self.object, self.field, self.text
        )
    }
}

#[derive(Default)]
pub struct ImportReport {
    remarks: RefCell<Vec<Remark>>,
    worst: Cell<Level>,
}

impl ImportReport {
    pub fn add(&self, remark: Remark) {
        self.worst.set(self.worst.get().max(remark.level));
        self.remarks.borrow_mut().push(remark);
    }

    /// Runs `step`, and returns its result with the level of the worst remark that it made.
    pub fn with_worst_level<T>(&self, step: impl FnOnce() -> T) -> (T, Level) {
        let before = self.worst.take();
        let result = step();
        let worst = self.worst.get();
        self.worst.set(before.max(worst));
        (result, worst)
    }

    /// Returns the remarks without duplicates, which arise when several objects refer to one.
    pub fn finish(self) -> Vec<Remark> {
        let (mut remarks, mut seen) = (self.remarks.into_inner(), HashSet::new());
        remarks.retain(|remark| seen.insert(remark.clone()));
        remarks
    }
}
