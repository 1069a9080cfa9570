"""What the kernels need below Python's level: pointers, vectors, and machine code from LLVM."""

import ctypes
from collections.abc import Callable
from typing import Annotated, Any

from llvmlite import binding as llvm
from llvmlite import ir

from sktabembed._training.compiled.layout import JOB
from sktabembed._training.compiled.translation import (
    FAST_MATH,
    FLOAT,
    FLOAT32,
    INT,
    INT32,
    UINT16,
    Intrinsic,
    Record,
    call_external,
    cast,
    translate,
)

CPU_FEATURES = llvm.get_host_cpu_features().flatten()

Floats = Annotated[Any, FLOAT32.as_pointer()]
RandomBits = Annotated[Any, UINT16.as_pointer()]
Job = Annotated[Any, Record(JOB).as_pointer()]


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Compile a C function, which runs without the GIL. It takes a pointer as an address."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.check_jit_execution()  # Some systems forbid it, and would kill the process later.
    module = ir.Module()
    entry = translate(function, module)
    entry.linkage, module.triple = "external", llvm.get_process_triple()
    target = llvm.Target.from_triple(module.triple)
    machine = target.create_target_machine(llvm.get_host_cpu_name(), CPU_FEATURES, opt=3, jit=True)
    module.data_layout = str(machine.target_data)
    code = llvm.parse_assembly(str(module))
    code.verify()
    _optimise(code, machine)
    engine = llvm.create_mcjit_compiler(code, machine)
    engine.finalize_object()
    known: dict[Any, Any] = {INT: ctypes.c_int64, FLOAT32: ctypes.c_float, FLOAT: ctypes.c_double}
    kinds = (known.get(value.type, ctypes.c_void_p) for value in (entry.return_value, *entry.args))
    kernel: Any = ctypes.CFUNCTYPE(*kinds)(engine.get_function_address(entry.name))
    kernel.engine = engine  # It holds the machine code.
    return kernel


def _optimise(code: Any, machine: Any) -> None:
    if llvm.llvm_version_info >= (15,):
        passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(3))
        passes.getModulePassManager().run(code, passes)
        return
    # llvmlite 0.43, which an installed numba 0.60 insists on.
    passes, manager = llvm.create_pass_manager_builder(), llvm.create_module_pass_manager()
    passes.opt_level, passes.loop_vectorize, passes.inlining_threshold = 3, True, 275
    machine.add_analysis_passes(manager)
    passes.populate(manager)
    manager.run(code)


def _pointer_to(kind: Any) -> Intrinsic:
    """Return the function ``(start, offset)`` that points ``offset`` items beyond an address."""

    @Intrinsic
    def at(builder: Any, start: Any, offset: Any) -> Any:
        if start.type == INT:
            start = builder.inttoptr(start, kind.as_pointer())
        return builder.gep(start, [cast(builder, offset, INT)], inbounds=True)

    return at


floats, integers, codes, random_bits = map(_pointer_to, (FLOAT32, INT, INT32, UINT16))


def load(builder: Any, start: Any, offset: Any, vector: Any, mask: Any = None) -> Any:
    """Load a vector of floats. Those outside the ``mask`` are zero, and are not read."""
    pointer = builder.bitcast(builder.gep(start, [offset]), vector.as_pointer())
    if mask is None:
        return builder.load(pointer, align=4)
    name = f"llvm.masked.load.v{vector.count}f32.p0"
    return call_external(builder, name, vector, pointer, INT32(4), mask, vector(None))


def store(builder: Any, start: Any, offset: Any, value: Any, mask: Any = None) -> None:
    pointer = builder.bitcast(builder.gep(start, [offset]), value.type.as_pointer())
    if mask is None:
        builder.store(value, pointer, align=4)
    else:
        name = f"llvm.masked.store.v{value.type.count}f32.p0"
        call_external(builder, name, ir.VoidType(), value, pointer, INT32(4), mask)


def broadcast(builder: Any, value: Any, count: int) -> Any:
    """Fill a vector with one value."""
    vector = ir.VectorType(value.type, count)
    first = builder.insert_element(vector(None), value, INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT32, count)(None))


@Intrinsic
def blend_four(builder: Any, out: Any, a: Any, share_a: Any, b: Any, share_b: Any) -> None:
    """Write ``a * share_a + b * share_b`` for four floats.

    LLVM would leave a loop as short as an embedding's width unvectorised.
    """

    def scaled(start: Any, share: Any) -> Any:
        four = load(builder, start, INT(0), ir.VectorType(FLOAT32, 4))
        return builder.fmul(four, broadcast(builder, share, 4), flags=FAST_MATH)

    total = builder.fadd(scaled(a, share_a), scaled(b, share_b), flags=FAST_MATH)
    store(builder, out, INT(0), total)
