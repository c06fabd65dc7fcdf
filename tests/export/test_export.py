"""Exported C compiles with no warning, runs clean under the sanitizers, and equals `Live`."""

import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from scipy.special import j0

import kalmanac as km
from kalmanac import Gaussian

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Wdouble-promotion", "-Werror"]
CORTEX_M4 = ["-Os", "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-fstack-usage"]


def car():
    motion = km.ConstantTurn(diffusion=[0.1, 0.02])
    prior = Gaussian(motion.State(3.0, 1.0, 2.0, 0.1, 0.0), std=[0.15, 0.15, 5, 0.3, 0.3])
    return km.Model(prior, motion, {"lidar": km.Position(std=0.15), "radar": km.Radar(std=[0.3, 0.03, 0.3])})


class Body(NamedTuple):
    attitude: km.Rotation
    bias: np.ndarray


def body():
    def turn(b, dt, gyro):
        return Gaussian(Body(b.attitude @ km.Rotation.from_rotvec((gyro - b.bias) * dt), b.bias), var=1e-4 * dt)

    def gravity(b, t, std):
        return km.StudentT(b.attitude.inv() @ [0, 0, 1 + 0.01 * np.sin(t)], scale=std, df=4)

    sensors = {"star tracker": lambda b: Gaussian(b.attitude, std=0.02), "down": gravity}
    return km.Model(Gaussian(Body(km.Rotation(), np.zeros(3)), std=0.1), turn, sensors)


def dense():
    rng = np.random.default_rng(0)
    motion = km.Linear(0.9 * np.linalg.qr(rng.normal(size=(11, 11)))[0], cov=np.eye(11) + 0.3, control=np.ones((11, 2)))
    return km.Model(Gaussian(np.zeros(11), var=1), motion, km.Linear(rng.normal(size=(3, 11)), cov=np.eye(3) + 0.5))


def level(std=np.inf):
    motion = km.ConstantVelocity(1, diffusion=0.1)
    return km.Model(Gaussian(motion.State([0], [0]), std=std), motion, km.Position(std=1))


def plane(std=1.0):
    """Its two axes are independent."""
    motion = km.ConstantVelocity(2, diffusion=0.1)
    return km.Model(Gaussian(motion.State([0, 0], [0, 0]), std=std), motion, km.Position(std=1))


def chain(n=26):
    """A large matrix that is mostly zeros."""
    motion = km.Linear(0.8 * np.eye(n) + 0.1 * np.eye(n, k=1), std=0.3)
    return km.Model(Gaussian(np.zeros(n), var=1), motion, lambda x: Gaussian([x[0] + 0.1 * np.sin(x[1]), x[-1]], std=1))


def pendulum():
    swing = km.Continuous(lambda x: np.array([x[1], -np.sin(x[0])]), diffusion=[0, 0.01])
    return km.Model(Gaussian([1, 0], std=0.1), swing, lambda x: Gaussian(x[0], std=0.1))


def run_c(folder, name, statements, real="double"):
    """What `show()` printed each time: the code returned, the mean and the covariance."""
    upper = name.upper()
    (folder / "main.c").write_text(f"""
        #include <math.h>
        #include <stdio.h>
        #include "{name}.h"
        typedef {real} real;
        static {name}_t s;
        static void show(int code) {{
            real mean[{upper}_MEAN_SIZE], cov[{upper}_COV_SIZE];
            {name}_mean(&s, mean); {name}_cov(&s, cov);
            printf("%d", code);
            for (int i = 0; i < {upper}_MEAN_SIZE; i++) printf(" %.17g", (double)mean[i]);
            for (int i = 0; i < {upper}_COV_SIZE; i++) printf(" %.17g", (double)cov[i]);
            puts("");
        }}
        int main(void) {{ {name}_init(&s); {" ".join(statements)} return 0; }}""")
    sanitized = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run(["cc", *STRICT, *sanitized, "-c", f"{name}.c"], cwd=folder, check=True)
    subprocess.run(["cc", "-c", "main.c"], cwd=folder, check=True)
    subprocess.run(["cc", *sanitized, "main.o", f"{name}.o", "-lm"], cwd=folder, check=True)
    return np.loadtxt(subprocess.check_output(["./a.out"], cwd=folder, text=True).splitlines(), ndmin=2)


def in_c(value):
    text = ", ".join(repr(float(x)).replace("nan", "NAN").replace("inf", "INFINITY") for x in np.ravel(value))
    return f"(real[]){{{text}}}" if np.ndim(value) else text


def replay(model, folder, steps, inputs, dtype=float, run=run_c, **options):
    """Rows of (code, mean, covariance) from the C and from Live. A step is dt, a sensor and a reading."""
    km.export_c(model, "kf", folder, dtype=dtype, inputs=inputs, **options)
    textbook = options.get("method", km.Extended()).textbook()
    live, statements, expected = km.Live(model, **options | {"method": textbook}), [], []
    for dt, sensor, reading in steps:
        signatures = model.motion_signature, model.sensor_signatures[sensor]
        drive, own = ({name: inputs[name] for name in asked.names if name in inputs} for asked in signatures)
        live.predict(dt, **drive)
        code = int(live.update(reading, sensor, **own).rejected)
        expected.append([code, *np.ravel(live.mean), *live.belief.cov.ravel()])
        update = f"kf_update_{sensor.replace(' ', '_')}" if sensor else "kf_update"
        statements.append(f"kf_predict({', '.join(['&s', *map(in_c, (dt, *drive.values()))])});")
        statements.append(f"show({update}({', '.join(['&s', *map(in_c, (np.atleast_1d(reading), *own.values()))])}));")
    return run(folder, "kf", statements, "double" if dtype is float else "float"), np.array(expected)


def simulated(model, inputs, dt, rows=40):
    """With a gap, a partial reading, a spike, and a jump that lasts."""
    world = model if np.isfinite(model.prior.std).all() else level(std=1)
    _, y = km.simulate(world, dt * np.arange(rows), inputs={k: [x] * rows for k, x in inputs.items()}, rng=0)
    y, steps = y if isinstance(y, dict) else {None: y}, []
    for k in range(rows):
        sensor = list(y)[k % len(y)]
        reading = np.atleast_1d(y[sensor][k]) + 9 * (k == 12 or k > 24) * (sensor != "star tracker")
        reading[: {5: 9, 8: 1, 9: 1}.get(k, 0)] = np.nan
        steps.append((dt * (k != 3), sensor, reading))
    return steps


@pytest.mark.parametrize(
    ("build", "inputs", "options"),
    [
        (car, {}, {"gate": 0.999}),
        (car, {}, {"gate": {"lidar": 0.999}}),
        (car, {}, {"method": km.Unscented()}),
        (body, {"gyro": [0.1, -2.0, 3.0], "std": 0.05}, {"method": km.Extended(iterations=2)}),
        (dense, {"u": [0.1, 0.2]}, {"gate": 0.99}),
        (level, {}, {}),
        (plane, {}, {"gate": 0.999}),
        (chain, {}, {}),
        (pendulum, {}, {"method": km.Unscented()}),
    ],
)
def test_the_c_equals_live(build, inputs, options, tmp_path):
    found, expected = replay(build(), tmp_path, simulated(build(), inputs, 0.1), inputs, **options)
    np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9)
    assert ("gate" in options) == expected[:, 0].any()
    used = re.findall(r"(?<=#include ).*|malloc", (tmp_path / "kf.c").read_text())
    assert used == ['"kf.h"', "<float.h>", "<math.h>"]


def worst_error(found, expected, n=5):
    """In standard deviations for the mean, and relative for the std."""
    std = [np.sqrt(rows[:, 1 + n :: n + 1]) for rows in (found, expected)]
    return abs((found - expected)[:, 1 : 1 + n] / std[1]).max(), abs(std[0] / std[1] - 1).max()


@pytest.mark.parametrize("method", [km.Extended(), km.Unscented()])
def test_float_is_close_to_double_on_the_lidar_and_radar_run(method, recordings, tmp_path):
    rows = [line.split() for line in (recordings / "lidar_radar/obj_pose.txt").read_text().splitlines()]
    steps = [(0.05, *(("lidar", row[1:3]) if row[0] == "L" else ("radar", row[1:4]))) for row in rows]
    model = car()
    model = km.Model(Gaussian(model.motion.State(0.31, 0.58, 0, 0, 0), cov=model.prior.cov), model.motion, model.sensor)
    steps = [(dt, sensor, np.array(reading, float)) for dt, sensor, reading in steps]
    errors = worst_error(*replay(model, tmp_path, steps, {}, np.float32, method=method))
    print(errors)
    assert max(errors) < 2e-3


def test_float_keeps_a_variance_that_the_textbook_form_would_lose(tmp_path):
    model = level(std=1e6)
    steps = [(1.0, None, np.array([k + np.sin(k)])) for k in range(30)]
    assert max(worst_error(*replay(model, tmp_path, steps, {}, np.float32), n=2)) < 1e-4


@pytest.mark.parametrize("model", [level(std=1), dense()])
def test_set_takes_a_singular_covariance_and_a_failure_changes_nothing(model, tmp_path):
    km.export_c(model, "kf", tmp_path)
    n, m, u = (2, 1, "") if model.motion_signature.names == ("dt",) else (11, 3, ", (real[]){0, NAN}")
    mean, cov = np.arange(n), np.outer(np.arange(1, n + 1), np.arange(1, n + 1))
    calls = [f"kf_set(&s, {in_c(mean)}, {in_c(x)})" for x in (cov, -cov, np.triu(cov))]
    calls += [f"kf_predict(&s, {1 if u else -1}{u})", f"kf_update(&s, {in_c(np.full(m, np.inf))})"]
    found = run_c(tmp_path, "kf", [f"show({call});" for call in calls])
    np.testing.assert_allclose(found, [[code, *mean, *cov.ravel()] for code in (0, -1, -1, -1, -1)], atol=1e-12)


@pytest.mark.parametrize("dtype", [float, np.float32])
def test_set_may_couple_states_that_the_model_keeps_apart(dtype, tmp_path):
    km.export_c(model := plane(), "kf", tmp_path, dtype=dtype)
    statements, expected = [], []
    for cov in (np.eye(4) + 0.5, np.eye(4) + 0.5 * np.eye(4, k=2) + 0.5 * np.eye(4, k=-2)):
        live = km.Live(km.Model(Gaussian(model.motion.State([1, 2], [3, 4]), cov=cov), model.motion, model.sensor))
        live.predict(0.5)
        live.update([2, 5])
        expected.append([cov[0, 1] != 0, *np.ravel(live.mean), *live.belief.cov.ravel()])
        statements += [f"kf_set(&s, {in_c([1, 2, 3, 4])}, {in_c(cov)}); kf_predict(&s, 0.5);"]
        statements += [f"kf_update(&s, {in_c([2, 5])}); show(s.coupled != 0);"]
    found = run_c(tmp_path, "kf", statements, "double" if dtype is float else "float")
    np.testing.assert_allclose(found, expected, atol=1e-12 if dtype is float else 1e-5, rtol=0)


@pytest.mark.parametrize("size", [1e-25, 1.0, 1e25])
def test_hypot_keeps_its_range_in_float(size, tmp_path):
    sensor = lambda x, unit: Gaussian(np.hypot(x[0] * unit, x[1] * unit) / unit, std=0.1)
    model = km.Model(Gaussian([3.0, 4.0], std=1), None, sensor)
    found, expected = replay(model, tmp_path, [(1.0, None, 6.0)], {"unit": size}, np.float32)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_table_past_a_16_bit_int_is_indexed_by_a_long(tmp_path):
    knots = np.linspace(-5, 5, 20_000)
    model = km.Model(Gaussian(4.0, std=0.1), None, lambda x: Gaussian(np.interp(x, knots, np.sinh(knots)), std=1))
    np.testing.assert_allclose(*replay(model, tmp_path, [(1.0, None, 30.0)], {}), rtol=1e-9)
    assert "(long)" in (code := (tmp_path / "kf.c").read_text()) and "(int)" not in code


def test_hostile_names_stay_out_of_the_c_and_cpp_can_link_it(tmp_path):
    Odd = NamedTuple("Odd", [("größe", float), ("int", km.Angle)])  # noqa: UP014
    sensors = {'a */ "b"\n#error': lambda s, int, sin, unused: Gaussian(s.größe + int + sin[1], var=1)}
    header, _ = km.export_c(km.Model(Gaussian(Odd(0, 0), var=1), None, sensors), "odd", tmp_path / "new")
    assert (
        "odd_update_a_b_error(odd_t *s, const double reading[1], double in_int, const double in_sin[2],"
        in header.read_text()
    )
    subprocess.run(["cc", *STRICT, "-O2", "-c", "odd.c"], cwd=header.parent, check=True)
    if shutil.which("c++"):
        (header.parent / "use.cpp").write_text(
            '#include "odd.h"\nint main() { odd_t s; odd_init(&s); return odd_predict(&s, 1); }'
        )
        subprocess.run("c++ -Wall -Werror use.cpp odd.o && ./a.out", shell=True, cwd=header.parent, check=True)


def bessel(x):
    return Gaussian(j0(x), var=1)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        *[(level(), {"name": name}, "name") for name in ("2fast", "my car", "../up", "a\n", "size", "math", "é")],
        (km.Model(Gaussian(1.0, var=1), None, bessel), {}, r"cannot become C.*line \d+: `return Gaussian\(j0"),
        (km.Model(Gaussian(1.0, var=1), None, dict.fromkeys(["a b", "a-b"], km.Linear(1, var=1))), {}, "rename"),
        (km.Model(Gaussian(1.0, var=1), None, lambda x, R: Gaussian([x, x], cov=R)), {}, "inputs="),
        (level(), {"method": km.Particles(9)}, "Extended"),
        (level(), {"dtype": int}, "float32"),
        (level(std=1e30), {"dtype": np.float32}, "too large"),
    ],
)
def test_what_cannot_be_exported_is_refused_and_nothing_is_written(model, options, message, tmp_path):
    with pytest.raises(km.ModelError, match=message):
        km.export_c(model, directory=tmp_path, **{"name": "kf"} | options)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="there is no Arm cross-compiler")
@pytest.mark.parametrize(
    ("build", "method", "flash", "stack"),
    [
        (level, None, 6000, 200),
        (car, None, 20_000, 2500),
        (car, km.Unscented(), 25_000, 3500),
        (dense, None, 20_000, 10_000),
    ],
)
def test_it_fits_a_cortex_m4_with_no_globals_and_no_doubles(build, method, flash, stack, tmp_path):
    header, _ = km.export_c(build(), "kf", tmp_path, method=method, dtype=np.float32)
    subprocess.run(["arm-none-eabi-gcc", *STRICT, *CORTEX_M4, "-c", "kf.c"], cwd=tmp_path, check=True)
    ask = lambda tool: subprocess.check_output([f"arm-none-eabi-{tool}", "kf.o"], cwd=tmp_path, text=True)
    text, data, bss = map(int, ask("size").splitlines()[1].split()[:3])
    deepest = max(int(line.split()[1]) for line in (tmp_path / "kf.su").read_text().splitlines())
    print(build.__name__, method, text, deepest, re.search(r"takes \d+ bytes", header.read_text())[0])
    assert text < flash and data == bss == 0 and deepest < stack
    assert "__aeabi_d" not in ask("nm")


def test_the_manuals_program_runs(tmp_path):
    page = (Path(__file__).parents[2] / "docs/embedded.md").read_text("utf-8")
    (tmp_path / "main.c").write_text(re.search(r"```c\n(.*?)```", page, re.DOTALL)[1])
    km.export_c(car(), "car", tmp_path, gate=0.999, dtype=np.float32)
    subprocess.run(["cc", *STRICT, "main.c", "car.c", "-lm"], cwd=tmp_path, check=True)
    assert subprocess.run(["./a.out"], cwd=tmp_path).returncode == 0


@pytest.mark.parametrize(("dtype", "tolerance"), [(float, 1e-7), (np.float32, 5e-3)])
def test_counts_from_an_unknown_start(tmp_path, dtype, tolerance):
    model = km.Model(Gaussian(0.0, std=np.inf), km.RandomWalk(diffusion=0.1), lambda x: km.Poisson(np.exp(x)))
    steps = [(1.0, None, count) for count in (3, 0, 0, np.nan, 7, 2000, 1800, 1)]
    found, expected = replay(model, tmp_path, steps, {}, dtype)
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
