//! What a program gets if its manifest asks for analyses: those, the settings and the graph.

use lowtide_core::analysis::AnalysisDef;
use lowtide_core::pass::{Context, Options, Pipeline};
use lowtide_core::{Result, Target};
use lowtide_formats::text::VERSION;
use serde_json::{Map, Value, json};

/// `graph` is JSON already, and keeps its lines.
pub(super) fn with_facts(graph: &str, wanted: &[&AnalysisDef], cx: &Context) -> Result<String> {
    let mut analyses = Map::new();
    for def in wanted {
        analyses.insert(def.name().into(), def.to_json(&cx.analyses()));
    }
    let analyses = Value::from(analyses);
    let settings = settings(cx)?;
    Ok(format!(
        "{{\"version\": {VERSION},\n\"settings\": {settings},\n\"analyses\": {analyses},\n\"graph\": {graph}}}\n"
    ))
}

fn settings(cx: &Context) -> Result<Value> {
    let settings = cx.settings();
    Ok(json!({
        "target": {"name": settings.target.name(), "options": options_of(settings.target)?},
        "alignment": settings.alignment,
        "keep_inputs": settings.keep_inputs,
        "exact": settings.exact,
        "effort": settings.effort.to_string(),
        "goal": {"bytes": cx.goal().bytes, "cost": cx.goal().cost},
    }))
}

/// The options that were given, over the defaults.
fn options_of(target: &Target) -> Result<Options> {
    let spelled: Pipeline = target.to_string().parse()?;
    let mut options = target.options();
    for (key, text) in spelled.passes().into_iter().flat_map(|(_, given)| given) {
        let declared = options
            .keys()
            .find(|name| name.replace('-', "_") == key.replace('-', "_"));
        options.insert(declared.unwrap_or(key).clone(), text.clone());
    }
    Ok(options)
}
