//! Loading, rendering and planning, with no cluster: `cargo bench --features internals --bench micro`.

use divan::{Bencher, black_box};
use krule::internals::Rules;
use serde_json::json;

const NATS: &str = include_str!("../rules/nats.yaml");
const BUS: &str = concat!(
    include_str!("../examples/nats/config.yaml"),
    "---\n",
    include_str!("../examples/nats/eventbus.yaml")
);
const HEAD: &str = "apiVersion: krule.dev/v1\nkind: Rule\nmetadata: {name: a}\nspec:\n  parent: {apiVersion: a.b/v1, kind: A}\n";

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    divan::main();
}

fn load(text: &str) -> Rules {
    let rules = Rules::load(text.as_bytes());
    assert!(rules.mistakes.is_empty(), "{:?}", rules.mistakes);
    rules
}

/// One pass that finds nothing to write. Only the first after a restart must render every child.
fn plan_converged(bencher: Bencher, rules: &Rules, objects: &str, is_first: bool) {
    let mut settled = rules.settle(objects.as_bytes());
    let mut plan = || {
        let settled = settled.as_mut().map_err(|error| error.clone())?;
        if is_first {
            settled.forget();
        }
        settled.plan_again()
    };
    assert_eq!(plan(), Ok(Vec::new()));
    bencher.bench_local(plan);
}

mod nats {
    use super::*;

    #[divan::bench]
    fn load() -> Rules {
        super::load(black_box(NATS))
    }

    #[divan::bench]
    fn check(bencher: Bencher) {
        let rules = super::load(NATS);
        bencher.bench(|| rules.check());
    }

    #[divan::bench]
    fn plan_first(bencher: Bencher) {
        plan_converged(bencher, &super::load(NATS), BUS, true);
    }

    #[divan::bench]
    fn plan_again(bencher: Bencher) {
        plan_converged(bencher, &super::load(NATS), BUS, false);
    }
}

/// Each argument is ten times the last.
mod scaling {
    use super::*;

    fn parent(elements: usize) -> serde_json::Value {
        let names: Vec<String> = (0..elements).map(|at| format!("name-{at}")).collect();
        json!({"apiVersion": "a.b/v1", "kind": "A", "metadata": {"name": "a"}, "spec": {"names": names}})
    }

    #[divan::bench(args = [10, 100, 1000], max_time = 1)]
    fn load_steps(bencher: Bencher, steps: usize) {
        let step = |at| {
            format!(
                "    c{at}: {{template: {{apiVersion: v1, kind: ConfigMap, metadata: {{name: '{{{{parent.metadata.name}}}}-{at}'}}}}}}\n"
            )
        };
        let text = format!("{HEAD}  children:\n{}", (0..steps).map(step).collect::<String>());
        bencher.bench(|| load(&text));
    }

    #[divan::bench(args = [100, 1000, 10_000], max_time = 1)]
    fn render_elements(bencher: Bencher, elements: usize) {
        let template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, \
            data: {$each: '{{parent.spec.names}}', '{{item}}': 'for {{upper item}}'}}";
        let (rules, parent) =
            (load(&format!("{HEAD}  children: {{a: {{template: {template}}}}}")), parent(elements));
        assert_eq!(rules.render(&parent)[0]["data"]["name-0"], "for NAME-0");
        bencher.bench(|| rules.render(&parent));
    }

    #[divan::bench(args = [100, 1000, 10_000], max_time = 1)]
    fn plan_children(bencher: Bencher, children: usize) {
        let step = "{each: '{{parent.spec.names}}', \
            template: {apiVersion: v1, kind: Secret, metadata: {name: '{{item}}'}, stringData: {a: {$once: '{{random 16}}'}}}}";
        plan_converged(
            bencher,
            &load(&format!("{HEAD}  children: {{a: {step}}}")),
            &parent(children).to_string(),
            true,
        );
    }

    /// A parent that asks for more than one pass may do.
    #[divan::bench(sample_count = 3)]
    fn refuse_work(bencher: Bencher) {
        let field = "'{{#each (range 10000)}}{{#each (range 10000)}}{{/each}}{{/each}}'";
        let steps =
            format!("  checks: {{a: {{each: '{{{{range 1000}}}}', require: false, message: {field}}}}}");
        let rules = load(&format!("{HEAD}{steps}"));
        let mut settled = rules.settle(parent(0).to_string().as_bytes());
        let mut plan = || settled.as_mut().map_err(|error| error.clone())?.plan_again();
        assert!(
            plan().is_ok_and(|failures| failures.iter().any(|failure| failure.contains("units of work")))
        );
        bencher.bench_local(plan);
    }
}
