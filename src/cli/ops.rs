//! `lowtide ops`.

use clap::Args;
use lowtide_core::Target;
use lowtide_core::ir::{DType, Graph};
use lowtide_core::op::{DTypes, OpDef};
use lowtide_formats::text::VERSION;
use lowtide_report::document::{Section, Table};
use serde::Serialize;

use super::output::{Form, print_json, print_text};
use super::{Answer, Stop};

#[derive(Args)]
#[command(after_help = "\
Examples:
  lowtide ops
  lowtide ops --opset 13 --target onnxruntime")]
pub struct Ops {
    /// The version of the standard ops
    #[arg(long, value_name = "N", default_value_t = Graph::DEFAULT_OPSET)]
    opset: u32,
    /// Leave out the types that this runtime has no kernel for
    #[arg(long, value_name = "NAME", value_parser = Target::named, default_value = "arena")]
    target: &'static Target,
    /// The form of the list
    #[arg(long, value_enum, default_value_t)]
    format: Form,
}

#[derive(Serialize)]
struct Entry {
    name: &'static str,
    /// The last entry holds for any further operands. `None` stands for any type.
    operands: Vec<Option<Vec<&'static str>>>,
    result: Option<Vec<&'static str>>,
}

impl Ops {
    pub(super) fn run(self) -> Result<Answer, Stop> {
        let defs = OpDef::all().filter(|def| def.first_opset() <= self.opset);
        let entries: Vec<_> = defs.map(|def| self.entry(def)).collect();
        if self.format == Form::Json {
            print_json(&serde_json::json!({"version": VERSION, "opset": self.opset, "ops": entries}))?;
            return Ok(Answer::Yes);
        }
        let mut table = Table::of_text(2);
        for entry in entries {
            let words = |dtypes: &Option<Vec<&str>>| dtypes.as_ref().map_or("any".into(), |dtypes| dtypes.join(" "));
            let operands: Vec<_> = entry.operands.iter().map(words).collect();
            let result = entry
                .result
                .map(|dtypes| format!(" -> {}", dtypes.join(" ")))
                .unwrap_or_default();
            table.row([entry.name, &(operands.join(", ") + &result)]);
        }
        print_text(&Section::table("", table).into())?;
        Ok(Answer::Yes)
    }

    fn entry(&self, def: &'static OpDef) -> Entry {
        let names = |dtypes: &DTypes, slot: Option<usize>| {
            let has_kernel = |dtype| slot.is_none_or(|slot| self.target.has_kernel(def.name(), slot, dtype));
            let members = DType::all().filter(|&dtype| dtypes.has(dtype, self.opset) && has_kernel(dtype));
            (*dtypes != DTypes::ANY).then(|| members.map(DType::name).collect())
        };
        let slots = 0..def.listed_operand_types().max(1);
        let operands = slots.map(|slot| names(def.operand_types(slot), Some(slot))).collect();
        Entry {
            name: def.name(),
            operands,
            result: names(def.result_types(), None),
        }
    }
}
