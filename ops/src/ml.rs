//! The classical models of the domain `ai.onnx.ml`. They have shape rules, and no kernels.
//!
//! Texts and maps are opaque values, which count by their contents, with every label as long as the longest.

use crate::prelude::*;

macro_rules! linear_attrs {
    ($($own:expr),*) => { &[("coefficients", Floats), ("intercepts", Floats), ("post_transform", Text), $($own),*] };
}

macro_rules! svm_attrs {
    ($($own:expr),*) => {
        &[
            ("coefficients", Floats), ("kernel_params", Floats), ("kernel_type", Text), ("post_transform", Text),
            ("rho", Floats), ("support_vectors", Floats), $($own),*
        ]
    };
}

macro_rules! tree_attrs {
    ($($own:expr),*) => {
        &[
            ("base_values", Floats), ("base_values_as_tensor", Any), ("nodes_falsenodeids", Ints),
            ("nodes_featureids", Ints), ("nodes_hitrates", Any), ("nodes_hitrates_as_tensor", Any),
            ("nodes_missing_value_tracks_true", Ints), ("nodes_modes", Any), ("nodes_nodeids", Ints),
            ("nodes_treeids", Ints), ("nodes_truenodeids", Ints), ("nodes_values", Floats),
            ("nodes_values_as_tensor", Any), ("post_transform", Any), $($own),*
        ]
    };
}

/// The arithmetic of a model is not estimated, so its cost is unknown.
const fn model(name: &'static str, rule: fn(&Site) -> Facts) -> OpDef {
    OpDef::new(name, 1..=1, rule).flops(|_| None)
}

register_op!(
    OpDef::new("ai.onnx.ml.Scaler", 1..=1, as_floats).attrs(&[("offset", Floats), ("scale", Floats)]),
    OpDef::new("ai.onnx.ml.Normalizer", 1..=1, as_floats).attrs(&[("norm", Text)]),
    OpDef::new("ai.onnx.ml.Binarizer", 1..=1, like_first).attrs(&[("threshold", Float)]),
    OpDef::new("ai.onnx.ml.Imputer", 1..=1, like_first).attrs(&[
        ("imputed_value_floats", Floats),
        ("imputed_value_int64s", Ints),
        ("replaced_value_float", Float),
        ("replaced_value_int64", Int),
    ]),
    OpDef::new("ai.onnx.ml.ArrayFeatureExtractor", 2..=2, extracted),
    OpDef::new("ai.onnx.ml.FeatureVectorizer", 1..=MANY, vectorized).attrs(&[("inputdimensions", Ints)]),
    OpDef::new("ai.onnx.ml.OneHotEncoder", 1..=1, one_hot).attrs(&[
        ("cats_int64s", Ints),
        ("cats_strings", Texts),
        ("zeros", Int)
    ]),
    OpDef::new("ai.onnx.ml.CategoryMapper", 1..=1, |site| Ok(vec![texts(
        site,
        "cats_strings",
        &site.input(0)?.shape
    )]))
    .attrs(&[
        ("cats_int64s", Ints),
        ("cats_strings", Texts),
        ("default_int64", Int),
        ("default_string", Text)
    ]),
    OpDef::new("ai.onnx.ml.LabelEncoder", 1..=1, encoded).attrs(&[
        ("default_float", Float),
        ("default_int64", Int),
        ("default_string", Text),
        ("default_tensor", Any),
        ("keys_floats", Floats),
        ("keys_int64s", Ints),
        ("keys_tensor", Any),
        ("values_floats", Floats),
        ("values_int64s", Ints),
        ("values_strings", Texts),
        ("values_tensor", Any),
    ]),
    OpDef::new("ai.onnx.ml.ZipMap", 1..=1, zipped)
        .attrs(&[("classlabels_int64s", Ints), ("classlabels_strings", Texts)]),
    model("ai.onnx.ml.LinearClassifier", |site| classified(site, classes(site))).attrs(linear_attrs![
        ("classlabels_ints", Ints),
        ("classlabels_strings", Texts),
        ("multi_class", Int)
    ]),
    model("ai.onnx.ml.LinearRegressor", |site| regressed(
        site,
        DType::F32,
        "targets"
    ))
    .attrs(linear_attrs![("targets", Int)]),
    model("ai.onnx.ml.SVMClassifier", |site| classified(site, svm_scores(site))).attrs(svm_attrs![
        ("classlabels_ints", Ints),
        ("classlabels_strings", Texts),
        ("prob_a", Floats),
        ("prob_b", Floats),
        ("vectors_per_class", Ints)
    ]),
    model("ai.onnx.ml.SVMRegressor", |site| one(
        DType::F32,
        [rows(site)?, 1.into()]
    ))
    .attrs(svm_attrs![("n_supports", Int), ("one_class", Int)]),
    model("ai.onnx.ml.TreeEnsembleClassifier", |site| classified(
        site,
        classes(site)
    ))
    .attrs(tree_attrs![
        ("class_ids", Ints),
        ("class_nodeids", Ints),
        ("class_treeids", Ints),
        ("class_weights", Floats),
        ("class_weights_as_tensor", Any),
        ("classlabels_int64s", Ints),
        ("classlabels_strings", Texts)
    ]),
    model("ai.onnx.ml.TreeEnsembleRegressor", |site| regressed(
        site,
        DType::F32,
        "n_targets"
    ))
    .attrs(tree_attrs![
        ("aggregate_function", Text),
        ("n_targets", Int),
        ("target_ids", Ints),
        ("target_nodeids", Ints),
        ("target_treeids", Ints),
        ("target_weights", Floats),
        ("target_weights_as_tensor", Any)
    ]),
    model("ai.onnx.ml.TreeEnsemble", |site| regressed(
        site,
        site.input(0)?.dtype,
        "n_targets"
    ))
    .attrs(tree_attrs![
        ("aggregate_function", Int),
        ("leaf_targetids", Ints),
        ("leaf_weights", Any),
        ("membership_values", Any),
        ("n_targets", Int),
        ("nodes_falseleafs", Ints),
        ("nodes_splits", Any),
        ("nodes_trueleafs", Ints),
        ("tree_roots", Ints)
    ]),
);

fn as_floats(site: &Site) -> Facts {
    one(DType::F32, site.input(0)?.shape.iter())
}

/// The samples in the first operand, where a vector is one sample.
fn rows(site: &Site) -> Result<Dim> {
    let x = site.input(0)?;
    Ok(if x.rank() < 2 { 1.into() } else { x.shape[0].clone() })
}

fn list_length(site: &Site, name: &str) -> i64 {
    site.attr(name)
        .and_then(Attr::as_list)
        .map_or(0, |list| list.len() as i64)
}

fn longest_text(site: &Site, name: &str) -> Option<i64> {
    site.attr(name)?
        .as_list()?
        .iter()
        .filter_map(Attr::as_text)
        .map(|text| text.len() as i64)
        .max()
}

/// An array of texts from the list in an attribute.
fn texts(site: &Site, name: &str, shape: &[Dim]) -> Fact {
    let bytes = shape.iter().product::<Dim>() * longest_text(site, name).unwrap_or(0).max(1);
    tensor(DType::Opaque, [bytes])
}

fn classes(site: &Site) -> i64 {
    ["classlabels_ints", "classlabels_int64s", "classlabels_strings"]
        .map(|name| list_length(site, name))
        .iter()
        .sum()
}

/// Without probabilities, a machine with support vectors scores each pair of classes.
fn svm_scores(site: &Site) -> i64 {
    let classes = classes(site);
    let scores_pairs = classes > 2 && list_length(site, "prob_a") == 0 && list_length(site, "vectors_per_class") > 0;
    if scores_pairs {
        classes * (classes - 1) / 2
    } else {
        classes
    }
}

fn classified(site: &Site, scores: i64) -> Facts {
    let rows = [rows(site)?];
    let has_texts = list_length(site, "classlabels_strings") > 0;
    let labels = if has_texts {
        texts(site, "classlabels_strings", &rows)
    } else {
        tensor(DType::I64, &rows)
    };
    // Runtimes differ in the columns that they give for two classes, so the number is good for planning only.
    let scores = tensor(DType::F32, [rows[0].clone(), scores.into()]).provisional();
    Ok(vec![labels, scores])
}

fn regressed(site: &Site, dtype: DType, targets: &str) -> Facts {
    one(dtype, [rows(site)?, site.positive(targets, Some(1))?.into()])
}

fn extracted(site: &Site) -> Facts {
    let x = site.at_least(0, 1)?;
    let outer = if x.rank() == 1 {
        &[1.into()]
    } else {
        &x.shape[..x.rank() - 1]
    };
    one(x.dtype, outer.iter().chain([&site.input(1)?.elements()]))
}

fn vectorized(site: &Site) -> Facts {
    let Some(widths) = site.ints("inputdimensions") else {
        bail!("it needs the attribute `inputdimensions`")
    };
    one(DType::F32, [rows(site)?, widths.into_iter().sum()])
}

fn one_hot(site: &Site) -> Facts {
    let categories = Dim::from(list_length(site, "cats_int64s") + list_length(site, "cats_strings"));
    one(DType::F32, site.input(0)?.shape.iter().chain([&categories]))
}

fn encoded(site: &Site) -> Facts {
    let shape = &site.input(0)?.shape;
    match site.attr("values_tensor").and_then(Attr::as_tensor) {
        Some(values) => one(values.dtype(), shape.iter()),
        None if site.attr("values_strings").is_some() => Ok(vec![texts(site, "values_strings", shape)]),
        None if site.attr("values_floats").is_some() => one(DType::F32, shape.iter()),
        None => one(DType::I64, shape.iter()),
    }
}

/// A map for each sample, from each label to its score.
fn zipped(site: &Site) -> Facts {
    let key = longest_text(site, "classlabels_strings").unwrap_or(size_of::<i64>() as i64);
    one(
        DType::Opaque,
        [site.input(0)?.elements() * (key + size_of::<f32>() as i64)],
    )
}
