//! Every graph under `tests/graphs` is a case, run as the `lowtide.ron` files there say.
//!
//! A folder named after a pass holds its cases: it must act on those named `acts_*`, and on no others.

use std::collections::BTreeSet;

use lowtide::pass::Registry;

use crate::common::repo;

lowtide::snapshot_test!("tests/graphs", "snapshots");

#[test]
fn each_pass_has_cases_where_it_acts_and_where_it_must_not() {
    let cases = lowtide::snapshots_of(repo("tests/graphs")).unwrap();
    let registry = Registry::linked().unwrap();
    for pass in registry
        .passes()
        .filter(|pass| pass.origin == "lowtide-passes")
        .map(|pass| &pass.name)
    {
        let mut seen = BTreeSet::new();
        for case in &cases {
            let Some(name) = case.name.strip_prefix(&format!("{pass}__")) else {
                continue;
            };
            let has_acted = ["+", "-"]
                .iter()
                .any(|sign| case.text.contains(&format!("\n  {pass} {sign}")));
            assert_eq!(has_acted, name.starts_with("acts_"), "{}\n{}", case.name, case.text);
            seen.insert(has_acted);
        }
        assert_eq!(seen.len(), 2, "tests/graphs/{pass} lacks a kind of case");
    }
}
