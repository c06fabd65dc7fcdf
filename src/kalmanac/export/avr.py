"""What an AVR, as in an Arduino, needs: tables kept out of its RAM, and the functions of C99 that its library lacks."""

import re
from collections.abc import Iterable

TABLE = "STORED_TABLE"
TABLES = f"""\
/* An AVR would copy a plain table into its RAM. */
#if defined(__FLASH) && !defined(__STRICT_ANSI__) && !defined(__cplusplus)
#define {TABLE} static const __flash
#else
#define {TABLE} static const
#endif"""

# The body of each as a function of the float x, after those that it calls. A $ stands for the filter's prefix.
_FUNCTIONS = {
    "rint": """\
const float size = fabsf(x), whole = 8388608.0f; /* floats from here on have no fraction */
return size < whole ? copysignf((size + whole) - whole, x) : x;""",
    "log1p": """\
const float sum = 1 + x; /* the ratio below undoes its rounding */
return sum == 1 || sum == INFINITY ? x : logf(sum) * (x / (sum - 1));""",
    "expm1": """\
if (!(fabsf(x) < 0.5f)) return expf(x) - 1;
float series = 1;
for (int k = 9; k > 1; k--) series = 1 + series * x / (float)k;
return x * series;""",
    "asinh": """\
const float a = fabsf(x);
return copysignf(a > 4096 ? logf(a) + 0.69314718f : $log1p(a + a * a / (1 + sqrtf(1 + a * a))), x);""",
    "acosh": "return x > 4096 ? logf(x) + 0.69314718f : $log1p((x - 1) + sqrtf(x - 1) * sqrtf(x + 1));",
    "atanh": "return copysignf(0.5f * $log1p(2 * fabsf(x) / (1 - fabsf(x))), x);",
    "erfc_from_one": """\
if (x > 11) return 0;
float fraction = 0; /* Laplace's continued fraction, two steps at a time */
for (int k = 24; k > 0; k--) fraction = (float)(k * (2 * k - 1)) / (2 * x * x + (float)(4 * k + 1) - 2 * fraction);
return 0.56418958f * x * expf(-x * x) / (x * x + 0.5f - fraction);""",
    "erf": """\
if (!(fabsf(x) < 1)) return copysignf(1 - $erfc_from_one(fabsf(x)), x);
float series = 0;
for (int k = 10; k >= 0; k--) series = 1 / (float)(2 * k + 1) - series * x * x / (float)(k + 1);
return 1.12837917f * x * series;""",
    "erfc": "return x < 1 ? 1 - $erf(x) : $erfc_from_one(x);",
    "lgamma": """\
float y = x < 0 ? 1 - x : x, product = 1;
for (; y < 5; y += 1) product *= y;
const float s = 1 / (y * y), stirling = (1.0f / 12 - s * (1.0f / 360 - s / 1260)) / y;
const float value = (y - 0.5f) * (logf(y) - 1) + 0.41893853f + stirling - logf(product);
return x < 0 ? logf(3.14159265f / fabsf(sinf(3.14159265f * (x - $rint(x))))) - value : value;""",
}


def missing_functions(called: Iterable[str], name: str, single: bool) -> list[str]:
    """The lines that supply those of the called functions that avr-libc has not."""
    lacking = [function for function in _FUNCTIONS if function in called]
    if not lacking:
        return []
    needed = set(lacking)
    for function in reversed(_FUNCTIONS):
        if function in needed:
            needed.update(re.findall(r"\$(\w+)", _FUNCTIONS[function]))
    lines = ["/* What avr-libc lacks. */", "#if defined(__AVR__)" + ("" if single else " && DBL_MANT_DIG < 53")]
    for function in filter(needed.__contains__, _FUNCTIONS):
        body = _FUNCTIONS[function].replace("$", f"{name}_").splitlines()
        lines += [f"static float {name}_{function}(float x) {{", *("    " + line for line in body), "}"]
    for function in lacking:
        standard = function + "f" * single
        lines += [f"#undef {standard}", f"#define {standard} {name}_{function}"]
    return [*lines, "#endif"]
