//! `.wren` files: a line for each input, weight, step and output.

use lowtide::format::{FormatDef, Reading, Writing};
use lowtide::ops::MOVE;
use lowtide::prelude::*;
use lowtide::{Settings, Target};

lowtide::register_format!(FormatDef::new("wren", &["wren"], read, write).with_default_target("wren"));

fn read(reading: &mut Reading) -> Result<Graph> {
    let mut graph = Graph::new("wren", Graph::DEFAULT_OPSET, reading.sizes.clone());
    Settings::for_target(Target::named("wren")?).declare_spaces(&mut graph);
    for (index, line) in str::from_utf8(reading.bytes).map_err(Error::new)?.lines().enumerate() {
        read_line(&mut graph.edit(), line).map_err(|error| error.within(format!("line {}", index + 1)))?;
    }
    Ok(graph)
}

fn read_line(edit: &mut Editor, line: &str) -> Result<()> {
    let find = |name| {
        edit.graph()
            .find(name)
            .ok_or_else(|| Error::new(format!("`{name}` is not defined")))
    };
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        [] => {}
        ["input", name, ref ty @ ..] => {
            edit.add_input(name, ty.concat().parse()?);
        }
        ["weight", name, ref ty @ ..] => {
            edit.add_weight(name, ty.concat().parse()?, Default::default());
        }
        [name, "=", "move", source, "to", space] => {
            let mut node = Node::new(MOVE, [find(source)?]);
            node.space = Some(space.into());
            edit.push(node, [name])?;
        }
        [name, "=", op, ref operands @ ..] => {
            let operands = operands.iter().map(|name| find(name)).collect::<Result<Vec<_>>>()?;
            edit.push(Node::new(op, operands), [name])?;
        }
        ["output", name] => edit.add_output(find(name)?),
        _ => bail!("expected `input`, `weight`, `output` or `NAME = OP OPERANDS`"),
    }
    Ok(())
}

fn write(graph: &Graph, writing: &mut Writing) -> Result<()> {
    for (kind, values) in [("input", graph.inputs()), ("weight", graph.weights())] {
        for &value in values {
            ensure!(
                graph.stated_space(value).is_none(),
                "`{}` is not where Wren expects it",
                graph.name_of(value)
            );
            writing.push(format!("{kind} {} {}\n", graph.name_of(value), graph.type_of(value)));
        }
    }
    for (id, node) in graph.nodes() {
        let result = match node.outputs() {
            &[Some(result)] if node.attrs.is_empty() && node.bodies.is_empty() => result,
            _ => bail!("`{}` is no step of Wren's", graph.label(id)),
        };
        let operands: Vec<_> = node.reads().map(|(_, value)| graph.name_of(value)).collect();
        let step = if graph.site(id).is_move() {
            format!("move {} to {}", operands[0], graph.space_of(result))
        } else {
            format!("{} {}", node.op, operands.join(" "))
        };
        writing.push(format!("{} = {step}\n", graph.name_of(result)));
    }
    for &value in graph.outputs() {
        writing.push(format!("output {}\n", graph.name_of(value)));
    }
    Ok(())
}
