"""Differentiating a program that is split across ranks with mpi4py.

Every rank tapes its own work, and a message joins two tapes. The adjoint of a receive is a send that does not block,
and the adjoint of a send is a blocking receive. A send is taped where it starts and a receive where it completes. So
the walk back waits only for what came later in the forward pass, in an order that has been run once, and cannot
deadlock. These entries are Python pullbacks, which a checkpoint never repeats.

Reading order: `channels` keeps Undertow's messages apart from the program's, `ledgers` puts entries on the tapes, and
`messages` has the three kinds of entry. `buffers` and `parcels` take the program's arguments apart, for the rules in
`point_to_point`, `requests`, `object_collectives` and `buffer_collectives`, which `calls` finds. When the function
ends, the ranks find each other in `meetings`, and `teams` decides what counts once and what is summed.
"""

from undertow.frontend.mpi import buffer_collectives, object_collectives, point_to_point, requests  # noqa: F401
from undertow.frontend.mpi.calls import callee
from undertow.frontend.mpi.meetings import fail, meet

__all__ = ["callee", "fail", "meet"]
