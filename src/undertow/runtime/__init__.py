"""Running recorded blocks: the queue, the choice between interpreter and machine code, and the caches."""
