//! Tests whether two graphs compute the same, by running both.

use lowtide_core::check::{Results, prove_same, same_interface};
use lowtide_core::ir::{DType, Graph, Tensor};
use lowtide_core::op::Operand;
use lowtide_core::{Error, Result, bail};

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
    /// Where the two are proved the same, the outputs must agree bit for bit. Otherwise floats may differ by the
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
        let outputs = Executor::new(graph, &given, &self.options)?.run()?.outputs;
        let is_proved = prove_same(&self.graph, graph).is_ok();
        let tolerance = (!is_proved).then_some(self.tolerance);
        let error = |(name, expected): (&String, &Tensor)| {
            difference(expected, &outputs[name], tolerance).map_err(|why| why.within(format!("the output `{name}`")))
        };
        let errors = self.outputs.iter().map(error).collect::<Result<Vec<_>>>();
        Ok(errors.map(
            |errors| match self.outputs.iter().find(|(_, output)| is_all_nan(output)) {
                Some(_) if is_proved => Results::Proved,
                Some((name, _)) => Results::Unchecked(format!("the output `{name}` is all NaN on these values")),
                None => Results::Tested {
                    error: errors.into_iter().fold(0.0, f64::max),
                    tolerance,
                },
            },
        ))
    }
}

fn default_tolerance(graph: &Graph) -> f64 {
    let tolerance = |dtype: DType| match dtype {
        DType::F64 => 1e-10,
        DType::F32 => 1e-4,
        DType::F16 => 1e-2,
        _ if dtype.is_float() => 5e-2,
        _ => 0.0,
    };
    let computed = |graph: &Graph| {
        let results = graph.values().filter(|&value| graph.producer(value).is_some());
        results
            .map(|value| tolerance(graph.type_of(value).dtype))
            .fold(0.0, f64::max)
    };
    graph.with_bodies().into_iter().map(computed).fold(0.0, f64::max)
}

fn numbers(tensor: &Tensor) -> impl Iterator<Item = f64> {
    Operand::from(tensor).numbers()
}

fn has_floats(tensor: &Tensor) -> bool {
    tensor.dtype().is_float() && tensor.dtype().lane().is_some()
}

fn is_all_nan(tensor: &Tensor) -> bool {
    has_floats(tensor) && !tensor.bytes().is_empty() && numbers(tensor).all(f64::is_nan)
}

/// The largest difference as a share of the largest expected magnitude, if that is allowed. All NaNs count as one.
fn difference(expected: &Tensor, found: &Tensor, tolerance: Option<f64>) -> Result<f64> {
    if expected == found {
        return Ok(0.0);
    } else if expected.shape() != found.shape() {
        bail!("it is {}, and was {}", found.ty(), expected.ty());
    } else if expected.dtype().lane().is_none() {
        bail!("its bits differ");
    }
    let pairs = || numbers(expected).zip(numbers(found)).enumerate();
    let differing = pairs().filter(|(_, (a, b))| a.to_bits() != b.to_bits() && !(a.is_nan() && b.is_nan()));
    let gaps = differing.map(|(index, (a, b))| {
        (
            index,
            a,
            b,
            if (a - b).is_nan() { f64::INFINITY } else { (a - b).abs() },
        )
    });
    let Some((index, was, is, gap)) = gaps.reduce(|worst, next| if next.3 > worst.3 { next } else { worst }) else {
        return if has_floats(expected) {
            Ok(0.0)
        } else {
            Err(Error::new("its bits differ"))
        };
    };
    let largest = numbers(expected)
        .map(f64::abs)
        .filter(|number| number.is_finite())
        .fold(f64::MIN_POSITIVE, f64::max);
    let demand = match tolerance.filter(|_| has_floats(expected)) {
        Some(tolerance) if gap / largest <= tolerance => return Ok(gap / largest),
        Some(tolerance) => format!(
            "{:.1e} of the largest magnitude, where {tolerance:e} is allowed",
            gap / largest
        ),
        None => "it must not change by a bit".into(),
    };
    bail!("element {index} is {is}, and was {was} ({demand})")
}
