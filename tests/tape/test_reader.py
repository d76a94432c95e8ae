"""The C reader on tapes that are damaged, or made to mislead."""

import shutil
import struct
import subprocess
import sys
from pathlib import Path

import graphs
import numpy as np
import pytest
from tapes import elementwise, transformer

import idaes_tnn.tape
from idaes_tnn.tape import encode_path, lower
from idaes_tnn.tape.evaluator import LoadedTape
from idaes_tnn.tape.library import load_library
from idaes_tnn.tape.lowering import BUILT_IN, Primitive

SOURCES = Path(idaes_tnn.tape.__file__).with_name("c")


def tape(instructions, operands, inputs=1, outputs=1, constants=(), weights=(), version=1):
    """Written from docs/tape.md, without the project's writer."""
    counts = (inputs, outputs, len(constants), len(weights), len(operands), len(instructions))
    words = [*operands, *(word for instruction in instructions for word in instruction)]
    layout = f"<8sI16x6I{len(constants) + len(weights)}d{len(words)}I"
    return struct.pack(layout, b"TNNTAPE\n", version, *counts, *constants, *weights, *words)


EXP = (Primitive.FUNCTION, 1, 1, 1, 1, 0)
AFFINE = (Primitive.AFFINE, 1, 1, 1, 1, 0)
GOOD = tape([AFFINE], [1, 0, 2], constants=[0.5], weights=[2.0])
FAULTS = [
    ("not a tape", b""),
    ("not a tape", b"X" + GOOD[1:]),
    ("another release", tape([EXP], [0, 1], version=2)),
    ("cut short", GOOD[:-1]),
    ("cut short", GOOD + b"\0"),
    ("no inputs", tape([], [0], inputs=0)),
    ("size limits", tape([], [0], inputs=2**24 + 1)),
    ("size limits", tape([(Primitive.MATMUL, 1, 4096, 1, 4096, 0)], [0] * 8193)),
    ("not finite", tape([], [0], constants=[float("nan")])),
    ("does not precede", tape([EXP], [1, 1])),
    ("outputs are malformed", tape([EXP], [0, 2])),
    ("outputs are malformed", tape([EXP], [0, 1], outputs=2)),
    ("lacks operands", tape([(Primitive.MATMUL, 2**16, 2**16, 2**16, 2**16, 0)], [0, 1])),
    ("instruction is malformed", tape([(len(Primitive), *EXP[1:])], [0, 1])),
    ("instruction is malformed", tape([(*EXP[:5], len(BUILT_IN))], [0, 1])),
    ("instruction is malformed", tape([(Primitive.MAXIMUM, 1, 1, 0, 1, 0)], [0])),
    ("instruction is malformed", tape([(*AFFINE[:5], 2**32 - 1)], [1, 0, 2], 1, 1, [0.5], [2.0])),
    ("bias is not constant", tape([AFFINE], [0, 0, 1], weights=[2.0])),
]


def test_the_documented_format_is_what_is_read():
    loaded, result = LoadedTape(load_library(), GOOD), np.zeros(1)
    loaded.call(loaded.library.tnn_values, struct.pack("d", 3.0), result.ctypes.data)
    assert result == 6.5


@pytest.mark.parametrize(("fault", "data"), FAULTS, ids=[fault for fault, _ in FAULTS])
def test_each_fault_is_named(fault, data):
    with pytest.raises(ValueError, match=fault):
        LoadedTape(load_library(), data)


def test_equal_graphs_give_equal_bytes():
    assert lower(transformer(2, 3)) == lower(transformer(2, 3)) != lower(transformer(2, 4))


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="needs Linux's gcc")
def test_fuzzing_under_the_sanitizers(tmp_path):
    seeds = [transformer(4, 14, width=2), transformer(6, 2, width=2), elementwise("silu")]
    seeds += [graphs.make(name)[0] for name in ("max", "matmul", "concatenate", "layer_norm")]
    files = [tmp_path / f"{k}.tape" for k in range(len(seeds))]
    for file, graph in zip(files, seeds):
        file.write_bytes(lower(graph))
    program, rounds = tmp_path / "fuzz", 3000
    flags = "-std=c99 -pedantic -Wall -Werror -g -Og -DPOINT_BUDGET=12000 -DNETWORK_BUDGET=250000"
    checks = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
    sources = [Path(__file__).with_name("fuzz.c"), *SOURCES.glob("*.c")]
    command = ["gcc", *flags.split(), *checks.split(), "-I", SOURCES, *sources, "-o", program]
    subprocess.run([*command, "-lm", "-pthread"], check=True)
    run = subprocess.run(
        [program, str(rounds), *map(encode_path, files)], capture_output=True, text=True
    )
    assert run.returncode == 0 and not run.stderr, run.stderr
    taken = int(run.stdout) / (rounds * len(files))
    assert 0.03 < taken < 0.7, "Both the reader's refusals and the evaluator must get their share."
