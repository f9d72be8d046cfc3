//! `lowtide verify`.

use std::path::PathBuf;

use clap::Args;
use lowtide_core::check::{
    Results, check_access, check_capacities, check_storage, prove, same_interface, trusted_claims,
};
use lowtide_core::ir::Graph;
use lowtide_core::{Error, ErrorKind};
use lowtide_formats::text::VERSION;
use lowtide_report::Check;

use super::output::{Form, note, print_json, print_text};
use super::values::Numeric;
use super::{Answer, Stop};
use crate::job::{Assumptions, Names};

#[derive(Args)]
#[command(after_help = "\
Examples:
  lowtide verify model.ron new.ron              # by proof
  lowtide verify model.ron small.ron --numeric  # also by running both")]
pub struct Verify {
    /// The original graph
    before: PathBuf,
    /// The graph that should compute the same
    after: PathBuf,
    /// The form of the verdict
    #[arg(long, value_enum, default_value_t)]
    format: Form,
    /// Also run both graphs and compare their outputs: bit for bit, unless the arithmetic has changed
    #[arg(long)]
    numeric: bool,
    #[command(flatten)]
    test: Numeric,
    #[command(flatten)]
    assumptions: Assumptions,
}

impl Verify {
    pub(super) fn run(mut self) -> Result<Answer, Stop> {
        self.assumptions.adopt_target_of(&self.before)?;
        let mut names = Names::new();
        let mut before = self.assumptions.read_among(&self.before, &mut names)?;
        let after = self.assumptions.read_among(&self.after, &mut names)?;
        self.assumptions.require_dims(&names)?;
        after.require_sizes()?;
        // The plan is tested at the sizes that it was made for, as its arena holds at no others.
        let sizes = before
            .graph
            .sizes()
            .clone()
            .into_iter()
            .chain(after.graph.sizes().clone())
            .collect();
        before.graph.edit().set_sizes(&sizes);
        if is_dynamic(&before.graph) && !is_dynamic(&after.graph) {
            note("to compare a frozen graph with its original, give the --freeze and --dim that made it");
        }
        for text in &after.notes {
            note(text);
        }
        let settings = self.assumptions.settings();
        let storage = check_storage(&after.graph, &settings)
            .and_then(|()| check_access(&after.graph))
            .and_then(|()| check_capacities(&after.graph, &settings));
        let reference = self
            .test
            .reference(&before.graph, &self.before, self.numeric, "--numeric")?;
        let mut gap_in_proof = None;
        let results = match reference.filter(|_| storage.is_ok()) {
            Some(reference) => reference
                .test(&after.graph)
                .map_err(|error| error.within(self.after.display()))?,
            None => match same_interface(&before.graph, &after.graph) {
                Ok(()) => {
                    let proof = prove(&before.graph, &after.graph);
                    gap_in_proof = proof.clone().err();
                    Ok(proof.map_or_else(|gap| Results::Unchecked(gap.to_string()), Results::from))
                }
                Err(difference) => Err(difference),
            },
        };
        let check = Check::new(&storage, &results).trusting(&trusted_claims(&after.graph));
        match self.format {
            Form::Text => print_text(&check.to_document("--numeric"))?,
            Form::Json => {
                let objections = [storage.as_ref().err(), results.as_ref().err(), gap_in_proof.as_ref()];
                let findings: Vec<_> = objections.into_iter().flatten().filter_map(finding_id).collect();
                print_json(&serde_json::json!({"version": VERSION, "check": check, "findings": findings}))?;
            }
        }
        Ok((storage.is_ok()
            && matches!(
                results,
                Ok(Results::Proved | Results::Reordered | Results::Tested { .. })
            ))
        .into())
    }
}

fn finding_id(error: &Error) -> Option<String> {
    match error.kind() {
        ErrorKind::Finding(finding) => Some(finding.id.to_string()),
        _ => None,
    }
}

fn is_dynamic(graph: &Graph) -> bool {
    graph
        .inputs()
        .iter()
        .any(|&input| graph.type_of(input).fixed_shape().is_none())
}
