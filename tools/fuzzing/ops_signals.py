"""Complex numbers and Fourier transforms."""

from .cases import COMPLEX_OF, FLOATS, Case, Draw, draws, fixed

_COMPLEX = tuple(COMPLEX_OF.values())


@draws("real imag as_real conj angle")
def parts(d: Draw) -> Case:
    return d.case(X=d.array(dtypes=_COMPLEX + FLOATS * (d.type in ("conj", "angle"))))


@draws("as_complex")
def as_complex(d: Draw) -> Case:
    return d.case(X=d.real(*d.shape(0, 3), 2, dtype=d.pick(*FLOATS)))


@draws("complex")
def from_parts(d: Draw) -> Case:
    shape, dtype = d.shape(), d.pick(*FLOATS)
    return d.case(X=d.real(*d.stretchable(shape), dtype=dtype), Y=d.real(*d.stretchable(shape), dtype=dtype))


@draws("fft_c2c fft_r2c fft_c2r")
def fourier(d: Draw) -> Case:
    shape = d.integers(1, 7, d.integer(1, 3))
    x = d.real(*shape, dtype=d.pick(*FLOATS)) if d.type == "fft_r2c" else d.values(shape, *_COMPLEX)
    axes = [axis % x.ndim for axis in d.axes(x.ndim, least=1)]
    options = {"normalization": d.pick("backward", "forward", "ortho"), "forward": d.flag()}
    if d.type == "fft_r2c":
        options["onesided"] = d.flag()
    if d.type == "fft_c2r":
        even = 2 * (shape[axes[-1]] - 1)
        options["last_dim_size"] = d.pick(0, even, even + 1)
    return d.case(X=x, axes=axes, **options)


@draws("stft")
def stft(d: Draw) -> Case:
    n_fft, dtype = d.integer(1, 8), d.pick(*FLOATS)
    x, window = d.real(d.integer(1, 3), n_fft + d.integer(0, 9), dtype=dtype), fixed(d.real(n_fft, dtype=dtype))
    return d.case(X=x, Window=window, n_fft=n_fft, hop_length=d.integer(1, 4), normalized=d.flag(), onesided=d.flag())
