//! The ids of steps and of their elements, and the list that a step's id indexes.
//!
//! An id is a position in one version of one rule. It means nothing to another version, so it is never stored.

use std::ops::{Deref, Index, IndexMut};

/// A step's position in its rule, in file order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepId(usize);

/// One run of a step. A step without `each` has a single element, whose index is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ElementId {
    pub step: StepId,
    pub index: usize,
}

/// A list that holds one value for each step of a rule.
#[derive(Clone)]
pub struct PerStep<T>(Vec<T>);

impl StepId {
    /// Returns the position as a number, for output that must tell steps apart.
    pub fn position(self) -> usize {
        self.0
    }

    pub fn element(self, index: usize) -> ElementId {
        ElementId { step: self, index }
    }
}

impl<T> PerStep<T> {
    pub fn get(&self, id: StepId) -> Option<&T> {
        self.0.get(id.0)
    }

    pub fn ids(&self) -> impl Iterator<Item = StepId> + use<T> {
        (0..self.0.len()).map(StepId)
    }

    pub fn entries(&self) -> impl Iterator<Item = (StepId, &T)> {
        self.ids().zip(&self.0)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut()
    }

    pub fn map<'a, U>(&'a self, convert: impl FnMut(&'a T) -> U) -> PerStep<U> {
        self.0.iter().map(convert).collect()
    }
}

impl<T> Default for PerStep<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for PerStep<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> Index<StepId> for PerStep<T> {
    type Output = T;

    fn index(&self, id: StepId) -> &T {
        &self.0[id.0]
    }
}

impl<T> IndexMut<StepId> for PerStep<T> {
    fn index_mut(&mut self, id: StepId) -> &mut T {
        &mut self.0[id.0]
    }
}

impl<T> FromIterator<T> for PerStep<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}

impl<'a, T> IntoIterator for &'a PerStep<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}
