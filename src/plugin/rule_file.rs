//! Rule files as passes. `docs/rules.md` describes them.

use std::path::Path;

use lowtide_core::Result;
use lowtide_core::pass::{Options, PassDef};
use lowtide_formats::Format;
use lowtide_formats::document::Map;
use lowtide_formats::files::read_bytes;
use lowtide_formats::text::{Kind, Segment, Text};
use lowtide_passes::{RuleFault, RuleText, Rules};
use serde::Deserialize;

use super::{DefaultValue, Manifest};

/// The option that names rules to leave out.
const SKIP: &str = "skip";

#[derive(Deserialize)]
#[serde(rename = "Rules", deny_unknown_fields)]
struct Document {
    #[serde(rename = "version")]
    _version: Option<u32>,
    #[serde(default)]
    about: String,
    before: Option<String>,
    after: Option<String>,
    #[serde(default)]
    options: Map<DefaultValue>,
    #[serde(default)]
    groups: Map<Vec<String>>,
    rules: Vec<RuleText>,
}

/// A rule file without faults.
pub struct RuleFile {
    manifest: Manifest,
    groups: Map<Vec<String>>,
    texts: Vec<RuleText>,
    /// The rules, with the options at their defaults.
    pub rules: Rules,
}

impl RuleFile {
    pub fn read(path: &Path) -> Result<Self> {
        Self::from_bytes(path, &read_bytes(path)?)
    }

    pub fn from_bytes(path: &Path, bytes: &[u8]) -> Result<Self> {
        let text = Text::decode(path, bytes)?;
        let Document {
            about,
            before,
            after,
            options,
            groups,
            rules: texts,
            ..
        } = Kind::RULES.parse(&text, Format::Ron)?;
        let manifest = Manifest {
            about,
            before,
            after,
            options,
            ..Manifest::default()
        };
        let rules = Rules::new(&texts, &groups.0, &manifest.defaults()).map_err(
            |RuleFault {
                 rule,
                 field,
                 item,
                 error,
                 ..
             }| {
                let route = ["rules".into(), rule.into(), field.into()]
                    .into_iter()
                    .chain(item.map(Segment::from));
                text.blame(&route.collect::<Vec<_>>(), &error)
            },
        )?;
        Ok(Self {
            manifest,
            groups,
            texts,
            rules,
        })
    }

    pub(super) fn define(self, path: &Path) -> Result<PassDef> {
        let Self {
            manifest,
            groups,
            texts,
            ..
        } = self;
        let def = manifest.define(path, (SKIP, ""), false, move |options: Options| {
            let rules = Rules::new(&texts, &groups.0, &options).map_err(|fault| fault.error)?;
            Ok(Box::new(rules.without(&options[SKIP])?))
        })?;
        Ok(def.keeps_results())
    }
}
