//! `lowtide passes`.

use clap::Args;
use lowtide_core::Target;
use lowtide_core::analysis::AnalysisDef;
use lowtide_core::format::FormatDef;
use lowtide_core::pass::PassDef;
use lowtide_formats::text::VERSION;
use lowtide_report::Table;
use serde_json::{Value, json};

use super::output::{Form, json, print};
use super::{Answer, Stop, colour};
use crate::job::Aims;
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

impl Passes {
    pub(super) fn run(self) -> Result<Answer, Stop> {
        let (registry, analyses, targets) = (self.plugins.registry()?, AnalysisDef::all()?, Target::all());
        let formats = FormatDef::all();
        let pipeline = Aims::default().pipeline(&registry, Target::arena())?.to_string();
        if self.format == Form::Json {
            let pass = |def: &PassDef| json!({"name": def.name, "origin": def.origin, "about": def.about, "options": def.options});
            let analysis =
                |def: &&AnalysisDef| json!({"name": def.name(), "origin": def.origin(), "about": def.about()});
            print(&json(&json!({
                "version": VERSION,
                "default_pipeline": pipeline,
                "passes": registry.passes().map(pass).collect::<Value>(),
                "analyses": analyses.iter().map(analysis).collect::<Value>(),
                "targets": targets.iter().map(|target| json!({"name": target.name(), "about": target.about(), "options": target.options()})).collect::<Value>(),
                "formats": formats.iter().map(|format| json!({"name": format.name(), "extensions": format.extensions()})).collect::<Value>(),
            }))?)?;
            return Ok(Answer::Yes);
        }
        let [mut pass_table, mut analysis_table, mut target_table] = ["<<<"; 3].map(Table::new);
        for def in registry.passes() {
            pass_table.row([&*def.name, &def.origin, &def.about]);
            def.options
                .iter()
                .for_each(|(name, default)| pass_table.row(["", "", &format!("  option {name}={default}")]));
        }
        analyses.iter().for_each(|def| analysis_table.row([def.name(), def.origin(), def.about()]));
        for target in &targets {
            target_table.row([target.name(), target.about()]);
            for (name, default) in target.options() {
                target_table.row(["", &format!("  option {name}={default}")]);
            }
        }
        let mut format_table = Table::new("<<");
        for format in &formats {
            let extensions: Vec<_> = format.extensions().iter().map(|extension| format!(".{extension}")).collect();
            format_table.row([format.name(), &extensions.join(" ")]);
        }
        print(&colour::for_stdout(format!(
            "Passes\n{pass_table}\nAnalyses\n{analysis_table}\nTargets\n{target_table}\nFormats\n{format_table}\nDefault pipeline\n  {pipeline}\n"
        )))?;
        Ok(Answer::Yes)
    }
}
