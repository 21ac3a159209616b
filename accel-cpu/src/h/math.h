// Elementary functions of one float type `T`, by range reduction and minimax polynomials. They have
// no branches, so loops over them vectorise, and a SIMD lane gets the same bits as scalar code.
//
// Each table holds the coefficients of a polynomial P, lowest power first, fitted to minimise the
// greatest error of its function. With z for x squared:
//
//   exp    e^x = 1 + x + z P(x)                 |x| <= ln 2 / 2
//   log    2 atanh x = 2 x + x z P(z)           |x| <= 3 - 2 sqrt 2
//   sin    sin x = x (1 + z P(z))               |x| <= pi / 4
//   cos    cos x = 1 + z P(z)                   |x| <= pi / 4
//   atan   atan x = x + x z P(z)                |x| <= 1
//   erf    erf x = x P(z)                       |x| <= 1
//   erfc   erf x = 1 - e^P(x - 1)               1 <= x <= ERF_END

#define LN2 ((T)0.6931471805599453)
#define LOG2_E ((T)1.4426950408889634)
#define PI ((T)3.141592653589793)
#define INFINITE ((T)__builtin_inf())
#define NOT_A_NUMBER ((T)__builtin_nan(""))
#define POLYNOMIAL(name, x) OF(horner)(x, OF(name##_terms), sizeof OF(name##_terms) / sizeof(T))

HELPER T OF(mad)(T a, T b, T c) {
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA) || defined(__FP_FAST_FMA)
  return C(fma)(a, b, c);
#else
  return a * b + c;
#endif
}

HELPER T OF(horner)(T x, const T* terms, int count) {
  T sum = terms[count - 1];
#pragma GCC unroll 32
  for (int k = count - 2; k >= 0; --k) sum = OF(mad)(sum, x, terms[k]);
  return sum;
}

// A NaN passes through.
HELPER T OF(clamp)(T x, T low, T high) {
  const T above = low > x ? low : x;
  return high < above ? high : above;
}

HELPER T OF(two_to)(Bits exponent) { return from_bits((exponent + BIAS) << FRACTION); }

HELPER T OF(rsqrt)(T x) {
  const T root = C(sqrt)(x);
#if FRACTION == 23 && defined(__AVX512F__) && !defined(__SSE4A__)
  // Intel's single divider is busy with the square root, so the reciprocal is refined from a guess
  // with multiply-adds.
  const T guess = from_bits(0x7ef311c7 - to_bits(root)), miss = OF(mad)(-root, guess, 1);
  const T near = OF(mad)(guess, OF(mad)(miss, miss, miss), guess);
  const T inverse = OF(mad)(near, OF(mad)(-root, near, 1), near);
  // The second operand of the select maps zero to infinity and infinity to zero.
  return root + root != root ? inverse : from_bits(to_bits(INFINITE) - to_bits(root));
#else
  return 1 / root;
#endif
}

// Exponentials.

// Stands for 2^exponent (1 + excess). The exponent is in two's complement.
typedef struct { T excess; Bits exponent; } OF(Power);

HELPER OF(Power) OF(power)(T rest, T shifted) {
  return (OF(Power)){OF(mad)(rest * rest, POLYNOMIAL(exp, rest), rest), to_bits(shifted) - to_bits(SHIFTER)};
}

HELPER OF(Power) OF(power_of_e)(T x) {
  const T shifted = OF(mad)(x, LOG2_E, SHIFTER), whole = shifted - SHIFTER;
  return OF(power)(OF(mad)(whole, -LN2_LOW, OF(mad)(whole, -LN2_HIGH, x)), shifted);
}

// Scales by the power of two in two steps, so that the result overflows and underflows correctly.
HELPER T OF(value)(OF(Power) power) {
  const Bits both = power.exponent + 2 * BIAS, first = both / 2;
  return (1 + power.excess) * from_bits(first << FRACTION) * from_bits((both - first) << FRACTION);
}

HELPER T OF(exp)(T x) {
  return OF(value)(OF(power_of_e)(OF(clamp)(x, -(BIAS + FRACTION + 2) * LN2, (BIAS + 2) * LN2)));
}

HELPER T OF(exp2)(T x) {
  const T near = OF(clamp)(x, -(BIAS + FRACTION + 2), BIAS + 2), shifted = near + SHIFTER;
  return OF(value)(OF(power)((near - (shifted - SHIFTER)) * LN2, shifted));
}

HELPER T OF(expm1)(T x) {
  const OF(Power) power = OF(power_of_e)(OF(clamp)(x, -40, (BIAS + (T)1.25) * LN2));
  const T half = OF(two_to)(power.exponent - 1), far = 2 * OF(mad)(half, power.excess, half - (T)0.5);
  return C(copysign)(power.exponent == 0 ? power.excess : far, x);
}

// Returns e^|x| / 2, which is finite for some `x` where e^|x| overflows.
HELPER T OF(half_exp)(T x) {
  const OF(Power) power = OF(power_of_e)(OF(clamp)(C(fabs)(x), 0, (BIAS + 3) * LN2));
  return OF(value)((OF(Power)){power.excess, power.exponent - 1});
}

HELPER T OF(cosh)(T x) {
  const T half = OF(half_exp)(x);
  return half + (T)0.25 / half;
}

HELPER T OF(sinh)(T x) {
  const T less = OF(expm1)(C(fabs)(x)), near = (less + less / (less + 1)) * (T)0.5, far = OF(half_exp)(x);
  return C(copysign)(C(fabs)(x) < 20 ? near : far, x);
}

HELPER T OF(tanh)(T x) {
  const T less = OF(expm1)(2 * OF(clamp)(C(fabs)(x), 0, 20));
  return C(copysign)(less / (less + 2), x);
}

HELPER T OF(erf)(T x) {
  const T size = OF(clamp)(C(fabs)(x), 0, ERF_END), near = size * POLYNOMIAL(erf, size * size);
  const T far = 1 - OF(value)(OF(power_of_e)(POLYNOMIAL(erfc, size - 1)));
  return C(copysign)(size < 1 ? near : far, x);
}

// Logarithms.

// Stands for exponent ln 2 + rest.
typedef struct { T exponent, rest; } OF(Logarithm);

// The logarithm of a finite positive number, which is split into a power of two and a factor near
// 1.
HELPER OF(Logarithm) OF(logarithm)(T x) {
  const bool is_tiny = x < OF(two_to)(1 - BIAS);
  const T whole = OF(two_to)(FRACTION), normal = x * (is_tiny ? whole : 1);
  const Bits lowest = to_bits((T)0.7071067811865476), bits = to_bits(normal) + (to_bits(1) - lowest);
  const T biased = from_bits(to_bits(whole) | bits >> FRACTION);
  const T excess = from_bits(lowest + bits % ((Bits)1 << FRACTION)) - 1;
  const T ratio = excess / (excess + 2), square = ratio * ratio;
  const T rest = OF(mad)(ratio, OF(mad)(square, POLYNOMIAL(log, square), -excess), excess);
  return (OF(Logarithm)){biased - (is_tiny ? whole + BIAS + FRACTION : whole + BIAS), rest};
}

// Returns `usual` if `x` is finite and positive, and otherwise the logarithm's special value.
HELPER T OF(log_special_cases)(T x, T usual) {
  const T positive = x < INFINITE ? usual : x, other = x == 0 ? -INFINITE : NOT_A_NUMBER;
  return x > 0 ? positive : other;
}

HELPER T OF(log_plus)(T x, T more) {
  const OF(Logarithm) log = OF(logarithm)(x);
  const T low = OF(mad)(log.exponent, LN2_LOW, log.rest + more);
  return OF(log_special_cases)(x, OF(mad)(log.exponent, LN2_HIGH, low));
}

HELPER T OF(log)(T x) { return OF(log_plus)(x, -0.0); }

HELPER T OF(log2)(T x) {
  const OF(Logarithm) log = OF(logarithm)(x);
  return OF(log_special_cases)(x, OF(mad)(log.rest, LOG2_E, log.exponent));
}

HELPER T OF(log10)(T x) {
  const OF(Logarithm) log = OF(logarithm)(x);
  const T low = OF(mad)(log.exponent, (T)0x1.3509f79fef312p-18, log.rest * (T)0.4342944819032518);
  return OF(log_special_cases)(x, OF(mad)(log.exponent, (T)0x1.344p-2, low));
}

// The correction term restores what rounding `1 + x` lost.
HELPER T OF(log1p)(T x) {
  const T sum = 1 + x;
  return C(copysign)(OF(log_plus)(sum, (x - (sum - 1)) / sum), x);
}

// ln(1 + near), or else ln(2 x) if the square of `x` might overflow.
HELPER T OF(area)(T x, T near) {
  const bool is_large = x > (T)0x1p28;
  return OF(log1p)(is_large ? x - 1 : near) + (is_large ? LN2 : 0);
}

HELPER T OF(asinh)(T x) {
  return C(copysign)(OF(area)(C(fabs)(x), C(fabs)(x) + x * x / (1 + C(sqrt)(1 + x * x))), x);
}

HELPER T OF(acosh)(T x) {
  const T area = OF(area)(x, x - 1 + C(sqrt)((x - 1) * (x + 1)));
  return x >= 1 ? area : NOT_A_NUMBER;
}

HELPER T OF(atanh)(T x) { return C(copysign)(OF(log1p)(2 * C(fabs)(x) / (1 - C(fabs)(x))) * (T)0.5, x); }

// One step of Newton's method refines the guess.
HELPER T OF(cbrt)(T x) {
  const T size = C(fabs)(x), guess = OF(exp2)(OF(log2)(size) * ((T)1 / 3));
  const T root = OF(mad)(size / (guess * guess) - guess, (T)1 / 3, guess);
  return C(copysign)(root == root ? root : size, x);
}

HELPER T OF(hypot)(T x, T y) {
  const T a = C(fabs)(x), b = C(fabs)(y), greater = a > b ? a : b;
  const T up = OF(two_to)(BIAS * 3 / 4), down = OF(two_to)(-(BIAS * 3 / 4));
  const bool is_huge = greater > OF(two_to)(BIAS / 3), is_tiny = greater < OF(two_to)(-(BIAS / 3));
  const T scale = is_huge ? down : is_tiny ? up : 1, back = is_huge ? up : is_tiny ? down : 1;
  const T length = C(sqrt)(OF(mad)(a * scale, a * scale, (b * scale) * (b * scale))) * back;
  return (a == INFINITE) | (b == INFINITE) ? INFINITE : length;
}

// Angles.

HELPER T OF(atan2)(T y, T x) {
  const T a = C(fabs)(x), b = C(fabs)(y), quotient = (b > a ? a : b) / (b > a ? b : a);
  // Two zeros or two infinities have no quotient.
  const T even = a == 0 ? 0 : 1, slope = a == b ? even : quotient, square = slope * slope;
  const T eighth = OF(mad)(slope * square, POLYNOMIAL(atan, square), slope);
  const T quarter = b > a ? PI / 2 - eighth : eighth;
  return C(copysign)(C(copysign)(1, x) < 0 ? PI - quarter : quarter, y);
}

HELPER T OF(atan)(T x) { return OF(atan2)(x, 1); }
HELPER T OF(asin)(T x) { return OF(atan2)(x, C(sqrt)((1 - x) * (1 + x))); }
HELPER T OF(acos)(T x) { return OF(atan2)(C(sqrt)((1 - x) * (1 + x)), x); }

// The sine of `x` plus `more` quarter turns, by Cody-Waite reduction. Pi / 2 is split into three
// terms, of which the first two are short enough for their products to be exact unless the angle is
// large.
HELPER T OF(sine)(T x, Bits more) {
  const f64 shifted = mad_f64(x, 0.6366197723675814, 0x1.8p52), back = -(shifted - 0x1.8p52);
  const f64 close = mad_f64(back, 0x1.0b4611a6p-34, mad_f64(back, 0x1.921fb544p+0, x));
  const T rest = mad_f64(back, 0x1.3198a2e037073p-69, close), square = rest * rest;
  const T sine = rest * OF(mad)(square, POLYNOMIAL(sin, square), 1);
  const T cosine = OF(mad)(square, POLYNOMIAL(cos, square), 1);
  const Bits quarters = (Bits)f64_to_bits(shifted) + more;
  return from_bits(to_bits(quarters % 2 ? cosine : sine) ^ quarters / 2 << (8 * sizeof(T) - 1));
}

HELPER bool OF(is_large)(T x) { return C(fabs)(x) > (T)0x1p20; }

// Large angles go to the system's library. That takes a branch, so each function also has a form
// for a whole batch, which keeps the branch out of the vectorised loop.
#define TRIGONOMETRIC(name, near)                                                       \
  HELPER T OF(name)(T x) { return OF(is_large)(x) ? C(__builtin_##name)(x) : near; }    \
  static inline void OF(name##_lanes)(T* restrict to, const T* from, u64 count) {       \
    Bits is_any_large = 0;                                                              \
    for (u64 l = 0; l < count; ++l) {                                                   \
      const T x = from[l];                                                              \
      is_any_large |= OF(is_large)(x);                                                  \
      to[l] = near;                                                                     \
    }                                                                                   \
    for (u64 l = 0; is_any_large && l < count; ++l) {                                   \
      if (OF(is_large)(from[l])) to[l] = C(__builtin_##name)(from[l]);                  \
    }                                                                                   \
  }

TRIGONOMETRIC(sin, OF(sine)(x, 0))
TRIGONOMETRIC(cos, OF(sine)(x, 1))
TRIGONOMETRIC(tan, OF(sine)(x, 0) / OF(sine)(x, 1))

#undef T
#undef Bits
#undef OF
#undef C
#undef to_bits
#undef from_bits
#undef FRACTION
#undef BIAS
#undef SHIFTER
#undef LN2_HIGH
#undef LN2_LOW
#undef ERF_END
