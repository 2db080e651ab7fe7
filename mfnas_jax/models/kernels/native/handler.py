"""The function through which XLA calls a kernel, and shares its tasks among XLA's threads.

It follows `xla/ffi/api/c_api.h`, XLA's stable interface. All places below count 8-byte words.
"""

from typing import Any

from llvmlite import ir

from mfnas_jax.models.kernels.native.code import INT, INT32, POINTER

HEADER = 64  # floats at the start of the scratch, for what the threads share
VERSION = 0, 6  # XLA refuses a handler of a version that it no longer supports

_EXTENSION, _API, _CONTEXT, _INPUTS, _OUTPUTS, _FUTURE = 1, 2, 3, 9, 14, 21  # of a call's frame
_DATA = 3  # of a buffer
_KIND, _METADATA, _ASKS_VERSION = 1, 3, 1  # of an extension
_DESTROY_ERROR, _SCHEDULE, _COUNT_THREADS, _NEW_FUTURE, _SET_AVAILABLE = 8, 17, 18, 19, 20
_STARTED, _TAKEN, _RUNNING, _OWN_API, _OWN_FUTURE, _BUFFERS = range(6)  # of the header
_NULL = POINTER(None)


class _Function(ir.IRBuilder):
    """A function of one pointer."""

    def __init__(self, module: Any, name: str) -> None:
        function = ir.Function(module, ir.FunctionType(POINTER, [POINTER]), name)
        super().__init__(function.append_basic_block())
        (self.given,) = function.args

    def word(self, struct: Any, place: int) -> Any:
        return self.gep(struct, [INT(place)], source_etype=INT)

    def field(self, struct: Any, *places: int) -> Any:
        for place in places:
            struct = self.load(self.word(struct, place), typ=POINTER)
        return struct

    def count(self, header: Any, place: int, step: int) -> Any:
        """Returns the number that was there."""
        return self.atomic_rmw("add", self.word(header, place), INT(step), "acq_rel")

    def ask(self, api: Any, place: int, *fields: Any) -> tuple[Any, Any]:
        """Call XLA with a struct of these fields. Returns its error, and the struct."""
        struct = self.alloca(INT, len(fields) + 2)
        struct.type = POINTER
        for at, value in enumerate([INT(8 * (len(fields) + 2)), _NULL, *fields]):
            self.store(value, self.word(struct, at))
        callee = self.load(self.word(api, place), typ=self.function.type)
        return self.call(callee, [struct]), struct


def _worker(body: Any, tasks: int, scratch_size: int) -> Any:
    """It takes tasks until none is left. The last to end tells XLA."""
    f = _Function(body.module, "work")
    f.function.linkage, header = "internal", f.given
    buffers = [f.field(header, _BUFFERS + at) for at in range(len(body.args) - 2)]
    start = f.add(f.mul(f.count(header, _STARTED, 1), INT(scratch_size // 2)), INT(HEADER // 2))
    scratch, again = f.gep(header, [start], source_etype=INT), f.append_basic_block()
    f.branch(again)
    f.position_at_end(again)
    with f.if_then(f.icmp_signed("<", task := f.count(header, _TAKEN, 1), INT(tasks))):
        f.call(body, [task, *buffers, scratch])
        f.branch(again)
    api, future = f.field(header, _OWN_API), f.field(header, _OWN_FUTURE)
    last = f.icmp_signed("==", f.count(header, _RUNNING, -1), INT(1))
    with f.if_then(f.and_(last, f.icmp_unsigned("!=", future, _NULL))):
        f.ask(api, _SET_AVAILABLE, future)
    f.ret(_NULL)
    return f.function


def add_handler(name: str, body: Any, inputs: int, tasks: int, scratch_size: int) -> None:
    """`body` takes a task, the inputs, the outputs and a scratch. XLA's last output is scratch."""
    work, f = _worker(body, tasks, scratch_size), _Function(body.module, name)
    frame, outputs = f.given, len(body.args) - 2 - inputs
    with f.if_then(f.icmp_unsigned("!=", extension := f.field(frame, _EXTENSION), _NULL)):
        kind = f.load(f.word(extension, _KIND), typ=INT32)
        with f.if_then(f.icmp_signed("==", kind, INT32(_ASKS_VERSION))):
            version = [INT(24), _NULL, ir.VectorType(INT32, 2)([INT32(n) for n in VERSION])]
            for at, value in enumerate([*version, INT32(0), INT(0)], start=1):  # no traits or state
                f.store(value, f.word(f.field(extension, _METADATA), at))
            f.ret(_NULL)

    api, context = f.field(frame, _API), f.field(frame, _CONTEXT)
    header = f.field(frame, _OUTPUTS, outputs, _DATA)
    buffers = [f.field(frame, _INPUTS, at, _DATA) for at in range(inputs)]
    buffers += [f.field(frame, _OUTPUTS, at, _DATA) for at in range(outputs)]
    for at, value in enumerate([INT(0), INT(0), INT(1), api, _NULL, *buffers]):
        f.store(value, f.word(header, at))
    error, _ = f.ask(api, _COUNT_THREADS, context, running := f.word(header, _RUNNING))
    with f.if_then(f.icmp_unsigned("!=", error, _NULL)):  # this runtime has no threads
        f.ask(api, _DESTROY_ERROR, error)
    threads = f.load(running, typ=INT)
    f.store(
        threads := f.select(f.icmp_signed("<", threads, INT(tasks)), threads, INT(tasks)), running
    )
    with f.if_then(f.icmp_signed(">", threads, INT(1))):
        future = f.field(f.ask(api, _NEW_FUTURE, _NULL)[1], 2)
        f.store(future, f.word(header, _OWN_FUTURE))
        f.store(future, f.word(frame, _FUTURE))
        for helper in range(1, tasks):
            with f.if_then(f.icmp_signed("<", INT(helper), threads)):
                f.ask(api, _SCHEDULE, context, work, header)
    f.ret(f.call(work, [header]))
