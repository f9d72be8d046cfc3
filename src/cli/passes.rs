//! `lowtide passes`.

use clap::Args;
use lowtide_core::Target;
use lowtide_core::analysis::AnalysisDef;
use lowtide_core::format::FormatDef;
use lowtide_core::pass::{Options, PassDef, Registry};
use lowtide_formats::text::VERSION;
use lowtide_report::document::{Document, Section, Table};
use serde_json::{Value, json};

use super::output::{Form, print_json, print_text};
use super::{Answer, Stop};
use crate::job::default_pipeline;
use crate::plugin::Plugins;

#[derive(Args)]
#[command(after_help = "\
Examples:
  lowtide passes
  lowtide passes --plugin rules.ron")]
pub struct Passes {
    /// The form of the list
    #[arg(long, value_enum, default_value_t)]
    format: Form,
    #[command(flatten)]
    plugins: Plugins,
}

/// All that is registered.
struct Catalogue {
    registry: Registry,
    analyses: Vec<&'static AnalysisDef>,
    targets: Vec<&'static Target>,
    formats: Vec<&'static FormatDef>,
    default_pipeline: String,
}

impl Passes {
    pub(super) fn run(self) -> Result<Answer, Stop> {
        let registry = self.plugins.registry()?;
        let catalogue = Catalogue {
            analyses: AnalysisDef::all()?,
            targets: Target::all(),
            formats: FormatDef::all(),
            default_pipeline: default_pipeline(&registry, Target::arena())?.to_string(),
            registry,
        };
        match self.format {
            Form::Text => print_text(&catalogue.to_document())?,
            Form::Json => print_json(&catalogue.to_json())?,
        }
        Ok(Answer::Yes)
    }
}

impl Catalogue {
    fn to_json(&self) -> Value {
        let pass =
            |def: &PassDef| json!({"name": def.name, "origin": def.origin, "about": def.about, "options": def.options});
        let analysis = |def: &&AnalysisDef| json!({"name": def.name(), "origin": def.origin(), "about": def.about()});
        let target = |def: &&Target| json!({"name": def.name(), "about": def.about(), "options": def.options()});
        let format = |def: &&FormatDef| json!({"name": def.name(), "extensions": def.extensions()});
        json!({
            "version": VERSION,
            "default_pipeline": self.default_pipeline,
            "passes": self.registry.passes().map(pass).collect::<Value>(),
            "analyses": self.analyses.iter().map(analysis).collect::<Value>(),
            "targets": self.targets.iter().map(target).collect::<Value>(),
            "formats": self.formats.iter().map(format).collect::<Value>(),
        })
    }

    fn to_document(&self) -> Document {
        let mut passes = Table::of_text(3);
        for def in self.registry.passes() {
            passes.row([&*def.name, &def.origin, &def.about]);
            for option in option_lines(&def.options) {
                passes.row(["", "", &option]);
            }
        }
        let mut analyses = Table::of_text(3);
        for def in &self.analyses {
            analyses.row([def.name(), def.origin(), def.about()]);
        }
        let mut targets = Table::of_text(2);
        for target in &self.targets {
            targets.row([target.name(), target.about()]);
            for option in option_lines(&target.options()) {
                targets.row(["", &option]);
            }
        }
        let mut formats = Table::of_text(2);
        for format in &self.formats {
            let extensions: Vec<_> = format
                .extensions()
                .iter()
                .map(|extension| format!(".{extension}"))
                .collect();
            formats.row([format.name(), &extensions.join(" ")]);
        }

        let mut document = Document::default();
        document.add(Section::table("Passes", passes));
        document.add(Section::table("Analyses", analyses));
        document.add(Section::table("Targets", targets));
        document.add(Section::table("Formats", formats));
        document.add(Section::list("Default pipeline", [&self.default_pipeline]));
        document
    }
}

fn option_lines(options: &Options) -> Vec<String> {
    options
        .iter()
        .map(|(name, default)| format!("  option {name}={default}"))
        .collect()
}
