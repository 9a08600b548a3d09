"""Running recorded blocks: the queue, the choice between interpreter and machine code, and the caches."""

# A fork takes locks in the reverse order of registration. The queue's has to come before the compiler's, since a flush
# holds it while it waits for a job.
from undertow.runtime import background  # noqa: F401
