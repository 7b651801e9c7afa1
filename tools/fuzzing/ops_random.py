"""Random ops, with parameters that leave chance nothing to decide, so that the results can be compared."""

import numpy as np

from .cases import DTYPE_CODES, FLOATS, Array, Case, Draw, draws, fixed


def _seed(d: Draw) -> dict[str, int]:
    return d.some(seed=d.integer(0, 3))


def _one_hot(d: Draw, shape: list[int], axis: int = -1) -> Array:
    scores = d.rng.random(shape)
    return np.asarray(scores == scores.max(axis, keepdims=True, initial=0), d.pick(*FLOATS))


@draws("uniform_random gaussian_random truncated_gaussian_random randint")
def from_nothing(d: Draw) -> Case:
    shape, value = d.shape(), d.integer(-3, 3)
    if d.type == "randint":
        dtype = DTYPE_CODES[d.pick("int32", "int64")]
        return d.case(
            "Out", d.ints("shape", shape, "ShapeTensor", "ShapeTensorList"), low=value, high=value + 1, dtype=dtype
        )
    is_truncated = d.type == "truncated_gaussian_random"
    sizes = {"shape": shape} if is_truncated else d.ints("shape", shape, "ShapeTensor", "ShapeTensorList")
    return d.case("Out", sizes, _narrow(d, value), _seed(d), dtype=DTYPE_CODES[d.pick(*FLOATS)])


def _narrow(d: Draw, value: float) -> dict[str, float]:
    return {"min": float(value), "max": value + 5e-7} if "uniform" in d.type else {"mean": float(value), "std": 1e-8}


@draws("uniform_random_inplace gaussian_inplace")
def refilled(d: Draw) -> Case:
    x, parameters = d.array(dtypes=FLOATS), _narrow(d, d.integer(-3, 3)) | _seed(d)
    return d.case("out", parameters, x=x) if d.type == "gaussian_inplace" else d.case("Out", parameters, X=x)


@draws("bernoulli poisson exponential")
def by_element(d: Draw) -> Case:
    x = d.array(dtypes=FLOATS)
    if d.type == "exponential":
        return d.case("Out", {"lambda": 1e9}, X=x)
    return d.case(X=np.asarray((x > 0) * (d.type == "bernoulli"), x.dtype))


@draws("dirichlet")
def dirichlet(d: Draw) -> Case:
    return d.case(Alpha=d.unit(*d.shape(1), dtype=d.pick(*FLOATS)) * 1e14)


@draws("randperm")
def randperm(d: Draw) -> Case:
    return d.case(n=1, dtype=DTYPE_CODES[d.pick("int32", "int64", *FLOATS)])


@draws("multinomial")
def multinomial(d: Draw) -> Case:
    shape, count = d.integers(1, 5, d.integer(1, 2)), d.integer(1, 4)
    if d.flag():
        return d.case(X=_one_hot(d, shape) * 3, num_samples=count, replacement=True)
    ranks = d.rng.random(shape).argsort(-1)
    return d.case(X=1e7**ranks, num_samples=min(count, shape[-1], 2))


@draws("sampling_id")
def sampling_id(d: Draw) -> Case:
    point = d.number(0, 2) + 0.01
    return d.case("Out", _seed(d), X=d.unit(*d.integers(1, 5, 2), dtype=d.pick(*FLOATS)), min=point, max=point + 1e-6)


@draws("gumbel_softmax")
def gumbel_softmax(d: Draw) -> Case:
    shape = d.shape(1)
    axis = d.axis(len(shape))
    return d.case(
        "Out", d.some(hard=d.flag(), temperature=d.number(0.5, 2)), X=_one_hot(d, shape, axis) * 100, axis=axis
    )


@draws("dropout_nd")
def dropout_nd(d: Draw) -> Case:
    x, is_test = d.array(2, dtypes=FLOATS), d.flag()
    mode = d.some(dropout_implementation=d.pick("upscale_in_train", "downgrade_in_infer"))
    axes = sorted(axis % x.ndim for axis in d.axes(x.ndim, 1))
    chance = d.number(0, 1) if is_test else d.pick(0.0, 1.0)
    return d.case("Out Mask-", mode, X=x, axis=axes, is_test=is_test, dropout_prob=chance)


@draws("shuffle_batch")
def shuffle_batch(d: Draw) -> Case:
    x = d.values([*d.pick([1], [2], [1, 2], [2, 1]), d.integer(1, 4)], "int64", *FLOATS)
    return d.case("Out ShuffleIdx SeedOut-", X=x, Seed=d.vector(3, dtype="int64"))


@draws("class_center_sample")
def class_center_sample(d: Draw) -> Case:
    classes = d.integer(1, 6)
    label = d.whole(0, classes, d.integer(1, 6))
    occurring = len(np.unique(label))
    count = d.integer(1, classes if classes == occurring + 1 else occurring)
    options = d.some(fix_seed=d.flag()) | _seed(d)
    return d.case("RemappedLabel SampledLocalClassCenter", options, Label=label, num_classes=classes, num_samples=count)


@draws("nce")
def nce(d: Draw) -> Case:
    (rows, width, labels, noise), classes, dtype = d.integers(1, 3, 4), d.integer(2, 6), d.pick(*FLOATS)
    given = {
        "Input": d.real(rows, width, dtype=dtype),
        "Label": d.whole(0, classes, rows, labels, dtype="int64"),
        "Weight": fixed(d.real(classes, width, dtype=dtype)),
        **d.some(Bias=fixed(d.real(classes, 1, dtype=dtype)), SampleWeight=d.unit(rows, 1, dtype=dtype)),
    }
    sampler = d.integer(0, 2)
    if sampler == 2:
        table = {"Probs": d.unit(classes), "Alias": np.zeros(classes, "int32"), "AliasProbs": d.unit(classes)}
        given |= {f"CustomDist{name}": fixed(array) for name, array in table.items()}
    options = {"num_total_classes": classes, "num_neg_samples": noise, "sampler": sampler}
    listed = d.integers(0, classes - 1, noise)
    return d.case("Cost SampleLogits- SampleLabels", given, options, custom_neg_classes=listed)


@draws("tdm_sampler")
def tdm_sampler(d: Draw) -> Case:
    """Each level has two nodes, so there is only one other."""
    levels, leaves, dtype = d.integer(1, 3), d.integer(1, 4), d.pick("int32", "int64")
    paths = (d.whole(1, 3, leaves, levels) + np.arange(levels) * 2) * (d.rng.random((leaves, levels)) < 0.8)
    tree = {"Travel": fixed(paths.astype(dtype)), "Layer": fixed(np.arange(1, 2 * levels + 1, dtype=dtype)[:, None])}
    options = d.some(output_positive=d.flag(), dtype=d.integer(2, 3)) | _seed(d)
    counts, offsets = [1, *d.integers(0, 1, levels - 1)], list(range(0, 2 * levels + 1, 2))
    x = d.whole(0, leaves, d.integer(1, 4), 1)
    return d.case("Out Labels Mask", tree, options, X=x, neg_samples_num_list=counts, layer_offset_lod=offsets)
