//! `.h` files: where each step puts its result, for Wren's firmware.

use lowtide::format::{FormatDef, Writing};
use lowtide::prelude::*;

lowtide::register_format!(FormatDef::only_written("c-header", &["h"], write).with_default_target("wren"));

fn write(graph: &Graph, writing: &mut Writing) -> Result<()> {
    let settings = Default::default();
    let analyses = Analyses::new(graph, &settings);
    for space in graph.arena_spaces() {
        let Some(arena) = graph.arena_in(&space) else {
            bail!("the graph is not placed")
        };
        writing.push(format!("#define WREN_{}_BYTES {}\n", space.to_uppercase(), arena.bytes));
    }
    writing.push("static const struct { const char *name, *space; unsigned offset, may_preempt; } wren_values[] = {\n");
    for value in graph.values() {
        let Some(address) = analyses.address(value) else {
            continue;
        };
        let may_preempt = graph
            .producer(value)
            .is_some_and(|id| graph.node(id).metadata.contains_key("wren.preempt"));
        writing.push(format!(
            "    {{{:?}, {:?}, {}, {}}},\n",
            graph.name_of(value),
            address.space,
            address.offset,
            u8::from(may_preempt)
        ));
    }
    writing.push("};\n");
    Ok(())
}
