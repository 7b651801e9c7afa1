"""Records files as Paddle's users save them, with Paddle 2.6.2 or 3.3.1. Run it with `make fixtures-saved`."""

import shutil
import zlib  # noqa: F401 (loaded after Paddle, it binds to Paddle's own copy of the library and crashes)
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle import nn, static

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "saved" / f"paddle{paddle.__version__[0]}"
SPEC = [static.InputSpec([None, 4], "float32", "x")]


class TwoMethods(nn.Layer):  # type: ignore[misc]
    """Its layers have one shape, so only their names tell their weights apart."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.second, self.both = (nn.Linear(4, 4, bias_attr=nn.initializer.Normal()) for _ in range(3))
        self.unused = nn.Linear(2, 2)

    @paddle.jit.to_static(input_spec=SPEC, full_graph=True)  # type: ignore[untyped-decorator]
    def forward(self, x: Any) -> Any:
        return self.both(self.first(x))

    @paddle.jit.to_static(input_spec=SPEC, full_graph=True)  # type: ignore[untyped-decorator]
    def project(self, x: Any) -> Any:
        return self.both(self.second(x))


def record_methods() -> None:
    layer, x = TwoMethods(), paddle.randn([3, 4])
    paddle.jit.save(layer, str(FOLDER / "methods" / "model"), combine_params=True)
    results = {"model": layer.both(layer.first(x)), "model.project": layer.both(layer.second(x))}
    np.savez(FOLDER / "methods.npz", x=x.numpy(), **{name: each.numpy() for name, each in results.items()})
    for path in FOLDER.glob("methods/*.pdmodel"):
        _remove_call_stacks(path)


def _remove_call_stacks(path: Path) -> None:
    program = paddle.base.core.ProgramDesc(path.read_bytes())
    block = program.block(0)
    for index in range(block.op_size()):
        block.op(index).remove_attr("op_callstack")
    path.write_bytes(program.serialize_to_string())


def _save_checkpoints(kind: str, model: Any, optimizer: Any, expected: dict[str, Any]) -> None:
    extras = {"epoch": 3, "best": np.float32(0.5), "note": np.str_("warm"), "seen": {1, 2}, "history": [np.zeros(0)]}
    for protocol in 2, 4:
        paddle.save({"model": model, "opt": optimizer, **extras}, str(FOLDER / f"{kind}{protocol}.pdparams"), protocol)
    np.savez(FOLDER / f"{kind}.npz", **expected)


def record_dynamic() -> None:
    layer, average = nn.Linear(2, 2), nn.Linear(2, 2)
    optimizer = paddle.optimizer.Adam(paddle.optimizer.lr.StepDecay(0.1, 2), parameters=layer.parameters())
    layer(paddle.randn([3, 2])).sum().backward()
    optimizer.step()
    tensors = [*layer.state_dict().values(), *optimizer.state_dict().values()]
    expected = {each.name: each.numpy() for each in tensors if isinstance(each, paddle.Tensor)}
    _save_checkpoints("dynamic", layer.state_dict(), optimizer.state_dict(), expected)
    average.weight.name = layer.weight.name
    paddle.save({"model": layer.state_dict(), "average": average.state_dict()}, str(FOLDER / "averaged.pdparams"))


def record_static() -> None:
    paddle.enable_static()
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup):
        paddle.optimizer.Adam().minimize(paddle.mean(static.nn.fc(static.data("x", [-1, 2]), 2)))
    static.Executor(paddle.CPUPlace()).run(startup)
    model, optimizer = main.state_dict("param"), main.state_dict("opt")
    _save_checkpoints("static", model, optimizer, {name: np.array(each) for name, each in (model | optimizer).items()})


class Joiner(nn.Layer):  # type: ignore[misc]
    """In bfloat16, of the few ops that Paddle runs in that type on a CPU."""

    def __init__(self) -> None:
        super().__init__()
        values = nn.initializer.Assign(np.array([[1.5, -2, 0.25], [3, 2.0**100, -0.0390625]], "float32"))
        self.rows = self.create_parameter([2, 3], paddle.ParamAttr("rows", values), "bfloat16")

    def forward(self, x: Any) -> Any:
        joined = paddle.concat([x, self.rows, paddle.full([1, 3], 0.75, "bfloat16")])
        doubled = joined.astype("float32") * 2
        return doubled, doubled.astype("bfloat16")


def record_bfloat16() -> None:
    """`numpy()` gives the bits of a bfloat16 tensor, as uint16."""
    layer, x = Joiner(), paddle.to_tensor([[1.0, 3.0, -123.5]]).astype("bfloat16")
    wide, narrow = layer(x)
    paddle.jit.save(layer, str(FOLDER / "bfloat16" / "model"), [static.InputSpec([None, 3], "bfloat16", "x")])
    paddle.save(layer.state_dict(), str(FOLDER / "bfloat16.pdparams"))
    np.savez(FOLDER / "bfloat16.npz", x=x.numpy(), rows=layer.rows.numpy(), wide=wide.numpy(), narrow=narrow.numpy())
    for path in FOLDER.glob("bfloat16/*.pdmodel"):
        _remove_call_stacks(path)


if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    paddle.seed(0)
    record_methods()
    record_dynamic()
    record_bfloat16()
    record_static()
