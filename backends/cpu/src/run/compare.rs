//! Tests whether two graphs compute the same, by running both.

use lowtide_core::check::numeric::{difference, is_all_nan, tolerance};
use lowtide_core::check::{Proof, Results, check_storage, prove, same_interface};
use lowtide_core::ir::{Graph, Tensor};
use lowtide_core::{Result, Settings, Target};

use super::program::data_of;
use super::{Arrays, Executor, Options};

/// The outputs of a graph on one set of values, for other graphs to be held to.
///
/// ```
/// use lowtide::check::Results;
/// use lowtide::run::{Arrays, Reference};
///
/// let graph = lowtide::GraphFile::read("../../examples/tour.ron", &[("batch".into(), 8)].into())?.graph;
/// let planned = lowtide::optimize(&graph, &Default::default())?.graph;
/// let results = Reference::new(&graph, &Arrays::new(), 0)?.test(&planned)??;
/// assert!(matches!(results, Results::Tested { .. }));
/// # Ok::<(), lowtide::Error>(())
/// ```
pub struct Reference {
    graph: Graph,
    /// What the other graphs get: the inputs, and the weights that the caller gave.
    given: Arrays,
    weights: Arrays,
    outputs: Arrays,
    options: Options,
    tolerance: f64,
}

impl Reference {
    /// Runs a graph with none of its own sharing and offsets, on the `given` values and seeded ones for the rest.
    pub fn new(graph: &Graph, given: &Arrays, seed: u64) -> Result<Self> {
        let mut plain = graph.clone();
        let options = Options {
            seed,
            ..Options::default()
        };
        plain.edit().clear_storage();
        let mut executor = Executor::new(&plain, given, &options)?;
        let outputs = executor.run()?.outputs;
        let ran = executor.graph();
        let name = |&value: &_| ran.name_of(value).to_owned();
        let given = ran
            .inputs()
            .iter()
            .map(name)
            .zip(executor.inputs.clone())
            .chain(given.clone())
            .collect();
        let weights = ran
            .weights()
            .iter()
            .filter_map(|weight| Some((name(weight), data_of(ran, *weight)?.clone())))
            .collect();
        Ok(Self {
            graph: graph.clone(),
            given,
            weights,
            outputs,
            options: Options {
                poison: true,
                ..options
            },
            tolerance: default_tolerance(graph),
        })
    }

    /// Sets the difference allowed where the arithmetic has changed, as a share of an output's largest magnitude.
    ///
    /// The default goes by the narrowest floats that the graph computes: 1e-4 for `f32`.
    #[must_use]
    pub fn with_tolerance(self, tolerance: f64) -> Self {
        Self { tolerance, ..self }
    }

    /// Runs `graph` on the same values, as it is planned and with its dead bytes poisoned.
    ///
    /// Where the two are proved to run the same kernels, the outputs must agree bit for bit. Otherwise floats may differ by the
    /// [tolerance](Self::with_tolerance).
    ///
    /// The outer error says that the graph could not be run, and the inner one how it differs.
    pub fn test(&self, graph: &Graph) -> Result<Result<Results>> {
        if let Err(difference) = same_interface(&self.graph, graph) {
            return Ok(Err(difference));
        }
        let bare = graph
            .weights()
            .iter()
            .filter(|&&weight| data_of(graph, weight).is_none());
        let shared = bare.filter_map(|&weight| self.weights.get_key_value(graph.name_of(weight)));
        let given = shared
            .chain(&self.given)
            .map(|(name, data)| (name.clone(), data.clone()))
            .collect();
        let outputs = Executor::new(&runnable(graph)?, &given, &self.options)?.run()?.outputs;
        let proof = prove(&self.graph, graph).ok();
        let tolerance = (proof != Some(Proof::Identical)).then_some(self.tolerance);
        let error = |(name, expected): (&String, &Tensor)| {
            difference(expected, &outputs[name], tolerance).map_err(|why| why.within(format!("the output `{name}`")))
        };
        let errors = self.outputs.iter().map(error).collect::<Result<Vec<_>>>();
        Ok(errors.map(
            |errors| match self.outputs.iter().find(|(_, output)| is_all_nan(output)) {
                Some((name, _)) => match proof {
                    Some(proof) => proof.into(),
                    None => Results::Unchecked(format!("the output `{name}` is all NaN on these values")),
                },
                None => Results::Tested {
                    error: errors.into_iter().fold(0.0, f64::max),
                    tolerance,
                },
            },
        ))
    }
}

/// The graph, without its storage if that is sound only where bytes are freed by range. The executor frees whole buffers.
fn runnable(graph: &Graph) -> Result<Graph> {
    let mut graph = graph.clone();
    let by_range = Settings::for_target(Target::named("arena-by-range")?);
    if graph.require_sizes().is_ok()
        && check_storage(&graph, &Settings::default()).is_err()
        && check_storage(&graph, &by_range).is_ok()
    {
        graph.edit().clear_storage();
    }
    Ok(graph)
}

fn default_tolerance(graph: &Graph) -> f64 {
    let mut computed = Vec::new();
    for graph in graph.with_bodies() {
        let results = graph.values().filter(|&value| graph.producer(value).is_some());
        computed.extend(results.map(|value| graph.type_of(value).dtype));
    }
    tolerance(computed)
}
