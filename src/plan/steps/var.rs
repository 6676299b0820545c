//! A var gives a value a name.

use crate::expr::Tree;
use crate::plan::pass::{Content, Halt};
use crate::plan::scope::StepScope;
use crate::plan::walk::Evaluated;
use crate::plan::{Element, State};
use crate::rule::{ElementId, Step};

impl super::Action for Tree {
    fn run(&self, scope: &StepScope, _: &Step, _: ElementId) -> Result<Evaluated, Halt> {
        Ok((Element::new(State::Ready), Content::Value(scope.value(self)?.unwrap_or_default())))
    }
}
