//! Every graph under `tests/graphs` is a case, run as the `lowtide.ron` files there say.
//!
//! A folder named after a pass holds its cases. Its `expect` has the pass act on those named `acts_*`, and on no others.

use std::collections::BTreeSet;

use lowtide::pass::Registry;

use crate::common::repo;

/// A remark shows that a pass holds back for the right reason. So unlike `snapshot_test!`, this compares words too.
#[test]
fn reports_are_as_stored_word_for_word() {
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(repo("snapshots"));
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    let _guard = settings.bind_to_scope();
    let cases = lowtide::snapshots_of(repo("tests/graphs")).unwrap();
    for case in &cases {
        assert!(case.unmet.is_empty(), "{}: {:?}", case.name, case.unmet);
        insta::assert_snapshot!(case.name.as_str(), case.text);
    }
    for file in std::fs::read_dir(repo("snapshots")).unwrap() {
        let file = file.unwrap().file_name().into_string().unwrap();
        let has_graph = |name: &str| cases.iter().any(|case| case.name == name);
        assert!(file.strip_suffix(".snap").is_none_or(has_graph), "{file} has no graph");
    }
}

#[test]
fn each_pass_has_cases_where_it_acts_and_where_it_must_not() {
    for pass in Registry::linked().unwrap().passes() {
        if pass.origin != "lowtide-passes" {
            continue;
        }
        let folder = repo(&format!("tests/graphs/{}", pass.name));
        let config = std::fs::read_to_string(format!("{folder}/lowtide.ron")).unwrap();
        for key in ["(acted", "(not_acted"] {
            assert!(config.contains(&format!("{key}: [{:?}]", pass.name)), "{folder}");
        }
        let names = std::fs::read_dir(&folder)
            .unwrap()
            .map(|file| file.unwrap().file_name());
        let kinds: BTreeSet<_> = names
            .filter(|name| name != "lowtide.ron")
            .map(|name| name.to_string_lossy().starts_with("acts_"))
            .collect();
        assert_eq!(kinds.len(), 2, "{folder} lacks a kind of case");
    }
}
