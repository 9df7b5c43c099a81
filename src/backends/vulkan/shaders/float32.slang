// The constants that make real.slang and transcendental.slang a module for float32.

typealias Real = float;
typealias Bits = uint;

static const int WIDTH = 32;
static const int FRACTION_BITS = 23;
static const int BIAS = 127;
static const Real EXP_LIMIT = 110;  // past it, exp is zero or infinite
static const Real PI = 3.14159274;
static const Real LOG2_E = 1.44269502;
static const Real SQRT_HALF = 0.707106769;

// As sums whose terms, but for the last, can be multiplied by a small integer without rounding.
static const Real LN2[2] = {0.693115234, 3.19461833e-05};
static const Real HALF_PI[4] = {1.5703125, 0.000483751297, 7.54953362e-08, 2.56334407e-12};
static const Real SMALL_ANGLE = 6000;  // up to which that holds for HALF_PI

// The binary digits of 2 / pi, after three words of zeros.
static const int TWO_OVER_PI_WORDS = 12;
static const uint TWO_OVER_PI[] = {0x00000000u, 0x00000000u, 0x00000000u, 0xa2f9836eu,
    0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu, 0xdebbc561u,
    0xb7246e3au};

// Chebyshev fits, highest power first.

// (exp(r) - 1 - r) / r^2 in r, for |r| <= 0.35; error 7e-08.
static const Real EXP_SERIES[5] = {0.00139269186, 0.0083637666, 0.0416665487, 0.166665733, 0.5};

// (2 atanh(s) - 2 s) / s^3 in s^2, for s^2 <= 0.0295; error 1e-09.
static const Real LOG_SERIES[4] = {0.233329132, 0.285507321, 0.400001228, 0.666666687};

// (sin(r) - r) / r^3 in r^2, for r^2 <= 0.62; error 3e-11.
static const Real SIN_SERIES[4] = {2.72483658e-06, -0.000198400739, 0.00833333191, -0.166666672};

// (cos(r) - 1) / r^2 in r^2, for r^2 <= 0.62; error 3e-10.
static const Real COS_SERIES[4] = {2.44620751e-05, -0.00138875761, 0.0416666493, -0.5};

// (atan(x) - x) / x^3 in x^2, for x^2 <= 1; error 2e-08.
static const Real ATAN_SERIES[9] = {-0.00238699722, 0.0135077713, -0.0358715393, 0.0625016913,
    -0.0865688026, 0.110337645, -0.142785683, 0.199997395, -0.333333313};

// erf(x) / x in x^2, for x^2 <= 1; error 1e-09.
static const Real ERF_SERIES[7] = {7.87587487e-05, -0.00080168643, 0.00518908724, -0.0268542115,
    0.112835944, -0.37612626, 1.12837911};

// erfc(x) exp(x^2) / t in 2 t - 1, where t = 2 / (2 + x), for 0 <= x <= 30; error 6e-09.
static const Real ERFC_SERIES[11] = {4.35467082e-05, -3.73784133e-05, -0.000302403088,
    0.000432154688, 0.00153145369, -0.00324438815, -0.0107523361, 0.018221885, 0.139735803,
    0.343580306, 0.510791361};
