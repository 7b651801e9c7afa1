"""Initialisers and other random ops. They draw from the same distributions as Paddle's, but not the same numbers."""

from ....ir import pd, prim
from ....ir.types import DType
from ..legacy_op import LegacyOp, Outputs, rule
from ..randomness import fixed_key, key_for


def _shape(op: LegacyOp) -> prim.Ints:
    if not op.type.endswith("_batch_size_like"):
        return op.ints("ShapeTensor", "ShapeTensorList", attr="shape", default=())
    shape, source = list(op.attr("shape")), op.attr("input_dim_idx", 0)
    shape[op.attr("output_dim_idx", 0)] = pd.slice(pd.shape(op["Input"]), [source], [source + 1], axes=[0])
    return shape


@rule("uniform_random", "uniform_random_batch_size_like")
def uniform_random(op: LegacyOp) -> Outputs:
    op.expect("diag_num", 0, "a diagonal is not drawn")
    op.ignore("diag_step", "diag_val")
    key, dtype = key_for(op, op.attr("seed", 0)), op.dtype("dtype", DType.f32)
    return {"Out": pd.uniform(key, _shape(op), op.attr("min", -1.0), op.attr("max", 1.0), dtype=dtype)}


@rule("gaussian_random", "gaussian_random_batch_size_like", "truncated_gaussian_random")
def gaussian_random(op: LegacyOp) -> Outputs:
    key, dtype = key_for(op, op.attr("seed", 0)), op.dtype("dtype", DType.f32)
    mean, std = op.attr("mean", 0.0), op.attr("std", 1.0)
    if op.type != "truncated_gaussian_random":
        return {"Out": pd.gaussian(key, _shape(op), mean=mean, std=std, dtype=dtype)}
    a, b = op.attr("a", -2.0), op.attr("b", 2.0)
    return {"Out": pd.truncated_gaussian_random(key, _shape(op), mean=mean, std=std, a=a, b=b, dtype=dtype)}


@rule("uniform_random_inplace")
def uniform_inplace(op: LegacyOp) -> Outputs:
    op.expect("diag_num", 0, "a diagonal is not drawn")
    op.ignore("diag_step", "diag_val")
    key, x = key_for(op, op.attr("seed", 0)), op["X"]
    return {"Out": pd.uniform(key, pd.shape(x), **op.attrs_for(pd.uniform, "min", "max"), dtype=x.dtype)}


@rule("gaussian_inplace")
def gaussian_inplace(op: LegacyOp) -> Outputs:
    key, x = key_for(op, op.attr("seed", 0)), op["x"]
    return {"out": pd.gaussian(key, pd.shape(x), **op.attrs_for(pd.gaussian, "mean", "std"), dtype=x.dtype)}


@rule("randint")
def randint(op: LegacyOp) -> Outputs:
    key, dtype = key_for(op, op.attr("seed", 0)), op.dtype("dtype", DType.i64)
    return {"Out": pd.randint(key, _shape(op), low=op.attr("low", 0), high=op.attr("high"), dtype=dtype)}


@rule("seed")
def seed(op: LegacyOp) -> Outputs:
    """For a dropout that is run again, or that must drop the same elements on several ranks."""
    op.ignore("deterministic", "rng_name")
    if fixed := op.attr("seed", 0):
        return {"Out": pd.full((1,), fixed, dtype=DType.i32)}
    return {"Out": pd.randint(key_for(op), (1,), low=1, high=2**31 - 1, dtype=DType.i32)}


@rule("bernoulli", "poisson", "dirichlet")
def by_parameter(op: LegacyOp) -> Outputs:
    return {"Out": getattr(pd, op.type)(key_for(op), op["Alpha" if op.type == "dirichlet" else "X"])}


@rule("exponential")
def exponential(op: LegacyOp) -> Outputs:
    return {"Out": pd.exponential_(key_for(op), op["X"], lam=op.attr("lambda", 1.0))}


@rule("gumbel_softmax")
def gumbel_softmax(op: LegacyOp) -> Outputs:
    options = op.attrs_for(pd.gumbel_softmax, "temperature", "hard", "axis")
    return {"Out": pd.gumbel_softmax(key_for(op), op["X"], **options)}


@rule("rrelu", unused=["Noise"])
def rrelu(op: LegacyOp) -> Outputs:
    bounds = op.attrs_for(pd.rrelu, "lower", "upper")
    if op.attr("is_test", False):
        return {"Out": pd.leaky_relu(op["X"], negative_slope=sum(bounds.values()) / 2)}
    return {"Out": pd.rrelu(op["X"], key_for(op), **bounds)}


@rule("randperm")
def randperm(op: LegacyOp) -> Outputs:
    op.ignore("seed")  # as Paddle does
    return {"Out": pd.randperm(key_for(op), op.attr("n"), dtype=op.dtype("dtype", DType.i64))}


@rule("multinomial")
def multinomial(op: LegacyOp) -> Outputs:
    options = op.attrs_for(pd.multinomial, "num_samples", "replacement")
    return {"Out": pd.multinomial(key_for(op), op["X"], **options)}


@rule("sampling_id")
def sampling_id(op: LegacyOp) -> Outputs:
    key = key_for(op, op.attr("seed", 0))
    return {"Out": pd.sampling_id(key, op["X"], **op.attrs_for(pd.sampling_id, "min", "max"))}


@rule("top_p_sampling")
def top_p_sampling(op: LegacyOp) -> Outputs:
    key = key_for(op) if op.attr("seed", -1) == -1 else fixed_key(op.attr("seed") or -1)
    return dict(zip(("out", "ids"), pd.top_p_sampling(key, op["x"], op["ps"], op.optional("threshold"))))


@rule("random_crop", kept=["SeedOut"])
def random_crop(op: LegacyOp) -> Outputs:
    op.ignore("Seed", "startup_seed")  # the program's seed takes the place of this state
    return {"Out": pd.random_crop(key_for(op), op["X"], shape=op.attr("shape"))}


@rule("shuffle_batch", kept=["SeedOut"])
def shuffle_batch(op: LegacyOp) -> Outputs:
    op.ignore("Seed", "startup_seed")  # on a CPU, Paddle's order does not depend on them either
    return dict(zip(("Out", "ShuffleIdx"), pd.shuffle_batch(key_for(op), op["X"])))


@rule("class_center_sample")
def class_center_sample(op: LegacyOp) -> Outputs:
    op.expect("nranks", 1, "the classes cannot be divided among ranks")
    op.ignore("ring_id", "rank", "seed")
    key = key_for(op, op.attr("seed", 0) if op.attr("fix_seed", False) else 0)
    options = op.attrs_for(pd.class_center_sample, "num_classes", "num_samples")
    return dict(zip(("RemappedLabel", "SampledLocalClassCenter"), pd.class_center_sample(key, op["Label"], **options)))


@rule("nce")
def nce(op: LegacyOp) -> Outputs:
    op.expect("is_sparse", False, "its gradient would be sparse")
    op.ignore("remote_prefetch", "trainer_id", "height_sections", "epmap", "table_names")
    key = key_for(op, op.attr("seed", 0))
    optional = map(op.optional, ("Bias", "SampleWeight", "CustomDistProbs", "CustomDistAlias", "CustomDistAliasProbs"))
    options = op.attrs_for(pd.nce, "num_total_classes", "custom_neg_classes", "num_neg_samples", "sampler")
    results = pd.nce(key, op["Input"], op["Label"], op["Weight"], *optional, **options)
    return dict(zip(("Cost", "SampleLogits", "SampleLabels"), results))


@rule("tdm_sampler")
def tdm_sampler(op: LegacyOp) -> Outputs:
    operands = key_for(op, op.attr("seed", 0)), op["X"], op["Travel"], op["Layer"]
    options = op.attrs_for(pd.tdm_sampler, "output_positive", "neg_samples_num_list")
    offsets, dtype = op.attr("layer_offset_lod"), op.dtype("dtype", DType.i32)
    return dict(zip(("Out", "Labels", "Mask"), pd.tdm_sampler(*operands, **options, layer_offset=offsets, dtype=dtype)))
