"""numpy.fft."""

import numpy as np
from numpy import fft

from operations.merging import merged
from operations.table import call, complexes, integers, reals, row

NORMS = ("backward", "ortho", "forward")


def along_one(make):
    return [
        make(3, 6),
        *(make(5), make(2), make(1), make(0), make(0, 4), make(), integers(4), reals(4, dtype=np.float32)),
        *(call(make(5, 2), n, 0, norm) for n, norm in zip((3, 4, 11), NORMS)),
        *(call(make(4), n) for n in (1, 2, 12, 0)),
        call(make(4), norm="unit"),
    ]


def along_several(make):
    return [
        make(2, 4, 5),
        make(3, 4),
        *(call(make(3, 2, 4), s, (2, 0), norm) for s, norm in zip(((5, 2), (3, 7), (-1, -1)), NORMS)),
        call(make(3, 4), axes=(1,)),
        call(make(3, 4), (2, 2), (0,)),
        call(make(3, 4), axes=(0, 2)),
    ]


ROWS = [
    merged("fft", *(row(f, *along_one(complexes), reals(4)) for f in (fft.fft, fft.ifft))),
    merged("irfft", *(row(f, *along_one(complexes), reals(4)) for f in (fft.irfft, fft.hfft))),
    merged("rfft", *(row(f, *along_one(reals), complexes(4)) for f in (fft.rfft, fft.ihfft))),
    merged(
        "fft2",
        *(
            row(f, *along_several(complexes), reals(3, 4), call(complexes(3, 4), axes=(1, 1)))
            for f in (fft.fft2, fft.ifft2, fft.fftn, fft.ifftn)
        ),
    ),
    merged("irfft2", *(row(f, *along_several(complexes)) for f in (fft.irfft2, fft.irfftn))),
    merged("rfft2", *(row(f, *along_several(reals)) for f in (fft.rfft2, fft.rfftn))),
    *(row(f, reals(3, 4), call(complexes(5, 2), 0), call(reals(3, 5), (-1,))) for f in (fft.fftshift, fft.ifftshift)),
]
