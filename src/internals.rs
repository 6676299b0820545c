//! Entry points for the benchmarks and the fuzzer. Nothing here is a stable interface.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

pub use crate::connectors::{fuzz_aws, fuzz_frp};
use crate::driver::backend::memory::World;
use crate::driver::backend::server::Server;
use crate::rule::files::Problem;
use crate::rule::{Constants, Rule, files};
use crate::ruletest::Script;
use crate::schema::{self, Catalog};

/// The rules of one file, and the mistakes that loading it found.
pub struct Rules {
    rules: Vec<Arc<Rule>>,
    pub mistakes: Vec<String>,
}

impl Rules {
    pub fn load(bytes: &[u8]) -> Self {
        let loaded = files::load_bytes("rule.yaml", bytes, &[]);
        Self {
            rules: loaded.rules,
            mistakes: loaded.problems.iter().map(|problem| problem.render(false)).collect(),
        }
    }

    /// The further mistakes that the embedded schemas show.
    pub fn check(&self) -> Vec<String> {
        let catalog = Catalog::of_rules(self.rules.iter().map(Arc::as_ref));
        let found = self.rules.iter().flat_map(|rule| {
            schema::check(rule, &catalog)
                .into_iter()
                .map(|mistake| Problem::in_rule(rule, mistake).render(false))
        });
        found.collect()
    }

    /// The templates of the children that read only their parent and params.
    pub fn render(&self, parent: &Value) -> Vec<Value> {
        let rendered = self.rules.iter().flat_map(|rule| {
            let scope = Constants::new(&rule.params, parent);
            rule.children().filter_map(move |(_, child)| child.template.eval(&scope).ok().flatten())
        });
        rendered.collect()
    }

    /// Runs the rules on these objects, in memory, until they write no more.
    pub fn settle(&self, objects: &[u8]) -> Result<Settled<'_>, String> {
        let mut server = Server::new(Timestamp::UNIX_EPOCH);
        let objects =
            files::objects_from("objects.yaml", objects).map_err(|problem| problem.render(false))?;
        server.load(&objects).map_err(|error| error.message)?;
        let mut settled = Settled { rules: &self.rules, world: World::new(server, [0; 32]) };
        settled.plan_again().map(|_| settled)
    }
}

pub struct Settled<'a> {
    rules: &'a [Arc<Rule>],
    world: World,
}

impl Settled<'_> {
    /// The next passes will know nothing of the earlier ones.
    pub fn forget(&mut self) {
        self.world.forget();
    }

    /// Passes over every parent once more, and gives the failures.
    pub fn plan_again(&mut self) -> Result<Vec<String>, String> {
        let passes = self.world.settle(self.rules, &Script::default())?;
        Ok(passes
            .iter()
            .flat_map(|passed| &passed.report.verdict.failures)
            .map(ToString::to_string)
            .collect())
    }
}

/// Loads, checks and runs any bytes as a file of rules and objects.
pub fn fuzz_rule(bytes: &[u8]) {
    let rules = Rules::load(bytes);
    rules.check();
    _ = rules.settle(bytes);
}

/// Runs any text as a template, as a test and as a query.
pub fn fuzz_expression(text: &str) {
    let spec = json!({
        "text": "héllo 10Mi 5m", "count": 3, "large": i64::MAX, "ratio": 0.5, "off": false, "time": "2030-01-01T00:00:00Z",
        "list": [{"name": "a", "port": 80}, {"name": "b", "tags": ["x", "y"]}], "map": {"a.b": {"c": null}},
    });
    let parent =
        json!({"apiVersion": "a.b/v1", "kind": "A", "metadata": {"name": "a"}, "spec": spec}).to_string();
    let test = json!({"$if": text, "$value": 1});
    let usual = [json!(text), test.clone(), json!({"$all": text})].map(|field| ("handlebars", field));
    for (language, field) in usual.into_iter().chain([("cel", format!("${{{text}}}").into()), ("cel", test)])
    {
        let kind = json!({"apiVersion": "a.b/v1", "kind": "A"});
        let spec = json!({"language": language, "parent": kind, "status": {"fields": {"a": field}}});
        let rule =
            json!({"apiVersion": "krule.dev/v1", "kind": "Rule", "metadata": {"name": "a"}, "spec": spec});
        let rules = Rules::load(rule.to_string().as_bytes());
        if rules.mistakes.is_empty() {
            rules.check();
            _ = rules.settle(parent.as_bytes());
        }
    }
}
