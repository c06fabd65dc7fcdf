"""Exported C links for an Arduino with no warning, and gives the right numbers on a simulated one."""

import math
import re
import shutil
import subprocess

import numpy as np
import pytest
from export.test_export import body, car, in_c, level, pendulum, plane, replay, simulated, worst_error
from scipy import special

import kalmanac as km
from kalmanac import Gaussian
from kalmanac.compiler.graph import FUNCTIONS
from kalmanac.export.avr import missing_functions

pytestmark = pytest.mark.skipif(not shutil.which("avr-gcc"), reason="there is no AVR cross-compiler")
simulates = pytest.mark.skipif(not shutil.which("simavr"), reason="there is no AVR simulator")

UNO, MEGA = "atmega328p", "atmega2560"
ARDUINO = ["-Os", "-std=gnu11", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"]
STRICT = ["-Wall", "-Wextra", "-Wshadow", "-Werror"]
SERIAL = r"""
#include <avr/interrupt.h>
#include <avr/sleep.h>
#include <math.h>
#include <string.h>
static void put(char c) { while (!(UCSR0A & 1 << UDRE0)) {} UDR0 = c; }
static __attribute__((noinline)) void print(float x) {
    unsigned char bytes[4];
    memcpy(bytes, &x, 4);
    put('<');
    for (int i = 0; i < 8; i++) put("0123456789abcdef"[bytes[i / 2] >> (i % 2 ? 0 : 4) & 15]);
    put('\n');
}
static void run(void);
int main(void) { UCSR0A = 1 << U2X0; UCSR0B = 1 << TXEN0; run(); cli(); sleep_enable(); sleep_cpu(); return 0; }
"""


def printed(folder, program, board, *sources):
    """The numbers that a program's `run` prints on a board."""
    (folder / "main.c").write_text(SERIAL + program)
    subprocess.run(["avr-gcc", f"-mmcu={board}", *ARDUINO, *STRICT, "main.c", *sources, "-lm"], cwd=folder, check=True)
    done = subprocess.run(
        ["simavr", "-m", board, "-f", "16000000", "a.out"], cwd=folder, capture_output=True, timeout=60
    )
    words = re.findall(rb"<([0-9a-f]{8})", done.stdout + done.stderr)
    return np.frombuffer(bytes.fromhex(b"".join(words).decode()), "<f4").astype(float)


def on(board):
    def run(folder, name, statements, real):
        program = f"""
            #include "{name}.h"
            typedef {real} real;
            static {name}_t s;
            static __attribute__((noinline)) void show(int code) {{
                real mean[KF_MEAN_SIZE], cov[KF_COV_SIZE];
                kf_mean(&s, mean); kf_cov(&s, cov); print(code);
                for (int i = 0; i < KF_MEAN_SIZE; i++) print(mean[i]);
                for (int i = 0; i < KF_COV_SIZE; i++) print(cov[i]);
            }}
            static void run(void) {{ kf_init(&s); {" ".join(statements)} }}"""
        return printed(folder, program, board, f"{name}.c").reshape(len(statements) // 2, -1)

    return run


def heavy():
    knots = np.linspace(-20, 20, 600)  # twice the Uno's RAM, with its values
    sensor = lambda x: km.StudentT(np.interp(x, knots, knots + np.sin(knots) / 2), scale=0.5, df=4)
    return km.Model(Gaussian(0.0, std=1), km.RandomWalk(diffusion=0.1), sensor)


@simulates
@pytest.mark.parametrize(
    ("build", "dtype", "board"),
    [
        (level, float, UNO),
        (plane, np.float32, UNO),
        (heavy, np.float32, UNO),
        (car, np.float32, MEGA),
        (car, float, MEGA),
    ],
)
def test_an_arduino_follows_live(build, dtype, board, tmp_path):
    model = build()
    found, expected = replay(model, tmp_path, simulated(model, {}, 0.1, rows=11), {}, dtype, on(board))
    np.testing.assert_array_equal(np.isinf(found), np.isinf(expected))
    assert not found[:, 0].any()
    assert max(worst_error(found[1:], expected[1:], model.prior.space.dims)) < 1e-3


def every_function(x):
    u = np.tanh(x[0]) / 2
    odd = [np.sin, np.tan, np.arcsin, np.arctan, np.sinh, np.arcsinh, np.arctanh, np.expm1, np.log1p, special.erf]
    positive = [np.cosh, np.arccosh, np.cbrt, np.exp, np.log, np.sqrt, np.cos, special.erfc, special.gammaln]
    rest = np.arccos(u) + np.arctan2(u, 2 + x[1]) + np.hypot(u, 1) + (2 + u) ** u + (u + 7) % 5 + np.copysign(u, x[1])
    rest += np.floor(u + 0.5) + np.ceil(u + 0.5) + np.rint(u) + np.trunc(u)
    return Gaussian([sum(f(u) for f in odd), sum(f(u + 2) for f in positive) + rest], std=2.0)


@simulates
@pytest.mark.parametrize("dtype", [float, np.float32])
def test_every_function_that_a_model_can_call_runs_there(dtype, tmp_path):
    model = km.Model(Gaussian([0.3, 0.1], std=0.2), None, every_function)
    found, expected = replay(model, tmp_path, [(1.0, None, np.array([2.0, 27.0]))], {}, dtype, on(MEGA))
    assert max(worst_error(found, expected, 2)) < 1e-4
    called = set(re.findall(r"\b(\w+)\(", (tmp_path / "kf.c").read_text()))
    assert {name + "f" * (dtype is np.float32) for name in FUNCTIONS} <= called


@simulates
@pytest.mark.parametrize("name", ["rint", "log1p", "expm1", "asinh", "acosh", "atanh", "erf", "erfc", "lgamma"])
def test_the_functions_that_its_library_lacks_are_accurate(name, tmp_path):
    sizes = [0, 1e-30, 1e-8, 1e-3, 0.1, 0.3, 0.49, 0.5, 0.75, 0.999, 1, 1.001, 1.5, 2, 2.5, 4.2, 7.7, 30.1, 4095.3]
    x = np.float32([*sizes, 5000.5, 2**23 - 0.5, 2**23 + 1, 1e30, math.inf])
    x = np.r_[x, -x[:-1], math.nan].astype(float)
    program = "\n".join(missing_functions({name}, "own", single=True)) + (
        f"\ntypedef float real; static const real x[] = {in_c(x).removeprefix('(real[])')};"
        f"static void run(void) {{ for (int i = 0; i < {len(x)}; i++) print({name}f(x[i])); }}"
    )
    with np.errstate(all="ignore"):
        expected = np.float32((special.gammaln if name == "lgamma" else FUNCTIONS[name])(x))
    tolerance = {"rint": 0, "lgamma": 2e-6, "expm1": 4e-6, "erfc": 1e-5}.get(name, 1e-6)  # its exp(30) is off by 3e-6
    np.testing.assert_allclose(printed(tmp_path, program, UNO), expected, tolerance, 2e-6 * (name == "lgamma"))


def test_it_is_strict_c99_there_too(tmp_path):
    km.export_c(body(), "kf", tmp_path, dtype=np.float32, inputs={"gyro": np.zeros(3)})
    command = ["avr-gcc", f"-mmcu={MEGA}", "-std=c99", "-pedantic", *STRICT, "-fsyntax-only", "kf.c"]
    subprocess.run(command, cwd=tmp_path, check=True)


@pytest.mark.parametrize(("model", "reason"), [(pendulum(), "Continuous"), (level(std=1e30), "too large")])
def test_what_needs_64_bits_refuses_to_compile(model, reason, tmp_path):
    km.export_c(model, "kf", tmp_path)
    done = subprocess.run(["avr-gcc", f"-mmcu={MEGA}", "-E", "kf.c"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode and re.search(f"only 32 bits.*{reason}", done.stderr)
