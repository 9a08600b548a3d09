"""Holding a lock in Python code, so that Ctrl-C cannot leave it held."""


cdef class Held:
    """Write `with Held(lock):` for `with lock:`, with a new one each time.

    Python 3.14 may raise an interrupt after `__enter__` has returned and before it will see to `__exit__`. This is
    then dropped with the frame's stack, and lets go of the lock.
    """

    cdef object lock
    cdef bint is_held

    def __cinit__(self, lock):
        self.lock = lock

    def __enter__(self):
        self.is_held = self.lock.acquire()

    def __exit__(self, *_):
        self.is_held = False
        self.lock.release()

    def __dealloc__(self):
        if self.is_held and self.lock is not None:
            self.lock.release()
