"""What to time, and what came of it."""

import enum
import statistics

import attrs

IRTOOL, EAGER = "irtool", "eager"


@attrs.frozen
class Measurement:
    """`contender` is irtool, eager torch, or a mode of torch.compile. `without` names an optimisation to turn off."""

    workload: str
    precision: str
    contender: str
    is_small: bool
    autotune: bool = False
    without: str | None = None

    def __str__(self) -> str:
        lacking = f" without {self.without}" if self.without else ""
        return f"{self.workload}/{self.precision}, {self.contender}{lacking}"


class Status(enum.StrEnum):
    FINISHED = "finished"
    FAILED = "failed"
    TIMED_OUT = "timed out"
    NOT_RUN = "not run"


@attrs.frozen
class Outcome:
    """`seconds` includes compiling. `rounds` has the milliseconds that a call took in each round."""

    status: Status = attrs.field(converter=Status)
    seconds: float = 0
    rounds: list[float] = attrs.field(factory=list)
    cause: str = ""

    @property
    def is_finished(self) -> bool:
        return self.status is Status.FINISHED

    @property
    def milliseconds(self) -> float:
        return statistics.median(self.rounds)

    def __str__(self) -> str:
        match self.status:
            case Status.FINISHED:
                return f"{self.milliseconds:.3f} ms ({min(self.rounds):.3f} to {max(self.rounds):.3f})"
            case Status.FAILED:
                return f"failed ({self.cause})"
            case Status.TIMED_OUT:
                return f"timed out after {self.seconds:.0f} s"
            case Status.NOT_RUN:
                return "not run"
